"""The training loop, with its model selection, and the loss that all classifiers share."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from math import isfinite

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import get_linear_schedule_with_warmup

from cheatcode_fairseq.classifiers.config import TrainingConfig
from cheatcode_fairseq.classifiers.selection import Selection, Trial, evaluate_trial, select_trial
from cheatcode_fairseq.core.bootstrap import FloatArray
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.hardware.dropout import FastDropout

WARMUP_FRACTION, WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.06, 0.01, 1.0
BATCHES_PER_BUCKET = 25  # each random bucket is sorted by length, to reduce padding
LOSS_REPORT_STEPS = 20  # reading the loss waits for the GPU


class BalancedLoss:
    """Cross-entropy weighted by inverse class frequency in `labels`."""

    def __init__(self, labels: Sequence[int], label_smoothing: float = 0.0) -> None:
        self.labels, self.label_smoothing = torch.tensor(labels), label_smoothing
        self.weights = (len(labels) / 2 / self.labels.bincount())[self.labels]

    def __call__(self, logits: Tensor, indices: list[int]) -> Tensor:
        """Return the mean loss of `logits`, whose rows belong to `labels[indices]`."""
        labels, weights = (
            x[indices].to(logits.device, non_blocking=True) for x in (self.labels, self.weights)
        )
        losses = F.cross_entropy(
            logits, labels, reduction="none", label_smoothing=self.label_smoothing
        )
        return (weights * losses).mean()


@dataclass(frozen=True)
class TrainingTask:
    """A model, and functions of it for its training and validation examples."""

    model: nn.Module
    compute_loss: Callable[[list[int]], Tensor]  # takes indices into `lengths`
    lengths: Sequence[int]  # of the training examples
    compute_valid_logits: Callable[[], Tensor]
    valid_labels: Sequence[int]  # empty without validation data


def compute_machine_probabilities(logits: Tensor) -> FloatArray:
    """Return P(machine) for each row of `logits`, in fp64 so that large margins stay distinct."""
    return logits.cpu().double().softmax(dim=1)[:, 1].numpy()


def train_model(
    task: TrainingTask, config: TrainingConfig, seed: int, display: Display, title: str
) -> Selection | None:
    """Train the unfrozen parameters at each learning rate, and keep the best validated epoch.

    Without validation data, `config` must have one learning rate, and the last epoch is kept.
    """
    model = task.model
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = FastDropout
    initial_weights = _copy_weights(model) if len(config.learning_rates) > 1 else {}
    trials: list[Trial] = []
    for lr in config.learning_rates:
        model.load_state_dict(initial_weights, strict=False)
        for epoch in _train_epochs(task, config, lr, seed, display, f"{title} at lr {lr:g}"):
            if not task.valid_labels:
                continue
            with torch.no_grad():
                probabilities = compute_machine_probabilities(task.compute_valid_logits())
            trials.append(evaluate_trial(lr, epoch, probabilities, task.valid_labels))
            if select_trial(trials) is trials[-1]:
                best_weights, best_probabilities = _copy_weights(model), probabilities
    if not trials:
        return None
    model.load_state_dict(best_weights, strict=False)
    selected = select_trial(trials)
    display.print_message(
        f"{title}: selected epoch {selected['epoch']} at lr {selected['lr']:g}, "
        f"with a validation AUC of {selected['auc']:.1f}"
    )
    return Selection(selected=selected, trials=trials, probabilities=best_probabilities.tolist())


def _train_epochs(
    task: TrainingTask, config: TrainingConfig, lr: float, seed: int, display: Display, title: str
) -> Iterator[int]:
    """Yield the number of each finished epoch, with the model in evaluation mode."""
    torch.manual_seed(seed)
    rng = random.Random(seed)
    epochs = [_sample_epoch_batches(task.lengths, config.batch, rng) for _ in range(config.epochs)]
    step, step_count = 0, sum(map(len, epochs))
    parameters = [parameter for parameter in task.model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, lr, weight_decay=WEIGHT_DECAY, fused=True)
    warmup_steps = int(WARMUP_FRACTION * step_count)
    scheduler = get_linear_schedule_with_warmup(optimiser, warmup_steps, step_count)
    with display.track_progress(title, step_count) as update_progress:
        for epoch, batches in enumerate(epochs, 1):
            task.model.train()
            for group in batched(batches, LOSS_REPORT_STEPS):
                losses = []
                for indices in group:
                    loss = task.compute_loss(indices)
                    loss.backward()
                    nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
                    optimiser.step()
                    scheduler.step()
                    optimiser.zero_grad()
                    losses.append(loss.detach())
                step += len(group)
                if not isfinite(mean_loss := torch.stack(losses).mean().item()):
                    raise CheatcodeError(
                        f"{title}: the loss is {mean_loss} by step {step}. Reduce lr = {lr}."
                    )
                update_progress(step, f"(loss {mean_loss:.3f})")
            task.model.eval()
            yield epoch


def _copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the unfrozen parameters."""
    return {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}


def _sample_epoch_batches(
    lengths: Sequence[int], batch_size: int, rng: random.Random
) -> list[list[int]]:
    """Return shuffled batches of indices into `lengths`, with similar lengths in each batch."""
    order = rng.sample(range(len(lengths)), len(lengths))
    batches = [
        list(indices)
        for bucket in batched(order, BATCHES_PER_BUCKET * batch_size)
        for indices in batched(sorted(bucket, key=lengths.__getitem__), batch_size)
    ]
    return rng.sample(batches, len(batches))
