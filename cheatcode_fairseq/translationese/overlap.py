"""The overlap of the training and test sets, near-duplicates included, regardless of class."""

from collections.abc import Collection, Sequence
from itertools import groupby

from cheatcode_fairseq.classifiers.examples import LabelledLine
from cheatcode_fairseq.corpus.leaks import NearDuplicateIndex


class SplitOverlap:
    """Maps each training line that duplicates a test line to the test lines that it matches.

    `train` may include the lines of `--valid`, which must not duplicate test lines either.
    """

    def __init__(self, train: Sequence[LabelledLine], test: Sequence[LabelledLine]) -> None:
        self._train, self._test = train, test
        index = NearDuplicateIndex((line.text, "") for line in test)
        matches = ((line.line_id, set(index.find_matches((line.text, "")))) for line in train)
        self._test_indices_by_line_id = {line_id: found for line_id, found in matches if found}

    @property
    def training_line_ids(self) -> frozenset[str]:
        return frozenset(self._test_indices_by_line_id)

    def find_leaked_test_lines(self, excluded_ids: Collection[str] = ()) -> list[LabelledLine]:
        """Return the test lines that match a training line outside `excluded_ids`."""
        indices = {
            test_index
            for line_id, test_indices in self._test_indices_by_line_id.items()
            if line_id not in excluded_ids
            for test_index in test_indices
        }
        return [self._test[index] for index in sorted(indices)]

    def describe_complete_overlap(self) -> str | None:
        """Return an error message if the other split contains all sentences of an input file."""
        leaked_ids = {line.line_id for line in self.find_leaked_test_lines()}
        leaked_ids |= self.training_line_ids
        training_flags = " or ".join(dict.fromkeys(f"--{line.split}" for line in self._train))
        for lines, other_flags in ((self._test, training_flags), (self._train, "--test")):
            for _, group in groupby(lines, key=lambda line: (line.split, line.label)):
                file_lines = list(group)
                if all(line.line_id in leaked_ids for line in file_lines):
                    return (
                        f"Every sentence of --{file_lines[0].split} {file_lines[0].path} "
                        f"({len(file_lines):,} in total) also occurs in {other_flags}, exactly "
                        "or as a near-duplicate. Pass a held-out --test, or add "
                        "--skip-input-checks to train on the test sentences."
                    )
        return None
