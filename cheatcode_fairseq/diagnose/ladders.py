"""Ladders: systems in order, from the least cheating to the most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import BASELINE, NO_CODE, CodeRung, parse_finetune_updates
from cheatcode_fairseq.diagnose.inputs import build_natural_sort_key

CHEAT_CODES, FINE_TUNING = "cheat codes", "fine-tuning"
FIXED_CODES, PER_TOKEN_CODES = "fixed codes", "per-token codes"


@dataclass(frozen=True)
class Ladder:
    name: str
    method: str  # both kinds of code are one method; each user-defined ladder is its own method
    rungs: tuple[str, ...]


def resolve_ladders(systems: Sequence[str], patterns: Mapping[str, Sequence[str]]) -> list[Ladder]:
    """Expand `patterns` by ladder name. If it is empty, infer ladders from the system names."""
    if not patterns:
        return _infer_ladders(systems)
    return [
        Ladder(name, name, _expand_patterns(name, rung_patterns, systems))
        for name, rung_patterns in patterns.items()
    ]


def group_by_method(ladders: Sequence[Ladder]) -> dict[str, list[Ladder]]:
    groups: dict[str, list[Ladder]] = {}
    for ladder in ladders:
        groups.setdefault(ladder.method, []).append(ladder)
    return groups


def list_unassisted_systems(systems: Sequence[str], ladders: Sequence[Ladder]) -> list[str]:
    """Return the `systems` that do not cheat: all but the higher rungs of `ladders`."""
    higher_rungs = {rung for ladder in ladders for rung in ladder.rungs[1:]}
    higher_rungs -= {ladder.rungs[0] for ladder in ladders}
    return [system for system in systems if system not in higher_rungs]


def select_baselines(systems: Sequence[str], ladders: Sequence[Ladder]) -> list[str]:
    """Return the first of `systems` that starts a ladder or, with no ladder, all of them."""
    first_rungs = {ladder.rungs[0] for ladder in ladders}
    return [system for system in systems if system in first_rungs][:1] or list(systems)


def _expand_patterns(
    ladder_name: str, patterns: Sequence[str], systems: Sequence[str]
) -> tuple[str, ...]:
    rungs: list[str] = []
    for pattern in patterns:
        matches = sorted(
            (name for name in systems if fnmatchcase(name, pattern)), key=build_natural_sort_key
        )
        if pattern not in systems and not matches:
            raise CheatcodeError(
                f"--ladder {ladder_name}: no system matches {pattern!r}. "
                f"The systems are: {', '.join(systems)}."
            )
        rungs += [pattern] if pattern in systems else matches
    distinct = tuple(dict.fromkeys(rungs))
    if len(distinct) < 2:
        raise CheatcodeError(
            f"--ladder {ladder_name} needs at least two rungs, the least cheating first, "
            f"but has {len(distinct)}."
        )
    return distinct


def _infer_ladders(systems: Sequence[str]) -> list[Ladder]:
    """Return the ladders that the paper's rung names, such as `cc8f` and `iter300`, imply."""
    codes = sorted(filter(None, map(CodeRung.parse_name, systems)))
    fixed = [str(code) for code in codes if code.size and not code.per_token]
    per_token = [str(code) for code in codes if code.size and code.per_token]
    finetuned = [name for name in systems if parse_finetune_updates(name) is not None]
    baseline = [BASELINE] if BASELINE in systems else []
    # Code training is also additional training, so a code's gain is measured from cc0.
    no_code = [str(NO_CODE)] if NO_CODE in codes else baseline
    candidates = (
        Ladder(FIXED_CODES, CHEAT_CODES, (*no_code, *fixed)),
        Ladder(PER_TOKEN_CODES, CHEAT_CODES, (*no_code, *per_token)),
        Ladder(
            FINE_TUNING, FINE_TUNING, (*baseline, *sorted(finetuned, key=build_natural_sort_key))
        ),
    )
    return [ladder for ladder in candidates if len(ladder.rungs) > 1]
