"""Removes the "BetterTransformer" path from the encoder layers of fairseq 0.12.2.

That path crashes on current torch when a post-norm model is reloaded, and it stores duplicate
weights that 0.12.3 lacks. A checkpoint without them loads in both, since 0.12.2 rebuilds them.
"""

from functools import partial
from typing import Any

from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

DUPLICATE_WEIGHTS = tuple(
    f"{layer}_{kind}"
    for layer in ("in_proj", "out_proj", "fc1", "fc2")
    for kind in ("weight", "bias")
)


def remove_fast_path(model: nn.Module) -> None:
    """Make the encoder layers of any fairseq Transformer behave as in 0.12.3."""
    for layer in model.modules():
        if isinstance(layer, TransformerEncoderLayerBase):
            for name in DUPLICATE_WEIGHTS:
                if hasattr(layer, name):
                    delattr(layer, name)
            layer.can_use_fastpath = False
            layer._load_from_state_dict = partial(_load_without_duplicates, layer)


def _load_without_duplicates(
    layer: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: Any
) -> None:
    for name in DUPLICATE_WEIGHTS:
        state_dict.pop(prefix + name, None)
    nn.Module._load_from_state_dict(layer, state_dict, prefix, *args)
