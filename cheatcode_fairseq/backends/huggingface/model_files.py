"""Reads a model from the hub or a directory. It runs no remote code, and by default no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, hf_hub_download
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from cheatcode_fairseq.core.errors import CheatcodeError


@dataclass(frozen=True)
class ModelFiles:
    """The files of one model, which are only ever read."""

    name: str  # a hub name, or an absolute path
    revision: str | None  # a hub model's commit
    allow_pickle: bool = False

    @classmethod
    def resolve_name(cls, name: str, revision: str | None, allow_pickle: bool) -> "ModelFiles":
        """Pin a hub name to a commit, so that every job and rerun reads the same weights."""
        if Path(name).is_dir():
            if not Path(name, "config.json").is_file():
                raise CheatcodeError(f"--hf-model {name} has no config.json.")
            if revision:
                raise CheatcodeError(f"--hf-revision needs a hub model, but {name} is a directory.")
            return cls(str(Path(name).resolve()), None, allow_pickle)
        try:
            config_path = hf_hub_download(name, "config.json", revision=revision)
        except errors.GatedRepoError:
            cause = "the model is gated. Accept its terms on the hub, and run: hf auth login"
        except errors.RevisionNotFoundError:
            cause = f"the hub has no revision {revision} of it."
        except errors.LocalEntryNotFoundError:
            cause = (
                "it is not a directory or in the cache, and the hub did not provide it. "
                "Check the name and the network connection."
            )
        except (errors.HFValidationError, errors.EntryNotFoundError, errors.HfHubHTTPError):
            cause = "it is neither a directory nor a model on the hub that you can access."
        else:
            return cls(name, Path(config_path).parent.name, allow_pickle)
        raise CheatcodeError(f"Cannot load --hf-model {name}: {cause}")

    def load_config(self) -> Any:
        with self._translate_errors("configuration"):
            config = AutoConfig.from_pretrained(self.name, **self._get_options())
        is_encoder = not config.is_encoder_decoder and (
            config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
            and not getattr(config, "is_decoder", False)
        )
        if is_encoder or type(config) not in _get_model_class(config)._model_mapping:
            raise CheatcodeError(
                f"--hf-model {self.name} has model_type {config.model_type}, which does not "
                "generate text from text. Pass an encoder-decoder or a causal language model."
            )
        return config

    def load_tokenizer(self) -> Any:
        with self._translate_errors("tokenizer"):
            return AutoTokenizer.from_pretrained(self.name, **self._get_options())

    def load_generation_config(self) -> GenerationConfig:
        revision = self.revision or "main"
        try:
            return GenerationConfig.from_pretrained(self.name, revision=revision)
        except OSError:  # older models keep these settings in config.json
            return GenerationConfig.from_pretrained(self.name, "config.json", revision=revision)

    def count_parameters(self) -> int:
        """Count the model's parameters without reading or allocating them."""
        config = self.load_config()
        with torch.device("meta"):
            return _get_model_class(config).from_config(config).num_parameters()

    def load_model(self, dtype: torch.dtype, **placement: Any) -> Any:
        """Load the weights in evaluation mode. `placement` has accelerate's device arguments."""
        config = self.load_config()
        with self._translate_errors("weights"):
            model, loading_info = _get_model_class(config).from_pretrained(
                self.name,
                dtype=dtype,
                use_safetensors=None if self.allow_pickle else True,
                weights_only=True,
                output_loading_info=True,
                **placement,
                **self._get_options(),
            )
        if missing_keys := sorted(loading_info["missing_keys"]):
            raise CheatcodeError(
                f"--hf-model {self.name} lacks {len(missing_keys)} of the weights of "
                f"{type(model).__name__}, such as {missing_keys[0]}."
            )
        return model.eval()

    def _get_options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}

    @contextmanager
    def _translate_errors(self, part: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # the libraries' errors for a bad file share no base class
            cause = " ".join(str(error).split())
            if "trust_remote_code" in cause:
                cause = "it needs code from its repository, which cheatcode never runs."
            elif isinstance(error, OSError) and "safetensors" in cause and not self.allow_pickle:
                cause = (
                    "it has no safetensors weights. If it has a pytorch_model.bin that you trust, "
                    "add --allow-pickle."
                )
            raise CheatcodeError(f"Cannot load the {part} of {self.name}: {cause}") from error


def _get_model_class(config: Any) -> Any:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
