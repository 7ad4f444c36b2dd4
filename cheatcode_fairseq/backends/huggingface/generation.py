"""The search settings of a study: the model's own, without those that would distort a ladder."""

from typing import Any

from transformers import GenerationConfig

from cheatcode_fairseq.backends.huggingface.tokenizer import HuggingFaceTokenizer

# None of these stops a search from returning a reference to which the model gives probability 1.
# Sampling, repetition penalties, n-gram blocking, length limits and early stopping all can.
RETAINED_KEYS = ("length_penalty", "renormalize_logits", "forced_eos_token_id")
# These are set by the study, or have no effect on the output.
UNREPORTED_KEYS = (
    *("num_beams", "bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id"),
    *("transformers_version", "use_cache", "output_attentions", "output_hidden_states"),
)


def select_generation_settings(
    original: GenerationConfig, tokenizer: HuggingFaceTokenizer
) -> dict[str, Any]:
    """Return all effective settings except the beam size and the length limit."""
    settings = {
        key: value for key in RETAINED_KEYS if (value := getattr(original, key)) is not None
    }
    original_end_ids = original.eos_token_id or []
    if isinstance(original_end_ids, int):
        original_end_ids = [original_end_ids]
    end_ids = (tokenizer.end_id, tokenizer.tokenizer.eos_token_id, *original_end_ids)
    settings |= {
        "do_sample": False,
        "early_stopping": False,
        "eos_token_id": [i for i in dict.fromkeys(end_ids) if i is not None],
        "pad_token_id": tokenizer.padding_id,
    }
    keys = ("decoder_start_token_id", "forced_bos_token_id")
    settings |= dict(zip(keys, tokenizer.decoder_prefix, strict=False))
    # Marian bans its padding token, which it was not trained to avoid.
    if [tokenizer.padding_id] in (original.bad_words_ids or ()):
        settings["bad_words_ids"] = [[tokenizer.padding_id]]
    return settings


def list_overridden_settings(
    original: GenerationConfig, effective: dict[str, Any]
) -> dict[str, Any]:
    """Return the model's own settings that `effective` replaces or drops."""
    defaults = original._get_default_generation_params()
    return {
        key: value
        for key, value in original.to_diff_dict().items()
        if key in vars(GenerationConfig())
        and key not in UNREPORTED_KEYS
        and not key.startswith("_")
        and value != effective.get(key, defaults.get(key))
    }
