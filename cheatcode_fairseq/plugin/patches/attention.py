"""fairseq's attention on the CPU kernels of `hardware.attention`.

Shapes: B sentences, T queries, K keys, C the model's width, D a head's width.
"""

from typing import Any

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor

from cheatcode_fairseq.hardware.attention import (
    compute_attention_weights,
    multiply_matrices,
    prepare_attention_input,
)


class CpuAttention(MultiheadAttention):
    """fairseq's attention, with a faster equivalent for non-incremental calls on a CPU."""

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        incremental_state: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        has_extra_keys = self.bias_k is not None or self.add_zero_attn
        is_unsupported = has_extra_keys or kwargs.get("before_softmax")
        if is_unsupported or incremental_state is not None or not query.is_cpu:
            return super().forward(query, key, value, key_padding_mask, incremental_state, **kwargs)
        projected = (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        queries, keys, values = (
            prepare_attention_input(self.split_heads(x.transpose(0, 1))) for x in projected
        )
        bias = build_padding_bias(keys, key_padding_mask)
        if (causal_mask := kwargs.get("attn_mask")) is not None:
            bias = bias + causal_mask
        weights = compute_attention_weights(queries, keys, bias)
        context = multiply_matrices(self.dropout_module(weights), values).permute(2, 0, 1, 3)
        context = context.to(projected[0].dtype, memory_format=torch.contiguous_format)
        output = self.out_proj(context.flatten(2))
        if kwargs.get("need_head_weights"):
            return output, weights.transpose(0, 1)
        return output, weights.mean(1) if kwargs.get("need_weights", True) else None

    def split_heads(self, x: Tensor) -> Tensor:
        """Reshape `x` from B x K x C to B x heads x K x D."""
        return x.unflatten(2, (self.num_heads, -1)).transpose(1, 2)


def build_padding_bias(keys: Tensor, padding_mask: Tensor | None) -> Tensor:
    """Return the B x 1 x 1 x K score bias that masks the padding of `keys` (B x heads x K x D)."""
    bias = torch.zeros(len(keys), 1, 1, keys.size(2), device=keys.device)
    if padding_mask is None:
        return bias
    return bias.masked_fill_(padding_mask.bool()[:, None, None], -torch.inf)
