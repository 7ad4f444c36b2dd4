"""Rejects a test line that is too long for the model, before any training."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.parallel_text import Pair

if TYPE_CHECKING:  # it imports torch
    from cheatcode_fairseq.ladders.protocols import Tokenizer


def check_test_lengths(tokenizer: "Tokenizer", test: Sequence[Pair]) -> None:
    sources, targets = zip(*test, strict=True)
    pairs = zip(tokenizer.encode_sources(sources), tokenizer.encode_targets(targets), strict=True)
    for line_number, (source, target) in enumerate(pairs, 1):
        if problem := tokenizer.check_lengths(len(source), len(target)):
            raise CheatcodeError(
                f"Test line {line_number} {problem}. Split it into sentences, on both sides."
            )
