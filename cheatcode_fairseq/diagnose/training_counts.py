"""Counts the test set's words and names in a training corpus, in one streaming pass."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from cheatcode_fairseq.core.cache import Cache
from cheatcode_fairseq.core.files import hash_file
from cheatcode_fairseq.core.parallel import map_parallel
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.text import STANDARD_INPUT, stream_sentences, suggest_skipping_checks
from cheatcode_fairseq.diagnose.names.phrases import PhraseFinder, select_candidate_lines
from cheatcode_fairseq.diagnose.word_counts import WordCounts
from cheatcode_fairseq.tagging.casing import lowercase_text
from cheatcode_fairseq.tagging.punctuation import normalise_unordered
from cheatcode_fairseq.tagging.tagger import Tagger

BLOCK_CHARACTERS = 6_000_000
# These bound memory: after each group of blocks, the distinct whitespace-delimited chunks are
# tokenised and released if there are more than MAX_PENDING_CHUNKS.
GROUP_BLOCKS, MAX_PENDING_CHUNKS = 24, 400_000
MIN_PARALLEL_BYTES = 20_000_000
LINES_KEY, WORDS_KEY = "\nlines", "\nwords"  # the other cache keys are names, with no line feed


@dataclass(frozen=True)
class TrainingCounts:
    """Every field is None if there is no corpus, which differs from a count of zero."""

    lines: int | None = None
    words: Counter[str] | None = None
    names: Counter[str] | None = None


def is_stream(path: Path) -> bool:
    """Return whether `path` can be read only once: standard input, a pipe or a file descriptor."""
    is_descriptor = path == Path("/dev/stdin") or path.parent == Path("/dev/fd")
    return path == STANDARD_INPUT or is_descriptor or path.is_fifo() or path.is_char_device()


@suggest_skipping_checks()
def check_corpus(path: Path, skip_checks: bool = False) -> None:
    """Raise now, rather than after tagging, if `path` is unreadable. A stream is not opened."""
    if not is_stream(path):
        next(stream_sentences(path, plain=not skip_checks))


@dataclass(frozen=True)
class CorpusCounter:
    """Counts in corpora, which it normalises and tokenises as `tagger` does the test set."""

    tagger: Tagger
    display: Display
    lowercase: bool = False
    skip_checks: bool = False

    def count_occurrences(
        self, path: Path | TrainingCounts | None, words: Collection[str], names: Collection[str]
    ) -> TrainingCounts:
        """Count `words` as tokens, and `names` as complete phrases.

        One pass caches the count of every word, so only a new name requires another. A stream is
        never cached, because computing its digest would consume it. Counts that an earlier
        analysis stored are returned unchanged.
        """
        if not isinstance(path, Path):
            return path or TrainingCounts()
        use_cache = self.tagger.cache.enabled and not is_stream(path)
        settings = (self.tagger.cache.tool, self.tagger.lang, self.lowercase, self.skip_checks)
        cache = Cache(f"{settings} {use_cache and hash_file(path)}", use_cache)
        phrases = {name: lowercase_text(name) if self.lowercase else name for name in names}
        keys = {LINES_KEY, *phrases.values(), *([WORDS_KEY] if words else [])}
        values = cache.read_values(keys)
        if missing := keys - values.keys():
            scanned = self._scan_corpus(
                path, missing - {LINES_KEY, WORDS_KEY}, WORDS_KEY in missing
            )
            cache.write_values(scanned)
            values |= scanned
        return TrainingCounts(
            lines=int(values[LINES_KEY]),
            words=WordCounts.from_bytes(values.get(WORDS_KEY, b"")).get_counts(
                words, self.tagger.nlp
            ),
            names=+Counter({name: int(values[phrase]) for name, phrase in phrases.items()}),
        )

    @suggest_skipping_checks()
    def _scan_corpus(self, path: Path, names: set[str], count_words: bool) -> dict[str, bytes]:
        """Read `path` once, and return the cache entries."""
        line_count, blocks, word_counts = 0, self._read_blocks(path), WordCounts.from_bytes()
        name_counts: Counter[str] = Counter()
        chunk_counts: Counter[str] = Counter()  # each distinct chunk is tokenised once
        arguments = (self.tagger.lang, names, count_words)
        use_workers = not is_stream(path) and path.stat().st_size > MIN_PARALLEL_BYTES
        with self.display.track_progress(f"Counting in {path.name}", None) as update_progress:
            for first_block in blocks:
                # Unlike `batched`, this lets the workers count while later blocks are read.
                group = chain([first_block], islice(blocks, GROUP_BLOCKS - 1))
                for block_lines, block_chunks, block_names in map_parallel(
                    _count_block, group, *arguments, use_workers=use_workers
                ):
                    chunk_counts.update(block_chunks)
                    name_counts.update(block_names)
                    update_progress(line_count := line_count + block_lines)
                use_workers = True  # a corpus with a second group is large
                if len(chunk_counts) > MAX_PENDING_CHUNKS:
                    word_counts = word_counts.add_chunks(chunk_counts, self.tagger)
                    chunk_counts = Counter()
            word_counts = word_counts.add_chunks(chunk_counts, self.tagger)
        counts = {LINES_KEY: line_count, **{name: name_counts[name] for name in names}}
        entries = {key: b"%d" % count for key, count in counts.items()}
        return entries | ({WORDS_KEY: bytes(word_counts)} if count_words else {})

    def _read_blocks(self, path: Path) -> Iterator[str]:
        """Yield lines joined by line feeds, about `BLOCK_CHARACTERS` at a time."""
        lines = stream_sentences(path, plain=not self.skip_checks)
        block, size = [], 0
        for line in map(lowercase_text, lines) if self.lowercase else lines:
            block.append(line)
            if (size := size + len(line) + 1) > BLOCK_CHARACTERS:
                yield "\n".join(block)
                block, size = [], 0
        if block:
            yield "\n".join(block)


def _count_block(
    block: str, lang: str, names: Collection[str], count_words: bool
) -> tuple[int, Counter[str], Counter[str]]:
    """Return the line count, the counts of whitespace-delimited chunks and those of `names`."""
    lines = block.split("\n") if count_words else select_candidate_lines(block, names)
    lines = normalise_unordered(lines, lang)
    chunk_counts = Counter(chain.from_iterable(map(str.split, lines)) if count_words else ())
    name_counts = Counter(name for name, _, _ in PhraseFinder(names).find_all("\n".join(lines)))
    return block.count("\n") + 1, chunk_counts, name_counts
