"""Sizes the batches of decoding: by `decode.max_tokens`, or by memory on the fast GPU path.

A GPU takes about as long for a step on thousands of rows as on a hundred.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from cheatcode_fairseq.core.batching import batch_by_tokens
from cheatcode_fairseq.hardware.precision import is_fast_gpu_enabled
from cheatcode_fairseq.ladders.protocols import HostModel

MAX_LOGIT_COUNTS = {"cpu": 1 << 25, "cuda": 1 << 27}  # in a batch of `max_tokens`, by device type
GPU_MEMORY_FRACTION, MAX_GPU_BYTES = 0.25, 16 << 30
MAX_GPU_LINE_COUNT = 8192  # with their beams, below the limit of CUDA's attention kernels
BYTES_PER_LOGIT = 16  # a logit, its copies in fp32 and its log-probability
# A Transformer with P parameters caches about P ** (2/3) / 12 floats for each token.
STATE_EXPONENT, STATE_BYTES = 2 / 3, 4 / 12
BATCH_COST = 1 << 40  # of a full batch, so that a line's cost is an integer


class LineSize(NamedTuple):
    token_count: int  # what `max_tokens` counts
    logit_row_count: int  # vectors of logits in memory at once
    state_count: int  # tokens whose activations are in memory at once


class BatchSizer:
    """Splits lines into batches, and makes them smaller from the first out-of-memory error on."""

    def __init__(self, max_tokens: int, vocabulary_size: int) -> None:
        self.max_tokens, self.vocabulary_size = max_tokens, vocabulary_size
        self.max_cost = BATCH_COST

    def map_batches[Result](
        self,
        function: Callable[[list[int]], Sequence[Result]],
        order: Sequence[int],
        sizes: Sequence[LineSize],
        host: HostModel,
    ) -> Iterator[tuple[int, Result]]:
        """Yield each index of `order` with its result. `function` gives those of a batch."""
        costs = [max(1, int(BATCH_COST * f)) for f in self._compute_fractions(sizes, host)]
        while order:
            indices = next(batch_by_tokens(order, costs, self.max_cost))
            try:
                results = function(indices)
            except torch.OutOfMemoryError:
                if len(indices) == 1:
                    raise
                self.max_cost = len(indices) * max(costs[i] for i in indices) // 2
                continue
            yield from zip(indices, results, strict=True)
            order = order[len(indices) :]

    def _compute_fractions(self, sizes: Sequence[LineSize], host: HostModel) -> Iterator[float]:
        """Yield the fraction of a full batch that each line takes."""
        budget = measure_gpu_budget(host.device)
        parameter_count = sum(weight.numel() for weight in host.model.parameters())
        state_bytes = STATE_BYTES * parameter_count**STATE_EXPONENT
        for size in sizes:
            token_fraction = size.token_count / self.max_tokens
            logit_count = size.logit_row_count * self.vocabulary_size
            if budget is None:
                yield max(token_fraction, logit_count / MAX_LOGIT_COUNTS[host.device.type])
            else:
                state_fraction = min(token_fraction, size.state_count * state_bytes / budget)
                logit_fraction = logit_count * BYTES_PER_LOGIT / budget
                yield max(state_fraction + logit_fraction, 1 / MAX_GPU_LINE_COUNT)


def measure_gpu_budget(device: torch.device) -> float | None:
    """Return a batch's bytes on the fast GPU path. Total memory, unlike free, is repeatable."""
    if device.type != "cuda" or not is_fast_gpu_enabled():
        return None
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    return min(GPU_MEMORY_FRACTION * total_bytes, MAX_GPU_BYTES)
