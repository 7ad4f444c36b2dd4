"""Reads the language tags of a `translation_multi_simple_epoch` model from its task settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq.data.multilingual.multilingual_utils import augment_dictionary, get_lang_tok

from cheatcode_fairseq.backends.fairseq.vocabulary import SideFiles, read_dictionary
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import read_raw_lines

MULTILINGUAL_TASK = "translation_multi_simple_epoch"
# These have a model for each language, or a tag after the end-of-sentence token.
UNSUPPORTED_TASKS = (
    *("multilingual_translation", "multilingual_denoising", "online_backtranslation"),
    *("semisupervised_translation", "translation_from_pretrained_bart"),
)


def add_language_tags(
    sides: list[SideFiles], task: Any, vocabulary_sizes: tuple[int, int], checkpoint: Path
) -> list[SideFiles]:
    """Return `sides` with the tags, and the symbols that fairseq appends to each dictionary.

    Args:
        sides: The source's files and the target's.
        task: The checkpoint's task settings.
        vocabulary_sizes: The checkpoint's numbers of source and target embeddings.
        checkpoint: The checkpoint's path, beside which its `--lang-dict` file is looked for.
    """
    style = getattr(task, "lang_tok_style", "multilingual")
    default_specs = (task.encoder_langtok, "tgt" if task.decoder_langtok else None)
    specs = (getattr(task, "langtoks", None) or {}).get("main", default_specs)
    tagged_sides = []
    for side, spec, size in zip(sides, specs, vocabulary_sizes, strict=True):
        dictionary = read_dictionary(side.dictionary)
        listed_count = len(dictionary)
        if listed_count != size:
            languages = _list_languages(task, checkpoint)
            augment_dictionary(dictionary, languages, style, task.langtoks_specs, task.extra_data)
        tag = None
        if spec:
            is_source_tag = side is sides[0] and spec.startswith("src")
            tag = get_lang_tok(sides[0 if is_source_tag else 1].lang, style, spec)
            if tag not in dictionary:
                raise CheatcodeError(
                    f"{checkpoint} is multilingual, and has no language tag {tag}. Use the "
                    "model's own codes for --source-lang and --target-lang: "
                    f"{', '.join(_list_languages(task, checkpoint))}."
                )
        tagged_sides.append(
            replace(
                side,
                extra_symbols=tuple(dictionary.symbols[listed_count:]),
                tag=tag,
                tag_replaces_eos=bool(tag and task.lang_tok_replacing_bos_eos),
            )
        )
    return tagged_sides


def _list_languages(task: Any, checkpoint: Path) -> list[str]:
    """Return the model's languages in the order of their tags."""
    if task.lang_dict:
        local_path = checkpoint.with_name(Path(task.lang_dict).name)
        path = local_path if local_path.is_file() else Path(task.lang_dict)
        if not path.is_file():
            raise CheatcodeError(
                f"{checkpoint} is multilingual, and its --lang-dict {task.lang_dict} is missing. "
                f"Copy that list of languages to {local_path}."
            )
        return "".join(read_raw_lines(path)).split()
    pairs = task.lang_pairs.split(",") if isinstance(task.lang_pairs, str) else task.lang_pairs
    return list(task.langs or sorted({lang for pair in pairs for lang in pair.split("-")}))
