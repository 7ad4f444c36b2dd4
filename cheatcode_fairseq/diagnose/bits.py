"""Bits: how far each rung lowers the reference's negative log-likelihood from the first rung's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray, compute_interval, divide_or_nan
from cheatcode_fairseq.core.offsets import map_spans
from cheatcode_fairseq.core.result_sections import CategoryBits, LadderBits, LineBits
from cheatcode_fairseq.core.sidecar import ForcedLine
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, WordTable, select_row
from cheatcode_fairseq.diagnose.ladders import Ladder
from cheatcode_fairseq.tagging.tagger import Sentence


class SubwordAlignment:
    """Aligns a model's subwords with the reference's words.

    A subword's bits are divided evenly among its characters, and a space belongs to the next word.
    The end-of-sentence token belongs to no word.
    """

    def __init__(
        self, lines: Sequence[str], sentences: Sequence[Sentence], forced: Sequence[ForcedLine]
    ) -> None:
        self._original_spans = [line.spans for line in forced]
        # For each line, its subwords' start and end offsets in the tagged text.
        self._spans = [
            map_spans(np.array(spans, dtype=np.intp), line, sentence.text)
            for spans, line, sentence in zip(self._original_spans, lines, sentences, strict=True)
        ]
        # Offsets in the concatenated lines, each with one more position for its end.
        line_offsets = np.cumsum([0, *(len(sentence.text) + 1 for sentence in sentences)])
        starts, ends = np.concatenate(
            [spans + offset for spans, offset in zip(self._spans, line_offsets, strict=False)]
        ).T
        self._widths = np.maximum(ends - starts, 1)
        offsets_in_subword = np.arange(self._widths.sum()) - np.repeat(
            self._widths.cumsum() - self._widths, self._widths
        )
        self._word_count = sum(len(sentence.words) for sentence in sentences)
        word_by_character, word_index = np.full(line_offsets[-1], self._word_count), 0
        for sentence, offset in zip(sentences, line_offsets, strict=False):
            previous_end = 0
            for start, word in zip(sentence.starts, sentence.words, strict=True):
                word_by_character[offset + previous_end : offset + start + len(word)] = word_index
                previous_end, word_index = start + len(word), word_index + 1
        self._word_indices = word_by_character[np.repeat(starts, self._widths) + offsets_in_subword]

    def has_same_spans(self, forced: Sequence[ForcedLine]) -> bool:
        return self._original_spans == [line.spans for line in forced]

    def compute_word_bits(self, forced: Sequence[ForcedLine]) -> FloatArray:
        """Return the bits of every reference word of all lines."""
        subword_bits = np.array([bits for line in forced for bits in line.bits])
        character_bits = np.repeat(subword_bits / self._widths, self._widths)
        word_bits = np.bincount(self._word_indices, character_bits, self._word_count + 1)
        return word_bits[:-1].astype(np.float64)

    def find_subword_indices(self, line: int, start: int, end: int) -> NDArray[np.intp]:
        """Return the subwords of `line` that overlap characters `start:end` of its tagged text."""
        starts, ends = self._spans[line][:-1].T
        return np.flatnonzero((starts < end) & (np.maximum(ends, starts + 1) > start))


class BitsAccumulator:
    """Receives the rungs one at a time, and stores their bits by line and by word."""

    def __init__(self, table: WordTable) -> None:
        self.table, self.line_count = table, len(table.sentences)
        self.line_bits: dict[str, FloatArray] = {}
        self.word_bits: dict[str, FloatArray] = {}

    def add_system(
        self, system: str, forced: Sequence[ForcedLine], alignment: SubwordAlignment
    ) -> None:
        self.line_bits[system] = np.array([sum(line.bits) for line in forced])
        self.word_bits[system] = alignment.compute_word_bits(forced)

    def build_section(
        self, ladders: Sequence[Ladder], bootstrap: Bootstrap
    ) -> dict[str, LadderBits]:
        """Return the gains of each ladder that has sidecars for its first rung and another."""
        section: dict[str, LadderBits] = {}
        for ladder in ladders:
            first, rungs = ladder.rungs[0], [r for r in ladder.rungs[1:] if r in self.line_bits]
            if first in self.line_bits and rungs:
                section[ladder.name] = {
                    "from": first,
                    "nll": float(self.line_bits[first].mean()),
                    "rungs": {r: self._compute_line_gains(first, r, bootstrap) for r in rungs},
                    "categories": self._compute_word_gains(first, rungs, bootstrap),
                }
        return section

    def _compute_line_gains(self, first_rung: str, rung: str, bootstrap: Bootstrap) -> LineBits:
        gains = self.line_bits[first_rung] - self.line_bits[rung]
        mean = bootstrap.resample_sums(gains[:, None]) / self.line_count
        low, high = compute_interval(mean)[:, 0].tolist()
        lines = gains.round(2).tolist()
        return {"bits": float(mean[0, 0]), "low": low, "high": high, "lines": lines}

    def _compute_word_gains(
        self, first_rung: str, rungs: Sequence[str], bootstrap: Bootstrap
    ) -> list[CategoryBits]:
        word_counts = bootstrap.resample_sums(self.table.sum_by_line())
        first_bits = self.table.sum_by_line(self.word_bits[first_rung])
        first_totals, columns = first_bits.sum(axis=0), {}
        for rung in rungs:
            gains = bootstrap.resample_sums(
                first_bits - self.table.sum_by_line(self.word_bits[rung])
            )
            low, high = compute_interval(per_word := divide_or_nan(gains, word_counts))
            fraction = divide_or_nan(gains[0], first_totals)
            columns[rung] = {"bits": per_word[0], "low": low, "high": high, "share": fraction}
        return [
            {
                "dimension": dimension,
                "label": label,
                "words": int(word_counts[0, index]),
                "nll": float(first_totals[index] / word_counts[0, index]),
                "rungs": {rung: select_row(columns[rung], index) for rung in rungs},
            }
            for index, (dimension, label) in enumerate(self.table.categories.all)
            if word_counts[0, index] and dimension != MORPHOLOGY
        ]
