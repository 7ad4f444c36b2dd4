"""Verifies that training starts from the weights that the flags name.

fairseq trains from scratch if `--restore-file` is mistyped, ignores `--finetune-from-model` if
`--save-dir` contains a checkpoint, and loads weights into a model with a different head count.
"""

from operator import attrgetter
from pathlib import Path
from typing import Any

from fairseq.models import FairseqEncoderDecoderModel
from fairseq.models.transformer import TransformerConfig, TransformerModelBase

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_file
from cheatcode_fairseq.core.rungs import FORMAT_1_ENCODER
from cheatcode_fairseq.plugin.checkpoints import (
    complete_transformer_config,
    find_vocabulary_mismatches,
    read_checkpoint,
)
from cheatcode_fairseq.plugin.model import format_flag

LAST_CHECKPOINT = "checkpoint_last.pt"
SIDE_SETTINGS = (
    "embed_dim",
    "ffn_embed_dim",
    "layers",
    "attention_heads",
    "normalize_before",
    "learned_pos",
)
# The settings that change what a given set of weights computes.
ARCHITECTURE_SETTINGS = (
    *(f"{side}.{name}" for side in ("encoder", "decoder") for name in SIDE_SETTINGS),
    "activation_fn",
    "layernorm_embedding",
    "no_decoder_final_norm",
    "no_scale_embedding",
    "no_token_positional_embeddings",
    "share_all_embeddings",
    "share_decoder_input_output_embed",
)
CODE_SETTINGS = ("cheat_mode", "cheat_size", "cheat_hidden_size", "cheat_encoder")


def check_initial_checkpoint(
    model: FairseqEncoderDecoderModel, save_dir: str, restore_file: str, finetune_from: str | None
) -> str | None:
    """Validate the checkpoint that fairseq is about to load into `model`.

    Returns:
        The digest of the `--finetune-from-model` file that this run descends from, if any.
    """
    for flag, path in (("--finetune-from-model", finetune_from), ("--restore-file", restore_file)):
        if path not in (None, LAST_CHECKPOINT) and not Path(path).is_file():
            raise CheatcodeError(f"{flag} {path}: no such file.")
    origin = hash_file(Path(finetune_from)) if finetune_from else None
    resume_path = Path(save_dir if restore_file == LAST_CHECKPOINT else "", restore_file)
    if resume_path.is_file():
        state = _read_matching_checkpoint(model, str(resume_path))
        saved_origin = state.get("task_state", {}).get("origin")
        if origin and origin != saved_origin:
            raise CheatcodeError(
                f"{resume_path} did not start from --finetune-from-model {finetune_from}, and "
                "fairseq would resume from it instead. Pass an empty directory as --save-dir."
            )
        return saved_origin
    if finetune_from:
        _read_matching_checkpoint(model, finetune_from)
    return origin


def get_effective_setting(config: TransformerConfig, name: str) -> Any:
    """Return the value that the model uses for the setting `name`, such as `encoder.layers`."""
    if name == "share_decoder_input_output_embed" and config.share_all_embeddings:
        return True
    if name == "cheat_encoder":  # format 1 checkpoints lack it
        return getattr(config, name, FORMAT_1_ENCODER)
    return attrgetter(name)(config) if "." in name else getattr(config, name, None)


def _read_matching_checkpoint(model: FairseqEncoderDecoderModel, path: str) -> dict[str, Any]:
    state = read_checkpoint(path)
    if not isinstance(model, TransformerModelBase):
        return state
    saved_config = complete_transformer_config(state["cfg"].model)
    has_code = getattr(saved_config, "cheat_size", 0)
    problems = []
    for name in ARCHITECTURE_SETTINGS + (CODE_SETTINGS if has_code else ()):
        actual, expected = (str(get_effective_setting(c, name)) for c in (model.cfg, saved_config))
        if actual != expected:
            problems.append(f"{format_flag(name)} is {actual}, but {expected} in the checkpoint")
    sizes = (part.embed_tokens.num_embeddings for part in (model.encoder, model.decoder))
    problems += find_vocabulary_mismatches(state, *sizes)
    if problems:
        raise CheatcodeError(f"The model does not match {path}:\n  " + "\n  ".join(problems))
    return state
