"""How a model is told the translation direction: language tags, a task prefix or a prompt."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import langcodes
from babel import Locale
from pydantic import BaseModel

from cheatcode_fairseq.core.errors import CheatcodeError

PLACEHOLDER = "{source}"
# Stands for the user's text while a chat template is rendered. It is a Unicode noncharacter.
SENTINEL = "\ufdd1"
CHAT_PROMPT = (
    "Translate this {0} text into {1}. Reply with only the translation.\n\n{0}: {{source}}\n{1}:"
)
COMPLETION_PROMPT = "{0}: {{source}}\n{1}:"
SEQ2SEQ_PROMPT = "translate {0} to {1}: {{source}}"
TAG_PATTERN = re.compile(r"[a-z]{2,3}_(?:[A-Z]{2}|[A-Z][a-z]{3})")  # mBART's and NLLB's
MAX_LANGUAGE_DISTANCE = 9  # langcodes gives regional variants less, and other languages more


class InputFormat(BaseModel, frozen=True):
    """Everything that turns a source line into the model's input."""

    prompt: str  # contains PLACEHOLDER once
    # The text around the source, with any chat template applied. It is stored with the study,
    # because a chat template may insert the current date.
    text_before: str
    text_after: str
    is_chat: bool = False
    source_tag: str | None = None
    target_tag: str | None = None


def build_input_format(
    tokenizer: Any, config: Any, langs: tuple[str, str], prompt: str | None
) -> InputFormat:
    """Return the format for `langs`, or raise if the model does not support that direction."""
    if prompt is not None and prompt.count(PLACEHOLDER) != 1:
        raise CheatcodeError(f"--prompt must contain {PLACEHOLDER} exactly once, not {prompt!r}.")
    tags: list[str | None] = [None, None]
    is_chat = not config.is_encoder_decoder and bool(tokenizer.chat_template)
    if not config.is_encoder_decoder:
        template = CHAT_PROMPT if is_chat else COMPLETION_PROMPT
        prompt = prompt or template.format(*map(_get_language_name, langs))
    elif known_tags := _list_language_tags(tokenizer):
        tags = [
            _select_tag(lang, known_tags, flag)
            for lang, flag in zip(langs, ("--source-lang", "--target-lang"), strict=True)
        ]
        prompt = prompt or PLACEHOLDER
    elif hasattr(tokenizer, "supported_language_codes"):
        prompt = prompt or _build_marian_prompt(tokenizer, langs)
    else:
        prompt = prompt or _build_task_prompt(config, langs)
    text = prompt.replace(PLACEHOLDER, SENTINEL)
    if is_chat:
        text = render_chat(tokenizer, [text])
    text_before, _, text_after = text.partition(SENTINEL)
    return InputFormat(
        prompt=prompt,
        text_before=text_before,
        text_after=text_after,
        is_chat=is_chat,
        source_tag=tags[0],
        target_tag=tags[1],
    )


def render_chat(tokenizer: Any, messages: list[str]) -> str:
    """Render the user's message, followed by either the assistant's reply or the cue for it."""
    conversation = [
        {"role": role, "content": content}
        for role, content in zip(("user", "assistant"), messages, strict=False)
    ]
    return tokenizer.apply_chat_template(
        conversation,
        tokenize=False,
        add_generation_prompt=len(messages) == 1,
        enable_thinking=False,
    )


def _list_language_tags(tokenizer: Any) -> list[str]:
    """Return the language codes of an M2M-100, NLLB or mBART tokenizer."""
    if not hasattr(tokenizer, "set_src_lang_special_tokens"):
        return []
    added_tags = filter(TAG_PATTERN.fullmatch, tokenizer.get_added_vocab())
    return list(getattr(tokenizer, "lang_code_to_id", None) or added_tags)


def _build_marian_prompt(tokenizer: Any, langs: tuple[str, str]) -> str:
    """Check the direction that the tokenizer declares, and add a `>>tag<<` if it has any."""
    tags = [tag[2:-2] for tag in tokenizer.supported_language_codes]
    declared_langs = (tokenizer.source_lang, None if tags else tokenizer.target_lang)
    for lang, declared in zip(langs, declared_langs, strict=True):
        # A group of languages, such as `gem` or `ROMANCE`, has no name and cannot be checked.
        if declared and _find_language_name(declared) and not _find_tag(lang, [declared]):
            raise CheatcodeError(
                f"The model translates {tokenizer.source_lang} into {tokenizer.target_lang}, not "
                f"{langs[0]} into {langs[1]}. Check --source-lang and --target-lang."
            )
    if not tags:
        return PLACEHOLDER
    return f">>{_select_tag(langs[1], tags, '--target-lang')}<< {PLACEHOLDER}"


def _build_task_prompt(config: Any, langs: tuple[str, str]) -> str:
    """Return the prefix that a T5 configuration lists for the direction."""
    tasks: Mapping[str, Any] = getattr(config, "task_specific_params", None) or {}
    prefixes = {
        (match[1], match[2]): settings.get("prefix", "")
        for task, settings in tasks.items()
        if (match := re.fullmatch(r"translation_(\w+)_to_(\w+)", task))
    }
    if not prefixes:
        is_t5 = "t5" in config.model_type
        return SEQ2SEQ_PROMPT.format(*map(_get_language_name, langs)) if is_t5 else PLACEHOLDER
    for direction, prefix in prefixes.items():
        if all(_find_tag(lang, [tag]) for lang, tag in zip(langs, direction, strict=True)):
            return prefix + PLACEHOLDER
    directions = ", ".join(f"{source} into {target}" for source, target in prefixes)
    raise CheatcodeError(
        f"The model translates {directions}; not {langs[0]} into {langs[1]}. If it was trained "
        f"on that direction too, pass its prefix: --prompt 'PREFIX {PLACEHOLDER}'."
    )


def _select_tag(lang: str, tags: Collection[str], flag: str) -> str:
    if tag := _find_tag(lang, tags):
        return tag
    raise CheatcodeError(
        f"{flag} {lang} is not a language of the model. Its tags are: {', '.join(sorted(tags))}."
    )


def _find_tag(lang: str, tags: Collection[str]) -> str | None:
    """Return the tag that denotes `lang`, in whatever form of code either is written."""
    if lang in tags:
        return lang
    # mBART writes XX where it means no region.
    codes = {code: tag for tag in tags if langcodes.tag_is_valid(code := tag.removesuffix("_XX"))}
    if not langcodes.tag_is_valid(lang):
        return None
    # langcodes also matches a language to one that its speakers usually understand.
    language = _get_macrolanguage(lang)
    candidates = [code for code in codes if _get_macrolanguage(code) == language]
    closest = langcodes.closest_supported_match(lang, candidates, MAX_LANGUAGE_DISTANCE)
    return codes[closest] if closest else None


def _get_macrolanguage(code: str) -> str | None:
    return langcodes.Language.get(code).prefer_macrolanguage().language


def _find_language_name(lang: str) -> str | None:
    if not langcodes.tag_is_valid(lang) or (language := _get_macrolanguage(lang)) == "mul":
        return None
    return Locale("en").languages.get(language)


def _get_language_name(lang: str) -> str:
    if name := _find_language_name(lang):
        return name
    raise CheatcodeError(
        f"The default prompt needs the name of the language {lang}, which is not a known code. "
        f"Pass a code such as de, or --prompt 'TEXT {PLACEHOLDER}'."
    )
