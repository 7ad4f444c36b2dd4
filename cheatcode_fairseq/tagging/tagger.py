"""Tags each distinct sentence once with spaCy's tokens, tags and entities."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cheatcode_fairseq.core.cache import Cache
from cheatcode_fairseq.core.files import hash_json, hash_model_directory
from cheatcode_fairseq.core.parallel import map_parallel
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.tagging.pipelines import (
    import_thinc_without_torch,
    is_stock_pipeline,
    load_pipeline,
    uses_icu_segmentation,
)
from cheatcode_fairseq.tagging.punctuation import normalise_punctuation

if TYPE_CHECKING:
    from cheatcode_fairseq.tagging.tokenizer import TokenHashes

CHUNK_CHARACTERS = 60_000  # the unit of work for a worker, and of writes to the cache
TRANSFORMER_BATCH_CHARACTERS = 6_000
MIN_PARALLEL_CHARACTERS = 400_000


@dataclass(frozen=True, eq=False)
class Sentence:
    """A normalised line and its tokens. Equal lines share one instance."""

    text: str
    words: tuple[str, ...]
    starts: tuple[int, ...]  # each word's character offset in `text`
    pos: tuple[str, ...]
    entities: tuple[tuple[int, int, str], ...]  # start word index, exclusive end index, type
    morphology: tuple[str, ...] = ()  # each word's features, as in `Number=Sing|Tense=Past`

    @property
    def entity_labels(self) -> list[str]:
        """Each word's entity type, or an empty string."""
        labels = [""] * len(self.words)
        for start, end, label in self.entities:
            labels[start:end] = [label] * (end - start)
        return labels

    def get_character_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the character offsets in `text` of `words[start:end]`."""
        return self.starts[start], self.starts[end - 1] + len(self.words[end - 1])


class Tagger:
    """A spaCy pipeline with a cache. `identity` names everything that its tags depend on."""

    def __init__(self, pipeline: str, lang: str, cache: bool) -> None:
        import spacy

        self.pipeline, self.lang = pipeline, lang
        self.nlp = load_pipeline(pipeline)
        meta = self.nlp.meta
        self.signature = (
            f"{meta['lang']}_{meta['name']} {meta['version']}, spaCy {spacy.__version__}"
        )
        if uses_icu_segmentation(pipeline):
            from icu4py import icu_version

            self.signature += f", ICU {icu_version}"
        digests = hash_model_directory(pipeline)
        self.identity = self.signature + (f", files {hash_json(digests)[:16]}" if digests else "")
        self.cache = Cache(f"{self.identity}, with morphology", cache)

    def tag_lines(
        self, lines: Iterable[str], display: Display, as_written: bool = False
    ) -> dict[str, Sentence]:
        """Map each line to its sentence. Punctuation is normalised unless `as_written`.

        Tagging is faster if similar lines are adjacent: see `shared_windows`.
        """
        from thinc.compat import has_torch

        distinct = list(dict.fromkeys(lines))
        normalised = distinct if as_written else normalise_punctuation(distinct, self.lang)
        text_by_line = dict(zip(distinct, normalised, strict=True))
        texts = dict.fromkeys(normalised)
        tags = self.cache.read_values(texts)
        uncached = [text for text in texts if text not in tags]
        is_transformer = "transformer" in self.nlp.pipe_names
        if is_transformer:  # sorting by length minimises padding
            uncached.sort(key=lambda text: (-len(text), text))
        # A transformer uses every core already.
        use_workers = sum(map(len, uncached)) > MIN_PARALLEL_CHARACTERS and not is_transformer
        with display.track_progress("Tagging", len(texts)) as update_progress:
            for chunk_tags in map_parallel(
                _tag_chunk,
                _split_into_chunks(uncached),
                self.pipeline,
                has_torch,
                use_workers=use_workers,
            ):
                tags |= chunk_tags
                self.cache.write_values(chunk_tags)
                update_progress(len(tags))
        sentences = {text: _build_sentence(text, tags[text]) for text in texts}
        return {line: sentences[text] for line, text in text_by_line.items()}

    def hash_tokens(self, chunks: Sequence[str]) -> "TokenHashes":
        """Return spaCy's hash and the chunk index of each token of these whitespace-free chunks."""
        from cheatcode_fairseq.tagging.tokenizer import SegmentingTokenizer

        tokenizer = self.nlp.tokenizer
        if isinstance(tokenizer, SegmentingTokenizer):
            return tokenizer.hash_tokens(chunks, is_stock_pipeline(self.pipeline))
        with self.nlp.memory_zone():  # prevents spaCy from retaining every word of the corpus
            hashes = [tokenizer(chunk).to_array("ORTH") for chunk in chunks]
        return np.concatenate(hashes), np.repeat(np.arange(len(chunks)), list(map(len, hashes)))


def _split_into_chunks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield consecutive chunks of about `CHUNK_CHARACTERS`."""
    start = size = 0
    for end, text in enumerate(texts, 1):
        if (size := size + len(text) + 1) >= CHUNK_CHARACTERS or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


def _tag_chunk(texts: Sequence[str], pipeline: str, needs_torch: bool) -> dict[str, bytes]:
    if not needs_torch:
        import_thinc_without_torch()
    nlp, batch_size = load_pipeline(pipeline), len(texts)
    if "transformer" in nlp.pipe_names:
        batch_size = max(1, TRANSFORMER_BATCH_CHARACTERS // (len(texts[0]) + 1))
    docs = nlp.pipe(texts, batch_size=batch_size)
    tags = {}
    for text, doc in zip(texts, docs, strict=True):
        tokens = [(token.idx, len(token), token.pos_, str(token.morph)) for token in doc]
        entities = [(entity.start, entity.end, entity.label_) for entity in doc.ents]
        tags[text] = json.dumps([tokens, entities], separators=(",", ":")).encode()
    return tags


def _build_sentence(text: str, tags: bytes) -> Sentence:
    tokens, entities = json.loads(tags)
    starts, _, pos, morphology = zip(*tokens, strict=True) if tokens else ((), (), (), ())
    words = tuple([text[start : start + length] for start, length, _, _ in tokens])
    return Sentence(
        text, words, starts, pos, tuple(map(tuple, entities)), tuple(map(sys.intern, morphology))
    )
