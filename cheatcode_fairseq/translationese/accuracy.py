"""A classifier's test accuracy over its training seeds, and its comparison with chance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import fisher_exact

from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.selection import compute_auc
from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    convert_nan_to_none,
    divide_or_nan,
)
from cheatcode_fairseq.translationese.result_types import AccuracyRow
from cheatcode_fairseq.translationese.seed_variation import average_over_seeds

MAX_CHANCE_P_VALUE = 0.025  # one-sided, to match the lower bound of a 95% interval


class Predictions(NamedTuple):
    """The test predictions of one training run."""

    probabilities: Mapping[str, float]  # P(machine) by `line_id`
    threshold: float

    def select_probabilities(self, examples: Sequence[Example]) -> FloatArray:
        return np.array([self.probabilities[example.line_id] for example in examples])

    def classify_examples(self, examples: Sequence[Example]) -> np.ndarray:
        """Return whether each of `examples` is predicted to be machine translation."""
        return self.select_probabilities(examples) > self.threshold


def compute_chance_p_value(examples: Sequence[Example], runs: Sequence[Predictions]) -> float:
    """Return the largest p-value of `runs` by Fisher's exact test against guessing.

    Unlike a comparison of the accuracy with 50%, this holds for classes of unequal size.
    """
    labels = np.array([example.label for example in examples])
    confusion_matrices = (
        np.bincount(2 * labels + run.classify_examples(examples), minlength=4).reshape(2, 2)
        for run in runs
    )
    return max(float(fisher_exact(m, alternative="greater").pvalue) for m in confusion_matrices)


def compute_accuracy(
    classifier: str,
    is_speech_subset: bool,
    examples: Sequence[Example],
    runs: Sequence[Predictions],
    seed: int,
) -> AccuracyRow:
    is_machine = np.array([example.label for example in examples], dtype=bool)
    has_entity = np.array([bool(example.sentence.entities) for example in examples])
    subset_masks = np.stack(
        [np.ones_like(has_entity), has_entity, ~has_entity, ~is_machine, is_machine], axis=1
    )
    bootstrap = Bootstrap(len(examples), seed)
    correct_masks = (run.classify_examples(examples) == is_machine for run in runs)
    correct_counts = [bootstrap.resample_sums(subset_masks & m[:, None]) for m in correct_masks]
    by_seed = 100 * divide_or_nan(np.stack(correct_counts), bootstrap.resample_sums(subset_masks))
    accuracies = average_over_seeds(by_seed, seed)
    low, high = compute_interval(accuracies)[:, 0].clip(0, 100).tolist()
    with_entities, without, original, machine = map(convert_nan_to_none, accuracies[0, 1:])
    probabilities = (run.select_probabilities(examples) for run in runs)
    aucs = [compute_auc(p[is_machine], p[~is_machine]) for p in probabilities]
    return AccuracyRow(
        classifier=classifier,
        spoken_sample=is_speech_subset,
        sentences=len(examples),
        value=float(accuracies[0, 0]),
        low=low,
        high=high,
        with_entities=with_entities,
        without=without,
        original=original,
        machine=machine,
        auc=100 * float(np.mean(aucs)),
        seed_values=by_seed[:, 0, 0].tolist(),
        chance_p_value=compute_chance_p_value(examples, runs),
    )
