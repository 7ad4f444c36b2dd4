"""fairseq models and dictionaries behind the protocols of `ladders`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cheatcode_fairseq.backends.fairseq.search import is_provably_best, search_best_hypotheses
from cheatcode_fairseq.backends.fairseq.source_cache import SourceCache
from cheatcode_fairseq.backends.fairseq.vocabulary import Vocabulary
from cheatcode_fairseq.codes.adapter import CodeAdapter
from cheatcode_fairseq.codes.code_encoder import CheatCode
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.hardware.precision import create_autocast, get_device_type
from cheatcode_fairseq.ladders.protocols import Batch
from cheatcode_fairseq.plugin.checkpoints import (
    find_vocabulary_mismatches,
    parse_transformer_config,
    read_checkpoint,
)
from cheatcode_fairseq.plugin.patches.beam_search import is_supported_model, use_fast_search
from cheatcode_fairseq.plugin.translation_task import CheatTranslationConfig, CheatTranslationTask


class FairseqHost:
    """A checkpoint that searches as `fairseq-generate` does, but for the rule in `search`."""

    def __init__(
        self,
        checkpoint: Path,
        vocabulary: Vocabulary,
        precision: str,
        previous: "FairseqHost | None" = None,
    ) -> None:
        """Load `checkpoint`. If `previous` has the same architecture, overwrite its model."""
        state = read_checkpoint(checkpoint)
        parse_transformer_config(state, checkpoint)
        dictionaries = (vocabulary.source.dictionary, vocabulary.target.dictionary)
        if problems := find_vocabulary_mismatches(state, *map(len, dictionaries)):
            raise CheatcodeError(
                f"{checkpoint} does not match the dictionaries: {problems[0]}. "
                "Pass the dictionary from its fairseq-preprocess run."
            )
        task_config = CheatTranslationConfig(
            precision=precision, amp=False, decoder_start_token=vocabulary.decoder_start_token
        )
        self.task = CheatTranslationTask(task_config, *dictionaries)
        self.prefix_ids = vocabulary.target.prefix_ids  # a language tag, which is forced
        self.architecture = str(state["cfg"].model)
        self.model: Any
        if previous and previous.architecture == self.architecture:
            self.model = previous.model
        else:
            self.model = self.task.build_model(state["cfg"].model, from_checkpoint=True)
            self.model.to(get_device_type()).make_generation_fast_(need_attn=False)
        self.model.load_state_dict(state["model"], model_cfg=state["cfg"].model)
        self.adapter: CodeAdapter | None = getattr(self.model.decoder, "adapter", None)
        self.vocabulary = replace(vocabulary, max_lengths=self.model.max_positions())
        self.source_cache = SourceCache(self.model.encoder)
        self.device = torch.device(get_device_type())
        self.uses_stock_search = bool(self.prefix_ids) or not is_supported_model(self.model)

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        return self.vocabulary.check_lengths(source_length, target_length)

    def compute_logits(self, batch: Batch, code: CheatCode | None) -> Tensor:
        dictionary = self.task.target_dictionary
        previous_ids = batch.target_ids.roll(1, dims=1).where(batch.target_mask, dictionary.pad())
        previous_ids[:, 0] = self.task.start_token_id
        with create_autocast(self.task.precision, self.model):
            logits = self.model.decoder(previous_ids, self._encode_inputs(batch, code, True))[0]
        for position, token_id in enumerate(self.prefix_ids):  # a forced token costs 0 bits
            logits[:, position] = -torch.inf
            logits[:, position, token_id] = 0
        return logits

    def generate_tokens(
        self, batch: Batch, code: CheatCode | None, beam_size: int, max_length: int
    ) -> list[tuple[list[int], bool]]:
        arguments = Namespace(beam=beam_size, max_len_b=max_length)
        generator = self.task.build_generator([self.model], arguments)
        limits = batch.target_mask.sum(1).clamp(max=generator.max_len - 1)
        if self.uses_stock_search:
            prefix = batch.source_ids.new_tensor([self.prefix_ids] * len(limits))
            net_input = {"src_tokens": batch.source_ids, "src_lengths": batch.source_mask.sum(1)}
            sample = {"net_input": net_input | ({"cheat_code": code} if code else {})}
            beams = self.task.inference_step(
                generator, [self.model], sample, prefix if self.prefix_ids else None
            )
            hypotheses = [best["tokens"][:-1].tolist() for best, *_ in beams]
        else:
            with (
                use_fast_search(generator) as fast_generator,
                create_autocast(self.task.precision, self.model),
            ):
                hypotheses = search_best_hypotheses(
                    fast_generator,
                    self._encode_inputs(batch, code, False),
                    self.task.start_token_id,
                    limits,
                )
        pairs = zip(hypotheses, limits.tolist(), strict=True)
        return [(ids, len(ids) >= limit) for ids, limit in pairs]

    def is_search_result(self, bits: Sequence[float], beam_size: int, max_length: int) -> bool:
        """No score proves what the stock search returns, since it may stop before any target."""
        max_length = min(max_length, self.model.max_decoder_positions() - 1)
        return not self.uses_stock_search and is_provably_best(bits, beam_size, max_length)

    def _encode_inputs(self, batch: Batch, code: CheatCode | None, store: bool) -> dict[str, Any]:
        """Only teacher forcing stores encodings. It precedes each search, in the same batches."""
        sources = self.source_cache.encode_sources(batch.source_ids, batch.source_mask, store=store)
        return sources | {"cheat_code": list(code)} if code else sources


@dataclass(frozen=True)
class FairseqLoader:
    """Loads the checkpoints of a study."""

    vocabulary_directory: Path
    precision: str
    decodes_in_workers = True

    def load_tokenizer(self) -> Vocabulary:
        return Vocabulary.load_directory(self.vocabulary_directory)

    def load_host(
        self, checkpoint: Path, tokenizer: Vocabulary, previous: FairseqHost | None
    ) -> FairseqHost:
        return FairseqHost(checkpoint, tokenizer, self.precision, previous)
