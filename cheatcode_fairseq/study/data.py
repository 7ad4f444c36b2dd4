"""A study's parallel text: validated first, and with held-out lines removed from training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_json
from cheatcode_fairseq.corpus.leaks import LeakFilter
from cheatcode_fairseq.corpus.parallel_text import (
    Overlap,
    Pair,
    ParallelText,
    count_overlap,
    find_lines_in_test,
    remove_test_lines,
)
from cheatcode_fairseq.corpus.test_sets import find_test_set

NO_TRAINING_DATA_NOTE = (
    "No training data was given (--train and --valid), so there are no cheat codes, and the test "
    "set is not checked against it."
)


@dataclass(frozen=True)
class StudyData:
    langs: tuple[str, str]
    train: ParallelText | None  # without it, an existing model is only fine-tuned
    valid: ParallelText | None
    test: ParallelText
    valid_pairs: list[Pair]
    test_pairs: list[Pair]
    overlap: Overlap | None

    @classmethod
    def read_prefixes(
        cls,
        langs: tuple[str, str],
        train: Path | None,
        valid: Path | None,
        test: Path,
        skip_checks: bool = False,
    ) -> "StudyData":
        """Read every file once, so that a malformed one is reported before any training."""
        if langs[0] == langs[1] or not all(re.fullmatch(r"\w[\w-]*", lang) for lang in langs):
            raise CheatcodeError(
                f"The languages must be two different codes, such as de and en, not {langs}."
            )
        train_text, valid_text = (
            ParallelText.find(prefix, *langs, skip_checks=skip_checks) if prefix else None
            for prefix in (train, valid)
        )
        test_text = find_test_set(Path(test), langs, skip_checks)
        test_pairs, valid_pairs = list(test_text), list(valid_text or ())
        if valid_text:
            remove_test_lines(valid_pairs, test_pairs)
        overlap = count_overlap(train_text, test_pairs) if train_text else None
        return cls(langs, train_text, valid_text, test_text, valid_pairs, test_pairs, overlap)

    def filter_splits(self, remove_leaks: bool, sizes: dict[str, Any]) -> dict[str, Iterator[Pair]]:
        """Return the `train` and `valid` pairs to use. Counts go into `sizes` as they are read."""
        valid, test = self.valid_pairs, self.test_pairs
        if line_numbers := find_lines_in_test(valid, test, near_duplicates=remove_leaks):
            sizes["valid_lines_in_test"] = line_numbers

        def filter_training_pairs() -> Iterator[Pair]:
            leak_filter = LeakFilter([*test, *valid])
            yield from leak_filter.remove_leaks(self.train or ())
            sizes["train_leaks_left_out"] = {
                "exact": leak_filter.exact_count,
                "near_duplicates": leak_filter.near_duplicate_count,
                "test_text": hash_json(test),
            }

        return {
            "train": filter_training_pairs() if remove_leaks else iter(self.train or ()),
            "valid": iter(remove_test_lines(valid, test, near_duplicates=remove_leaks)),
        }

    def describe_overlap(self) -> str:
        return str(self.overlap or NO_TRAINING_DATA_NOTE)

    def describe_filtering(self, sizes: dict[str, Any]) -> Iterator[str]:
        """Yield report notes on what the stored training data lacks, and what leaked into it."""
        leaks = sizes.get("train_leaks_left_out", {})
        if exact_and_near := leaks.get("exact", 0) + leaks.get("near_duplicates", 0):
            yield (
                f"Training pairs left out for matching a test or validation line: "
                f"{exact_and_near:,}, of which {leaks['near_duplicates']:,} are near-duplicates."
            )
        is_filtered = leaks.get("test_text") == hash_json(self.test_pairs)
        if self.overlap and self.overlap.leaked_lines and not is_filtered:
            yield (
                f"The training data was not filtered against this test set, so the models may have "
                f"seen {self.overlap.leaked_lines:,} of its lines. A study in a new --out "
                "leaves them out, unless remove_leaks = false."
            )
        if skipped_count := sizes.get("train_pairs_left_out"):
            yield f"Training pairs left out for an empty or over-long side: {skipped_count:,}."
        if removed := sizes.get("valid_lines_in_test", []):
            yield f"Validation lines left out for being in a test set: {len(removed):,}."
        if used := set(find_lines_in_test(self.valid_pairs, self.test_pairs)).difference(removed):
            yield (
                f"The models were trained before this test set was given, and {len(used):,} of the "
                "validation lines that chose their checkpoints are in it."
            )

    def collect_digests(self) -> dict[str, str]:
        """Return each input file's SHA-256, keyed by `split.lang`."""
        texts = {"train": self.train, "valid": self.valid, "test": self.test}
        return {
            f"{split}.{lang}": digest
            for split, text in texts.items()
            for lang, digest in (zip(self.langs, text.digests, strict=True) if text else ())
        }
