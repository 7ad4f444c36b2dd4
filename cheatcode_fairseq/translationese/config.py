"""The settings of a translationese experiment: a preset, overridden by the user's TOML file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from cheatcode_fairseq.classifiers.config import (
    BIMODAL,
    CLASSIFIER_NAMES,
    SPEECH_CLASSIFIERS,
    SPEECH_FROZEN,
    SPEECH_UNFROZEN,
    TEXT,
    TEXT_CLASSIFIERS,
    TEXT_MASKED,
    ClassifierConfig,
    ClassifierName,
    IntegrationConfig,
    TrainingRun,
)
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.settings import load_settings, read_preset
from cheatcode_fairseq.tagging.language_codes import get_base_language
from cheatcode_fairseq.tagging.pipelines import infer_file_language

# The values that the presets had before validation existed, where they differ from today's.
_WITHOUT_VALIDATION = {"valid_fraction": None, "attribution": {"max_steps": None}}
FORMAT_1_PRESETS: dict[str, dict[str, Any]] = {
    "small": {
        "text": {"epochs": 2, "lr": 2e-5, "batch": 32, "label_smoothing": 0.2, "seeds": 1},
        "speech": {"epochs": 2, "lr": 5e-5, "batch": 8, "max_words": 10}
        | {"train_sentences": 800, "test_sentences": 240},
        "head": {"lr": 3e-4, "batch": 32},
        "attribution": {"speech_sentences": 24},
    },
    "paper": {"text": {"lr": 1e-5, "seeds": 1}, "speech": {"lr": 2e-5}, "head": {"lr": 3e-4}},
}


class AttributionConfig(IntegrationConfig):
    # These keys select the attributed sentences. Stages record a digest of those instead.
    text_sentences: int | None = Field(default=None, ge=2)
    speech_sentences: int | None = Field(default=None, ge=2)


class Config(ClassifierConfig):
    classifiers: list[ClassifierName] = Field(default=[TEXT, TEXT_MASKED], min_length=1)
    attribution: AttributionConfig = AttributionConfig()
    # The fraction of the training data to hold out without `--valid`. It is None in format 1.
    valid_fraction: float | None = Field(default=None, ge=0, le=0.5)
    _format_1_config: "Config | None" = None

    @property
    def format_1_config(self) -> "Config":
        """The same user settings on the format 1 preset, for a directory that was made with it."""
        return self._format_1_config or self

    def list_runs(self, classifier: str) -> list[TrainingRun]:
        seed_count = self.text.seeds if classifier in TEXT_CLASSIFIERS else 1
        return [TrainingRun(classifier, offset) for offset in range(seed_count)]

    def get_training_section(self, classifier: str) -> str:
        """Return the name of the table that has the `epochs`, `lr` and `batch` of `classifier`."""
        if classifier in TEXT_CLASSIFIERS:
            return "text"
        return "speech" if classifier == SPEECH_UNFROZEN else "head"

    @property
    def required_classifiers(self) -> list[str]:
        """`classifiers`, plus the two that `bimodal` is built on and compared with."""
        dependencies = (TEXT_MASKED, SPEECH_FROZEN) if BIMODAL in self.classifiers else ()
        return [name for name in CLASSIFIER_NAMES if name in (*self.classifiers, *dependencies)]

    @property
    def uses_text(self) -> bool:
        return any(name in TEXT_CLASSIFIERS for name in self.required_classifiers)

    @property
    def uses_speech(self) -> bool:
        return any(name in SPEECH_CLASSIFIERS for name in self.required_classifiers)

    @property
    def has_explicit_lang(self) -> bool:
        """False if `lang` is only the `default_lang` of `load_config`."""
        return "lang" in self.model_fields_set


def load_config(
    preset: str = "small",
    lang: str | None = None,
    path: StrPath | None = None,
    *,
    default_lang: str = "en",
    **named: Any,
) -> Config:
    """Merge a preset, a TOML file and keyword arguments, in rising precedence.

    Args:
        preset: `small`, with base-sized encoders, or `paper`.
        lang: The language of the text, which selects the preset's models. It overrides the
            file's `lang`.
        path: A TOML file of settings.
        default_lang: The language if neither `lang` nor the file sets one.
            `run_translationese` then verifies it against the training data.
        **named: Settings by key, with a dict for a table, as in `text={"epochs": 3}`.

    Returns:
        The validated, immutable settings.

    Raises:
        CheatcodeError: If a key or a value is invalid, or if a requested classifier has no model
            for the language.
    """
    overrides = {**named, "lang": lang} if lang else named
    config, is_default = _merge_config(preset, path, overrides, lambda: default_lang)
    if is_default:
        config.model_fields_set.discard("lang")
    return config


def load_config_for_file(
    text_path: Path, preset: str = "small", path: Path | None = None, **overrides: Any
) -> Config:
    """As `load_config`, but infer the language from `text_path` if no setting provides it."""
    return _merge_config(preset, path, overrides, lambda: infer_file_language(text_path))[0]


def _merge_config(
    preset: str,
    path: StrPath | None,
    overrides: dict[str, Any],
    get_default_lang: Callable[[], str],
) -> tuple[Config, bool]:
    """Return the config, and whether its language is from `get_default_lang`."""
    defaults = {**read_preset("cheatcode_fairseq.translationese", preset), "lang": ""}
    models_by_lang = defaults.pop("languages")
    file_path = Path(path) if path else None
    merged = load_settings(Config, [defaults], file_path, overrides)
    lang = get_base_language(merged.lang or get_default_lang())

    def add_language(settings: Config) -> Config:
        layers = [models_by_lang.get(lang, {}), settings.model_dump(exclude_none=True)]
        return load_settings(Config, layers, None, {"lang": lang})

    config = add_language(merged)
    if not file_path or file_path.is_file():  # a pipe cannot be read again
        layers = [defaults, _WITHOUT_VALIDATION, FORMAT_1_PRESETS[preset]]
        config._format_1_config = add_language(load_settings(Config, layers, file_path, overrides))
    for modality, model_name, is_used in (
        ("text", config.text.model, config.uses_text),
        ("speech", config.speech.model, config.uses_speech),
    ):
        if is_used and not model_name:
            raise CheatcodeError(
                f"--preset {preset} has no {modality} model for {lang}. Pass --{modality}-model."
            )
    return config, not merged.lang
