"""Measures how the machine translations of the training and test sets differ.

Usage: python benchmarks/detector_shift.py [EXPERIMENT]
With EXPERIMENT, the output directory of the English run in docs/translationese.md, it also
selects the threshold of its `text` classifier on WMT21 and applies that to the test set.
"""

import json
import re
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sacrebleu import corpus_bleu
from scipy import sparse
from timing import DATA_DIRECTORY, WMT21_DIRECTORY

from cheatcode_fairseq.api import read_sentences
from cheatcode_fairseq.classifiers.config import TEXT
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES
from cheatcode_fairseq.classifiers.selection import evaluate_trial
from cheatcode_fairseq.translationese.api import machine_likeness

MAX_DOCUMENT_FREQUENCY, MIN_SIMILARITY = 1500, 0.4
REPEATED_WORD = re.compile(r"\b([a-z]{3,}) \1\b")


def split_words(line: str) -> set[str]:
    return set(re.findall(r"\w+", line.lower()))


def match_references(lines: Sequence[str], references: Sequence[str]) -> list[tuple[str, str]]:
    """Pair `lines` with their nearest `references` by TF-IDF cosine, omitting dissimilar pairs."""
    word_sets = list(map(split_words, [*references, *lines]))
    frequencies = Counter(word for words in word_sets[: len(references)] for word in words)
    columns: dict[str, int] = {}
    entries = [
        (
            np.log(len(references) / (1 + frequencies[word])),
            row,
            columns.setdefault(word, len(columns)),
        )
        for row, words in enumerate(word_sets)
        for word in words
        if frequencies[word] < MAX_DOCUMENT_FREQUENCY
    ]
    weights, rows, column_indices = map(np.array, zip(*entries, strict=True))
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    vectors = sparse.csr_array((weights, (rows, column_indices)), (len(word_sets), len(columns)))
    similarities = vectors[len(references) :] @ vectors[: len(references)].T
    matches = zip(lines, similarities.argmax(1), similarities.max(1).toarray(), strict=True)
    return [(line, references[index]) for line, index, cosine in matches if cosine > MIN_SIMILARITY]


def compare_machine_translations() -> None:
    """The news corpus includes the human translations of both sets' sources, in another order."""
    news_paths = (DATA_DIRECTORY / "news" / f"{split}.en" for split in ("train", "valid"))
    references = [line for path in news_paths for line in read_sentences(path)]
    for split in ("train", "test"):
        lines = read_sentences(DATA_DIRECTORY / "translationese" / f"{split}.machine.en")
        hypotheses, matched = zip(*match_references(lines, references), strict=True)
        repeat_count = sum(bool(REPEATED_WORD.search(line)) for line in lines)
        print(
            f"{split}: BLEU {corpus_bleu(hypotheses, [matched]).score:.1f} on {len(matched):,} of "
            f"{len(lines):,} lines; {repeat_count} lines repeat a word"
        )


def read_wmt21_validation() -> tuple[list[str], list[str]]:
    """Return English source text, and translations by the five online systems in rotation."""
    original = read_sentences(DATA_DIRECTORY / "wmt21-en-de" / "source.en")
    systems = list(map(read_sentences, sorted(WMT21_DIRECTORY.glob("systems/Online-*.en"))))
    machine = [systems[index % len(systems)][index] for index in range(len(systems[0]))]
    quotes = str.maketrans("“”„‘’", '"""\'\'')  # the training data has only ASCII quotes
    return [x.translate(quotes) for x in original], [x.translate(quotes) for x in machine]


def transfer_threshold(experiment_directory: Path) -> None:
    original, machine = read_wmt21_validation()
    probabilities = np.array(machine_likeness(experiment_directory / TEXT, original + machine))
    trial = evaluate_trial(0, 0, probabilities, [0] * len(original) + [1] * len(machine))
    print(f"WMT21: {trial}")
    path = experiment_directory / f"predictions-{TEXT}" / "machine.json"
    predictions = json.loads(path.read_bytes())
    is_machine = np.array([CLASS_NAMES[1] in line_id for line_id in predictions])
    is_correct = (np.array(list(predictions.values())) > trial["threshold"]) == is_machine
    print(
        f"Test at that threshold: {is_correct.mean():.2%}; original "
        f"{is_correct[~is_machine].mean():.2%}, machine {is_correct[is_machine].mean():.2%}"
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, nargs="?")
    args = parser.parse_args()
    compare_machine_translations()
    if args.experiment:
        transfer_threshold(args.experiment)
