"""sacreBLEU's BLEU and chrF, from statistics computed once for each distinct translation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched, chain, groupby
from operator import add
from typing import Any, cast

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    compute_p_value,
    convert_nan_to_none,
    divide_or_nan,
)
from cheatcode_fairseq.core.cache import Cache
from cheatcode_fairseq.core.parallel import map_parallel
from cheatcode_fairseq.core.result_sections import SystemScores
from cheatcode_fairseq.tagging.language_codes import (
    HAN_SCRIPTS,
    get_base_language,
    get_script,
    is_unspaced,
)

CHUNK_SEGMENTS, MIN_PARALLEL_SEGMENTS = 500, 5000
MECAB_LANGUAGES = ("ja", "ko")
LineStatistics = dict[str, dict[str, np.ndarray]]  # metric -> system -> lines x counts


# sacreBLEU scores one set of counts per call, which is too slow for every resample of every group.
# These functions take the counts on the last axis, and give NaN for NaN.
def compute_bleu(counts: np.ndarray) -> FloatArray:
    """Return sacreBLEU's default corpus BLEU, which has exponential smoothing."""
    correct, total = np.split(counts[..., 2:], 2, axis=-1)
    smoothed = np.where(correct == 0, 0.5 ** np.cumsum(correct == 0, axis=-1), correct)
    precision = np.exp(np.log(smoothed / np.maximum(total, 1)).mean(axis=-1))
    penalty = np.exp(np.minimum(0, 1 - counts[..., 1] / np.maximum(counts[..., 0], 1)))
    is_zero = (total == 0).any(axis=-1) | (correct == 0).all(axis=-1)
    return np.where(is_zero, 0, 100 * penalty * precision)


def compute_chrf(counts: np.ndarray) -> FloatArray:
    """Return sacreBLEU's default chrF, which averages the orders that both texts have."""
    hyp, ref, matched = (counts[..., offset::3] for offset in range(3))
    order_count = np.maximum(((hyp > 0) & (ref > 0)).sum(axis=-1), 1)
    precision, recall = (
        (matched / np.maximum(x, 1)).sum(axis=-1) / order_count for x in (hyp, ref)
    )
    denominator = CHRF.BETA**2 * precision + recall
    return 100 * (1 + CHRF.BETA**2) * precision * recall / np.where(denominator, denominator, 1)


def compute_f1(counts: np.ndarray) -> FloatArray:
    """Return word F1 from the reference, output and matched word counts."""
    return divide_or_nan(2 * counts[..., 2], counts[..., 0] + counts[..., 1])


def compute_length_ratio(counts: np.ndarray) -> FloatArray:
    """Return the output length divided by the reference length, from BLEU's counts."""
    return divide_or_nan(counts[..., 0], counts[..., 1])


SCORE_FUNCTIONS = {
    "bleu": compute_bleu,
    "chrf": compute_chrf,
    "f1": compute_f1,
    "length_ratio": compute_length_ratio,
}


@cache
def select_bleu_tokenizer(lang: str) -> str:
    """Return sacreBLEU's tokeniser for `lang`, or `char` where `13a` would not find words."""
    lang = get_base_language(lang)
    if lang in MECAB_LANGUAGES:
        try:
            BLEU(trg_lang=lang)
        except RuntimeError:  # sacreBLEU's extra for the language is not installed
            return "char"
        return f"{lang}-mecab"
    if get_script(lang) in HAN_SCRIPTS:
        return "zh"
    return "char" if is_unspaced(lang) else "13a"


def build_metrics(
    lang: str, references: Sequence[Sequence[str | None]], lowercase: bool = False
) -> dict[str, Metric]:
    """Return BLEU and chrF for `references`, in which None is a missing reference."""
    streams = cast(Sequence[Sequence[str]], references)
    return {
        "bleu": BLEU(
            lowercase, force=True, tokenize=select_bleu_tokenizer(lang), references=streams
        ),
        "chrf": CHRF(lowercase=lowercase, references=streams),
    }


def group_references_by_line(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return each line's references without the missing (empty) ones, but at least one."""
    return [list(filter(None, texts)) or [""] for texts in zip(*references, strict=True)]


@dataclass(frozen=True)
class CorpusScorer:
    """Scores translations of one test set."""

    references: Sequence[Sequence[str]]
    lang: str
    bootstrap: Bootstrap
    lowercase: bool = False
    use_cache: bool = False

    def score_systems(
        self, systems: Mapping[str, Sequence[str]], metric_names: Sequence[str] = ("bleu", "chrf")
    ) -> tuple[list[SystemScores], dict[str, str]]:
        """Return each system's scores, and each metric's signature."""
        return self.score_statistics(self.compute_line_statistics(systems, metric_names))

    def compute_line_statistics(
        self, systems: Mapping[str, Sequence[str]], metric_names: Sequence[str] = ("bleu", "chrf")
    ) -> LineStatistics:
        """Return sacreBLEU's counts for each line."""
        with self.start_line_statistics(systems, metric_names) as statistics:
            return statistics

    @contextmanager
    def start_line_statistics(
        self, systems: Mapping[str, Sequence[str]], metric_names: Sequence[str] = ("bleu", "chrf")
    ) -> Iterator[LineStatistics]:
        """Let the workers count while the block runs. The yielded counts are filled in on exit."""
        # A segment is a line's references followed by one output, joined by line feeds.
        line_references = group_references_by_line(self.references)
        prefixes = ["".join(f"{text}\n" for text in texts) for texts in line_references]
        segments = {name: list(map(add, prefixes, outputs)) for name, outputs in systems.items()}
        distinct = dict.fromkeys(chain.from_iterable(zip(*segments.values(), strict=True)))
        statistics: LineStatistics = {name: {} for name in metric_names}
        collectors = {name: self._dispatch_segments(distinct, name) for name in metric_names}
        yield statistics
        for name, by_system in statistics.items():
            encoded = collectors[name]()
            for system, system_segments in segments.items():
                data = b"".join(map(encoded.__getitem__, system_segments))
                by_system[system] = np.frombuffer(data, np.int32).reshape(len(prefixes), -1)

    def score_statistics(
        self, statistics: LineStatistics
    ) -> tuple[list[SystemScores], dict[str, str]]:
        """Return what `score_systems` does, from the result of `compute_line_statistics`."""
        rows = [cast(SystemScores, {"name": name}) for name in next(iter(statistics.values()))]
        for name, by_system in statistics.items():
            totals = np.stack([self.bootstrap.resample_sums(x) for x in by_system.values()], axis=1)
            scores = SCORE_FUNCTIONS[name](totals)
            # The reported score is sacreBLEU's own, to the last digit.
            compute_score = self._metrics[name]._compute_score_from_stats
            scores[0] = [compute_score(counts).score for counts in totals[0].astype(int).tolist()]
            add_scores(rows, name, scores)
            if name == "bleu":
                add_scores(rows, "length_ratio", compute_length_ratio(totals))
        return rows, dict(self._signatures)

    @cached_property
    def _metrics(self) -> dict[str, Metric]:
        # A signature depends only on the numbers of references that the lines have.
        counts = {len(texts) for texts in group_references_by_line(self.references)}
        placeholders = [["" if i < count else None for count in counts] for i in range(max(counts))]
        return build_metrics(self.lang, placeholders, self.lowercase)

    @cached_property
    def _signatures(self) -> dict[str, str]:
        return {name: metric.get_signature().format() for name, metric in self._metrics.items()}

    def _dispatch_segments(
        self, segments: Iterable[str], metric_name: str
    ) -> Callable[[], dict[str, bytes]]:
        """Start on the uncached `segments`, and return a function that waits for all counts."""
        statistics_cache = Cache(f"{metric_name} {self._signatures[metric_name]}", self.use_cache)
        cached = statistics_cache.read_values(segments)
        uncached = [segment for segment in segments if segment not in cached]
        chunks = map_parallel(
            _compute_statistics,
            batched(uncached, CHUNK_SEGMENTS),
            self.lang,
            self.lowercase,
            metric_name,
            use_workers=len(uncached) > MIN_PARALLEL_SEGMENTS,
        )

        def collect_statistics() -> dict[str, bytes]:
            computed = {segment: counts for chunk in chunks for segment, counts in chunk.items()}
            statistics_cache.write_values(computed)
            return cached | computed

        return collect_statistics


def add_scores(rows: Sequence[Mapping[str, Any]], metric_name: str, scores: FloatArray) -> None:
    """Add to each row its score, interval and p-value, from (1 + resamples) x systems `scores`."""
    (low, high), p_values = compute_interval(scores), compute_p_value(scores - scores[:, :1])
    p_values[0] = np.nan
    columns = {"": scores[0], "_low": low, "_high": high, "_p": p_values}
    for index, row in enumerate(rows):
        for suffix, values in columns.items():
            cast(dict[str, Any], row)[metric_name + suffix] = convert_nan_to_none(values[index])


def _compute_statistics(
    segments: Sequence[str], lang: str, lowercase: bool, metric_name: str
) -> dict[str, bytes]:
    """Return each segment's counts. Adjacent segments of one line share its reference n-grams."""
    statistics = {}
    metric = build_metrics(lang, [[""]], lowercase)[metric_name]
    for references, group in groupby(segments, key=lambda segment: segment.split("\n")[:-1]):
        (reference_ngrams,) = metric._cache_references([[text] for text in references])
        for segment in group:
            output = metric._preprocess_segment(segment.rpartition("\n")[2])
            counts = metric._compute_segment_statistics(output, reference_ngrams)
            statistics[segment] = np.array(counts, dtype=np.int32).tobytes()
    return statistics
