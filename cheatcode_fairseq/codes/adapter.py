"""`CodeAdapter`: everything that a host model calls in order to decode with a cheat code.

Shapes: B rows (sentences, or their beams), S sentences, T decoder steps, M memory slots,
C the host model's width, V the vocabulary, H the GRU's hidden size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cheatcode_fairseq.codes.code_attention import CodeAttention, build_attention_bias
from cheatcode_fairseq.codes.code_encoder import (
    SUM_SCALE,
    CheatCode,
    CodeEncoder,
    build_length_mask,
    compute_mode_widths,
    compute_position_weights,
)
from cheatcode_fairseq.codes.code_expander import CodeExpander
from cheatcode_fairseq.codes.remainder import Remainder, RemainderScorer
from cheatcode_fairseq.core.rungs import CodeRung

ROW_FIELDS = (
    *("slot_counts", "per_token", "fixed_code", "token_codes", "dimension_mask"),
    *("rung_indices", "prefix_sum", "gru_state"),
)


@dataclass
class CodeState:
    """A batch's code in the form that a decoder reads, and how far it has been decoded."""

    keys_values: list[Tensor]  # for each adapted layer: 2 x S x heads x M x head width
    slot_counts: Tensor  # B
    per_token: Tensor  # B
    rung_indices: Tensor  # B
    fixed_code: Tensor  # B x 1 x the widest fixed code; zero for other rungs
    token_codes: Tensor  # B x tokens x the widest per-token code; zero for other rungs
    dimension_mask: Tensor  # B x 1 x both widths
    prefix_sum: Tensor  # like `fixed_code`: the contributions of the tokens decoded so far
    has_floats: bool  # whether any row needs a remainder
    has_fixed_code: bool  # whether any row needs `prefix_sum`
    gru_state: Tensor | None = None  # B x 1 x H
    step_count: int = 0
    scorer_keys: Tensor | None = None
    # For the steps of the last `update_state` call:
    attention_bias: Tensor | None = None
    remainder: Remainder | None = None

    def accumulate_terms(self, terms: Tensor, step_count: int) -> Tensor:
        """Add new tokens' `terms` to `prefix_sum`, and return its last `step_count` values."""
        sums = torch.cat([self.prefix_sum, terms], dim=1).cumsum(1)
        self.prefix_sum = sums[:, -1:]
        return sums[:, -step_count:]


@dataclass(frozen=True, eq=False)
class CodeAdapter:
    """Coordinates the code's modules. The host registers them, and so names their weights.

    For each forward pass, a host calls `update_state`, then `compute_residual` in each adapted
    layer, then `adjust_logits`. A beam search also calls `reorder_state` between passes.
    """

    encoder_class: ClassVar[type[CodeEncoder]] = CodeEncoder
    expander_class: ClassVar[type[CodeExpander]] = CodeExpander
    scorer_class: ClassVar[type[RemainderScorer]] = RemainderScorer

    encoder: CodeEncoder
    expander: CodeExpander
    attentions: Sequence[CodeAttention]
    scorer: RemainderScorer | None

    @staticmethod
    def compute_remainder_width(rungs: Sequence[CodeRung]) -> int:
        """Return the number of floats in the remainder, or 0 if the architecture has none."""
        return sum(compute_mode_widths(rungs))

    @classmethod
    def build_scorer(cls, host_dim: int, rungs: Sequence[CodeRung]) -> RemainderScorer | None:
        width = cls.compute_remainder_width(rungs)
        return cls.scorer_class(host_dim, width) if width else None

    def encode_target(
        self, ids: Tensor, mask: Tensor, rung_indices: CodeRung | Tensor | None = None
    ) -> tuple[CheatCode, Tensor | None]:
        """Return the code of `ids` (B x T), and contributions that `update_state` can reuse."""
        return self.encoder(ids, mask, rung_indices)

    def create_state(self, code: CheatCode) -> CodeState:
        """Return the state before the first decoder step, with one row per sentence."""
        encoder = self.encoder
        sizes, per_token = encoder.sizes[code.rung_indices], encoder.per_token[code.rung_indices]
        slots, slot_counts = self.expander(code, per_token)
        fixed_width, token_width = encoder.widths
        fixed_mask = build_length_mask(sizes * ~per_token, fixed_width).unsqueeze(1).float()
        token_mask = build_length_mask(sizes * per_token, token_width).unsqueeze(1).float()
        values = F.pad(code.values, (0, encoder.width - code.values.size(2)))
        fixed_code = fixed_mask * values[:, :1, :fixed_width]
        return CodeState(
            keys_values=[attention.project_slots(slots) for attention in self.attentions],
            slot_counts=slot_counts,
            per_token=per_token,
            rung_indices=code.rung_indices,
            fixed_code=fixed_code,
            token_codes=token_mask * values[..., :token_width].float(),
            dimension_mask=torch.cat([fixed_mask, token_mask], dim=2),
            prefix_sum=torch.zeros_like(fixed_code),
            # In training every weight takes part, as distributed training requires.
            has_floats=encoder.training or bool(sizes.any()),
            has_fixed_code=fixed_width > 0 and (encoder.training or bool(fixed_mask.any())),
        )

    def update_state(
        self, state: CodeState, previous_ids: Tensor, contributions: Tensor | None = None
    ) -> None:
        """Advance `state` by the decoder's new inputs (B x T). The very first is a start symbol.

        In training, the inputs are the whole encoded target, and `contributions` are its own.
        """
        steps = range(state.step_count, state.step_count + previous_ids.size(1))
        state.step_count = steps.stop
        _, _, head_count, max_slot_count, _ = state.keys_values[0].shape
        state.attention_bias = build_attention_bias(
            steps, state.slot_counts, state.per_token, max_slot_count, head_count
        )
        if not state.has_floats:
            return
        rows = state.token_codes[:, steps.start : steps.stop]
        rows = F.pad(rows, (0, 0, 0, len(steps) - rows.size(1)))
        fixed_width, mask = self.encoder.widths[0], state.dimension_mask
        fixed_remainder = rows.new_zeros(len(rows), len(steps), fixed_width)
        if state.has_fixed_code:
            fixed_remainder, gate = self._compute_fixed_remainder(
                state, previous_ids, steps, contributions
            )
            mask = mask * torch.where(state.per_token.view(-1, 1, 1), 1.0, gate)
        state.remainder = Remainder(
            F.pad(state.fixed_code.float(), (0, rows.size(2))),
            torch.cat([fixed_remainder, rows / SUM_SCALE], dim=2),
            mask,
            state.per_token.view(-1, 1, 1),
        )

    def compute_residual(self, layer_index: int, hidden: Tensor, state: CodeState) -> Tensor:
        """Return what the adapted layer `layer_index` adds to `hidden` (B x T x C)."""
        residual = self.attentions[layer_index](
            hidden.transpose(0, 1),
            state.keys_values[layer_index],
            state.attention_bias,
            state.remainder,
        )
        return residual.transpose(0, 1)

    def adjust_logits(self, logits: Tensor, hidden: Tensor, state: CodeState) -> Tensor:
        """Return `logits` (B x T x V) with the remainder's bonus, given their features."""
        if state.remainder is None or self.scorer is None:
            return logits
        if state.scorer_keys is None:
            state.scorer_keys = self.scorer.build_keys(self.encoder.words, logits)
        return self.scorer(logits, hidden, state.remainder, state.scorer_keys)

    def reorder_state(self, state: CodeState, indices: Tensor, beam_size: int = 1) -> None:
        """Select the rows `indices` of `state`, in place.

        With `beam_size` above 1, each run of that many indices must belong to one sentence, and
        sentences must stay in order. Their beams then share one copy of the keys and values.
        """
        sentence_count = state.keys_values[0].size(1)
        if beam_size == 1 or len(indices) // beam_size != sentence_count:
            sentences = indices[::beam_size] // (len(state.per_token) // sentence_count)
            state.keys_values = [part.index_select(1, sentences) for part in state.keys_values]
        for name in ROW_FIELDS:
            if (rows := getattr(state, name)) is not None:
                setattr(state, name, rows.index_select(0, indices))

    def _compute_fixed_remainder(
        self, state: CodeState, previous_ids: Tensor, steps: range, contributions: Tensor | None
    ) -> tuple[Tensor, Tensor | float]:
        """Return the remainder at each of `steps` (B x T x N), and its weight (B x T x 1)."""
        tokens = previous_ids[:, 1:] if steps.start == 0 else previous_ids
        if not tokens.size(1):
            contributions = state.prefix_sum
        elif contributions is None:
            gru_states = self.encoder.compute_gru_states(tokens, state.gru_state)
            state.gru_state = gru_states[:, -1:]
            start = max(steps.start - 1, 0)
            contributions = self.encoder.compute_contributions(tokens, gru_states, start)
        prefix_sums = state.accumulate_terms(contributions[:, : tokens.size(1)], len(steps))
        weights = compute_position_weights(steps, tokens.device)
        return (state.fixed_code - prefix_sums) / weights, 1.0
