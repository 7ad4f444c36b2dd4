"""The paper's names for amounts of cheating: `baseline`, `cc0`, `cc8f`, `cc2v`, `iter300`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cheatcode_fairseq.core.errors import CheatcodeError

BASELINE = "baseline"
EncoderName = Literal["geometric", "remainder", "paper"]
DEFAULT_ENCODER: EncoderName = "geometric"
FORMAT_1_ENCODER: EncoderName = "remainder"  # of a stored model that names none
FIXED_SIZES = (1, 2, 4, 8, 12, 16, 25)
PER_TOKEN_SIZES = (1, 2, 4, 8, 12, 16)


@dataclass(frozen=True, order=True)
class CodeRung:
    """A cheat code of `size` floats, for each sentence or for each token."""

    per_token: bool
    size: int

    def __str__(self) -> str:
        return f"cc{self.size}{'v' if self.per_token else 'f' if self.size else ''}"

    @classmethod
    def parse_name(cls, name: str) -> "CodeRung | None":
        """Return the rung called `name`, or None if `name` is not a code rung."""
        match = re.fullmatch(r"cc(0|[1-9][0-9]*)([fv]?)", name)
        rung = cls(match[2] == "v", int(match[1])) if match else None
        return rung if str(rung) == name else None


NO_CODE = CodeRung(per_token=False, size=0)
# Zero floats per token, which conveys only the target length. A control, not part of a ladder.
LENGTH_ONLY = CodeRung(per_token=True, size=0)
PAPER_RUNGS = (
    *(CodeRung(False, size) for size in FIXED_SIZES),
    *(CodeRung(True, size) for size in PER_TOKEN_SIZES),
)


def list_code_rungs(mode: str, size: int) -> tuple[CodeRung, ...]:
    """Return the sorted rungs of a model with `--cheat-mode mode --cheat-size size`.

    A nested model has the paper's rungs, capped at `size`, and the two empty codes.
    """
    if size == 0:
        return (NO_CODE,)
    if mode == "fixed":
        return (CodeRung(False, size),)
    if mode == "per-token":
        return (LENGTH_ONLY, CodeRung(True, size))
    capped = {CodeRung(rung.per_token, min(rung.size, size)) for rung in PAPER_RUNGS}
    return tuple(sorted({NO_CODE, LENGTH_ONLY, CodeRung(False, size), *capped}))


def get_model_shape(dedicated_rung: CodeRung | None) -> tuple[str, int]:
    """Return the mode and size of the model for one rung or, given None, of the nested model."""
    if dedicated_rung is None:
        return "nested", max(FIXED_SIZES)
    return "per-token" if dedicated_rung.per_token else "fixed", dedicated_rung.size


def select_rung(name: str | None, rungs: Sequence[CodeRung]) -> CodeRung:
    """Return the rung called `name`, or the last of `rungs` if `name` is None."""
    for rung in reversed(rungs):
        if name in (None, str(rung)):
            return rung
    raise CheatcodeError(f"No rung {name}: this model has {', '.join(map(str, rungs))}.")


def format_finetune_rung(updates: int) -> str:
    """Return the rung name for `updates` updates on the test set."""
    return f"iter{updates}"


def parse_finetune_updates(name: str) -> int | None:
    """Return the update count of a fine-tuning rung, or None for any other name."""
    match = re.fullmatch(r"iter([0-9]+)", name)
    return int(match[1]) if match else None
