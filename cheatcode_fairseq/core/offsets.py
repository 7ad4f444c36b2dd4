"""Maps character offsets between two versions of a line."""

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel


def map_spans(spans: NDArray[np.intp], old: str, new: str) -> NDArray[np.intp]:
    """Map N x 2 start and end offsets in `old` to `new`.

    A span is extended to include the characters that replaced its own.
    """
    if old == new:
        return spans
    # For each character of `old`, and for its end: the start and end of its counterpart in `new`.
    starts, ends = np.full((2, len(old) + 1), len(new))
    old_end = new_end = 0
    for block in Indel.opcodes(old, new).as_matching_blocks():  # the last block is empty
        starts[old_end : block.a], ends[old_end : block.a] = new_end, block.b
        old_end, new_end = block.a + block.size, block.b + block.size
        starts[block.a : old_end] = np.arange(block.b, new_end)
        ends[block.a : old_end] = starts[block.a : old_end] + 1
    new_starts = starts[spans[:, 0]]
    new_ends = np.where(spans[:, 1] > spans[:, 0], ends[spans[:, 1] - 1], new_starts)
    return np.stack([new_starts, new_ends], 1)
