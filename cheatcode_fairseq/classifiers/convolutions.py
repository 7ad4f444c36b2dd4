"""The convolutions of a wav2vec 2.0 feature extractor as matrix products, channels last.

Shapes: B waveforms, S samples, T positions, C channels, K the kernel size.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def has_group_norm(layer: nn.Module) -> bool:
    return type(getattr(layer, "layer_norm", None)) is nn.GroupNorm


def extract_padded_frames(extractor: Any, waveforms: Tensor, sample_mask: Tensor) -> Tensor:
    """Map right-padded B x S `waveforms` to B x T x C frames, which the padding does not affect."""
    states = waveforms[..., None]
    for layer in extractor.conv_layers:
        if has_group_norm(layer):  # only the first layer can have one
            states = apply_group_norm_layer(layer, waveforms, sample_mask)
            continue
        conv = layer.conv
        states = F.linear(unfold_windows(conv, states), flatten_filters(conv), conv.bias)
        if hasattr(layer, "layer_norm"):
            states = layer.layer_norm(states.float())
        states = layer.activation(states)
    return states


def unfold_windows(conv: nn.Conv1d, states: Tensor) -> Tensor:
    """Map B x T x C `states` to the windows of the unpadded `conv`, each of size KC."""
    return states.unfold(1, conv.kernel_size[0], conv.stride[0]).mT.flatten(2)


def flatten_filters(conv: nn.Conv1d) -> Tensor:
    """Return the weight of the linear layer that applies `conv` to its `unfold_windows`."""
    return conv.weight.mT.flatten(1)


def apply_group_norm_layer(
    layer: Any, waveforms: Tensor, sample_mask: Tensor | None = None
) -> Tensor:
    """Map B x S to B x T x C as wav2vec 2.0's first layer does, normalising each channel.

    This is the model's largest activation. Each channel's variance follows from the K x K
    covariance of the input windows, so the filters are scaled instead of the output.
    """
    conv, norm = layer.conv, layer.layer_norm
    windows = unfold_windows(conv, waveforms[..., None])
    weights = torch.ones_like(windows[..., :1])
    if sample_mask is not None:
        weights = weights * unfold_windows(conv, sample_mask[..., None])[..., -1:]
    window_counts = weights.sum(1, keepdim=True)
    windows = weights * (windows - (weights * windows).sum(1, keepdim=True) / window_counts)
    filters, windows_fp64 = flatten_filters(conv).T, windows.double()
    scatter = windows_fp64.mT @ windows_fp64
    variances = (scatter @ filters.double() * filters).sum(1, keepdim=True) / window_counts
    scaled_filters = filters * norm.weight * (variances + norm.eps).rsqrt().float()
    return layer.activation(torch.baddbmm(norm.bias, windows, scaled_filters))
