"""Display names of dimensions, categories and metrics, and English list and count formats."""

from collections.abc import Sequence

METRIC_TITLES = {"bleu": "BLEU", "chrf": "chrF", "comet": "COMET", "machine_like": "Machine-like"}
DIFFERENCE_TITLES = {
    "same": "same",
    "moved": "moved word",
    "different_form": "different form",
    "different_word": "different word",
}
DEFECT_TITLES = {
    "untranslated": "untranslated words",
    "repetition": "repetition",
    "truncation": "truncation",
    "any": "any of these",
}
DIMENSION_TITLES = {
    "frequency": "training frequency",
    "pos": "part of speech",
    "entity": "entity type",
    "terms": "term list",
    "morphology": "morphological feature",
}
CATEGORY_DESCRIPTIONS = {
    "all": {"words": "all words", "entities": "all named entities"},
    "pos": {
        "ADJ": "adjectives",
        "ADP": "adpositions",
        "ADV": "adverbs",
        "AUX": "auxiliaries",
        "CCONJ": "coordinating conjunctions",
        "DET": "determiners",
        "INTJ": "interjections",
        "NOUN": "nouns",
        "NUM": "numerals",
        "PART": "particles",
        "PRON": "pronouns",
        "PROPN": "proper nouns",
        "PUNCT": "punctuation",
        "SCONJ": "subordinating conjunctions",
        "SYM": "symbols",
        "VERB": "verbs",
        "X": "foreign and other words",
    },
    "entity": {
        "CARDINAL": "cardinal numbers",
        "DATE": "dates",
        "EVENT": "names of events",
        "FAC": "names of buildings and roads",
        "GPE": "countries and cities",
        "LANGUAGE": "names of languages",
        "LAW": "names of laws",
        "LOC": "locations",
        "MISC": "miscellaneous names",
        "MONEY": "sums of money",
        "NORP": "nationalities and groups",
        "ORDINAL": "ordinals",
        "ORG": "organisations",
        "PER": "people's names",
        "PERCENT": "percentages",
        "PERSON": "people's names",
        "PRODUCT": "product names",
        "QUANTITY": "measurements",
        "TIME": "times",
        "WORK_OF_ART": "titles of works",
    },
}


def get_dimension_title(dimension: str) -> str:
    """Return the display name of `dimension`, which defaults to its key."""
    return DIMENSION_TITLES.get(dimension, dimension)


def describe_category(dimension: str, label: str) -> str:
    """Return a noun phrase for a category: `verbs` for (`pos`, `VERB`)."""
    if dimension == "terms":
        return f"“{label}” terms"
    if dimension == "morphology":
        pos, _, feature = label.partition(".")
        return f"{describe_category('pos', pos)} with {feature}"
    if dimension != "frequency":
        return CATEGORY_DESCRIPTIONS.get(dimension, {}).get(label, label)
    if label == "0":
        return "words unseen in training"
    return "words seen once" if label == "1" else f"words seen {label} times"


def format_category_title(dimension: str, label: str) -> str:
    """Return the description prefixed with the tagger's label: `VERB: verbs`."""
    description = describe_category(dimension, label)
    if dimension in ("frequency", "all", "terms", "morphology") or description == label:
        return description
    return f"{label}: {description}"


def format_list(items: Sequence[str]) -> str:
    """Join `items` as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` inflected: `1 line`, `2,000 lines`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
