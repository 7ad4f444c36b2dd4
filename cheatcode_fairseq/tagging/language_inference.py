"""Infers the language of a text from its file's extension, or else from its content."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.tagging.language_codes import get_base_language, is_language_code

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

SAMPLE_LINES, SAMPLE_LINE_CHARACTERS = 50, 200
MIN_PROBABILITY = 0.8
# A few words never reach MIN_PROBABILITY. ASCII text is then English if English is the most
# probable language under this prior, which is larger if the text has an English function word.
ENGLISH_PRIOR, ENGLISH_PRIOR_WITH_STOP_WORD = 3, 20
# The content contradicts an extension if it has this length and probability, and the
# extension's language is not among the most probable ones, which include all close relatives.
MIN_CONFLICT_CHARACTERS, MIN_CONFLICT_PROBABILITY, PLAUSIBLE_LANGUAGE_COUNT = 200, 0.99, 4
# Maltese or machine translation; Turkish or train; Telugu or test. The content decides.
AMBIGUOUS_EXTENSIONS = ("mt", "tr", "te", "ts", "ht")
EXTENSION = re.compile(r"([A-Za-z]{2,3})((?:[-_][A-Za-z0-9]{2,8})*)")


def infer_language(lines: Sequence[str], path: Path) -> str:
    """Return the base code of the language of `lines`, which were read from `path`.

    Raises:
        CheatcodeError: If neither the extension nor the text determines it, or they conflict.
    """
    sample = _sample_text(lines)
    for extension, subtags in _parse_extensions(path):
        lang = get_base_language(extension)
        if re.fullmatch("[-_][A-Z][a-z]{3}.*", subtags):  # a script subtag is never accidental
            return lang
        probabilities = _compute_probabilities(sample)
        if re.fullmatch("-[a-z]{2}", subtags) and subtags[1:] in probabilities:
            pair = (lang, subtags[1:])  # `de-en` is a language pair, but `pt-br` is a locale
            lang = max(pair, key=lambda code: probabilities.get(code, 0))
        detected = detect_language(lines)
        if detected is None or detected == lang:
            return lang
        if extension in AMBIGUOUS_EXTENSIONS:
            continue
        if (
            len(sample) >= MIN_CONFLICT_CHARACTERS
            and probabilities[detected] >= MIN_CONFLICT_PROBABILITY
            and lang not in islice(probabilities, PLAUSIBLE_LANGUAGE_COUNT)
            and _can_verify(lang)
        ):
            raise CheatcodeError(
                f"The extension of {path} indicates the language {lang}, but its text is "
                f"identified as {detected}. Pass --lang {detected} or --lang {lang}."
            )
        return lang
    if detected := detect_language(lines):
        return detected
    raise CheatcodeError(
        f"Cannot determine the language of {path} from its extension or its text. "
        "Pass --lang with a language code, such as --lang en."
    )


def detect_language(lines: Sequence[str]) -> str | None:
    """Return the base code of the language of `lines`, or None if the text is inconclusive."""
    sample = _sample_text(lines)
    if not any(map(str.isalpha, sample)):
        return None
    probabilities = _compute_probabilities(sample)
    lang, probability = next(iter(probabilities.items()))
    if probability >= MIN_PROBABILITY:
        return lang if is_language_code(lang) else None
    words = re.findall(r"\w+", sample.lower())
    if all(map(str.isascii, words)):
        from spacy.lang.en.stop_words import STOP_WORDS

        prior = ENGLISH_PRIOR if STOP_WORDS.isdisjoint(words) else ENGLISH_PRIOR_WITH_STOP_WORD
        if prior * probabilities["en"] >= probability:
            return "en"
    return None


def _parse_extensions(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the language subtag and the other subtags of each language extension, last first."""
    for suffix in reversed(path.suffixes):
        if (match := EXTENSION.fullmatch(suffix[1:])) and is_language_code(match[1]):
            yield match[1], match[2]


def _can_verify(lang: str) -> bool:
    """Return whether a mismatch with the text counts against the extension `lang`.

    The identifier mistakes a language that it lacks for a related one. But most strings of three
    letters are valid codes, so such an extension is trusted only if spaCy has its language.
    """
    if lang in _compute_probabilities(""):
        return True
    return len(lang) == 3 and find_spec(f"spacy.lang.{lang}") is None


def _sample_text(lines: Sequence[str]) -> str:
    distinct = [line for line in dict.fromkeys(lines) if line]
    step = len(distinct) // SAMPLE_LINES + 1
    return " ".join(line[:SAMPLE_LINE_CHARACTERS] for line in distinct[::step])


def _compute_probabilities(text: str) -> dict[str, float]:
    """Return the probability of each base language code, in descending order."""
    totals: dict[str, float] = {}
    for code, probability in _load_identifier().rank(text):
        lang = get_base_language(code)
        totals[lang] = totals.get(lang, 0) + probability
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


@cache
def _load_identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
