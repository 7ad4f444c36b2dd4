"""Collects each name's misses, and ranks the names by how surprising their misses are."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import chain
from statistics import mode

import numpy as np

from cheatcode_fairseq.core.result_sections import (
    MissedName,
    MissKind,
    NameMiss,
    NameMissRate,
    SystemMisses,
    VariantKind,
)
from cheatcode_fairseq.diagnose.categories import build_frequency_bands
from cheatcode_fairseq.diagnose.hardness import NEVER, find_stable_rung_indices
from cheatcode_fairseq.diagnose.ladders import Ladder
from cheatcode_fairseq.diagnose.names.candidates import Mention, find_mentions
from cheatcode_fairseq.diagnose.names.consensus import MIN_INDEPENDENT_SYSTEMS, Votes, select_voters
from cheatcode_fairseq.diagnose.names.evidence import NameEvidence
from cheatcode_fairseq.diagnose.names.misses import Miss, find_misses
from cheatcode_fairseq.diagnose.names.phrases import SpanSet, find_phrase_spans
from cheatcode_fairseq.diagnose.names.variants import Variant, VariantClassifier
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs

# A respelling is often correct, and a good translation may omit a name.
MISS_WEIGHTS: dict[MissKind, float] = {
    "garbled": 1.0,
    "replaced": 1.0,
    "dropped": 0.5,
    "respelled": 0.1,
}
NOT_IN_SOURCE_WEIGHT = 0.25  # for a name that had to be translated rather than copied
MIN_KNOWN_WORD_COUNT = 3  # a substitute this frequent in training is a word, not a garbled name


class NameDetector:
    """Finds the misses on construction. `list_phrases` then gives what to count in training."""

    def __init__(
        self,
        tagged: TaggedInputs,
        stop_words: Collection[str],
        lang: str,
        ladders: Sequence[Ladder] = (),
    ) -> None:
        self.tagged, self.source, self.systems = tagged, tagged.source, list(tagged.systems)
        self.voters = select_voters(tagged.systems, ladders)
        self.mentions: dict[str, list[Mention]] = defaultdict(list)
        self.misses: dict[str, dict[str, list[Miss]]] = defaultdict(lambda: defaultdict(list))
        self.variants: dict[str, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
        reference = [sentence.text for sentence in tagged.cased_reference]
        all_mentions = find_mentions(tagged.cased_reference, tagged.source, stop_words)
        names = {mention.name for mention in chain(*all_mentions)}
        self.evidence = NameEvidence(
            reference, tagged.source, names, lang, stop_words, tagged.apply_casing
        )
        for line, mentions in enumerate(all_mentions):
            if mentions:
                self._add_line(line, mentions)

    def list_phrases(self) -> set[str]:
        """Return the names and their garbled forms, which may be words in their own right."""
        misses = chain.from_iterable(chain(*systems.values()) for systems in self.misses.values())
        return {*self.mentions, *(miss.substitute for miss in misses if miss.kind == "garbled")}

    def find_most_missed_mentions(self) -> dict[str, Mention]:
        """Return, for each missed name, the mention that the most systems miss."""
        return {
            name: mode(miss.mention for miss in chain.from_iterable(misses.values()))
            for name, misses in self.misses.items()
        }

    def compute_miss_rates(
        self, counts: Mapping[str, int] | None, cutoffs: Sequence[int] | None
    ) -> list[NameMissRate]:
        """Return the names, mentions and each system's misses for each training frequency band."""
        if counts is None:
            return []
        cutoffs, labels = build_frequency_bands(counts.values(), cutoffs)
        bands = {name: bisect_right(cutoffs, counts.get(name, 0)) for name in self.mentions}
        rows: list[NameMissRate] = []
        for band in sorted(set(bands.values())):
            names = [name for name in bands if bands[name] == band]
            misses = [self.misses[name] for name in names if name in self.misses]
            rows.append(
                {
                    "label": labels[band],
                    "names": len(names),
                    "mentions": sum(len(self.mentions[name]) for name in names),
                    "missed": {s: sum(len(m.get(s, ())) for m in misses) for s in self.systems},
                }
            )
        return rows

    def rank_names(
        self,
        target_counts: Mapping[str, int] | None,
        source_counts: Mapping[str, int] | None,
        ladders: Sequence[Ladder],
    ) -> list[MissedName]:
        """Return every name that some system misses, the most surprising first."""
        rows = [self._build_row(n, target_counts, source_counts, ladders) for n in self.misses]
        return sorted(rows, key=lambda row: (-row["surprise"], row["name"]))

    def list_variant_names(
        self, target_counts: Mapping[str, int] | None, source_counts: Mapping[str, int] | None
    ) -> list[MissedName]:
        """Return, in alphabetical order, the names that have variants and no miss."""
        names = sorted(self.variants.keys() - self.misses.keys())
        return [self._build_row(name, target_counts, source_counts, ()) for name in names]

    def _build_row(
        self,
        name: str,
        target_counts: Mapping[str, int] | None,
        source_counts: Mapping[str, int] | None,
        ladders: Sequence[Ladder],
    ) -> MissedName:
        mentions, counts = self.mentions[name], target_counts or {}
        misses, variants = self.misses.get(name, {}), self.variants.get(name, {})
        independent = set(self.systems).difference(*(ladder.rungs for ladder in ladders))
        labels = Counter(mention.label for mention in mentions if mention.label)
        return {
            "name": name,
            "label": labels.most_common(1)[0][0] if labels else None,
            "surprise": self._compute_surprise(name, counts, independent) if misses else 0.0,
            "train_count": None if target_counts is None else target_counts.get(name, 0),
            "train_source_count": None if source_counts is None else source_counts.get(name, 0),
            "test_count": len(mentions),
            "lines": sorted({mention.line + 1 for mention in mentions}),
            "in_source": sum(map(self._is_in_source, mentions)) if self.source else None,
            "mended_at": {ladder.name: _find_stable_rung(ladder, misses) for ladder in ladders},
            "systems": {
                system: _summarise_misses(misses.get(system, []), variants.get(system, []), counts)
                for system in self.systems
            },
        }

    def _add_line(self, line: int, mentions: Sequence[Mention]) -> None:
        lost_spans = self._find_lost_spans(line)
        evaluated = {m for m in mentions if not lost_spans.overlaps_span((m.start, m.end))}
        for mention in filter(evaluated.__contains__, mentions):
            self.mentions[mention.name].append(mention)
        reference = self.tagged.cased_reference[line]
        outputs = {system: lines[line] for system, lines in self.tagged.systems.items()}
        misses = {
            output: {
                miss.mention: miss
                for miss in find_misses(mentions, reference, output, self.tagged.lowercase)
                if miss.mention in evaluated
            }
            for output in set(outputs.values())
        }
        classify_variant = cache(self._classify_variant)
        for system, output in outputs.items():
            others = [misses[outputs[voter]] for voter in self.voters if voter != system]
            for mention, miss in misses[output].items():
                votes = Votes(
                    tuple(m[mention].substitute if mention in m else None for m in others)
                )
                if kind := classify_variant(miss, output.text, votes):
                    variant = Variant(mention, kind, miss.substitute)
                    self.variants[mention.name][system].append(variant)
                else:
                    self.misses[mention.name][system].append(miss)

    def _classify_variant(self, miss: Miss, output: str, votes: Votes) -> VariantKind | None:
        kind = VariantClassifier(miss, output, self.evidence).classify_variant(votes)
        alternatives = [lines[miss.mention.line].text for lines in self.tagged.references[1:]]
        return kind or ("reference" if self._matches_any(miss, alternatives) else None)

    def _find_lost_spans(self, line: int) -> SpanSet:
        """Return the reference characters in words that the model's tokeniser cannot reproduce."""
        reference = self.tagged.references[0][line]
        change = self.tagged.tokenizer_changes.get(line)
        indices = change.lost_indices if change else ()
        return SpanSet(
            len(reference.text), (reference.get_character_span(i, i + 1) for i in indices)
        )

    def _matches_any(self, miss: Miss, references: Sequence[str]) -> bool:
        """Return whether one of `references` also lacks the name, and has its substitute."""
        name = self.tagged.apply_casing(miss.mention.name)
        return any(
            not find_phrase_spans(name, text)
            and (not miss.substitute or find_phrase_spans(miss.substitute, text))
            for text in filter(None, references)  # an empty reference is a missing one
        )

    def _is_in_source(self, mention: Mention) -> bool:
        return not self.source or bool(find_phrase_spans(mention.name, self.source[mention.line]))

    def _compute_surprise(
        self, name: str, counts: Mapping[str, int], independent_systems: set[str]
    ) -> float:
        """Return the weighted miss rate times the logarithm of the training count."""
        name_count, total_weight = counts.get(name, 0), 0.0
        voters = independent_systems if len(independent_systems) >= MIN_INDEPENDENT_SYSTEMS else ()
        votes = Counter(miss for voter in voters for miss in self.misses[name].get(voter, ()))
        for miss in chain.from_iterable(self.misses[name].values()):
            source_weight = 1 if self._is_in_source(miss.mention) else NOT_IN_SOURCE_WEIGHT
            # "Netanyahu" for "Netanjahu" is expected from a model that was mostly trained on it.
            substitute_count = counts.get(miss.substitute, 0) if miss.kind == "garbled" else 0
            name_fraction = (1 + name_count) / (1 + name_count + substitute_count)
            # If independent systems agree with each other, the reference is probably the outlier.
            disagreement = 1 - (votes[miss] - 1) / len(voters) if votes[miss] else 1
            total_weight += (
                MISS_WEIGHTS[miss.kind] * source_weight * name_fraction * disagreement**2
            )
        # Add-one smoothing: a miss of a name's only mention may be due to the reference.
        trial_count = len(self.systems) * (len(self.mentions[name]) + 1)
        return total_weight / trial_count * math.log2(2 + name_count)


def _find_stable_rung(ladder: Ladder, misses: Mapping[str, Sequence[Miss]]) -> str:
    is_correct = np.array([[not misses.get(rung)] for rung in ladder.rungs])
    return [*ladder.rungs, NEVER][find_stable_rung_indices(is_correct)[0]]


def _summarise_misses(
    misses: Sequence[Miss], variants: Sequence[Variant], counts: Mapping[str, int]
) -> SystemMisses:
    entries: list[NameMiss] = []
    for miss in misses:
        is_word = miss.kind == "garbled" and counts.get(miss.substitute, 0) >= MIN_KNOWN_WORD_COUNT
        kind = "replaced" if is_word else miss.kind
        entries.append({"line": miss.mention.line + 1, "kind": kind, "found": miss.substitute})
    summary: SystemMisses = {"missed": len(misses), "misses": entries} if misses else {"missed": 0}
    if variants:
        summary["variants"] = [
            {"line": mention.line + 1, "kind": kind, "found": substitute}
            for mention, kind, substitute in variants
        ]
    return summary
