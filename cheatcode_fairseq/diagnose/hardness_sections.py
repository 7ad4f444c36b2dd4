"""Builds the sections of the results that follow from word hardness: `words` and `ranking`."""

from collections.abc import Mapping, Sequence

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray
from cheatcode_fairseq.core.result_sections import RankingSection, WordsSection
from cheatcode_fairseq.diagnose.categories import WordTable
from cheatcode_fairseq.diagnose.category_ranking import (
    CategoryRanker,
    assign_frequency_bands,
    list_score_agreements,
)
from cheatcode_fairseq.diagnose.group_scores import rank_groups
from cheatcode_fairseq.diagnose.hardness import (
    NEVER,
    OVERALL,
    BoolArray,
    compute_word_hardness,
    find_stable_rung_indices,
    get_score_key,
)
from cheatcode_fairseq.diagnose.ladders import Ladder, group_by_method, select_baselines
from cheatcode_fairseq.diagnose.line_groups import Groupings

SCORE_DECIMALS = 4


class HardnessAnalyser:
    """Scores the words of `table`. With a `consensus_mask`, only those words are ranked."""

    def __init__(
        self,
        table: WordTable,
        ladders: Sequence[Ladder],
        is_correct: Mapping[str, BoolArray],
        word_bits: Mapping[str, FloatArray],
        consensus_mask: BoolArray | None,
    ) -> None:
        self.table, self.ladders, self.is_correct = table, ladders, is_correct
        self.consensus_mask = consensus_mask
        evaluated_bits = {rung: bits * table.evaluated_mask for rung, bits in word_bits.items()}
        lines = [sentence.words for sentence in table.sentences]
        tags = [tag for sentence in table.sentences for tag in sentence.pos]
        scores = compute_word_hardness(ladders, is_correct, evaluated_bits, lines, tags)
        self.scores = {key: values * table.evaluated_mask for key, values in scores.items()}

    def build_words_section(self) -> WordsSection:
        split_lines = self.table.split_lines
        section: WordsSection = {
            "reference": [list(sentence.words) for sentence in self.table.sentences],
            "right_from": {x.name: split_lines(self._find_stable_rungs(x)) for x in self.ladders},
            "hardness": {
                key: split_lines(scores.round(SCORE_DECIMALS))
                for key, scores in self.scores.items()
            },
        }
        if self.consensus_mask is not None:
            section["consensus"] = split_lines(self.consensus_mask)
        return section

    def build_ranking_section(
        self, groupings: Groupings, training_counts: Mapping[str, int] | None, bootstrap: Bootstrap
    ) -> RankingSection:
        words = [word for sentence in self.table.sentences for word in sentence.words]
        ranker = CategoryRanker(
            self.table,
            self.table.evaluated_mask if self.consensus_mask is None else self.consensus_mask,
            assign_frequency_bands(words, training_counts),
            bootstrap,
        )
        method_baselines = {
            get_score_key(method): [ladder.rungs[0] for ladder in ladders]
            for method, ladders in group_by_method(self.ladders).items()
        }
        baselines = {OVERALL: select_baselines(list(self.is_correct), self.ladders)}
        rankings = {
            key: ranker.rank_categories(
                self.scores[key], np.mean([~self.is_correct[name] for name in systems], axis=0)
            )
            for key, systems in (baselines | method_baselines).items()
        }
        return {
            "consensus": self.consensus_mask is not None,
            "frequency_source": "reference" if training_counts is None else "training",
            "methods": rankings,
            "agreement": list_score_agreements(method_baselines, rankings),
            "groups": rank_groups(groupings, ranker, self.scores[OVERALL]),
        }

    def _find_stable_rungs(self, ladder: Ladder) -> np.ndarray:
        is_correct = np.array([self.is_correct[rung] for rung in ladder.rungs])
        return np.array([*ladder.rungs, NEVER])[find_stable_rung_indices(is_correct)]
