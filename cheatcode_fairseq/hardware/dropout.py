"""Dropout from 16 random bits per element. torch's CPU kernel draws a double for each."""

import torch
from torch import Tensor, nn


def can_use_fast_dropout(x: Tensor, rate: float) -> bool:
    return x.is_cpu and 0 < rate < 0.99


def apply_fast_dropout(x: Tensor, rate: float) -> Tensor:
    random_words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    random_values = random_words.view(torch.int16)[: x.numel()].view(x.shape)
    # Viewed as uint8, because converting from bool is slow.
    keep_mask = random_values.ge(round(rate * 2**16) - 2**15).view(torch.uint8)
    return x * keep_mask.to(x.dtype) * (1 / (1 - rate))


class FastDropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and can_use_fast_dropout(x, self.p):
            return apply_fast_dropout(x, self.p)
        return super().forward(x)
