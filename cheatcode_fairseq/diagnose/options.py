"""The settings of an analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from cheatcode_fairseq.classifiers.detector import find_detector
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.diagnose.comet import find_comet
from cheatcode_fairseq.diagnose.inputs import Inputs
from cheatcode_fairseq.diagnose.line_groups import check_label_count, read_line_labels
from cheatcode_fairseq.diagnose.memory_text import TextInput
from cheatcode_fairseq.diagnose.term_files import TermsInput, read_terms
from cheatcode_fairseq.tagging.language_codes import get_base_language
from cheatcode_fairseq.tagging.pipelines import (
    BLANK_PREFIX,
    MULTILINGUAL,
    find_installable_pipeline,
    find_installed_pipeline,
    load_pipeline,
    select_blank_pipeline,
    uses_icu_segmentation,
)


@dataclass(frozen=True)
class Options:
    """The settings of an analysis. Each has the command-line flag of the same name.

    Args:
        lang: The language code of the translations. By default it is that of `spacy_model`, or
            else it is inferred from the first reference.
        spacy_model: A spaCy pipeline, by package name or directory. By default it is the smallest
            one installed for the language, or else a tokeniser alone.
        min_name_count: The training count from which a missed name is reported as frequent.
        frequency_cutoffs: The ascending lower bounds of the frequency bands. By default they are
            powers of ten.
        seed: The seed of the bootstrap.
        cache: Whether to read and write the cache of tags, sentence scores and corpus counts.
        comet: A COMET model to score with, by hub name or checkpoint path.
        detector: An output directory of `cheatcode translationese`, whose classifier scores how
            machine-like each output is.
        lowercase: Whether to ignore case in every score and count.
        skip_input_checks: Whether to score input that looks unprocessed or misaligned.
        groups: By name, a file or list with one label for each test line, such as its domain.
        terms: By name, a file or list of words and phrases, which become a category. A glossary
            has two columns, or is a dictionary or a list of (source, target) pairs.

    Raises:
        CheatcodeError: If a number is out of range, or a name is blank.
    """

    lang: str | None = None
    spacy_model: str | None = None
    min_name_count: int = 10
    frequency_cutoffs: Sequence[int] | None = None
    seed: int = 1
    cache: bool = True
    comet: str | None = None
    detector: StrPath | None = None
    lowercase: bool = False
    skip_input_checks: bool = False
    groups: Mapping[str, TextInput] = field(default_factory=dict, hash=False)
    terms: Mapping[str, TermsInput] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for flag, value in (("--min-name-count", self.min_name_count), ("--seed", self.seed)):
            if value < 0:
                raise CheatcodeError(f"{flag} is {value}, but must be 0 or more.")
        for flag, inputs in (("groups", self.groups), ("terms", self.terms)):
            if not isinstance(inputs, Mapping):
                raise CheatcodeError(f"{flag} must be a dictionary from names to files or lists.")
            for name in inputs:
                if not (isinstance(name, str) and name.strip() and name.isprintable()):
                    raise CheatcodeError(f"--{flag} needs a printable name, not {name!r}.")
        cutoffs = self.frequency_cutoffs or ()
        if any(low >= high for low, high in pairwise([0, *cutoffs])):
            raise CheatcodeError(
                f"--frequency-cutoffs is {','.join(map(str, cutoffs))}, but must be strictly "
                "increasing from 1 or more, as in 1,10,100."
            )

    def resolve(
        self, files_lang: str, *, require_tagger: bool = True, test_set: Inputs | None = None
    ) -> "Options":
        """Return these options with `lang` and `spacy_model` set, after checking all inputs.

        Args:
            files_lang: The language to use if neither `lang` nor `spacy_model` determines one.
            require_tagger: Whether to raise, rather than use a tokeniser alone, if the language
                has a pipeline that `cheatcode setup` can install but that is not installed.
            test_set: The test set to check `groups` and `terms` against.

        Returns:
            A copy with a base language code, the name of a pipeline that loads, and the content
            of the files in `groups` and `terms`.

        Raises:
            CheatcodeError: If a model is missing or is for another language than `lang`, or if a
                file of `groups` or `terms` is invalid.
        """
        groups = {name: read_line_labels(name, value) for name, value in self.groups.items()}
        terms = {name: read_terms(name, value) for name, value in self.terms.items()}
        if test_set:
            for name, labels in groups.items():
                check_label_count(name, labels, len(test_set.references[0]))
            for name, rows in terms.items():
                if len(rows[0]) == 2 and test_set.source is None:
                    raise CheatcodeError(
                        f"--terms {name} is a two-column glossary, which needs the source: "
                        "--src FILE."
                    )
        model_lang = self.get_model_language()
        lang = get_base_language(self.lang or model_lang or files_lang)
        if model_lang and model_lang != lang:
            raise CheatcodeError(
                f"--lang is {lang}, but --spacy-model {self.spacy_model} is for {model_lang}."
            )
        pipeline = (
            self.spacy_model
            or find_installed_pipeline(lang)
            or (require_tagger and find_installable_pipeline(lang))
            or select_blank_pipeline(lang)
        )
        load_pipeline(pipeline)
        if self.comet:
            find_comet(self.comet)
        if self.detector:
            find_detector(self.detector, lang)
        return replace(self, lang=lang, spacy_model=pipeline, groups=groups, terms=terms)

    def get_model_language(self) -> str | None:
        """Return the language of `spacy_model`, or None if it is unset or multilingual."""
        if not self.spacy_model:
            return None
        if uses_icu_segmentation(self.spacy_model):
            return get_base_language(self.spacy_model.removeprefix(BLANK_PREFIX))
        lang = load_pipeline(self.spacy_model).lang or MULTILINGUAL
        return None if lang == MULTILINGUAL else get_base_language(lang)
