"""Builds and loads an experiment's `results.json`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from cheatcode_fairseq import __version__
from cheatcode_fairseq.classifiers.config import (
    SPEECH_CLASSIFIERS,
    TEXT_CLASSIFIERS,
    IntegrationConfig,
)
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.results import read_results
from cheatcode_fairseq.translationese.accuracy import Predictions, compute_accuracy
from cheatcode_fairseq.translationese.reliance import CONTRASTS, compute_contrast, compute_reliance
from cheatcode_fairseq.translationese.result_types import (
    AttributedSentence,
    AttributionRecord,
    Contrast,
    Convergence,
    DataCounts,
    SelectionRow,
    SentenceCounts,
    TranslationeseResults,
    ViewResults,
)

if TYPE_CHECKING:
    from cheatcode_fairseq.translationese.pipeline import Pipeline

RESULTS_FORMAT = 1


def load_results(path: StrPath) -> TranslationeseResults:
    """Read the results of a finished experiment.

    Args:
        path: A `results.json`, or the output directory that contains it.

    Returns:
        The results, as `run_translationese` returned them.

    Raises:
        CheatcodeError: If the file is unreadable, is not from `cheatcode translationese`, or has
            a newer format.
    """
    results = read_results(
        path, "a translationese experiment", "translationese_format", RESULTS_FORMAT, ["views"]
    )
    return cast(TranslationeseResults, results)


def build_results(pipeline: "Pipeline", leaked_test_count: int) -> TranslationeseResults:
    """Collect the outputs of `pipeline`'s finished stages, and compute their statistics."""
    config, data, seed = pipeline.config, pipeline.data, pipeline.config.seed
    names = config.required_classifiers
    predictions = {name: pipeline.read_predictions(name) for name in names}
    views = pipeline.list_informative_views()
    attributions = {
        view: [pipeline.read_attributions(view, run) for run in config.list_runs(view.classifier)]
        for view in views
    }
    statistics = {
        view: [{e.line_id: np.array(record["tally"]) for e, record in run.items()} for run in runs]
        for view, runs in attributions.items()
    }
    evaluations = [(name, name in SPEECH_CLASSIFIERS) for name in names]
    if config.uses_speech:  # for comparison, evaluate the text classifiers on that subset too
        evaluations += [(name, True) for name in names if name in TEXT_CLASSIFIERS]
    return TranslationeseResults(
        translationese_format=RESULTS_FORMAT,
        settings={
            "version": __version__,
            "tagger": pipeline.tagger_identity,
            **config.model_dump(),
        },
        data=_count_sentences(data.train, data.valid, data.test),
        spoken_data=_count_sentences(data.speech_train, data.speech_valid, data.speech_test)
        or None,
        test_sentences_in_training=leaked_test_count,
        excluded_training_sentences=len(pipeline.excluded_line_ids),
        excluded_validation_duplicates=data.valid_duplicate_count,
        selections=[
            SelectionRow(
                classifier=name,
                seed=seed + run.seed_offset,
                sentences=len(selection["probabilities"]),
                selected=selection["selected"],
                trials=selection["trials"],
            )
            for name in names
            for run in config.list_runs(name)
            if (selection := pipeline.read_selection(run))
        ],
        accuracy=[
            compute_accuracy(
                name,
                is_speech_subset,
                data.speech_test if is_speech_subset else data.test,
                predictions[name],
                seed,
            )
            for name, is_speech_subset in evaluations
        ],
        views={
            str(view): ViewResults(
                modality=view.modality,
                convergence=_summarise_convergence(
                    [record for run in runs for record in run.values()], config.attribution
                ),
                rows=compute_reliance(statistics[view], view.modality, seed),
                sentences=[
                    _build_sentence(example, record, predictions[view.classifier][0])
                    for example, record in runs[0].items()
                ],
            )
            for view, runs in attributions.items()
        },
        unattributed=[name for name in names if all(view.classifier != name for view in views)],
        contrasts=[
            Contrast(
                table=table_number,
                first=str(first),
                second=str(second),
                sentences=len(statistics[first][0].keys() & statistics[second][0].keys()),
                seeds=min(len(statistics[first]), len(statistics[second])),
                rows=compute_contrast(statistics[first], statistics[second], first.modality, seed),
            )
            for table_number, (first, second) in CONTRASTS.items()
            if first in statistics and second in statistics
        ],
    )


def _count_sentences(
    train: Sequence[Example], valid: Sequence[Example], test: Sequence[Example]
) -> DataCounts:
    splits = {"train": train, "valid": valid, "test": test}
    counts = Counter(
        (split, e.label, bool(e.sentence.entities)) for split in splits for e in splits[split]
    )
    return {
        split: {
            class_name: SentenceCounts(
                with_entities=counts[split, label, True], without=counts[split, label, False]
            )
            for label, class_name in enumerate(CLASS_NAMES)
        }
        for split, examples in splits.items()
        if examples
    }


def _summarise_convergence(
    records: Sequence[AttributionRecord], config: IntegrationConfig
) -> Convergence:
    errors, changes = np.abs([(record["error"], record["change"]) for record in records]).T
    return Convergence(
        median_error=float(np.median(errors)),
        largest_error=float(errors.max()),
        median_change=float(np.median(changes)),
        attributions=len(records),
        unconverged=int((errors > config.tolerance * changes).sum()),
        mean_steps=float(np.mean([record.get("steps", config.steps) for record in records])),
    )


def _build_sentence(
    example: Example, record: AttributionRecord, predictions: Predictions
) -> AttributedSentence:
    sentence = example.sentence
    return {
        "class": CLASS_NAMES[example.label],
        "line": example.line_number,
        "machine": predictions.probabilities[example.line_id],
        "words": list(sentence.words),
        "spaced": [sentence.text[start - 1 : start] == " " for start in sentence.starts],
        "entities": sentence.entity_labels,
        "attributions": record["words"],
    }
