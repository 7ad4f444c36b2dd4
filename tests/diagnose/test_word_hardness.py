"""The score of each word, and the ranking of categories by it. All text is synthetic."""

import random

import numpy as np
import pytest
from scipy.stats import spearmanr

from cheatcode_fairseq import api
from cheatcode_fairseq.diagnose.hardness import compute_word_hardness, integrate_losses
from cheatcode_fairseq.diagnose.ladders import Ladder
from tests.diagnose.support import analyze_lines, corrupt_lines, generate_lines

BLANK = {"spacy_model": "blank:en"}
# Rungs x words. Each rung corrects one more of four errors, and the last word is never an error.
LOSSES = np.triu(np.ones((5, 5)), 1)[:, [1, 2, 3, 4, 0]]


def get_rows(results, method="overall"):
    return {row["label"]: row for row in results["ranking"]["methods"][method]["categories"]}


def test_score_is_the_progress_at_which_an_error_is_corrected():
    assert integrate_losses(LOSSES) == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8, 0])


@pytest.mark.parametrize(
    "rung_indices", [[0, 1, 1, 1, 2, 3, 4], [0, 1, 2, 3, 4, 4, 4], [0, 3, 1, 2]]
)
def test_score_ignores_repeated_saturated_and_reordered_rungs(rung_indices):
    assert integrate_losses(LOSSES[rung_indices]) == pytest.approx(integrate_losses(LOSSES))


def test_rung_that_is_worse_than_the_first_is_ignored():
    losses = np.insert(LOSSES, 1, 1, axis=0)
    assert integrate_losses(losses) == pytest.approx(integrate_losses(LOSSES))


@pytest.mark.parametrize("rung_count", [1, 2, 5])
def test_ladders_of_any_length_have_one_scale(rung_count):
    assert integrate_losses(LOSSES[:rung_count]).mean() == pytest.approx(LOSSES[0].mean() / 2)


def test_teacher_forced_scores_separate_words_with_equal_translations():
    ladder = Ladder("up", "up", ("a", "b"))
    is_correct = {"a": np.array([False, False]), "b": np.array([True, True])}
    word_bits = {"a": np.array([1.0, 1.0]), "b": np.array([0.0, 1.0])}
    without_bits = compute_word_hardness([ladder], is_correct, {}, [["", ""]])["overall"]
    assert without_bits == pytest.approx([0.5, 0.5])
    with_bits = compute_word_hardness([ladder], is_correct, word_bits, [["", ""]])["overall"]
    assert with_bits == pytest.approx([(0.5 + 0.125) / 2, (0.5 + 0.375) / 2])


def test_score_does_not_measure_position_when_rungs_correct_the_start_of_a_line():
    rng = np.random.default_rng(0)
    positions, difficulty = np.tile(np.arange(24), 400), rng.random(24 * 400)
    is_correct = {str(rung): difficulty * (1 + positions) < rung for rung in range(26)}
    scores = compute_word_hardness(
        [Ladder("up", "up", (*is_correct,))], is_correct, {}, [[""] * 24] * 400
    )
    miss_counts = np.sum([~mask for mask in is_correct.values()], axis=0)
    assert spearmanr(miss_counts, positions).statistic > 0.6
    assert abs(spearmanr(scores["overall"], positions).statistic) < 0.1
    assert spearmanr(scores["overall"], difficulty).statistic > 0.85


def test_ladder_that_corrects_little_does_not_order_its_errors_by_position():
    positions = np.tile(np.arange(20), 100)
    is_corrected = np.random.default_rng(0).random(2000) < 0.1 * (1 - positions / 20)
    is_correct = {"a": np.zeros(2000, dtype=bool), "b": is_corrected}
    scores = compute_word_hardness(
        [Ladder("up", "up", ("a", "b"))], is_correct, {}, [[""] * 20] * 100
    )
    assert len(set(scores["overall"][~is_corrected])) == 1


def test_part_of_speech_with_a_fixed_position_keeps_its_hardness():
    is_verb = np.tile([False, True], 100)
    is_correct = {"a": np.zeros(200, dtype=bool), "b": ~is_verb}
    lines = [[f"noun{index}", f"verb{index}"] for index in range(100)]
    ladder, tags = Ladder("up", "up", ("a", "b")), ["NOUN", "VERB"] * 100
    scores = compute_word_hardness([ladder], is_correct, {}, lines, tags)["overall"]
    assert scores == pytest.approx(np.where(is_verb, 0.75, 0.25))


def test_words_section_has_a_score_for_each_word_and_method(tmp_path):
    outputs = {"baseline": ["a", "x"], "cc8f": ["a b", "x"], "iter1": ["a", "d"]}
    words = analyze_lines(tmp_path, ["a b", "d"], outputs, **BLANK)["words"]
    assert words["hardness"] == {
        "overall": [[0, 0.5], [0.5]],
        "cheat codes": [[0, 0.25], [0.75]],
        "fixed codes": [[0, 0.25], [0.75]],
        "fine-tuning": [[0, 0.75], [0.25]],
    }


def test_ladder_named_overall_keeps_its_own_scores(tmp_path):
    outputs = {"a": ["x"], "b": ["p"], "c": ["q"]}
    ladders = {"overall": ["a", "b"], "other": ["a", "c"]}
    scores = analyze_lines(tmp_path, ["p q"], outputs, ladders=ladders, **BLANK)["words"][
        "hardness"
    ]
    assert (scores["overall"], scores["overall (ladder)"]) == ([[0.5, 0.5]], [[0.25, 0.75]])


def test_score_does_not_depend_on_other_references_or_systems(tmp_path):
    reference = generate_lines(30)
    rungs = {
        "baseline": corrupt_lines(reference, 0.6, 1),
        "iter1": corrupt_lines(reference, 0.3, 1),
    }
    alone = analyze_lines(tmp_path, reference, rungs, **BLANK)
    references = (reference, corrupt_lines(reference, 0.4, 2))
    outputs = rungs | {"other": corrupt_lines(reference, 0.4, 3)}
    together = analyze_lines(tmp_path, references, outputs, **BLANK)
    assert together["words"]["hardness"] == alone["words"]["hardness"]


def test_error_rate_and_persistence_are_reported_apart(tmp_path):
    # "often" is always an error and is corrected at once; "late" is seldom one and never corrected.
    first = ["late plain"] * 70 + ["plain"] * 30
    outputs = {"baseline": first, "iter1": [f"{line} often" for line in first]}
    terms = {word: [word] for word in ("often", "late")}
    results = analyze_lines(tmp_path, ["late plain often"] * 100, outputs, terms=terms, **BLANK)
    rows = get_rows(results)
    assert (rows["often"]["error_rate"], rows["often"]["error_verdict"]) == (1, "easy")
    assert (rows["late"]["error_rate"], rows["late"]["error_verdict"]) == (0.3, "hard")
    (finding,) = [f for f in api.findings(results) if f.title == "Persistence"]
    assert finding.text == "Errors are corrected significantly later for “late” terms."


def test_frequency_adjustment_removes_only_what_rarity_explains(tmp_path):
    rng = random.Random(1)
    miss_rates = {"rare": 0.8, "scarce": 0.8, "tricky": 0.6, "plain": 0.1, "simple": 0.1}
    output = [" ".join(w for w, p in miss_rates.items() if rng.random() > p) for _ in range(300)]
    results = analyze_lines(
        tmp_path,
        [" ".join(miss_rates)] * 300,
        {"a": output},
        train=["rare scarce", *["tricky plain simple"] * 100],
        terms={word: [word] for word in ("rare", "tricky")},
        **BLANK,
    )
    rows = get_rows(results)
    verdicts = {x: (rows[x]["verdict"], rows[x]["adjusted_verdict"]) for x in ("rare", "tricky")}
    assert verdicts == {"rare": ("hard", "typical"), "tricky": ("hard", "hard")}
    assert rows["1-9"]["adjusted_score"] is None
    (finding,) = [f for f in api.findings(results) if f.title == "Frequency"]
    assert finding.text.endswith("“tricky” terms stand out. Rarity may explain “rare” terms.")


def test_verdicts_are_corrected_for_the_number_of_categories(tmp_path):
    reference = generate_lines(300)
    vocabulary = sorted({word for line in reference for word in line.split()})
    terms = {str(index): vocabulary[index::80] for index in range(80)}
    outputs = {"a": corrupt_lines(reference, 0.4, 1)}
    results = analyze_lines(tmp_path, reference, outputs, terms=terms, **BLANK)
    unadjusted_verdicts = {row["verdict"] for row in results["hardness"]["systems"]["categories"]}
    assert unadjusted_verdicts > {"typical"}
    assert {row["verdict"] for row in get_rows(results).values()} == {"typical"}


def test_small_category_with_no_error_is_not_easy_when_errors_are_rare(tmp_path):
    reference = [f"{line} marker" for line in generate_lines(25)]
    output = [f"{line} marker" for line in corrupt_lines(generate_lines(25), 0.05, 1)]
    results = analyze_lines(tmp_path, reference, {"a": output}, terms={"x": ["marker"]}, **BLANK)
    assert (get_rows(results)["x"]["score"], get_rows(results)["x"]["verdict"]) == (0, "typical")
