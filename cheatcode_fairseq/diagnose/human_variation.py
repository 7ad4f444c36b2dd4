"""What several references show: the words that they share, and how far they differ."""

from collections.abc import Sequence

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray, compute_interval, divide_or_nan
from cheatcode_fairseq.core.result_sections import HumanComparison
from cheatcode_fairseq.diagnose.categories import Categories, WordTable, select_row
from cheatcode_fairseq.diagnose.hardness import BoolArray, build_correct_mask
from cheatcode_fairseq.diagnose.intervals import (
    compute_critical_values,
    compute_standard_error,
    count_supporting_lines,
)
from cheatcode_fairseq.diagnose.matching import match_sentence
from cheatcode_fairseq.tagging.tagger import Sentence

# Some translators are freer than others, so a ratio of miss rates up to this is within variation.
MAX_HUMAN_RATIO = 1.1


class HumanVariation:
    """Compares miss rates on the words of every reference. An empty line is a missing reference.

    `consensus_mask` marks the first reference's words that all other references of the line have.
    """

    def __init__(
        self, references: Sequence[Sequence[Sentence]], categories: Categories, bootstrap: Bootstrap
    ) -> None:
        self.references, self.categories, self.bootstrap = references, categories, bootstrap
        self.tables = [WordTable(reference, categories) for reference in references]
        is_present = np.array([[bool(line.words) for line in lines] for lines in references])
        self._masks, miss_rates = [], []  # the masks have the words of lines with two references
        for index, table in enumerate(self.tables):
            miss_counts = sum(
                self._find_misses(index, other) & is_present[other_index, table.line_indices]
                for other_index, other in enumerate(references)
                if other_index != index
            )
            other_counts = is_present.sum(axis=0)[table.line_indices] - 1
            self._masks.append(other_counts > 0)
            miss_rates.append(miss_counts / np.maximum(other_counts, 1))
        self.consensus_mask: BoolArray = miss_rates[0] == 0
        word_counts = self._sum_by_line(self._masks)
        self._line_counts = count_supporting_lines(word_counts / len(references))
        self._word_totals = bootstrap.resample_sums(word_counts)
        self.human_rates = self._compute_rates(miss_rates)

    def compute_miss_rates(self, output: Sequence[Sentence]) -> FloatArray:
        """Return (1 + resamples) x categories fractions of reference words that `output` lacks."""
        return self._compute_rates([self._find_misses(i, output) for i in range(len(self.tables))])

    def compare_system(self, miss_rates: FloatArray) -> HumanComparison:
        """Compare one output's `miss_rates` with the references' own, on all words."""
        ratio = divide_or_nan(miss_rates[:, :1], self.human_rates[:, :1])
        low, high = np.where(np.isnan(self._line_counts[0]), np.nan, compute_interval(ratio))
        columns = {"miss_rate": miss_rates[0], "ratio": ratio[0], "low": low, "high": high}
        is_beyond, is_within = low[0] > MAX_HUMAN_RATIO, high[0] <= MAX_HUMAN_RATIO
        verdict = "beyond" if is_beyond else "within" if is_within else "inconclusive"
        return {"verdict": verdict} | select_row(columns, 0)

    def compare_categories(self, miss_rates: FloatArray) -> dict[str, FloatArray]:
        """Return each category's two miss rates, and the simultaneous interval of their gap."""
        excess, first_table = miss_rates - self.human_rates, self.tables[0]
        margin = compute_standard_error(excess) * compute_critical_values(
            self._line_counts, self.categories.build_family_ids()
        )
        return {
            "consensus": first_table.compute_means(self.consensus_mask),
            "human_miss_rate": self.human_rates[0],
            "miss_rate": miss_rates[0],
            "excess": excess[0],
            "excess_low": excess[0] - margin,
            "excess_high": excess[0] + margin,
        }

    def _find_misses(self, reference_index: int, output: Sequence[Sentence]) -> BoolArray:
        matches = map(match_sentence, self.references[reference_index], output)
        return ~build_correct_mask(list(matches))

    def _sum_by_line(self, values: Sequence[np.ndarray]) -> np.ndarray:
        parts = zip(self.tables, values, self._masks, strict=True)
        return np.sum([table.sum_by_line(x * mask) for table, x, mask in parts], axis=0)

    def _compute_rates(self, misses: Sequence[np.ndarray]) -> FloatArray:
        totals = self.bootstrap.resample_sums(self._sum_by_line(misses))
        return divide_or_nan(totals, self._word_totals)
