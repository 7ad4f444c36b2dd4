"""The projection from the bottleneck back up to memory slots that a decoder can attend to.

Shapes: B sentences, T decoder steps, M memory slots, D the adapter's width.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cheatcode_fairseq.codes.code_encoder import CheatCode, compute_mode_widths, get_mode_name
from cheatcode_fairseq.core.rungs import CodeRung
from cheatcode_fairseq.hardware.precision import apply_linear_fp32


class CodeExpander(nn.Module):
    """Maps a cheat code to memory slots, which are a function of the code alone."""

    # Attention over a single key ignores its query, so a fixed code is expanded into several slots.
    fixed_slot_count = 8
    layer_norm: nn.Module

    def __init__(self, embed_dim: int, rungs: Sequence[CodeRung]) -> None:
        super().__init__()
        self.embed_dim = embed_dim
        self.width = max(compute_mode_widths(rungs))
        slot_counts = {get_mode_name(r): 1 if r.per_token else self.fixed_slot_count for r in rungs}
        self.up = nn.ModuleDict({mode: nn.Linear(self.width, embed_dim) for mode in slot_counts})
        self.out = nn.ModuleDict(
            {mode: nn.Linear(embed_dim, count * embed_dim) for mode, count in slot_counts.items()}
        )
        for layer in self.up.values():
            nn.init.normal_(layer.get_parameter("weight"), std=min(self.width, 4) ** -0.5)
        # Distinguishes a float that is zero from one that the rung truncates.
        self.embed_rung = nn.Embedding(len(rungs), embed_dim)
        nn.init.normal_(self.embed_rung.weight, std=0.5)
        self.layer_norm = nn.LayerNorm(embed_dim)

    def forward(self, code: CheatCode, per_token: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slots (B x M x D) and each sentence's slot count, given its mode (B)."""
        values = F.pad(code.values, (0, self.width - code.values.size(2)))
        max_slot_count = max(values.size(1), self.fixed_slot_count)
        slots = values.new_zeros(())
        # Both modes take part in every batch: distributed training needs all gradients.
        for mode, rows in (("fixed", values[:, :1]), ("per_token", values)):
            if mode in self.up:
                expanded = self._expand_rows(mode, rows, code.rung_indices)
                expanded = F.pad(expanded, (0, 0, 0, max_slot_count - expanded.size(1)))
                has_mode = per_token if mode == "per_token" else ~per_token
                slots = torch.where(has_mode.view(-1, 1, 1), expanded, slots)
        return self.layer_norm(slots), torch.where(
            per_token, code.row_counts, self.fixed_slot_count
        )

    def _expand_rows(self, mode: str, rows: Tensor, rung_indices: Tensor) -> Tensor:
        hidden = apply_linear_fp32(self.up[mode], rows)  # bf16 would round the code
        rung_embedding = self.embed_rung(rung_indices).unsqueeze(1)
        hidden = F.relu(hidden + rung_embedding).type_as(rung_embedding)
        return self.out[mode](hidden).view(len(rows), -1, self.embed_dim)
