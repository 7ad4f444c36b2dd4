"""Reads a checkpoint without executing code from it, and validates its architecture."""

import pickle
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from operator import attrgetter
from typing import Any

from fairseq import checkpoint_utils
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_REGISTRY
from fairseq.models.bart import BARTModel
from fairseq.models.transformer import TransformerConfig, TransformerModel, base_architecture

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.formats import check_format_version
from cheatcode_fairseq.plugin.legacy_serialisation import convert_legacy_file
from cheatcode_fairseq.plugin.model import CheatTransformer, format_flag
from cheatcode_fairseq.plugin.safe_unpickling import load_plain_state

FORMAT_VERSION, FORMAT_KEY = 1, "cheatcode_format"
# Training read its initial embeddings from these files. The checkpoint's weights replace them.
EMBEDDING_PATH_OVERRIDES = {"encoder_embed_path": None, "decoder_embed_path": None}
# A Transformer with any of these settings cannot host a cheat code.
UNSUPPORTED_SETTINGS = (
    *("adaptive_input", "adaptive_softmax_cutoff", "base_layers", "cross_self_attention"),
    *("no_cross_attention", "quant_noise.pq", "quant_noise.scalar"),
    *("encoder.layers_to_keep", "decoder.layers_to_keep"),
    *("encoder.xformers_att_config", "decoder.xformers_att_config"),
)
NORMFORMER_WEIGHTS = ("attn_ln", "c_attn", "ffn_layernorm", "w_resid")


class CorruptCheckpointError(CheatcodeError):
    """The file fails its checksums, is truncated or is not a fairseq checkpoint."""


def read_raw_checkpoint(path: StrPath, mmap: bool = False) -> dict[str, Any]:
    """Return the stored state, after verifying the checksums that torch ignores.

    Args:
        path: The checkpoint file.
        mmap: Whether to map the tensors. The file must then not be overwritten while they live.
    """
    with _convert_read_errors(path):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                # `torch.serialization.set_crc32_options(False)` omits the checksums.
                if archive.infolist()[0].CRC and (member := archive.testzip()):
                    raise zipfile.BadZipFile(member)
            state = load_plain_state(path, mmap)
        else:
            state = load_plain_state(convert_legacy_file(path), mmap=False)
        state["model"].keys()
    # A checkpoint from stock fairseq has no format version.
    version = (state.get("task_state") or {}).get(FORMAT_KEY, FORMAT_VERSION)
    check_format_version(path, "checkpoint", version, FORMAT_VERSION)
    return state


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Return the state as fairseq upgrades it, so that it has a `cfg` whatever its age."""
    with _convert_read_errors(path):
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path), EMBEDDING_PATH_OVERRIDES)
        model_config = state["cfg"].model
        if BARTModel in _find_model_classes(model_config):  # the same weights and computation
            model_config._name = model_config.arch = "transformer"
    return state


@contextmanager
def _convert_read_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise CheatcodeError(f"Cannot read {path}: {error.strerror}.") from None
    except (CheatcodeError, MemoryError):
        raise
    except Exception as error:  # torch and fairseq raise many types for a corrupt file
        global_name = re.search(r"GLOBAL ([\w.]+)", str(error))
        if global_name and isinstance(error, pickle.UnpicklingError):
            raise CheatcodeError(
                f"{path} is rejected: loading it would execute {global_name[1]}. A checkpoint "
                "must contain only weights and settings."
            ) from None
        raise CorruptCheckpointError(f"{path} is corrupt, or not a fairseq checkpoint.") from error


def parse_transformer_config(state: dict[str, Any], path: StrPath) -> TransformerConfig:
    """Return the model's settings, or raise for an unsupported architecture.

    Call this before building the model, because fairseq passes some settings to `eval`.
    """
    saved_config = state["cfg"].model
    if not {TransformerModel, CheatTransformer} & _find_model_classes(saved_config):
        name = _get_architecture_name(saved_config)
        raise CheatcodeError(f"{path} has an unsupported architecture: {name}, not transformer.")
    config = complete_transformer_config(saved_config)
    problems = [format_flag(name) for name in UNSUPPORTED_SETTINGS if attrgetter(name)(config)]
    problems += [name for name in NORMFORMER_WEIGHTS if any(name in key for key in state["model"])]
    if config.decoder.input_dim not in (None, config.decoder.embed_dim):
        problems.append("--decoder-input-dim")
    if problems:
        raise CheatcodeError(
            f"{path} has an unsupported architecture: a transformer with {', '.join(problems)}."
        )
    return config


def complete_transformer_config(saved_config: Any) -> TransformerConfig:
    """Return `saved_config` with fairseq's defaults for the settings that it predates."""
    if isinstance(saved_config, Namespace):
        base_architecture(saved_config := copy(saved_config))
    return TransformerConfig.from_namespace(saved_config)


def get_vocabulary_sizes(state: dict[str, Any]) -> tuple[int, int]:
    """Return the number of source and target embeddings in a Transformer's checkpoint."""
    source, target = (
        state["model"].get(f"{part}.embed_tokens.weight", ()) for part in ("encoder", "decoder")
    )
    return len(source), len(target)


def find_vocabulary_mismatches(
    state: dict[str, Any], source_size: int, target_size: int
) -> list[str]:
    """Describe each dictionary whose size differs from that of the checkpoint's embeddings."""
    sizes = {"source": source_size, "target": target_size}
    return [
        f"the {side} dictionary has {size:,} entries, but {expected:,} in the checkpoint"
        for (side, size), expected in zip(sizes.items(), get_vocabulary_sizes(state), strict=True)
        if size != expected
    ]


def _get_architecture_name(model_config: Any) -> str | None:
    return getattr(model_config, "_name", None) or getattr(model_config, "arch", None)


def _find_model_classes(model_config: Any) -> set[type | None]:
    name = _get_architecture_name(model_config)
    return {MODEL_REGISTRY.get(name), ARCH_MODEL_REGISTRY.get(name)}
