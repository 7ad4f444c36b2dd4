"""Runs an experiment: validates its inputs, updates its stages and writes its report."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cheatcode_fairseq.classifiers.dependencies import require_extra
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.text import suggest_skipping_checks
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.stages.manifest import is_study_directory
from cheatcode_fairseq.stages.pipeline_run import start_pipeline_run
from cheatcode_fairseq.stages.runner import StageRunner
from cheatcode_fairseq.tagging.pipelines import infer_file_language
from cheatcode_fairseq.tagging.tagger import Tagger
from cheatcode_fairseq.translationese.config import Config, load_config_for_file
from cheatcode_fairseq.translationese.datasets import (
    ExperimentData,
    check_preprocessing,
    read_split,
    tag_examples,
)
from cheatcode_fairseq.translationese.overlap import SplitOverlap
from cheatcode_fairseq.translationese.page import write_report
from cheatcode_fairseq.translationese.result_types import TranslationeseResults
from cheatcode_fairseq.translationese.results import build_results
from cheatcode_fairseq.translationese.tables import describe_overlap

if TYPE_CHECKING:
    from cheatcode_fairseq.translationese.pipeline import Pipeline

COMMAND = "translationese"


def run_translationese(
    train: tuple[StrPath, StrPath],
    test: tuple[StrPath, StrPath],
    out: StrPath,
    config: Config | None = None,
    *,
    valid: tuple[StrPath, StrPath] | None = None,
    audio: StrPath | None = None,
    spacy_model: str | None = None,
    retrain: bool = False,
    skip_input_checks: bool = False,
    display: Display | None = None,
) -> TranslationeseResults:
    """Train, evaluate and attribute the classifiers, and write `report.html` and `results.json`.

    Training sentences that duplicate a test sentence, exactly or nearly, are excluded. A second
    call reuses every stage whose inputs are unchanged, and a finished experiment keeps its
    training data. A classifier that cannot be distinguished from chance is not attributed.

    Args:
        train: The files of original text and of machine translation, one sentence per line.
        test: The same two files for evaluation and attribution.
        out: A new or empty directory, or the output directory of an earlier call.
        config: Settings from `load_config`. The default is the `small` preset, for the language
            of the first training file.
        valid: The same two files for selecting the learning rate, the epoch and the decision
            threshold. By default `config.valid_fraction` of `train` is held out.
        audio: A directory of recordings and word alignments, used instead of synthesis.
        spacy_model: The spaCy pipeline that finds words and entities, by name or directory. The
            default is the language's small pipeline.
        retrain: Whether to discard stored classifiers whose inputs have changed.
        skip_input_checks: Whether to accept a file that appears not to be plain text, is
            preprocessed unlike the others, or has only sentences that occur in the other split.
        display: Receives messages and progress. By default nothing is printed.

    Returns:
        The content of `results.json`.

    Raises:
        CheatcodeError: If an input is invalid, if the training data contains a whole test file,
            or if a stored classifier would be discarded without `retrain`.
    """
    display, output_directory = display or Display(quiet=True), Path(out)
    config = config or load_config_for_file(Path(train[0]))
    if not config.has_explicit_lang:
        _check_default_language(config.lang, Path(train[0]))
    with suggest_skipping_checks():
        train_lines = read_split("train", train, skip_input_checks)
        if valid:
            train_lines += read_split("valid", valid, skip_input_checks)
        test_lines = read_split("test", test, skip_input_checks)
        if not skip_input_checks:
            check_preprocessing([*train_lines, *test_lines])
    if audio and not config.uses_speech:
        raise CheatcodeError(f"--audio {audio} needs a speech classifier. Add --classifiers all.")
    require_extra(COMMAND)
    overlap = SplitOverlap(train_lines, test_lines)
    if not is_study_directory(output_directory, COMMAND):
        _select_lines_to_exclude(overlap, skip_input_checks)  # fails before any model is loaded
    # These modules import torch and transformers, so they must follow `require_extra`.
    from cheatcode_fairseq.classifiers.text_model import SubwordTokenizer
    from cheatcode_fairseq.classifiers.variants import ExperimentContext
    from cheatcode_fairseq.translationese.pipeline import Pipeline, has_format_1_classifiers
    from cheatcode_fairseq.translationese.speech_inputs import create_speech_features

    if config.uses_text:
        SubwordTokenizer(str(config.text.model)).check_lengths([*train_lines, *test_lines])
    tagger = _create_tagger(config.lang, spacy_model)
    display.print_message(f"Language: {config.lang}. Tagger: {tagger.signature}.")
    train_examples = tag_examples(train_lines, tagger, display)
    test_examples = tag_examples(test_lines, tagger, display)
    with start_pipeline_run(COMMAND, output_directory, display, retrain) as run:
        if not (retrain or valid) and has_format_1_classifiers(output_directory, config):
            config = config.format_1_config
            display.print_message(
                f"The classifiers in {output_directory} were trained without validation data, so "
                "its earlier preset applies. Add --retrain to use the current preset."
            )
        config = config.model_copy(update={"precision": run.resolve_precision(config.precision)})

        def build_pipeline(excluded_ids: frozenset[str]) -> Pipeline:
            included = [e for e in train_examples if e.line_id not in excluded_ids]
            data = ExperimentData(
                [example for example in included if example.split == "train"],
                [example for example in included if example.split == "valid"],
                test_examples,
                config,
            )
            features = None
            if config.uses_speech:
                features = create_speech_features(config, audio, data.speech_train, run.runner)
            context = ExperimentContext(output_directory, config, features, display)
            return Pipeline(config, context, data, tagger.identity, excluded_ids)

        pipeline = _select_pipeline(build_pipeline, config, overlap, run.runner, skip_input_checks)
        leaked_count = len(overlap.find_leaked_test_lines(pipeline.excluded_line_ids))
        display.print_message(describe_overlap(len(pipeline.excluded_line_ids), leaked_count))
        classifier_stages, settings = pipeline.build_classifier_stages(), config.model_dump()
        all_stages = classifier_stages + pipeline.build_attribution_stages(pipeline.list_views())
        run.runner.check_stages(all_stages)  # before any stored output changes
        run.run_stages(classifier_stages, settings=settings)
        attribution_stages = pipeline.build_attribution_stages(pipeline.list_informative_views())
        run.run_stages(attribution_stages, settings=settings)
        results = build_results(pipeline, leaked_count)
        write_report(results, output_directory)
    return results


def _select_pipeline(
    build_pipeline: Callable[[frozenset[str]], "Pipeline"],
    config: Config,
    overlap: SplitOverlap,
    runner: StageRunner,
    skip_input_checks: bool,
) -> "Pipeline":
    """Return the pipeline whose training data omits `overlap`, unless the experiment is finished.

    Stored classifiers keep their exclusions, so a new test set needs retraining only if it
    overlaps the sentences that they were trained on.
    """
    from cheatcode_fairseq.translationese.pipeline import read_excluded_line_ids

    stored_ids = None if runner.retrain else read_excluded_line_ids(runner.output_directory, config)
    if stored_ids is None:
        return build_pipeline(_select_lines_to_exclude(overlap, skip_input_checks))
    stored_pipeline = build_pipeline(stored_ids)
    if overlap.training_line_ids <= stored_ids or stored_pipeline.has_current_predictions(runner):
        return stored_pipeline
    return build_pipeline(stored_ids | _select_lines_to_exclude(overlap, skip_input_checks))


def _select_lines_to_exclude(overlap: SplitOverlap, skip_input_checks: bool) -> frozenset[str]:
    """Return the training lines of a partial overlap. Raise for a complete one by default."""
    if not (message := overlap.describe_complete_overlap()):
        return overlap.training_line_ids
    if skip_input_checks:
        return frozenset()
    raise CheatcodeError(message)


def _check_default_language(default_lang: str, path: Path) -> None:
    if (actual_lang := infer_file_language(path)) != default_lang:
        raise CheatcodeError(
            f"{path} is in language {actual_lang}, but config has the default {default_lang}. "
            f"Pass lang={actual_lang!r} to load_config."
        )


def _create_tagger(lang: str, spacy_model: str | None) -> Tagger:
    """Load `spacy_model` or the default pipeline for `lang`. Raise if it cannot tag `lang`."""
    pipeline_name = str(Options(lang=lang, spacy_model=spacy_model).resolve(lang).spacy_model)
    tagger = Tagger(pipeline_name, lang, cache=True)
    if not tagger.nlp.pipe_names:
        raise CheatcodeError(
            f"The spaCy pipeline {pipeline_name} has no entity recogniser, which δ requires. "
            f"Pass a --spacy-model that finds entities in language {lang}."
        )
    return tagger
