"""A study's fine-tuning stage, against stock fairseq with the test set as one batch.

As a script, it repeats that stage: ladder.py STUDY OUTPUT_DIRECTORY
"""

import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from timing import Measurement, measure_command, print_comparison
from training import STOCK_FLAGS, get_warm_start_flag, measure_update

SHAPE_KEYS = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "normalize_before")


def count_ladder_updates(study_directory: Path) -> int:
    paths = (study_directory / "finetune").glob("iter*.pt")
    return max(int(path.stem.removeprefix("iter")) for path in paths)


@cache
def measure_ladder(study_directory: Path, work_directory: Path) -> Measurement:
    return measure_command(sys.executable, __file__, study_directory, work_directory / "ladder")


def list_shape_flags(study_directory: Path) -> Iterator[str]:
    from cheatcode_fairseq.plugin.checkpoints import read_raw_checkpoint

    model = read_raw_checkpoint(study_directory / "baseline" / "model.pt")["cfg"]["model"]
    for key in (f"{side}_{key}" for side in ("encoder", "decoder") for key in SHAPE_KEYS):
        if value := getattr(model, key):
            yield f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")


def estimate_stock_ladder(
    study_directory: Path, work_directory: Path, single_batch_study: Path | None
) -> Measurement:
    """Return a stock update's time, times the updates of a ladder with the single batch."""
    single_batch_study = single_batch_study or study_directory
    if read_settings(single_batch_study)["finetune"].get("batches_per_pass", 1) != 1:
        sys.exit("Pass --single-batch-study: a study with finetune.batches_per_pass = 1.")
    update = measure_update(
        *(study_directory / "test", *STOCK_FLAGS, *list_shape_flags(study_directory)),
        *(get_warm_start_flag(study_directory), f"--save-dir={work_directory / 'stock-ladder'}"),
        *("--train-subset=test", "--valid-subset=test", "--update-freq=1000", "--dropout=0"),
        *("--disable-validation", "--no-save"),
        warmup_updates=1,
        total_updates=5,
    )
    return update.replace_seconds(update.seconds * count_ladder_updates(single_batch_study))


def benchmark_ladder(
    study_directory: Path, work_directory: Path, single_batch_study: Path | None
) -> None:
    reference = estimate_stock_ladder(study_directory, work_directory, single_batch_study)
    candidate = measure_ladder(study_directory, work_directory)
    note = (
        f"the reference is {count_ladder_updates(single_batch_study or study_directory)} times one "
        "update, without start-up, validation or checkpoints; cheatcode made "
        f"{count_ladder_updates(work_directory / 'ladder')} updates, with all three"
    )
    print_comparison("The fine-tuning ladder, to saturation", reference, candidate, note=note)


def read_settings(study_directory: Path) -> dict:
    return json.loads((study_directory / "study.json").read_bytes())["settings"]


def repeat_finetuning(study_directory: Path, output_directory: Path) -> None:
    from cheatcode_fairseq.backends.fairseq.training import Trainer
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.ladders.config import FinetuningConfig

    (output_directory / "finetune").mkdir(parents=True)
    for name in ("test", "baseline"):
        (output_directory / name).symlink_to(study_directory / name)
    settings = read_settings(study_directory)
    flags = {"arch": settings["arch"], "share_all_embeddings": True}
    trainer = Trainer(output_directory, ("de", "en"), flags, settings["seed"], "auto", 1, Display())
    finetuning = FinetuningConfig(**settings["finetune"])
    trainer.finetune_baseline(finetuning, output_directory / "finetune")


if __name__ == "__main__":
    repeat_finetuning(Path(sys.argv[1]), Path(sys.argv[2]))
