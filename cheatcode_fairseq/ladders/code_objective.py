"""The training objective of a cheat code: which rung each sentence gets, and its loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from cheatcode_fairseq.codes.code_encoder import CodeEncoder
from cheatcode_fairseq.hardware.cross_entropy import SmoothedLoss


class RungAssignment(NamedTuple):
    """One entry for each sentence of a batch."""

    rung_indices: Tensor
    has_code: Tensor
    # Whether it has a per-token code. Label smoothing would stop that from identifying a token.
    is_exact: Tensor

    def sample_noise_rates(self, mean_rate: float) -> tuple[Tensor, Tensor]:
        """Return the word noise rates for the source and for the target.

        A fixed code's target gets none: the code would spend its few floats on the noise.
        """
        rates = 2 * mean_rate * torch.rand(len(self.has_code), device=self.has_code.device)
        return rates * self.has_code, rates * self.is_exact


def assign_rungs(
    encoder: CodeEncoder,
    sentence_count: int,
    generator: torch.Generator | None = None,
    rung_name: str | None = None,
) -> RungAssignment:
    """Sample a rung for each sentence, or give all of them the rung `rung_name`."""
    rung_indices = encoder.sample_rungs(sentence_count, generator)
    if rung_name:
        rung_indices = encoder.repeat_rung_index(rung_name, sentence_count)
    has_code = encoder.sizes[rung_indices].gt(0)
    return RungAssignment(rung_indices, has_code, has_code & encoder.per_token[rung_indices])


def compute_loss(
    logits: Tensor, target_ids: Tensor, target_mask: Tensor, smoothing: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and NLL of `logits` (B x T x V), given each sentence's smoothing."""
    token_smoothing = smoothing[:, None].expand_as(target_ids).flatten()
    return SmoothedLoss.apply(
        logits.flatten(0, 1), target_ids.flatten(), token_smoothing, target_mask.flatten()
    )
