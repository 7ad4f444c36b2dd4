"""The fairseq decoder that hosts a `CodeAdapter`.

Shapes: B sentences or beams, T steps, S source tokens, C the model's width.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerConfig, TransformerDecoderBase
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from torch import Tensor, nn

from cheatcode_fairseq.codes.adapter import CodeAdapter
from cheatcode_fairseq.codes.architectures import ADAPTER_CLASSES
from cheatcode_fairseq.codes.code_attention import CodeAttention
from cheatcode_fairseq.codes.code_encoder import CheatCode, CodeEncoder
from cheatcode_fairseq.codes.code_expander import CodeExpander
from cheatcode_fairseq.core.rungs import list_code_rungs
from cheatcode_fairseq.plugin.patches.beam_attention import BeamAttention

EncoderOut = dict[str, list[Tensor]]
IncrementalState = dict[str, Any]


class SourceAndCode(NamedTuple):
    """Replaces the encoder's output tensor in the arguments of fairseq's decoder layers."""

    source: Tensor  # S x B x C
    compute_residual: Callable[[int, Tensor], Tensor]


class StackedAttention(BeamAttention):
    """Attends to the source, then to the code. The source's weights keep the baseline's names."""

    layer_index: int

    def __init__(
        self, embed_dim: int, head_count: int, remainder_width: int, **kwargs: Any
    ) -> None:
        super().__init__(embed_dim, head_count, encoder_decoder_attention=True, **kwargs)
        self.cheat = CodeAttention(embed_dim, embed_dim, head_count, remainder_width)

    def forward(  # type: ignore[override]
        self, query: Tensor, key: SourceAndCode, value: SourceAndCode, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        x, weights = super().forward(query, key.source, value.source, **kwargs)
        residual = key.compute_residual(self.layer_index, (query + x).transpose(0, 1))
        return x + residual.transpose(0, 1), weights


class CheatDecoderLayer(TransformerDecoderLayerBase):
    """A decoder layer whose attention over the source is followed by attention over the code."""

    def build_encoder_attention(self, embed_dim: int, cfg: TransformerConfig) -> StackedAttention:
        rungs = list_code_rungs(cfg.cheat_mode, cfg.cheat_size)
        return StackedAttention(
            embed_dim,
            cfg.decoder.attention_heads,
            ADAPTER_CLASSES[cfg.cheat_encoder].compute_remainder_width(rungs),
            kdim=cfg.encoder.embed_dim,
            vdim=cfg.encoder.embed_dim,
            dropout=cfg.attention_dropout,
        )


class CheatDecoder(TransformerDecoderBase):
    """Runs the adapter alongside the layers, and keeps its state in the incremental state."""

    adapter: CodeAdapter

    def __init__(self, cfg: TransformerConfig, target: Dictionary, embed: nn.Embedding) -> None:
        super().__init__(cfg, target, embed)
        self.adapter_class = ADAPTER_CLASSES[cfg.cheat_encoder]
        rungs = list_code_rungs(cfg.cheat_mode, cfg.cheat_size)
        self.cheat_scorer = self.adapter_class.build_scorer(self.output_embed_dim, rungs)

    def attach_code_modules(self, encoder: CodeEncoder, expander: CodeExpander) -> None:
        """Complete the adapter with the modules that the model's encoder owns."""
        self.cheat = encoder  # checkpoints store it under both names
        attentions = [module for module in self.modules() if isinstance(module, StackedAttention)]
        for layer_index, attention in enumerate(attentions):
            attention.layer_index = layer_index
        code_attentions = [attention.cheat for attention in attentions]
        self.adapter = self.adapter_class(encoder, expander, code_attentions, self.cheat_scorer)

    def build_decoder_layer(
        self, cfg: TransformerConfig, no_encoder_attn: bool = False
    ) -> CheatDecoderLayer:
        return CheatDecoderLayer(cfg)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: IncrementalState | None = None,
        features_only: bool = False,
        **kwargs: Any,
    ) -> tuple[Tensor, Any]:
        x, extra = super().forward(
            prev_output_tokens, encoder_out, incremental_state, features_only=True, **kwargs
        )
        state = extra.pop("code_state")
        if features_only:
            return x, extra
        return self.adapter.adjust_logits(self.output_layer(x), x, state), extra

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: IncrementalState | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, dict[str, Any]]:
        state = self.get_incremental_state(incremental_state, "cheat")
        if state is None:
            state = self.adapter.create_state(CheatCode(*encoder_out["cheat_code"]))
            self.set_incremental_state(incremental_state, "cheat", state)
        self.adapter.update_state(
            state,
            prev_output_tokens[:, state.step_count :],
            *encoder_out.get("cheat_contributions", ()),
        )
        source_and_code = SourceAndCode(
            encoder_out["encoder_out"][0], partial(self.adapter.compute_residual, state=state)
        )
        x, extra = super().extract_features(
            prev_output_tokens,
            {**encoder_out, "encoder_out": [source_and_code]},
            incremental_state,
            **kwargs,
        )
        return x, {**extra, "code_state": state}

    def reorder_incremental_state(
        self, incremental_state: IncrementalState, new_order: Tensor
    ) -> None:
        if (state := self.get_incremental_state(incremental_state, "cheat")) is not None:
            beam_size = self.layers[0].encoder_attn.shared_beam_size or 1
            self.adapter.reorder_state(state, new_order, beam_size)
