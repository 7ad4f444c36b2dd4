"""The plugin on a GPU. Most tests also run on the CPU, so that CI covers their code."""

import copy
from argparse import Namespace

import pytest
import torch
from fairseq import tasks
from fairseq.trainer import Trainer
from fairseq.utils import apply_to_sample

from cheatcode_fairseq.hardware.cuda_graphs import GraphedBackward, compute_bucket_shape
from cheatcode_fairseq.plugin.patches.graphed_step import compute_padded_losses, pad_sample
from tests.plugin.support import build_code_model, collate_batch, parse_training_config

REQUIRES_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=REQUIRES_GPU)])
NESTED_FLAGS = ("--cheat-mode=nested", "--cheat-size=25", "--cheat-word-noise=0.1")


def build_trainer(data_directory, device, *flags):
    torch.manual_seed(0)
    cfg = parse_training_config(data_directory, *flags)
    cfg.common.cpu, cfg.common.fp16_init_scale = device == "cpu", 1
    cfg.distributed_training.distributed_world_size = 1
    task = tasks.setup_task(cfg.task)
    task.load_dataset("test")
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@REQUIRES_GPU
@pytest.mark.usefixtures("no_simulated_errors")
@pytest.mark.parametrize("rung", ["cc8f", "cc2v"])
def test_gpu_gradient_equals_cpu(data_directory, rung):
    task, model = build_code_model(data_directory, "nested", 25, f"--cheat-rung={rung}")
    criterion, gradients = task.build_criterion(parse_training_config(data_directory).criterion), []
    for device in ("cpu", "cuda"):
        device_model = copy.deepcopy(model).to(device).train()
        sample = apply_to_sample(
            lambda x, device=device: x.to(device), collate_batch(task, range(8))
        )
        criterion(device_model, task.prepare_sample(sample, device_model, 0))[0].backward()
        gradients.append(
            {name: weight.grad.cpu() for name, weight in device_model.named_parameters()}
        )
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-3)


@every_device
@pytest.mark.parametrize("rung", ["cc8f", "cc2v"])
def test_search_scores_equal_stock_cpu_search(data_directory, device, rung):
    task, model = build_code_model(data_directory, "nested", 25, f"--cheat-rung={rung}")
    sample, settings = collate_batch(task, range(8)), Namespace(beam=3, max_len_b=12)
    stock = task.build_generator([model], settings).generate(
        [model], task.prepare_sample(sample, model, 0)
    )
    generator = task.build_generator([model.to(device)], settings)
    actual = task.inference_step(
        generator, [model], apply_to_sample(lambda x: x.to(device), sample)
    )
    scores = ([float(beams[0]["score"]) for beams in side] for side in (actual, stock))
    assert next(scores) == pytest.approx(next(scores), abs=1e-3)


@pytest.mark.parametrize(
    ("device", "flag"),
    [
        ("cpu", "--precision=bf16"),
        *(
            pytest.param("cuda", f, marks=REQUIRES_GPU)
            for f in ("--precision=auto", "--fp16", "--amp")
        ),
    ],
)
def test_codes_train_in_each_precision(data_directory, device, flag):
    trainer = build_trainer(data_directory, device, *NESTED_FLAGS, flag)
    sample = collate_batch(trainer.task, range(4))
    logs = [trainer.train_step([sample]) for _ in range(20)]
    losses = [log["loss"] for log in logs if log]  # an update that overflows is skipped
    assert losses[-1] < losses[0] - 1


@pytest.mark.usefixtures("no_simulated_errors")
@pytest.mark.parametrize("size", [0, 25])
def test_padding_to_a_bucket_preserves_loss_and_gradients(data_directory, size):
    task, model = build_code_model(data_directory, "nested", size)
    criterion = task.build_criterion(parse_training_config(data_directory).criterion)
    sample = task.prepare_sample(collate_batch(task, range(17)), model.train(), 0)
    padded = pad_sample(sample, model)
    assert len(padded[0]) == 18
    losses = (
        criterion(model, sample)[0],
        compute_padded_losses(model, criterion, "fp32", *padded)[0],
    )
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_buckets_are_few_and_tight():
    shapes = {length: compute_bucket_shape(4096 // length, length) for length in range(16, 256)}
    assert len(set(shapes.values())) < len(shapes) / 3
    assert all(length <= padded <= length * 9 / 8 for length, (_, padded) in shapes.items())


def train_with_accumulation(data_directory, update_count, *flags, restart_at=None, use_graphs=True):
    """Train on the GPU, on batches whose shapes recur after a longer one has grown the masks."""
    trainer = build_trainer(data_directory, "cuda", "--clip-norm=1", *flags)
    trainer.task.use_graphs = use_graphs
    order = trainer.task.dataset("test").ordered_indices()
    short, long = (collate_batch(trainer.task, rows) for rows in (order[:5], order[5:22]))
    for update in range(update_count):
        if update == restart_at:
            trainer.task.graphed_step = None
        trainer.train_step([short] if update < 2 else [long, short])
    return trainer


@REQUIRES_GPU
@pytest.mark.usefixtures("no_simulated_errors")
@pytest.mark.parametrize("flags", [(), NESTED_FLAGS], ids=["baseline", "nested"])
def test_graphed_updates_equal_eager_updates(data_directory, flags):
    flags = (*flags, "--adam-eps=1e-3")  # a smaller one amplifies the rounding of zero gradients
    graphed = train_with_accumulation(data_directory, 6, *flags)
    eager = train_with_accumulation(data_directory, 6, *flags, use_graphs=False)
    assert list(map(bool, graphed.task.graphed_step.run_backward.graphs.values())) == [True] * 2
    torch.testing.assert_close(
        graphed.model.state_dict(), eager.model.state_dict(), atol=1e-4, rtol=1e-3
    )


@REQUIRES_GPU
def test_resuming_without_graphs_is_exact(data_directory):
    flags = (*NESTED_FLAGS, "--dropout=0.2", "--precision=bf16")
    weights = (
        train_with_accumulation(data_directory, 7, *flags, restart_at=update).model.state_dict()
        for update in (None, 4)
    )
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@REQUIRES_GPU
def test_step_that_synchronises_runs_eagerly():
    layer = torch.nn.Linear(2, 1, bias=False).cuda()
    run_backward = GraphedBackward(layer, lambda x: [layer(x).sum() * float(x.max())])
    for value in (1.0, 2.0, 3.0):
        run_backward(torch.full((1, 2), value, device="cuda"))
    assert layer.weight.grad.tolist() == [[14, 14]]
