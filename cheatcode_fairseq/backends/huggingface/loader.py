"""Loads the baseline, a code adapter or a fine-tuned rung of a Hugging Face study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from cheatcode_fairseq.backends.huggingface.adapter_hooks import build_adapter
from cheatcode_fairseq.backends.huggingface.generation import (
    list_overridden_settings,
    select_generation_settings,
)
from cheatcode_fairseq.backends.huggingface.host import HuggingFaceHost
from cheatcode_fairseq.backends.huggingface.model_files import ModelFiles
from cheatcode_fairseq.backends.huggingface.placement import get_weight_dtype, plan_placement
from cheatcode_fairseq.backends.huggingface.prompts import InputFormat, build_input_format
from cheatcode_fairseq.backends.huggingface.tokenizer import HuggingFaceTokenizer
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_model_directory, write_text
from cheatcode_fairseq.core.formats import check_format_version
from cheatcode_fairseq.core.rungs import FORMAT_1_ENCODER, CodeRung, EncoderName
from cheatcode_fairseq.hardware.precision import get_device_type, resolve_precision
from cheatcode_fairseq.ladders.training_state import load_tensors, restore_trained_tensors

MODEL_FORMAT = 1
DESCRIPTION_FILENAME = "model.json"


class ModelDescription(BaseModel, frozen=True):
    """`model.json`: which model a stage used and how, and what it trained on top of it."""

    format: int = MODEL_FORMAT
    files: ModelFiles
    file_digests: list[str]  # of a model in a directory, which can change under its name
    input_format: InputFormat
    generation: dict[str, Any]
    overridden_generation: dict[str, Any]
    code_rungs: list[str] = []  # if the stage trained an adapter
    code_encoder: EncoderName = FORMAT_1_ENCODER
    finetuning_method: str | None = None  # if it fine-tuned the model: `full` or `lora`

    @classmethod
    def describe_baseline(
        cls, files: ModelFiles, langs: tuple[str, str], prompt: str | None
    ) -> "ModelDescription":
        """Read everything but the weights. Raise if the model cannot translate `langs`."""
        config, tokenizer = files.load_config(), files.load_tokenizer()
        input_format = build_input_format(tokenizer, config, langs, prompt)
        original = files.load_generation_config()
        start_id = original.decoder_start_token_id
        if start_id is None:
            start_id = getattr(config, "decoder_start_token_id", None)
        wrapper = HuggingFaceTokenizer(tokenizer, config, input_format, start_id)
        generation = select_generation_settings(original, wrapper)
        return cls(
            files=files,
            file_digests=hash_model_directory(files.name),
            input_format=input_format,
            generation=generation,
            overridden_generation=list_overridden_settings(original, generation),
        )

    @classmethod
    def read_from(cls, directory: Path) -> "ModelDescription":
        path = directory / DESCRIPTION_FILENAME
        try:
            description = cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise CheatcodeError(f"Cannot read {path}: {error.strerror}.") from None
        except ValidationError:
            raise CheatcodeError(f"{path} is corrupt, or from a newer release.") from None
        check_format_version(path, "model", description.format, MODEL_FORMAT)
        return description

    def write_to(self, directory: Path) -> None:
        write_text(directory / DESCRIPTION_FILENAME, self.model_dump_json(indent=1) + "\n")

    def load_tokenizer(self) -> HuggingFaceTokenizer:
        files, start_id = self.files, self.generation.get("decoder_start_token_id")
        return HuggingFaceTokenizer(
            files.load_tokenizer(), files.load_config(), self.input_format, start_id
        )

    def build_host(self, tokenizer: HuggingFaceTokenizer, precision: str) -> HuggingFaceHost:
        """Load the baseline, with an untrained adapter or trainable weights if it has those."""
        precision, method = resolve_precision(precision, get_device_type()), self.finetuning_method
        placement = plan_placement(self.files.count_parameters(), precision, method)
        model = self.files.load_model(get_weight_dtype(precision, method), **placement)
        host = HuggingFaceHost(model, tokenizer, self.generation, precision)
        if rungs := list(filter(None, map(CodeRung.parse_name, self.code_rungs))):
            host.attach_adapter(build_adapter(model, rungs, self.code_encoder))
        if method:
            host.unfreeze_weights(method)
        return host


@dataclass(frozen=True)
class HuggingFaceLoader:
    """A checkpoint is a safetensors file beside its `model.json`, or that file alone."""

    files: ModelFiles  # the current location, since a model's directory may have moved
    baseline_directory: Path
    precision: str
    decodes_in_workers = False

    def load_tokenizer(self) -> HuggingFaceTokenizer:
        return self.read_description(self.baseline_directory).load_tokenizer()

    def read_description(self, directory: Path) -> ModelDescription:
        return ModelDescription.read_from(directory).model_copy(update={"files": self.files})

    def load_host(
        self, checkpoint: Path, tokenizer: HuggingFaceTokenizer, previous: HuggingFaceHost | None
    ) -> HuggingFaceHost:
        description = self.read_description(checkpoint.parent)
        if previous:
            del previous.model  # so that two copies are never in memory
        host = description.build_host(tokenizer, self.precision)
        if checkpoint.name != DESCRIPTION_FILENAME:
            restore_trained_tensors(host.get_trainable_module(), load_tensors(checkpoint)[0])
        return host
