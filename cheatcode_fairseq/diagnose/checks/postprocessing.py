"""Checks that a translation was post-processed into the same form as its reference."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from cheatcode_fairseq.core.subword_marks import MIN_MARKED_FRACTION, SUBWORD_SCHEMES
from cheatcode_fairseq.core.text import InputCheckError
from cheatcode_fairseq.core.words import UNSPACED_CHARACTER
from cheatcode_fairseq.diagnose.checks.input_text import InputText

MIN_EVIDENCE_COUNT = 3
# Similarity must exceed chance by this, plus the noise of one line over the root of the line count.
MIN_EXCESS_SIMILARITY, LINE_SIMILARITY_NOISE = 0.03, 0.3
MIN_RATE_RATIO = 5
MIN_LOWERCASED_FRACTION, MIN_TRUECASED_FRACTION = 0.8, 0.6
BYTE_PIECES = regex.compile(r"<0x[C-F][0-9A-F]>(?: ?<0x[89AB][0-9A-F]>)+")
# Unlike a stray &amp;, which submitted WMT systems contain, these come only from preprocessing.
MOSES_ESCAPE = regex.compile(r"&(?:apos|#91|#93|#124);|@[-,./]@|-[LR][RS]B-")
PENN_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]"}
WORD, CAPITAL_LETTER = regex.compile(r"\w+"), regex.compile(r"\p{Lu}")
SPECIAL_TOKEN = r"(?:</?s>|<pad>|<eos>|<\|\w+\|>|\[(?:CLS|SEP)\]|__\w{2,8}__|>>\w{2,8}<<)"
NLLB_LANGUAGE_TAG = r"[a-z]{3}_[A-Z][a-z]{3}\b"


@dataclass(frozen=True)
class ProcessingTrace:
    """A trace of preprocessing, measured as the rate of `processed` among both patterns."""

    description: str
    processed: regex.Pattern[str]
    unprocessed: regex.Pattern[str]
    min_rate: float
    remedy: str

    def measure_lines(self, lines: Sequence[str]) -> tuple[int, float]:
        """Return the count and the rate of `processed` in `lines`."""
        content = "\n".join(lines)
        count = len(self.processed.findall(content))
        return count, count and count / (count + len(self.unprocessed.findall(content)))


UNSPACED = UNSPACED_CHARACTER.pattern
PROCESSING_TRACES = (
    ProcessingTrace(
        "is HTML-escaped",
        regex.compile(r"&(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);"),
        regex.compile(r"""["'<>]|&(?!#?\w+;)"""),
        0.5,
        "Unescape it (html.unescape, or sacremoses detokenize).",
    ),
    ProcessingTrace(
        "is tokenised",
        regex.compile(r" (?<=\w )[.,](?!\S| \.)"),
        regex.compile(r"[.,](?<=\w.)(?!\S)"),
        0.5,
        "Detokenise it (sacremoses detokenize).",
    ),
    ProcessingTrace(
        "is tokenised with spaces",
        regex.compile(f" (?<={UNSPACED} )(?={UNSPACED})"),
        regex.compile(f"{UNSPACED}(?={UNSPACED})"),
        0.15,
        "Remove the spaces that the word segmenter inserted.",
    ),
    ProcessingTrace(
        "has special tokens",
        regex.compile(f"^(?:{SPECIAL_TOKEN}|{NLLB_LANGUAGE_TAG})|{SPECIAL_TOKEN}$", regex.M),
        regex.compile(r"^.", regex.M),
        0.4,
        "Decode it without them (skip_special_tokens=True).",
    ),
)


def check_subwords(text: InputText, contexts: Sequence[InputText]) -> None:
    """Raise if `text` has subword marks, even on a few lines, that `contexts` do not explain.

    One line suffices if removing its mark gives a string that the same line of a context has.
    Otherwise `text` must have several more marked lines than `contexts`.
    """
    content = "\n".join(text.lines)
    min_count = min(MIN_EVIDENCE_COUNT, math.ceil(MIN_MARKED_FRACTION * len(text.lines)))
    for mark, scheme in SUBWORD_SCHEMES.items():
        if mark not in content:
            continue
        unexplained_indices = []
        for index in scheme.find_marked_indices(text.lines):
            context = _join_context(contexts, index)
            if mark.casefold() in context.casefold():
                continue
            matches = [match.groups("") for match in scheme.pattern.finditer(text.lines[index])]
            if any("".join(groups) in context for groups in matches):
                raise InputCheckError(f"{text.label}, {scheme.describe_line(text.lines, index)}")
            # In "mail me@@ home", the mark is followed by a whole word of the context.
            if not {groups[-1] for groups in matches}.issubset(WORD.findall(context)):
                unexplained_indices.append(index)
        context_count = sum(mark in line for context in contexts for line in context.lines)
        if len(unexplained_indices) >= min_count + context_count:
            message = scheme.describe_line(text.lines, unexplained_indices[0])
            raise InputCheckError(f"{text.label}, {message}")


def check_escapes(text: InputText, contexts: Sequence[InputText]) -> None:
    """Raise if a line of `text` has colour codes, or byte pieces or escapes unlike `contexts`."""
    for index, line in enumerate(text.lines):
        if "\x1b[" in line:
            raise InputCheckError(
                f"{text.label}, line {index + 1}: contains terminal colour codes (ESC [). Write "
                "the file without them."
            )
        match = BYTE_PIECES.search(line) if "<0x" in line else None
        if match and "<0x" not in _join_context(contexts, index):
            raise InputCheckError(
                f"{text.label}, line {index + 1}: still in subwords ({match[0]} encodes a "
                "character as byte pieces). Decode it with its SentencePiece model."
            )
        if "&" not in line and "@" not in line and "B-" not in line:
            continue
        context = _join_context(contexts, index)
        for escape in dict.fromkeys(MOSES_ESCAPE.findall(line)):
            character = PENN_BRACKETS.get(escape, html.unescape(escape).strip("@"))
            if escape not in context and character in context.replace("’", "'"):
                raise InputCheckError(
                    f"{text.label}, line {index + 1}: still escaped by a tokeniser ({escape} for "
                    f"{character!r}). Detokenise it (sacremoses detokenize)."
                )


def check_surface_form(text: InputText, reference: InputText, *, lowercase: bool) -> None:
    """Raise if only one of `text` and `reference` is tokenised, escaped or lower-cased.

    Output that is no more similar to its reference than chance, such as an untrained model's, is
    exempt: its spacing and case are no evidence of preprocessing.
    """
    indices = text.sample_shared_indices(reference)
    samples = [
        InputText(side.label, [side.lines[i] for i in indices]) for side in (text, reference)
    ]
    message = describe_processing_mismatch(*samples)
    if not message and not lowercase:
        message = _describe_case_mismatch(*samples)
    if message:
        chance = text.compute_similarity(reference, len(indices) // 2) if len(indices) > 1 else 0
        margin = MIN_EXCESS_SIMILARITY + LINE_SIMILARITY_NOISE / math.sqrt(len(indices))
        if text.compute_similarity(reference) >= chance + margin:
            raise InputCheckError(message)


def _join_context(contexts: Sequence[InputText], index: int) -> str:
    return "\n".join(context.lines[index] for context in contexts)


def describe_processing_mismatch(text: InputText, reference: InputText) -> str | None:
    for trace in PROCESSING_TRACES:
        for side, other in (text, reference), (reference, text):
            count, rate = trace.measure_lines(side.lines)
            if (
                count >= MIN_EVIDENCE_COUNT
                and rate >= trace.min_rate
                and rate >= MIN_RATE_RATIO * trace.measure_lines(other.lines)[1]
            ):
                match = next(filter(None, map(trace.processed.search, side.lines)))
                excerpt = match.string[max(0, match.start() - 30) : match.end() + 20]
                return (
                    f"{side.label} {trace.description} ({excerpt!r}), unlike {other.label}. "
                    f"{trace.remedy}"
                )
    return None


def _describe_case_mismatch(text: InputText, reference: InputText) -> str | None:
    remedy = "Restore its case, or pass --lowercase to score without case."
    for side, other in (text, reference), (reference, text):
        if _is_lowercased(side.lines, other.lines):
            if "".join(other.lines).isupper():
                return f"{other.label} is upper-cased, unlike {side.label}. {remedy}"
            return f"{side.label} is lower-cased, unlike {other.label}. {remedy}"
    if _is_truecased(text.lines, reference.lines):
        return (
            f"{text.label} is truecased: its lines begin in lower case, unlike those of "
            f"{reference.label}. {remedy}"
        )
    return None


def _is_lowercased(lines: Sequence[str], cased_lines: Sequence[str]) -> bool:
    """Return whether `lines` have nearly all capitalised words of `cased_lines` in lower case."""
    capital_count, cased_capital_count = (
        len(CAPITAL_LETTER.findall("".join(side))) for side in (lines, cased_lines)
    )
    if capital_count * MIN_RATE_RATIO > cased_capital_count:
        return False
    preserved_count = lowercased_count = 0
    for line, cased_line in zip(lines, cased_lines, strict=True):
        words = set(line.split())
        for word in cased_line.split():
            if word != (lowercased := word.lower()):
                preserved_count += word in words
                lowercased_count += word not in words and lowercased in words
    total = preserved_count + lowercased_count
    return lowercased_count >= max(MIN_EVIDENCE_COUNT, MIN_LOWERCASED_FRACTION * total)


def _is_truecased(lines: Sequence[str], cased_lines: Sequence[str]) -> bool:
    """Return whether most `lines` begin with the lower case of the capital in `cased_lines`."""
    is_lowercased = [
        line[0].islower()
        for line, cased_line in zip(lines, cased_lines, strict=True)
        if cased_line[0].isupper() and line[:2].lower() == cased_line[:2].lower()
    ]
    min_count = max(MIN_EVIDENCE_COUNT, MIN_TRUECASED_FRACTION * len(is_lowercased))
    return sum(is_lowercased) >= min_count
