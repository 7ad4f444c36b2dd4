import numpy as np
import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.diagnose.comparison import select_matched_rungs
from cheatcode_fairseq.diagnose.hardness import find_stable_rung_indices
from cheatcode_fairseq.diagnose.ladders import resolve_ladders
from tests.diagnose.support import analyze_lines
from tests.support import write_synthetic_ladders


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    ref, src, hyps = write_synthetic_ladders(tmp_path_factory.mktemp("synthetic"))
    return api.analyze(ref, hyps, src=src).results


def index_by_label(ranking):
    return {row["label"]: row for row in ranking["categories"]}


def test_stable_rung_is_the_first_after_the_last_error():
    is_correct = np.array([[1, 0, 0, 1, 1], [1, 1, 0, 0, 1], [1, 1, 1, 1, 0]], dtype=bool)
    assert find_stable_rung_indices(is_correct).tolist() == [0, 1, 2, 2, 3]


def test_paper_rung_names_form_three_ladders_and_codes_start_from_cc0():
    names = ["iter100", "cc16f", "cc2v", "baseline", "cc2f", "iter20", "cc0", "other"]
    assert [(ladder.method, ladder.rungs) for ladder in resolve_ladders(names, {})] == [
        ("cheat codes", ("cc0", "cc2f", "cc16f")),
        ("cheat codes", ("cc0", "cc2v")),
        ("fine-tuning", ("baseline", "iter20", "iter100")),
    ]


def test_corrected_fraction_is_independent_of_f1(tmp_path):
    # "rare" starts high and is never corrected; "often" starts at zero and is corrected.
    ref = ["rare often"] * 100
    first = ["rare"] * 70 + [""] * 30
    top = ["rare often"] * 70 + ["often"] * 30
    results = analyze_lines(
        tmp_path,
        ref,
        {"a": first, "b": top},
        train=["rare"] + ["often"] * 10,
        ladders={"up": ["a", "b"]},
        spacy_model="blank:en",
    )
    ranking = results["hardness"]["methods"]["up"]
    rare, often = ranking["categories"]
    assert (rare["label"], rare["verdict"], rare["errors"], rare["mended"]) == (
        "1-9",
        "hard",
        30,
        0,
    )
    assert (often["verdict"], often["mended"]) == ("easy", 1)
    assert rare["f1_first"] > often["f1_first"]
    assert ranking["all_words"]["mended"] == pytest.approx(100 / 130)
    assert rare["gap_low"] < -100 / 130 < rare["gap_high"]
    stable_rungs = results["words"]["right_from"]["up"]
    assert (stable_rungs[0], stable_rungs[99]) == (["a", "b"], ["never", "b"])


def test_saturated_ladder_is_evaluated_below_its_top_rung(results):
    ranking = results["hardness"]["ladders"]["fine-tuning"]
    assert ranking["judged_at"] == ["iter20"]
    assert ranking["all_words"]["mended"] < 0.9 < ranking["all_words"]["mended_at_top"]


def test_synthetic_difficulty_is_hard_under_both_methods(results):
    hardness = results["hardness"]
    assert {"dimension": "pos", "label": "VERB"} in hardness["hard_under_all_methods"]
    assert [index_by_label(m)["ADJ"]["verdict"] for m in hardness["methods"].values()] == [
        "easy",
        "easy",
    ]
    for ranking in results["ranking"]["methods"].values():
        # Adverbs are corrected earlier than verbs, but every one of them is an error.
        assert {row["label"] for row in ranking["categories"][:2]} == {"VERB", "ADV"}
        rows = index_by_label(ranking)
        assert (rows["VERB"]["error_verdict"], rows["ADJ"]["error_verdict"]) == ("hard", "easy")
    assert api.headline(results).startswith("Hardest for this model: ")


def test_insufficient_support_gives_no_verdict(results):
    determiners = index_by_label(results["hardness"]["methods"]["fine-tuning"])["DET"]
    assert determiners["errors"] < 20
    assert determiners["verdict"] is None


@pytest.mark.parametrize(("second", "rho"), [([0, 1, 2, 3, 4], 1), ([4, 3, 2, 1, 0], -1)])
def test_agreement_is_rank_correlation_of_corrected_fractions(tmp_path, second, rho):
    words = ["ay", "bee", "cee", "dee", "ee"]

    def build_rung(order):
        return [
            " ".join(w for w, rank in zip(words, order, strict=True) if line < 5 + 5 * rank)
            for line in range(40)
        ]

    results = analyze_lines(
        tmp_path,
        [" ".join(words)] * 40,
        {"start": [""] * 40, "x": build_rung(range(5)), "y": build_rung(second)},
        train=[word for count, word in enumerate(words) for _ in range(count)],
        ladders={"one": ["start", "x"], "two": ["start", "y"]},
        frequency_cutoffs=[1, 2, 3, 4],
        spacy_model="blank:en",
    )
    (agreement,) = results["hardness"]["agreement"]
    assert (agreement["categories"], agreement["spearman"]) == (5, pytest.approx(rho))


def test_rungs_are_paired_by_bleu():
    bleu = {"baseline": 30, "cc1f": 30.1, "cc25f": 67.0, "cc2v": 92.4, "cc16v": 99}
    bleu |= {"iter10": 30.2, "iter290": 65, "iter300": 67.9, "iter410": 92.3, "iter900": 99}
    pairs = select_matched_rungs(resolve_ladders(list(bleu), {}), bleu)
    assert [rungs for _, rungs in pairs] == [("cc25f", "iter300"), ("cc2v", "iter410")]


def test_suspects_are_incorrect_at_the_top_rung_of_both_methods(results):
    first_word = results["words"]["reference"][6][0]
    lines = [{"line": 7, "missed": [first_word]}]
    assert results["suspects"] == {"systems": ["cc2v", "iter100"], "lines": lines}
