"""Provides each sentence's code in `fairseq-generate` and `fairseq-interactive`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from cheatcode_fairseq.codes.code_encoder import CodeEncoder
from cheatcode_fairseq.codes.code_set import Codes
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import NO_CODE, CodeRung, select_rung
from cheatcode_fairseq.core.text import SUBWORD_MARKS, find_subword_example, stream_sentences
from cheatcode_fairseq.corpus.segmenters import MAX_UNKNOWN_RATE, compute_unknown_rate
from cheatcode_fairseq.plugin.model import MISSING_SECOND_INPUT, format_flag

Sample = dict[str, Any]
FILE_SETTINGS = ("cheat_input", "cheat_codes", "cheat_mix", "cheat_save_codes")


@dataclass
class SecondInputConfig(FairseqDataclass):
    cheat_rung: str | None = field(
        default=None,
        metadata={"help": "a nested model's rung, such as cc0, cc8f or cc2v (default: its top)"},
    )
    cheat_input: str | None = field(
        default=None,
        metadata={"help": "a file to encode instead of the target: subwords, or text for --bpe"},
    )
    cheat_codes: str | None = field(
        default=None, metadata={"help": "a file of codes to decode from"}
    )
    cheat_mix: str | None = field(
        default=None,
        metadata={"help": "a file like --cheat-input, whose fixed codes are interpolated in"},
    )
    cheat_lambda: float | None = field(
        default=None,
        metadata={"help": "the first input's weight against --cheat-mix, 0 to 1 (default: 0.5)"},
    )
    cheat_bits: int | None = field(
        default=None, metadata={"help": "quantise each float of the code to this many bits"}
    )
    cheat_save_codes: str | None = field(
        default=None, metadata={"help": "a file to write the decoded codes to"}
    )


class InteractiveDataset(LanguagePairDataset):
    """Retains its batches, because `fairseq-interactive` forwards only their source."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batches: list[Sample] = []

    def collater(self, *args: Any, **kwargs: Any) -> Sample:
        self.batches.append(batch := super().collater(*args, **kwargs))
        return batch

    def pop_second_input(self, source_tokens: Tensor) -> Tensor | None:
        """Remove the oldest batch with these `source_tokens`, and return its second input."""
        for index, batch in enumerate(self.batches):
            if torch.equal(batch["net_input"]["src_tokens"], source_tokens.cpu()):
                return self.batches.pop(index)["target"]
        return None


class SecondInput:
    """Builds codes from the target side, from interactive lines or from the `--cheat-*` files."""

    def __init__(self, cfg: SecondInputConfig, dictionary: Dictionary) -> None:
        self.cfg, self.dictionary = cfg, dictionary
        self.file_settings = [name for name in FILE_SETTINGS if getattr(cfg, name)]
        self.text_encoders: dict[str, Any] = {}  # fairseq's `--tokenizer` and `--bpe`
        self._interactive_tokens: list[Tensor] | None = None
        self._interactive_dataset: InteractiveDataset | None = None
        self._split_codes: Codes | None = None
        if cfg.cheat_input and cfg.cheat_codes:
            raise CheatcodeError("Pass --cheat-input or --cheat-codes, not both.")
        if cfg.cheat_lambda is not None and not cfg.cheat_mix:
            raise CheatcodeError(f"--cheat-lambda {cfg.cheat_lambda} needs --cheat-mix FILE.")

    def reject_decoding_flags(self, reason: str) -> None:
        """Raise if a flag for decoding from a code is set. `reason` says why it has no effect."""
        names = [*self.file_settings, *["cheat_bits"] * (self.cfg.cheat_bits is not None)]
        if names:
            raise CheatcodeError(f"{format_flag(names[0])} is for decoding from a code, {reason}.")

    def parse_interactive_lines(
        self, lines: Sequence[str], segment_text: Callable[[str], str], is_required: bool
    ) -> list[str]:
        """Return the source of each `source<TAB>second input`, and store the second input."""
        rows = [line.split("\t") for line in lines]
        for line, row in zip(lines, rows, strict=True):
            if len(row) > 2 or (is_required and line and len(row) < 2):
                raise CheatcodeError(
                    f"Expected source<TAB>second input, but {line[:60]!r} has {len(row) - 1} tabs."
                )
        self._interactive_tokens = (
            [self._encode_line(segment_text(row[-1])) for row in rows] if is_required else None
        )
        return [row[0] for row in rows]

    def attach_interactive_inputs(self, dataset: LanguagePairDataset) -> LanguagePairDataset:
        """Return `dataset` with the stored second inputs as its target side, if there are any."""
        tokens, self._interactive_tokens = self._interactive_tokens, None
        self._interactive_dataset = None
        if tokens is None:
            return dataset
        source = (dataset.src, dataset.src_sizes, dataset.src_dict)
        target = (tokens, list(map(len, tokens)), self.dictionary)
        self._interactive_dataset = InteractiveDataset(
            *source, *target, constraints=dataset.constraints
        )
        return self._interactive_dataset

    def build_codes(
        self, encoder: CodeEncoder, sample: Sample, split: LanguagePairDataset | None
    ) -> Codes:
        """Return the codes of `sample`, a batch of `split`, in the order of its rows."""
        if self.file_settings:
            if split is None or "id" not in sample:
                self.reject_decoding_flags("in fairseq-generate. Type source<TAB>second input")
            self._split_codes = self._split_codes or self._build_split_codes(encoder, split)
            return self._split_codes.select(sample["id"].tolist())
        source, target = sample["net_input"]["src_tokens"], sample.get("target")
        if target is None and self._interactive_dataset is not None:
            target = self._interactive_dataset.pop_second_input(source)
        rows = None if target is None else [row[row != self.dictionary.pad()] for row in target]
        rung = select_rung(self.cfg.cheat_rung, encoder.rungs)
        return self._quantise_codes(_encode_rows(encoder, rows, len(source), rung))

    def _build_split_codes(self, encoder: CodeEncoder, split: Any) -> Codes:
        cfg, line_count = self.cfg, len(split)
        if cfg.cheat_codes:
            codes = Codes.load_file(cfg.cheat_codes)
            _check_line_count(cfg.cheat_codes, len(codes), line_count)
            if cfg.cheat_rung not in (None, str(codes.rung)):
                raise CheatcodeError(
                    f"{cfg.cheat_codes} contains {codes.rung}, not --cheat-rung {cfg.cheat_rung}."
                )
        else:
            rows = None
            if cfg.cheat_input:
                rows = self._read_token_file(cfg.cheat_input, line_count)
            elif split.tgt is not None:
                rows = [split[index]["target"] for index in range(line_count)]
            rung = select_rung(cfg.cheat_rung, encoder.rungs)
            codes = _encode_rows(encoder, rows, line_count, rung)
        if cfg.cheat_mix:
            other_rows = self._read_token_file(cfg.cheat_mix, line_count)
            other_codes = Codes.encode_tokens(encoder, other_rows, codes.rung)
            codes = codes.mix(other_codes, 0.5 if cfg.cheat_lambda is None else cfg.cheat_lambda)
        codes = self._quantise_codes(codes)
        if cfg.cheat_save_codes:
            codes.save(cfg.cheat_save_codes)
        return codes

    def _quantise_codes(self, codes: Codes) -> Codes:
        return codes if self.cfg.cheat_bits is None else codes.quantised(self.cfg.cheat_bits)

    def _read_token_file(self, path: str, expected_line_count: int) -> list[Tensor]:
        lines = list(stream_sentences(Path(path), plain=False))
        _check_line_count(path, len(lines), expected_line_count)
        steps = [step for name in ("tokenizer", "bpe") if (step := self.text_encoders.get(name))]
        is_segmented = find_subword_example(lines) is not None
        if not is_segmented:
            lines = [reduce(lambda text, step: step.encode(text), steps, line) for line in lines]
        rows = [self._encode_line(line) for line in lines]
        unknown_rate = compute_unknown_rate([row.tolist() for row in rows], self.dictionary.unk())
        has_subwords = any(mark in s for s in self.dictionary.symbols for mark in SUBWORD_MARKS)
        lacks_segmentation = has_subwords and not is_segmented and not self.text_encoders.get("bpe")
        if unknown_rate > (0 if lacks_segmentation else MAX_UNKNOWN_RATE):
            raise CheatcodeError(
                f"{unknown_rate:.1%} of the tokens in {path} are not in the target dictionary. "
                "Segment it into the model's subwords, or pass --bpe and --tokenizer."
            )
        return rows

    def _encode_line(self, line: str) -> Tensor:
        return self.dictionary.encode_line(line, add_if_not_exist=False).long()


def _encode_rows(
    encoder: CodeEncoder, rows: list[Tensor] | None, row_count: int, rung: CodeRung
) -> Codes:
    if rung == NO_CODE:
        return Codes.create_empty(row_count)
    if rows is None:
        raise CheatcodeError(MISSING_SECOND_INPUT)
    return Codes.encode_tokens(encoder, rows, rung)


def _check_line_count(path: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise CheatcodeError(f"{path} has {actual:,} sentences, but the data has {expected:,}.")
