"""`cheat_translation`: translation, with the target as a second input."""

import logging
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass import ChoiceEnum
from fairseq.models import BaseFairseqModel
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II
from torch import Tensor, nn

from cheatcode_fairseq.codes.word_noise import replace_random_words
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import NO_CODE, select_rung
from cheatcode_fairseq.hardware.cpu_memory import configure_cpu_caches
from cheatcode_fairseq.hardware.precision import create_autocast, is_fast_gpu_enabled
from cheatcode_fairseq.ladders.code_objective import assign_rungs
from cheatcode_fairseq.plugin.checkpoints import FORMAT_KEY, FORMAT_VERSION
from cheatcode_fairseq.plugin.model import get_dual_encoder
from cheatcode_fairseq.plugin.patches.beam_search import use_fast_search
from cheatcode_fairseq.plugin.patches.cpu_kernels import (
    install_cpu_kernels,
    remove_cpu_kernels,
    retains_dropout,
)
from cheatcode_fairseq.plugin.patches.criterion import LabelSmoothedCrossEntropyCriterion
from cheatcode_fairseq.plugin.patches.encoder_fast_path import remove_fast_path
from cheatcode_fairseq.plugin.patches.fused_adam import install_fused_adam
from cheatcode_fairseq.plugin.patches.graphed_step import GraphedStep, can_use_graphs
from cheatcode_fairseq.plugin.second_input import Sample, SecondInput, SecondInputConfig
from cheatcode_fairseq.plugin.warm_start import check_initial_checkpoint

logger = logging.getLogger(__name__)

StepResult = tuple[Tensor, int, dict[str, Any]]  # loss, sample size, logging output
Precision = ChoiceEnum(["auto", "bf16", "fp32"])


@dataclass
class CheatTranslationConfig(TranslationConfig, SecondInputConfig):
    precision: Precision = field(  # type: ignore[valid-type]
        default="auto",
        metadata={"help": "auto is bf16 autocast if the hardware supports it, and otherwise fp32"},
    )
    cheat_word_noise: float = field(
        default=0.0,
        metadata={
            "help": "in training, the mean fraction of tokens replaced at random: in the source "
            "of a sentence with a code, and in the target of one with a per-token code"
        },
    )
    cheat_freeze_source: bool = field(
        default=False,
        metadata={"help": "freeze the source encoder and its embeddings at the baseline's weights"},
    )
    decoder_start_token: str | None = field(
        default=None,
        metadata={"help": "the decoder's first input, such as a language tag (default: </s>)"},
    )
    amp: bool = II("common.amp")
    save_dir: str = II("checkpoint.save_dir")
    restore_file: str = II("checkpoint.restore_file")
    finetune_from_model: str | None = II("checkpoint.finetune_from_model")
    # Unused. fairseq rejects a stored task config with a field that this class lacks.
    decoded_models: str | None = II("common_eval.path")


@register_task("cheat_translation", dataclass=CheatTranslationConfig)
class CheatTranslationTask(TranslationTask):
    """Passes the target to a model with a cheat code. For other models it equals `translation`."""

    def __init__(self, cfg: CheatTranslationConfig, source: Dictionary, target: Dictionary) -> None:
        super().__init__(cfg, source, target)
        self.precision = "fp32" if cfg.amp else str(cfg.precision)  # --amp has its own autocast
        self.origin: str | None = None
        self.second_input = SecondInput(cfg, target)
        self.has_code = False
        self.use_graphs = is_fast_gpu_enabled() and not cfg.amp
        self.graphed_step: GraphedStep | None = None
        self.start_token_id = target.index(cfg.decoder_start_token or target.eos_word)
        if self.start_token_id == target.unk():
            raise CheatcodeError(
                f"--decoder-start-token {cfg.decoder_start_token} is not in the target dictionary."
            )
        configure_cpu_caches()

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        # fairseq would broadcast a pickle that `weights_only` rejects.
        parser.set_defaults(load_checkpoint_on_all_dp_ranks=True)
        if not torch.cuda.is_available():  # fairseq's defaults crash without a GPU
            parser.set_defaults(distributed_backend="gloo", ddp_backend="legacy_ddp")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        model = super().build_model(cfg, from_checkpoint)
        remove_fast_path(model)
        install_cpu_kernels(model)
        for layer in model.modules():
            if isinstance(layer, TransformerDecoderLayerBase):
                layer.need_attn = False  # as in fairseq-generate; --print-alignment sets it
        if not from_checkpoint:
            self.origin = check_initial_checkpoint(
                model, self.cfg.save_dir, self.cfg.restore_file, self.cfg.finetune_from_model
            )
            if self.cfg.cheat_freeze_source:
                self._freeze_source(model)
            self.second_input.reject_decoding_flags("and not for training")
        encoder = get_dual_encoder(model)
        rung = select_rung(self.cfg.cheat_rung, encoder.rungs if encoder else [NO_CODE])
        self.has_code = encoder is not None
        if not encoder:
            self.second_input.reject_decoding_flags("and this model has none")
        elif self.cfg.left_pad_target:
            raise CheatcodeError("Cheat codes are incompatible with --left-pad-target.")
        elif from_checkpoint and not self.cfg.cheat_codes:
            logger.info("cheat code: %s", rung)
        return model

    def build_generator(self, models: Sequence[BaseFairseqModel], args: Any, **kwargs: Any) -> Any:
        for model in filter(retains_dropout, models):
            remove_cpu_kernels(model)
        return super().build_generator(models, args, **kwargs)

    def build_tokenizer(self, args: Any) -> Any:
        return self.second_input.text_encoders.setdefault(
            "tokenizer", super().build_tokenizer(args)
        )

    def build_bpe(self, args: Any) -> Any:
        return self.second_input.text_encoders.setdefault("bpe", super().build_bpe(args))

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        is_required = self.has_code and self.cfg.cheat_rung != str(NO_CODE)
        sources = self.second_input.parse_interactive_lines(lines, encode_fn, is_required)
        return super().get_interactive_tokens_and_lengths(sources, encode_fn)

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> LanguagePairDataset:
        dataset = super().build_dataset_for_inference(src_tokens, src_lengths, constraints)
        return self.second_input.attach_interactive_inputs(dataset)

    def build_criterion(self, cfg: Any) -> nn.Module:
        if getattr(cfg, "_name", None) == "label_smoothed_cross_entropy":
            return LabelSmoothedCrossEntropyCriterion.build_criterion(cfg, self)
        return super().build_criterion(cfg)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "origin": self.origin, FORMAT_KEY: FORMAT_VERSION}

    def train_step(
        self,
        sample: Sample,
        model: BaseFairseqModel,
        criterion: nn.Module,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> StepResult:
        def compute_loss(model: BaseFairseqModel, sample: Sample) -> StepResult:
            with create_autocast(self.precision, model):  # the forward pass only, as torch advises
                return criterion(model, sample)

        install_fused_adam(optimizer)
        sample = self.prepare_sample(sample, model, self.cfg.cheat_word_noise)
        if self.use_graphs and not self.graphed_step:
            self.use_graphs = can_use_graphs(model, criterion)
        if self.use_graphs and not ignore_grad:
            self.graphed_step = self.graphed_step or GraphedStep(model, criterion, self.precision)
            try:
                return self.graphed_step(sample)
            except torch.OutOfMemoryError:  # the batch may still fit without padding
                self.use_graphs, self.graphed_step = False, None
        return super().train_step(sample, model, compute_loss, optimizer, update_num, ignore_grad)

    def valid_step(
        self, sample: Sample, model: BaseFairseqModel, criterion: nn.Module
    ) -> StepResult:
        # The training distribution of rungs, with a fixed seed so that losses are comparable.
        generator = torch.Generator().manual_seed(int(sample["id"][0]))
        sample = self.prepare_sample(sample, model, 0, generator)
        with create_autocast(self.precision, model):
            return super().valid_step(sample, model, criterion)

    def inference_step(
        self,
        generator: Any,
        models: Sequence[BaseFairseqModel],
        sample: Sample,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Tensor]]]:
        if len(models) > 1 and any(map(get_dual_encoder, models)):
            raise CheatcodeError(
                f"--path names {len(models)} models, but a model with a cheat code cannot be part "
                "of an ensemble: each model has its own codes."
            )
        encoder = get_dual_encoder(models[0])
        if encoder and "cheat_code" not in sample["net_input"]:
            split = next(iter(self.datasets.values()), None)
            codes = self.second_input.build_codes(encoder.cheat, sample, split)
            code = codes.build_model_input(encoder.cheat)
            sample = {**sample, "net_input": {**sample["net_input"], "cheat_code": code}}
        is_unconstrained = prefix_tokens is None and constraints is None
        start = {"bos_token": self.start_token_id} if self.cfg.decoder_start_token else {}
        with (
            use_fast_search(generator) if is_unconstrained else nullcontext(generator) as search,
            create_autocast(self.precision, models[0]),
            torch.no_grad(),
        ):
            return search.generate(
                models,
                self._set_start_token(sample),
                prefix_tokens=prefix_tokens,
                constraints=constraints,
                **start,
            )

    def _freeze_source(self, model: BaseFairseqModel) -> None:
        """Freeze the embeddings too, even if shared: a frozen encoder cannot adapt to new ones."""
        if not self.origin:
            raise CheatcodeError("--cheat-freeze-source needs --finetune-from-model.")
        for name, weight in model.encoder.named_parameters():
            if not name.startswith("cheat"):
                weight.requires_grad = False

    def _set_start_token(self, sample: Sample) -> Sample:
        """Return `sample` with `--decoder-start-token` as the first teacher-forced input."""
        net_input = sample["net_input"]
        if not self.cfg.decoder_start_token or "prev_output_tokens" not in net_input:
            return sample
        previous_tokens = net_input["prev_output_tokens"].clone()
        previous_tokens[:, 0] = self.start_token_id
        return {**sample, "net_input": {**net_input, "prev_output_tokens": previous_tokens}}

    def prepare_sample(
        self,
        sample: Sample,
        model: BaseFairseqModel,
        noise_rate: float,
        generator: torch.Generator | None = None,
    ) -> Sample:
        """Return `sample` with a rung for each sentence, and its target as the second input."""
        sample = self._set_start_token(sample)
        if not (encoder := get_dual_encoder(model)):
            return sample
        assignment = assign_rungs(encoder.cheat, len(sample["id"]), generator, self.cfg.cheat_rung)
        if noise_rate:
            sample = add_word_noise(
                sample, *assignment.sample_noise_rates(noise_rate), self.tgt_dict
            )
        second_input = {"cheat_target": sample["target"], "cheat_rung": assignment.rung_indices}
        net_input = {**sample["net_input"], **second_input}
        return {**sample, "is_exact": assignment.is_exact, "net_input": net_input}


def add_word_noise(
    sample: Sample, source_rates: Tensor, target_rates: Tensor, dictionary: Dictionary
) -> Sample:
    """Return the batch with random words replaced, at each sentence's rate for each side."""
    net_input = sample["net_input"]
    source, target = (
        replace_random_words(tokens, tokens >= dictionary.nspecial, rates)
        for tokens, rates in (
            (net_input["src_tokens"], source_rates),
            (sample["target"], target_rates),
        )
    )
    shifted = target.roll(1, dims=1)
    previous = torch.where(shifted >= dictionary.nspecial, shifted, net_input["prev_output_tokens"])
    noisy_input = {**net_input, "src_tokens": source, "prev_output_tokens": previous}
    return {**sample, "target": target, "net_input": noisy_input}
