"""Random token replacement, which keeps a code informative on memorised sentences.

A model that has seen a small corpus many times predicts it from the source alone, and then learns
little from its code. Replacing tokens at random restores information for the code to carry.
"""

import torch
from torch import Tensor


def replace_random_words(tokens: Tensor, word_mask: Tensor, rates: Tensor) -> Tensor:
    """Replace the tokens (B x T) under `word_mask`, at each sentence's rate (B).

    Replacements are uniform over the batch's distinct words, so that rare words are trained too.
    """
    candidates = tokens[word_mask].unique()
    if not len(candidates):
        return tokens
    replacements = candidates[torch.randint_like(tokens, len(candidates))]
    is_replaced = word_mask & (torch.rand(tokens.shape, device=tokens.device) < rates.unsqueeze(1))
    return torch.where(is_replaced, replacements, tokens)
