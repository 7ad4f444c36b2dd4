"""Fixed codes that are equally legible at every position, and harmless after an incorrect token.

A fixed code is the sum of its tokens' own vectors, with geometrically decaying weights. Every token
is then read against the same interference from later ones. An incorrect token leaves an error in
the remainder that grows at each step, and a gate that detects it returns the decoder to the source.

Shapes: B rows, T tokens or decoder steps, N the widest fixed code.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cheatcode_fairseq.codes.adapter import CodeAdapter, CodeState
from cheatcode_fairseq.codes.code_encoder import SUM_SCALE, WORD_GAIN, CodeEncoder
from cheatcode_fairseq.codes.remainder import RemainderScorer
from cheatcode_fairseq.core.rungs import CodeRung

# Each token's weight relative to the one before. An fp32 code then holds about 50 tokens.
DECAY = 0.75
# The gate starts half open at this multiple of an intact remainder's mean square.
INITIAL_THRESHOLD = 2.5
GATE_GAIN = 3.0  # its initial slope, and how quickly it learns
MAX_REMAINDER_RMS = 8.0
# In training, a token of the prefix is incorrect with probability ERROR_RATE / (floats + 2).
ERROR_RATE = 0.5
# With these, the scorer's offsets reach their useful values within a few dozen updates.
FIXED_OFFSET_GAIN, PER_TOKEN_OFFSET_GAIN = 25.0, 150.0


class GeometricEncoder(CodeEncoder):
    """Only per-token codes use the GRU, whose rounding errors would grow like incorrect tokens."""

    def __init__(
        self, embed_tokens: nn.Module, hidden_size: int, rungs: Sequence[CodeRung]
    ) -> None:
        super().__init__(embed_tokens, hidden_size, rungs)
        if "fixed" in self.bottleneck:
            del self.bottleneck["fixed"]
            self.gates = nn.Parameter(torch.zeros(len(rungs), 2))  # log threshold and log slope
        if not self.bottleneck:
            del self.gru, self.embed_tokens
        for parameter in self.bottleneck.parameters():
            nn.init.normal_(parameter, std=1e-3)  # a random GRU would blur the tokens' own vectors

    def compute_terms(self, tokens: Tensor, start: int = 0) -> Tensor:
        """Return what each token, from position `start`, adds to a fixed code (B x T x N)."""
        vectors = F.embedding(tokens, self.words)[..., : self.widths[0]].double()
        weights = compute_decay(range(start, start + tokens.size(1)), tokens.device)
        return vectors * (weights * WORD_GAIN / SUM_SCALE)

    def _encode_modes(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor | None, Tensor | None]:
        terms = self.compute_terms(tokens) * mask if self.widths[0] else None
        if not self.bottleneck:
            return terms, None
        return terms, self._apply_bottleneck(True, tokens, self.compute_gru_states(tokens)) * mask


class GeometricScorer(RemainderScorer):
    """Adds a learnt offset for each mode, so that codes work before the decoder has adapted."""

    max_sharpness = 5.0

    def __init__(self, host_dim: int, code_width: int) -> None:
        super().__init__(host_dim, code_width)
        self.offsets = nn.Parameter(torch.zeros(2))

    def compute_gates(self, x: Tensor, per_token: Tensor) -> Sequence[Tensor]:
        gain, sharpness, predicted = super().compute_gates(x, per_token)
        fixed_offset, per_token_offset = self.offsets.float()
        offset = torch.where(
            per_token, PER_TOKEN_OFFSET_GAIN * per_token_offset, FIXED_OFFSET_GAIN * fixed_offset
        )
        return gain + offset * ~per_token, sharpness + offset, predicted


class GeometricAdapter(CodeAdapter):
    """Subtracts the output's terms in fp64, and gates the remainder by its magnitude."""

    encoder_class, scorer_class = GeometricEncoder, GeometricScorer
    encoder: GeometricEncoder

    def _compute_fixed_remainder(
        self, state: CodeState, previous_ids: Tensor, steps: range, contributions: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        mask = state.dimension_mask[..., : self.encoder.widths[0]]
        float_counts = mask.sum(2, keepdim=True)
        tokens = previous_ids[:, 1:] if steps.start == 0 else previous_ids
        code, start = state.fixed_code, max(steps.start - 1, 0)
        if contributions is None:
            # Two lookups' gradients would cancel only after rounding, which the decay amplifies.
            code, terms = code.detach(), self.encoder.compute_terms(tokens, start).detach()
        else:
            terms = contributions[:, : tokens.size(1)]
        if self.encoder.training:
            error_rates = ERROR_RATE / (float_counts + 2)
            is_error = torch.rand(*tokens.shape, 1, device=tokens.device) < error_rates
            incorrect_terms = self.encoder.compute_terms(tokens.roll((1, 1), (0, 1)), start)
            terms = terms + is_error * (incorrect_terms - terms).detach()
        prefix_sums = state.accumulate_terms(terms, len(steps))
        remainder = mask * (code - prefix_sums) / compute_decay(steps, mask.device)

        mean_square = (SUM_SCALE * remainder.detach()).square().sum(2, keepdim=True)
        mean_square = mean_square / float_counts.clamp(min=1) + 1e-6
        remainder = remainder * (MAX_REMAINDER_RMS * mean_square.rsqrt()).clamp(max=1)
        gates = GATE_GAIN * F.embedding(state.rung_indices, self.encoder.gates).float()
        log_threshold, log_slope = gates.view(-1, 1, 2).split(1, dim=2)
        log_threshold = log_threshold + math.log(INITIAL_THRESHOLD / (1 - DECAY**2))
        excess = mean_square.log().float() - log_threshold
        return remainder.float(), torch.sigmoid(-GATE_GAIN * log_slope.exp() * excess)


def compute_decay(positions: range, device: torch.device) -> Tensor:
    """Return each position's weight in a fixed code (T x 1), in fp64."""
    position = torch.arange(positions.start, positions.stop, device=device, dtype=torch.float64)
    # The floor is far below fp32's resolution, and keeps the remainder's square finite.
    return (math.log(DECAY) * position).exp().clamp(min=1e-30).unsqueeze(1)
