"""Loads a study's models and saved codes for the Python API. torch is imported on first use."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, hash_model_directory
from cheatcode_fairseq.install.fairseq_setup import require_fairseq
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.stages.manifest import is_study_directory
from cheatcode_fairseq.stages.record import is_built_on
from cheatcode_fairseq.study.huggingface_model import HuggingFaceModel, require_huggingface
from cheatcode_fairseq.study.own_model import OwnModel

if TYPE_CHECKING:
    from cheatcode_fairseq.codes.code_set import Codes
    from cheatcode_fairseq.ladders.protocols import ModelLoader
    from cheatcode_fairseq.ladders.translator import Translator


def load_model(
    model: StrPath | OwnModel | HuggingFaceModel,
    langs: tuple[str, str] | None = None,
    beam: int = 5,
    precision: Literal["auto", "bf16", "fp32"] = "auto",
) -> "Translator":
    """Load a model that translates, encodes and scores plain text.

    Args:
        model: A study's directory, for its nested code model; a model file in a study, such as
            `baseline/model.pt` or `baseline/model.json`; or an `OwnModel` or `HuggingFaceModel`.
        langs: The source and target language. It is required unless `model` is a path.
        beam: The beam size.
        precision: `auto` is bf16 where the hardware supports it, and otherwise fp32.
    """
    settings = DecodingConfig(beam=beam)
    if isinstance(model, OwnModel | HuggingFaceModel):
        if langs is None:
            raise CheatcodeError('Pass the model\'s languages too, as in langs=("de", "en").')
        return model.load_translator(langs, settings, precision)
    path = Path(model).absolute()
    study = path if path.is_dir() else path.parent.parent
    if not is_study_directory(study):
        raise CheatcodeError(
            f"{model} is neither a study's directory nor a model file in one. For another model, "
            "pass OwnModel(checkpoint, ...) or HuggingFaceModel(name), and its languages."
        )
    is_huggingface = (study / "baseline" / "model.json").is_file()
    if path.is_dir():
        path = study / "codes" / ("model.safetensors" if is_huggingface else "model.pt")
    if not path.is_file():
        raise CheatcodeError(f"{path} is missing. Pass one of the model files in {study}.")
    dependency = "baseline" if is_huggingface else "vocabulary"
    if not is_built_on(path.parent, study / dependency):
        raise CheatcodeError(f"{path} was trained with another {dependency} than {study}'s.")
    create_loader = _create_huggingface_loader if is_huggingface else _create_fairseq_loader
    loader = create_loader(study / dependency, precision)
    from cheatcode_fairseq.ladders.translator import Translator

    tokenizer = loader.load_tokenizer()
    return Translator(loader.load_host(path, tokenizer, None), tokenizer, settings)


def load_codes(path: StrPath) -> "Codes":
    """Read a file that `Codes.save` or `--cheat-save-codes` wrote."""
    from cheatcode_fairseq.codes.code_set import Codes

    return Codes.load_file(path)


def _create_fairseq_loader(vocabulary_directory: Path, precision: str) -> "ModelLoader":
    require_fairseq()
    from cheatcode_fairseq.backends.fairseq.host import FairseqLoader

    return FairseqLoader(vocabulary_directory, precision)


def _create_huggingface_loader(baseline_directory: Path, precision: str) -> "ModelLoader":
    require_huggingface()
    from cheatcode_fairseq.backends.huggingface.loader import HuggingFaceLoader, ModelDescription

    description = ModelDescription.read_from(baseline_directory)
    if hash_model_directory(description.files.name) != description.file_digests:
        raise CheatcodeError(
            f"The study's model, {description.files.name}, has moved or changed since the study."
        )
    return HuggingFaceLoader(description.files, baseline_directory, precision)
