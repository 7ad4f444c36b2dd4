"""A study's settings: a preset, overridden by the user's TOML file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cheatcode_fairseq.core.settings import Format1Value, Section, load_settings, read_preset
from cheatcode_fairseq.ladders.config import (
    AdaptiveFinetuningConfig,
    CodeTrainingConfig,
    DecodingConfig,
    FinetuningConfig,
    TrainingConfig,
)
from cheatcode_fairseq.stages.config import ClusterConfig


class StudyConfig(Section):
    """The settings that all backends share."""

    FORMAT_1_KEYS = (
        *("arch", "vocabulary", "seed", "precision", "workers"),
        *("baseline", "codes", "finetune", "decode"),
    )

    seed: int = Field(default=1, ge=0, lt=2**31)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    workers: PositiveInt = 1
    # Whether training leaves out test and validation lines. A stored study keeps its own value.
    remove_leaks: Annotated[bool, Format1Value(False)] = True
    codes: CodeTrainingConfig
    decode: DecodingConfig = DecodingConfig()
    # It changes no result and may name accounts, so a study does not record it.
    cluster: ClusterConfig = Field(default=ClusterConfig(), exclude=True)


class Config(StudyConfig):
    """The settings of a fairseq study."""

    arch: Literal["cheat_transformer", "cheat_transformer_small", "cheat_transformer_tiny"]
    vocabulary: PositiveInt
    baseline: TrainingConfig
    finetune: FinetuningConfig


class HuggingFaceConfig(StudyConfig):
    """The settings of a Hugging Face study."""

    finetune: AdaptiveFinetuningConfig = AdaptiveFinetuningConfig()

    @model_validator(mode="after")
    def _check_frozen_host(self) -> Self:
        if self.codes.dropout or not self.codes.freeze_source:
            raise ValueError(
                "the model is frozen while codes train, so codes.dropout must be 0 and "
                "codes.freeze_source true"
            )
        return self


def load_config(
    preset: str, path: Path | None = None, defaults: dict[str, Any] | None = None, **overrides: Any
) -> Config:
    """Load the settings of a study.

    Args:
        preset: `tiny`, `small` or `base`.
        path: A TOML file whose keys override the preset and `defaults`.
        defaults: Nested settings that override the preset.
        **overrides: Settings that override all others, such as `finetune={"max_updates": 100}`.
    """
    return load_settings(
        Config, [read_preset("cheatcode_fairseq.study", preset), defaults or {}], path, overrides
    )
