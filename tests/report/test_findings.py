"""The wording of the headline and the findings."""

import pytest
from rich.console import Console

from cheatcode_fairseq import api
from cheatcode_fairseq.report.summary import print_summary
from tests.support import write_lines


def join_findings(results):
    return " ".join([api.headline(results), *(f.text for f in api.findings(results))])


def remove_tagger_results(results):
    """Make `results` look like those of a tokeniser with no tagger."""
    results["f1"] |= {"pos": {}, "entity": {}}
    results["names"] = results["rare_names"] = []
    for ranking in (results["hardness"]["systems"], *results["ranking"]["methods"].values()):
        ranking["categories"] = [r for r in ranking["categories"] if r["dimension"] == "frequency"]


def test_report_without_a_tagger_says_what_was_not_looked_for(tmp_path):
    reference = write_lines(tmp_path / "ref.cs", ["Včera přijel pan Novák do Brna."])
    output = write_lines(tmp_path / "hyp.cs", ["Včera přijel pan Horák do Brna."])
    analysis = api.analyze(reference, {"system": output}, options=api.Options(lang="cs"))
    assert api.headline(analysis.results) == "Names and parts of speech were not looked for."
    page = api.write_report(analysis, tmp_path / "out").read_text(encoding="utf-8")
    assert "Names were not looked for" in page
    assert "No name" not in page
    assert "too few" not in page.lower()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "Names were not looked for"),
        ({"names_searched": False}, "Names were not looked for"),
        ({"names_searched": True}, "Names that are not in the source verbatim were not looked for"),
    ],
)
def test_ladder_without_a_tagger_reports_no_all_clear(synthetic_report, settings, expected):
    results = api.load_results(synthetic_report)
    remove_tagger_results(results)
    results["settings"].pop("names_searched", None)
    results["settings"] |= settings
    text = join_findings(results)
    assert expected in text
    assert "arts of speech were not looked for" in text
    assert "No name" not in text


def test_tagger_that_finds_no_miss_says_so(two_system_report):
    results = api.load_results(two_system_report)
    results["names"] = []
    assert "No name is missed." in join_findings(results)


def test_empty_suspects_produce_no_finding(synthetic_report):
    results = api.load_results(synthetic_report)
    assert "suspects" in [finding.section for finding in api.findings(results)]
    results["suspects"] = {"systems": [], "lines": []}
    assert "suspects" not in [finding.section for finding in api.findings(results)]


def test_source_use_is_not_claimed_without_its_control(synthetic_report):
    results = api.load_results(synthetic_report)
    results["controls"] = {"cc8f": {"other_code": {"bleu": 1.0, "low": 0.0, "high": 2.0}}}
    assert "uses the source" not in join_findings(results)


def test_summary_prints_markup_literally_and_strips_escape_codes(special_text_report):
    results = api.load_results(special_text_report)
    results["notes"].append("[red]\x1b[2J")
    console = Console(width=400)
    with console.capture() as captured:
        print_summary(results, console)
    assert "[red][2J" in captured.get()
    assert "50% & $" in captured.get()


def test_stored_results_without_word_scores_keep_their_verdicts(synthetic_report):
    results = api.load_results(synthetic_report)
    del results["ranking"], results["paraphrase"], results["words"]["hardness"]
    assert api.headline(results).startswith("Hardest for this model: verbs")
    assert "by iter20, and significantly fewer for verbs" in join_findings(results)
    assert api.methods_figure(results).curves
    assert "mended" in api.to_dataframe(results, "hardness")
