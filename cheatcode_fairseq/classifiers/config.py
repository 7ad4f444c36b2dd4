"""The classifiers' names, and the settings for training them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Final, Literal, NamedTuple

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from cheatcode_fairseq.core.settings import Section

ClassifierName = Literal["text", "text-masked", "speech-frozen", "speech-unfrozen", "bimodal"]
TEXT: Final = "text"
TEXT_MASKED: Final = "text-masked"
SPEECH_FROZEN: Final = "speech-frozen"
SPEECH_UNFROZEN: Final = "speech-unfrozen"
BIMODAL: Final = "bimodal"
TEXT_CLASSIFIERS: Final = (TEXT, TEXT_MASKED)
SPEECH_CLASSIFIERS: Final = (SPEECH_FROZEN, SPEECH_UNFROZEN, BIMODAL)  # all that need audio
CLASSIFIER_NAMES: Final = (*TEXT_CLASSIFIERS, *SPEECH_CLASSIFIERS)


class TrainingRun(NamedTuple):
    """A classifier trained with the config's `seed` plus `seed_offset`."""

    classifier: str
    seed_offset: int = 0

    @property
    def suffix(self) -> str:
        """The end of its directories' names: empty for the first run, then `-run2` and so on."""
        return f"-run{self.seed_offset + 1}" if self.seed_offset else ""

    @property
    def name(self) -> str:
        return self.classifier + self.suffix


class TrainingConfig(Section):
    """AdamW for `epochs` at each `lr`. Validation data selects one epoch of one rate."""

    FORMAT_1_KEYS: ClassVar[tuple[str, ...]] = ("epochs", "lr", "batch")

    epochs: PositiveInt
    lr: PositiveFloat | list[PositiveFloat]
    batch: PositiveInt  # in sentences

    @field_validator("lr", mode="wrap")
    @classmethod
    def _validate_rates(cls, value: Any, validate_union: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            if rates := validate_union(value):
                return rates
        raise ValueError(f"expected a positive number or a list of them, got {value!r}")

    @property
    def learning_rates(self) -> list[float]:
        return list(dict.fromkeys(self.lr)) if isinstance(self.lr, list) else [self.lr]


class TextConfig(TrainingConfig):
    FORMAT_1_KEYS = (*TrainingConfig.FORMAT_1_KEYS, "model", "freeze_embeddings", "label_smoothing")

    model: str | None = None
    freeze_embeddings: bool = False
    freeze_layers: NonNegativeInt = 0  # the first layers, and everything below them
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    seeds: PositiveInt = 1  # the number of training runs, with consecutive seeds


class SpeechConfig(TrainingConfig):
    FORMAT_1_KEYS = (*TrainingConfig.FORMAT_1_KEYS, "model", "layers")

    model: str | None = None
    layers: PositiveInt | None = None  # truncates the encoder to its first layers
    # These keys determine the speech subset and its audio. Stages record a digest of that instead.
    voice: str | None = None
    max_words: PositiveInt | None = None
    train_sentences: int | None = Field(default=None, ge=2)  # half from each class
    valid_sentences: int | None = Field(default=None, ge=2)
    test_sentences: int | None = Field(default=None, ge=2)


class IntegrationConfig(Section):
    """Integrated Gradients in `steps` steps, and in more while its error exceeds `tolerance`."""

    FORMAT_1_KEYS = ("steps",)

    steps: int = Field(default=50, ge=2)
    max_steps: NonNegativeInt | None = None  # up to `steps`, no step is added
    tolerance: PositiveFloat = 0.05  # a fraction of the change in the margin


class ClassifierConfig(Section):
    FORMAT_1_KEYS = ("lang", "seed", "precision", "text", "speech", "head")

    lang: str
    seed: int = Field(default=1, ge=0, lt=2**31)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    text: TextConfig
    speech: SpeechConfig
    head: TrainingConfig  # for the classifiers whose encoders are frozen
