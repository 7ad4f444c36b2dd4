"""Groups sentences into batches under a token budget."""

from collections.abc import Iterable, Iterator, Sequence


def batch_by_tokens(
    order: Iterable[int], lengths: Sequence[int], max_tokens: int
) -> Iterator[list[int]]:
    """Yield consecutive indices of `order` in batches of at most `max_tokens` after padding.

    A sentence that is longer than `max_tokens` forms a batch of its own.
    """
    batch: list[int] = []
    width = 0
    for index in order:
        if batch and max(width, lengths[index]) * (len(batch) + 1) > max_tokens:
            yield batch
            batch, width = [], 0
        batch.append(index)
        width = max(width, lengths[index])
    if batch:
        yield batch
