"""Matches the words of a translation to those of a reference, as compare-mt does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.tagging.tagger import Sentence

# Instead of a reference index: an incorrect output word, and one that is not evaluated.
UNMATCHED, IGNORED = -1, -2


def match_words(reference: Sequence[str], output: Sequence[str]) -> list[int]:
    """Return each output word's reference index. A word's k-th occurrence matches its k-th."""
    unused: dict[str, list[int]] = {}
    for index in range(len(reference) - 1, -1, -1):
        unused.setdefault(reference[index], []).append(index)
    return [indices.pop() if (indices := unused.get(word)) else UNMATCHED for word in output]


@dataclass(frozen=True)
class TokenizerChange:
    """How the model's tokeniser changes a reference line when it encodes and decodes it."""

    lost_indices: tuple[int, ...] = ()  # of the reference words that it does not reproduce
    substitutes: tuple[str, ...] = ()  # the words that it produces instead


NO_CHANGE = TokenizerChange()


@dataclass(frozen=True, eq=False)
class Match:
    """A translation matched against one reference."""

    reference: Sentence
    output: Sentence
    reference_indices: list[int]  # for each output word: its reference index, UNMATCHED or IGNORED
    excluded_indices: tuple[int, ...] = ()  # of the reference words that are not evaluated

    @property
    def correct_mask(self) -> NDArray[np.bool_]:
        """A mask of the reference words that are matched or excluded, and hence not errors."""
        mask = np.zeros(len(self.reference.words) + 2, dtype=bool)  # 2 for the negative indices
        mask[[*self.reference_indices, *self.excluded_indices]] = True
        return mask[:-2]

    def compute_f1(self) -> float:
        output_count = len(self.reference_indices) - self.reference_indices.count(IGNORED)
        reference_count = len(self.reference.words) - len(self.excluded_indices)
        matched_count = output_count - self.reference_indices.count(UNMATCHED)
        return 2 * matched_count / (output_count + reference_count or 1)

    def is_exact(self) -> bool:
        """Return whether the output equals the reference, as far as the tokeniser allows."""
        if self.excluded_indices:
            return bool(self.correct_mask.all())
        evaluated = [index for index in self.reference_indices if index != IGNORED]
        return evaluated == list(range(len(self.reference.words)))


def match_sentence(
    reference: Sentence, output: Sentence, change: TokenizerChange = NO_CHANGE
) -> Match:
    """Match `output` to `reference`, ignoring the words on both sides of `change`."""
    indices = match_words(reference.words, output.words)
    if change is not NO_CHANGE:
        lost, substitutes = set(change.lost_indices), Counter(change.substitutes)
        for position, word in enumerate(output.words):
            if indices[position] in lost:
                indices[position] = IGNORED
            elif indices[position] == UNMATCHED and substitutes[word]:
                indices[position] = IGNORED
                substitutes[word] -= 1
    return Match(reference, output, indices, change.lost_indices)


@dataclass(frozen=True)
class Matches:
    """Each system's matches by line. Systems with the same output for a line share its match."""

    first: dict[str, list[Match]]  # against the first reference, which the ladders follow
    closest: dict[str, list[Match]]  # against the reference with the best F1; the first if tied


def match_systems(
    references: Sequence[Sequence[Sentence]],
    systems: Mapping[str, Sequence[Sentence]],
    changes: Mapping[int, TokenizerChange] | None = None,
) -> Matches:
    """Match every system to every reference. `changes` applies to the first, by line index."""
    matches = Matches({name: [] for name in systems}, {name: [] for name in systems})
    for line, (reference, *alternatives) in enumerate(zip(*references, strict=True)):
        change = (changes or {}).get(line, NO_CHANGE)
        by_output: dict[Sentence, tuple[Match, Match]] = {}
        for name, outputs in systems.items():
            output = outputs[line]
            if output not in by_output:
                first = match_sentence(reference, output, change)
                others = [match_sentence(other, output) for other in alternatives if other.words]
                by_output[output] = first, max([first, *others], key=Match.compute_f1)
            matches.first[name].append(by_output[output][0])
            matches.closest[name].append(by_output[output][1])
    return matches
