"""Reads the splits, and selects the sentences that each classifier uses."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from pathlib import Path

from cheatcode_fairseq.classifiers.config import SPEECH_CLASSIFIERS
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example, LabelledLine
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, hash_json
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.text import MAX_LINE_CHARACTERS, InputCheckError, stream_sentences
from cheatcode_fairseq.diagnose.checks.input_text import InputText
from cheatcode_fairseq.diagnose.checks.postprocessing import (
    MIN_EVIDENCE_COUNT,
    describe_processing_mismatch,
)
from cheatcode_fairseq.tagging.tagger import Tagger
from cheatcode_fairseq.translationese.config import Config
from cheatcode_fairseq.translationese.validation import (
    hold_out_examples,
    remove_validation_duplicates,
)


def read_split(
    split: str, paths: Sequence[StrPath], skip_checks: bool = False
) -> list[LabelledLine]:
    """Return the non-blank lines of `paths`: the original text, then the machine translation."""
    if isinstance(paths, str | Path) or len(paths) != len(CLASS_NAMES):
        raise CheatcodeError(f"{split} must be two files, original and machine, but is {paths!r}.")
    original, machine = (
        list(_read_lines(split, label, Path(path), skip_checks)) for label, path in enumerate(paths)
    )
    if {line.text for line in original} == {line.text for line in machine}:
        raise CheatcodeError(f"--{split}: {paths[0]} and {paths[1]} contain the same sentences.")
    return original + machine


def check_preprocessing(lines: Sequence[LabelledLine]) -> None:
    """Raise if only some files of `lines` are tokenised, escaped or lower-cased.

    A classifier would learn that difference instead of translationese.
    """
    texts = [
        InputText(str(path), [line.text for line in file_lines])
        for path, file_lines in groupby(lines, key=lambda line: line.path)
    ]
    for first, second in combinations(texts, 2):
        if message := describe_processing_mismatch(first, second):
            raise InputCheckError(message)
    lowercased = [text for text in texts if _is_lowercased(text.lines)]
    cased = [text for text in texts if _is_cased(text.lines)]
    if lowercased and cased:
        raise InputCheckError(
            f"{lowercased[0].label} is lower-cased, unlike {cased[0].label}. Restore its case."
        )


def tag_examples(lines: Sequence[LabelledLine], tagger: Tagger, display: Display) -> list[Example]:
    """Tag `lines` without normalising their punctuation, which the classifiers also see."""
    sentences = tagger.tag_lines((line.text for line in lines), display, as_written=True)
    return [Example(**vars(line), sentence=sentences[line.text]) for line in lines]


def sample_examples(examples: Sequence[Example], size: int | None, seed: int) -> list[Example]:
    """Return up to `size` // 2 `examples` of each class, in input order, or all if `size` is None.

    For one `seed`, a larger sample is a superset of every smaller one.
    """
    if size is None:
        return list(examples)
    shuffled = sorted(examples, key=lambda example: hash_json([seed, example.line_id]))
    by_class = ([e for e in shuffled if e.label == label] for label in range(len(CLASS_NAMES)))
    selected = {example for members in by_class for example in members[: size // 2]}
    return [example for example in examples if example in selected]


class ExperimentData:
    """The training, validation, test and attribution examples of each classifier.

    If `valid` is empty, `config.valid_fraction` of `train` is held out instead.
    """

    def __init__(
        self, train: list[Example], valid: list[Example], test: list[Example], config: Config
    ) -> None:
        seed, speech, attribution = config.seed, config.speech, config.attribution
        if config.valid_fraction and not valid:
            train, valid = hold_out_examples(train, config.valid_fraction, seed)
        if not valid:
            _check_single_learning_rates(config)
        self.train, self.valid, self.test = remove_validation_duplicates(train, valid), valid, test
        self.valid_duplicate_count = len(train) - len(self.train)
        self.speech_train: list[Example] = []
        self.speech_valid: list[Example] = []
        self.speech_test: list[Example] = []
        if config.uses_speech:
            self.speech_train, self.speech_valid, self.speech_test = (
                sample_examples(_filter_by_word_count(examples, speech.max_words), size, seed)
                for examples, size in (
                    (self.train, speech.train_sentences),
                    (valid, speech.valid_sentences),
                    (test, speech.test_sentences),
                )
            )
        self._speech_attribution = sample_examples(
            _filter_with_entities(self.speech_test), attribution.speech_sentences, seed
        )
        # The text classifiers also attribute the speech subset, for their contrast with `bimodal`.
        selected = {
            *sample_examples(_filter_with_entities(test), attribution.text_sentences, seed),
            *self._speech_attribution,
        }
        self._text_attribution = [example for example in test if example in selected]
        for name in config.required_classifiers:
            if not self.get_attribution_examples(name):
                raise CheatcodeError(
                    f"None of the {len(self.get_test_examples(name)):,} test sentences for {name} "
                    "has an entity, so δ is undefined. Check --test, --lang and --spacy-model."
                )

    def get_train_examples(self, classifier: str) -> list[Example]:
        return self.speech_train if classifier in SPEECH_CLASSIFIERS else self.train

    def get_valid_examples(self, classifier: str) -> list[Example]:
        return self.speech_valid if classifier in SPEECH_CLASSIFIERS else self.valid

    def get_test_examples(self, classifier: str) -> list[Example]:
        return self.speech_test if classifier in SPEECH_CLASSIFIERS else self.test

    def get_attribution_examples(self, classifier: str) -> list[Example]:
        is_speech = classifier in SPEECH_CLASSIFIERS
        return self._speech_attribution if is_speech else self._text_attribution


def _check_single_learning_rates(config: Config) -> None:
    for section in map(config.get_training_section, config.required_classifiers):
        if len(rates := getattr(config, section).learning_rates) > 1:
            raise CheatcodeError(
                f"{section}.lr has {len(rates)} values, but there is no validation data to select "
                f"one. Set one value, or pass --valid, or set valid_fraction above 0."
            )


def _read_lines(split: str, label: int, path: Path, skip_checks: bool) -> Iterator[LabelledLine]:
    for line_number, text in enumerate(stream_sentences(path, plain=not skip_checks), 1):
        line = LabelledLine(split, label, path, line_number, text)
        if len(text) > MAX_LINE_CHARACTERS:
            raise CheatcodeError(
                f"{line} has {len(text):,} characters; the limit is {MAX_LINE_CHARACTERS:,}."
            )
        if text:
            yield line


def _is_lowercased(lines: Sequence[str]) -> bool:
    return len(lines) >= MIN_EVIDENCE_COUNT and "".join(lines).islower()


def _is_cased(lines: Sequence[str]) -> bool:
    """Return whether most of `lines` have a capital letter."""
    return 2 * sum(line != line.lower() for line in lines) > len(lines)


def _filter_with_entities(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.sentence.entities]


def _filter_by_word_count(examples: Sequence[Example], max_words: int | None) -> list[Example]:
    """Return the `examples` with 1 to `max_words` words. Raise if a class has none."""
    selected = [e for e in examples if 0 < _count_words(e) <= (max_words or math.inf)]
    selected_labels = {example.label for example in selected}
    for example in examples:
        if example.label not in selected_labels:
            limit = f"at most {max_words} words (speech.max_words)" if max_words else "any word"
            raise CheatcodeError(
                f"{example.path} has no sentence with {limit} for the speech classifiers."
            )
    return selected


def _count_words(example: Example) -> int:
    return sum(any(map(str.isalnum, word)) for word in example.sentence.words)
