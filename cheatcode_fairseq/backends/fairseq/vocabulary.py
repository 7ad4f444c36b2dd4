"""Converts between plain text and the token ids of a fairseq model."""

import codecs
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary
from pydantic import TypeAdapter

from cheatcode_fairseq.backends.fairseq.text_conventions import TextConventions
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_lines
from cheatcode_fairseq.core.offsets import map_spans
from cheatcode_fairseq.core.text import normalise_line, read_raw_lines
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.corpus.segmenters import (
    SPACE_MARK,
    SPACE_MARK_ESCAPE,
    MosesProcessor,
    Segmenter,
    SentencePieceSegmenter,
    find_required_subword_model,
    load_segmenter,
)
from cheatcode_fairseq.corpus.subword_training import JOINT_MODEL_FILENAME
from cheatcode_fairseq.ladders.config import MAX_SUBWORDS
from cheatcode_fairseq.ladders.protocols import Batch, TokenIds, pad_token_ids

# A study's `vocabulary` directory contains either this list of `SideFiles` or a joint model.
SIDES_FILENAME = "sides.json"
ENTITY = re.compile(r"&#?\w+;")


@dataclass(frozen=True)
class SideFiles:
    """The files and settings that an existing model needs for one language."""

    lang: str
    dictionary: Path
    model: Path | None
    moses: bool | None  # None means on, except with SentencePiece
    truecase: bool = False
    extra_symbols: tuple[str, ...] = ()  # appended to the dictionary
    tag: str | None = None  # a language tag, which precedes each line
    tag_replaces_eos: bool = False  # it ends the source, or is the decoder's first input, instead


SIDE_FILES_ADAPTER = TypeAdapter(list[SideFiles])


@dataclass(frozen=True, eq=False)
class SideVocabulary:
    """The tokenisation, segmentation and dictionary of the source or of the target."""

    dictionary: Dictionary
    segmenter: Segmenter
    moses: MosesProcessor | None = None
    conventions: TextConventions | None = None
    prefix_tag: str | None = None
    end_tag: str | None = None  # replaces the end-of-sentence token

    @classmethod
    def load_joint_model(cls, path: Path) -> "SideVocabulary":
        """Load a SentencePiece model, with a dictionary of its pieces in their own order."""
        segmenter, dictionary = SentencePieceSegmenter(path), Dictionary()
        for index in range(dictionary.nspecial, len(segmenter.model)):
            dictionary.add_symbol(segmenter.model.id_to_piece(index))
        return cls(dictionary, segmenter)

    @classmethod
    def load_files(cls, files: SideFiles, directory: Path, is_source: bool) -> "SideVocabulary":
        """Load `files`, whose paths are relative to `directory`."""
        dictionary = read_dictionary(dictionary_path := directory / files.dictionary)
        if not files.model and (kind := find_required_subword_model(dictionary.symbols)):
            raise CheatcodeError(
                f"{dictionary_path} lists subwords. Pass their {kind}: --subword-model FILE."
            )
        for symbol in files.extra_symbols:
            dictionary.add_symbol(symbol)
        segmenter = load_segmenter(files.model and directory / files.model)
        uses_moses = files.moses
        if uses_moses is None:
            uses_moses = not isinstance(segmenter, SentencePieceSegmenter)
        return cls(
            dictionary,
            segmenter,
            MosesProcessor(files.lang, dictionary.symbols) if uses_moses else None,
            TextConventions(dictionary, segmenter, files.truecase),
            prefix_tag=None if files.tag_replaces_eos else files.tag,
            end_tag=files.tag if files.tag_replaces_eos and is_source else None,
        )

    @cached_property
    def prefix_ids(self) -> list[int]:
        return [self.dictionary.index(self.prefix_tag)] if self.prefix_tag else []

    def split_lines(self, lines: Sequence[str]) -> list[list[str]]:
        """Return the subwords of each line, without a tag or an end-of-sentence token."""
        if self.conventions:
            lines = list(map(self.conventions.replace_punctuation, lines))
        if self.moses:
            lines = list(map(self.moses.tokenise_text, lines))
        if self.conventions:
            lines = list(map(self.conventions.apply_casing, lines))
        return self.segmenter.split_lines(lines)

    def encode_lines(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each line, with any tag and the end-of-sentence token."""
        get_id, unknown_id = self._text_token_ids.get, self.dictionary.unk()
        end_id = self.dictionary.index(self.end_tag or self.dictionary.eos_word)
        return [
            [*self.prefix_ids, *(get_id(subword, unknown_id) for subword in subwords), end_id]
            for subwords in self.split_lines(lines)
        ]

    @cached_property
    def _text_token_ids(self) -> dict[str, int]:
        """Excludes the special symbols, so that the text "</s>" does not end a sentence."""
        indices, special_count = self.dictionary.indices, self.dictionary.nspecial
        return {symbol: index for symbol, index in indices.items() if index >= special_count}

    def decode_tokens(self, ids: TokenIds) -> str:
        symbols, unknown_id = self.dictionary.symbols, self.dictionary.unk()
        subwords = (symbols[i] for i in ids if i >= unknown_id and i not in self.prefix_ids)
        text = b"".join(map(self.segmenter.decode_subword, subwords)).decode(errors="replace")
        # Byte tokens can spell a line feed, which `normalise_line` replaces.
        text = normalise_line(text.replace("\0", " ").replace(SPACE_MARK_ESCAPE, SPACE_MARK))
        if self.conventions:
            text = self.conventions.restore_casing(text)
        return self.moses.detokenise_text(text) if self.moses else text

    def compute_spans(self, line: str) -> list[tuple[int, int]]:
        """Return the span in `line` of each token of `encode_lines`, excluding spaces."""
        text, spans, decoder = "", [], codecs.getincrementaldecoder("utf-8")("replace")
        for subword in self.split_lines([line])[0]:
            fragment = decoder.decode(self.segmenter.decode_subword(subword))
            start = len(text) + (len(fragment) - len(fragment.lstrip()))
            # The leading bytes of a character decode to nothing, and get the character's span.
            spans.append((start, start + (len(fragment.strip()) if fragment else 1)))
            text += fragment
        if self.conventions and (self.conventions.lowercase or self.conventions.truecase):
            text, line = ("".join(character.lower()[0] for character in s) for s in (text, line))
        offsets = np.array(spans, dtype=np.intp).reshape(-1, 2)
        # Each subword of "&quot;" gets the quote's span. Its letters must align with nothing.
        for entity in ENTITY.finditer(text) if self.moses else ():
            start, end = entity.span()
            offsets[(start < offsets[:, 0]) & (offsets[:, 0] < end), 0] = start
            text = text[:start] + html.unescape(entity[0]).ljust(end - start, "\0") + text[end:]
        mapped_spans = map_spans(offsets, text, line)
        tag_spans = [(0, 0)] * len(self.prefix_ids)
        return [*tag_spans, *map(tuple, mapped_spans.tolist()), (len(line), len(line))]

    def write_dictionary(self, path: Path) -> None:
        symbols = self.dictionary.symbols
        count = "1 #fairseq:overwrite" if len(set(symbols)) < len(symbols) else "1"
        write_lines(path, (f"{symbol} {count}" for symbol in symbols[self.dictionary.nspecial :]))


@dataclass(frozen=True)
class Vocabulary:
    """Both sides of a fairseq model. It implements the `Tokenizer` protocol."""

    source: SideVocabulary
    target: SideVocabulary
    decoder_start_token: str | None = None  # None means the end-of-sentence token
    max_lengths: tuple[int, int] = (MAX_SUBWORDS, MAX_SUBWORDS)

    @classmethod
    def load_directory(cls, directory: Path) -> "Vocabulary":
        """Load a study's `vocabulary` directory."""
        if (path := directory / SIDES_FILENAME).exists():
            return cls.load_sides(SIDE_FILES_ADAPTER.validate_json(path.read_bytes()), directory)
        joint = SideVocabulary.load_joint_model(directory / JOINT_MODEL_FILENAME)
        return cls(joint, joint)

    @classmethod
    def load_sides(cls, sides: Sequence[SideFiles], directory: Path = Path()) -> "Vocabulary":
        """Load the source's and the target's files, relative to `directory`."""
        source, target = sides
        return cls(
            SideVocabulary.load_files(source, directory, is_source=True),
            SideVocabulary.load_files(target, directory, is_source=False),
            target.tag if target.tag_replaces_eos else None,
        )

    @property
    def vocabulary_size(self) -> int:
        return len(self.target.dictionary)

    def count_tokens(self, pair: Pair) -> int:
        """Return the token count of the longer side of `pair`."""
        return max(map(len, self.encode_sources(pair[:1]) + self.encode_targets(pair[1:])))

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        lengths = (source_length, target_length)
        for length, max_length in zip(lengths, self.max_lengths, strict=True):
            if length > max_length:
                return f"has {length:,} subwords, and the model takes {max_length:,}"
        return None

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        return self.source.encode_lines(lines)

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        return self.target.encode_lines(lines)

    def build_batch(self, sources: Sequence[TokenIds], targets: Sequence[TokenIds]) -> Batch:
        return Batch(
            *pad_token_ids(sources, self.source.dictionary.pad(), "left"),
            *pad_token_ids(targets, self.target.dictionary.pad(), "right"),
        )

    def decode_tokens(self, ids: TokenIds) -> str:
        return self.target.decode_tokens(ids)

    def split_target(self, text: str) -> list[str]:
        tags = map(self.get_token_label, self.target.prefix_ids)
        return [*tags, *self.target.split_lines([text])[0], self.target.dictionary.eos_word]

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        return self.target.compute_spans(text)

    def get_token_label(self, token_id: int) -> str:
        return self.target.dictionary.symbols[token_id]


def read_dictionary(path: Path) -> Dictionary:
    """Read a `fairseq-preprocess` dictionary, ignoring blank lines."""
    dictionary, text = Dictionary(), "".join(filter(str.strip, read_raw_lines(path)))
    try:
        dictionary.add_from_file(io.StringIO(text))
    except (ValueError, RuntimeError) as error:
        cause = str(error).split(". ")[0]
        raise CheatcodeError(f"{path} is not a fairseq dictionary: {cause}.") from None
    return dictionary
