"""Span scores, δ and MISA's losses, against analytically derived values."""

import math

import numpy as np
import pytest
import torch

from cheatcode_fairseq.classifiers.aggregation import (
    STATISTIC_NAMES,
    compute_sentence_statistics,
    compute_span_scores,
)
from cheatcode_fairseq.classifiers.misa import (
    compute_moment_discrepancy,
    compute_orthogonality_loss,
)
from cheatcode_fairseq.translationese.reliance import compute_contrast, compute_reliance


def build_statistics(entity_value, other_values):
    """Return one sentence per item of `other_values`: a one-sample entity and two other words."""
    spans, entities = np.array([(0, 1), (1, 2), (2, 3)]), [(0, 1, "GPE")]
    return {
        str(index): compute_sentence_statistics(np.array([entity_value, x, x]), spans, entities)
        for index, x in enumerate(other_values)
    }


def test_span_scores_of_subwords():
    # The mean is (-1, 1), and the signed maximum is (-3, 4).
    scores = compute_span_scores(np.array([[1.0, 4.0], [-3.0, -2.0]]))
    assert scores.tolist() == pytest.approx([0, 2, math.sqrt(2), 0.5, 7, 5])


def test_span_scores_of_samples():
    assert compute_span_scores(np.array([3.0, -4.0])).tolist() == [-0.5, 7, 5]


def test_sentence_statistics_at_word_and_entity_level():
    # [CLS] The Ber ##lin Wall fell down [SEP], in one dimension. The last word has no subword.
    attributions = np.array([[99.0], [1], [2], [6], [-10], [3], [5], [99]])
    spans = np.array([(1, 2), (2, 4), (4, 5), (5, 6), (6, 7), (0, 0)])
    word_level, entity_level = compute_sentence_statistics(attributions, spans, [(1, 3, "FAC")])
    by_mean, by_max = (dict(zip(STATISTIC_NAMES, word_level[i], strict=True)) for i in (0, 3))
    # Berlin scores 4, with controls (1, 3) and (3, 5). Wall scores -10, with controls 1, 3 and 5.
    assert list(by_mean.values()) == [-6, 2, 9, 3, -6, 3 + 3, 2]
    assert (by_max["entity_sum"], by_max["control_sum"]) == (6 - 10, 4 + 3)
    assert entity_level[0].tolist() == pytest.approx([-2 / 3, 1, 9, 3, -2 / 3, 3, 1])
    assert entity_level[3].tolist() == [-10, 1, 9, 3, -10, 5, 1]


def test_contrast_uses_only_shared_sentences():
    first, second = build_statistics(6, [2] * 12), build_statistics(3, [2] * 12 + [50] * 8)
    assert compute_reliance([first], "speech", 1)[0]["delta"] == {"value": 2, "low": 2, "high": 2}
    assert compute_contrast([first], [second], "speech", 1)[0]["change"]["value"] == 1.5


def test_contrast_interval_includes_variation_between_seeds():
    """All sentences are equal, so the interval is Student's t interval of the seeds' Δ: 1, 2, 3."""
    first = [build_statistics(value, [2] * 12) for value in (5, 7, 9)]
    change = compute_contrast(first, [build_statistics(3, [2] * 12)] * 3, "speech", 1)[0]["change"]
    assert (change["value"], change["seed_values"]) == (2, [1, 2, 3])
    assert [change["low"], change["high"]] == pytest.approx([2 - 2.484, 2 + 2.484], abs=0.03)


def test_contrast_with_single_run_uses_first_seed():
    first = [build_statistics(value, [2] * 12) for value in (5, 7, 9)]
    change = compute_contrast(first, [build_statistics(3, [2] * 12)], "speech", 1)[0]["change"]
    assert change == {"value": 1, "low": 1, "high": 1}


def test_delta_is_undefined_if_denominator_interval_includes_zero():
    mean_row, l1_row, *_ = compute_reliance([build_statistics(6, [-2, 2.1] * 6)], "speech", 1)
    assert mean_row["delta"] == {"value": None, "low": None, "high": None}
    assert l1_row["delta"]["value"] == pytest.approx(6 / 2.05 - 1)


def test_delta_is_undefined_below_min_sentences():
    assert (
        compute_reliance([build_statistics(6, [2] * 3)], "speech", 1)[0]["delta"]["value"] is None
    )


def test_excess_removes_effect_of_span_length():
    rng, spans = np.random.default_rng(0), np.array([(i, i + 1) for i in range(12)])
    statistics = {
        str(index): compute_sentence_statistics(rng.normal(size=(12, 30)), spans, [(2, 6, "ORG")])
        for index in range(60)
    }
    rows = {(row["level"], row["method"]): row for row in compute_reliance([statistics], "text", 1)}
    row = rows["entity", "signed max, L1"]
    assert row["delta"]["low"] > 0.7
    assert row["excess"]["low"] < 0 < row["excess"]["high"]


def test_moment_discrepancy_sums_moment_differences():
    x, constant = torch.tensor([[0.0], [1.0]]), torch.tensor([[0.25], [0.25]])
    assert compute_moment_discrepancy(x, constant) == 1 / 4 + 1 / 4 + 1 / 16  # moments 1, 2 and 4
    assert compute_moment_discrepancy(x, x.flip(0)) == 0


def test_orthogonality_loss_is_zero_for_uncorrelated_features():
    x, y = torch.tensor([[0.0], [0], [1], [1]]), torch.tensor([[0.0], [1], [0], [1]])
    assert (compute_orthogonality_loss(x, y), compute_orthogonality_loss(x, x)) == (0, 16)
