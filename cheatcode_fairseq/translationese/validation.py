"""Separates validation data from the training data."""

from collections.abc import Sequence
from itertools import batched

from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_json
from cheatcode_fairseq.translationese.overlap import SplitOverlap

# Consecutive lines share a document's names and topic, so they are held out in blocks.
MAX_BLOCK_LINES, MIN_BLOCK_COUNT = 50, 10


def hold_out_examples(
    examples: Sequence[Example], fraction: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """Return the remaining `examples`, and `fraction` of each class in random blocks."""
    held_out: set[Example] = set()
    for label in range(len(CLASS_NAMES)):
        members = [example for example in examples if example.label == label]
        count = max(1, round(fraction * len(members)))
        block_size = min(MAX_BLOCK_LINES, max(1, count // MIN_BLOCK_COUNT))
        blocks = sorted(
            batched(members, block_size), key=lambda b: hash_json(["valid", seed, b[0].line_id])
        )
        held_out.update([example for block in blocks for example in block][:count])
    return [e for e in examples if e not in held_out], [e for e in examples if e in held_out]


def remove_validation_duplicates(
    train: Sequence[Example], valid: Sequence[Example]
) -> list[Example]:
    """Return the `train` examples that match no `valid` example. Raise if a class has none."""
    duplicate_ids = SplitOverlap(train, valid).training_line_ids
    remaining = [example for example in train if example.line_id not in duplicate_ids]
    for label in {example.label for example in valid} - {example.label for example in remaining}:
        raise CheatcodeError(
            f"--train has no {CLASS_NAMES[label]} sentence besides the validation sentences and "
            "their duplicates. Add training sentences, or pass other sentences as --valid."
        )
    return remaining
