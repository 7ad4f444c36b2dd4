"""Runs the instruction that starts every prompt of a batch once, instead of once for each row."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from cheatcode_fairseq.ladders.protocols import Batch

MIN_SAVED_TOKENS = 64  # below this, a second forward pass costs more than it saves


def split_shared_prefix(model: Any, batch: Batch) -> tuple[Batch, DynamicCache | None]:
    """Return `batch` without the start that its left-padded prompts share, and that start's cache.

    A row's padding then lies between the two, which only full attention with rotary positions
    ignores. Any other model gets `batch` unchanged.
    """
    cache = DynamicCache(config=model.config)
    has_full_attention = {type(layer) for layer in cache.layers} == {DynamicLayer}
    if not (has_full_attention and getattr(model.config, "rope_parameters", None)):
        return batch, None
    ids, mask = batch.source_ids, batch.source_mask
    prefix = _find_shared_prefix(ids, mask)
    if (len(ids) - 1) * len(prefix) < MIN_SAVED_TOKENS:
        return batch, None
    model(input_ids=prefix[None], cache=cache, use_cache=True, logits_to_keep=1)
    cache.batch_repeat_interleave(len(ids))
    is_rest = mask.cumsum(1) > len(prefix)
    rest = {"source_ids": ids[:, len(prefix) :], "source_mask": is_rest[:, len(prefix) :]}
    return batch._replace(**rest), cache


def _find_shared_prefix(ids: Tensor, mask: Tensor) -> Tensor:
    """Leave each row at least its last token, which predicts the target's first."""
    lengths = mask.sum(1, keepdim=True)
    offsets = torch.arange(int(lengths.min()) - 1, device=ids.device)
    starts = ids.gather(1, ids.size(1) - lengths + offsets)
    return starts[0, : int(starts.eq(starts[0]).all(0).cumprod(0).sum())]
