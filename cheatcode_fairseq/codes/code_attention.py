"""How a decoder layer reads a cheat code: an attention block over the code's memory slots.

Shapes: B rows (sentences, or their beams), S sentences, T decoder steps, M memory slots,
C the host model's width, D the adapter's width.
"""

from functools import cache

import torch
from torch import Tensor, nn

from cheatcode_fairseq.codes.code_encoder import build_length_mask
from cheatcode_fairseq.codes.remainder import Remainder, RemainderReader, build_zero_linear
from cheatcode_fairseq.hardware.attention import compute_attention, prepare_attention_input

# Each head's focus in a per-token code, in rotation: (offset from the step, penalty per token).
HEAD_FOCUS = ((0, 4.0), (1, 4.0), (0, 1.0), (2, 0.25))


class CodeAttention(nn.Module):
    """Attention over the code's slots, plus a reader of its remainder. It starts at zero."""

    def __init__(
        self, host_dim: int, embed_dim: int, head_count: int, remainder_width: int
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.layer_norm = nn.LayerNorm(host_dim)
        self.query = nn.Linear(host_dim, embed_dim)
        self.key_value = nn.Linear(embed_dim, 2 * embed_dim)
        self.out = build_zero_linear(embed_dim, host_dim)
        if remainder_width:
            self.reader = RemainderReader(host_dim, remainder_width)

    def project_slots(self, slots: Tensor) -> Tensor:
        """Return the keys and values of `slots` (S x M x D), as 2 x S x heads x M x D/heads."""
        keys_values = self.key_value(slots).unflatten(2, (2, self.head_count, -1))
        return prepare_attention_input(keys_values.permute(2, 0, 3, 1, 4))

    def forward(
        self, x: Tensor, keys_values: Tensor, bias: Tensor, remainder: Remainder | None
    ) -> Tensor:
        """Map T x B x C to T x B x C. In a search, a sentence's beams share `keys_values`."""
        keys, values = keys_values.unbind()
        x, beam_size = self.layer_norm(x), x.size(1) // len(keys)
        # Beams are folded into the step dimension, which has size 1 in a search.
        query = self.query(x).view(len(x), len(keys), beam_size, self.head_count, -1)
        query = query.permute(1, 3, 0, 2, 4).flatten(2, 3)  # S x heads x T*beams x D/heads
        output = compute_attention(query, keys, values, bias[::beam_size])
        output = output.unflatten(2, (len(x), beam_size)).permute(2, 0, 3, 1, 4)
        output = self.out(output.reshape(*x.shape[:2], -1))
        return output if remainder is None else output + self.reader(x, remainder)


def build_attention_bias(
    steps: range, slot_counts: Tensor, per_token: Tensor, max_slot_count: int, head_count: int
) -> Tensor:
    """Return a B x heads x T x M bias that hides padding and aligns per-token codes to `steps`."""
    device = slot_counts.device
    offset, penalty = _get_head_focus(head_count, device)
    step = torch.arange(steps.start, steps.stop, device=device).unsqueeze(1)
    distance = (torch.arange(max_slot_count, device=device) - step - offset).abs()
    bias = -penalty * distance * per_token.view(-1, 1, 1, 1)
    slot_mask = build_length_mask(slot_counts, max_slot_count)
    return bias.masked_fill(~slot_mask[:, None, None], -torch.inf)


@cache
def _get_head_focus(head_count: int, device: torch.device) -> Tensor:
    """Return offsets and penalties as 2 x heads x 1 x 1. Cached, since an upload synchronises."""
    focus = [HEAD_FOCUS[head % len(HEAD_FOCUS)] for head in range(head_count)]
    return torch.tensor(focus, device=device).T[..., None, None]
