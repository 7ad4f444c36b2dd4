"""The stages of an experiment: training, prediction and attribution for each classifier."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cheatcode_fairseq.classifiers.aggregation import compute_sentence_statistics
from cheatcode_fairseq.classifiers.attribution import compute_attributions
from cheatcode_fairseq.classifiers.config import (
    BIMODAL,
    CLASSIFIER_NAMES,
    SPEECH_CLASSIFIERS,
    TEXT,
    TEXT_MASKED,
    TrainingConfig,
    TrainingRun,
)
from cheatcode_fairseq.classifiers.examples import Example, hash_lines
from cheatcode_fairseq.classifiers.selection import DEFAULT_THRESHOLD, Selection, read_selection
from cheatcode_fairseq.classifiers.training import compute_machine_probabilities
from cheatcode_fairseq.classifiers.variants import ExperimentContext, create_classifier
from cheatcode_fairseq.core.files import hash_model_directory, write_text
from cheatcode_fairseq.stages.record import read_record
from cheatcode_fairseq.stages.runner import Stage, StageRunner
from cheatcode_fairseq.translationese.accuracy import (
    MAX_CHANCE_P_VALUE,
    Predictions,
    compute_chance_p_value,
)
from cheatcode_fairseq.translationese.config import Config
from cheatcode_fairseq.translationese.datasets import ExperimentData
from cheatcode_fairseq.translationese.reliance import VIEWS, View
from cheatcode_fairseq.translationese.result_types import AttributionRecord

PREDICTIONS_FILENAME = "machine.json"  # maps each test `line_id` to P(machine)
EXCLUDED_LINES_KEY, VALIDATION_KEY = "excluded lines", "validation set"
# Stages record digests of the selected sentences and their audio instead of these keys.
SPEECH_DATA_KEYS = ("voice", "max_words", "train_sentences", "valid_sentences", "test_sentences")
ATTRIBUTION_DATA_KEYS = ("text_sentences", "speech_sentences")


def read_excluded_line_ids(output_directory: Path, config: Config) -> frozenset[str] | None:
    """Return the training lines that the stored classifiers exclude, or None if none is stored."""
    for name in config.required_classifiers:
        if record := read_record(output_directory / name):
            return frozenset(record.inputs.get(EXCLUDED_LINES_KEY, ()))
    return None


def has_format_1_classifiers(output_directory: Path, config: Config) -> bool:
    """Return whether the stored classifiers were trained before validation existed."""
    for name in (*config.required_classifiers, *CLASSIFIER_NAMES):
        if record := read_record(output_directory / name):
            return VALIDATION_KEY not in record.inputs
    return False


@dataclass(frozen=True)
class Pipeline:
    config: Config
    context: ExperimentContext
    data: ExperimentData
    tagger_identity: str
    excluded_line_ids: frozenset[str]  # the training lines that `data` omits

    def build_classifier_stages(self) -> list[Stage]:
        return [
            build_stage(run)
            for name in self.config.required_classifiers
            for run in self.config.list_runs(name)
            for build_stage in (self._build_training_stage, self._build_prediction_stage)
        ]

    def build_attribution_stages(self, views: Sequence[View]) -> list[Stage]:
        return [
            self._build_attribution_stage(view, run)
            for view in views
            for run in self.config.list_runs(view.classifier)
        ]

    def list_views(self) -> list[View]:
        return [view for view in VIEWS if view.classifier in self.config.required_classifiers]

    def list_informative_views(self) -> list[View]:
        """Return the views of the tested classifiers whose predictions are better than chance."""
        return [
            view
            for view in self.list_views()
            if compute_chance_p_value(
                self.data.get_test_examples(view.classifier), self.read_predictions(view.classifier)
            )
            <= MAX_CHANCE_P_VALUE
        ]

    def has_current_predictions(self, runner: StageRunner) -> bool:
        """Return whether a stored classifier was both trained and tested on `data`."""
        runs = map(TrainingRun, self.config.required_classifiers)
        return not all(map(runner.is_stale, map(self._build_prediction_stage, runs)))

    def read_selection(self, run: TrainingRun) -> Selection | None:
        return read_selection(self.context.output_directory / run.name)

    def read_predictions(self, name: str) -> list[Predictions]:
        """Return the test predictions of each run of the classifier `name`."""
        predictions = []
        for run in self.config.list_runs(name):
            path = self.context.output_directory / f"predictions-{run.name}" / PREDICTIONS_FILENAME
            selection = self.read_selection(run)
            threshold = selection["selected"]["threshold"] if selection else DEFAULT_THRESHOLD
            predictions.append(Predictions(json.loads(path.read_bytes()), threshold))
        return predictions

    def read_attributions(self, view: View, run: TrainingRun) -> dict[Example, AttributionRecord]:
        directory = self.context.output_directory / f"attributions-{view}{run.suffix}"
        return {
            example: json.loads(_get_attribution_path(directory, example).read_bytes())
            for example in self.data.get_attribution_examples(view.classifier)
        }

    def _build_training_stage(self, run: TrainingRun) -> Stage:
        return Stage(
            run.name,
            self._build_training_inputs(run.classifier),
            partial(self._train_classifier, run),
            _list_dependencies(run),
            is_training=True,
            requires_retrain_flag=True,
        )

    def _build_prediction_stage(self, run: TrainingRun) -> Stage:
        name = run.classifier
        test_digest = self._hash_examples(name, self.data.get_test_examples(name))
        return Stage(
            f"predictions-{run.name}",
            {**self._build_training_inputs(name), "test set": test_digest},
            partial(self._write_predictions, run),
            [run.name, *_list_dependencies(run)],
        )

    def _build_attribution_stage(self, view: View, run: TrainingRun) -> Stage:
        name = view.classifier
        inputs = {
            **self._build_training_inputs(name),
            "sentences": self._hash_examples(name, self.data.get_attribution_examples(name)),
            **self.config.attribution.dump_stage_inputs(exclude=ATTRIBUTION_DATA_KEYS),
            "tagger": self.tagger_identity,
        }
        write_outputs = partial(self._write_attributions, view, run)
        return Stage(f"attributions-{view}{run.suffix}", inputs, write_outputs, [run.name])

    def _build_training_inputs(self, name: str) -> dict[str, Any]:
        """Return all that the classifier `name` depends on. The keys are part of the format."""
        config, training_keys = self.config, TrainingConfig.model_fields
        inputs = config.dump_stage_inputs(include=("lang", "seed", "precision"))
        if name in (TEXT, TEXT_MASKED, BIMODAL):
            inputs["text"] = config.text.dump_stage_inputs(exclude=("seeds",))
            inputs["text model"] = hash_model_directory(config.text.model)
            inputs["training text"] = hash_lines(self.data.train)
        if name in (TEXT_MASKED, BIMODAL):
            inputs["tagger"] = self.tagger_identity
        if name in SPEECH_CLASSIFIERS:
            training = getattr(config, config.get_training_section(name))
            inputs["fitting"] = training.dump_stage_inputs(include=training_keys)
            inputs["speech"] = config.speech.dump_stage_inputs(
                exclude=(*training_keys, *SPEECH_DATA_KEYS)
            )
            inputs["speech model"] = hash_model_directory(config.speech.model)
            inputs["training speech"] = self._hash_examples(name, self.data.speech_train)
        if config.valid_fraction is not None or self.data.valid:
            inputs[VALIDATION_KEY] = self._hash_examples(name, self.data.get_valid_examples(name))
        if self.excluded_line_ids:
            inputs[EXCLUDED_LINES_KEY] = sorted(self.excluded_line_ids)
        return inputs

    def _hash_examples(self, name: str, examples: Sequence[Example]) -> str:
        if name in SPEECH_CLASSIFIERS and self.context.speech_features:
            return self.context.speech_features.hash_recordings(examples)
        return hash_lines(examples)

    def _train_classifier(self, run: TrainingRun, directory: Path) -> None:
        name, data = run.classifier, self.data
        if name in SPEECH_CLASSIFIERS and self.context.speech_features:
            # Loading consumes random numbers, so it must precede the seeding.
            _ = self.context.speech_features.frozen_encoder
        torch.manual_seed(self.config.seed + run.seed_offset)
        create_classifier(run, self.context).train_and_save(
            data.get_train_examples(name), data.get_valid_examples(name), directory
        )

    def _write_predictions(self, run: TrainingRun, directory: Path) -> None:
        examples = self.data.get_test_examples(run.classifier)
        logits = create_classifier(run, self.context).predict_logits(examples)
        probabilities = compute_machine_probabilities(logits).tolist()
        predictions = dict(zip((e.line_id for e in examples), probabilities, strict=True))
        write_text(directory / PREDICTIONS_FILENAME, json.dumps(predictions))

    def _write_attributions(self, view: View, run: TrainingRun, directory: Path) -> None:
        """Write one file per sentence, so that an interrupted stage resumes after the last one."""
        context, title = replace(self.context, for_attribution=True), f"{view}{run.suffix}"
        classifier = create_classifier(run, context)
        examples = self.data.get_attribution_examples(view.classifier)
        pending = [e for e in examples if not _get_attribution_path(directory, e).exists()]
        with context.display.track_progress(
            f"Attributing {title}", len(pending)
        ) as update_progress:
            for completed_count, example in enumerate(pending, 1):
                compute_logits, inputs, spans = classifier.build_attribution_input(
                    example, view.modality
                )
                result = compute_attributions(
                    compute_logits, inputs, example.label, self.config.attribution
                )
                entities = example.sentence.entities
                record = AttributionRecord(
                    words=[float(result.values[start:end].sum()) for start, end in spans],
                    tally=compute_sentence_statistics(result.values, spans, entities).tolist(),
                    change=result.margin_change,
                    error=result.convergence_error,
                    steps=result.step_count,
                )
                path = _get_attribution_path(directory, example)
                write_text(path, json.dumps(record, allow_nan=False))
                update_progress(completed_count)


def _list_dependencies(run: TrainingRun) -> list[str]:
    if run.seed_offset:  # it repeats the first run's learning rate
        return [run.classifier]
    return [TEXT_MASKED] if run.classifier == BIMODAL else []


def _get_attribution_path(directory: Path, example: Example) -> Path:
    return directory / f"{example.line_id}.json"
