"""The types of an experiment's `results.json` and attribution files."""

from typing import Any, NotRequired, TypedDict

from cheatcode_fairseq.classifiers.selection import Trial


class Estimate(TypedDict):
    """A statistic and its 95% interval. Each is None where it is undefined."""

    value: float | None
    low: float | None
    high: float | None
    seed_values: NotRequired[list[float | None]]  # with several seeds; `value` is their mean


class SentenceCounts(TypedDict):
    """The numbers of sentences with and without entities."""

    with_entities: int
    without: int


DataCounts = dict[str, dict[str, SentenceCounts]]  # by split, then by class


class AccuracyRow(TypedDict):
    """A classifier's accuracy in percent: overall, with its 95% interval, and on subsets."""

    classifier: str
    spoken_sample: bool  # whether the test set is the speech subset
    sentences: int
    value: float
    low: float
    high: float
    with_entities: float | None
    without: float | None
    original: NotRequired[float | None]
    machine: NotRequired[float | None]
    auc: NotRequired[float]
    seed_values: NotRequired[list[float]]  # each training run's accuracy; `value` is their mean
    chance_p_value: NotRequired[float]  # the largest of the runs


class SelectionRow(TypedDict):
    """What the validation data selected for one training run."""

    classifier: str
    seed: int
    sentences: int
    selected: Trial
    trials: list[Trial]


class AggregationRow(TypedDict):
    level: str  # `word` or `entity`
    method: str  # such as `signed max, L1`


class RelianceRow(AggregationRow):
    """The mean span scores, δ, the δ of length-matched controls, and the excess over those."""

    entity_mean: Estimate
    other_mean: Estimate
    delta: Estimate
    control: Estimate
    excess: Estimate


class ContrastRow(AggregationRow):
    """The δ of two views, their difference Δ, and the difference of their excesses."""

    first: Estimate
    second: Estimate
    change: Estimate
    excess_change: Estimate


class Contrast(TypedDict):
    table: int  # the table's number in the paper
    first: str
    second: str
    sentences: int  # the number that both views attribute
    seeds: NotRequired[int]  # the number that both views have
    rows: list[ContrastRow]


class Convergence(TypedDict):
    """Absolute convergence errors and margin changes over the attributed sentences, in logits."""

    median_error: float
    largest_error: float
    median_change: float
    # These count the attributions of all seeds.
    attributions: NotRequired[int]
    unconverged: NotRequired[int]  # those whose error exceeds `attribution.tolerance`
    mean_steps: NotRequired[float]


AttributedSentence = TypedDict(
    "AttributedSentence",
    {
        "class": str,
        "line": int,
        "machine": float,  # P(machine)
        "words": list[str],
        "spaced": list[bool],  # whether a space precedes each word
        "entities": list[str],  # each word's entity type, or ""
        "attributions": list[float],  # each word's summed attribution
    },
)


class ViewResults(TypedDict):
    modality: str
    convergence: Convergence
    rows: list[RelianceRow]
    sentences: list[AttributedSentence]  # of the first seed


class TranslationeseResults(TypedDict):
    """The content of an experiment's `results.json`.

    Attributes:
        translationese_format: The format version.
        settings: The config, the package's `version` and the `tagger`.
        data: The sentence counts of the text classifiers, after any exclusion.
        spoken_data: The counts of the speech subset, or None without speech classifiers.
        test_sentences_in_training: Test sentences that match a sentence in the training data.
        excluded_training_sentences: Training sentences removed for matching a test sentence.
        excluded_validation_duplicates: Training sentences removed for matching a validation
            sentence.
        selections: One row per training run that had validation data.
        accuracy: One row per classifier and test set.
        views: The attributions of each classifier and modality, except for `unattributed`.
        unattributed: The classifiers that cannot be distinguished from chance.
        contrasts: The paired comparisons of views.
    """

    translationese_format: int
    settings: dict[str, Any]
    data: DataCounts
    spoken_data: DataCounts | None
    test_sentences_in_training: int
    excluded_training_sentences: NotRequired[int]
    excluded_validation_duplicates: NotRequired[int]
    selections: NotRequired[list[SelectionRow]]
    accuracy: list[AccuracyRow]
    views: dict[str, ViewResults]
    unattributed: NotRequired[list[str]]
    contrasts: list[Contrast]


class AttributionRecord(TypedDict):
    """The attribution file of one sentence."""

    words: list[float]  # each word's summed attribution
    tally: list[list[list[float]]]  # see `compute_sentence_statistics`
    change: float  # of the margin, from the baseline to the input
    error: float  # the sum of all attributions minus `change`
    steps: NotRequired[int]
