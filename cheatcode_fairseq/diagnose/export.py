"""Tokens, labels and counts in the formats that compare-mt reads."""

from collections.abc import Iterator, Mapping, Sequence

from cheatcode_fairseq.tagging.tagger import Sentence

# compare-mt reads an empty line as one token, and crashes if that token has no label.
EMPTY_LINE_TOKEN, NO_LABEL = "<empty>", "O"


def build_token_files(sentences: Sequence[Sentence]) -> Iterator[tuple[str, list[str]]]:
    """Yield the file extension and the lines for tokens, parts of speech and entity types."""
    yield "tok", [" ".join(sentence.words) or EMPTY_LINE_TOKEN for sentence in sentences]
    yield "pos", [_join_labels(sentence.pos) for sentence in sentences]
    yield "ner", [_join_labels(sentence.entity_labels) for sentence in sentences]


def format_count_lines(counts: Mapping[str, int]) -> list[str]:
    """Return the lines of compare-mt's `freq_count_file`."""
    return [f"{word}\t{count}" for word, count in sorted(counts.items())]


def _join_labels(labels: Sequence[str]) -> str:
    return " ".join(label or NO_LABEL for label in labels) or NO_LABEL
