"""Suspects: lines that the top rung of every method gets wrong, which points to faulty data."""

from collections.abc import Mapping, Sequence

import numpy as np

from cheatcode_fairseq.core.result_sections import SuspectLine, SuspectsSection
from cheatcode_fairseq.diagnose.hardness import build_correct_mask
from cheatcode_fairseq.diagnose.ladders import Ladder, group_by_method
from cheatcode_fairseq.diagnose.matching import Match

# An error implicates the data only if the rung reproduces this fraction of the lines and words.
MIN_REPRODUCED_FRACTION = 0.9


def find_suspects(
    ladders: Sequence[Ladder], bleu: Mapping[str, float], matches: Mapping[str, Sequence[Match]]
) -> SuspectsSection:
    """Return each method's best top rung, and the suspect lines with the most missed words first.

    Both lists are empty unless one of those rungs reproduces nearly all of the reference.
    """
    top_rungs = [
        max((ladder.rungs[-1] for ladder in method_ladders), key=bleu.__getitem__)
        for method_ladders in group_by_method(ladders).values()
    ]
    if not any(_reproduces_reference(matches[rung]) for rung in top_rungs):
        return {"systems": [], "lines": []}
    lines: list[SuspectLine] = []
    for number, line_matches in enumerate(zip(*(matches[r] for r in top_rungs), strict=True), 1):
        if not any(match.is_exact() for match in line_matches):
            words = line_matches[0].reference.words
            is_missed = ~np.any([match.correct_mask for match in line_matches], axis=0)
            lines.append({"line": number, "missed": [words[i] for i in np.flatnonzero(is_missed)]})
    return {"systems": top_rungs, "lines": sorted(lines, key=lambda line: -len(line["missed"]))}


def _reproduces_reference(matches: Sequence[Match]) -> bool:
    exact_count = sum(match.is_exact() for match in matches)
    # One incorrect line is always allowed, so that a very small test set can have a suspect.
    return bool(
        exact_count >= min(MIN_REPRODUCED_FRACTION * len(matches), len(matches) - 1)
        and build_correct_mask(matches).mean() >= MIN_REPRODUCED_FRACTION
    )
