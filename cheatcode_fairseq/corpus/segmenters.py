"""Converts between text and SentencePiece or BPE subwords, and applies Moses tokenisation."""

import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

import joblib
import sentencepiece

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import read_raw_lines

# SentencePiece writes a space as U+2581, so a literal U+2581 is escaped as a noncharacter.
SPACE_MARK, SPACE_MARK_ESCAPE = "\u2581", "\ufdd0"
BPE_CONTINUATION_MARK = "@@"
MAX_CACHED_WORDS = 200_000  # subword-nmt would cache every word of the corpus
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
MOSES_ENTITIES = ("&amp;", "&apos;", "&quot;", "&#91;", "&#93;")
MAX_UNKNOWN_RATE = 0.2  # a text with more unknown tokens does not match the vocabulary


class Segmenter(Protocol):
    def split_lines(self, lines: Sequence[str]) -> list[list[str]]: ...

    def decode_subword(self, subword: str) -> bytes:
        """Return the UTF-8 that `subword` adds to a text, with any space before or after it."""


class SentencePieceSegmenter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = sentencepiece.SentencePieceProcessor()
        try:
            self.model.load_from_serialized_proto(path.read_bytes())
        except RuntimeError:
            raise CheatcodeError(f"{path} is not a SentencePiece model.") from None

    def split_lines(self, lines: Sequence[str]) -> list[list[str]]:
        lines = [line.replace(SPACE_MARK, SPACE_MARK_ESCAPE) for line in lines]
        if len(lines) == 1:  # a list argument would start threads
            return [self.model.encode(lines[0], out_type=str)]
        return self.model.encode(lines, out_type=str, num_threads=joblib.cpu_count())

    def decode_subword(self, subword: str) -> bytes:
        if match := BYTE_TOKEN.fullmatch(subword):
            return bytes.fromhex(match[1])
        return subword.replace(SPACE_MARK, " ").encode()


class BpeSegmenter:
    """Applies the subword-nmt or fastBPE codes in `path`. With None, it splits only at spaces."""

    def __init__(self, path: Path | None) -> None:
        from subword_nmt.apply_bpe import BPE

        self.model = BPE(io.StringIO(_read_bpe_codes(path))) if path else None

    def split_lines(self, lines: Sequence[str]) -> list[list[str]]:
        words = map(str.split, lines)
        if self.model and len(self.model.cache) > MAX_CACHED_WORDS:
            self.model.cache.clear()
        return list(map(self.model.segment_tokens, words) if self.model else words)

    def decode_subword(self, subword: str) -> bytes:
        if subword.endswith(BPE_CONTINUATION_MARK):
            return subword.removesuffix(BPE_CONTINUATION_MARK).encode()
        return f"{subword} ".encode()


class MosesProcessor:
    """Tokenises with the Moses options that a dictionary's `symbols` show to have been set."""

    def __init__(self, lang: str, symbols: Collection[str]) -> None:
        from sacremoses import MosesDetokenizer, MosesTokenizer  # slow to import

        lang = re.split("[-_]", lang)[0].lower()
        self.tokeniser, self.detokeniser = MosesTokenizer(lang), MosesDetokenizer(lang)
        self.splits_dashes = "@-@" in symbols
        text = " ".join(symbol for symbol in symbols if not re.fullmatch(r"\[\w+\]", symbol))
        # Escaping leaves "&" in its entities, but none of the other escaped characters.
        has_entities = any(entity in text for entity in MOSES_ENTITIES)
        self.escapes = has_entities or not any(character in text for character in "'\"[]")

    def tokenise_text(self, text: str) -> str:
        return self.tokeniser.tokenize(
            text, aggressive_dash_splits=self.splits_dashes, escape=self.escapes, return_str=True
        )

    def detokenise_text(self, text: str) -> str:
        return self.detokeniser.detokenize(text.split())


def load_segmenter(path: Path | None) -> Segmenter:
    """Load `path` as a SentencePiece model if it is one, and otherwise as BPE codes."""
    if path is None:
        return BpeSegmenter(None)
    try:
        return SentencePieceSegmenter(path)
    except CheatcodeError:
        return BpeSegmenter(path)


def find_required_subword_model(symbols: Sequence[str]) -> str | None:
    """Return the kind of subword model that a dictionary's `symbols` need, if they need one."""
    if sum(symbol.startswith(SPACE_MARK) for symbol in symbols) > 1:
        return "SentencePiece model"
    return "BPE codes" if any(s.endswith(BPE_CONTINUATION_MARK) for s in symbols) else None


def compute_unknown_rate(lines: Sequence[Sequence[int]], unknown_id: int) -> float:
    """Return the fraction of the token ids in `lines` that equal `unknown_id`."""
    return sum(line.count(unknown_id) for line in lines) / (sum(map(len, lines)) or 1)


def _read_bpe_codes(path: Path) -> str:
    """Return the codes in subword-nmt's format. fastBPE's is its version 0.2, plus counts."""
    error = CheatcodeError(f"{path} is neither a SentencePiece model nor BPE codes.")
    try:
        rows = [line.strip("\r\n ").split(" ") for line in read_raw_lines(path) if line.strip()]
    except CheatcodeError:
        raise error from None
    if {len(row) for row in rows} == {3} and all(row[2].isdigit() for row in rows):
        rows = [["#version:", "0.2"], *(row[:2] for row in rows)]
    if {len(row) for row in rows} != {2} or all(row[1].isdigit() for row in rows):
        raise error
    return "".join(f"{left} {right}\n" for left, right in rows)
