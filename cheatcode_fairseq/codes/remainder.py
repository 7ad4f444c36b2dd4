"""The remainder: the part of a code that the tokens generated so far do not account for.

A fixed code is the sum of its tokens' contributions. The decoder computes the contributions of its
own output with the same GRU, so the remainder adds no information to the code and that output.
For a per-token code, the remainder is the current step's row.

Shapes: B rows, T decoder steps, C the host model's width, V the vocabulary, and N the floats of
the widest fixed code and the widest per-token code, concatenated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cheatcode_fairseq.codes.code_encoder import SUM_SCALE, WORD_GAIN

# These set how quickly each part learns.
GATE_GAIN, READ_GAIN, SCORE_GAIN = 0.25, 4.0, 0.1


class Remainder(NamedTuple):
    fixed_code: Tensor  # B x 1 x N
    values: Tensor  # B x T x N
    dimension_mask: Tensor  # B x (T or 1) x N: the gate for the floats of the row's rung, or 0
    per_token: Tensor  # B x 1 x 1


class RemainderReader(nn.Module):
    """Shows a decoder layer how the remainder differs from the one that the layer predicts."""

    def __init__(self, host_dim: int, code_width: int) -> None:
        super().__init__()
        self.gates = build_zero_linear(host_dim, 3 * code_width)
        self.up = build_zero_linear(code_width, host_dim)

    def forward(self, x: Tensor, remainder: Remainder) -> Tensor:
        """Map T x B x C to T x B x C."""
        code, values, dimension_mask = (part.transpose(0, 1) for part in remainder[:3])
        code_gate, value_gate, predicted = (GATE_GAIN * self.gates(x)).chunk(3, dim=2)
        error = dimension_mask * (code_gate * code + values + value_gate * values - predicted)
        return self.up((READ_GAIN * error).type_as(x))


class RemainderScorer(nn.Module):
    """Raises the logits of the tokens whose own vectors are close to the remainder.

    The bonus is a Gaussian log-density, whose centre and precision the decoder sets at each step.
    """

    # Of a per-token code's log precision. It limits how much one float can say about a token.
    max_sharpness = 4.0

    def __init__(self, host_dim: int, code_width: int) -> None:
        super().__init__()
        self.gates = build_zero_linear(host_dim, code_width + 2)

    def compute_gates(self, x: Tensor, per_token: Tensor) -> Sequence[Tensor]:
        """Return the remainder's gain, the sharpness and the predicted remainder, in fp32."""
        return (SCORE_GAIN * self.gates(x).float()).tensor_split((1, 2), dim=2)

    def build_keys(self, word_vectors: Tensor, logits: Tensor) -> Tensor:
        """Return the `keys` argument of `forward` for the tokens' own vectors (V x N)."""
        word_vectors = WORD_GAIN * word_vectors
        keys = torch.cat([word_vectors, word_vectors.square()], dim=1)
        # Rounded scores suffice for training, but in a search they tie tokens with close vectors.
        return keys.type_as(logits) if self.training else keys.float()

    def forward(self, logits: Tensor, x: Tensor, remainder: Remainder, keys: Tensor) -> Tensor:
        """Return adjusted `logits` (B x T x V), given their features `x` (B x T x C)."""
        gain, sharpness, predicted = self.compute_gates(x, remainder.per_token)
        # A per-token code identifies its token, so its precision may grow exponentially. A fixed
        # code read that sharply would corrupt the rest of a line after one incorrect token.
        row_precision = remainder.per_token * sharpness.clamp(max=self.max_sharpness).expm1()
        precision = torch.where(remainder.per_token, row_precision, sharpness)
        centre = (row_precision + gain) * SUM_SCALE * remainder.values - predicted
        mask = remainder.dimension_mask
        query = torch.cat([mask * centre, mask * precision * -0.5], dim=2)
        query, flat_logits = query.flatten(0, 1).type_as(keys), logits.flatten(0, 1).type_as(keys)
        if not self.training and keys.is_cpu:  # most rungs use few of the floats
            is_used = mask.flatten(0, 1).any(0).repeat(2)
            query, keys = query[:, is_used], keys[:, is_used]
        with torch.autocast(x.device.type, enabled=False):
            return torch.addmm(flat_logits, query, keys.T).view_as(logits)


def build_zero_linear(input_dim: int, output_dim: int) -> nn.Linear:
    """Return a zero-initialised layer, so that training starts from the baseline's function."""
    layer = nn.Linear(input_dim, output_dim)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
