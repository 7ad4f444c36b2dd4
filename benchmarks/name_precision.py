"""Measures how many of the name detector's misses professional raters also marked as errors.

Usage: python benchmarks/name_precision.py [--baseline DIRECTORY]

The MQM error spans, by three raters for each line, are those of Song, Riley, Deutsch and Freitag
(2025), after Freitag et al. (2021): google/wmt-mqm-human-evaluation, Apache-2.0. The text is from
the WMT23 general task. `docs/results.md` defines the measurement.
"""

import csv
import re
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel
from timing import DATA_DIRECTORY

from cheatcode_fairseq import api
from cheatcode_fairseq.core.bootstrap import Bootstrap, compute_interval, divide_or_nan
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.names.phrases import Span, find_phrase_spans, overlaps_any

# The first line of the second half, at the document boundary nearest to the middle.
TEST_START_LINES = {"en-de": 25, "zh-en": 100}
ERROR_CATEGORY = re.compile("Accuracy|Terminology|Fluency/Spelling|Locale convention/Name")
# For each test set: its directory, its source, the reference, and other human translations.
HUMAN_TRANSLATIONS = (
    ("wmt21", "source.de", "ref.A.en", "ref.B.en"),
    ("wmt21-en-de", "source.en", "ref.A.de", "ref.C.de", "ref.D.de"),
)
MAX_SPAN_LENGTH = 60  # characters; a longer span does not single out a name


class ReportedMiss(NamedTuple):
    system: str
    line: int  # from 1
    name: str
    substitute: str


class RatedTestSet:
    """One language pair's text, and its error spans by system, line and side."""

    def __init__(self, pair: str) -> None:
        directory = DATA_DIRECTORY / "mqm" / pair
        source_lang, target_lang = pair.split("-")
        self.source_path = directory / f"source.{source_lang}"
        self.reference_path = directory / f"ref.{target_lang}"
        self.system_paths = dict(api.systems_in(directory / "systems"))
        self.source, self.reference = map(read_lines, (self.source_path, self.reference_path))
        self.outputs = {system: read_lines(path) for system, path in self.system_paths.items()}
        self.errors: dict[tuple[str, int, str], list[Span]] = defaultdict(list)
        for row in csv.DictReader(read_lines(directory / "errors.tsv"), delimiter="\t"):
            start, end = int(row["start"]), int(row["end"])
            is_omission = row["side"] == "source"
            if ERROR_CATEGORY.match(row["category"]) and (
                is_omission or end - start <= MAX_SPAN_LENGTH
            ):
                self.errors[row["system"], int(row["line"]), row["side"]].append((start, end))

    def analyze_systems(self, systems: Iterable[str]) -> Results:
        paths = {system: self.system_paths[system] for system in systems}
        return api.analyze(self.reference_path, paths, src=self.source_path).results

    def is_confirmed(self, miss: ReportedMiss) -> bool:
        """Return whether a rater marked the name's omission, or an error on its substitute."""
        system, line, name, substitute = miss
        reference, output = self.reference[line - 1], self.outputs[system][line - 1]
        omissions = self.errors[system, line, "source"]
        if source_spans := find_phrase_spans(name, self.source[line - 1]):
            is_omitted = any(overlaps_any(span, omissions) for span in source_spans)
        else:  # a translated name cannot be located in the source
            is_omitted = bool(omissions) and not substitute
        spans = (
            find_phrase_spans(substitute, output)
            if substitute
            else find_gap_spans(name, reference, output)
        )
        errors = self.errors[system, line, "output"]
        return is_omitted or any(overlaps_any(span, errors) for span in spans)

    def list_reproduced_names(self, results: Results) -> Iterator[ReportedMiss]:
        """Yield, as controls, the occurrences of the reported names that an output does have."""
        for row in results["names"]:
            for system, outputs in self.outputs.items():
                for line in row["lines"]:
                    if find_phrase_spans(row["name"], outputs[line - 1]):
                        yield ReportedMiss(system, line, row["name"], row["name"])


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def find_gap_spans(name: str, reference: str, output: str) -> list[Span]:
    """Return the short spans of `output` between the matched words on either side of `name`."""
    words = [list(re.finditer(r"\w+", text)) for text in (reference, output)]
    opcodes = Indel.opcodes(*([word[0] for word in side] for side in words))
    pairs = [
        (words[0][block.a + offset], words[1][block.b + offset])
        for block in opcodes.as_matching_blocks()
        for offset in range(block.size)
    ]
    gaps = [
        (
            max((b.end() for a, b in pairs if a.end() <= start), default=0),
            min((b.start() for a, b in pairs if a.start() >= end), default=len(output)),
        )
        for start, end in find_phrase_spans(name, reference)
    ]
    return [(start, end) for start, end in gaps if end - start <= MAX_SPAN_LENGTH]


def list_misses(results: Results) -> list[ReportedMiss]:
    return [
        ReportedMiss(system, miss["line"], row["name"], miss["found"])
        for row in results["names"]
        for system, cell in row["systems"].items()
        for miss in cell.get("misses", ())
    ]


def select_retained(
    baseline: Sequence[ReportedMiss], current: Sequence[ReportedMiss]
) -> list[ReportedMiss]:
    """Return the `baseline` misses that pair with a `current` one; name boundaries may differ."""
    remaining, retained = list(current), []
    for old in baseline:
        old_words = set(re.findall(r"\w+", old.name))
        for new in remaining:
            if new[:2] == old[:2] and old_words.intersection(re.findall(r"\w+", new.name)):
                remaining.remove(new)
                retained.append(old)
                break
    return retained


def format_fraction(
    subset: Sequence[ReportedMiss], misses: Sequence[ReportedMiss], lines: range
) -> str:
    """Format the fraction of `misses` in `subset`, with a 95% interval from resampling `lines`."""
    counts = [Counter(miss.line for miss in group) for group in (subset, misses)]
    per_line = np.array([[count[line] for count in counts] for line in lines])
    fractions = divide_or_nan(*Bootstrap(len(lines), seed=1).resample_sums(per_line).T)
    low, high = compute_interval(fractions)
    return f"{len(subset)} of {len(misses)}, {fractions[0]:.3f} ({low:.2f} to {high:.2f})"


def print_precision(
    label: str,
    test_set: RatedTestSet,
    misses: Sequence[ReportedMiss],
    test_start_line: int,
    baseline: Sequence[ReportedMiss] = (),
) -> None:
    line_ranges = {
        "first half": range(1, test_start_line),
        "second half": range(test_start_line, len(test_set.reference) + 1),
        "whole": range(1, len(test_set.reference) + 1),
    }
    for split, lines in line_ranges.items():
        selected = [miss for miss in misses if miss.line in lines]
        confirmed = list(filter(test_set.is_confirmed, selected))
        text = f"{label}, {split}: confirmed {format_fraction(confirmed, selected, lines)}"
        if expected := [m for m in baseline if m.line in lines and test_set.is_confirmed(m)]:
            retained = select_retained(expected, confirmed)
            text += f"; retained {format_fraction(retained, expected, lines)}"
        print(text)


def print_human_misses() -> None:
    """Count the misses of human translations, most of which are false alarms."""
    for name, source, reference, *translations in HUMAN_TRANSLATIONS:
        directory = DATA_DIRECTORY / name
        paths = {translation: directory / translation for translation in translations}
        results = api.analyze(directory / reference, paths, src=directory / source).results
        counts = Counter(miss.system for miss in list_misses(results))
        print(f"{name}, misses against {reference}: {dict(sorted(counts.items()))}")


def benchmark_name_precision(baseline_directory: Path | None = None) -> None:
    for pair, start_line in TEST_START_LINES.items():
        test_set = RatedTestSet(pair)
        baseline = (
            list_misses(api.load_results(baseline_directory / pair)) if baseline_directory else []
        )
        results = test_set.analyze_systems(test_set.outputs)
        separate = [m for s in test_set.outputs for m in list_misses(test_set.analyze_systems([s]))]
        controls = list(test_set.list_reproduced_names(results))
        print_precision(
            f"{pair}, all systems", test_set, list_misses(results), start_line, baseline
        )
        print_precision(f"{pair}, each system alone", test_set, separate, start_line, baseline)
        print_precision(f"{pair}, reproduced names", test_set, controls, start_line)
        if baseline:
            print_precision(f"{pair}, baseline", test_set, baseline, start_line)
    print_human_misses()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIRECTORY",
        help="another version's `cheatcode analyze` output, in the subdirectories en-de and zh-en",
    )
    benchmark_name_precision(parser.parse_args().baseline)
