"""Attention for one step of a beam search, which copies no keys when the beams are reordered.

The beams of a sentence share one cache of keys and values. In self-attention, every beam appends
its token to the cache, and a mask restricts each beam to its own ancestors. On a CPU the cache is
in fp32; see `hardware.attention`.

Shapes: S sentences, K keys, C the model's width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cheatcode_fairseq.hardware.attention import compute_attention, prepare_attention_input
from cheatcode_fairseq.plugin.patches.attention import CpuAttention, build_padding_bias

CACHE_GROWTH_STEPS = 4  # decoder steps allocated at a time
Cache = dict[str, Any]


class BeamAttention(CpuAttention):
    """Ordinary attention, unless `shared_beam_size` is set.

    The first step of a search has one row per sentence, and later steps have one per beam.
    """

    shared_beam_size: int | None = None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        incremental_state: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        if self.shared_beam_size is None:
            return super().forward(query, key, value, key_padding_mask, incremental_state, **kwargs)
        cache = self._get_input_buffer(incremental_state)
        self._set_input_buffer(incremental_state, cache)
        rows, sentence_count = query[0], len(cache.get("keys", query[0]))
        if self.self_attention:
            self._cache_step(cache, rows.view(sentence_count, -1, rows.size(1)))
        elif not cache:
            self._cache_source(cache, key.transpose(0, 1), key_padding_mask)
        cache["beam_count"] = len(rows) // sentence_count
        queries = self.split_heads(self.q_proj(rows).view(sentence_count, cache["beam_count"], -1))
        mask = cache["mask"].view(sentence_count, 1, -1, cache["keys"].size(2))
        context = compute_attention(queries, cache["keys"], cache["values"], mask)
        return self.out_proj(context.transpose(1, 2).reshape(1, len(rows), -1)), None

    def reorder_incremental_state(self, incremental_state: dict[str, Any], order: Tensor) -> Any:
        if self.shared_beam_size is None:
            return super().reorder_incremental_state(incremental_state, order)
        cache = self._get_input_buffer(incremental_state)
        per_row = {"mask": cache["mask"].index_select(0, order)} if self.self_attention else {}
        sentence_indices = order[:: self.shared_beam_size] // cache["beam_count"]
        if len(sentence_indices) < len(cache["keys"]):  # some sentences have finished
            names = [n for n, x in cache.items() if n not in per_row and torch.is_tensor(x)]
            cache |= {name: cache[name].index_select(0, sentence_indices) for name in names}
        cache |= per_row
        return incremental_state

    def _cache_source(self, cache: Cache, source: Tensor, padding_mask: Tensor | None) -> None:
        """Store the keys and values of `source` (S x K x C)."""
        source = source.contiguous()
        cache["keys"] = prepare_attention_input(self.split_heads(self.k_proj(source)))
        cache["values"] = prepare_attention_input(self.split_heads(self.v_proj(source)))
        cache["mask"] = build_padding_bias(cache["keys"], padding_mask)

    def _cache_step(self, cache: Cache, x: Tensor) -> None:
        """Append the keys and values of one decoder step, `x` (S x beams x C)."""
        projections = {"keys": self.k_proj(x), "values": self.v_proj(x)}
        entries = {name: self.split_heads(projection) for name, projection in projections.items()}
        if not cache:
            cache |= {name: prepare_attention_input(e[:, :, :0]) for name, e in entries.items()}
            cache |= {"mask": x.new_zeros(len(x), 0, dtype=torch.float32), "length": 0}
        span = slice(cache["length"], cache["length"] + x.size(1))
        if span.stop > cache["mask"].size(1):
            growth = x.size(1) + CACHE_GROWTH_STEPS * (self.shared_beam_size or 1)
            cache |= {name: F.pad(cache[name], (0, 0, 0, growth)) for name in entries}
            cache["mask"] = F.pad(cache["mask"], (0, growth), value=-torch.inf)
        for name, entry in entries.items():
            cache[name][:, :, span] = entry
        cache["mask"].view(len(x), x.size(1), -1)[:, :, span].diagonal(0, 1, 2).zero_()
        cache["length"] = span.stop
