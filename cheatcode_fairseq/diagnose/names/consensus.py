"""Uses the agreement of independent systems as evidence about a name."""

from collections.abc import Mapping, Sequence
from operator import is_
from typing import NamedTuple

from cheatcode_fairseq.diagnose.ladders import Ladder
from cheatcode_fairseq.tagging.tagger import Sentence

MIN_INDEPENDENT_SYSTEMS = 5
MAX_IDENTICAL_FRACTION = 0.5  # two systems with more identical lines count as one
MIN_AGREEMENT = 1 / 3


class Votes(NamedTuple):
    """What the other voters have for one mention: its substitute, or None for the name itself."""

    substitutes: tuple[str | None, ...]

    def is_never_reproduced(self) -> bool:
        return bool(self.substitutes) and None not in self.substitutes

    def is_unusual(self, substitute: str) -> bool:
        """Return whether fewer than `MIN_AGREEMENT` of the voters have `substitute`."""
        folded = [other.lower() for other in self.substitutes if other is not None]
        return folded.count(substitute.lower()) < MIN_AGREEMENT * len(self.substitutes)


def select_voters(
    systems: Mapping[str, Sequence[Sentence]], ladders: Sequence[Ladder]
) -> list[str]:
    """Return the systems that are on no ladder and are not near-duplicates, if there are enough."""
    rungs = {rung for ladder in ladders for rung in ladder.rungs}
    voters: list[str] = []
    for system, outputs in systems.items():
        max_identical = MAX_IDENTICAL_FRACTION * len(outputs)
        if system not in rungs and all(
            sum(map(is_, outputs, systems[voter])) <= max_identical for voter in voters
        ):
            voters.append(system)
    return voters if len(voters) >= MIN_INDEPENDENT_SYSTEMS else []
