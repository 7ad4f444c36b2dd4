"""The stages of a study of a Hugging Face model."""

import gc
import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cheatcode_fairseq.backends.huggingface.loader import (
    DESCRIPTION_FILENAME,
    HuggingFaceLoader,
    ModelDescription,
)
from cheatcode_fairseq.backends.huggingface.placement import select_finetuning_method
from cheatcode_fairseq.core.files import hash_json, write_atomically, write_text
from cheatcode_fairseq.core.rungs import BASELINE, CodeRung, get_model_shape, list_code_rungs
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.ladders.code_training import AdapterTrainer
from cheatcode_fairseq.ladders.config import MAX_SUBWORDS
from cheatcode_fairseq.ladders.encoded_corpus import EncodedCorpus, write_corpus_files
from cheatcode_fairseq.ladders.finetuning import Finetuner
from cheatcode_fairseq.ladders.finetuning_schedule import SATURATED_PROGRESS
from cheatcode_fairseq.ladders.rung_evaluation import RungEvaluator
from cheatcode_fairseq.stages.runner import Stage
from cheatcode_fairseq.study.config import HuggingFaceConfig
from cheatcode_fairseq.study.logs import redirect_logs
from cheatcode_fairseq.study.pipeline import FINETUNE_STAGE, TRANSLATIONS_STAGE, Pipeline

WEIGHTS_FILENAME = "model.safetensors"
# It is copied to the translations, which outlive the fine-tuning stage if `keep_models` is false.
HISTORY_PATH = Path("history", "finetune.json")


@dataclass(frozen=True)
class HuggingFacePipeline(Pipeline[HuggingFaceConfig]):
    description: ModelDescription

    def build_stages(self) -> list[Stage]:
        config, data, files = self.config, self.data, self.description.files
        baseline = {
            "languages": list(data.langs),
            # A directory may be moved, so only its content identifies it.
            "model": files.name if files.revision else hash_json(self.description.file_digests),
            "revision": files.revision,
            "prompt": self.description.input_format.prompt,
        }
        run = config.dump_stage_inputs(include={"seed", "precision"})
        corpus = {
            **baseline,
            "training text": data.train and data.train.digests,
            "validation text": hash_json(data.valid_pairs),
            "longest": min(MAX_SUBWORDS, config.codes.max_tokens),
            **config.dump_stage_inputs(include={"remove_leaks"}),
        }
        finetune = {
            **baseline,
            **run,
            "test text": hash_json(data.test_pairs),
            "finetune": config.finetune.dump_stage_inputs(exclude={"keep_models"}),
            "decode": config.decode.dump_stage_inputs(exclude={"controls", "control_lines"}),
        }
        write_data = partial(self.write_training_data, corpus["longest"])
        return [
            # The flag protects the trained baseline of a fairseq study in the same directory.
            Stage(BASELINE, baseline, self.description.write_to, requires_retrain_flag=True),
            *([Stage("data", corpus, write_data, [BASELINE])] if data.train else []),
            *self.build_code_stages({**corpus, **run}, self._train_codes),
            Stage(
                FINETUNE_STAGE,
                finetune,
                self._finetune_baseline,
                [BASELINE],
                is_training=True,
                keeps_outputs=config.finetune.keep_models,
            ),
            self.build_translation_stage({**corpus, **finetune}, []),
        ]

    def create_loader(self) -> HuggingFaceLoader:
        directory = self.get_checkpoint(BASELINE).parent
        return HuggingFaceLoader(self.description.files, directory, self.config.precision)

    def get_checkpoint(self, stage_name: str) -> Path:
        filename = DESCRIPTION_FILENAME if stage_name == BASELINE else WEIGHTS_FILENAME
        return self.output_directory.absolute() / stage_name / filename

    def get_decoding_worker_count(self) -> int:
        return self.config.workers

    def describe_model(self) -> dict[str, Any]:
        description = self.description
        return {
            "own_baseline": True,
            "huggingface": {
                "model": description.files.name
                if description.files.revision
                else Path(description.files.name).name,
                "revision": description.files.revision,
                **description.input_format.model_dump(
                    include={"prompt", "source_tag", "target_tag"}
                ),
                "generation": {**description.generation, "num_beams": self.config.decode.beam},
                "overridden_generation": description.overridden_generation,
                "finetuning": self._read_history(),
            },
        }

    def list_model_notes(self) -> Iterator[str]:
        summary = self.describe_model()["huggingface"]
        revision = f" at revision {summary['revision'][:12]}" if summary["revision"] else ""
        history = summary["finetuning"]
        weights = "all its weights" if history["method"] == "full" else "LoRA weights"
        yield (
            f"The baseline is {summary['model']}{revision}, with beam size "
            f"{self.config.decode.beam}. Fine-tuning trained {weights}."
        )
        if overridden := summary["overridden_generation"]:
            settings = ", ".join(f"{key} = {value}" for key, value in overridden.items())
            yield f"Generation settings that would distort a ladder were not used: {settings}."
        if history["rung_progress"] < SATURATED_PROGRESS:
            yield (
                f"Fine-tuning ended after {len(history['learning_rates'])} passes, with at least "
                f"{min(history['error_rates']):.1%} of the reference's tokens still incorrect."
            )

    def encode_split(self, pairs: Iterator[Pair], prefix: Path, max_length: int) -> tuple[int, int]:
        tokenizer = self.create_loader().load_tokenizer()

        def fits(*lengths: int) -> bool:
            return max(lengths) <= max_length and not tokenizer.check_lengths(*lengths)

        return write_corpus_files(tokenizer, pairs, prefix, fits)

    def write_translations(self, directory: Path) -> None:
        """Copy the fine-tuned rungs, which were translated as they were made, and add the rest."""
        source = self.output_directory / FINETUNE_STAGE
        for path in [*source.rglob("iter*"), source / HISTORY_PATH]:
            if path.suffix != ".safetensors":
                with write_atomically(directory / path.relative_to(source)) as temporary_path:
                    shutil.copyfile(path, temporary_path)
        gc.collect()
        super().write_translations(directory)

    def _train_codes(self, dedicated_rung: CodeRung | None, directory: Path) -> None:
        rungs = list_code_rungs(*get_model_shape(dedicated_rung))
        description = self._derive_description(
            directory, code_rungs=list(map(str, rungs)), code_encoder=self.config.codes.encoder
        )
        tokenizer = description.load_tokenizer()
        torch.manual_seed(self.config.seed)
        host = description.build_host(tokenizer, self.config.precision)
        train, valid = (
            EncodedCorpus.open_files(self.output_directory / "data" / split)
            for split in ("train", "valid")
        )
        trainer = AdapterTrainer(host, tokenizer, self.config.codes, self.config.seed, self.display)
        title = f"Training {dedicated_rung or 'the cheat codes'}"
        with redirect_logs(self.output_directory, directory.stem, ["cheatcode_fairseq.ladders"]):
            trainer.train_adapter(train, valid, directory / WEIGHTS_FILENAME, title)

    def _finetune_baseline(self, directory: Path) -> None:
        gc.collect()  # an earlier stage's model must not count against the free memory
        config, method = self.config, str(self.config.finetune.method)
        if any(directory.glob("checkpoint*")):  # the free memory may differ from the last attempt's
            method = str(ModelDescription.read_from(directory).finetuning_method)
        elif method == "auto":
            parameter_count = self.description.files.count_parameters()
            method = select_finetuning_method(parameter_count, config.precision)
        description = self._derive_description(directory, finetuning_method=method)
        tokenizer = description.load_tokenizer()
        torch.manual_seed(config.seed)
        host = description.build_host(tokenizer, config.precision)
        evaluator = RungEvaluator(host, tokenizer, self.data.test_pairs, config.decode)
        finetuner = Finetuner(host, evaluator, config.finetune, config.seed, directory)
        with redirect_logs(self.output_directory, directory.stem, ["cheatcode_fairseq.ladders"]):
            schedule = finetuner.run_ladder(
                partial(self.get_translation_path, directory), self.display
            )
        write_text(directory / HISTORY_PATH, json.dumps({"method": method, **asdict(schedule)}))

    def _derive_description(self, directory: Path, **fields: Any) -> ModelDescription:
        baseline = self.create_loader().read_description(self.output_directory / BASELINE)
        description = baseline.model_copy(update=fields)
        description.write_to(directory)
        return description

    def _read_history(self) -> dict[str, Any]:
        return json.loads((self.output_directory / TRANSLATIONS_STAGE / HISTORY_PATH).read_bytes())
