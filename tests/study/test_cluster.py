"""Studies with several workers, or with their stages as jobs."""

import shutil

import pytest

from cheatcode_fairseq import api
from tests.study.support import MINIMAL_CONFIG, assert_same_study, run_study_cli


@pytest.mark.slow
def test_study_with_local_jobs_equals_single_process_study(finished, text, tmp_path):
    later_outputs = shutil.ignore_patterns("codes", "finetune", "translations", "results.json")
    output_directory = shutil.copytree(finished, tmp_path / "my étude", ignore=later_outputs)
    cluster = 'cluster = {executor = "local", gpus = false, decode_jobs = 2}'
    assert run_study_cli(text, output_directory, config=[*MINIMAL_CONFIG, cluster]) == 0
    job_names = {log.parent.name for log in output_directory.glob("jobs/*/*.out")}
    assert job_names == {"codes", "finetune", "decode-1", "decode-2"}
    assert_same_study(finished, output_directory)


@pytest.mark.slow
def test_two_workers_split_each_update(text, tmp_path):
    assert run_study_cli(text, tmp_path / "out", config=["workers = 2", *MINIMAL_CONFIG]) == 0
    for stage_name in ("baseline", "codes", "finetune"):
        log = (tmp_path / "out" / "logs" / f"{stage_name}.log").read_text()
        assert "training on 2 devices" in log
        assert ("max tokens per device = 512" in log) == (stage_name != "finetune")
    assert '"bsz": "24"' in log
    assert len(api.load_results(tmp_path / "out")["systems"]) == 7


def test_more_workers_than_gpus_are_rejected_before_any_stage(text, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    config = ["workers = 4", 'precision = "fp32"', *MINIMAL_CONFIG]
    assert run_study_cli(text, tmp_path / "out", config=config) == 1
    assert "workers = 4, but the number of visible GPUs is 2" in capsys.readouterr().err
    assert not list((tmp_path / "out").rglob(".stage.json"))


def test_missing_slurm_commands_are_reported_before_any_stage(text, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert run_study_cli(text, tmp_path / "out", config=['cluster.executor = "slurm"']) == 1
    assert "not on PATH" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
