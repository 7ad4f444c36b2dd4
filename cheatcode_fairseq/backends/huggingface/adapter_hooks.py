"""Builds a `CodeAdapter` for a frozen model, and runs it from forward hooks.

Nothing here depends on the model's family. Shapes: B rows, T positions, C the model's width.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cheatcode_fairseq.codes.adapter import CodeAdapter, CodeState
from cheatcode_fairseq.codes.architectures import ADAPTER_CLASSES
from cheatcode_fairseq.codes.code_attention import CodeAttention
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import DEFAULT_ENCODER, CodeRung, EncoderName

# These bound the adapter's size, whatever the host's.
MAX_ADAPTED_LAYERS, MAX_EMBED_DIM, MAX_GRU_SIZE, HEAD_COUNT = 6, 512, 256, 8
# Hidden states have any scale, so the adapter reads them normalised and writes relative to it.
RESIDUAL_SCALE = 0.25


class FrozenEmbedding(nn.Module):
    """The host's token embeddings at unit norm. They are neither trained nor saved."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = embedding.weight.shape
        self.embed = partial(F.embedding, weight=embedding.weight.detach())

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.embed(tokens.to(self.embed.keywords["weight"].device))
        return F.normalize(vectors.float(), dim=-1).to(tokens.device)


def build_adapter(
    model: Any, rungs: Sequence[CodeRung], encoder_name: EncoderName = DEFAULT_ENCODER
) -> CodeAdapter:
    """Return an untrained adapter, with which `model` computes what it does without one."""
    host_dim = model.config.get_text_config(decoder=True).hidden_size
    embed_dim = min(MAX_EMBED_DIM, max(1, host_dim // HEAD_COUNT) * HEAD_COUNT)
    embedding = FrozenEmbedding(model.get_decoder().get_input_embeddings())
    adapter_class = ADAPTER_CLASSES[encoder_name]
    remainder_width = adapter_class.compute_remainder_width(rungs)
    return adapter_class(
        adapter_class.encoder_class(embedding, min(MAX_GRU_SIZE, embed_dim), rungs),
        adapter_class.expander_class(embed_dim, rungs),
        [
            CodeAttention(host_dim, embed_dim, HEAD_COUNT, remainder_width)
            for _ in select_adapted_layers(model)
        ],
        adapter_class.build_scorer(model.get_output_embeddings().in_features, rungs),
    )


def select_adapted_layers(model: Any) -> list[nn.Module]:
    """Return evenly spaced decoder layers that end with the last one.

    A deep model's lower half gets none, which spares it the backward pass.
    """
    stacks = (m for m in model.get_decoder().children() if isinstance(m, nn.ModuleList))
    layers = [layer for layer in max(stacks, key=len, default=()) if _find_attentions(layer)]
    if not layers:
        raise CheatcodeError(
            f"Cheat codes need attention layers, and {type(model).__name__} has none. Omit --train "
            "and --valid to run only the fine-tuning ladder."
        )
    stride = max(1, len(layers) // 2 // MAX_ADAPTED_LAYERS)
    return layers[::-stride][:MAX_ADAPTED_LAYERS][::-1]


class AdapterHooks:
    """Applies one batch's code at the target positions of successive forward passes."""

    def __init__(
        self,
        adapter: CodeAdapter,
        state: CodeState,
        prefix_length: int,
        contributions: Tensor | None,
    ) -> None:
        """The decoder reads `prefix_length` tokens before the first token of the target."""
        self.adapter, self.state, self.device = adapter, state, state.per_token.device
        # The last token of the prefix predicts the target's first, and is the start symbol.
        self.positions_to_skip = prefix_length - 1
        self.contributions = contributions
        self._step_count = 0  # how many of the current pass's last positions read the code
        self._hidden = torch.empty(0)

    @contextmanager
    def register_hooks(self, model: Any) -> Iterator[None]:
        with ExitStack() as handles:
            add = handles.enter_context
            add(model.register_forward_pre_hook(self._start_pass, with_kwargs=True))
            for layer_index, layer in enumerate(select_adapted_layers(model)):
                add(layer.register_forward_pre_hook(self._record_input, with_kwargs=True))
                # The last is cross-attention, or a decoder-only layer's self-attention.
                *earlier_attentions, last_attention = _find_attentions(layer)
                for attention in earlier_attentions:
                    add(attention.register_forward_hook(self._accumulate_output))
                add(last_attention.register_forward_hook(partial(self._add_residual, layer_index)))
            output_layer = model.get_output_embeddings()
            add(output_layer.register_forward_pre_hook(self._record_input, with_kwargs=True))
            add(model.register_forward_hook(self._adjust_logits))
            yield

    def _start_pass(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        ids = kwargs["decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"]
        skipped_count = min(self.positions_to_skip, ids.size(1))
        self.positions_to_skip -= skipped_count
        self._step_count = ids.size(1) - skipped_count
        if self._step_count:
            previous_ids = ids[:, skipped_count:].to(self.device)
            self.adapter.update_state(self.state, previous_ids, self.contributions)

    def _record_input(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self._hidden = self._select_steps(args[0] if args else kwargs["hidden_states"])

    def _accumulate_output(self, module: nn.Module, args: Any, output: tuple[Any, ...]) -> None:
        self._hidden = self._hidden + self._select_steps(output[0])

    def _add_residual(
        self, layer_index: int, module: nn.Module, args: Any, output: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        if not self._step_count:
            return output
        self._accumulate_output(module, args, output)
        scale = _compute_rms(self._hidden)
        residual = self.adapter.compute_residual(layer_index, self._hidden / scale, self.state)
        skipped_count = output[0].size(1) - self._step_count
        residual = F.pad(RESIDUAL_SCALE * scale * residual, (0, 0, skipped_count, 0))
        return (output[0] + residual.to(output[0]), *output[1:])

    def _adjust_logits(self, model: Any, args: Any, output: Any) -> None:
        if self._step_count:
            logits = output.logits[:, -self._step_count :].to(self.device)
            hidden = self._hidden / _compute_rms(self._hidden)
            output.logits = self.adapter.adjust_logits(logits, hidden, self.state)

    def _select_steps(self, x: Tensor) -> Tensor:
        return x[:, x.size(1) - self._step_count :].to(self.device, torch.float32)


def _find_attentions(layer: nn.Module) -> list[nn.Module]:
    """Return the innermost attention modules, whose outputs the layer adds to its hidden state."""

    def is_attention(module: nn.Module) -> bool:
        return type(module).__name__.endswith("Attention")

    return [
        module
        for module in layer.modules()
        if is_attention(module) and sum(map(is_attention, module.modules())) == 1
    ]


def _compute_rms(x: Tensor) -> Tensor:
    return (x.square().mean(-1, keepdim=True) + 1e-12).sqrt()
