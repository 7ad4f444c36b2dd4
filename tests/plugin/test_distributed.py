"""Two gloo workers on loopback, each with a part of the batch, get one worker's gradient.

Run as a module, this file is a worker.
"""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from fairseq import checkpoint_utils, tasks
from fairseq.distributed import utils as distributed
from fairseq.trainer import Trainer

from cheatcode_fairseq.plugin.model import get_dual_encoder
from tests.plugin.support import build_code_model, collate_batch, parse_training_config
from tests.support import ROOT, run_command

pytestmark = pytest.mark.slow
CASES = {
    "baseline": ("fixed", 0),
    "fixed": ("fixed", 4),
    "per-token": ("per-token", 2),
    "nested": ("nested", 25),
    "nested, and a worker samples no code": ("nested", 25),
    "fine-tuning": ("fixed", 0),
}
WORKER_ROWS = [range(9), range(9, 24)]


def build_config(data_directory, directory, case, *flags):
    mode, size = CASES[case]
    start = [f"--cheat-mode={mode}", f"--cheat-size={size}", "--max-tokens=200", *flags]
    task = "test_set_finetune" if case == "fine-tuning" else "cheat_translation"
    return parse_training_config(
        data_directory, *start, "--finetune-from-model", directory / f"{mode}{size}.pt", task=task
    )


def compute_gradients(cfg, case, rows):
    """Return the gradients of one update. A line's index determines its rung."""
    task = tasks.setup_task(cfg.task)
    task.load_dataset("test")
    model = task.build_model(cfg.model)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    _, batches = checkpoint_utils.load_checkpoint(cfg.checkpoint, trainer)
    sample = next(batches.next_epoch_itr()) if case == "fine-tuning" else collate_batch(task, rows)
    if encoder := get_dual_encoder(model):
        rung_indices = sample["id"] % len(encoder.rungs)
        rung_indices *= sample["id"] >= (len(WORKER_ROWS[0]) if "no code" in case else 0)
        encoder.cheat.sample_rungs = lambda *_: rung_indices
    with patch("cheatcode_fairseq.codes.geometric.ERROR_RATE", 0):  # they are drawn for each batch
        trainer.train_step([sample])
    return {name: weight.grad for name, weight in model.named_parameters()}


def run_worker(data_directory, directory):
    for case in CASES:
        cfg = build_config(data_directory, directory, case)
        distributed.infer_init_method(cfg.distributed_training)
        rank = distributed.distributed_init(cfg)
        torch.save(compute_gradients(cfg, case, WORKER_ROWS[rank]), directory / f"{case} {rank}")


@pytest.fixture(scope="module")
def directory(data_directory, tmp_path_factory):
    """A directory with code models and each worker's gradients."""
    directory = tmp_path_factory.mktemp("workers")
    for mode, size in set(CASES.values()):
        task, model = build_code_model(data_directory, mode, size)
        cfg = parse_training_config(data_directory, f"--cheat-mode={mode}", f"--cheat-size={size}")
        trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
        trainer.consolidate_optimizer()
        trainer.save_checkpoint(
            str(directory / f"{mode}{size}.pt"), {"train_iterator": {"epoch": 1}}
        )
    launch = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    worker = ("-m", "tests.plugin.test_distributed", data_directory, directory)
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    run_command(
        sys.executable, "-m", "torch.distributed.run", *launch, *worker, cwd=ROOT, env=environment
    )
    return directory


@pytest.mark.parametrize("case", CASES)
def test_two_worker_gradient_equals_single_worker(data_directory, directory, case):
    expected = compute_gradients(
        build_config(data_directory, directory, case, "--distributed-world-size=1"), case, range(24)
    )
    mode, size = CASES[case]
    encoder_weight = "cheat.words" if mode == "fixed" else "gru"
    assert any(g.any() for name, g in expected.items() if encoder_weight in name or not size)
    for rank in (0, 1):
        actual = torch.load(directory / f"{case} {rank}")
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


if __name__ == "__main__":
    run_worker(*map(Path, sys.argv[1:]))
