"""`cheatcode study`: validate the inputs, run the stages and analyse the rungs."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import FORMAT_1_ENCODER
from cheatcode_fairseq.diagnose.analysis import Analysis, analyze
from cheatcode_fairseq.diagnose.inputs import read_test_set
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.install.fairseq_setup import require_fairseq
from cheatcode_fairseq.report.write import write_report
from cheatcode_fairseq.stages.cluster import JobRunner, check_cluster
from cheatcode_fairseq.stages.pipeline_run import PipelineRun, start_pipeline_run
from cheatcode_fairseq.study.config import HuggingFaceConfig, StudyConfig
from cheatcode_fairseq.study.data import StudyData
from cheatcode_fairseq.study.huggingface_model import HuggingFaceModel
from cheatcode_fairseq.study.length_check import check_test_lengths
from cheatcode_fairseq.study.logs import redirect_logs
from cheatcode_fairseq.study.own_model import OwnModel

if TYPE_CHECKING:
    from cheatcode_fairseq.study.pipeline import Pipeline

SYNTHETIC_NOTE = (
    "The corpus is synthetic: a seeded grammar generated it, with difficulties planted in it."
)
LIBRARY_LOGGERS = ("fairseq", "cheatcode_fairseq.plugin")
Baseline = OwnModel | HuggingFaceModel


def run_study(
    langs: tuple[str, str],
    train: Path | None,
    valid: Path | None,
    test: Path,
    out: Path,
    config: StudyConfig,
    options: Options | None = None,
    retrain: bool = False,
    display: Display | None = None,
    baseline: Baseline | None = None,
) -> Analysis:
    """Run a study from parallel text to `out/report.html`.

    A repeated call keeps every stage whose inputs are unchanged.

    Args:
        langs: The source and target language codes.
        train: The prefix of the training files `PREFIX.LANG`. With a `baseline`, `train` and
            `valid` may both be None, which runs only the fine-tuning ladder.
        valid: The prefix of the validation files.
        test: The prefix of the test files.
        out: The output directory.
        config: From `load_config`, or from the `config` method of `baseline`.
        options: Settings for the analysis.
        retrain: Whether to discard stored models whose inputs have changed.
        display: Where to show progress. The default shows none.
        baseline: An existing model to study. Without it, the study trains one.

    Returns:
        The analysis of all rungs.
    """
    if not (train and valid) and (train or valid or not baseline):
        raise CheatcodeError(
            "Pass both --train and --valid. With --baseline or --hf-model you can omit both, to "
            "run only the fine-tuning ladder."
        )
    if isinstance(baseline, HuggingFaceModel) != isinstance(config, HuggingFaceConfig):
        raise CheatcodeError(
            "A HuggingFaceModel needs the settings from its `config` method, and no other model "
            "accepts them."
        )
    if isinstance(baseline, HuggingFaceModel):
        baseline = baseline.pin_revision(out)
    display, options = display or Display(quiet=True), options or Options()
    data = StudyData.read_prefixes(langs, train, valid, test, options.skip_input_checks)
    study = Study(data, config, options, display, baseline)
    if baseline:
        baseline.check_output_directory(langs, out)
    with start_pipeline_run("study", out, display, retrain, config.cluster, config.workers) as run:
        return study.run_pipeline(run)


class Study:
    """The constructor checks the tools and the model, so that neither fails after hours of work."""

    def __init__(
        self,
        data: StudyData,
        config: StudyConfig,
        options: Options,
        display: Display,
        baseline: Baseline | None = None,
    ) -> None:
        self.data, self.config, self.display, self.baseline = data, config, display, baseline
        test_set = read_test_set(
            data.test.target, data.test.source, skip_checks=options.skip_input_checks
        )
        check_cluster(config.cluster)
        self.options = options.resolve(data.langs[1], test_set=test_set)
        self.notes = [data.describe_overlap()]
        if isinstance(baseline, HuggingFaceModel):
            self.description = baseline.describe_baseline(data.langs)
            check_test_lengths(self.description.load_tokenizer(), data.test_pairs)
        else:
            require_fairseq()
            if baseline:
                self.notes.append(baseline.check_test_set(data.langs, data.test_pairs))
                if baseline.has_lowercase_output(data.langs):
                    self.options = replace(self.options, lowercase=True)

    def run_pipeline(self, run: PipelineRun, synthetic: bool = False) -> Analysis:
        data, output_directory = self.data, run.output_directory
        pipeline = self._create_pipeline(run)
        settings = pipeline.config.model_dump()
        notes = [SYNTHETIC_NOTE] * synthetic + self.notes
        for note in notes:
            self.display.print_message(note)
        with redirect_logs(output_directory, "translations", LIBRARY_LOGGERS):
            digests = data.collect_digests() | pipeline.collect_model_digests()
            run.run_stages(pipeline.build_stages(), settings=settings, sha256=digests)
        for text in filter(None, (data.train, data.test)):
            text.check_unchanged()

        analysis = analyze(
            data.test.target,
            pipeline.list_translations(),
            src=data.test.source,
            train_tgt=data.train.target if data.train else None,
            train_src=data.train.source if data.train else None,
            subword_model=pipeline.get_subword_model(),
            round_trip=pipeline.write_round_trip(),
            # The inputs have been checked, and a rung is what the model wrote, however poor.
            options=replace(self.options, skip_input_checks=True),
            display=self.display,
        )
        sizes, truncated_counts = pipeline.read_data_sizes(), pipeline.count_truncated_lines()
        notes += [*pipeline.list_model_notes(), *data.describe_filtering(sizes)]
        if truncated_counts:
            counts = ", ".join(f"{name} {count:,}" for name, count in truncated_counts.items())
            notes.append(f"Outputs that were cut off at the length limit: {counts}.")
        analysis.results["notes"][:0] = notes
        summary: Any = {
            "synthetic": synthetic,
            "languages": list(data.langs),
            "config": settings,
            **pipeline.describe_model(),
            "overlap": asdict(data.overlap) if data.overlap else None,
            "truncated_lines": truncated_counts,
            **sizes,
        }
        analysis.results["study"] = summary
        write_report(analysis, output_directory)
        return analysis

    def _create_pipeline(self, run: PipelineRun) -> "Pipeline":
        """Create the backend's pipeline, with the settings that stored stages determine."""
        resolved: dict[str, Any] = {"precision": run.resolve_precision(self.config.precision)}
        recorded_inputs = run.runner.read_recorded_inputs()
        if (
            recorded_inputs.get("training text")
            and "remove_leaks" not in self.config.model_fields_set
        ):
            resolved["remove_leaks"] = recorded_inputs.get("remove_leaks", False)
        if "codes" in recorded_inputs and "encoder" not in self.config.codes.model_fields_set:
            encoder = recorded_inputs["codes"].get("encoder", FORMAT_1_ENCODER)
            resolved["codes"] = self.config.codes.model_copy(update={"encoder": encoder})
        config = self.config.model_copy(update=resolved)
        arguments: tuple[Path, Any, StudyData, JobRunner, Display] = (
            run.output_directory,
            config,
            self.data,
            run.jobs,
            self.display,
        )
        # Each import needs its backend's libraries, which the constructor has found.
        if isinstance(self.baseline, HuggingFaceModel):
            from cheatcode_fairseq.study.huggingface_pipeline import HuggingFacePipeline

            return HuggingFacePipeline(*arguments, self.description)
        from cheatcode_fairseq.study.fairseq_pipeline import FairseqPipeline

        return FairseqPipeline(*arguments, self.baseline)
