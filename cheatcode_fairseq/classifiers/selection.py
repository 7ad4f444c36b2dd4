"""Model selection on validation data: the learning rate, the epoch and the decision threshold."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from scipy.stats import mannwhitneyu

from cheatcode_fairseq.core.bootstrap import FloatArray
from cheatcode_fairseq.core.files import write_text

SELECTION_FILENAME = "selection.json"
DEFAULT_THRESHOLD = 0.5  # for a classifier that had no validation data
MIN_PROBABILITY = 1e-12  # bounds the loss


class Trial(TypedDict):
    """The validation scores after one epoch at one learning rate. Accuracies are in percent."""

    lr: float
    epoch: int
    auc: float
    loss: float  # the mean of both classes' cross-entropies
    threshold: float  # a sentence is classified as machine translation if P(machine) exceeds it
    original: float
    machine: float


class Selection(TypedDict):
    """The content of a classifier's `selection.json`."""

    selected: Trial
    trials: list[Trial]
    probabilities: list[float]  # the selected model's P(machine) for each validation sentence


def evaluate_trial(
    lr: float, epoch: int, probabilities: FloatArray, labels: Sequence[int]
) -> Trial:
    """Score `probabilities`, which has P(machine) for each validation sentence."""
    is_machine = np.array(labels, dtype=bool)
    original, machine = probabilities[~is_machine], probabilities[is_machine]
    threshold = find_equal_error_threshold(original, machine)
    losses = [-np.log(p.clip(MIN_PROBABILITY)).mean() for p in (1 - original, machine)]
    return Trial(
        lr=lr,
        epoch=epoch,
        auc=100 * compute_auc(machine, original),
        loss=float(np.mean(losses)),
        threshold=threshold,
        original=100 * float((original <= threshold).mean()),
        machine=100 * float((machine > threshold).mean()),
    )


def select_trial(trials: Sequence[Trial]) -> Trial:
    """Return the trial with the highest AUC, and among those the lowest loss."""
    return max(trials, key=lambda trial: (trial["auc"], -trial["loss"]))


def find_equal_error_threshold(original: FloatArray, machine: FloatArray) -> float:
    """Return the threshold at which the classes' error rates are closest to equal.

    It depends on neither class's size, and varies less than the most accurate threshold.
    """
    scores = np.unique(np.concatenate([original, machine]))
    if len(scores) == 1:
        return DEFAULT_THRESHOLD
    candidates = (scores[:-1] + scores[1:]) / 2
    original_errors = 1 - np.searchsorted(np.sort(original), candidates, "right") / len(original)
    machine_errors = np.searchsorted(np.sort(machine), candidates, "right") / len(machine)
    order = np.lexsort((original_errors + machine_errors, abs(original_errors - machine_errors)))
    return float(candidates[order[0]])


def compute_auc(positive_scores: FloatArray, negative_scores: FloatArray) -> float:
    """Return the area under the ROC curve. A tie counts as half a correctly ordered pair."""
    u_statistic = float(mannwhitneyu(positive_scores, negative_scores).statistic)
    return u_statistic / len(positive_scores) / len(negative_scores)


def write_selection(selection: Selection | None, directory: Path) -> None:
    if selection:
        write_text(directory / SELECTION_FILENAME, json.dumps(selection, allow_nan=False))


def read_selection(directory: Path) -> Selection | None:
    """Return the selection of the classifier in `directory`, or None if it had no validation."""
    path = directory / SELECTION_FILENAME
    return json.loads(path.read_bytes()) if path.exists() else None
