"""Replacements for the torch kernels that dominate a training step on a CPU."""

import torch
from fairseq.modules import FairseqDropout, MultiheadAttention
from fairseq.modules.transformer_layer import (
    TransformerDecoderLayerBase,
    TransformerEncoderLayerBase,
)
from torch import Tensor, nn

from cheatcode_fairseq.hardware.dropout import apply_fast_dropout, can_use_fast_dropout
from cheatcode_fairseq.plugin.patches.beam_attention import BeamAttention

LAYER_TYPES = (TransformerEncoderLayerBase, TransformerDecoderLayerBase)


class CpuDropout(FairseqDropout):
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        if self.training and can_use_fast_dropout(x, self.p):
            return apply_fast_dropout(x, self.p)
        return super().forward(x, inplace)


def install_cpu_kernels(model: nn.Module) -> None:
    """Modify any fairseq `model` in place. Its weights and its fp32 results do not change."""
    for name, module in model.named_modules():
        if type(module) is FairseqDropout:
            module.__class__ = CpuDropout
        elif type(module) is MultiheadAttention:
            module.__class__ = BeamAttention
        elif isinstance(module, LAYER_TYPES) or name == "decoder.output_projection":
            module.input_hook = module.register_forward_pre_hook(_make_input_contiguous)


def remove_cpu_kernels(model: nn.Module) -> None:
    """Restore fairseq's attention and memory layout, on which its dropout masks depend."""
    for module in model.modules():
        if type(module) is BeamAttention:
            module.__class__ = MultiheadAttention
        elif hook := getattr(module, "input_hook", None):
            hook.remove()


def retains_dropout(model: nn.Module) -> bool:
    """Return whether `--retain-dropout` is in effect for any module of `model`."""
    return any(getattr(module, "apply_during_inference", False) for module in model.modules())


def _make_input_contiguous(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    # These inputs arrive transposed. Each layer norm would then copy the residual stream, and the
    # output projection would copy its weights for every sentence.
    x = args[0].reshape(-1).view(args[0].shape)
    # An fp32 residual stream would be cast before and after every projection.
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        x = x.to(torch.get_autocast_dtype("cpu"))
    return (x, *args[1:])
