"""The base class of the text and speech models, and their batching functions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, groupby
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cheatcode_fairseq.classifiers.attribution_layers import optimise_for_attribution
from cheatcode_fairseq.hardware.cpu_memory import configure_cpu_caches
from cheatcode_fairseq.hardware.precision import get_device_type, resolve_precision


class Encoder(nn.Module):
    """A pretrained `model` on the default device, and the `precision` to pass to autocast."""

    def __init__(self, model: Any, precision: str) -> None:
        super().__init__()
        configure_cpu_caches()
        self.device = get_device_type()
        self.model = model.to(self.device).eval()
        self.precision = resolve_precision(precision, self.device)

    def freeze_weights(self, for_attribution: bool = False) -> None:
        """Disable gradients of the weights, and cast them once instead of in each forward pass."""
        self.requires_grad_(False)
        if for_attribution:
            optimise_for_attribution(self, bf16_backward=self.precision == "bf16")
            self.precision = "fp32"  # the forward pass must not use autocast
        elif self.precision == "bf16":
            # `create_autocast` requires the first parameter to be in fp32.
            first_parameter = next(self.parameters())
            for module in self.modules():
                if type(module) in (nn.Linear, nn.Conv1d) and module.weight is not first_parameter:
                    module.to(torch.bfloat16)


@contextmanager
def disable_tf32_convolutions() -> Iterator[None]:
    """Compute fp32 convolutions in full precision. By default cuDNN rounds their inputs."""
    cudnn: Any = torch.backends.cudnn
    previous, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision = previous


def pad_batch(
    sequences: Sequence[Tensor], padding_value: int = 0, length_multiple: int = 1
) -> tuple[Tensor, Tensor]:
    """Return the right-padded `sequences`, and a B x T mask that is false at the padding."""
    first, lengths = sequences[0], torch.tensor(list(map(len, sequences)))
    max_length = length_multiple * ceil(int(lengths.max()) / length_multiple)
    longest = first.new_empty(max_length, *first.shape[1:])
    padded = pad_sequence([*sequences, longest], batch_first=True, padding_value=padding_value)
    token_mask = torch.arange(max_length) < lengths[:, None]
    return padded[:-1], token_mask.to(first.device, non_blocking=True)


def compute_masked_mean(states: Tensor, token_mask: Tensor | None) -> Tensor:
    """Return the B x H mean of B x T x H `states` over the positions where `token_mask` is true."""
    if token_mask is None:
        return states.float().mean(1)
    return (states.float() * token_mask[..., None]).sum(1) / token_mask.sum(1, keepdim=True)


def batch_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[tuple[int, ...]]:
    """Yield batches of indices with equal `lengths`: up to `max_tokens` each, or one sequence."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    for length, indices in groupby(order, key=lengths.__getitem__):
        yield from batched(indices, max(1, max_tokens // length))
