"""The `hardness` section: the fraction of each category's errors that a ladder corrects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray, compute_interval, divide_or_nan
from cheatcode_fairseq.core.result_sections import HardnessSection, LadderRanking, SystemRanking
from cheatcode_fairseq.diagnose.categories import WordTable, select_row
from cheatcode_fairseq.diagnose.category_ranking import compute_agreement, split_ranking
from cheatcode_fairseq.diagnose.hardness import BoolArray, find_stable_rung_indices
from cheatcode_fairseq.diagnose.intervals import count_supporting_lines
from cheatcode_fairseq.diagnose.ladders import Ladder, group_by_method
from cheatcode_fairseq.diagnose.word_f1 import WordScores

# A rung that corrects nearly every error cannot distinguish categories. So a ladder is evaluated
# at its highest rung that corrects at most this fraction of the first rung's errors.
SATURATION_FRACTION = 0.9


@dataclass(frozen=True)
class CorrectionCounts:
    """A ladder's first-rung errors and their corrections, each as lines x categories."""

    evaluated_rung: str
    errors: FloatArray
    corrected: FloatArray  # at `evaluated_rung`
    corrected_at_top: FloatArray


class CorrectionAnalyser:
    """Tracks each word of the first reference across the rungs of each ladder."""

    def __init__(
        self,
        table: WordTable,
        ladders: Sequence[Ladder],
        is_correct: Mapping[str, BoolArray],
        bootstrap: Bootstrap,
    ) -> None:
        self.table, self.ladders = table, ladders
        self.is_correct, self.bootstrap = is_correct, bootstrap

    def build_hardness_section(self, scores: Mapping[str, WordScores]) -> HardnessSection:
        counts = {ladder.name: self._count_corrections(ladder) for ladder in self.ladders}
        methods = {
            method: self._rank_by_corrections(ladders, counts, scores)
            for method, ladders in group_by_method(self.ladders).items()
        }
        hard = [
            [(row["dimension"], row["label"]) for row in rows if row["verdict"] == "hard"]
            for rows in (ranking["categories"] for ranking in methods.values())
        ]
        always_hard = [c for c in hard[0] if all(c in h for h in hard)] if len(hard) > 1 else []
        return {
            "systems": self._rank_by_f1(scores),
            "ladders": {
                ladder.name: self._rank_by_corrections([ladder], counts, scores)
                for ladder in self.ladders
            },
            "methods": methods,
            "hard_under_all_methods": [
                {"dimension": dimension, "label": label} for dimension, label in always_hard
            ],
            "agreement": [
                compute_agreement(x, methods, "mended") for x in combinations(methods, 2)
            ],
        }

    def _count_corrections(self, ladder: Ladder) -> CorrectionCounts:
        is_error, rung_count = ~self.is_correct[ladder.rungs[0]], len(ladder.rungs)
        stable = find_stable_rung_indices(np.array([self.is_correct[r] for r in ladder.rungs]))
        cumulative = np.bincount(stable[is_error], minlength=rung_count).cumsum()[:rung_count]
        rung_index = int((cumulative <= SATURATION_FRACTION * is_error.sum()).sum()) - 1
        if not cumulative[rung_index]:  # correcting nothing does not distinguish categories either
            rung_index = min(rung_index + 1, rung_count - 1)
        return CorrectionCounts(
            evaluated_rung=ladder.rungs[rung_index],
            errors=self.table.sum_by_line(is_error),
            corrected=self.table.sum_by_line(is_error & (stable <= rung_index)),
            corrected_at_top=self.table.sum_by_line(is_error & (stable < rung_count)),
        )

    def _rank_by_corrections(
        self,
        ladders: Sequence[Ladder],
        counts_by_ladder: Mapping[str, CorrectionCounts],
        scores: Mapping[str, WordScores],
    ) -> LadderRanking:
        """Rank the categories by the fraction of errors corrected, pooling `ladders`."""
        counts = [counts_by_ladder[ladder.name] for ladder in ladders]
        errors = np.mean([count.errors for count in counts], axis=0)
        corrected = np.mean([count.corrected for count in counts], axis=0)
        corrected_at_top = np.mean([count.corrected_at_top for count in counts], axis=0).sum(axis=0)
        error_totals = self.bootstrap.resample_sums(errors)
        fraction = divide_or_nan(self.bootstrap.resample_sums(corrected), error_totals)
        evaluated_rungs = [count.evaluated_rung for count in counts]
        extra_columns = {
            "errors": error_totals[0],
            "mended_at_top": divide_or_nan(corrected_at_top, error_totals[0]),
            "f1_first": np.mean([scores[ladder.rungs[0]].f1[0] for ladder in ladders], axis=0),
            "f1_judged": np.mean([scores[rung].f1[0] for rung in evaluated_rungs], axis=0),
        }
        ranking = self._rank_categories("mended", fraction, errors, extra_columns)
        return {"judged_at": evaluated_rungs} | ranking

    def _rank_by_f1(self, scores: Mapping[str, WordScores]) -> SystemRanking:
        """Rank the categories by F1 averaged over the systems, which needs no ladder."""
        f1 = np.ma.masked_invalid([score.f1 for score in scores.values()]).mean(axis=0)
        words = self.table.sum_by_line()
        missed_by_all = self.table.sum_by_line(~np.any(list(self.is_correct.values()), axis=0))
        extra_columns = {
            "words": words.sum(0),
            "missed_by_all": divide_or_nan(missed_by_all.sum(0), words.sum(0)),
        }
        return self._rank_categories("f1", f1.filled(np.nan), words, extra_columns)

    def _rank_categories(
        self,
        key: str,
        statistic: FloatArray,
        support: np.ndarray,
        extra_columns: Mapping[str, np.ndarray],
    ) -> Any:
        """Return the row for all words (column 0), and the categories' rows, hardest first."""
        gap = statistic - statistic[:, :1]
        (low, high), (gap_low, gap_high) = compute_interval(statistic), compute_interval(gap)
        columns = {key: statistic[0], "low": low, "high": high, "gap": gap[0]}
        columns |= {"gap_low": gap_low, "gap_high": gap_high, **extra_columns}
        has_support = ~np.isnan(count_supporting_lines(support))
        verdicts = np.select([gap_high < 0, gap_low > 0], ["hard", "easy"], "typical")
        rows = [
            {
                **category._asdict(),
                "verdict": str(verdicts[index]) if has_support[index] else None,
                **select_row(columns, index),
            }
            for index, category in enumerate(self.table.categories.all)
            if self.table.word_totals[index] or index == 0
        ]
        return split_ranking(rows, key)
