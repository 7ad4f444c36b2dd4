"""The count of every word of a corpus, in 16 bytes for each word and without its text."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.tagging.tagger import Tagger

if TYPE_CHECKING:
    from spacy.language import Language

BATCH_CHUNKS = 50_000


@dataclass(frozen=True)
class WordCounts:
    table: NDArray[np.uint64]  # 2 x words: spaCy's hashes in ascending order, and their counts

    @classmethod
    def from_bytes(cls, data: bytes = b"") -> "WordCounts":
        return cls(np.frombuffer(data, np.uint64).reshape(2, -1))

    def __bytes__(self) -> bytes:
        return self.table.tobytes()

    def add_chunks(self, chunk_counts: Mapping[str, int], tagger: Tagger) -> "WordCounts":
        """Return a copy that includes the tokens of these whitespace-delimited chunks."""
        tables = [self.table]
        for chunks in batched(chunk_counts, BATCH_CHUNKS):
            token_hashes, chunk_indices = tagger.hash_tokens(chunks)
            weights = np.array([chunk_counts[chunk] for chunk in chunks], np.uint64)
            tables.append(np.stack([token_hashes, weights[chunk_indices]]))
        hashes, counts = np.concatenate(tables, axis=1)
        order = hashes.argsort()
        hashes = hashes[order]
        starts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]][: len(hashes)])
        return WordCounts(np.stack([hashes[starts], np.add.reduceat(counts[order], starts)]))

    def get_counts(self, words: Collection[str], nlp: "Language") -> Counter[str]:
        """Return the counts of those `words` that occur in the corpus."""
        word_by_hash = {nlp.vocab.strings[word]: word for word in words}
        mask = np.isin(self.table[0], np.array(list(word_by_hash), np.uint64))
        return Counter({word_by_hash[key]: count for key, count in self.table[:, mask].T.tolist()})
