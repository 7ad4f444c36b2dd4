"""Trains a study's models: the baseline, the cheat codes and the fine-tuning ladder."""

from dataclasses import dataclass
from pathlib import Path

from cheatcode_fairseq.backends.fairseq.checkpoint_recovery import (
    BEST_CHECKPOINT,
    CRASH_CHECKPOINT,
    export_weights,
    read_checkpoint_metadata,
    remove_checkpoints,
    restore_checkpoints,
)
from cheatcode_fairseq.backends.fairseq.finetuned_checkpoints import (
    export_rungs,
    find_top_rung,
    reconcile_checkpoints,
)
from cheatcode_fairseq.backends.fairseq.train_command import Flags, Listener, run_fairseq_train
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import BASELINE, CodeRung, get_model_shape
from cheatcode_fairseq.ladders.config import CodeTrainingConfig, FinetuningConfig, TrainingConfig
from cheatcode_fairseq.plugin.patches.divergence import DIVERGENCE_MESSAGE
from cheatcode_fairseq.plugin.warm_start import LAST_CHECKPOINT

MODEL_FILENAME = "model.pt"
BASELINE_MODEL_PATH = f"{BASELINE}/{MODEL_FILENAME}"
MAX_LOSS_BITS = 64  # per token; a uniform distribution over 32,000 subwords costs 15


@dataclass(frozen=True)
class Trainer:
    """Each `train_*` and `finetune_*` method resumes from the checkpoints in its `directory`."""

    output_directory: Path
    langs: tuple[str, str]
    model_flags: Flags
    seed: int
    precision: str
    worker_count: int
    display: Display

    def train_baseline(self, settings: TrainingConfig, directory: Path) -> None:
        self._train_model(directory, "Training the baseline", settings, {"cheat_size": 0})

    def train_codes(
        self, settings: CodeTrainingConfig, dedicated_rung: CodeRung | None, directory: Path
    ) -> None:
        """Train the model for `dedicated_rung`, or the nested model if that is None."""
        mode, size = get_model_shape(dedicated_rung)
        flags = {
            "cheat_mode": mode,
            "cheat_size": size,
            "cheat_encoder": settings.encoder,
            "cheat_word_noise": settings.word_noise,
            "cheat_freeze_source": settings.freeze_source,
            "finetune_from_model": BASELINE_MODEL_PATH,
        }
        title = f"Training {dedicated_rung or 'the cheat codes'}"
        self._train_model(directory, title, settings, flags)

    def finetune_baseline(self, settings: FinetuningConfig, directory: Path) -> None:
        error_rates = reconcile_checkpoints(directory, settings, self.display)
        if find_top_rung(error_rates, settings):
            return
        flags = {
            "task": "test_set_finetune",
            "finetune_from_model": BASELINE_MODEL_PATH,
            "lr": settings.lr,
            "dropout": settings.dropout,
            "max_tokens": settings.max_tokens,
            "batches_per_pass": settings.part_count,
            "max_update": settings.max_updates,
            "save_interval_updates": settings.rung_every,
            "best_checkpoint_metric": "wrong",
        }
        title, status, is_stopped = "Fine-tuning on the test set", "", False
        with self.display.track_progress(title, settings.max_updates) as update_progress:

            def handle_metrics(tag: str, metrics: dict[str, str]) -> bool:
                nonlocal status, is_stopped
                if tag == "test":
                    error_rates[int(metrics["test_num_updates"])] = float(metrics["test_wrong"])
                    status = f"({metrics['test_wrong']}% of tokens incorrect)"
                elif tag == "train_inner":  # fairseq has finished saving the earlier updates
                    export_rungs(directory, before_update=int(metrics["num_updates"]))
                    update_progress(int(metrics["num_updates"]), status)
                    is_stopped = find_top_rung(error_rates, settings) is not None
                return is_stopped

            self._run_fairseq(directory, "test", flags, handle_metrics)
        if is_stopped:  # possibly while it wrote a checkpoint beyond the top rung
            remove_checkpoints(directory)
        if not find_top_rung(reconcile_checkpoints(directory, settings, self.display), settings):
            raise CheatcodeError(f"A rung in {directory} was corrupt. Run the command again.")

    def _train_model(
        self, directory: Path, title: str, settings: TrainingConfig, code_flags: Flags
    ) -> None:
        best_path, model_path = directory / BEST_CHECKPOINT, directory / MODEL_FILENAME
        if not read_checkpoint_metadata(model_path):
            # If resumed at `max_update`, fairseq would make one more update.
            if restore_checkpoints(directory, self.display) < settings.updates:
                self._run_updates(directory, title, settings, code_flags)
            if not read_checkpoint_metadata(best_path):
                raise CheatcodeError(
                    f"{best_path} was corrupt, and no later checkpoint scores as well. Delete "
                    f"{directory} to retrain, or copy its {LAST_CHECKPOINT} to {MODEL_FILENAME}."
                )
            export_weights(best_path, model_path)
        remove_checkpoints(directory)

    def _run_updates(
        self, directory: Path, title: str, settings: TrainingConfig, code_flags: Flags
    ) -> None:
        max_tokens, update_freq = settings.split_update(self.worker_count)
        flags = {
            "task": "cheat_translation",
            **code_flags,
            "lr": settings.lr,
            "lr_scheduler": "polynomial_decay",
            "warmup_updates": settings.warmup_updates,
            "total_num_update": settings.updates,
            "max_update": settings.updates,
            "max_tokens": max_tokens,
            "update_freq": update_freq,
            "dropout": settings.dropout,
            "label_smoothing": settings.label_smoothing,
            "save_interval_updates": settings.validate_every,
            "keep_interval_updates": 1,
            # Disable the per-epoch intervals: a small corpus has very many epochs.
            "no_epoch_checkpoints": True,
            "save_interval": settings.updates + 1,
            "validate_interval": settings.updates + 1,
            "validate_interval_updates": settings.validate_every,
            "log_interval": 10,
        }
        with self.display.track_progress(title, settings.updates) as update_progress:

            def report_progress(tag: str, metrics: dict[str, str]) -> None:
                if tag == "train_inner":
                    update_progress(int(metrics["num_updates"]), f"(loss {metrics['loss']})")

            self._run_fairseq(directory, "data", flags, report_progress)

    def _run_fairseq(
        self, directory: Path, data_directory: str, stage_flags: Flags, listener: Listener
    ) -> None:
        flags = {
            "source_lang": self.langs[0],
            "target_lang": self.langs[1],
            **self.model_flags,
            "criterion": "label_smoothed_cross_entropy",
            "optimizer": "adam",
            "adam_betas": "(0.9, 0.98)",
            "clip_norm": 1,
            "precision": self.precision,
            "seed": self.seed,
            "num_workers": 0,
            "save_dir": directory.name,
            **stage_flags,
        }
        log_path = self.output_directory / "logs" / f"{directory.stem}.log"

        def check_loss(tag: str, metrics: dict[str, str]) -> bool | None:
            # A diverged loss can stay finite. The comparison is also false for NaN.
            if tag == "train_inner" and not float(metrics["loss"]) < MAX_LOSS_BITS:
                raise CheatcodeError(
                    f"At update {metrics['num_updates']}, {DIVERGENCE_MESSAGE}\n"
                    f"Its log is {log_path}"
                )
            return listener(tag, metrics)

        try:
            run_fairseq_train(
                self.output_directory,
                data_directory,
                flags,
                log_path,
                check_loss,
                self.worker_count,
            )
        finally:
            (directory / CRASH_CHECKPOINT).unlink(missing_ok=True)  # it is not resumable
