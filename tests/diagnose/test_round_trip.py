import pytest

from cheatcode_fairseq import api
from tests.diagnose.support import analyze_lines

REFERENCE = [
    "The flat has 40 m² and is free from 9:15 today.",
    "Angela Merkel flew to A Coruña on Monday.",
    *(f"The train number {number} left very early." for number in range(20)),
]
ROUND_TRIP = [
    "The flat has 40 m2 and is free from 9: 15 today.",
    "Angela Merkel flew to A Corua on Monday.",
    *REFERENCE[2:],
]


def analyze_top_rung(directory, top_rung, **kwargs):
    hyps = {"baseline": [line.replace("early", "late") for line in top_rung], "iter9": top_rung}
    return analyze_lines(directory, REFERENCE, hyps, round_trip=ROUND_TRIP, **kwargs)


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("top_rung", [ROUND_TRIP, REFERENCE])
def test_words_lost_in_the_round_trip_are_not_errors(tmp_path, top_rung, lowercase):
    results = analyze_top_rung(tmp_path, top_rung, lowercase=lowercase)
    lost = [word.lower() for line in results["round_trip"]["lines"] for word in line["words"]]
    assert (results["round_trip"]["words"], lost) == (3, ["m²", "9:15", "coruña"])
    assert "cannot reproduce: 3, such as m² (line 1)" in results["notes"][-1]
    cells = [cell["iter9"] for table in results["f1"].values() for cell in table.values()]
    assert {cell["f1"] for cell in cells} == {1, None}
    word_count = sum(map(len, results["words"]["reference"]))
    assert results["f1"]["all"]["words"]["iter9"]["ref"] == word_count - 3
    all_words = results["hardness"]["methods"]["fine-tuning"]["all_words"]
    assert (all_words["errors"], all_words["mended_at_top"]) == (20, 1)
    assert all("never" not in line for line in results["words"]["right_from"]["fine-tuning"])
    assert results["suspects"] == {"systems": ["iter9"], "lines": []}
    assert results["names"] == []


def test_other_errors_in_the_same_line_are_counted(tmp_path):
    top_rung = [line.replace("Merkel", "Meyer") for line in ROUND_TRIP]
    results = analyze_top_rung(tmp_path, top_rung)
    assert [name["name"] for name in results["names"]] == ["Angela Merkel"]
    assert results["suspects"]["lines"] == [{"line": 2, "missed": ["Merkel"]}]


def test_bleu_is_computed_against_the_original_reference(tmp_path):
    without = analyze_lines(tmp_path, REFERENCE, {"x": ROUND_TRIP})
    assert "round_trip" not in without
    assert (
        analyze_top_rung(tmp_path, ROUND_TRIP)["systems"][1]["bleu"]
        == without["systems"][0]["bleu"]
    )


def test_translation_passed_as_round_trip_is_rejected(tmp_path):
    unrelated = ["Something else"] * len(REFERENCE)
    with pytest.raises(api.CheatcodeError, match=r"round trip.*--skip-input-checks"):
        analyze_lines(
            tmp_path, REFERENCE, {"x": REFERENCE}, round_trip=unrelated, skip_input_checks=False
        )
    results = analyze_lines(tmp_path, REFERENCE, {"x": REFERENCE}, round_trip=unrelated)
    assert results["f1"]["all"]["words"]["x"]["ref"] == 0
