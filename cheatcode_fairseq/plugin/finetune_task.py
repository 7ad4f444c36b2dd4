"""`test_set_finetune`: the paper's second method. It trains on the test set."""

import math
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from fairseq import metrics
from fairseq.data import FairseqDataset, LanguagePairDataset, iterators
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import II
from torch import Tensor, nn

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.hardware.precision import get_device_type
from cheatcode_fairseq.plugin.second_input import Sample
from cheatcode_fairseq.plugin.translation_task import (
    CheatTranslationConfig,
    CheatTranslationTask,
    StepResult,
)

UPDATES_PER_RUNG = 10
# fairseq writes no `--save-interval-updates` checkpoint at the end of an epoch, and each update
# would end one. The test set therefore repeats within one epoch that is longer than any ladder.
UPDATES_PER_EPOCH = 100_003
# A part of the test set has lines of every length. On a CPU, padding costs more than extra steps.
CPU_PART_MAX_TOKENS = 512


@dataclass
class FinetuneConfig(CheatTranslationConfig):
    batches_per_pass: int = field(
        default=1,
        metadata={"help": "split each pass over the test set into this many shuffled updates"},
    )
    seed: int = II("common.seed")
    max_epoch: int = II("optimization.max_epoch")
    update_freq: list[int] = II("optimization.update_freq")


class UpdateDataset(FairseqDataset):
    """Item N is one worker's micro-batches for update N. It depends only on N and the seed."""

    def __init__(
        self,
        dataset: LanguagePairDataset,
        order: np.ndarray,
        part_count: int,
        seed: int,
        split_part: Callable[[np.ndarray], Iterable[np.ndarray]],
    ) -> None:
        """`order` has the lines by length, and `split_part` selects micro-batches from a part."""
        self.dataset, self.order, self.split_part = dataset, order, split_part
        self.part_count, self.seed = part_count, seed
        self._collate_part = lru_cache(1)(self._build_micro_batches)

    def __len__(self) -> int:
        return UPDATES_PER_EPOCH

    def __getitem__(self, index: int) -> list[Sample]:
        pass_index, part_index = divmod(index, self.part_count)
        return self._collate_part(pass_index if self.part_count > 1 else 0, part_index)

    def collater(self, items: Sequence[list[Sample]]) -> Sample:
        return {"micro_batches": items[0]}

    def _build_micro_batches(self, pass_index: int, part_index: int) -> list[Sample]:
        # Each run of lines of similar length gives one to every part, so the parts weigh alike.
        run_count = math.ceil(len(self.order) / self.part_count)
        rng = np.random.default_rng([self.seed, pass_index])
        parts = rng.random((run_count, self.part_count)).argsort().ravel()[: len(self.order)]
        batches = self.split_part(self.order[parts == part_index])
        return [self.dataset.collater([self.dataset[i] for i in batch]) for batch in batches]


@register_task("test_set_finetune", dataclass=FinetuneConfig)
class FinetuneTask(CheatTranslationTask):
    """Trains on the test set and validates on it, reporting the token error rate as `wrong`."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(
            train_subset="test",
            valid_subset="test",
            save_interval_updates=UPDATES_PER_RUNG,
            log_interval=1,
        )

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        if not from_checkpoint:
            if not self.cfg.finetune_from_model:
                raise CheatcodeError(
                    "test_set_finetune needs --finetune-from-model BASELINE.pt, which loads the "
                    "weights and starts a fresh optimiser."
                )
            if self.cfg.batches_per_pass < 1:
                raise CheatcodeError(
                    f"--batches-per-pass must be 1 or more, not {self.cfg.batches_per_pass}."
                )
            if self.cfg.max_epoch or set(self.cfg.update_freq) != {1}:
                raise CheatcodeError(
                    "test_set_finetune sizes its updates with --batches-per-pass, so it accepts "
                    "neither --update-freq nor --max-epoch. Set the length with --max-update."
                )
        return super().build_model(cfg, from_checkpoint)

    def get_batch_iterator(
        self, dataset: LanguagePairDataset, **kwargs: Any
    ) -> iterators.EpochBatchIterator:
        # Training and validation read the same split; only training passes this argument.
        if "update_epoch_batch_itr" not in kwargs:
            return super().get_batch_iterator(dataset, **kwargs)
        order = dataset.ordered_indices()
        # Sorting by the longer side needs less padding than fairseq's order by source length.
        order = order[dataset.num_tokens_vec(order).argsort(kind="stable")]
        _, overlong_indices = dataset.filter_indices_by_size(order, kwargs["max_positions"])
        if overlong_indices:
            raise CheatcodeError(
                f"Test line {min(overlong_indices) + 1} is longer than the limit of "
                f"{kwargs['max_positions']} source and target tokens, and fine-tuning skips "
                "no line. Raise --max-tokens or --max-source-positions and --max-target-positions."
            )
        if len(order) < kwargs["num_shards"]:
            raise CheatcodeError(
                f"--distributed-world-size {kwargs['num_shards']} exceeds the number of test "
                f"lines, {len(order)}."
            )
        worker_count, max_tokens = kwargs["num_shards"], kwargs["max_tokens"]
        # Every worker needs a line in every part, and the updates must still make whole passes.
        counts = range(1, min(self.cfg.batches_per_pass, len(order) // worker_count) + 1)
        part_count = max(count for count in counts if self.cfg.batches_per_pass % count == 0)
        if max_tokens and part_count > 1 and get_device_type() == "cpu":
            max_tokens = min(max_tokens, max(CPU_PART_MAX_TOKENS, dataset.num_tokens(order[-1])))

        def split_part(indices: np.ndarray) -> Iterable[np.ndarray]:
            shard = indices[kwargs["shard_id"] :: worker_count].copy()
            return dataset.batch_by_size(shard, max_tokens, kwargs["max_sentences"])

        updates = UpdateDataset(dataset, order, part_count, self.cfg.seed, split_part)
        return iterators.EpochBatchIterator(
            updates,
            updates.collater,
            [[index] for index in range(len(updates))],
            epoch=kwargs["epoch"],
            disable_shuffling=True,
        )

    def train_step(
        self,
        sample: Sample,
        model: BaseFairseqModel,
        criterion: nn.Module,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> StepResult:
        """Sum the micro-batches' gradients. fairseq then divides by the summed sample size."""
        results = []
        for micro_batch in sample["micro_batches"]:
            defer_sync = micro_batch is not sample["micro_batches"][-1] and hasattr(
                model, "no_sync"
            )
            with model.no_sync() if defer_sync else nullcontext():
                loss, size, log = super().train_step(
                    micro_batch, model, criterion, optimizer, update_num, ignore_grad
                )
            results.append((loss.detach(), size, log))
        losses, sizes, logs = zip(*results, strict=True)
        summed_log = {key: sum(log[key] for log in logs) for key in logs[0]}
        return torch.stack(losses).sum(), sum(sizes), summed_log

    def valid_step(
        self, sample: Sample, model: BaseFairseqModel, criterion: nn.Module
    ) -> StepResult:
        logits: list[Tensor] = []
        with model.decoder.register_forward_hook(lambda _, __, output: logits.append(output[0])):
            loss, size, log = super().valid_step(sample, model, criterion)
        target = sample["target"]
        is_incorrect = logits[0].argmax(-1).ne(target) & target.ne(self.tgt_dict.pad())
        return loss, size, {**log, "wrong": int(is_incorrect.sum())}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: nn.Module) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if any("wrong" in log for log in logging_outputs):
            error_count, token_count = (
                float(sum(log.get(key, 0) for log in logging_outputs))
                for key in ("wrong", "ntokens")
            )
            # Rounded, so that correcting a few remaining tokens does not delay saturation.
            metrics.log_scalar("wrong", 100 * error_count / token_count, token_count, round=1)
