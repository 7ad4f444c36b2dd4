"""A Hugging Face model behind the `TrainableHostModel` protocol."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import GenerationConfig

from cheatcode_fairseq.backends.huggingface.adapter_hooks import AdapterHooks
from cheatcode_fairseq.backends.huggingface.greedy_search import search_greedily
from cheatcode_fairseq.backends.huggingface.shared_prefix import split_shared_prefix
from cheatcode_fairseq.backends.huggingface.tokenizer import HuggingFaceTokenizer
from cheatcode_fairseq.codes.adapter import CodeAdapter, CodeState
from cheatcode_fairseq.codes.code_encoder import CheatCode
from cheatcode_fairseq.hardware.cpu_memory import configure_cpu_caches
from cheatcode_fairseq.hardware.precision import create_autocast
from cheatcode_fairseq.ladders.protocols import Batch
from cheatcode_fairseq.ladders.training_state import get_trained_tensors, save_tensors

LORA_RANK = 32
MAX_LAUNCH_BOUND_PARAMETERS = 1_000_000_000


class HuggingFaceHost:
    """An encoder-decoder or decoder-only model. It stays in evaluation mode, without dropout."""

    def __init__(
        self,
        model: Any,
        tokenizer: HuggingFaceTokenizer,
        generation_settings: dict[str, Any],
        precision: str,
    ) -> None:
        configure_cpu_caches()
        self.model, self.tokenizer, self.precision = (
            model.requires_grad_(False),
            tokenizer,
            precision,
        )
        # `generate` fills unset options from this attribute, so the original must not remain.
        model.generation_config = GenerationConfig(**generation_settings)
        self.device: torch.device = model.device
        self._decoder_prefix = torch.tensor(tokenizer.decoder_prefix, device=self.device).long()
        self.adapter: CodeAdapter | None = None
        self._trainable_module: nn.Module = model

    @property
    def is_launch_bound(self) -> bool:
        return (
            self.device.type == "cuda"
            and all(parameter.device == self.device for parameter in self.model.parameters())
            and self.model.num_parameters() < MAX_LAUNCH_BOUND_PARAMETERS
        )

    def attach_adapter(self, adapter: CodeAdapter) -> None:
        self.adapter = adapter
        modules = {
            "encoder": adapter.encoder,
            "expander": adapter.expander,
            "attentions": nn.ModuleList(adapter.attentions),
            "scorer": adapter.scorer or nn.Identity(),
        }
        self._trainable_module = nn.ModuleDict(modules).to(self.device).eval()

    def unfreeze_weights(self, method: str) -> None:
        """Make all weights trainable if `method` is `full`, or add fp32 LoRA weights."""
        if method == "full":
            self.model.requires_grad_(True)
            for module in self.model.modules():
                if "Sinusoidal" in type(module).__name__:
                    module.requires_grad_(False)
            return
        config = LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules="all-linear")
        inject_adapter_in_model(config, self.model).eval()
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def get_trainable_module(self) -> nn.Module:
        return self._trainable_module

    def save_weights(self, path: Path) -> None:
        save_tensors(get_trained_tensors(self._trainable_module), path)

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        return self.tokenizer.check_lengths(source_length, target_length)

    def compute_logits(
        self, batch: Batch, code: CheatCode | None, contributions: Tensor | None = None
    ) -> Tensor:
        previous_ids, step_count = batch.target_ids[:, :-1], batch.target_ids.size(1)
        if self.tokenizer.is_encoder_decoder:
            inputs: dict[str, Any] = {
                "input_ids": batch.source_ids,
                "attention_mask": batch.source_mask,
                "decoder_input_ids": torch.cat(
                    [self._decoder_prefix.expand(len(previous_ids), -1), previous_ids], 1
                ),
            }
        else:
            cache = None
            if self.device.type == "cpu":  # finding the prefix would synchronise with a GPU
                with create_autocast(self.precision, self.model):
                    batch, cache = split_shared_prefix(self.model, batch)
            cached_length = cache.get_seq_length() if cache else 0
            mask = torch.cat([batch.source_mask, batch.target_mask[:, :-1]], dim=1)
            inputs = {
                "input_ids": torch.cat([batch.source_ids, previous_ids], dim=1),
                "attention_mask": F.pad(mask, (cached_length, 0), value=True),
                "position_ids": (cached_length + mask.cumsum(1) - 1).clamp(min=0),
                "logits_to_keep": step_count,
                **({"cache": cache} if cache else {}),
            }
        with self._read_code(batch, code, contributions):
            logits = self.model(**inputs, use_cache="cache" in inputs).logits
        return logits[:, -step_count:].to(self.device)

    @torch.no_grad()
    def generate_tokens(
        self, batch: Batch, code: CheatCode | None, beam_size: int, max_length: int
    ) -> list[tuple[list[int], bool]]:
        prefix_length = self._get_prefix_length(batch)
        if self.tokenizer.max_positions:
            max_length = min(max_length, self.tokenizer.max_positions - prefix_length)
        with self._read_code(batch, code) as state:
            rows = self._search(batch, state, beam_size, prefix_length + max_length)
        end_ids, hypotheses = self.model.generation_config.eos_token_id, []
        for ids in (row[prefix_length:] for row in rows):
            length = next((i for i, token in enumerate(ids) if token in end_ids), len(ids))
            hypotheses.append((ids[:length], length >= max_length - 1))
        return hypotheses

    def is_search_result(self, bits: Sequence[float], beam_size: int, max_length: int) -> bool:
        """A greedy search takes any token of probability above 1/2.

        In a beam search, a target of probability p > 1/2 leads at every step, and all other
        hypotheses have at most 1 - p. It wins if length normalisation cannot close that gap.
        """
        if beam_size == 1:
            return max(bits) < 1
        if (total_bits := sum(bits) + 1e-3) >= 1:
            return False
        penalty = self.model.generation_config.length_penalty
        max_advantage = (max_length + 1) / len(bits)
        rival_bits = -math.log2(1 - 2**-total_bits)
        return penalty in (None, 1) and total_bits * max_advantage < rival_bits

    def _get_prefix_length(self, batch: Batch) -> int:
        return len(self.tokenizer.decoder_prefix) or batch.source_ids.size(1)

    @contextmanager
    def _read_code(
        self, batch: Batch, code: CheatCode | None, contributions: Tensor | None = None
    ) -> Iterator[CodeState | None]:
        """Run the model under autocast and, if there is a code, with the adapter's hooks."""
        with ExitStack() as stack:
            stack.enter_context(create_autocast(self.precision, self.model))
            state = None
            if self.adapter and code:
                state = self.adapter.create_state(code)
                hooks = AdapterHooks(
                    self.adapter, state, self._get_prefix_length(batch), contributions
                )
                stack.enter_context(hooks.register_hooks(self.model))
            yield state

    def _search(
        self, batch: Batch, state: CodeState | None, beam_size: int, max_length: int
    ) -> list[list[int]]:
        """Run `generate`, and reorder the adapter's state whenever the cache is."""

        def reorder_state(indices: Tensor) -> None:
            if self.adapter and state:
                self.adapter.reorder_state(state, indices.to(self.device), beam_size)

        def reorder_cache(cache: Any, indices: Tensor) -> Any:
            reorder_state(indices)
            # A sentence's beams have the same source, so cross-attention needs no reordering.
            getattr(cache, "self_attention_cache", cache).reorder_cache(indices)
            return cache

        if beam_size == 1 and self.device.type == "cpu":  # a GPU gains little from fewer rows
            prefix_length = self._get_prefix_length(batch)
            return search_greedily(self.model, batch, prefix_length, max_length, reorder_state)
        reorder_state(torch.arange(len(batch.source_ids)).repeat_interleave(beam_size))
        self.model._reorder_cache = reorder_cache  # `generate` calls this if it exists
        try:
            return self.model.generate(
                input_ids=batch.source_ids,
                attention_mask=batch.source_mask.long(),
                num_beams=beam_size,
                max_length=max_length,
            ).tolist()
        finally:
            del self.model._reorder_cache
