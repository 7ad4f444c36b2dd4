"""Decides from the free memory where a model goes, and whether all its weights can be trained."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import get_max_memory

from cheatcode_fairseq.core.errors import CheatcodeError

GIB = 1 << 30
# Per parameter: fp32 weight, gradient and two Adam moments, and autocast's bf16 copy.
FULL_TRAINING_BYTES = 18
# For activations, logits and adapters: a fixed part, and a fraction of the frozen weights.
RESERVED_BYTES, RESERVED_FRACTION = 2 * GIB, 0.25
CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def measure_free_memory() -> dict[int | str, int]:
    """Return the free bytes of each GPU by index or, if there is none, of `cpu`."""
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        return {i: torch.cuda.mem_get_info(i)[0] for i in range(torch.cuda.device_count())}
    limits = [get_max_memory()["cpu"]]  # which ignores a container's and a Slurm job's limit
    with suppress(OSError, ValueError):
        limits.append(int(CGROUP_LIMIT_PATH.read_bytes()))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    return {"cpu": min(limits)}


def get_weight_dtype(precision: str, method: str | None) -> torch.dtype:
    """Frozen weights are stored in bf16 if they are used in it. Trained ones need fp32."""
    return torch.bfloat16 if precision == "bf16" and method != "full" else torch.float32


def estimate_memory(parameter_count: int, precision: str, method: str | None) -> int:
    """Return the bytes needed to fine-tune by `method` or, if it is None, to run frozen."""
    if method == "full":
        return parameter_count * FULL_TRAINING_BYTES + RESERVED_BYTES
    weight_bytes = parameter_count * get_weight_dtype(precision, method).itemsize
    return int(weight_bytes * (1 + RESERVED_FRACTION)) + RESERVED_BYTES


def select_finetuning_method(parameter_count: int, precision: str) -> str:
    """Return `full` if training all weights fits in the free memory, and otherwise `lora`."""
    free_bytes = sum(measure_free_memory().values())
    return "full" if estimate_memory(parameter_count, precision, "full") <= free_bytes else "lora"


def plan_placement(parameter_count: int, precision: str, method: str | None) -> dict[str, Any]:
    """Return `from_pretrained` arguments for one device or, if that is too small, for all GPUs."""
    needed_bytes = estimate_memory(parameter_count, precision, method)
    free_bytes = measure_free_memory()
    device = max(free_bytes, key=free_bytes.__getitem__)
    if needed_bytes <= free_bytes[device]:
        return {"device_map": {"": device}}
    if needed_bytes > (total_bytes := sum(free_bytes.values())):
        activity = {"full": "Fine-tuning all", "lora": "Fine-tuning LoRA on", None: "Running"}
        hint = 'Set finetune.method = "lora"' if method == "full" else "Use a smaller model"
        raise CheatcodeError(
            f"{activity[method]} the model's {parameter_count:,} parameters in {precision} needs "
            f"about {needed_bytes / GIB:.1f} GiB of {'main' if device == 'cpu' else 'GPU'} memory, "
            f"and {total_bytes / GIB:.1f} GiB are free. {hint}, or provide more memory."
        )
    # accelerate fills each GPU with weights up to this, which leaves room for everything else.
    weight_fraction = parameter_count * get_weight_dtype(precision, method).itemsize / needed_bytes
    max_memory = {gpu: int(free * weight_fraction) for gpu, free in free_bytes.items()}
    return {"device_map": "balanced", "max_memory": max_memory}
