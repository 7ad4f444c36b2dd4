"""Parallel text as token ids, on disk or in memory, and its shuffled batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.batching import batch_by_tokens
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.ladders.protocols import Batch, TokenIds, Tokenizer

CHUNK_PAIR_COUNT = 10_000
# Lengths are sorted with this much relative noise, so that batches differ between epochs.
LENGTH_JITTER = 0.1
IdPair = tuple[TokenIds, TokenIds]


@dataclass(frozen=True, eq=False)
class EncodedCorpus:
    ids: NDArray[np.int32]  # each pair's source and then its target, concatenated
    lengths: NDArray[np.int32]  # pairs x 2

    @classmethod
    def encode_pairs(cls, tokenizer: Tokenizer, pairs: Sequence[Pair]) -> "EncodedCorpus":
        return cls(*_flatten_pairs(_encode_pairs(tokenizer, pairs)))

    @classmethod
    def open_files(cls, prefix: Path) -> "EncodedCorpus":
        """Memory-map the files of `write_corpus_files`."""
        ids, lengths = (np.memmap(path, np.int32, "r") for path in _get_paths(prefix))
        return cls(ids, lengths.reshape(-1, 2))

    def list_batches(self, max_tokens: int, seed: Sequence[int]) -> list[list[int]]:
        """Return one epoch of batches of pair indices: similar lengths, in a seeded order."""
        rng, lengths = np.random.default_rng(seed), self.lengths.max(1)
        order = np.argsort(lengths * rng.uniform(1, 1 + LENGTH_JITTER, len(lengths)))
        batches = list(batch_by_tokens(order.tolist(), lengths.tolist(), max_tokens))
        return [batches[index] for index in rng.permutation(len(batches))]

    def build_batch(
        self, tokenizer: Tokenizer, indices: Sequence[int], min_lengths: Sequence[int] = (0, 0)
    ) -> Batch:
        """Pad the pairs at `indices`, to at least `min_lengths` source and target tokens."""
        sources, targets = (
            [
                self.ids[self._offsets[2 * i + side] : self._offsets[2 * i + side + 1]].tolist()
                for i in indices
            ]
            for side in (0, 1)
        )
        batch = tokenizer.build_batch(
            [*sources, [0] * min_lengths[0]], [*targets, [0] * min_lengths[1]]
        )
        return Batch(*(tensor[:-1] for tensor in batch))

    @cached_property
    def _offsets(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.lengths.cumsum(dtype=np.int64)])


def write_corpus_files(
    tokenizer: Tokenizer, pairs: Iterable[Pair], prefix: Path, fits: Callable[[int, int], bool]
) -> tuple[int, int]:
    """Stream the non-empty pairs whose token counts satisfy `fits` to disk.

    Returns how many pairs were kept and how many were skipped.
    """
    kept_count = total_count = 0
    ids_path, lengths_path = _get_paths(prefix)
    with ids_path.open("wb") as ids_file, lengths_path.open("wb") as lengths_file:
        for chunk in batched(pairs, CHUNK_PAIR_COUNT):
            encoded = _encode_pairs(tokenizer, [pair for pair in chunk if all(pair)])
            ids, lengths = _flatten_pairs(p for p in encoded if fits(len(p[0]), len(p[1])))
            ids_file.write(ids.tobytes())
            lengths_file.write(lengths.tobytes())
            kept_count, total_count = kept_count + len(lengths), total_count + len(chunk)
    return kept_count, total_count - kept_count


def _encode_pairs(tokenizer: Tokenizer, pairs: Sequence[Pair]) -> Iterator[IdPair]:
    sources = tokenizer.encode_sources([source for source, _ in pairs])
    return zip(sources, tokenizer.encode_targets([target for _, target in pairs]), strict=True)


def _flatten_pairs(pairs: Iterable[IdPair]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    rows = list(chain.from_iterable(pairs))
    lengths = np.fromiter(map(len, rows), np.int32).reshape(-1, 2)
    return np.fromiter(chain.from_iterable(rows), np.int32), lengths


def _get_paths(prefix: Path) -> tuple[Path, Path]:
    return prefix.with_suffix(".ids.bin"), prefix.with_suffix(".lengths.bin")
