"""A greedy `generate` that stops computing the rows that have ended.

`generate` runs every row until the last has ended, and one output that repeats itself doubles that.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from cheatcode_fairseq.ladders.protocols import Batch

MAX_ENDED_FRACTION = 0.2  # of the rows; removing them copies the cache


class _PauseWhenRowsEnd(StoppingCriteria):
    def __init__(self, end_ids: Tensor, prefix_length: int) -> None:
        self.end_ids, self.prefix_length = end_ids, prefix_length

    def find_ended_rows(self, sequences: Tensor) -> Tensor:
        return torch.isin(sequences[:, self.prefix_length :], self.end_ids).any(1)

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        has_ended = self.find_ended_rows(input_ids)
        return has_ended.float().mean().ge(MAX_ENDED_FRACTION).expand_as(has_ended)


def search_greedily(
    model: Any,
    batch: Batch,
    prefix_length: int,
    max_length: int,
    select_rows: Callable[[Tensor], None],
) -> list[list[int]]:
    """Return the rows of `model.generate`, and call `select_rows` whenever some are removed."""
    mask, is_encoder_decoder = batch.source_mask.long(), model.config.is_encoder_decoder
    pause = _PauseWhenRowsEnd(mask.new_tensor(model.generation_config.eos_token_id), prefix_length)
    inputs: dict[str, Any] = {"input_ids": batch.source_ids}
    if is_encoder_decoder:
        encoded = model.get_encoder()(**inputs, attention_mask=mask)[0]
        inputs = {"encoder_outputs": BaseModelOutput(encoded)}
    row_indices = torch.arange(len(mask), device=mask.device)
    rows: dict[int, list[int]] = {}
    while True:
        output = model.generate(
            **inputs,
            attention_mask=mask,
            max_length=max_length,
            stopping_criteria=StoppingCriteriaList([pause]),
            return_dict_in_generate=True,
        )
        sequences, cache = output.sequences, output.cache
        rows |= dict(zip(row_indices.tolist(), sequences.tolist(), strict=True))
        kept = pause.find_ended_rows(sequences).logical_not().nonzero()[:, 0]
        if not len(kept) or sequences.size(1) >= max_length:
            return [rows[index] for index in range(len(rows))]
        select_rows(kept)
        row_indices, sequences, mask = row_indices[kept], sequences[kept], mask[kept]
        if is_encoder_decoder:
            encoded = encoded[kept]
            inputs = {"encoder_outputs": BaseModelOutput(encoded), "decoder_input_ids": sequences}
            # Without this mask, `generate` would append the cached tokens to the cache again.
            inputs["decoder_attention_mask"] = torch.ones_like(sequences)
        else:
            mask = F.pad(mask, (0, sequences.size(1) - mask.size(1)), value=1)
            inputs = {"input_ids": sequences}
        if cache is not None:
            cache.reorder_cache(kept)
            inputs["cache"] = cache
