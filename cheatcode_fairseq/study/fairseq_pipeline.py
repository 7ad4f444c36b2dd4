"""The stages of a study that trains with fairseq."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cheatcode_fairseq.backends.fairseq.binary_data import binarise_pairs
from cheatcode_fairseq.backends.fairseq.checkpoint_recovery import export_weights
from cheatcode_fairseq.backends.fairseq.host import FairseqLoader
from cheatcode_fairseq.backends.fairseq.training import MODEL_FILENAME, Trainer
from cheatcode_fairseq.core.files import hash_file, hash_json
from cheatcode_fairseq.core.rungs import BASELINE
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.corpus.segmenters import SentencePieceSegmenter
from cheatcode_fairseq.corpus.subword_training import learn_vocabulary
from cheatcode_fairseq.ladders.config import MAX_SUBWORDS
from cheatcode_fairseq.ladders.rung_evaluation import Rung
from cheatcode_fairseq.stages.runner import Stage
from cheatcode_fairseq.study.config import Config
from cheatcode_fairseq.study.length_check import check_test_lengths
from cheatcode_fairseq.study.own_model import OwnModel
from cheatcode_fairseq.study.pipeline import FINETUNE_STAGE, Pipeline, list_finetuned_files


@dataclass(frozen=True)
class FairseqPipeline(Pipeline[Config]):
    own_model: OwnModel | None

    def build_stages(self) -> list[Stage]:
        """Only `test` and the stages after it depend on the test set."""
        config, own_model, train = self.config, self.own_model, self.data.train
        trainer = Trainer(
            self.output_directory,
            self.data.langs,
            self._build_model_flags(),
            config.seed,
            config.precision,
            config.workers,
            self.display,
        )
        # A stage repeats the inputs of its dependencies, so that a changed input can be named.
        text = {"training text": train and train.digests}
        if train:
            text |= config.dump_stage_inputs(include={"remove_leaks"})
        run = config.dump_stage_inputs(include={"seed", "precision", "workers"})
        vocabulary: dict[str, Any] = {"languages": list(self.data.langs)}
        if own_model:
            vocabulary["dictionaries and subwords"] = own_model.collect_vocabulary_digests(
                self.data.langs, self.data.test_pairs
            )
        else:
            vocabulary |= {**text, "vocabulary": config.vocabulary, "seed": config.seed}
        test = {**vocabulary, "test text": hash_json(self.data.test_pairs)}
        data = {**vocabulary, **text, "validation text": hash_json(self.data.valid_pairs)}
        data["longest"] = self.max_training_length
        if own_model:
            baseline = {**vocabulary, "checkpoint": hash_file(Path(own_model.checkpoint))}
            copy_baseline = partial(_copy_baseline, own_model)
            baseline_stage = Stage(BASELINE, baseline, copy_baseline, requires_retrain_flag=True)
        else:
            baseline = {**data, **run, **config.dump_stage_inputs(include={"arch", "baseline"})}
            baseline_stage = Stage(
                BASELINE,
                baseline,
                partial(trainer.train_baseline, config.baseline),
                ["data"],
                is_training=True,
                requires_retrain_flag=True,
            )
        codes = {**baseline, **data, **run}
        finetune = {**baseline, **test, **run}
        finetune["finetune"] = config.finetune.dump_stage_inputs(exclude={"keep_models"})
        write_data = partial(self.write_training_data, self.max_training_length)
        return [
            Stage("vocabulary", vocabulary, self._write_vocabulary),
            Stage("test", test, self._binarise_test_set, ["vocabulary"]),
            *([Stage("data", data, write_data, ["vocabulary"])] if train else []),
            baseline_stage,
            *self.build_code_stages(codes, partial(trainer.train_codes, config.codes)),
            Stage(
                FINETUNE_STAGE,
                finetune,
                partial(trainer.finetune_baseline, config.finetune),
                ["test", BASELINE],
                is_training=True,
                keeps_outputs=config.finetune.keep_models,
            ),
            self.build_translation_stage({**codes, **finetune}, ["vocabulary"]),
        ]

    def create_loader(self) -> FairseqLoader:
        return FairseqLoader(self.output_directory.absolute() / "vocabulary", self.config.precision)

    def get_checkpoint(self, stage_name: str) -> Path:
        return self.output_directory.absolute() / stage_name / MODEL_FILENAME

    def describe_model(self) -> dict[str, Any]:
        return {"own_baseline": self.own_model is not None}

    def collect_model_digests(self) -> dict[str, str]:
        return {BASELINE: hash_file(Path(self.own_model.checkpoint))} if self.own_model else {}

    def get_subword_model(self) -> Path | None:
        segmenter = self.create_loader().load_tokenizer().target.segmenter
        return segmenter.path if isinstance(segmenter, SentencePieceSegmenter) else None

    def list_stored_rungs(self) -> dict[str, Rung]:
        checkpoints = list_finetuned_files(self.output_directory.absolute() / FINETUNE_STAGE, "pt")
        return super().list_stored_rungs() | {path.stem: Rung(path) for path in checkpoints}

    def encode_split(self, pairs: Iterator[Pair], prefix: Path, max_length: int) -> tuple[int, int]:
        vocabulary = self.create_loader().load_tokenizer()
        return binarise_pairs(vocabulary, pairs, prefix, self.data.langs, max_length)

    @property
    def max_positions(self) -> int:
        if self.own_model:
            return min(MAX_SUBWORDS, self.own_model.stock_checkpoint.max_positions)
        return MAX_SUBWORDS

    @property
    def max_training_length(self) -> int:
        """The length limit of a training line, which must fit in one worker's batch."""
        config = self.config
        batch_sizes = (s.split_update(config.workers)[0] for s in (config.baseline, config.codes))
        return min(self.max_positions, *batch_sizes)

    def _build_model_flags(self) -> dict[str, Any]:
        if not self.own_model:
            return {"arch": self.config.arch, "share_all_embeddings": True}
        start_token = self.own_model.load_vocabulary(self.data.langs).decoder_start_token
        flags = self.own_model.stock_checkpoint.build_model_flags()
        return {**flags, "decoder_start_token": start_token or False}

    def _write_vocabulary(self, directory: Path) -> None:
        if self.own_model:
            self.own_model.copy_vocabulary(self.data.langs, self.data.test_pairs, directory)
            return
        pairs = self.data.filter_splits(self.config.remove_leaks, {})["train"]
        with self.display.track_progress("Learning subwords", None):
            learn_vocabulary(pairs, self.config.vocabulary, self.config.seed, directory)

    def _binarise_test_set(self, directory: Path) -> None:
        vocabulary, pairs = self.create_loader().load_tokenizer(), self.data.test_pairs
        check_test_lengths(replace(vocabulary, max_lengths=(self.max_positions,) * 2), pairs)
        binarise_pairs(vocabulary, pairs, directory / "test", self.data.langs, None)


def _copy_baseline(own_model: OwnModel, directory: Path) -> None:
    export_weights(Path(own_model.checkpoint), directory / MODEL_FILENAME)
