"""An existing fairseq model as the baseline of a study. Its files are never modified."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, hash_file, hash_json
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.install.fairseq_setup import require_fairseq
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.study.config import Config, load_config

if TYPE_CHECKING:
    from cheatcode_fairseq.backends.fairseq.stock_checkpoint import Inspection, StockCheckpoint
    from cheatcode_fairseq.backends.fairseq.vocabulary import SideFiles, Vocabulary
    from cheatcode_fairseq.ladders.translator import Translator

MAX_PRESET_WIDTHS = {"tiny": 128, "small": 256}  # that each preset's learning rates suit
MAX_POST_NORM_LR = 5e-4  # a post-norm model diverges at a pre-norm model's learning rate
GENERATE_LENGTH_LIMIT = 200  # the default of fairseq-generate


@dataclass(frozen=True)
class OwnModel:
    """A fairseq `transformer` checkpoint, with the files that convert text to its input.

    Pass it to `run_study` as `baseline`, or to `load_model`.

    Attributes:
        checkpoint: The checkpoint file, of a bilingual or a multilingual model.
        source_dict: The source dictionary from `fairseq-preprocess`. The default is
            `dict.LANG.txt` beside the checkpoint.
        target_dict: The target dictionary, with the same default.
        subword_model: A SentencePiece model or a file of BPE codes for both languages, or a list
            of the source's and the target's. A word-level model needs none.
        moses: Whether the training text was tokenised with Moses. The default is true, except
            with SentencePiece.
        truecase: Whether the training text was truecased. By default `run_study` detects this
            from the model's scores for the test set, and `load_model` assumes that it was not.
    """

    checkpoint: StrPath
    source_dict: StrPath | None = None
    target_dict: StrPath | None = None
    subword_model: StrPath | Sequence[StrPath] | None = None
    moses: bool | None = None
    truecase: bool | None = None

    @cached_property
    def stock_checkpoint(self) -> "StockCheckpoint":
        require_fairseq()
        from cheatcode_fairseq.backends.fairseq.stock_checkpoint import StockCheckpoint

        return StockCheckpoint.read_file(Path(self.checkpoint))

    @property
    def preset(self) -> str:
        """The name of the preset that suits the model's width."""
        width = self.stock_checkpoint.width
        return next((name for name, limit in MAX_PRESET_WIDTHS.items() if width <= limit), "base")

    def config(
        self, preset: str | None = None, path: Path | None = None, **overrides: Any
    ) -> Config:
        """Load study settings that suit the model, with the search of `fairseq-generate`.

        Args:
            preset: `tiny`, `small` or `base`. The default depends on the model's width.
            path: A TOML file whose keys override the preset.
            **overrides: Settings that override all others, as in `load_config`.

        Returns:
            The `config` argument for `run_study`.
        """
        preset = preset or self.preset
        defaults: dict[str, Any] = {
            "decode": {"beam": 5, "min_length_limit": GENERATE_LENGTH_LIMIT}
        }
        if self.stock_checkpoint.is_post_norm:
            defaults["codes"] = {"lr": min(MAX_POST_NORM_LR, load_config(preset).codes.lr)}
        return load_config(preset, path, defaults, **overrides)

    def load_vocabulary(self, langs: tuple[str, str]) -> "Vocabulary":
        sides = self._list_side_files(langs)
        from cheatcode_fairseq.backends.fairseq.vocabulary import Vocabulary

        return Vocabulary.load_sides(sides)

    def load_translator(
        self, langs: tuple[str, str], settings: DecodingConfig, precision: str
    ) -> "Translator":
        """Load the checkpoint for the source and target languages `langs`."""
        vocabulary = self.load_vocabulary(langs)
        from cheatcode_fairseq.backends.fairseq.host import FairseqHost
        from cheatcode_fairseq.ladders.translator import Translator

        host = FairseqHost(Path(self.checkpoint), vocabulary, precision)
        return Translator(host, vocabulary, settings)

    def has_lowercase_output(self, langs: tuple[str, str]) -> bool:
        """Return whether the model cannot output capitals, so that scoring must ignore case."""
        dictionary = self.load_vocabulary(langs).target.dictionary
        from cheatcode_fairseq.backends.fairseq.text_conventions import is_lowercased

        return is_lowercased(dictionary)

    def check_test_set(self, langs: tuple[str, str], test: Sequence[Pair]) -> str:
        """Raise unless the checkpoint, its files and `test` match. Return a note for the report."""
        return self._inspect_test_set(langs, test).note

    def check_output_directory(self, langs: tuple[str, str], output_directory: Path) -> None:
        """Raise if a model file is inside `output_directory`, where a study may replace it."""
        sides = self._list_side_files(langs)
        paths = [path for side in sides for path in (side.dictionary, side.model) if path]
        for path in (Path(self.checkpoint), *paths):
            if path.resolve().is_relative_to(output_directory.resolve()):
                raise CheatcodeError(
                    f"{path} is inside --out {output_directory}. Pass another directory."
                )

    def collect_vocabulary_digests(self, langs: tuple[str, str], test: Sequence[Pair]) -> list[Any]:
        """Return everything that determines how text is encoded, as a stage input."""
        digests = []
        for side in self._resolve_side_files(langs, test):
            digest = [hash_file(side.dictionary), side.model and hash_file(side.model), side.moses]
            # Format 1 has none of these, and its stages must stay valid.
            settings = [side.truecase, side.extra_symbols, side.tag, side.tag_replaces_eos]
            digests.append([*digest, hash_json(settings)] if any(settings) else digest)
        return digests

    def copy_vocabulary(
        self, langs: tuple[str, str], test: Sequence[Pair], directory: Path
    ) -> None:
        """Copy the dictionaries and subword models, so that the study is self-contained."""
        from cheatcode_fairseq.backends.fairseq.vocabulary import SIDE_FILES_ADAPTER, SIDES_FILENAME

        copies = []
        for side in self._resolve_side_files(langs, test):
            dictionary, model = Path(f"dict.{side.lang}.txt"), Path(f"subwords.{side.lang}")
            shutil.copyfile(side.dictionary, directory / dictionary)
            if side.model:
                shutil.copyfile(side.model, directory / model)
            copies.append(replace(side, dictionary=dictionary, model=side.model and model))
        (directory / SIDES_FILENAME).write_bytes(SIDE_FILES_ADAPTER.dump_json(copies))

    @cached_property
    def _inspections(self) -> "dict[str, Inspection]":
        return {}

    def _inspect_test_set(self, langs: tuple[str, str], test: Sequence[Pair]) -> "Inspection":
        if (key := hash_json([langs, test])) not in self._inspections:
            sides = self._list_side_files(langs)
            self._inspections[key] = self.stock_checkpoint.inspect_test_set(
                sides, test, self.truecase
            )
        return self._inspections[key]

    def _resolve_side_files(
        self, langs: tuple[str, str], test: Sequence[Pair]
    ) -> "list[SideFiles]":
        truecase = self._inspect_test_set(langs, test).is_truecased
        return [replace(side, truecase=truecase) for side in self._list_side_files(langs)]

    def _list_side_files(self, langs: tuple[str, str]) -> "list[SideFiles]":
        checkpoint = self.stock_checkpoint
        from cheatcode_fairseq.backends.fairseq.vocabulary import SideFiles

        provided = self.subword_model or []
        models = list(map(Path, [provided] if isinstance(provided, str | PathLike) else provided))
        if len(models) > 2:
            raise CheatcodeError(
                f"--subword-model is passed {len(models)} times. Pass one model, or the source's "
                "and then the target's."
            )
        sides = []
        for side_name, lang, dictionary, model in zip(
            ("source", "target"),
            langs,
            (self.source_dict, self.target_dict),
            (models[0], models[-1]) if models else (None, None),
            strict=True,
        ):
            path = Path(dictionary or checkpoint.path.with_name(f"dict.{lang}.txt"))
            if not path.is_file():
                raise CheatcodeError(f"{path} is missing. Pass --{side_name}-dict FILE.")
            if model and not model.is_file():
                raise CheatcodeError(f"--subword-model {model}: no such file.")
            sides.append(SideFiles(lang, path, model, self.moses, bool(self.truecase)))
        return checkpoint.complete_side_files(sides)
