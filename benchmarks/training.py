"""`fairseq-train` with and without the plugin, on the same model, batches, dropout and loss."""

import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from timing import BIN_DIRECTORY, USER_DIR_FLAG, Measurement, measure_command, print_comparison

FAIRSEQ_TRAIN = (BIN_DIRECTORY / "fairseq-train",)
COMMON_FLAGS = [
    *("--share-all-embeddings", "--optimizer=adam", "--lr=5e-4", "--max-tokens=2048"),
    *("--criterion=label_smoothed_cross_entropy", "--num-workers=0", "--log-format=simple"),
    *("--log-interval=1", "--no-epoch-checkpoints"),
]
SMALL_MODEL_FLAGS = [
    f"--{side}-{flag}"
    for side in ("encoder", "decoder")
    for flag in (
        *("embed-dim=256", "ffn-embed-dim=1024", "layers=3"),
        *("attention-heads=4", "normalize-before"),
    )
]
STOCK_FLAGS = ("--arch=transformer",)
PLUGIN_FLAGS = (USER_DIR_FLAG, "--arch=cheat_transformer")
BASELINE_FLAGS = (*PLUGIN_FLAGS, "--task=cheat_translation")
FIXED_FLAGS = (*BASELINE_FLAGS, "--cheat-size=25")
PER_TOKEN_FLAGS = (*BASELINE_FLAGS, "--cheat-mode=per-token", "--cheat-size=2")
NESTED_FLAGS = (*FIXED_FLAGS, "--cheat-mode=nested")


def measure_update(
    *flags: object,
    warmup_updates: int,
    total_updates: int,
    program: Sequence[object] = FAIRSEQ_TRAIN,
) -> Measurement:
    """Train for `total_updates`, and return the mean time of those after `warmup_updates`."""
    measurement = measure_command(*program, *COMMON_FLAGS, f"--max-update={total_updates}", *flags)
    end_times = {
        int(match[1]): seconds
        for seconds, line in measurement.timed_lines
        if (match := re.search(r"train_inner.*num_updates=(\d+)", line))
    }
    seconds = end_times[total_updates] - end_times[warmup_updates]
    return measurement.replace_seconds(seconds / (total_updates - warmup_updates))


@cache
def measure_small_update(study_directory: Path, *flags: str) -> Measurement:
    return measure_update(
        *(study_directory / "data", *SMALL_MODEL_FLAGS, "--label-smoothing=0.1"),
        *("--no-save", f"--save-dir={study_directory / 'logs'}", *flags),
        warmup_updates=20,
        total_updates=70,
    )


def get_warm_start_flag(study_directory: Path) -> str:
    return f"--finetune-from-model={study_directory / 'baseline' / 'model.pt'}"


def get_preset_code_flags(study_directory: Path) -> tuple[str, ...]:
    """Return the flags with which the `small` preset trains codes."""
    return get_warm_start_flag(study_directory), "--cheat-freeze-source", "--cheat-word-noise=0.12"


def benchmark_baseline(study_directory: Path, work_directory: Path) -> None:
    stock = measure_small_update(study_directory, *STOCK_FLAGS)
    for title_suffix, flags in (("", ()), (", fp32", ("--precision=fp32",))):
        plugin = measure_small_update(study_directory, *BASELINE_FLAGS, *flags)
        losses = (
            re.findall(r"subset \| loss ([\d.]+)", measurement.output_text)[-1]
            for measurement in (stock, plugin)
        )
        note = "validation loss " + " -> ".join(losses)
        print_comparison(f"A baseline update{title_suffix}", stock, plugin, note=note)


def benchmark_codes(study_directory: Path, work_directory: Path) -> None:
    baseline = measure_small_update(study_directory, *BASELINE_FLAGS)
    flags_by_mode = {
        "fixed": FIXED_FLAGS,
        "per-token": PER_TOKEN_FLAGS,
        "nested": NESTED_FLAGS,
        "nested, source frozen": NESTED_FLAGS + get_preset_code_flags(study_directory),
    }
    for mode, flags in flags_by_mode.items():
        with_codes = measure_small_update(study_directory, *flags)
        title = f"An update with codes ({mode}), against the plugin's baseline"
        note = f"{with_codes.seconds / baseline.seconds - 1:.0%} slower"
        print_comparison(title, baseline, with_codes, note=note)


@cache
def measure_finetuning_updates(
    study_directory: Path, work_directory: Path
) -> tuple[Measurement, Measurement]:
    """Return an update on the whole test set by stock fairseq, and one by the plugin."""
    measure_finetuning = partial(
        measure_update,
        *(study_directory / "test", *SMALL_MODEL_FLAGS, get_warm_start_flag(study_directory)),
        *("--dropout=0", "--disable-validation", "--save-interval=1000"),
        warmup_updates=2,
        total_updates=7,
    )
    # Stock fairseq accumulates the gradients of all batches of the test set.
    full_batch_flags = ("--train-subset=test", "--valid-subset=test", "--update-freq=1000")
    stock = measure_finetuning(
        *STOCK_FLAGS, *full_batch_flags, f"--save-dir={work_directory / 'stock'}"
    )
    plugin = measure_finetuning(
        *PLUGIN_FLAGS, "--task=test_set_finetune", f"--save-dir={work_directory / 'plugin'}"
    )
    return stock, plugin


def benchmark_finetuning(study_directory: Path, work_directory: Path) -> None:
    measurements = measure_finetuning_updates(study_directory, work_directory)
    print_comparison("A fine-tuning update", *measurements)
    stock_size = (work_directory / "stock" / "checkpoint_last.pt").stat().st_size / 1e6
    plugin_size = (study_directory / "finetune" / "iter10.pt").stat().st_size / 1e6
    sizes = f"{stock_size:.0f} MB -> {plugin_size:.0f} MB, {plugin_size / stock_size:.0%}"
    print(f"Checkpoint size of a fine-tuning rung: {sizes}")
