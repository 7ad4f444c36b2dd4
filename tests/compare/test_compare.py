import json

import pytest

from cheatcode_fairseq import api
from tests.diagnose.support import corrupt_lines, generate_lines
from tests.support import STORED, run_cli

NAME = "Fleetwood Mac"
REFERENCE = [
    f"{line} {NAME} played" if index % 10 == 0 else line
    for index, line in enumerate(generate_lines(200))
]
SOURCE = [f"gestern spielte {NAME} lange" if NAME in line else "ein satz" for line in REFERENCE]
DOMAINS = ["legal"] * 30 + ["news"] * 170
OLD, SIMILAR = (corrupt_lines(REFERENCE, 0.2, seed) for seed in (1, 2))


def analyze_outputs(outputs, reference=REFERENCE, **options):
    options = api.Options(spacy_model="blank:en", skip_input_checks=True, **options)
    return api.analyze(reference, outputs, src=SOURCE[: len(reference)], options=options)


def find_tests(analysis, verdict):
    (pair,) = analysis.results["comparison"]["pairs"]
    return {(r["kind"], r["label"]): r for r in pair["tests"] if r["verdict"] == verdict}


def save_results(analysis, directory):
    directory.mkdir()
    (directory / "results.json").write_text(json.dumps(analysis.results))
    return directory


@pytest.fixture(scope="module")
def old_run():
    return analyze_outputs({"model": OLD}, groups={"domain": DOMAINS})


@pytest.mark.parametrize("output", [OLD, SIMILAR], ids=["identical", "same error rate"])
def test_equally_good_system_is_no_regression(old_run, output):
    comparison = api.compare(old_run, analyze_outputs({"next": output}))
    assert not comparison.results["comparison"]["regression"]
    assert api.headline(comparison.results).startswith("No regression:")


def test_loss_in_one_group_is_found_despite_an_overall_gain(old_run):
    output = corrupt_lines(REFERENCE[:30], 0.4, 2) + corrupt_lines(REFERENCE[30:], 0.05, 2)
    comparison = api.compare(old_run, analyze_outputs({"model": output}))
    assert list(find_tests(comparison, "worse")) == [("group", "legal")]
    assert {("overall", "words"), ("group", "news")} <= find_tests(comparison, "better").keys()
    assert api.headline(comparison.results) == "Regression: significantly worse on domain legal."


def test_broken_name_and_term_are_counted_and_the_reverse_is_a_gain():
    terms = {"bands": {NAME: NAME}}
    old = analyze_outputs({"model": REFERENCE}, terms=terms)
    new = analyze_outputs({"model": [x.replace("Fleetwood", "Yankees") for x in REFERENCE]})
    worse = find_tests(api.compare(old, new), "worse")
    for key in (("name", NAME), ("terminology", "bands")):
        row = worse[key]
        assert (row["old"], row["new"], row["fixed"], row["broken"]) == (1, 0, 0, 20)
    assert worse["category", "bands"]["broken"] == 20
    reverse = api.compare(new, old)
    assert not reverse.results["comparison"]["regression"]
    assert find_tests(reverse, "better").keys() == worse.keys()


def test_group_that_is_hard_in_both_runs_stays_hard():
    output = corrupt_lines(REFERENCE[:30], 0.6, 1) + OLD[30:]
    run = analyze_outputs({"model": output}, groups={"domain": DOMAINS})
    assert ("group", "legal") in find_tests(api.compare(run, run), "still hard")


def test_systems_are_paired_by_name_and_a_study_contributes_its_baseline():
    rungs = {"cc0": SIMILAR, "cc1f": REFERENCE, "baseline": OLD, "iter10": REFERENCE}
    study, two = analyze_outputs(rungs), analyze_outputs({"a": OLD, "b": SIMILAR})

    def list_pairs(*runs, **options):
        return [p["systems"] for p in api.compare(*runs, **options).results["comparison"]["pairs"]]

    assert list_pairs(study, study) == [["old baseline", "new baseline"]]
    assert list_pairs(two, two) == [["old a", "new a"], ["old b", "new b"]]
    assert list_pairs(study, two, new_system="b") == [["old baseline", "new b"]]
    with pytest.raises(api.CheatcodeError, match="Pass --old-system and --new-system"):
        api.compare(study, two)
    with pytest.raises(api.CheatcodeError, match="higher rungs of a ladder are not stored"):
        api.compare(study, study, new_system="iter10")


def test_different_references_are_an_error(old_run):
    edited = [*REFERENCE[:4], "another line", *REFERENCE[5:]]
    with pytest.raises(api.CheatcodeError, match="different references: line 5 of reference 1"):
        api.compare(old_run, analyze_outputs({"model": OLD}, edited))
    with pytest.raises(api.CheatcodeError, match="200 and 10 lines"):
        api.compare(old_run, analyze_outputs({"model": OLD[:10]}, REFERENCE[:10]))


def test_stored_results_without_text_name_what_they_lack(old_run):
    with pytest.raises(api.CheatcodeError, match=r"not the reference lines.*`cheatcode study`"):
        api.compare(STORED / "study", old_run)


def test_exit_status_and_protection_of_the_runs(old_run, tmp_path, capsys):
    old = save_results(old_run, tmp_path / "old")
    worse_run = analyze_outputs({"model": corrupt_lines(REFERENCE, 0.3, 2)})
    new, output_directory = save_results(worse_run, tmp_path / "new"), tmp_path / "out"
    assert run_cli("compare", old, new, "--out", output_directory, "--fail-on-regression") == 3
    assert "Regression: significantly worse on BLEU" in capsys.readouterr().out
    assert api.load_results(output_directory)["comparison"]["regression"]
    assert run_cli("compare", old, new, "--out", output_directory) == 0
    assert run_cli("compare", new, old, "--out", output_directory, "--fail-on-regression") == 0
    assert run_cli("compare", old, new, "--out", new) == 1
    assert api.load_results(new) == worse_run.results
