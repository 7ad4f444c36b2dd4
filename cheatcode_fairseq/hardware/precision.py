"""bf16 autocast on hardware that supports it. fairseq's own `--bf16` works only on TPUs."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

# Not cuDNN, which builds a plan for each new shape.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def get_device_type() -> str:
    """Return the type of the device that models run on."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def is_fast_gpu_enabled() -> bool:
    """Return whether the user has turned on the GPU optimisations, which have not run on a GPU."""
    return os.environ.get("CHEATCODE_FAST_GPU") == "1"


@cache
def has_native_bf16(device_type: str) -> bool:
    """Return whether the device has bf16 instructions. Emulated bf16 is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type != "cpu":
        return False
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def resolve_precision(precision: str, device_type: str) -> str:
    """Return `bf16` or `fp32`, choosing by `device_type` if `precision` is `auto`."""
    if precision != "auto":
        return precision
    return "bf16" if has_native_bf16(device_type) else "fp32"


@contextmanager
def create_autocast(precision: str, model: nn.Module) -> Iterator[None]:
    """Run `model` in `precision`, with attention kernels that suit text of varying length.

    An fp16 model gets no autocast.
    """
    weight = next(model.parameters())
    with ExitStack() as stack:
        if weight.is_cuda and is_fast_gpu_enabled():
            stack.enter_context(sdpa_kernel(ATTENTION_BACKENDS))
        is_bf16 = resolve_precision(precision, weight.device.type) == "bf16"
        if is_bf16 and weight.dtype != torch.float16:
            stack.enter_context(torch.autocast(weight.device.type, dtype=torch.bfloat16))
        yield


def apply_linear_fp32(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply a linear `layer` in fp32, regardless of autocast and of the layer's dtype."""
    with torch.autocast(x.device.type, enabled=False):
        return F.linear(x.float(), *(parameter.float() for parameter in layer.parameters()))
