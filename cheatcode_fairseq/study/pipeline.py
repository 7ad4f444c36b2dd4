"""The part of a study's pipeline that all backends share: from trained models to translations."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_lines, write_text
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import BASELINE, NO_CODE, CodeRung, parse_finetune_updates
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.ladders.protocols import ModelLoader
from cheatcode_fairseq.ladders.rung_evaluation import EvaluationJob, Rung, get_truncation_path
from cheatcode_fairseq.stages.cluster import JobRunner
from cheatcode_fairseq.stages.runner import Stage
from cheatcode_fairseq.study.config import StudyConfig
from cheatcode_fairseq.study.data import StudyData

SIZES_FILENAME = "sizes.json"
TRANSLATIONS_STAGE, FINETUNE_STAGE = "translations", "finetune"


@dataclass(frozen=True)
class Pipeline[Settings: StudyConfig](ABC):
    """A backend subclasses this with the stages that train its models."""

    output_directory: Path
    config: Settings
    data: StudyData
    jobs: JobRunner
    display: Display

    @abstractmethod
    def build_stages(self) -> list[Stage]:
        """Return the stages in running order, ending with `build_translation_stage`."""

    @abstractmethod
    def create_loader(self) -> ModelLoader: ...

    @abstractmethod
    def get_checkpoint(self, stage_name: str) -> Path:
        """Return the absolute path of the model in a baseline or code stage."""

    @abstractmethod
    def describe_model(self) -> dict[str, Any]:
        """Return the backend's entries in `results["study"]`."""

    def collect_model_digests(self) -> dict[str, str]:
        """Return the SHA-256 of the user's model file, if there is one, for the manifest."""
        return {}

    def list_model_notes(self) -> Iterator[str]:
        """Yield the report's notes on the model, once all stages are complete."""
        return iter(())

    def get_subword_model(self) -> Path | None:
        """Return the target side's SentencePiece model, if the study has one."""
        return None

    def list_stored_rungs(self) -> dict[str, Rung]:
        """Return the rungs that are translated from a stored checkpoint, by name."""
        rungs = {BASELINE: Rung(self.get_checkpoint(BASELINE))}
        for stage_name, dedicated_rung in self.list_code_stages().items():
            nested_rungs = [NO_CODE, *self.config.codes.code_rungs]
            for rung in [dedicated_rung] if dedicated_rung else nested_rungs:
                rungs[str(rung)] = Rung(self.get_checkpoint(stage_name), str(rung))
        return rungs

    def list_code_stages(self) -> dict[str, CodeRung | None]:
        """Return the rung of each code model by stage name, with None for the nested model."""
        if not self.data.train:
            return {}
        if self.config.codes.dedicated:
            return {f"codes-{rung}": rung for rung in self.config.codes.code_rungs}
        return {"codes": None}

    def list_translations(self) -> dict[str, Path]:
        """Return each rung's text file. A fine-tuned rung need not have a checkpoint."""
        directory = self.output_directory / TRANSLATIONS_STAGE
        names = [name for name in self.list_stored_rungs() if parse_finetune_updates(name) is None]
        names += [path.stem for path in list_finetuned_files(directory, self.data.langs[1])]
        return {name: self.get_translation_path(directory, name) for name in names}

    def count_truncated_lines(self) -> dict[str, int]:
        """Return how many outputs reached the length limit, for the rungs that have any."""
        paths = {name: get_truncation_path(p) for name, p in self.list_translations().items()}
        return {name: len(p.read_bytes().split()) for name, p in paths.items() if p.exists()}

    def write_round_trip(self) -> Path:
        """Write the reference as the model's tokenizer reproduces it, and return the path."""
        tokenizer = self.create_loader().load_tokenizer()
        targets = tokenizer.encode_targets([target for _, target in self.data.test_pairs])
        path = self.output_directory / f"round-trip.{self.data.langs[1]}"
        write_lines(path, map(tokenizer.decode_tokens, targets))
        return path

    def read_data_sizes(self) -> dict[str, Any]:
        """Return how many pairs were used for training and validation, and how many were not."""
        path = self.output_directory / "data" / SIZES_FILENAME
        return json.loads(path.read_bytes()) if self.data.train else {}

    def write_training_data(self, max_length: int, directory: Path) -> None:
        """Filter and encode both splits, and record their sizes.

        The test set is not an input of this stage: a new one must not invalidate trained models.
        """
        sizes: dict[str, Any] = {}
        splits = self.data.filter_splits(self.config.remove_leaks, sizes)
        with self.display.track_progress("Segmenting the corpus", None):
            for split, pairs in splits.items():
                kept_count, skipped_count = self.encode_split(pairs, directory / split, max_length)
                if not kept_count:
                    raise CheatcodeError(
                        f"No --{split} pair has 1 to {max_length} subwords on both sides and "
                        "differs from the held-out lines."
                    )
                sizes |= {f"{split}_pairs": kept_count, f"{split}_pairs_left_out": skipped_count}
        write_text(directory / SIZES_FILENAME, json.dumps(sizes))

    @abstractmethod
    def encode_split(self, pairs: Iterator[Pair], prefix: Path, max_length: int) -> tuple[int, int]:
        """Store the pairs with 1 to `max_length` tokens. Return the kept and skipped counts."""

    def build_code_stages(
        self, inputs: Mapping[str, Any], train_codes: Callable[[CodeRung | None, Path], None]
    ) -> list[Stage]:
        settings = self.config.codes.dump_stage_inputs(exclude={"dedicated", "rungs"})
        return [
            Stage(
                name,
                {**inputs, "codes": settings},
                partial(train_codes, dedicated_rung),
                ["data", BASELINE],
                is_training=True,
                requires_retrain_flag=True,
            )
            for name, dedicated_rung in self.list_code_stages().items()
        ]

    def build_translation_stage(
        self, inputs: Mapping[str, Any], dependencies: Sequence[str]
    ) -> Stage:
        inputs = {**inputs, **self.config.dump_stage_inputs(include={"codes", "decode"})}
        dependencies = [*dependencies, BASELINE, *self.list_code_stages(), FINETUNE_STAGE]
        return Stage(TRANSLATIONS_STAGE, inputs, self.write_translations, dependencies)

    def write_translations(self, directory: Path) -> None:
        names = self._find_untranslated(directory, list(self.list_stored_rungs()))
        job_count = min(
            len(names), self.config.cluster.decode_jobs if self.jobs.submits_jobs else 1
        )
        function = partial(self._translate_rungs, directory.absolute())
        self.jobs.run_jobs(
            {f"decode-{i + 1}": partial(function, names[i::job_count]) for i in range(job_count)},
            self.get_decoding_worker_count(),
        )

    def get_decoding_worker_count(self) -> int:
        """Return the number of GPUs that a decoding job requests."""
        return 1

    def get_translation_path(self, directory: Path, rung_name: str) -> Path:
        return directory / f"{rung_name}.{self.data.langs[1]}"

    def _translate_rungs(self, directory: Path, names: list[str]) -> None:
        rungs = self.list_stored_rungs()
        job = EvaluationJob(self.create_loader(), tuple(self.data.test_pairs), self.config.decode)
        names = self._find_untranslated(directory, names)  # the job may have been requeued
        with self.display.track_progress("Translating the rungs", len(names)) as update:
            outputs = job.evaluate_rungs([rungs[name] for name in names], len(rungs))
            for count, (name, output) in enumerate(zip(names, outputs, strict=True), 1):
                output.write_files(self.get_translation_path(directory, name))
                update(count, f"({name})")

    def _find_untranslated(self, directory: Path, names: list[str]) -> list[str]:
        return [name for name in names if not self.get_translation_path(directory, name).exists()]


def list_finetuned_files(directory: Path, extension: str) -> list[Path]:
    """Return the files `iterN.<extension>` in `directory`, by rising N."""
    files = directory.glob(f"iter*.{extension}")
    return sorted(files, key=lambda path: parse_finetune_updates(path.stem) or 0)
