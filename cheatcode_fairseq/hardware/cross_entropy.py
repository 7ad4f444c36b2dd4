"""Label-smoothed cross-entropy that makes no fp32 copy of all the logits."""

from typing import Any

import torch
from torch import Tensor

CPU_BLOCK_SIZE = 1 << 18  # logits per block: few enough for their fp32 copy to stay in the cache


def split_row_blocks(logits: Tensor) -> list[slice]:
    """Split the rows of `logits` (tokens x vocabulary) into the fastest blocks for their device."""
    token_count, vocabulary_size = logits.shape
    row_count = max(2, CPU_BLOCK_SIZE // vocabulary_size) if logits.is_cpu else token_count
    return [slice(start, start + row_count) for start in range(0, token_count, row_count)]


class SmoothedLoss(torch.autograd.Function):
    """Summed loss and NLL of logits (tokens x vocabulary), with the gradient in the same pass.

    `target`, `smoothing` and the boolean `token_mask` have one entry per token.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, smoothing: Tensor, token_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        token_count, vocabulary_size = logits.shape
        uniform_weight = smoothing / (vocabulary_size - 1)  # of every token type, as in fairseq
        target_weight = 1 - smoothing - uniform_weight  # added for the target token
        nll, uniform_loss = torch.empty(2, token_count, device=logits.device)
        gradient = torch.empty_like(logits) if ctx.needs_input_grad[0] else None
        for block in split_row_blocks(logits):
            target_ids = target[block, None]
            lprobs = logits[block].log_softmax(1, dtype=torch.float32)
            nll[block] = -lprobs.gather(1, target_ids)[:, 0]
            uniform_loss[block] = -lprobs.sum(1)
            if gradient is not None:
                difference = lprobs.exp_().sub_(uniform_weight[block, None])
                gradient[block] = difference.scatter_add_(
                    1, target_ids, -target_weight[block, None]
                )
        ctx.save_for_backward(gradient, token_mask)
        # `where`, because boolean indexing would synchronise with a GPU.
        total_nll = nll.where(token_mask, 0).sum()
        ctx.mark_non_differentiable(total_nll)
        loss = target_weight * nll + uniform_weight * uniform_loss
        return loss.where(token_mask, 0).sum(), total_nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        gradient, token_mask = ctx.saved_tensors
        return gradient.mul_((scale * token_mask).type_as(gradient)[:, None]), None, None, None
