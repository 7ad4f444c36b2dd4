"""Aggregation of per-unit attributions into span scores. A unit is a subword or an audio sample."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import FloatArray

Spans = NDArray[np.intp]  # words x 2: the start and the exclusive end of each word's units
LEVELS = ("word", "entity")
NORMS = ("mean", "L1", "L2")
AGGREGATION_METHODS = {
    "text": [f"{pooling}, {norm}" for pooling in ("mean", "signed max") for norm in NORMS],
    "speech": list(NORMS),
}
# The sufficient statistics of one sentence. Attribution files store them in this order.
STATISTIC_NAMES = (
    "entity_sum",
    "entity_count",
    "other_sum",  # of the words outside entities
    "other_count",
    "matched_sum",  # of the entity spans that have length-matched controls
    "control_sum",
    "matched_count",
)
MAX_CONTROL_SPANS = 8  # per entity span, evenly spaced over the sentence


def compute_span_scores(attributions: np.ndarray) -> FloatArray:
    """Return a span's score by each of `AGGREGATION_METHODS`.

    `attributions` is subwords x dimensions for text, and a vector of samples for speech.
    """
    values = attributions.astype(np.float64)
    pooled = [values] if values.ndim == 1 else [values.mean(axis=0), compute_signed_max(values)]
    return np.array([(x.mean(), np.abs(x).sum(), np.linalg.norm(x)) for x in pooled]).ravel()


def compute_signed_max(values: np.ndarray) -> np.ndarray:
    """Return the entry with the largest absolute value in each column of `values`."""
    return np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], axis=0)[0]


def compute_sentence_statistics(
    attributions: np.ndarray, spans: Spans, entities: Sequence[tuple[int, int, str]]
) -> FloatArray:
    """Return a `LEVELS` x methods x `STATISTIC_NAMES` array, skipping words with empty `spans`."""
    word_units = [np.arange(*span) for span in spans]
    entity_words = {index for start, end, _ in entities for index in range(start, end)}
    other_spans = [
        units for index, units in enumerate(word_units) if index not in entity_words and len(units)
    ]
    entity_word_spans = [word_units[i] for i in sorted(entity_words) if len(word_units[i])]
    entity_units = (np.concatenate(word_units[start:end]) for start, end, _ in entities)
    entity_spans = [np.arange(units.min(), units.max() + 1) for units in entity_units if len(units)]
    # Controls are drawn from the sentence with its entities removed.
    empty = np.arange(0)
    control_units = np.setdiff1d(
        np.concatenate([empty, *other_spans]), np.concatenate([empty, *entity_spans])
    )
    zeros = np.zeros(len(AGGREGATION_METHODS["speech" if attributions.ndim == 1 else "text"]))

    def sum_scores(unit_spans: Sequence[np.ndarray]) -> FloatArray:
        return sum((compute_span_scores(attributions[units]) for units in unit_spans), zeros)

    def compute_control_score(length: int) -> FloatArray:
        positions = np.linspace(0, len(control_units) - length, MAX_CONTROL_SPANS)
        starts = np.unique(positions.round().astype(int))
        return sum_scores([control_units[start : start + length] for start in starts]) / len(starts)

    rows, other_sum = [], sum_scores(other_spans)
    for level_spans in (entity_word_spans, entity_spans):
        matched_spans = [units for units in level_spans if len(units) <= len(control_units)]
        columns = (
            sum_scores(level_spans),
            len(level_spans),
            other_sum,
            len(other_spans),
            sum_scores(matched_spans),
            sum((compute_control_score(len(units)) for units in matched_spans), zeros),
            len(matched_spans),
        )
        rows.append(np.stack([zeros + column for column in columns], axis=1))
    return np.stack(rows)
