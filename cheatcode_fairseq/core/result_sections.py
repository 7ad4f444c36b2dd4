"""The types of the sections of `results.json`. `docs/report.md` describes each key.

Line numbers start at 1, and an undefined statistic is None.
"""

from typing import Any, Literal, NotRequired, TypedDict

Verdict = Literal["hard", "easy", "typical"]
DefectKind = Literal["untranslated", "repetition", "truncation", "any"]
MissKind = Literal["dropped", "replaced", "garbled", "respelled"]
VariantKind = Literal[
    "alias", "translation", "inflection", "transliteration", "boundary", "reference"
]


class Settings(TypedDict):
    version: str
    lang: str
    tagger: str
    signatures: dict[str, str]  # by metric
    lines: int
    references: int
    training_lines: int | None
    min_name_count: int
    resamples: int
    seed: int
    lowercase: NotRequired[bool]  # absent means false
    names_searched: NotRequired[bool]  # absent means true


class SystemScores(TypedDict):
    """Each metric's score, 95% interval and p-value against the first system."""

    name: str
    bleu: float
    bleu_low: float
    bleu_high: float
    bleu_p: float | None
    chrf: float
    chrf_low: float
    chrf_high: float
    chrf_p: float | None
    length_ratio: NotRequired[float]
    length_ratio_low: NotRequired[float]
    length_ratio_high: NotRequired[float]
    length_ratio_p: NotRequired[float | None]
    comet: NotRequired[float]
    comet_low: NotRequired[float]
    comet_high: NotRequired[float]
    comet_p: NotRequired[float | None]
    machine_like: NotRequired[float]
    machine_like_low: NotRequired[float]
    machine_like_high: NotRequired[float]
    machine_like_p: NotRequired[float | None]


class LadderEntry(TypedDict):
    name: str
    method: str
    rungs: list[str]


class CategoryKey(TypedDict):
    dimension: str
    label: str


class F1Cell(TypedDict):
    f1: float | None
    low: float | None
    high: float | None
    precision: float | None
    recall: float | None
    p: float | None
    ref: int
    hyp: int
    matched: int


F1Tables = dict[str, dict[str, dict[str, F1Cell]]]  # dimension -> label -> system


class HardnessRow(CategoryKey):
    """A category's statistic, with its interval and its gap to that of all words."""

    verdict: Verdict | None
    low: float | None
    high: float | None
    gap: float | None
    gap_low: float | None
    gap_high: float | None


class LadderHardnessRow(HardnessRow):
    mended: float | None
    errors: float
    mended_at_top: float | None
    f1_first: float | None
    f1_judged: float | None


class SystemHardnessRow(HardnessRow):
    f1: float | None
    words: float
    missed_by_all: float | None


class LadderRanking(TypedDict):
    judged_at: list[str]
    all_words: LadderHardnessRow
    categories: list[LadderHardnessRow]
    morphology: NotRequired[list[LadderHardnessRow]]


class SystemRanking(TypedDict):
    all_words: SystemHardnessRow
    categories: list[SystemHardnessRow]
    morphology: NotRequired[list[SystemHardnessRow]]


class MethodAgreement(TypedDict):
    methods: list[str]
    categories: int
    same_verdict: int
    spearman: float | None


class HardnessSection(TypedDict):
    systems: SystemRanking
    ladders: dict[str, LadderRanking]
    methods: dict[str, LadderRanking]
    hard_under_all_methods: list[CategoryKey]
    agreement: list[MethodAgreement]


class WordsSection(TypedDict):
    reference: list[list[str]]
    right_from: dict[str, list[list[str]]]  # ladder -> line -> word -> rung or "never"
    hardness: NotRequired[dict[str, list[list[float]]]]  # overall, method or ladder -> line
    consensus: NotRequired[list[list[bool]]]  # only with several references


class F1Difference(CategoryKey):
    difference: float | None
    low: float | None
    high: float | None
    p: float | None


class MatchedPair(TypedDict):
    methods: list[str]
    systems: list[str]
    bleu: list[float]
    categories: list[F1Difference]


class LineBits(TypedDict):
    bits: float
    low: float
    high: float
    lines: list[float]


class WordBits(TypedDict):
    bits: float | None
    low: float | None
    high: float | None
    share: float | None


class CategoryBits(CategoryKey):
    words: int
    nll: float
    rungs: dict[str, WordBits]


LadderBits = TypedDict(
    "LadderBits",
    {"from": str, "nll": float, "rungs": dict[str, LineBits], "categories": list[CategoryBits]},
)


class ControlScore(TypedDict):
    bleu: float
    low: float
    high: float


class RungControls(TypedDict, total=False):
    other_code: ControlScore
    other_source: ControlScore
    length_only: ControlScore
    ignores_source: bool
    sample_lines: int  # present if the controls cover only a sample of the test set
    sample_bleu: float  # the rung's own BLEU on that sample


class SuspectLine(TypedDict):
    line: int
    missed: list[str]


class SuspectsSection(TypedDict):
    """Both lists are empty if no top rung corrects nearly every word."""

    systems: list[str]
    lines: list[SuspectLine]


class NameMiss(TypedDict):
    line: int
    kind: MissKind
    found: str


class NameVariant(TypedDict):
    line: int
    kind: VariantKind
    found: str


class SystemMisses(TypedDict):
    missed: int
    misses: NotRequired[list[NameMiss]]
    variants: NotRequired[list[NameVariant]]


class SubwordProbabilities(TypedDict):
    subwords: list[str]
    probabilities: list[float]
    ranks: list[int]
    preferred: list[str]


class ForcedName(TypedDict):
    line: int
    systems: dict[str, SubwordProbabilities]


class MissedName(TypedDict):
    name: str
    label: str | None
    surprise: float
    train_count: int | None
    train_source_count: int | None
    test_count: int
    lines: list[int]
    in_source: int | None
    subwords: NotRequired[list[str]]
    unknown_characters: NotRequired[list[str]]
    mended_at: dict[str, str]  # by ladder
    systems: dict[str, SystemMisses]
    forced: NotRequired[ForcedName]


class NameMissRate(TypedDict):
    label: str
    names: int
    mentions: int
    missed: dict[str, int]  # by system


class RoundTripLine(TypedDict):
    line: int
    indices: list[int]  # into that line of `words.reference`
    words: list[str]
    round_trip: str  # the whole line, encoded and decoded


class RoundTripSection(TypedDict):
    """The reference words that the model's tokeniser does not reproduce."""

    words: int
    lines: list[RoundTripLine]


class GroupCell(TypedDict):
    """A system's scores on one group. Each also has the suffixes `_low`, `_high` and `_p`."""

    lines: int
    bleu: float
    chrf: float
    f1: float | None
    length_ratio: float | None


GroupTables = dict[str, dict[str, dict[str, GroupCell]]]  # grouping -> label -> system


class GroupScore(TypedDict):
    """The mean hardness of `words`."""

    verdict: Verdict | None
    score: float | None
    low: float | None
    high: float | None
    gap: float | None
    gap_low: float | None
    gap_high: float | None
    p: float | None  # of the gap, unadjusted
    words: float


class GroupCategoryRow(CategoryKey, GroupScore):
    """The gap is to all words of the group."""


class GroupHardnessRow(GroupScore):
    """The gap is to all lines."""

    label: str
    lines: int
    categories: list[GroupCategoryRow]


class ScoreRow(HardnessRow):
    """A category's mean hardness. The intervals hold for all categories simultaneously."""

    words: int
    score: float | None
    adjusted_verdict: Verdict | None  # this and the following are adjusted for frequency
    adjusted_score: float | None
    adjusted_low: float | None
    adjusted_high: float | None
    adjusted_gap: float | None
    adjusted_gap_low: float | None
    adjusted_gap_high: float | None
    error_rate: float | None  # before cheating; the following keys are of those errors alone
    error_verdict: Verdict | None
    error_score: float | None
    error_low: float | None
    error_high: float | None
    error_gap: float | None
    error_gap_low: float | None
    error_gap_high: float | None


class ScoreRanking(TypedDict):
    all_words: ScoreRow
    categories: list[ScoreRow]
    morphology: list[ScoreRow]


class ScoreAgreement(MethodAgreement):
    error_spearman: float | None


class RankingSection(TypedDict):
    consensus: bool  # whether only the words that all references share are ranked
    frequency_source: Literal["training", "reference"]
    methods: dict[str, ScoreRanking]  # with "overall"
    agreement: list[ScoreAgreement]
    groups: dict[str, list[GroupHardnessRow]]  # by grouping


class DifferenceFractions(TypedDict):
    """Fractions of the first reference's words, which sum to 1."""

    same: float | None
    moved: float | None
    different_form: float | None
    different_word: float | None


class Defect(TypedDict):
    lines: list[int]  # where the output has it and the reference does not
    reference_lines: int  # the number of lines with the converse
    is_excess: bool


class HumanComparison(TypedDict):
    verdict: Literal["within", "beyond", "inconclusive"]
    miss_rate: float | None
    ratio: float | None  # to the references' miss rate on each other
    low: float | None
    high: float | None


class SystemParaphrase(DifferenceFractions):
    defects: dict[DefectKind, Defect]
    humans: NotRequired[HumanComparison]  # only with several references


class ParaphraseRow(CategoryKey, DifferenceFractions):
    """The optional keys need several references."""

    words: int
    consensus: NotRequired[float | None]
    human_miss_rate: NotRequired[float | None]
    miss_rate: NotRequired[float | None]
    excess: NotRequired[float | None]
    excess_low: NotRequired[float | None]
    excess_high: NotRequired[float | None]


class ParaphraseSection(TypedDict):
    baselines: list[str]  # the systems that the category rows average
    systems: dict[str, SystemParaphrase]
    all_words: ParaphraseRow
    categories: list[ParaphraseRow]


class TerminologyScores(TypedDict):
    correct: int
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    accuracy_p: float | None


class GlossaryTerm(TypedDict):
    """A line number is repeated for each occurrence."""

    source: str
    targets: list[str]
    lines: list[int]
    missed_lines: dict[str, list[int]]  # by system


class TerminologySection(TypedDict):
    occurrences: int
    not_in_reference: int
    systems: dict[str, TerminologyScores]
    terms: list[GlossaryTerm]


class NgramDifference(TypedDict):
    ngram: str
    matches: list[int]  # of each system
    low: float  # of the second system's matches minus the first's
    high: float
    lines: list[int]  # where the matches differ


class SentenceDifference(TypedDict):
    line: int
    chrf: list[float]  # of each system


class SystemDifferences(TypedDict):
    systems: list[str]
    ngrams: list[NgramDifference]
    sentences: list[SentenceDifference]


class TextSection(TypedDict):
    """The inputs that `compare` and `export` need."""

    source: list[str] | None
    references: list[list[str]]
    outputs: dict[str, list[str]]  # by system, without the higher rungs of ladders
    line_labels: dict[str, list[str]]  # by grouping
    categories: list[str]
    word_categories: list[list[list[int]]]  # line -> word -> indices into `categories`
    terms: dict[str, list[list[str]]]
    spacy_model: str
    frequency_cutoffs: list[int]
    word_counts: dict[str, int] | None  # in training
    name_counts: dict[str, int] | None


class ComparisonRow(TypedDict):
    """One paired test of a comparison."""

    kind: Literal["overall", "category", "group", "terminology", "name"]
    dimension: str  # of a category, or the grouping's name
    label: str
    metric: str
    verdict: Literal["worse", "better", "still hard", "not significant"]
    old: float
    new: float
    difference: float
    low: float | None
    high: float | None
    p: float  # one-sided in the direction of `difference`, and adjusted for all tests
    fixed: int  # reference words or mentions that only the old system misses
    broken: int  # that only the new system misses
    still_missed: int


class SystemComparison(TypedDict):
    systems: list[str]  # the old and the new one
    tests: list[ComparisonRow]


class ComparisonSection(TypedDict):
    alpha: float
    permutations: int
    regression: bool
    pairs: list[SystemComparison]


class RemovedLeaks(TypedDict):
    exact: int
    near_duplicates: int
    test_text: str  # the digest of the test set that the training pairs were compared with


class HuggingFaceSummary(TypedDict):
    model: str
    revision: str | None
    prompt: str
    source_tag: str | None
    target_tag: str | None
    generation: dict[str, Any]
    overridden_generation: dict[str, Any]
    finetuning: dict[str, Any]


class StudySection(TypedDict):
    synthetic: bool
    languages: list[str]
    config: dict[str, Any]
    own_baseline: bool
    overlap: dict[str, int] | None
    truncated_lines: NotRequired[dict[str, int]]  # by rung
    huggingface: NotRequired[HuggingFaceSummary]
    train_leaks_left_out: NotRequired[RemovedLeaks]
    train_pairs: NotRequired[int]
    train_pairs_left_out: NotRequired[int]
    valid_pairs: NotRequired[int]
    valid_pairs_left_out: NotRequired[int]
    valid_lines_in_test: NotRequired[list[int]]
