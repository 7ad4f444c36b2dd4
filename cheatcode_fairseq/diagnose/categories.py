"""The word categories that are scored: frequency, part of speech, entity, terms and morphology."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import FloatArray, convert_nan_to_none, divide_or_nan
from cheatcode_fairseq.tagging.tagger import Sentence

UNIVERSAL_POS = (
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"),
    *("PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"),
)
DIMENSIONS = ("frequency", "pos", "entity")  # every analysis has these, if only as empty tables
TERMS, MORPHOLOGY = "terms", "morphology"
# The Universal Dependencies features that subdivide each part of speech.
VERB_FEATURES = ("Aspect", "Mood", "Number", "Person", "Tense", "VerbForm", "Voice")
NOMINAL_FEATURES = ("Case", "Definite", "Gender", "Number")
FEATURES_BY_POS = {
    "VERB": VERB_FEATURES,
    "AUX": VERB_FEATURES,
    "NOUN": NOMINAL_FEATURES,
    "DET": NOMINAL_FEATURES,
    "ADJ": (*NOMINAL_FEATURES, "Degree"),
    "PRON": (*NOMINAL_FEATURES, "Person"),
}


class Category(NamedTuple):
    dimension: str
    label: str


ALL_WORDS, ALL_ENTITIES = Category("all", "words"), Category("all", "entities")


def format_category_id(category: Category) -> str:
    """Return the category's identifier in stored text and in the page's URL: `pos:VERB`."""
    return f"{category.dimension}:{category.label}"


@cache
def list_feature_labels(pos: str, morphology: str) -> tuple[str, ...]:
    """Return a word's labels in the `MORPHOLOGY` dimension, such as `VERB.Tense=Past`."""
    names = FEATURES_BY_POS.get(pos, ())
    return tuple(f"{pos}.{x}" for x in morphology.split("|") if x.partition("=")[0] in names)


def build_frequency_bands(
    counts: Iterable[int], cutoffs: Sequence[int] | None
) -> tuple[Sequence[int], list[str]]:
    """Return the cut-offs and the band labels: cut-offs 1 and 10 give `0`, `1-9` and `10+`.

    The default cut-offs are powers of ten up to the first above all `counts`, with no open band.
    """
    bounds = cutoffs or [10**power for power in range(len(str(max(counts, default=0))) + 1)]
    labels = [f"{a}-{b - 1}" if b - a > 1 else str(a) for a, b in pairwise([0, *bounds])]
    return bounds, [*labels, f"{bounds[-1]}+"] if cutoffs else labels


def select_row(columns: Mapping[str, np.ndarray], index: int) -> Any:
    """Return a dictionary of each column's value for the category at `index`, with None for NaN."""
    return {key: convert_nan_to_none(values[index]) for key, values in columns.items()}


class Categories:
    """Assigns an index to each category, and category indices to each word of a sentence."""

    def __init__(
        self,
        sentences: Collection[Sentence],
        entity_types: Iterable[str],
        word_counts: Mapping[str, int] | None,
        cutoffs: Sequence[int] | None,
        term_masks: Mapping[str, Callable[[Sentence], Sequence[bool]]] | None = None,
    ) -> None:
        """`term_masks` has, for each term list, a function that marks the words of its terms."""
        self._term_masks = term_masks or {}
        tags = {pair for s in sentences for pair in zip(s.pos, s.morphology, strict=False)}
        features = {pair: list_feature_labels(*pair) for pair in tags}
        pos = {tag for sentence in sentences for tag in sentence.pos} - {""}
        entities = {label for s in sentences for _, _, label in s.entities} | set(entity_types)
        bands: list[str] = []
        self.cutoffs: Sequence[int] = ()
        if word_counts is not None:
            self.cutoffs, bands = build_frequency_bands(word_counts.values(), cutoffs)
        all_labels = (bands, sorted(pos.union(UNIVERSAL_POS)) if pos else [], sorted(entities))
        self.all = [ALL_WORDS, ALL_ENTITIES] + [
            Category(dimension, label)
            for dimension, labels in zip(DIMENSIONS, all_labels, strict=True)
            for label in labels
        ]
        self._first_term_index = len(self.all)
        self.all += [Category(TERMS, name) for name in self._term_masks]
        feature_labels = sorted({label for labels in features.values() for label in labels})
        feature_indices = {label: len(self.all) + i for i, label in enumerate(feature_labels)}
        self.all += [Category(MORPHOLOGY, label) for label in feature_labels]
        self.null_index = len(self.all)  # for a word with no category in a dimension
        self._feature_width = max(map(len, features.values()), default=0)
        self._feature_indices = {
            pair: [feature_indices[label] for label in labels]
            + [self.null_index] * (self._feature_width - len(labels))
            for pair, labels in features.items()
        }
        band_indices, self._pos_indices, self._entity_indices = (
            {c.label: index for index, c in enumerate(self.all) if c.dimension == dimension}
            for dimension in DIMENSIONS
        )
        self._band_indices = list(band_indices.values())
        self._word_counts = word_counts
        self._indices_by_sentence: dict[Sentence, NDArray[np.int16]] = {}

    def get_category_indices(self, sentence: Sentence) -> NDArray[np.int16]:
        """Return words x indices: the two totals, `DIMENSIONS`, each term list, then features."""
        if sentence not in self._indices_by_sentence:
            null = self.null_index
            entities = [self._entity_indices.get(label, null) for label in sentence.entity_labels]
            columns = (
                [0] * len(entities),
                [null if index == null else 1 for index in entities],
                [self._get_band_index(word) for word in sentence.words],
                [self._pos_indices.get(tag, null) for tag in sentence.pos],
                entities,
                *(
                    np.where(build_mask(sentence), index, null)
                    for index, build_mask in enumerate(
                        self._term_masks.values(), self._first_term_index
                    )
                ),
                *self._get_feature_indices(sentence).T,
            )
            self._indices_by_sentence[sentence] = np.array(columns, dtype=np.int16).T
        return self._indices_by_sentence[sentence]

    def list_word_categories(self, sentence: Sentence) -> list[list[int]]:
        """Return the indices of each word's categories. An excluded word has none."""
        rows = self.get_category_indices(sentence).tolist()
        return [[index for index in row if index != self.null_index] for row in rows]

    def list_ranked_indices(self) -> list[int]:
        """Return the categories that are ranked: neither the totals nor the subdivisions."""
        return [i for i, c in enumerate(self.all) if c.dimension not in ("all", MORPHOLOGY)]

    def build_family_ids(self) -> NDArray[np.intp]:
        """Return each category's family of simultaneous tests. Each total is its own family."""
        families = {ALL_WORDS: 2, ALL_ENTITIES: 3}
        return np.array([families.get(c, int(c.dimension == MORPHOLOGY)) for c in self.all])

    def exclude_words(self, sentence: Sentence, word_indices: Sequence[int]) -> None:
        """Remove these words of `sentence` from every category, and hence from every statistic."""
        self.get_category_indices(sentence)[list(word_indices)] = self.null_index

    def concatenate_category_indices(
        self, sentences: Sequence[Sentence]
    ) -> tuple[NDArray[np.int16], NDArray[np.intp]]:
        """Return the category indices and the line index of every word of `sentences`."""
        line_indices = np.repeat(np.arange(len(sentences)), [len(s.words) for s in sentences])
        return np.concatenate(list(map(self.get_category_indices, sentences))), line_indices

    def count_words(
        self,
        category_indices: NDArray[np.int16],
        line_indices: NDArray[np.intp],
        line_count: int,
        weights: NDArray[np.float64] | None = None,
    ) -> np.ndarray:
        """Return lines x categories word counts, or sums of the words' `weights`."""
        width = self.null_index + 1
        cells = (line_indices[:, None] * width + category_indices).ravel()
        cell_weights = None if weights is None else weights.repeat(category_indices.shape[1])
        return np.bincount(cells, cell_weights, line_count * width).reshape(-1, width)[:, :-1]

    def _get_feature_indices(self, sentence: Sentence) -> NDArray[np.intp]:
        if not sentence.morphology:
            return np.full((len(sentence.words), self._feature_width), self.null_index)
        tags = zip(sentence.pos, sentence.morphology, strict=True)
        return np.array([self._feature_indices[pair] for pair in tags], dtype=np.intp)

    def _get_band_index(self, word: str) -> int:
        if self._word_counts is None:
            return self.null_index
        return self._band_indices[bisect_right(self.cutoffs, self._word_counts.get(word, 0))]


class WordTable:
    """The words of all `sentences` in one sequence, with their categories and lines."""

    def __init__(self, sentences: Sequence[Sentence], categories: Categories) -> None:
        self.sentences, self.categories = sentences, categories
        self.category_indices, self.line_indices = categories.concatenate_category_indices(
            sentences
        )
        self.evaluated_mask = self.category_indices[:, 0] != categories.null_index
        self.word_totals = self.sum_by_line().sum(axis=0)

    def sum_by_line(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return lines x categories sums of each word's entry in `values`, or word counts."""
        return self.categories.count_words(
            self.category_indices, self.line_indices, len(self.sentences), values
        )

    def compute_means(self, values: np.ndarray) -> FloatArray:
        """Return each category's mean of `values`, which is NaN if it has no word."""
        return divide_or_nan(self.sum_by_line(values).sum(axis=0), self.word_totals)

    def split_lines(self, values: np.ndarray) -> list[list[Any]]:
        """Return `values` as a list for each line."""
        line_ends = np.cumsum([len(sentence.words) for sentence in self.sentences])
        return [line.tolist() for line in np.split(values, line_ends[:-1])]
