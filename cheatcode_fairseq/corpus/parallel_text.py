"""Streaming of the user's parallel text, and its overlap with the test set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_file
from cheatcode_fairseq.core.text import (
    OPENERS,
    build_line_count_error,
    stream_sentences,
    suggest_skipping_checks,
)
from cheatcode_fairseq.corpus.leaks import NearDuplicateIndex

Pair = tuple[str, str]


@dataclass(frozen=True)
class ParallelText:
    """Two line-aligned files, streamed again on each iteration.

    Attributes:
        skip_checks: Accept files that appear to be in a structured format or in subwords.
    """

    source: Path
    target: Path
    skip_checks: bool = False
    _initial_stats: list[tuple[int, int]] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_initial_stats", self._read_stats())

    @classmethod
    def find(
        cls, prefix: Path, source_lang: str, target_lang: str, *, skip_checks: bool = False
    ) -> "ParallelText":
        """Locate `PREFIX.LANG` for both languages, plain or compressed."""
        source, target = (_find_file(f"{prefix}.{lang}") for lang in (source_lang, target_lang))
        return cls(source, target, skip_checks)

    def __iter__(self) -> Iterator[Pair]:
        streams = (
            stream_sentences(path, plain=not self.skip_checks)
            for path in (self.source, self.target)
        )
        source_count = target_count = 0
        with suggest_skipping_checks():
            for source, target in zip_longest(*streams):
                source_count += source is not None
                target_count += target is not None
                if source_count == target_count:
                    yield source, target
        if source_count != target_count:
            raise build_line_count_error(self.source, source_count, self.target, target_count)
        self.check_unchanged()

    @cached_property
    def digests(self) -> list[str]:
        """The SHA-256 of the source file and of the target file."""
        return [hash_file(self.source), hash_file(self.target)]

    def check_unchanged(self) -> None:
        """Raise if a file's size or modification time has changed since construction."""
        if self._read_stats() != self._initial_stats:
            raise CheatcodeError(
                f"{self.source} or {self.target} changed while the study ran. Rerun the command: "
                "it keeps every stage whose inputs are unchanged."
            )

    def _read_stats(self) -> list[tuple[int, int]]:
        return [
            (stat.st_size, stat.st_mtime_ns) for stat in (self.source.stat(), self.target.stat())
        ]


@dataclass(frozen=True)
class Overlap:
    """Counts of the test lines that also occur in the training data.

    Attributes:
        test_lines: The size of the test set.
        sources: Test lines whose source is identical to a training source.
        targets: Test lines whose reference is identical to a training target.
        pairs: Test lines that are identical to a training pair on both sides.
        leaked_lines: Test lines with an identical line or a near-duplicate on either side.
    """

    test_lines: int
    sources: int
    targets: int
    pairs: int
    leaked_lines: int

    def __str__(self) -> str:
        return (
            f"Of {self.test_lines:,} test lines, {self.leaked_lines:,} occur in the training "
            f"files, near-duplicates included. Exact matches: {self.pairs:,} as a pair, "
            f"{self.sources:,} by source, {self.targets:,} by reference."
        )


def count_overlap(train: Iterable[Pair], test: list[Pair]) -> Overlap:
    """Count the `test` lines in `train` in one streaming pass, which also validates its files."""
    test_sources, test_targets = ({pair[side] for pair in test} - {""} for side in (0, 1))
    test_pairs, index = set(test), NearDuplicateIndex(test)
    shared_sources, shared_targets, shared_pairs = set(), set(), set()
    leaked_indices: set[int] = set()
    for pair in train:
        leaked_indices.update(index.find_matches(pair))
        if pair[0] in test_sources:
            shared_sources.add(pair[0])
        if pair[1] in test_targets:
            shared_targets.add(pair[1])
        if pair in test_pairs and any(pair):
            shared_pairs.add(pair)
    return Overlap(
        test_lines=len(test),
        sources=sum(source in shared_sources for source, _ in test),
        targets=sum(target in shared_targets for _, target in test),
        pairs=sum(pair in shared_pairs for pair in test),
        leaked_lines=len(leaked_indices),
    )


def find_lines_in_test(
    valid: list[Pair], test: list[Pair], *, near_duplicates: bool = False
) -> list[int]:
    """Return the 1-based line numbers of the `valid` pairs that share a side with a `test` pair.

    With `near_duplicates`, a side also counts if `NearDuplicateIndex` matches it.
    """
    sources, targets = map(set, zip(*test, strict=True))
    index = NearDuplicateIndex(test if near_duplicates else ())
    return [
        line_number
        for line_number, pair in enumerate(valid, 1)
        if pair[0] in sources or pair[1] in targets or index.has_match(pair)
    ]


def remove_test_lines(
    valid: list[Pair], test: list[Pair], *, near_duplicates: bool = False
) -> list[Pair]:
    """Return `valid` without the pairs that `find_lines_in_test` finds. Raise if none remains."""
    line_numbers = set(find_lines_in_test(valid, test, near_duplicates=near_duplicates))
    remaining = [pair for number, pair in enumerate(valid, 1) if number not in line_numbers]
    if not remaining:
        raise CheatcodeError(
            f"Every validation line is also a test line ({len(valid):,} in --valid), so the test "
            "set would choose the checkpoint. Pass a --valid that is disjoint from --test."
        )
    return remaining


def _find_file(name: str) -> Path:
    for suffix in ("", *OPENERS):
        path = Path(name + suffix)
        if path.is_file():
            return path
        if path.exists() and not path.is_dir():
            raise CheatcodeError(
                f"{path} is a pipe or a device, but a study reads its text several times. "
                "Save it as a regular file."
            )
    raise CheatcodeError(f"{name} is missing, also with the suffixes {', '.join(OPENERS)}.")
