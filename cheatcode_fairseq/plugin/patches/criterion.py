"""fairseq's label-smoothed cross-entropy, without its fp32 copies of all the logits."""

from typing import Any

import torch
from fairseq.criterions import label_smoothed_cross_entropy as stock
from torch import Tensor

from cheatcode_fairseq.ladders.code_objective import compute_loss


# The class keeps the stock name, which fairseq compares when it resumes from a checkpoint.
class LabelSmoothedCrossEntropyCriterion(stock.LabelSmoothedCrossEntropyCriterion):
    """The plugin's `--criterion label_smoothed_cross_entropy`.

    It applies no smoothing to the rows where `sample["is_exact"]` is true.
    """

    def compute_loss(
        self, model: Any, net_output: tuple[Tensor, Any], sample: Any, reduce: bool = True
    ) -> tuple[Tensor, Tensor]:
        target = model.get_targets(sample, net_output)
        is_exact = sample.get("is_exact", target.new_zeros(len(target), dtype=torch.bool))
        is_unsupported = self.ignore_prefix_size or getattr(model.decoder, "adaptive_softmax", None)
        # An fp16 gradient must be scaled before it is stored, or its small entries underflow.
        if is_unsupported or not reduce or net_output[0].dtype == torch.float16:
            loss, nll = super().compute_loss(model, net_output, sample, reduce=False)
            is_exact = is_exact[:, None].expand_as(target)[:, self.ignore_prefix_size :].flatten()
            loss = torch.where(is_exact[:, None], nll, loss)
            return (loss.sum(), nll.sum()) if reduce else (loss, nll)
        return compute_loss(
            net_output[0], target, target.ne(self.padding_idx), self.eps * ~is_exact
        )
