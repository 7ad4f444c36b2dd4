"""The code architecture of Pal and Heafield (2022): a GRU, a linear bottleneck and attention.

It has no word vectors, position weights, position-aligned heads or remainder.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cheatcode_fairseq.codes.adapter import CodeAdapter, CodeState
from cheatcode_fairseq.codes.code_attention import build_attention_bias
from cheatcode_fairseq.codes.code_encoder import CodeEncoder
from cheatcode_fairseq.codes.code_expander import CodeExpander
from cheatcode_fairseq.core.rungs import CodeRung
from cheatcode_fairseq.hardware.precision import apply_linear_fp32


class PaperEncoder(CodeEncoder):
    """A per-token code is a linear layer on each GRU state; a fixed code, on their mean."""

    def __init__(
        self, embed_tokens: nn.Module, hidden_size: int, rungs: Sequence[CodeRung]
    ) -> None:
        super().__init__(embed_tokens, hidden_size, rungs)
        del self.words

    def _compute_fixed_terms(self, tokens: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        return self._apply_bottleneck(False, tokens, states) * mask / mask.sum(1, keepdim=True)

    def _apply_bottleneck(self, per_token: bool, tokens: Tensor, states: Tensor) -> Tensor:
        return apply_linear_fp32(self.bottleneck["per_token" if per_token else "fixed"], states)


class PaperExpander(CodeExpander):
    """One linear layer maps each row of a code to one memory slot."""

    fixed_slot_count = 1

    def __init__(self, embed_dim: int, rungs: Sequence[CodeRung]) -> None:
        super().__init__(embed_dim, rungs)
        del self.out, self.embed_rung
        self.layer_norm = nn.Identity()

    def _expand_rows(self, mode: str, rows: Tensor, rung_indices: Tensor) -> Tensor:
        layer = self.up[mode]
        return apply_linear_fp32(layer, rows).type_as(layer.get_parameter("weight"))


class PaperAdapter(CodeAdapter):
    """The decoder reads the code through plain attention alone."""

    encoder_class, expander_class = PaperEncoder, PaperExpander

    @staticmethod
    def compute_remainder_width(rungs: Sequence[CodeRung]) -> int:
        return 0

    def update_state(
        self, state: CodeState, previous_ids: Tensor, contributions: Tensor | None = None
    ) -> None:
        state.step_count += previous_ids.size(1)
        is_aligned = torch.zeros_like(state.per_token)
        max_slot_count = state.keys_values[0].size(3)
        state.attention_bias = build_attention_bias(
            range(1), state.slot_counts, is_aligned, max_slot_count, 1
        )
