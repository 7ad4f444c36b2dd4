"""Writes the files of `fairseq-preprocess`, in memory that is independent of the corpus size."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched, chain, compress
from pathlib import Path
from struct import pack
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype

from cheatcode_fairseq.backends.fairseq.vocabulary import Vocabulary
from cheatcode_fairseq.corpus.parallel_text import Pair

CHUNK_SIZE = 10_000  # pairs


def binarise_pairs(
    vocabulary: Vocabulary,
    pairs: Iterable[Pair],
    prefix: Path,
    langs: tuple[str, str],
    max_length: int | None,
) -> tuple[int, int]:
    """Write `pairs` and both dictionaries. Return the numbers of kept and skipped pairs.

    With a `max_length`, a pair is skipped if a side is empty or has more tokens.
    """
    sides, kept_count, skipped_count = (vocabulary.source, vocabulary.target), 0, 0
    source_overhead, target_overhead = (len(side.encode_lines([""])[0]) for side in sides)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                _open_dataset(f"{prefix}.{'-'.join(langs)}.{lang}", len(side.dictionary))
            )
            for lang, side in zip(langs, sides, strict=True)
        ]
        for chunk in batched(pairs, CHUNK_SIZE):
            sources, targets = (
                side.encode_lines([pair[i] for pair in chunk]) for i, side in enumerate(sides)
            )
            is_kept = [
                not max_length
                or (
                    source_overhead < len(s) <= max_length
                    and target_overhead < len(t) <= max_length
                )
                for s, t in zip(sources, targets, strict=True)
            ]
            for writer, lines in zip(writers, (sources, targets), strict=True):
                writer.add_lines(list(compress(lines, is_kept)))
            kept_count += is_kept.count(True)
            skipped_count += is_kept.count(False)
    for lang, side in zip(langs, sides, strict=True):
        side.write_dictionary(prefix.with_name(f"dict.{lang}.txt"))
    return kept_count, skipped_count


class _DatasetWriter:
    """Keeps the line lengths on disk. fairseq's builder holds 50 bytes per line in memory."""

    def __init__(self, token_file: IO[bytes], length_file: IO[bytes], dtype: type) -> None:
        self.token_file, self.length_file, self.dtype = token_file, length_file, dtype
        self.line_count = 0

    def add_lines(self, lines: Sequence[Sequence[int]]) -> None:
        self.token_file.write(np.fromiter(chain.from_iterable(lines), self.dtype).tobytes())
        self.length_file.write(np.fromiter(map(len, lines), np.int32).tobytes())
        self.line_count += len(lines)

    def write_index(self, index_file: IO[bytes]) -> None:
        """Append the line count, the lengths and the byte offsets to fairseq's index header."""
        index_file.write(pack("<Q", self.line_count))
        index_file.writelines(lengths.tobytes() for lengths in self._read_lengths())
        offset = 0
        for lengths in self._read_lengths():
            byte_counts = lengths.astype(np.int64) * np.dtype(self.dtype).itemsize
            index_file.write((offset + byte_counts.cumsum() - byte_counts).tobytes())
            offset += int(byte_counts.sum())

    def _read_lengths(self) -> Iterator[np.ndarray]:
        self.length_file.seek(0)
        while data := self.length_file.read(4 * CHUNK_SIZE):
            yield np.frombuffer(data, np.int32)


@contextmanager
def _open_dataset(stem: str, vocabulary_size: int) -> Iterator[_DatasetWriter]:
    dtype, path = best_fitting_int_dtype(vocabulary_size), Path(f"{stem}.bin")
    with path.open("wb") as token_file, TemporaryFile(dir=path.parent) as length_file:
        yield (writer := _DatasetWriter(token_file, length_file, dtype))
        with MMapIndexedDataset.Index.writer(f"{stem}.idx", dtype) as index_writer:
            writer.write_index(index_writer._file)
