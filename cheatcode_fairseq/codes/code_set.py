"""Cheat codes as data: encoded, quantised, mixed, saved and converted back to a model's input."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cheatcode_fairseq.codes.code_encoder import CheatCode, CodeEncoder, build_length_mask
from cheatcode_fairseq.core.batching import batch_by_tokens
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, write_lines
from cheatcode_fairseq.core.formats import check_format_version
from cheatcode_fairseq.core.rungs import LENGTH_ONLY, NO_CODE, CodeRung, select_rung
from cheatcode_fairseq.core.text import OPENERS, read_raw_lines

CODES_FORMAT, FORMAT_KEY = 1, "cheat_codes"
MAX_BITS = 32
MAX_BATCH_TOKENS = 8192


@dataclass(frozen=True, eq=False)
class Codes:
    """One rung's codes for a list of sentences.

    Attributes:
        rung: The rung that the codes belong to.
        values: A tensor for each sentence, with one row for a fixed code and otherwise one row
            per token. On text like the training data, the floats lie in [-2, 2].
        model_digest: Identifies the weights that encoded them, if known.
    """

    rung: CodeRung
    values: Sequence[Tensor]
    model_digest: str | None = None

    @classmethod
    @torch.no_grad()
    def encode_tokens(
        cls, encoder: CodeEncoder, sentences: Sequence[Tensor], rung: CodeRung
    ) -> "Codes":
        """Encode each sentence's token ids, which end with the end-of-sentence token."""
        scale = encoder.compute_scale(select_rung(str(rung), encoder.rungs))
        lengths = list(map(len, sentences))
        order = sorted(range(len(sentences)), key=lengths.__getitem__)
        values: dict[int, Tensor] = {}
        for indices in batch_by_tokens(order, lengths, MAX_BATCH_TOKENS):
            tokens = pad_sequence([sentences[i] for i in indices], True).to(scale.device).long()
            mask = build_length_mask(
                tokens.new_tensor([lengths[i] for i in indices]), tokens.size(1)
            )
            code, _ = encoder(tokens, mask, rung)
            rows = zip(indices, (code.values / scale).cpu(), code.row_counts.tolist(), strict=True)
            values |= {index: padded[:row_count] for index, padded, row_count in rows}
        return cls(rung, [values[i] for i in range(len(sentences))], _hash_bottleneck(encoder))

    @classmethod
    def create_empty(cls, sentence_count: int) -> "Codes":
        """Return the codes of `cc0`, which have no floats."""
        return cls(NO_CODE, [torch.empty(1, 0)] * sentence_count)

    @classmethod
    def load_file(cls, path: StrPath) -> "Codes":
        """Read a file in the format that `save` writes."""
        lines = filter(str.strip, read_raw_lines(Path(path)))
        header = _parse_header(next(lines, ""))
        if header is None or (rung := CodeRung.parse_name(str(header.get("rung")))) is None:
            raise CheatcodeError(
                f"{path} is not a file of codes, whose first line has the form "
                f'{{"{FORMAT_KEY}": 1, "rung": "cc8f"}}.'
            )
        check_format_version(path, "codes", header[FORMAT_KEY], CODES_FORMAT)
        values = [_parse_code(line, rung, f"{path}, code {n}") for n, line in enumerate(lines, 1)]
        return cls(rung, values, header.get("model"))

    def save(self, path: StrPath) -> None:
        """Write JSON lines: a header, then each sentence's floats.

        Args:
            path: A new file, or a file of codes to replace.
        """
        path = Path(path)
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                if _parse_header(file.readline(1000)) is None:
                    raise CheatcodeError(f"{path} exists and is not a file of codes.")
        if path.suffix in OPENERS:
            raise CheatcodeError(
                f"Codes are saved as plain text. Remove {path.suffix} from {path}."
            )
        header = {FORMAT_KEY: CODES_FORMAT, "rung": str(self.rung), "model": self.model_digest}
        rows = ((code if self.rung.per_token else code[0]).tolist() for code in self.values)
        write_lines(path, map(json.dumps, [header, *rows]))

    def __len__(self) -> int:
        return len(self.values)

    def select(self, lines: Iterable[int]) -> "Codes":
        """Return the codes at the zero-based indices `lines`, in that order."""
        return replace(self, values=[self.values[index] for index in lines])

    def quantised(self, bits: int) -> "Codes":
        """Round each float to one of `2 ** bits` levels in [-2, 2), as Pal and Heafield do."""
        if not 1 <= bits <= MAX_BITS:
            raise CheatcodeError(f"A float can be rounded to 1 to {MAX_BITS} bits, not {bits}.")
        levels_per_unit, limit = 2.0 ** (bits - 2), 2 ** (bits - 1)
        levels = (
            (v.double() * levels_per_unit).round().clip(-limit, limit - 1) for v in self.values
        )
        return replace(self, values=[(level / levels_per_unit).float() for level in levels])

    def mix(self, other: "Codes", weight: float) -> "Codes":
        """Return `weight` times these fixed codes, plus `1 - weight` times `other`."""
        if self.rung.per_token:
            raise CheatcodeError(
                f"{self.rung} has a row for each token, and two sentences' tokens do not align. "
                "Mix fixed codes, such as cc8f."
            )
        if (self.rung, len(self)) != (other.rung, len(other)):
            raise CheatcodeError(
                f"Cannot mix {len(self):,} {self.rung} codes with {len(other):,} of {other.rung}."
            )
        if self.model_digest:
            other._check_model_digest(self.model_digest)
        if not 0 <= weight <= 1:
            raise CheatcodeError(f"The weight of a mix must be from 0 to 1, not {weight}.")
        pairs = zip(self.values, other.values, strict=True)
        return replace(self, values=[torch.lerp(b, a, float(weight)) for a, b in pairs])

    def length_only(self) -> "Codes":
        """Return per-token codes without their floats, which convey only the length."""
        if not self.rung.per_token:
            raise CheatcodeError(f"length_only needs a per-token code, not {self.rung}.")
        return replace(self, rung=LENGTH_ONLY, values=[code[:, :0] for code in self.values])

    def build_model_input(self, encoder: CodeEncoder) -> CheatCode:
        """Return the codes as one padded batch, at the scale that the decoder reads."""
        self._check_model_digest(_hash_bottleneck(encoder))
        rung_indices = encoder.repeat_rung_index(self.rung, len(self))
        scale = encoder.compute_scale(self.rung)
        values = pad_sequence(list(self.values), batch_first=True).to(scale.device) * scale
        return CheatCode(values, rung_indices.new_tensor(list(map(len, self.values))), rung_indices)

    def _check_model_digest(self, expected_digest: str) -> None:
        if self.model_digest and self.model_digest != expected_digest:
            raise CheatcodeError(
                f"Model digest mismatch: the codes have {self.model_digest}, expected "
                f"{expected_digest}. Encode them with the loaded model."
            )


def _hash_bottleneck(encoder: CodeEncoder) -> str:
    """Hash the weights in half precision, so that `--fp16` does not change the digest."""
    parameters = [w for n, w in encoder.named_parameters() if n.startswith(("bottleneck", "gates"))]
    weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
    return hashlib.sha256(weights.half().cpu().numpy().tobytes()).hexdigest()[:16]


def _parse_header(line: str | bytes) -> dict[str, Any] | None:
    try:
        header = json.loads(line)
    except ValueError:
        return None
    return header if isinstance(header, dict) and FORMAT_KEY in header else None


def _parse_code(line: str, rung: CodeRung, location: str) -> Tensor:
    try:
        rows = json.loads(line)
        code = torch.tensor(rows if rung.per_token else [rows], dtype=torch.float32)
        is_valid = code.dim() == 2 and code.size(1) == rung.size and bool(code.isfinite().all())
    except (ValueError, TypeError, RuntimeError, OverflowError):
        is_valid = False
    if not is_valid:
        shape = "a list of tokens, each with a list" if rung.per_token else "a list"
        raise CheatcodeError(f"{location}: {rung} needs {shape} of {rung.size} numbers.")
    return code
