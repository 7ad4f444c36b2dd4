"""Reuses a model's source encodings between its rungs, their scores and their controls.

Shapes: B sentences, S source tokens, C the model's width.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

MAX_CACHE_BYTES = 1 << 28


class SourceCache:
    """Valid while the encoder's weights are unchanged. A GPU encodes faster than it looks up."""

    def __init__(self, encoder: Any) -> None:
        self.encoder = encoder
        self._states: dict[tuple[int, ...], Tensor] = {}
        self._byte_count = 0

    def encode_sources(self, ids: Tensor, mask: Tensor, *, store: bool) -> dict[str, list[Tensor]]:
        """Return fairseq's `encoder_out` for the left-padded `ids` (B x S), without a code."""
        if not ids.is_cpu or not (store or self._states):
            return self._run_encoder(ids, mask)
        lengths = mask.sum(1).tolist()
        keys = [tuple(row[-n:]) for row, n in zip(ids.tolist(), lengths, strict=True)]
        states = {key: self._states[key] for key in keys if key in self._states}
        if rows := [row for row, key in enumerate(keys) if key not in states]:
            encoded = self._run_encoder(ids[rows], mask[rows])["encoder_out"][0]  # S x B x C
            new_states = {keys[row]: encoded[-lengths[row] :, i] for i, row in enumerate(rows)}
            states |= new_states
            if store and self._byte_count + encoded.nbytes <= MAX_CACHE_BYTES:
                self._states |= new_states
                self._byte_count += encoded.nbytes
        padded = pad_sequence([states[key] for key in keys], padding_side="left")
        return {"encoder_out": [padded], "encoder_padding_mask": [~mask]}

    @torch.no_grad()
    def _run_encoder(self, ids: Tensor, mask: Tensor) -> dict[str, list[Tensor]]:
        return self.encoder.forward_scriptable(ids, mask.sum(1))
