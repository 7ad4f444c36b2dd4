"""Trains a code adapter on a frozen host, in this process."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, count, islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cheatcode_fairseq.codes.word_noise import replace_random_words
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.hardware.cuda_graphs import (
    GraphedBackward,
    compute_bucket_shape,
    repeat_last_row,
)
from cheatcode_fairseq.hardware.precision import is_fast_gpu_enabled
from cheatcode_fairseq.ladders.code_objective import assign_rungs, compute_loss
from cheatcode_fairseq.ladders.config import CodeTrainingConfig
from cheatcode_fairseq.ladders.encoded_corpus import EncodedCorpus
from cheatcode_fairseq.ladders.protocols import Batch, Tokenizer, TrainableHostModel
from cheatcode_fairseq.ladders.training_state import TrainingState

logger = logging.getLogger(__name__)
LOG_INTERVAL = 10  # updates; reading the loss synchronises with a GPU


@dataclass(frozen=True)
class AdapterTrainer:
    host: TrainableHostModel
    tokenizer: Tokenizer
    settings: CodeTrainingConfig
    seed: int
    display: Display

    def train_adapter(
        self, train: EncodedCorpus, valid: EncodedCorpus, model_path: Path, title: str
    ) -> None:
        """Write the adapter with the lowest validation loss to `model_path`, resuming if able."""
        settings, module = self.settings, self.host.get_trainable_module()
        state = TrainingState(module, model_path.parent)
        progress = state.restore_checkpoint(self.display)
        start, best_loss = progress.get("updates", 0), progress.get("best_loss", math.inf)
        groups = batched(self._iterate_batches(train), settings.update_freq)
        with self.display.track_progress(title, settings.updates) as update_progress:
            for update, group in enumerate(islice(groups, start, settings.updates), start + 1):
                torch.manual_seed(self.seed << 32 | update)  # so that resuming needs no RNG state
                module.train()
                token_count = sum(int(train.lengths[indices, 1].sum()) for indices in group)
                loss = sum(self._run_backward(train, indices, token_count) for indices in group)
                state.apply_gradients(self._compute_learning_rate(update))
                if update % LOG_INTERVAL == 0:
                    bits = _check_finite(float(loss) / math.log(2), update)
                    update_progress(update, f"(loss {bits:.3f})")
                if update % settings.validate_every == 0 or update == settings.updates:
                    module.eval()
                    valid_loss = _check_finite(self._compute_valid_loss(valid), update)
                    logger.info("update %d: validation loss %.3f bits", update, valid_loss)
                    if valid_loss < best_loss:
                        best_loss = valid_loss
                        self.host.save_weights(model_path)
                    state.save_checkpoint({"updates": update, "best_loss": best_loss})
        state.remove_checkpoint()

    def _iterate_batches(self, corpus: EncodedCorpus) -> Iterator[list[int]]:
        for epoch in count():
            yield from corpus.list_batches(self.settings.max_tokens, [self.seed, epoch])

    def _compute_learning_rate(self, update: int) -> float:
        total, warmup = self.settings.updates, self.settings.warmup_updates
        fraction = update / warmup if update <= warmup else (total + 1 - update) / (total - warmup)
        return self.settings.lr * fraction

    @torch.no_grad()
    def _compute_valid_loss(self, corpus: EncodedCorpus) -> float:
        """Return bits per token, with the same rung for a sentence at every validation."""
        generator = torch.Generator().manual_seed(self.seed)
        total = torch.zeros((), device=self.host.device)
        for indices in corpus.list_batches(self.settings.max_tokens, [self.seed]):
            inputs = self._prepare_inputs(corpus.build_batch(self.tokenizer, indices), 0, generator)
            total += self._compute_weighted_loss(total.new_ones(()), *inputs)[0]
        return float(total) / int(corpus.lengths[:, 1].sum()) / math.log(2)

    @cached_property
    def _graphed_backward(self) -> GraphedBackward | None:
        if not (is_fast_gpu_enabled() and self.host.is_launch_bound):
            return None
        return GraphedBackward(self.host.get_trainable_module(), self._compute_weighted_loss)

    def _run_backward(self, corpus: EncodedCorpus, indices: list[int], token_count: int) -> Tensor:
        """Accumulate the gradients of a batch's loss over `token_count`, and return that loss."""
        row_count, lengths = len(indices), corpus.lengths[indices].max(0).tolist()
        if self._graphed_backward:
            row_count, *padded_lengths = compute_bucket_shape(row_count, *lengths)
            lengths = lengths if self.host.check_lengths(*padded_lengths) else padded_lengths
        batch = corpus.build_batch(self.tokenizer, indices, lengths)
        *inputs, is_real = self._prepare_inputs(batch, self.settings.word_noise)
        inputs = [
            torch.full((), 1 / token_count, device=self.host.device),
            *(repeat_last_row(x, row_count) for x in inputs),
            F.pad(is_real, (0, row_count - len(indices))),
        ]
        if self._graphed_backward:
            return self._graphed_backward(*inputs)[0]
        (loss,) = self._compute_weighted_loss(*inputs)
        loss.backward()
        return loss.detach()

    def _prepare_inputs(
        self, batch: Batch, word_noise: float, generator: torch.Generator | None = None
    ) -> list[Tensor]:
        """Sample rungs and noise, and return the `inputs` of `_compute_weighted_loss`."""
        adapter, batch = self.host.adapter, batch.move_to(self.host.device)
        assert adapter is not None
        assignment = assign_rungs(adapter.encoder, len(batch.target_ids), generator)
        if word_noise:
            # Only the target: a frozen host cannot memorise sources, which also hold the prompt.
            _, rates = assignment.sample_noise_rates(word_noise)
            word_mask = F.pad(batch.target_mask[:, 1:], (0, 1))  # not the end
            batch = batch._replace(
                target_ids=replace_random_words(batch.target_ids, word_mask, rates)
            )
        smoothing = self.settings.label_smoothing * ~assignment.is_exact
        return [*batch, assignment.rung_indices, smoothing, torch.ones_like(assignment.is_exact)]

    def _compute_weighted_loss(self, weight: Tensor, *inputs: Tensor) -> tuple[Tensor]:
        """Return `weight` times the summed loss of the rows where the last input is true."""
        *tensors, rung_indices, smoothing, is_real = inputs
        adapter, batch = self.host.adapter, Batch(*tensors)
        assert adapter is not None
        code, contributions = adapter.encode_target(
            batch.target_ids, batch.target_mask, rung_indices
        )
        logits = self.host.compute_logits(batch, code, contributions)
        token_mask = batch.target_mask & is_real[:, None]
        return (weight * compute_loss(logits, batch.target_ids, token_mask, smoothing)[0],)


def _check_finite(loss: float, update: int) -> float:
    if not math.isfinite(loss):
        raise CheatcodeError(f"At update {update}, the loss diverged. Lower codes.lr.")
    return loss
