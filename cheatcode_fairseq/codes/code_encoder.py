"""The cheat code: a GRU reads the target, and a linear bottleneck keeps a few floats of it.

Shapes: B sentences, T target tokens, N the widest code, H the GRU's hidden size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cheatcode_fairseq.core.rungs import CodeRung, select_rung
from cheatcode_fairseq.hardware.precision import apply_linear_fp32

# The fraction of training sentences for each kind of rung, keyed by (per_token, size > 0).
# Fixed codes are by far the slowest to learn.
KIND_FRACTIONS = {
    (False, False): 0.06,
    (False, True): 0.76,
    (True, False): 0.02,
    (True, True): 0.16,
}
# A code starts as mostly its tokens' own vectors. These are stored scaled down, so that Adam's
# fixed-size steps move them quickly. SUM_SCALE brings a fixed code to about unit scale.
STATE_GAIN, WORD_GAIN, SUM_SCALE = 0.3, 16.0, 8.0
HALF_WEIGHT_POSITION = 8
CODE_RANGE = 2.0  # outside the model, a code's floats lie in [-2, 2], as in the paper
PEAK_DECAY, PEAK_HEADROOM = 0.999, 1.25


class CheatCode(NamedTuple):
    """Everything that passes the bottleneck. A fixed code has one row; others, one per token."""

    values: Tensor  # B x (T or 1) x N, zero beyond a sentence's size and row count
    row_counts: Tensor  # B
    rung_indices: Tensor  # B, into the model's rungs


class CodeEncoder(nn.Module):
    """Maps target tokens to a cheat code. No sentence's code depends on the rest of its batch."""

    sizes: Tensor
    per_token: Tensor
    peaks: Tensor

    def __init__(
        self, embed_tokens: nn.Module, hidden_size: int, rungs: Sequence[CodeRung]
    ) -> None:
        """`embed_tokens` has the interface of `nn.Embedding`, and vectors of about unit norm."""
        super().__init__()
        vocabulary_size, embed_dim = embed_tokens.num_embeddings, embed_tokens.embedding_dim
        assert isinstance(vocabulary_size, int) and isinstance(embed_dim, int)
        self.rungs = tuple(rungs)
        self.rung_probabilities = _compute_rung_probabilities(rungs)
        self.embed_scale = embed_dim**0.5
        self.embed_tokens = embed_tokens
        self.gru = nn.GRU(embed_dim, hidden_size, batch_first=True)
        self.widths = compute_mode_widths(rungs)
        self.width = max(self.widths)
        # One bottleneck per mode, because the modes order their information differently.
        self.bottleneck = nn.ModuleDict(
            {get_mode_name(r): nn.Linear(hidden_size, self.widths[r.per_token]) for r in rungs}
        )
        for layer in self.bottleneck.values():
            nn.init.normal_(layer.get_parameter("weight"), std=hidden_size**-0.5)
        # Each token type's own vector: the fixed-code part, then the per-token part.
        self.words = nn.Parameter(torch.randn(vocabulary_size, sum(self.widths)) / WORD_GAIN)
        # Each float's largest magnitude in recent training, for fixed and for per-token codes.
        self.register_buffer("peaks", torch.full((2, self.width), CODE_RANGE))
        self.register_buffer("sizes", torch.tensor([r.size for r in rungs]), persistent=False)
        self.register_buffer(
            "per_token", torch.tensor([r.per_token for r in rungs]), persistent=False
        )

    def sample_rungs(self, sentence_count: int, generator: torch.Generator | None = None) -> Tensor:
        """Return a random rung index for each sentence. Training on these makes the codes nest."""
        indices = torch.multinomial(
            self.rung_probabilities, sentence_count, replacement=True, generator=generator
        )
        return indices.to(self.sizes.device)

    def repeat_rung_index(self, rung: CodeRung | str | None, sentence_count: int) -> Tensor:
        """Return the index of `rung`, by default the top one, once for each sentence."""
        selected = select_rung(None if rung is None else str(rung), self.rungs)
        return self.sizes.new_full((sentence_count,), self.rungs.index(selected))

    def forward(
        self, tokens: Tensor, token_mask: Tensor, rung: CodeRung | Tensor | None = None
    ) -> tuple[CheatCode, Tensor | None]:
        """Encode right-padded `tokens` (B x T) at one rung, or at a rung index per sentence.

        Also returns the tokens' contributions to a fixed code, if the model has fixed codes.
        """
        rung_indices = (
            rung if isinstance(rung, Tensor) else self.repeat_rung_index(rung, len(tokens))
        )
        sizes, per_token = self.sizes[rung_indices], self.per_token[rung_indices]
        row_counts = torch.where(per_token, token_mask.sum(1), 1)

        contributions, rows = self._encode_modes(tokens, token_mask.unsqueeze(-1))
        values = torch.zeros((), device=tokens.device)
        if contributions is not None:
            values = self._pad_and_track_peaks(0, contributions.sum(1, keepdim=True))
        if rows is not None:
            rows = self._pad_and_track_peaks(1, rows)
            values = torch.where(per_token.view(-1, 1, 1), rows, values)

        # Only fp32 passes the bottleneck. Terms in fp64 keep that precision for their gradients.
        rounded = values.detach().float()
        if self.training:
            values = rounded + (values - values.detach())
        else:  # reading these sizes synchronises with a GPU
            values = rounded[:, : int(row_counts.max()), : int(sizes.max())]
        row_mask = build_length_mask(row_counts, values.size(1)).unsqueeze(2)
        dimension_mask = build_length_mask(sizes, values.size(2)).unsqueeze(1)
        values = torch.where(row_mask & dimension_mask, values, 0.0)
        return CheatCode(values, row_counts, rung_indices), contributions

    def compute_gru_states(self, tokens: Tensor, initial_state: Tensor | None = None) -> Tensor:
        """Return the GRU's states (B x T x H), continuing from `initial_state` (B x 1 x H)."""
        embeddings = self.embed_scale * self.embed_tokens(tokens)
        if initial_state is not None:
            initial_state = initial_state.transpose(0, 1).type_as(embeddings).contiguous()
        # Under bf16 autocast cuDNN's GRU would run in fp16, where unscaled gradients overflow.
        with torch.autocast("cuda", enabled=False):
            return self.gru(embeddings, initial_state)[0]

    def compute_contributions(self, tokens: Tensor, states: Tensor, start: int = 0) -> Tensor:
        """Return what each token, from position `start`, adds to a fixed code (B x T x N)."""
        weights = compute_position_weights(range(start, start + tokens.size(1)), tokens.device)
        return weights * self._apply_bottleneck(False, tokens, states) / SUM_SCALE

    def compute_scale(self, rung: CodeRung) -> Tensor:
        """Return the divisors that kept the rung's floats within `CODE_RANGE` in training."""
        peaks = self.peaks[int(rung.per_token), : rung.size].float().clamp(min=1e-3)
        return PEAK_HEADROOM * peaks / CODE_RANGE

    def _encode_modes(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return a fixed code's terms and a per-token code's rows, each if the model has it."""
        states, (has_fixed, has_rows) = self.compute_gru_states(tokens), self.widths
        return (
            self._compute_fixed_terms(tokens, states, mask) if has_fixed else None,
            self._apply_bottleneck(True, tokens, states) * mask if has_rows else None,
        )

    def _compute_fixed_terms(self, tokens: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        """Return the terms whose sum over the tokens is the fixed code (B x T x N)."""
        return self.compute_contributions(tokens, states) * mask

    def _apply_bottleneck(self, per_token: bool, tokens: Tensor, states: Tensor) -> Tensor:
        """Return a linear function of the GRU state, plus the token's own vector, in fp32."""
        layer = self.bottleneck["per_token" if per_token else "fixed"]
        word_vectors = F.embedding(tokens, self.words).split(self.widths, dim=2)[per_token]
        # Layer norm gives codes unit scale. Batch norm would not: batches are sorted by length,
        # so their statistics differ from those used at test time.
        projected = apply_linear_fp32(layer, F.layer_norm(states.float(), states.shape[-1:]))
        return STATE_GAIN * projected + WORD_GAIN * word_vectors.float()

    def _pad_and_track_peaks(self, mode_index: int, values: Tensor) -> Tensor:
        """Pad `values` to the widest code. In training, also update `peaks[mode_index]`."""
        values = F.pad(values, (0, self.width - values.size(2)))
        if self.training:
            peak = values.detach().abs().amax((0, 1)).nan_to_num(0, 0)
            self.peaks[mode_index] = torch.maximum(PEAK_DECAY * self.peaks[mode_index], peak)
        return values


def compute_position_weights(positions: range, device: torch.device) -> Tensor:
    """Return each position's weight in a fixed code (T x 1).

    Early tokens weigh more, because they are decoded against the noise of all later ones.
    """
    position = torch.arange(positions.start, positions.stop, device=device).unsqueeze(1)
    return HALF_WEIGHT_POSITION / (HALF_WEIGHT_POSITION + position)


def compute_mode_widths(rungs: Sequence[CodeRung]) -> list[int]:
    """Return the size of the widest fixed code and of the widest per-token code."""
    return [max((r.size for r in rungs if r.per_token == m), default=0) for m in (False, True)]


def get_mode_name(rung: CodeRung) -> str:
    """Return the `ModuleDict` key of the layers that serve `rung`."""
    return "per_token" if rung.per_token else "fixed"


def build_length_mask(counts: Tensor, length: int) -> Tensor:
    """Return a boolean B x `length` mask, true at indices below `counts[row]`."""
    return torch.arange(length, device=counts.device) < counts.unsqueeze(1)


def _compute_rung_probabilities(rungs: Sequence[CodeRung]) -> Tensor:
    """Favour large fixed codes, which alone train the last floats, and small per-token codes."""
    weights = torch.tensor([max(r.size, 1) ** (-0.5 if r.per_token else 0.75) for r in rungs])
    kinds = [(rung.per_token, rung.size > 0) for rung in rungs]
    same_kind = torch.tensor([[kind == other for other in kinds] for kind in kinds])
    fractions = torch.tensor([KIND_FRACTIONS[kind] for kind in kinds])
    return fractions * weights / (same_kind * weights).sum(1)
