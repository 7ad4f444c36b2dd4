"""A user's checkpoint: its settings, and whether it matches the dictionaries and the test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fairseq.models.transformer import TransformerConfig

from cheatcode_fairseq.backends.fairseq.host import FairseqHost
from cheatcode_fairseq.backends.fairseq.language_tags import (
    MULTILINGUAL_TASK,
    UNSUPPORTED_TASKS,
    add_language_tags,
)
from cheatcode_fairseq.backends.fairseq.text_conventions import is_lowercased
from cheatcode_fairseq.backends.fairseq.vocabulary import SideFiles, SideVocabulary, Vocabulary
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.corpus.segmenters import MAX_UNKNOWN_RATE, compute_unknown_rate
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.ladders.translator import Translator
from cheatcode_fairseq.plugin.checkpoints import (
    get_vocabulary_sizes,
    parse_transformer_config,
    read_checkpoint,
)
from cheatcode_fairseq.plugin.warm_start import ARCHITECTURE_SETTINGS, get_effective_setting

SIZE_SETTINGS = ("decoder.output_dim", "max_source_positions", "max_target_positions")
SAMPLE_LINE_COUNT = 100
# In bits per subword: the required gain over a uniform distribution, and the tolerated excess
# over the checkpoint's validation loss.
UNIFORM_MARGIN, VALIDATION_MARGIN = 0.5, 3.0
TRUECASE_MARGIN = 1.0  # the bits per line that truecasing must save


class Inspection(NamedTuple):
    note: str  # for the report
    is_truecased: bool


@dataclass(frozen=True)
class StockCheckpoint:
    path: Path
    model: TransformerConfig
    task: Any
    vocabulary_sizes: tuple[int, int]
    validation_loss: float | None

    @classmethod
    def read_file(cls, path: Path) -> "StockCheckpoint":
        """Read `path`, or raise if it is not a plain Transformer with a supported task."""
        state = read_checkpoint(path)
        cfg = state["cfg"]
        if (task_name := getattr(cfg.task, "_name", None)) in UNSUPPORTED_TASKS:
            raise CheatcodeError(
                f"{path} is a multilingual model of --task {task_name}. Of fairseq's multilingual "
                f"tasks, only {MULTILINGUAL_TASK} is supported."
            )
        model = parse_transformer_config(state, path)
        if size := getattr(model, "cheat_size", 0):
            raise CheatcodeError(
                f"{path} already has a cheat code (--cheat-size {size}). Pass its baseline."
            )
        metric = getattr(cfg.checkpoint, "best_checkpoint_metric", "loss")
        loss = state["extra_state"].get("val_loss") if metric in ("loss", "nll_loss") else None
        return cls(path, model, cfg.task, get_vocabulary_sizes(state), loss)

    @property
    def width(self) -> int:
        return self.model.decoder.embed_dim

    @property
    def is_post_norm(self) -> bool:
        return not self.model.decoder.normalize_before

    @property
    def max_positions(self) -> int:
        return min(self.model.max_source_positions, self.model.max_target_positions)

    def build_model_flags(self) -> dict[str, Any]:
        """Return the flags that give `cheat_transformer` this model's architecture."""
        flags = {"arch": "cheat_transformer"}
        for name in (*ARCHITECTURE_SETTINGS, *SIZE_SETTINGS):
            if (value := get_effective_setting(self.model, name)) is not None:
                flags[name.replace(".", "_")] = value
        return flags

    def complete_side_files(self, sides: list[SideFiles]) -> list[SideFiles]:
        """Return `sides` with the language tags of a multilingual model."""
        if getattr(self.task, "_name", None) != MULTILINGUAL_TASK:
            return sides
        return add_language_tags(sides, self.task, self.vocabulary_sizes, self.path)

    def inspect_test_set(
        self, sides: list[SideFiles], test: Sequence[Pair], truecase: bool | None
    ) -> Inspection:
        """Raise if `sides` or `test` cannot belong to this model.

        If `truecase` is None, it is set by which casing of a sample the model finds likelier.
        """
        source_lang, target_lang = (side.lang for side in sides)
        model_langs = [getattr(self.task, f"{side}_lang", None) for side in ("source", "target")]
        if model_langs == [target_lang, source_lang]:
            raise CheatcodeError(
                f"{self.path} translates {target_lang} into {source_lang}, but --source-lang is "
                f"{source_lang} and --target-lang is {target_lang}."
            )
        vocabularies = {
            casing: Vocabulary.load_sides([replace(side, truecase=casing) for side in sides])
            for casing in ((False, True) if truecase is None else (truecase,))
        }
        host = FairseqHost(self.path, vocabularies[bool(truecase)], "fp32")
        short_pairs = (
            pair
            for pair in test
            if all(v.count_tokens(pair) <= self.max_positions for v in vocabularies.values())
        )
        sample = list(islice(short_pairs, SAMPLE_LINE_COUNT))
        bits = {casing: _score_sample(host, v, sample) for casing, v in vocabularies.items()}
        if truecase is None:
            truecase = sum(bits[False]) - sum(bits[True]) > TRUECASE_MARGIN * len(sample)
        vocabulary = vocabularies[truecase]
        _check_unknown_rate(vocabulary.source, source_lang, [source for source, _ in test])
        _check_unknown_rate(vocabulary.target, target_lang, [target for _, target in test])
        notes = [self._check_loss(bits[truecase], len(sample), vocabulary.vocabulary_size)]
        if tags := [side.tag for side in sides if side.tag]:
            notes.append(f"Its language tags are {' and '.join(dict.fromkeys(tags))}.")
        if truecase:
            notes.append("It is a truecased model, so its input is truecased.")
        for side, lang in ((vocabulary.source, source_lang), (vocabulary.target, target_lang)):
            if is_lowercased(side.dictionary):
                notes.append(f"Its {lang} dictionary has no capitals, so {lang} is lower-cased.")
        return Inspection(" ".join(notes), truecase)

    def _check_loss(self, bits: Sequence[float], line_count: int, vocabulary_size: int) -> str:
        """Raise if the mean of `bits` is at the level of a uniform model. Return a note."""
        mean_bits, uniform_bits = sum(bits) / (len(bits) or 1), math.log2(vocabulary_size)
        measurement = f"{mean_bits:.1f} bits per subword on {line_count} test lines"
        if mean_bits > uniform_bits - UNIFORM_MARGIN:
            raise CheatcodeError(
                f"{self.path} is no better than a uniform distribution ({measurement}, against "
                f"{uniform_bits:.1f}). Either it is untrained, or a dictionary or the subword "
                "model belongs to another model."
            )
        if self.validation_loss and mean_bits > self.validation_loss + VALIDATION_MARGIN:
            return (
                f"The baseline needs {measurement}, against {self.validation_loss:.1f} on its "
                "validation set. Unless the test set is out of its domain, check its dictionaries."
            )
        return f"The baseline is the provided checkpoint, {self.path.name}."


def _score_sample(host: FairseqHost, vocabulary: Vocabulary, sample: list[Pair]) -> list[float]:
    """Return the cost in bits of every reference token in `sample`."""
    sources, references = ([pair[side] for pair in sample] for side in (0, 1))
    lines = Translator(host, vocabulary, DecodingConfig()).force(sources, references)
    return [bits for line in lines for bits in line.bits]


def _check_unknown_rate(side: SideVocabulary, lang: str, lines: Sequence[str]) -> None:
    unknown_rate = compute_unknown_rate(side.encode_lines(lines), side.dictionary.unk())
    if unknown_rate > MAX_UNKNOWN_RATE:
        raise CheatcodeError(
            f"{unknown_rate:.0%} of the test set's {lang} subwords are not in the {lang} "
            "dictionary. The dictionary or the subword model belongs to another model or language."
        )
