"""Selects and loads the spaCy pipeline for a language."""

import sys
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import stream_sentences
from cheatcode_fairseq.tagging.language_codes import get_base_language, is_unspaced
from cheatcode_fairseq.tagging.language_inference import infer_language

if TYPE_CHECKING:
    from spacy.language import Language

BLANK_PREFIX = "blank:"  # spaCy's name for a tokeniser with no trained component
MULTILINGUAL = "xx"
LANGUAGE_SAMPLE_LINES = 1000
# The pipelines that conda-forge has for spaCy 3.8, which `cheatcode setup` can therefore install.
# It has no Russian or Ukrainian one, and a small one for three languages only.
INSTALLABLE_PIPELINES = (
    *(f"en_core_web_{size}" for size in ("sm", "md", "lg", "trf")),
    *(f"de_core_news_{size}" for size in ("sm", "md", "lg")),
    *(f"zh_core_web_{size}" for size in ("sm", "md")),
    *(f"{lang}_core_news_md" for lang in ("ca", "da", "el", "es", "fr", "it", "ja", "lt")),
    *(f"{lang}_core_news_md" for lang in ("nb", "nl", "pl", "pt", "ro")),
    *(
        f"{x}_core_news_{size}"
        for x in ("fi", "hr", "ko", "mk", "sl", "sv")
        for size in ("md", "lg")
    ),
    *("fr_dep_news_trf", "ja_core_news_trf", "xx_ent_wiki_sm"),
)


def infer_file_language(path: Path) -> str:
    """Return `infer_language` for the start of a file. A pipe is not read: that would drain it."""
    lines = islice(stream_sentences(path), LANGUAGE_SAMPLE_LINES) if path.is_file() else ()
    return infer_language(list(lines), path)


def find_installed_pipeline(lang: str) -> str | None:
    """Return the smallest of spaCy's CPU pipelines for `lang` that is installed, or None."""
    from spacy.util import is_package

    names = (
        f"{lang}_core_{genre}_{size}" for size in ("sm", "md", "lg") for genre in ("web", "news")
    )
    return next(filter(is_package, names), None)


def find_installable_pipeline(lang: str) -> str | None:
    """Return the smallest pipeline for `lang` that `cheatcode setup` can install, or None."""
    return next((name for name in INSTALLABLE_PIPELINES if name.startswith(f"{lang}_core")), None)


def select_blank_pipeline(lang: str) -> str:
    """Return the name of the tokeniser for `lang`, or of the multilingual one if it has none."""
    name = f"{BLANK_PREFIX}{lang}"
    try:
        load_pipeline(name)
    except CheatcodeError:  # spaCy lacks the language, or a package that its tokeniser imports
        return f"{BLANK_PREFIX}{MULTILINGUAL}"
    return name


def uses_icu_segmentation(name: str) -> bool:
    """Return whether `name` is the blank pipeline of a language that is written without spaces."""
    return name.startswith(BLANK_PREFIX) and is_unspaced(name.removeprefix(BLANK_PREFIX))


def is_stock_pipeline(name: str) -> bool:
    """Return whether `name` is one of spaCy's own pipelines, and so has no custom component."""
    return name in INSTALLABLE_PIPELINES or name.startswith(BLANK_PREFIX)


def import_thinc_without_torch() -> None:
    """Skip thinc's optional import of torch, which takes longer than that of spaCy itself.

    The process can still import torch, but can then run no spaCy component that is built on it.
    So this does nothing if a package adds components to spaCy, as transformer pipelines need.
    """
    is_imported = "torch" in sys.modules or "thinc.compat" in sys.modules
    if not (is_imported or entry_points(group="spacy_factories")):
        sys.modules["torch"] = None  # type: ignore[assignment]  # makes the import fail
        try:
            import_module("thinc.compat")
        finally:
            del sys.modules["torch"]


@cache
def load_pipeline(name: str) -> "Language":
    """Load a pipeline by package name or directory.

    The parser is kept, because both the tags and the entities depend on it.
    """
    import spacy
    from spacy.tokenizer import Tokenizer
    from thinc.api import get_current_ops, use_ops

    from cheatcode_fairseq.tagging.rule_cache import cache_rule_matches
    from cheatcode_fairseq.tagging.shared_windows import share_windows
    from cheatcode_fairseq.tagging.tokenizer import SegmentingTokenizer

    use_icu = uses_icu_segmentation(name)
    # NumPy's matrix products use a CPU's full vector width, unlike those of spaCy's BLIS.
    has_blis = getattr(get_current_ops(), "use_blis", False)
    try:
        with use_ops("numpy", use_blis=False) if has_blis else nullcontext():
            nlp = spacy.load(
                f"{BLANK_PREFIX}{MULTILINGUAL}" if use_icu else name,
                exclude=["lemmatizer", "senter"],
            )
    except (OSError, ImportError, ValueError) as error:
        raise CheatcodeError(_describe_load_error(name, str(error).splitlines()[0])) from None
    if isinstance(nlp.tokenizer, Tokenizer):
        nlp.tokenizer = SegmentingTokenizer(nlp.tokenizer, use_icu)
    share_windows(nlp)
    cache_rule_matches(nlp)
    return nlp


def _describe_load_error(name: str, cause: str) -> str:
    if not name.isidentifier():
        return f"Cannot load the spaCy pipeline {name}: {cause}"
    state = "is not installed" if "[E050]" in cause else f"does not load ({cause})"
    if name in INSTALLABLE_PIPELINES:
        advice = f"Run: cheatcode setup --spacy-model {name}"
    elif alternative := find_installable_pipeline(get_base_language(name)):
        advice = f"To use {alternative} instead, run: cheatcode setup --spacy-model {alternative}"
    else:
        advice = "Install it as https://spacy.io/models describes, or omit --spacy-model."
    return f"The spaCy model {name} {state}. {advice}"
