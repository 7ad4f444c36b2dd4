"""The fine-tuning ladder in this process: passes over the test set, each evaluated at once."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import format_finetune_rung, parse_finetune_updates
from cheatcode_fairseq.core.sidecar import ForcedLine
from cheatcode_fairseq.ladders.code_objective import compute_loss
from cheatcode_fairseq.ladders.config import AdaptiveFinetuningConfig
from cheatcode_fairseq.ladders.encoded_corpus import EncodedCorpus
from cheatcode_fairseq.ladders.finetuning_schedule import FinetuningSchedule
from cheatcode_fairseq.ladders.protocols import TrainableHostModel
from cheatcode_fairseq.ladders.rung_evaluation import RungEvaluator
from cheatcode_fairseq.ladders.training_state import TrainingState

logger = logging.getLogger(__name__)
MIN_BATCHES_PER_PASS = WARMUP_UPDATES = 8
# To first order, the first update removes this fraction of its batch's loss.
FIRST_STEP_FRACTION = 0.4
CHECKPOINT_INTERVAL_SECONDS = 120.0  # a checkpoint is three times the trained weights


class Finetuner:
    """Writes each rung's translation, and keeps at most the latest rung's weights."""

    def __init__(
        self,
        host: TrainableHostModel,
        evaluator: RungEvaluator,
        settings: AdaptiveFinetuningConfig,
        seed: int,
        directory: Path,
    ) -> None:
        self.host, self.evaluator, self.settings = host, evaluator, settings
        self.seed, self.directory = seed, directory
        self.tokenizer = evaluator.translator.tokenizer
        self.corpus = EncodedCorpus.encode_pairs(self.tokenizer, evaluator.test)
        token_count = int(self.corpus.lengths.max(1).sum())
        self.max_tokens = min(settings.max_tokens, token_count // MIN_BATCHES_PER_PASS)
        self.state = TrainingState(host.get_trainable_module(), directory)

    def run_ladder(
        self, get_translation_path: Callable[[str], Path], display: Display
    ) -> FinetuningSchedule:
        """Fine-tune until saturation, resuming from a checkpoint if the directory has one."""
        progress = self.state.restore_checkpoint(display)
        schedule = FinetuningSchedule(**progress) if progress else self._start_schedule()
        self._remove_rungs_after(schedule.update_count)
        checkpoint_time, is_last_pass = time.monotonic(), False
        with display.track_progress("Fine-tuning on the test set", 100) as update_progress:
            while not is_last_pass:
                self._train_pass(schedule)
                forced_lines = self.evaluator.score_references()
                schedule.record_pass(*_summarise_scores(forced_lines))
                status = (
                    f"pass {schedule.pass_count}, {schedule.error_rates[-1]:.1%} of tokens wrong"
                )
                logger.info("%s at learning rate %.3g", status, schedule.learning_rates[-1])
                is_last_pass = (
                    schedule.is_saturated or schedule.pass_count >= self.settings.max_passes
                )
                if schedule.claim_rung(is_last_pass):
                    name = format_finetune_rung(schedule.update_count)
                    output = self.evaluator.evaluate_rung(forced_lines=forced_lines)
                    output.write_files(get_translation_path(name))
                    self._replace_weights(name)
                update_progress(round(100 * schedule.rung_progress), f"({status})")
                is_due = time.monotonic() - checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS
                if is_due and not is_last_pass:
                    self.state.save_checkpoint(asdict(schedule))
                    checkpoint_time = time.monotonic()
        self.state.remove_checkpoint()
        return schedule

    def _start_schedule(self) -> FinetuningSchedule:
        error_rate, loss = _summarise_scores(self.evaluator.score_references())
        learning_rate = self.settings.lr or self._estimate_learning_rate()
        return FinetuningSchedule(learning_rate, self.settings.lr is None, [error_rate], [loss])

    def _estimate_learning_rate(self) -> float:
        """Adam's first step lowers the loss by the rate times the gradient's L1 norm.

        That ratio adapts to the model's size and the scale of its weights, and to LoRA.
        """
        indices = self.corpus.list_batches(self.max_tokens, [self.seed])[0]
        loss = self._compute_mean_loss(indices)
        gradients = torch.autograd.grad(loss, self.state.parameters, allow_unused=True)
        norm = sum(float(gradient.abs().sum()) for gradient in gradients if gradient is not None)
        return FIRST_STEP_FRACTION * loss.item() / max(norm, 1e-12)

    def _train_pass(self, schedule: FinetuningSchedule) -> None:
        batches = self.corpus.list_batches(self.max_tokens, [self.seed, schedule.pass_count])
        for indices in batches:
            loss = self._compute_mean_loss(indices)
            loss.backward()
            schedule.update_count += 1
            warmup_factor = min(1, schedule.update_count / WARMUP_UPDATES)
            self.state.apply_gradients(warmup_factor * schedule.learning_rate)
        if not math.isfinite(loss.item()):
            raise CheatcodeError(
                f"Fine-tuning diverged at learning rate {schedule.learning_rate:.3g}. "
                "Set a lower finetune.lr."
            )

    def _compute_mean_loss(self, indices: Sequence[int]) -> Tensor:
        batch = self.corpus.build_batch(self.tokenizer, indices).move_to(self.host.device)
        logits = self.host.compute_logits(batch, None)
        smoothing = torch.zeros(len(indices), device=self.host.device)
        loss, _ = compute_loss(logits, batch.target_ids, batch.target_mask, smoothing)
        return loss / batch.target_mask.sum()

    def _replace_weights(self, rung_name: str) -> None:
        if self.settings.keep_models:
            for path in self.directory.glob("iter*.safetensors"):
                path.unlink()
            self.host.save_weights(self.directory / f"{rung_name}.safetensors")

    def _remove_rungs_after(self, update_count: int) -> None:
        """Delete the rungs since the checkpoint: on a GPU, a repeated pass may differ."""
        for path in list(self.directory.rglob("iter*")):
            if (parse_finetune_updates(path.name.partition(".")[0]) or 0) > update_count:
                path.unlink()


def _summarise_scores(lines: Sequence[ForcedLine]) -> tuple[float, float]:
    """Return the token error rate and the bits per token."""
    error_rate = fmean(rank > 1 for line in lines for rank in line.ranks)
    return error_rate, fmean(bits for line in lines for bits in line.bits)
