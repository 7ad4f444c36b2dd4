"""`cheat_transformer`: a dual-encoder Transformer, after Pal and Heafield (2022)."""

from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import (
    Embedding,
    TransformerConfig,
    TransformerDecoderBase,
    TransformerEncoderBase,
    TransformerModel,
    base_architecture,
)
from torch import Tensor, nn

from cheatcode_fairseq.codes.architectures import ADAPTER_CLASSES
from cheatcode_fairseq.codes.code_encoder import CheatCode
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import (
    DEFAULT_ENCODER,
    FORMAT_1_ENCODER,
    CodeRung,
    list_code_rungs,
)
from cheatcode_fairseq.plugin.decoder import CheatDecoder, EncoderOut
from cheatcode_fairseq.plugin.patches.encoder_fast_path import remove_fast_path

# These settings require the encoder's output to be one tensor, or remove a layer that a code needs.
INCOMPATIBLE_SETTINGS = (
    "adaptive_softmax_cutoff",
    "no_cross_attention",
    "cross_self_attention",
    "checkpoint_activations",
    "offload_activations",
)
MISSING_SECOND_INPUT = (
    "This model needs a second input, but received only the source. Use --task "
    "cheat_translation: in fairseq-generate with a target side, --cheat-input or --cheat-codes; "
    "in fairseq-interactive with source<TAB>second input. In Python, use cheatcode_fairseq.api."
)


class DualEncoder(TransformerEncoderBase):
    """The source encoder and the code encoder. Beam search calls only `model.encoder`."""

    def __init__(
        self, cfg: TransformerConfig, source: Dictionary, embed: nn.Embedding, target: Dictionary
    ) -> None:
        super().__init__(cfg, source, embed)
        self.rungs = list_code_rungs(cfg.cheat_mode, cfg.cheat_size)
        width = cfg.decoder.embed_dim
        self.target_padding_index = target.pad()
        embed_target = Embedding(len(target), width, target.pad())
        adapter_class = ADAPTER_CLASSES[cfg.cheat_encoder]
        self.cheat = adapter_class.encoder_class(embed_target, cfg.cheat_hidden_size, self.rungs)
        self.cheat_expander = adapter_class.expander_class(width, self.rungs)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        cheat_tokens: Tensor | None = None,
        cheat_rung: CodeRung | Tensor | None = None,
        cheat_code: CheatCode | None = None,
        cheat_target: Tensor | None = None,
        **kwargs: Any,
    ) -> EncoderOut:
        """`cheat_target` is a `cheat_tokens` that the decoder is also teacher-forced on."""
        encoder_out = super().forward(src_tokens, src_lengths, **kwargs)
        if cheat_code is None:
            tokens = cheat_tokens if cheat_target is None else cheat_target
            if tokens is None:
                raise CheatcodeError(MISSING_SECOND_INPUT)
            token_mask = tokens.ne(self.target_padding_index)
            cheat_code, contributions = self.cheat(tokens, token_mask, cheat_rung)
            if self.training and cheat_target is not None and contributions is not None:
                encoder_out["cheat_contributions"] = [contributions]
        return {**encoder_out, "cheat_code": list(cheat_code)}

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        code = [part.index_select(0, new_order) for part in encoder_out["cheat_code"]]
        return {**super().reorder_encoder_out(encoder_out, new_order), "cheat_code": code}


def format_flag(setting_name: str) -> str:
    """Return the command-line flag of a setting: `--encoder-layers` for `encoder.layers`."""
    return "--" + setting_name.replace(".", "-").replace("_", "-")


def get_dual_encoder(model: nn.Module) -> DualEncoder | None:
    """Return the encoder of `model` if it has a cheat code, and otherwise None."""
    encoder = getattr(model, "encoder", None)
    return encoder if isinstance(encoder, DualEncoder) else None


@register_model("cheat_transformer")
class CheatTransformer(TransformerModel):
    """A Transformer that also reads a cheat code. At size 0 it has exactly fairseq's weights."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument(
            "--cheat-mode",
            choices=("fixed", "per-token", "nested"),
            help="a code for each sentence, for each token, or every size of both (default: fixed)",
        )
        parser.add_argument(
            "--cheat-size",
            type=int,
            metavar="N",
            help="floats in the code, or in the largest nested code (default: 0, the baseline)",
        )
        parser.add_argument(
            "--cheat-hidden-size", type=int, metavar="N", help="the GRU's size (default: 256)"
        )
        parser.add_argument(
            "--cheat-encoder",
            choices=tuple(ADAPTER_CLASSES),
            default=DEFAULT_ENCODER,
            help=f"the code's design; paper is Pal and Heafield's (default: {DEFAULT_ENCODER})",
        )

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "CheatTransformer":
        configure_base_model(args)
        if args.cheat_size < 0:
            raise CheatcodeError(f"--cheat-size must be 0 or more, not {args.cheat_size}.")
        for name in INCOMPATIBLE_SETTINGS:
            if args.cheat_size and getattr(args, name):
                raise CheatcodeError(
                    f"--cheat-size {args.cheat_size} is incompatible with {format_flag(name)}."
                )
        # fairseq does not pass `build_encoder` the target dictionary, which the GRU needs.
        model = super().build_model(args, task)
        if args.cheat_size:
            model.encoder = DualEncoder(
                model.cfg,
                task.source_dictionary,
                model.encoder.embed_tokens,
                task.target_dictionary,
            )
            model.decoder.attach_code_modules(model.encoder.cheat, model.encoder.cheat_expander)
        remove_fast_path(model)
        return model

    @classmethod
    def build_decoder(
        cls, cfg: TransformerConfig, target: Dictionary, embed: nn.Embedding
    ) -> TransformerDecoderBase:
        if cfg.cheat_size:
            return CheatDecoder(cfg, target, embed)
        return super().build_decoder(cfg, target, embed)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        features_only: bool = False,
        **cheat_inputs: Any,
    ) -> tuple[Tensor, dict[str, Any]]:
        encoder_out = self.encoder(src_tokens, src_lengths, **cheat_inputs)
        return self.decoder(prev_output_tokens, encoder_out, features_only=features_only)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """For a warm start, add the code's initial weights to a baseline's `state_dict`."""
        super().upgrade_state_dict_named(state_dict, name)
        if isinstance(self.encoder, DualEncoder) and not any(".cheat" in key for key in state_dict):
            state_dict.update({k: v for k, v in self.state_dict().items() if ".cheat" in k})
            # The GRU's embeddings start as an untied copy of the decoder's.
            embeddings = state_dict["decoder.embed_tokens.weight"]
            for key, weight in state_dict.items():
                if key.endswith(".cheat.embed_tokens.weight") and weight.shape == embeddings.shape:
                    state_dict[key] = embeddings


def _set_defaults(args: Namespace, **defaults: object) -> None:
    for name, value in defaults.items():
        setattr(args, name, getattr(args, name, value))


def _configure_compact_model(args: Namespace, width: int, ffn_width: int, layer_count: int) -> None:
    """Configure a pre-norm model, which trains in few updates, with equal widths on both sides."""
    _set_defaults(args, encoder_embed_dim=width, encoder_ffn_embed_dim=ffn_width)
    for side in ("encoder", "decoder"):
        shape = {"layers": layer_count, "attention_heads": 4, "normalize_before": True}
        _set_defaults(args, **{f"{side}_{name}": value for name, value in shape.items()})
    configure_base_model(args)


@register_model_architecture("cheat_transformer", "cheat_transformer")
def configure_base_model(args: Namespace) -> None:
    """Configure the paper's sizes: transformer-base and a GRU of size 256."""
    _set_defaults(
        args,
        cheat_mode="fixed",
        cheat_size=0,
        cheat_hidden_size=256,
        cheat_encoder=FORMAT_1_ENCODER,  # for stored settings; the flag has its own default
    )
    base_architecture(args)


@register_model_architecture("cheat_transformer", "cheat_transformer_small")
def configure_small_model(args: Namespace) -> None:
    """Configure a model for tens of thousands of sentence pairs on a CPU."""
    _configure_compact_model(args, width=256, ffn_width=1024, layer_count=3)


@register_model_architecture("cheat_transformer", "cheat_transformer_tiny")
def configure_tiny_model(args: Namespace) -> None:
    """Configure the demo's model."""
    _set_defaults(args, cheat_hidden_size=96)
    _configure_compact_model(args, width=96, ffn_width=256, layer_count=2)
