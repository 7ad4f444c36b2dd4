from itertools import product

import numpy as np
import pytest

from cheatcode_fairseq.compare.permutation import PairedCounts, compute_adjusted_p_values


def build_test(old, new):
    old, new = (np.array(values, dtype=float)[:, None] for values in (old, new))
    return PairedCounts(np.arange(len(old)), old, new, lambda counts: counts[..., 0])


def test_p_value_equals_that_of_all_permutations():
    losses = np.array([3, 1, 4, -1, 5, -2, 2, 0, 1, 2])
    sums = np.array(list(product((1, -1), repeat=len(losses)))) @ losses
    (p_values,) = compute_adjusted_p_values([[build_test(losses, 0 * losses)]], len(losses), 1)
    assert p_values[0] == pytest.approx((sums >= losses.sum()).mean(), abs=0.005)


def test_duplicate_tests_cost_nothing_and_families_share_alpha():
    test, unchanged = build_test([1] * 5, [0] * 5), build_test([1] * 5, [1] * 5)
    first, second = compute_adjusted_p_values([[test] * 20, [test, unchanged]], 5, 1)
    assert first == pytest.approx([2 / 32] * 20, abs=0.01)
    assert second == pytest.approx([first[0], 1])


def test_false_alarms_are_controlled_over_many_tests():
    rng, alarm_counts = np.random.default_rng(0), np.zeros(2)
    for seed in range(100):
        tests = [build_test(*rng.poisson(3, (2, 40))) for _ in range(20)]
        differences = np.array([(test.new - test.old).sum() for test in tests])
        (p_values,) = compute_adjusted_p_values([tests], 40, seed)
        is_unadjusted_alarm = differences < -1.645 * np.sqrt(2 * 3 * 40)
        alarm_counts += [((p_values <= 0.05) & (differences < 0)).any(), is_unadjusted_alarm.any()]
    assert alarm_counts[0] <= 11  # the 99.5th percentile at a rate of 5%
    assert alarm_counts[1] >= 45
