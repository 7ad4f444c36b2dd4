"""The COMET integration, with a mock package that scores by exact match."""

import sys
from types import SimpleNamespace

import pytest

from cheatcode_fairseq import api
from tests.support import write_lines


@pytest.fixture
def files(tmp_path):
    texts = {"src": "xy", "a": "ab", "b": "ac", "good": "ab", "bad": "az"}
    return {name: write_lines(tmp_path / name, lines) for name, lines in texts.items()}


def run_comet(files, model, **kwargs):
    hyps = {name: files[name] for name in ("good", "bad")}
    return api.analyze(
        [files["a"], files["b"]], hyps, options=api.Options(lang="en", comet=str(model)), **kwargs
    )


def test_comet_averages_over_lines_and_references_and_scores_each_triple_once(
    files, tmp_path, monkeypatch
):
    requests = []

    def predict(samples, **_):
        requests.extend(samples)
        return SimpleNamespace(scores=[float(s["mt"] == s["ref"]) for s in samples])

    model = SimpleNamespace(predict=predict)
    package = SimpleNamespace(download_model=None, load_from_checkpoint=lambda path: model)
    monkeypatch.setitem(sys.modules, "comet", package)
    checkpoint = write_lines(tmp_path / "comet" / "checkpoints" / "model.ckpt", [])
    with pytest.raises(api.CheatcodeError, match=r"hparams\.yaml"):
        run_comet(files, checkpoint, src=files["src"])
    write_lines(tmp_path / "comet" / "hparams.yaml", [])
    results = run_comet(files, checkpoint, src=files["src"]).results
    assert [system["comet"] for system in results["systems"]] == [75, 50]
    assert len(requests) == 5
    assert api.scores_table(results).header[7:10] == ["COMET", "COMET 95%", "COMET p"]


def test_comet_reports_a_missing_source_or_package(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "comet", None)
    with pytest.raises(api.CheatcodeError, match="needs the source"):
        run_comet(files, "any")
    with pytest.raises(api.CheatcodeError, match="needs the package unbabel-comet"):
        run_comet(files, "any", src=files["src"])
