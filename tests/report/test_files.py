"""The files of an output directory."""

import csv
import json
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock, Timeout

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import list_visible_files, lock_directory
from cheatcode_fairseq.report import write
from cheatcode_fairseq.report.views import build_slugs
from tests.support import ROOT, write_lines


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_results_have_the_documented_keys(synthetic_report):
    results = api.load_results(synthetic_report)
    assert results["format"] == 1
    assert {"name", "bleu", "chrf"} <= results["systems"][0].keys()
    assert {"frequency", "pos", "entity"} <= results["f1"].keys()
    cell = results["f1"]["pos"]["VERB"]["cc8f"]
    assert {"f1", "low", "high", "ref", "hyp", "matched"} <= cell.keys()


def test_newer_results_format_is_rejected(synthetic_report, tmp_path):
    results = {**api.load_results(synthetic_report), "format": 2}
    write_lines(tmp_path / "results.json", [json.dumps(results)])
    with pytest.raises(api.CheatcodeError, match=r"format 2\. Upgrade"):
        api.load_results(tmp_path)


def test_csv_has_unrounded_values(synthetic_report):
    header, *rows = read_csv_rows(synthetic_report / "tables" / "pos-fixed-codes.csv")
    verbs = dict(zip(header, next(row for row in rows if row[0] == "VERB: verbs"), strict=True))
    expected_f1 = api.load_results(synthetic_report)["f1"]["pos"]["VERB"]["cc8f"]["f1"]
    assert float(verbs["cc8f"]) == expected_f1


def test_no_csv_cell_is_a_formula(special_text_report):
    paths = special_text_report.glob("tables/*.csv")
    cells = {cell for path in paths for row in read_csv_rows(path) for cell in row}
    assert {"'=1+1", "</script>", "<unk>", "50% & $"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_slugs_are_valid_and_unique_file_names():
    assert build_slugs(["../a b", "A-B", "", "?"]) == ["a-b", "A-B-2", "unnamed", "unnamed-2"]


def test_new_report_deletes_only_the_previous_reports_files(
    synthetic_report, two_system_analysis, tmp_path
):
    output_directory = shutil.copytree(synthetic_report, tmp_path / "out")
    user_file = write_lines(output_directory / "tables" / "user.csv", ["preserved"])
    api.write_report(two_system_analysis, output_directory)
    assert user_file.exists()
    assert not list(output_directory.glob("*/*fine-tuning*"))


def test_new_report_deletes_the_files_of_an_interrupted_one(
    two_system_analysis, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(write, "RESULTS_FILENAME", "tables")  # replacing a directory fails
        with pytest.raises(IsADirectoryError):
            api.write_report(two_system_analysis, tmp_path, compare_mt=True)
    assert list(tmp_path.glob("compare-mt/*"))
    api.write_report(two_system_analysis, tmp_path)
    assert not list(tmp_path.glob("compare-mt/*"))


def test_concurrent_reports_do_not_mix(two_system_analysis, tmp_path, monkeypatch):
    replace_report = write._replace_report

    def replace_report_if_locked(*arguments):
        with pytest.raises(Timeout):
            FileLock(tmp_path / write.REPORT_LOCK_FILENAME).acquire(blocking=False)
        replace_report(*arguments)

    monkeypatch.setattr(write, "_replace_report", replace_report_if_locked)
    with lock_directory(tmp_path), ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(api.write_report, two_system_analysis, tmp_path, compare_mt)
            for compare_mt in (True, False)
        ]
        assert [future.result() for future in futures] == [tmp_path / "report.html"] * 2
    manifest = (tmp_path / write.MANIFEST_FILENAME).read_text(encoding="utf-8").split()
    assert list_visible_files(tmp_path) == sorted([*manifest, "report.html", "results.json"])


@pytest.mark.parametrize(
    ("script", "filename"),
    [
        ("frequency", "figures/frequency-per-token-codes.pdf"),
        ("part_of_speech", "figures/pos-fine-tuning.pdf"),
        ("entities", "tables/entity-fixed-codes.tex"),
        ("fleetwood_mac", "tables/names.csv"),
        ("method_comparison", "tables/methods.tex"),
        ("scores", "tables/scores.csv"),
    ],
)
def test_analysis_script_reproduces_the_report_file(
    synthetic_report, tmp_path, monkeypatch, script, filename
):
    monkeypatch.setattr(sys, "argv", [script, str(synthetic_report), str(tmp_path)])
    runpy.run_path(str(ROOT / "analysis" / f"{script}.py"))
    assert (tmp_path / filename).read_bytes() == (synthetic_report / filename).read_bytes()


def test_names_script_says_that_no_tagger_was_used(tmp_path, monkeypatch, capsys):
    options = api.Options(spacy_model="blank:en")
    analysis = api.analyze(["We met Anna Berg."], {"a": ["We met Hanna Burg."]}, options=options)
    (tmp_path / "results.json").write_text(json.dumps(analysis.results))
    monkeypatch.setattr("sys.argv", ["", str(tmp_path), str(tmp_path)])
    runpy.run_path(str(ROOT / "analysis" / "fleetwood_mac.py"))
    assert "Names were not looked for" in capsys.readouterr().out


def test_claims_script_prints_the_stored_ranking(synthetic_report, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", str(synthetic_report)])
    runpy.run_path(str(ROOT / "analysis" / "paper_claims.py"))
    row = api.load_results(synthetic_report)["ranking"]["methods"]["overall"]["categories"][0]
    assert f"| {row['label']} | {row['score']:.2f} hard |" in capsys.readouterr().out
