import runpy

from cheatcode_fairseq import api
from tests.support import ROOT, write_synthetic_ladders


def test_ladder_predicts_the_synthetic_persistent_errors(tmp_path, monkeypatch, capsys):
    ref, _, hyps = write_synthetic_ladders(tmp_path, lines=80)
    (study := tmp_path / "study").mkdir()
    (study / "translations").symlink_to(tmp_path / "rungs")
    # The stronger system corrects exactly what this rung does.
    arguments = [ref, ref, hyps["iter20"], study, study, "--other-ref", ref, "--half", "second"]
    monkeypatch.setattr("sys.argv", ["premise", *map(str, arguments)])
    runpy.run_path(str(ROOT / "analysis" / "premise.py"), run_name="__main__")
    output = capsys.readouterr().out
    rows = [line[2:].split(" | ") for line in output.splitlines() if line.startswith("| ")]
    aucs = {name: cells[:2] for name, *cells in rows}
    assert aucs["fine-tuning"] == ["1.000 [1.000, 1.000]"] * 2
    assert aucs["baseline: misses"] == ["0.500 [0.500, 0.500]"] * 2
    error_count = sum(line.count("something") for line in api.read_sentences(hyps["baseline"])[40:])
    assert f" of {error_count} errors persist." in output
    assert "fine-tuning: ρ 1.00" in output.split(f"{study} and")[1]
