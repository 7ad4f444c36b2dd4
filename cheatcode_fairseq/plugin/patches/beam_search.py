"""fairseq's beam search, without the computation that cannot change its result.

Shapes: R rows (sentences x beams), V the vocabulary, K the shortlist.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModelBase
from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from cheatcode_fairseq.hardware.cross_entropy import split_row_blocks
from cheatcode_fairseq.plugin.patches.beam_attention import BeamAttention
from cheatcode_fairseq.plugin.patches.cpu_kernels import retains_dropout

GENERATOR_SETTINGS = (
    *("beam_size", "max_len_a", "max_len_b", "max_len", "min_len", "normalize_scores"),
    *("len_penalty", "unk_penalty", "temperature", "match_source_len", "eos"),
)


class ShortlistSearch(BeamSearch):
    """Searches the special symbols and the vocabulary blocks that can contain a candidate.

    The search is exact: a row's n best tokens lie in the n blocks with the highest maxima.
    """

    def __init__(self, dictionary: Dictionary, vocabulary_size: int, beam_size: int) -> None:
        """`--post-process` adds words to `dictionary`, so its length is not `vocabulary_size`."""
        super().__init__(dictionary)
        candidate_count = 2 * beam_size
        self.block_size = 16 * math.ceil(math.sqrt(vocabulary_size / candidate_count) / 16)
        self.block_count = (vocabulary_size - dictionary.nspecial) // self.block_size
        self.start = dictionary.nspecial
        self.end = self.start + self.block_count * self.block_size
        self.selected_count = min(candidate_count, self.block_count)
        skipped_count = self.block_count - self.selected_count
        self.shortlist_size = vocabulary_size - skipped_count * self.block_size

    def select_candidates(self, logits: Tensor, repeat_count: int) -> Tensor:
        """Return each row's K log-probabilities `repeat_count` times, special symbols first."""
        row_count, all_ids = len(logits), torch.arange(logits.size(1), device=logits.device)
        maxima = logits.new_empty(row_count, self.block_count, dtype=torch.float32)
        normaliser = maxima.new_empty(row_count, 1)
        for rows in split_row_blocks(logits):
            scores = logits[rows].float()
            shape = (self.block_count, self.block_size)
            torch.amax(scores[:, self.start : self.end].unflatten(1, shape), 2, out=maxima[rows])
            # Equal to logsumexp, but in one fused kernel.
            torch.sub(scores[:, :1], scores.log_softmax(1)[:, :1], out=normaliser[rows])
        best_blocks = maxima.topk(self.selected_count, sorted=False).indices.unsqueeze(2)
        block_ids = self.start + self.block_size * best_blocks + all_ids[: self.block_size]
        other_ids = torch.cat([all_ids[: self.start], all_ids[self.end :]]).expand(row_count, -1)
        token_ids = torch.cat([other_ids, block_ids.flatten(1)], dim=1)
        lprobs = logits.gather(1, token_ids) - normaliser
        if repeat_count > 1:
            token_ids, lprobs = (x.repeat_interleave(repeat_count, 0) for x in (token_ids, lprobs))
        self.token_ids = token_ids
        return lprobs

    def step(self, step: int, lprobs: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
        scores, shortlist_indices, beam_indices = super().step(step, lprobs, *args)
        indices = beam_indices * self.shortlist_size + shortlist_indices
        return scores, self.token_ids.view(len(lprobs), -1).gather(1, indices), beam_indices


class SharedSourceEnsemble(EnsembleModel):
    """Computes the source keys and the first decoder step once for all beams of a sentence."""

    def __init__(
        self, models: Sequence[TransformerModelBase], search: ShortlistSearch, beam_size: int
    ) -> None:
        super().__init__(models)
        self.search, self.beam_size = search, beam_size
        self.repeat_count = beam_size  # search rows per decoder row in the latest step
        # fairseq would walk through all modules again at every step.
        self.stateful_modules = [
            [m for m in model.decoder.modules() if hasattr(m, "reorder_incremental_state")]
            for model in models
        ]

    def reorder_encoder_out(self, encoder_outs: Any, new_order: Tensor) -> Any:
        return encoder_outs

    def reorder_incremental_state(self, states: Any, new_order: Tensor) -> None:
        order = new_order // self.repeat_count
        for modules, state in zip(self.stateful_modules, states, strict=True):
            for module in modules:
                module.reorder_incremental_state(state, order)

    def forward_decoder(
        self, tokens: Tensor, sources: Any, states: Any, temperature: float = 1.0
    ) -> tuple[Tensor, None]:
        self.repeat_count = self.beam_size if tokens.size(1) == 1 else 1
        tokens, decoder = tokens[:: self.repeat_count], self.single_model.decoder
        if len(self.models) > 1 or temperature != 1 or decoder.adaptive_softmax:
            logits, _ = super().forward_decoder(tokens, sources, states, temperature)
        else:  # `select_candidates` normalises raw logits faster
            logits = decoder(tokens, encoder_out=sources[0], incremental_state=states[0])[0][:, -1]
        return self.search.select_candidates(logits, self.repeat_count), None


@contextmanager
def use_fast_search(generator: Any) -> Iterator[Any]:
    """Yield an equivalent shortlist generator if `generator` uses unmodified `BeamSearch`.

    Otherwise yield `generator`.
    """
    if not _is_supported_generator(generator):
        yield generator
        return
    models, beam_size = list(generator.model.models), generator.beam_size
    search = ShortlistSearch(generator.tgt_dict, generator.vocab_size, beam_size)
    fast_generator = SequenceGenerator(
        SharedSourceEnsemble(models, search, beam_size),
        generator.tgt_dict,
        search_strategy=search,
        **{name: getattr(generator, name) for name in GENERATOR_SETTINGS},
    )
    fast_generator.vocab_size = search.shortlist_size
    attentions = [attention for model in models for attention in _list_attentions(model)]
    try:
        for attention in attentions:
            attention.shared_beam_size = beam_size
        yield fast_generator
    finally:
        for attention in attentions:
            attention.shared_beam_size = None  # the model may resume training


def _list_attentions(model: TransformerModelBase) -> list[Any]:
    layers = model.decoder.layers
    return [attention for layer in layers for attention in (layer.self_attn, layer.encoder_attn)]


def _is_supported_generator(generator: Any) -> bool:
    return (
        type(generator) is SequenceGenerator
        and type(generator.search) is BeamSearch
        and generator.lm_model is None
        and generator.repeat_ngram_blocker is None
        and getattr(generator, "token_indices_to_suppress", None) is None
        and all(map(is_supported_model, generator.model.models))
    )


def is_supported_model(model: Any) -> bool:
    """Return whether `model` is a deterministic Transformer that returns no attention weights."""
    return (
        isinstance(model, TransformerModelBase)
        and not model.cfg.cross_self_attention
        and not retains_dropout(model)
        and not any(layer.need_attn for layer in model.decoder.layers)
        and all(isinstance(attention, BeamAttention) for attention in _list_attentions(model))
    )
