from dataclasses import replace
from uuid import uuid4

import pytest

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.stages.pipeline_run import start_pipeline_run
from cheatcode_fairseq.stages.runner import Stage
from tests.support import read_lines, write_lines


def write_random_model(directory):
    """Write a different file on each call, as training on a GPU does."""
    write_lines(directory / "model.pt", [uuid4()])


def write_constant_text(directory):
    write_lines(directory / "text", ["constant"])


STAGES = [
    Stage("data", {}, write_constant_text),
    Stage("first", {}, write_random_model, ["data"], is_training=True, requires_retrain_flag=True),
    Stage(
        "second", {}, write_random_model, ["first"], is_training=True, requires_retrain_flag=True
    ),
    Stage("output", {}, write_constant_text, ["second"]),
]


def run_stages(output_directory, stages=STAGES, retrain=False):
    """Bring `stages` up to date, and return the names of those that ran."""
    executed_names = []

    def record_calls(stage):
        def write_outputs(directory):
            executed_names.append(stage.name)
            stage.write_outputs(directory)

        return replace(stage, write_outputs=write_outputs)

    with start_pipeline_run("study", output_directory, Display(quiet=True), retrain) as run:
        run.run_stages(list(map(record_calls, stages)))
    return executed_names


@pytest.fixture
def finished_directory(tmp_path):
    assert run_stages(tmp_path) == ["data", "first", "second", "output"]
    assert run_stages(tmp_path) == []
    return tmp_path


def test_interrupted_stage_is_unpublished_and_resumes_only_with_equal_inputs(tmp_path):
    found_partial_output = []

    def write_outputs(directory):
        found_partial_output.append((directory / "text").exists())
        write_constant_text(directory)
        if len(found_partial_output) < 3:
            raise KeyboardInterrupt

    for size in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            run_stages(tmp_path, [Stage("work", {"size": size}, write_outputs)])
        assert not (tmp_path / "work").exists()
    for _ in range(2):
        run_stages(tmp_path, [Stage("work", {"size": 2}, write_outputs)])
    assert found_partial_output == [False, False, True]
    assert read_lines(tmp_path / "work" / "text") == ["constant"]


def test_corrupt_data_is_rebuilt_without_retraining(finished_directory):
    write_lines(finished_directory / "data" / "text", ["corrupt"])
    assert run_stages(finished_directory) == ["data"]


def test_corrupt_model_requires_retrain_flag_and_invalidates_dependents(finished_directory):
    write_lines(finished_directory / "first" / "model.pt", ["corrupt"])
    with pytest.raises(CheatcodeError, match=r"corrupt or missing file, model\.pt.*--retrain"):
        run_stages(finished_directory)
    assert run_stages(finished_directory, retrain=True) == ["first", "second", "output"]


def test_deleted_model_is_not_retrained_while_a_dependent_model_exists(finished_directory):
    (finished_directory / "first").rename(finished_directory / "moved")
    with pytest.raises(CheatcodeError, match="second was made from an earlier first"):
        run_stages(finished_directory)
    assert not list(finished_directory.glob("first*"))


@pytest.mark.parametrize(
    ("stage_name", "message"),
    [("output", "unrecorded file notes.txt"), ("new", "no readable record")],
)
def test_stage_preserves_unrecorded_files(finished_directory, stage_name, message):
    user_file = write_lines(finished_directory / stage_name / "notes.txt", ["notes"])
    assert run_stages(finished_directory) == []
    changed_stage = Stage(stage_name, {"changed": True}, write_constant_text)
    with pytest.raises(CheatcodeError, match=message):
        run_stages(finished_directory, [changed_stage], retrain=True)
    assert read_lines(user_file) == ["notes"]


def test_stage_without_kept_outputs_reruns_only_for_a_stale_dependent(tmp_path):
    stages = [
        Stage("finetune", {}, write_random_model, is_training=True, keeps_outputs=False),
        Stage("output", {}, write_constant_text, ["finetune"]),
    ]
    assert [run_stages(tmp_path, stages) for _ in range(2)] == [["finetune", "output"], []]
    assert not (tmp_path / "finetune").exists()
    (tmp_path / "output" / "text").unlink()
    assert run_stages(tmp_path, stages) == ["finetune", "output"]


def test_failed_stage_reports_its_cause_and_log_path(tmp_path):
    with pytest.raises(CheatcodeError, match=r"work failed: division by zero\n.*work\.log"):
        run_stages(tmp_path, [Stage("work", {}, lambda directory: 1 / 0)])
    assert "ZeroDivisionError" in read_lines(tmp_path / "logs" / "work.log")[-1]
