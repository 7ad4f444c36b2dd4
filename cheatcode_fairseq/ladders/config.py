"""The settings for training and decoding the ladders, on any backend."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cheatcode_fairseq.core.rungs import (
    DEFAULT_ENCODER,
    FORMAT_1_ENCODER,
    PAPER_RUNGS,
    CodeRung,
    EncoderName,
)
from cheatcode_fairseq.core.settings import Format1Value, Section

MAX_SUBWORDS = 1024  # per line: fairseq's default number of positions


class TrainingConfig(Section):
    """Adam, with a learning rate that rises for `warmup` updates and then decays to zero."""

    FORMAT_1_KEYS: ClassVar[tuple[str, ...]] = (
        *("updates", "lr", "warmup", "max_tokens", "update_freq", "dropout"),
        *("label_smoothing", "validate_every"),
    )

    updates: PositiveInt
    lr: PositiveFloat
    warmup: NonNegativeInt
    max_tokens: PositiveInt
    update_freq: PositiveInt = 1
    dropout: float = Field(ge=0, lt=1)
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    validate_every: PositiveInt

    @property
    def warmup_updates(self) -> int:
        return min(self.warmup, self.updates // 2)

    def split_update(self, worker_count: int) -> tuple[int, int]:
        """Return each worker's `max_tokens` and `update_freq`, so an update keeps its size."""
        divisor = math.gcd(self.update_freq, worker_count)
        return self.max_tokens * divisor // worker_count, self.update_freq // divisor


class CodeTrainingConfig(TrainingConfig):
    FORMAT_1_KEYS = (
        *TrainingConfig.FORMAT_1_KEYS,
        *("word_noise", "freeze_source", "dedicated", "rungs"),
    )

    # Both prevent a model from memorising a small corpus, after which it would need no code.
    word_noise: float = Field(default=0.0, ge=0, le=0.5)
    freeze_source: bool = False
    encoder: Annotated[EncoderName, Format1Value(FORMAT_1_ENCODER)] = DEFAULT_ENCODER
    dedicated: bool = False  # one model per rung, as in the paper, instead of one nested model
    rungs: list[str] = Field(default=[str(rung) for rung in PAPER_RUNGS], min_length=1)

    @model_validator(mode="after")
    def _check_rungs(self) -> Self:
        for name in self.rungs:
            rung = CodeRung.parse_name(name)
            if rung is None or not rung.size:
                raise ValueError(f"rungs has {name}; write sizes from 1 on, as in cc8f or cc2v")
            if not self.dedicated and rung not in PAPER_RUNGS:
                known = ", ".join(map(str, PAPER_RUNGS))
                raise ValueError(f"rungs has {name}, which needs dedicated = true; or use {known}")
        return self

    @property
    def code_rungs(self) -> list[CodeRung]:
        return sorted(set(filter(None, map(CodeRung.parse_name, self.rungs))))


class FinetuningConfig(Section):
    FORMAT_1_KEYS = (
        *("lr", "max_updates", "until_saturated", "rung_every", "keep_models"),
        *("max_tokens", "dropout"),
    )

    lr: PositiveFloat
    max_updates: PositiveInt
    until_saturated: bool = True
    rung_every: PositiveInt = 10
    keep_models: bool = True
    max_tokens: int = Field(default=2048, ge=MAX_SUBWORDS)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    batches_per_pass: PositiveInt = 1  # 1 is the paper's single batch

    @property
    def part_count(self) -> int:
        """The updates in a pass: at most `batches_per_pass`, so that each rung ends a pass."""
        return math.gcd(self.batches_per_pass, self.rung_every)


class AdaptiveFinetuningConfig(Section):
    """Fine-tuning in passes over the test set, at a learning rate that adapts unless it is set."""

    FORMAT_1_KEYS = ("lr", "method", "max_passes", "max_tokens", "keep_models")

    lr: PositiveFloat | None = None
    method: Literal["auto", "full", "lora"] = "auto"
    max_passes: PositiveInt = 60
    max_tokens: PositiveInt = 1024
    keep_models: bool = True


class DecodingConfig(Section):
    FORMAT_1_KEYS = (
        *("beam", "max_tokens", "max_length_ratio", "min_length_limit"),
        *("sidecars", "controls"),
    )

    beam: PositiveInt = 5
    max_tokens: int = Field(default=4096, ge=MAX_SUBWORDS)
    max_length_ratio: PositiveFloat = 2.0
    min_length_limit: NonNegativeInt = 0
    sidecars: bool = True
    controls: bool = True
    # Format 1 translated all lines. Its sidecars answer for the default too, so they stay valid.
    control_lines: PositiveInt = 200
