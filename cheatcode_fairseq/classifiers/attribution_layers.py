"""Faster frozen layers for Integrated Gradients, with their weights packed once.

The forward pass is in fp32: gradients vary so sharply along the integration path that rounding
the activations changes δ, even if only the differences between steps are rounded. The backward
pass is linear, so it does not amplify rounding errors and can run in bf16.

Shapes: B interpolation steps, T positions, C channels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from cheatcode_fairseq.classifiers.convolutions import (
    apply_group_norm_layer,
    flatten_filters,
    has_group_norm,
    unfold_windows,
)

PACKING_BATCH_HINT = 512  # the row count for which oneDNN chooses a weight layout
TensorFunction = Callable[[Tensor], Tensor]


class _LayerKernels(NamedTuple):
    compute_output: TensorFunction  # takes B x T x C
    compute_input_gradient: Callable[[Tensor, torch.Size], Tensor]  # takes the input's shape too


def optimise_for_attribution(model: nn.Module, bf16_backward: bool) -> None:
    """Replace the `forward` of the fp32 `model`'s layers. It cannot be trained afterwards."""
    backward_dtype = torch.bfloat16 if bf16_backward else torch.float32
    # The modules themselves are not replaced, because some models read their `weight`.
    for layer in model.modules():
        if forward := _build_forward(layer, backward_dtype):
            layer.forward = forward


def _build_forward(layer: nn.Module, backward_dtype: torch.dtype) -> TensorFunction | None:
    if type(layer) is nn.Linear:
        return _build_linear_forward(layer.weight, layer.bias, backward_dtype)
    if isinstance(layer, nn.Conv1d) and layer.in_channels > 1:
        if layer.weight.is_cpu or layer.groups > 1 or any(layer.padding):
            return partial(_apply_channels_last, _build_convolution_kernels(layer, backward_dtype))
        return build_unfolded_convolution(layer, backward_dtype)
    if has_group_norm(layer):
        return lambda waveforms: apply_group_norm_layer(layer, waveforms[:, 0]).mT
    return None


def build_unfolded_convolution(layer: nn.Conv1d, backward_dtype: torch.dtype) -> TensorFunction:
    """Return `layer` as a matrix product, which a GPU need not plan again for each length."""
    linear = _build_linear_forward(flatten_filters(layer), layer.bias, backward_dtype)
    return lambda inputs: linear(unfold_windows(layer, inputs.mT)).mT


class _FrozenLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: _LayerKernels, inputs: Tensor) -> Tensor:
        ctx.kernels, ctx.input_shape = kernels, inputs.shape
        return kernels.compute_output(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.kernels.compute_input_gradient(gradient, ctx.input_shape).float()


def _build_linear_forward(
    weight: Tensor, bias: Tensor | None, backward_dtype: torch.dtype
) -> TensorFunction:
    backward = _pack_linear(weight.to(backward_dtype).T.contiguous(), None)
    kernels = _LayerKernels(
        _pack_linear(weight, bias), lambda gradient, _: backward(gradient.to(backward_dtype))
    )
    return partial(_FrozenLayer.apply, kernels)


def _pack_linear(weight: Tensor, bias: Tensor | None) -> TensorFunction:
    """Return x -> x Wᵀ + b, with `weight` reordered for oneDNN once instead of in each call."""
    onednn: Any = torch.ops.mkldnn
    if (
        weight.is_cpu
        and torch.backends.mkldnn.is_available()
        and onednn._is_mkldnn_bf16_supported()
    ):
        packed = onednn._reorder_linear_weight(weight, PACKING_BATCH_HINT)
        return lambda x: onednn._linear_pointwise(x.contiguous(), packed, bias, "none", [], "")
    return partial(F.linear, weight=weight, bias=bias)


def _build_convolution_kernels(layer: nn.Conv1d, backward_dtype: torch.dtype) -> _LayerKernels:
    """Use a 2-D convolution of height 1, since only that has fast channels-last kernels."""
    geometry: dict[str, Any] = {
        "stride": (1, *layer.stride),
        "padding": (0, *layer.padding),
        "dilation": (1, *layer.dilation),
        "groups": layer.groups,
    }
    weight = layer.weight[:, :, None].contiguous(memory_format=torch.channels_last)
    backward_weight = weight.to(backward_dtype)

    def compute_input_gradient(gradient: Tensor, input_shape: torch.Size) -> Tensor:
        batch_size, length, channel_count = input_shape
        shape = (batch_size, channel_count, 1, length)
        backward = partial(conv2d_input, shape, backward_weight, **geometry)
        return _apply_in_2d(backward, gradient.to(backward_dtype))

    forward = partial(F.conv2d, weight=weight, bias=layer.bias, **geometry)
    return _LayerKernels(partial(_apply_in_2d, forward), compute_input_gradient)


def _apply_in_2d(function: TensorFunction, inputs: Tensor) -> Tensor:
    """Apply `function` to B x T x C `inputs` viewed as B x C x 1 x T."""
    return function(inputs.contiguous()[:, None].permute(0, 3, 1, 2))[:, :, 0].mT


def _apply_channels_last(kernels: _LayerKernels, inputs: Tensor) -> Tensor:
    return _FrozenLayer.apply(kernels, inputs.mT).mT
