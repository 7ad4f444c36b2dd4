"""Recovery from the checkpoints that an interruption or corruption has expected_updates."""

import pytest
import torch

from cheatcode_fairseq.backends.fairseq import training
from cheatcode_fairseq.backends.fairseq.checkpoint_recovery import (
    read_checkpoint_metadata,
    restore_checkpoints,
)
from cheatcode_fairseq.backends.fairseq.finetuned_checkpoints import (
    export_rungs,
    find_top_rung,
    reconcile_checkpoints,
)
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.ladders.config import FinetuningConfig
from cheatcode_fairseq.study.config import load_config

QUIET = Display(quiet=True)
FINETUNING_SETTINGS = FinetuningConfig(lr=1e-3, max_updates=55)
BASELINE_SETTINGS = load_config("tiny", baseline={"updates": 20}).baseline
WEIGHTS = b"\x07" * 64


def save_checkpoint(path, update_count, score, best=None):
    state = {
        "model": {"weights": torch.tensor(list(WEIGHTS), dtype=torch.uint8)},
        "last_optimizer_state": {},
        "optimizer_history": [{"num_updates": update_count}],
        "extra_state": {"val_loss": score, "best": best or score},
    }
    torch.save(state, path)
    return path


def flip_bit(path):
    path.write_bytes(path.read_bytes().replace(WEIGHTS, b"\x06" + WEIGHTS[1:]))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:500])


def read_update_counts(directory):
    return {path.stem: read_checkpoint_metadata(path).update_count for path in directory.iterdir()}


@pytest.mark.parametrize(
    "corrupt_file", [flip_bit, truncate_file, lambda path: save_checkpoint(path, 10, 5.0)]
)
@pytest.mark.parametrize("name", ["best", "last"])
def test_corrupt_or_stale_copy_is_restored(tmp_path, name, corrupt_file):
    for copy in ("1_20", "best", "last"):
        save_checkpoint(tmp_path / f"checkpoint_{copy}.pt", 20, 4.0)
    corrupt_file(tmp_path / f"checkpoint_{name}.pt")
    (tmp_path / "checkpoint_1_30.pt.tmp").touch()
    assert restore_checkpoints(tmp_path, QUIET) == 20
    assert read_update_counts(tmp_path) == {
        f"checkpoint_{copy}": 20 for copy in ("1_20", "best", "last")
    }


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(
        training, "run_fairseq_train", lambda *_: pytest.fail("training was resumed")
    )
    return training.Trainer(tmp_path, ("de", "en"), {}, 1, "fp32", 1, QUIET)


def test_training_killed_after_last_update_is_not_resumed(trainer, tmp_path):
    save_checkpoint(tmp_path / "checkpoint_best.pt", 10, 4.0)
    save_checkpoint(tmp_path / "checkpoint_1_20.pt", 20, 5.0, best=4.0)
    for _ in range(2):
        trainer.train_baseline(BASELINE_SETTINGS, tmp_path)
        assert read_update_counts(tmp_path) == {"model": 10}


def test_worse_checkpoint_never_replaces_corrupt_best(trainer, tmp_path):
    flip_bit(save_checkpoint(tmp_path / "checkpoint_best.pt", 10, 4.0))
    save_checkpoint(tmp_path / "checkpoint_last.pt", 20, 5.0, best=4.0)
    with pytest.raises(CheatcodeError, match=r"checkpoint_best\.pt was corrupt"):
        trainer.train_baseline(BASELINE_SETTINGS, tmp_path)
    assert read_update_counts(tmp_path) == {"checkpoint_last": 20}


def test_rung_is_exported_only_after_a_later_update(tmp_path):
    for name in ("1_10", "1_20", "best", "last"):
        save_checkpoint(tmp_path / f"checkpoint_{name}.pt", 10, 1.0)
    export_rungs(tmp_path, before_update=20)
    assert set(read_update_counts(tmp_path)) == {"iter10", "checkpoint_1_20", "checkpoint_last"}
    assert "last_optimizer_state" not in torch.load(tmp_path / "iter10.pt")


@pytest.mark.parametrize(
    ("scores", "expected_updates", "is_finished"),
    [
        ({10: 9, 20: 5, 30: 5, 40: 6, 50: 1}, [10, 20, 30, 40], True),
        ({10: 9, 20: 9, 30: 5, 40: 5, 50: 4, 55: 3}, [10, 20, 30, 40, 50, 55], True),
        ({10: 9, 20: 5, 30: 5}, [10, 20, 30, 30], False),
        ({10: 9, 30: 5}, [], False),
    ],
    ids=["past saturation", "at its end", "midway", "missing rung"],
)
def test_resumed_ladder_ends_like_an_uninterrupted_one(
    tmp_path, scores, expected_updates, is_finished
):
    for update_count, score in scores.items():
        save_checkpoint(
            tmp_path
            / ("checkpoint_last.pt" if update_count == max(scores) else f"iter{update_count}.pt"),
            update_count,
            score,
        )
    for _ in range(2):
        error_rates = reconcile_checkpoints(tmp_path, FINETUNING_SETTINGS, QUIET)
        assert (find_top_rung(error_rates, FINETUNING_SETTINGS) is not None) == is_finished
        assert sorted(read_update_counts(tmp_path).values()) == expected_updates


@pytest.mark.parametrize("resumed_at", [0, 20, 30])
def test_listener_stops_finetuning_at_saturation(trainer, tmp_path, monkeypatch, resumed_at):
    error_rates, executed_updates = {10: 9, 20: 5, 30: 5, 40: 6, 50: 1}, []

    def save_rung(update_count):
        for name in (f"1_{update_count}", "last"):
            path = tmp_path / f"checkpoint_{name}.pt"
            save_checkpoint(path, update_count, error_rates[update_count])

    def simulate_training(working_directory, data_directory, flags, log_path, listener, workers):
        assert "patience" not in flags
        for update_count in range(resumed_at + 1, 56):
            executed_updates.append(update_count)
            if listener("train_inner", {"num_updates": str(update_count), "loss": "1"}):
                truncate_file(tmp_path / "checkpoint_last.pt")  # as if stopped during a copy
                return
            if (rate := error_rates.get(update_count)) is not None:
                listener("test", {"test_num_updates": str(update_count), "test_wrong": str(rate)})
                save_rung(update_count)

    for update_count in range(10, resumed_at + 1, 10):
        save_rung(update_count)
    monkeypatch.setattr(training, "run_fairseq_train", simulate_training)
    trainer.finetune_baseline(FINETUNING_SETTINGS, tmp_path)
    assert executed_updates[-1] == 41
    assert read_update_counts(tmp_path) == {f"iter{n}": n for n in (10, 20, 30, 40)}
