"""fairseq's beam search for the best hypothesis alone, with a length limit for each sentence.

It differs from `fairseq-generate` in one rule. fairseq stops at `beam_size` finished hypotheses,
however poor, and may so abandon one that has most of the probability. This search completes that
one. All bookkeeping is in tensors, so the host's work per step does not grow with the batch.

Shapes: S unfinished sentences, N the beam size, K the shortlist, L the longest length limit.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

MAJORITY_LPROB = math.log(0.5)
# Removing finished sentences copies the caches, so it waits until they are this fraction.
MIN_FINISHED_FRACTIONS = {"cpu": 0.1, "cuda": 0.5}
ROUNDING_BITS = 1e-3  # teacher forcing and a search round differently


@torch.no_grad()
def search_best_hypotheses(
    generator: SequenceGenerator, encoder_out: dict[str, Any], start_id: int, limits: Tensor
) -> list[list[int]]:
    """Return each sentence's best tokens: at most `limits[i]` of them, without the end token.

    `generator` is a shortlist generator from `use_fast_search`, with fairseq's default scoring.
    """
    model, beam_size, end_id = generator.model, generator.beam_size, generator.eos
    states: list[dict[str, Any]] = [{}]
    sentence_count, max_length = len(limits), int(limits.max())
    tokens = limits.new_full((sentence_count * beam_size, 1), start_id)
    scores = torch.full((sentence_count, beam_size), -torch.inf, device=limits.device)
    scores[:, 0] = 0  # the beams are equal until the first step
    best_tokens = limits.new_full((sentence_count, max_length + 1), end_id)
    best_scores, finished_counts = scores.new_full(limits.shape, -torch.inf), limits * 0
    sentences = torch.arange(sentence_count, device=limits.device)
    for step in range(max_length + 1):
        lprobs, _ = model.forward_decoder(tokens, [encoder_out], states)
        lprobs = lprobs.nan_to_num_(-torch.inf, neginf=-torch.inf).view(*scores.shape, -1)
        lprobs += scores.unsqueeze(2)  # S x N x K
        lprobs[..., generator.pad] = -torch.inf
        end_scores = lprobs[..., end_id].clone() if step else torch.full_like(scores, -torch.inf)
        lprobs[..., end_id] = -torch.inf
        scores, candidates = lprobs.flatten(1).topk(beam_size)
        scores.masked_fill_(limits.le(step).unsqueeze(1), -torch.inf)

        # A hypothesis finishes if its end token is among the N best candidates.
        top_scores, top_indices = torch.cat([end_scores, scores], 1).topk(beam_size)
        finished_counts += (top_indices.lt(beam_size) & top_scores.isfinite()).sum(1)
        end_score, end_beams = end_scores.max(1)
        mean_score = end_score / (step + 1)
        is_best = end_score.ge(top_scores[:, -1]) & mean_score.gt(best_scores)
        best_scores = torch.where(is_best, mean_score, best_scores)
        first_rows = torch.arange(0, len(tokens), beam_size, device=limits.device)
        best_tokens[sentences, :step] = torch.where(
            is_best.unsqueeze(1), tokens[first_rows + end_beams, 1:], best_tokens[sentences, :step]
        )

        # Scores only fall, so a hypothesis can at best keep its score up to the length limit.
        can_win = (scores[:, 0] / (limits + 1)).gt(best_scores)
        is_active = can_win & (finished_counts.lt(beam_size) | scores[:, 0].gt(MAJORITY_LPROB))
        if not (active_count := int(is_active.sum())):
            break
        scores.masked_fill_(~is_active.unsqueeze(1), -torch.inf)
        rows = first_rows.unsqueeze(1) + candidates // lprobs.size(2)
        next_ids = generator.search.token_ids.view(len(scores), -1).gather(1, candidates)
        if 1 - active_count / len(scores) >= MIN_FINISHED_FRACTIONS[limits.device.type]:
            active = is_active.nonzero()[:, 0]
            rows, next_ids, scores, best_scores, finished_counts, limits, sentences = (
                tensor[active]
                for tensor in (
                    *(rows, next_ids, scores, best_scores),
                    *(finished_counts, limits, sentences),
                )
            )
        model.reorder_incremental_state(states, rows.flatten())
        tokens = torch.cat([tokens[rows.flatten()], next_ids.view(-1, 1)], 1)
    return [ids[: ids.index(end_id)] for ids in best_tokens.tolist()]


def is_provably_best(bits: Sequence[float], beam_size: int, max_length: int) -> bool:
    """Return whether `search_best_hypotheses` must return the target with these token costs.

    A target of probability above 1/2 leads at every step, so the search completes it. A rival
    leaves it at some token, with at most the probability that the token leaves over. The target
    wins if no rival can make up the difference by its length, which normalises the score.
    """
    if not 1 < len(bits) <= max_length + 1:  # the search never ends at its first step
        return False
    if beam_size == 1:
        return max(bits) + ROUNDING_BITS < 1
    if (total_bits := sum(bits) + ROUNDING_BITS) >= 1:
        return False
    rival_bits = min(
        prefix_bits - math.log2(1 - 2 ** -(token_bits + ROUNDING_BITS))
        for prefix_bits, token_bits in zip(accumulate(bits, initial=0), bits, strict=False)
    )
    return total_bits / len(bits) < rival_bits / (max_length + 1)
