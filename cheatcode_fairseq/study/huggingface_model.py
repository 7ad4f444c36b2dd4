"""A Hugging Face model as the baseline of a study. Importing this needs no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.rungs import BASELINE
from cheatcode_fairseq.core.settings import load_settings, read_preset
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.stages.record import read_record
from cheatcode_fairseq.study.config import HuggingFaceConfig

if TYPE_CHECKING:
    from cheatcode_fairseq.backends.huggingface.loader import ModelDescription
    from cheatcode_fairseq.backends.huggingface.model_files import ModelFiles
    from cheatcode_fairseq.ladders.translator import Translator

REQUIRED_MODULES = ("torch", "transformers", "accelerate", "peft")


@dataclass(frozen=True)
class HuggingFaceModel:
    """A translation model or language model that `transformers` can load.

    Attributes:
        name: A name on the Hugging Face hub, or a directory. Its files are only read.
        prompt: Text that contains `{source}` once. The default follows from the model and the
            languages.
        revision: A branch, tag or commit on the hub. The default is the commit that the study
            recorded, or `main` for a new study.
        allow_pickle: Whether to load `pytorch_model.bin`, with `weights_only`, if the model has
            no safetensors weights.
    """

    name: StrPath
    prompt: str | None = None
    revision: str | None = None
    allow_pickle: bool = False

    @cached_property
    def files(self) -> "ModelFiles":
        require_huggingface()
        from cheatcode_fairseq.backends.huggingface.model_files import ModelFiles

        return ModelFiles.resolve_name(str(self.name), self.revision, self.allow_pickle)

    def config(self, path: Path | None = None, **overrides: Any) -> HuggingFaceConfig:
        """Load the settings for a study of this model. The beam size is the model's own.

        Args:
            path: A TOML file whose keys override the defaults.
            **overrides: Settings that override all others, such as `decode={"beam": 4}`.
        """
        defaults = [
            read_preset("cheatcode_fairseq.backends.huggingface", "default"),
            {"decode": {"beam": self.files.load_generation_config().num_beams or 1}},
        ]
        return load_settings(HuggingFaceConfig, defaults, path, overrides)

    def pin_revision(self, output_directory: Path) -> "HuggingFaceModel":
        """Return this model at the commit that the study in `output_directory` has, if any."""
        record = read_record(output_directory / BASELINE)
        if self.revision or not record or record.inputs.get("model") != str(self.name):
            return self
        return replace(self, revision=record.inputs["revision"])

    def describe_baseline(self, langs: tuple[str, str]) -> "ModelDescription":
        files = self.files
        from cheatcode_fairseq.backends.huggingface.loader import ModelDescription

        return ModelDescription.describe_baseline(files, langs, self.prompt)

    def check_output_directory(self, langs: tuple[str, str], output_directory: Path) -> None:
        """A study replaces files in its directory, and its files would change a model's digest."""
        model, output = Path(self.name).resolve(), output_directory.resolve()
        if model.is_dir() and (model.is_relative_to(output) or output.is_relative_to(model)):
            raise CheatcodeError(
                f"--hf-model {self.name} and --out {output_directory} must not contain each other."
            )

    def load_translator(
        self, langs: tuple[str, str], settings: DecodingConfig, precision: str
    ) -> "Translator":
        description = self.describe_baseline(langs)
        from cheatcode_fairseq.ladders.translator import Translator

        tokenizer = description.load_tokenizer()
        return Translator(description.build_host(tokenizer, precision), tokenizer, settings)


def require_huggingface() -> None:
    if missing := [module for module in REQUIRED_MODULES if find_spec(module) is None]:
        raise CheatcodeError(
            f"A Hugging Face study needs {', '.join(missing)}. In the project's directory, run: "
            "pip install '.[huggingface]'"
        )
