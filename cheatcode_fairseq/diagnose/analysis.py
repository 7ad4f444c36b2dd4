"""Runs a complete analysis, from files to results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cheatcode_fairseq import __version__
from cheatcode_fairseq.classifiers.detector import find_detector, machine_likeness
from cheatcode_fairseq.core.bootstrap import RESAMPLE_COUNT, Bootstrap, FloatArray
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.result_sections import MissedName
from cheatcode_fairseq.core.results import RESULTS_FORMAT, Results, load_results
from cheatcode_fairseq.core.text import STANDARD_INPUT
from cheatcode_fairseq.diagnose.bits import BitsAccumulator
from cheatcode_fairseq.diagnose.categories import Categories, WordTable
from cheatcode_fairseq.diagnose.comet import compute_comet_scores, find_comet
from cheatcode_fairseq.diagnose.comparison import compare_methods
from cheatcode_fairseq.diagnose.corrections import CorrectionAnalyser
from cheatcode_fairseq.diagnose.differences import find_differences, select_system_pairs
from cheatcode_fairseq.diagnose.group_scores import score_groups
from cheatcode_fairseq.diagnose.hardness import build_correct_mask
from cheatcode_fairseq.diagnose.hardness_sections import HardnessAnalyser
from cheatcode_fairseq.diagnose.human_variation import HumanVariation
from cheatcode_fairseq.diagnose.inputs import Inputs, read_inputs
from cheatcode_fairseq.diagnose.ladders import Ladder, resolve_ladders
from cheatcode_fairseq.diagnose.line_groups import build_groupings, collect_line_labels
from cheatcode_fairseq.diagnose.matching import Matches, match_systems
from cheatcode_fairseq.diagnose.memory_text import (
    MemoryText,
    TextInput,
    is_path,
    materialise_corpus,
    resolve_references,
    resolve_text_input,
)
from cheatcode_fairseq.diagnose.metrics import CorpusScorer, add_scores, select_bleu_tokenizer
from cheatcode_fairseq.diagnose.model_evidence import ModelEvidence
from cheatcode_fairseq.diagnose.names.candidates import can_share_names
from cheatcode_fairseq.diagnose.names.detector import NameDetector
from cheatcode_fairseq.diagnose.names.subword_evidence import SubwordEvidence
from cheatcode_fairseq.diagnose.notes import build_notes
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.diagnose.paraphrase import build_paraphrase_section
from cheatcode_fairseq.diagnose.round_trip import (
    build_round_trip_section,
    check_round_trip,
    read_round_trip,
)
from cheatcode_fairseq.diagnose.stored_text import build_text_section
from cheatcode_fairseq.diagnose.suspects import find_suspects
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs
from cheatcode_fairseq.diagnose.term_files import read_terms
from cheatcode_fairseq.diagnose.terms import build_term_finders, score_terminology
from cheatcode_fairseq.diagnose.training_counts import CorpusCounter, TrainingCounts, check_corpus
from cheatcode_fairseq.diagnose.word_f1 import build_f1_tables, score_words
from cheatcode_fairseq.tagging.language_codes import is_language_code
from cheatcode_fairseq.tagging.language_inference import detect_language, infer_language
from cheatcode_fairseq.tagging.pipelines import BLANK_PREFIX
from cheatcode_fairseq.tagging.tagger import Sentence, Tagger


@dataclass(frozen=True)
class Analysis:
    """The outcome of `analyze`, which `write_report` renders.

    Attributes:
        results: The content of `results.json`. The other attributes are the text and tags behind
            it; they are internal, and may change between releases.
    """

    results: Results
    source: list[str] | None
    references: list[list[Sentence]]
    matches: Matches
    categories: Categories
    word_counts: Mapping[str, int] | None


@dataclass(frozen=True)
class Supplements:
    """The optional inputs of an analysis. A corpus may be given as its stored counts."""

    ladders: Sequence[Ladder] = ()
    target_corpus: Path | TrainingCounts | None = None
    source_corpus: Path | TrainingCounts | None = None
    subwords: SubwordEvidence | None = None
    round_trip: MemoryText | None = None
    system_paths: Sequence[tuple[str, Path]] = ()  # of the outputs that may have a sidecar
    system_pairs: Sequence[tuple[str, str]] = ()  # to list differences for, instead of the default


def analyze(
    ref: TextInput | Sequence[TextInput],
    hyps: Mapping[str, TextInput] | Iterable[tuple[str, TextInput]],
    *,
    src: TextInput | None = None,
    train_tgt: TextInput | None = None,
    train_src: TextInput | None = None,
    ladders: Mapping[str, Sequence[str]] | None = None,
    subword_model: StrPath | None = None,
    round_trip: TextInput | None = None,
    options: Options | None = None,
    display: Display | None = None,
) -> Analysis:
    """Analyse translations against one or more references, without writing any output.

    Each text is a path, or a list of strings with one for each line.

    Args:
        ref: The reference, or a list of several. Ladders and names follow the words of the first.
            A flat list of strings is read as paths if they name files, and otherwise as lines.
        hyps: Each system's name and translations. The others are tested against the first.
        src: The source, which is shown in the report and used to find names.
        train_tgt: The target side of the training corpus, for the frequencies of words and names.
        train_src: The source side of the training corpus, for the frequencies of names.
        ladders: Each ladder's system names or glob patterns, the least cheating first. By default,
            systems named as in the paper (`cc8f`, `iter300`) form the ladders.
        subword_model: The model's SentencePiece file, to show each missed name's subwords.
        round_trip: The first reference, encoded and decoded by the model's tokeniser. The words
            that it does not reproduce are reported separately, and are not counted as errors.
        options: Further settings.
        display: Where to show progress. By default nothing is shown.

    Returns:
        The analysis, whose `results` are what `write_report` saves as `results.json`.

    Raises:
        CheatcodeError: If an input is invalid, or its language cannot be determined.
    """
    display, options = display or Display(quiet=True), options or Options()
    systems = [
        (name, resolve_text_input(value, f"hyps[{name!r}]"))
        for name, value in (hyps.items() if isinstance(hyps, Mapping) else hyps)
    ]
    system_paths = [(name, text) for name, text in systems if isinstance(text, Path)]
    references = resolve_references(ref, has_memory_systems=len(system_paths) < len(systems))
    optional_inputs = {
        "src": src,
        "train_tgt": train_tgt,
        "train_src": train_src,
        "round_trip": round_trip,
    }
    source, target_corpus, source_corpus, round_trip_text = optional_texts = [
        None
        if value is None or (is_path(value) and not value)
        else resolve_text_input(value, label)
        for label, value in optional_inputs.items()
    ]
    annotations: list[Any] = [*options.groups.values(), *options.terms.values()]
    texts = [*references, *dict(systems).values(), *optional_texts]
    if [*texts, *map(Path, filter(is_path, annotations))].count(STANDARD_INPUT) > 1:
        raise CheatcodeError("Standard input (-) is given for several files, but can supply one.")
    inputs = read_inputs(
        references,
        systems,
        source,
        lowercase=options.lowercase,
        skip_checks=options.skip_input_checks,
    )
    if options.comet and inputs.source is None:
        raise CheatcodeError("--comet needs the source: --src FILE.")
    line_count, reference_label = len(inputs.references[0]), str(references[0])
    decoded = None
    if round_trip_text:
        decoded = read_round_trip(round_trip_text, reference_label, line_count)
    with TemporaryDirectory() as directory:
        corpora = [materialise_corpus(x, Path(directory)) for x in (target_corpus, source_corpus)]
        for corpus in filter(None, corpora):
            check_corpus(corpus, options.skip_input_checks)
        supplements = Supplements(
            ladders=resolve_ladders(list(inputs.systems), ladders or {}),
            target_corpus=corpora[0],
            source_corpus=corpora[1],
            subwords=SubwordEvidence(Path(subword_model)) if subword_model else None,
            round_trip=decoded,
            system_paths=system_paths,
        )
        options = _resolve_options(options, inputs, Path(reference_label))
        return analyze_inputs(inputs, supplements, options, display)


def analyze_inputs(
    inputs: Inputs, supplements: Supplements, options: Options, display: Display
) -> Analysis:
    """Analyse checked `inputs`. `options` must be resolved."""
    line_count, resolved_ladders = len(inputs.references[0]), supplements.ladders
    round_trip_lines = supplements.round_trip.lines if supplements.round_trip else []
    tagger = Tagger(str(options.spacy_model), str(options.lang), options.cache)
    display.print_message(
        f"Language: {tagger.lang}. BLEU tokeniser: {select_bleu_tokenizer(tagger.lang)}. "
        f"spaCy pipeline: {tagger.pipeline}."
    )

    tagged = TaggedInputs(inputs, round_trip_lines, tagger, options.lowercase, display)
    reference, changes = tagged.references[0], tagged.tokenizer_changes
    round_trip_section = build_round_trip_section(changes, reference, round_trip_lines)
    if supplements.round_trip and not options.skip_input_checks:
        check_round_trip(supplements.round_trip, round_trip_section, reference)
    entity_types = tagger.nlp.pipe_labels.get("ner", ())
    bootstrap, stop_words = Bootstrap(line_count, options.seed), tagger.nlp.Defaults.stop_words
    scorer = CorpusScorer(
        inputs.references, tagger.lang, bootstrap, options.lowercase, options.cache
    )
    with scorer.start_line_statistics(inputs.systems) as statistics:
        detector = NameDetector(tagged, stop_words, tagger.lang, resolved_ladders)
    counter = CorpusCounter(tagger, display, options.lowercase, options.skip_input_checks)
    words = {word for sentence in tagged.sentences for word in sentence.words}
    target_counts = counter.count_occurrences(
        supplements.target_corpus, words, detector.list_phrases()
    )
    source_counts = counter.count_occurrences(
        supplements.source_corpus, (), detector.list_phrases()
    )

    machine_like = _score_machine_likeness(options.detector, inputs, bootstrap, display)
    with display.track_progress("Scoring", None):
        rows, signatures = scorer.score_statistics(statistics)
        if options.comet:
            comet_scores = compute_comet_scores(find_comet(options.comet), inputs, bootstrap)
            add_scores(rows, "comet", comet_scores)
            signatures["comet"] = options.comet
        if options.detector and machine_like is not None:
            add_scores(rows, "machine_like", machine_like[:, 1:])
            signatures["machine_like"] = find_detector(options.detector).resolve().name
        bleu = {row["name"]: row["bleu"] for row in rows}

        cutoffs = options.frequency_cutoffs
        term_lists = {name: read_terms(name, rows) for name, rows in options.terms.items()}
        finders = build_term_finders(term_lists, tagger.lang, options.lowercase)
        term_masks = {name: finder.build_word_mask for name, finder in finders.items()}
        categories = Categories(
            tagged.sentences, entity_types, target_counts.words, cutoffs, term_masks
        )
        for line, change in changes.items():
            categories.exclude_words(reference[line], change.lost_indices)
        matches = match_systems(tagged.references, tagged.systems, changes)
        scores = {n: score_words(m, categories, bootstrap) for n, m in matches.closest.items()}
        table = WordTable(reference, categories)
        bits = BitsAccumulator(table)
        evidence = ModelEvidence(tagged, detector.find_most_missed_mentions(), bits)
        evidence.read_sidecars(supplements.system_paths)
        variation = None
        if len(tagged.references) > 1:
            variation = HumanVariation(tagged.references, categories, bootstrap)
        is_correct = {system: build_correct_mask(lines) for system, lines in matches.first.items()}
        corrections = CorrectionAnalyser(table, resolved_ladders, is_correct, bootstrap)
        consensus_mask = variation.consensus_mask if variation else None
        hardness = HardnessAnalyser(
            table, resolved_ladders, is_correct, bits.word_bits, consensus_mask
        )
        names = detector.rank_names(target_counts.names, source_counts.names, resolved_ladders)
        _add_name_evidence(names, supplements.subwords, evidence)
        results: Results = {
            "format": RESULTS_FORMAT,
            "settings": {
                "version": __version__,
                "lang": tagger.lang,
                "tagger": tagger.signature,
                "signatures": signatures,
                "lines": line_count,
                "references": len(tagged.references),
                "training_lines": target_counts.lines,
                "min_name_count": options.min_name_count,
                "resamples": RESAMPLE_COUNT,
                "seed": options.seed,
                "lowercase": options.lowercase,
                "names_searched": bool(entity_types or detector.mentions)
                or can_share_names(inputs.references[0], inputs.source or ()),
            },
            "notes": [],
            "systems": rows,
            "reference_machine_like": None if machine_like is None else float(machine_like[0, 0]),
            "ladders": [
                {"name": ladder.name, "method": ladder.method, "rungs": list(ladder.rungs)}
                for ladder in resolved_ladders
            ],
            "f1": build_f1_tables(scores, categories),
            "hardness": corrections.build_hardness_section(scores),
            "matched_pairs": compare_methods(resolved_ladders, bleu, scores, categories),
            "bits": bits.build_section(resolved_ladders, bootstrap),
            "controls": evidence.score_controls(scorer, bleu),
            "suspects": find_suspects(resolved_ladders, bleu, matches.first),
            "names": [name for name in names if not _is_rare(name, options.min_name_count)],
            "rare_names": [name for name in names if _is_rare(name, options.min_name_count)],
            "variant_names": detector.list_variant_names(target_counts.names, source_counts.names),
            "name_miss_rates": detector.compute_miss_rates(target_counts.names, cutoffs),
            "words": hardness.build_words_section(),
        }
        line_labels = collect_line_labels(inputs, options.groups, reference)
        groupings = build_groupings(line_labels)
        statistics["f1"] = {system: score.line_counts for system, score in scores.items()}
        statistics["length_ratio"] = statistics["bleu"]
        results["groups"] = score_groups(groupings, statistics, bootstrap)
        results["ranking"] = hardness.build_ranking_section(
            groupings, target_counts.words, bootstrap
        )
        results["paraphrase"] = build_paraphrase_section(
            tagged, resolved_ladders, table, variation, tagger.lang
        )
        results["terminology"] = {
            name: score_terminology(term_rows, finders[name], tagged, tagger.lang, bootstrap)
            for name, term_rows in term_lists.items()
            if len(term_rows[0]) == 2
        }
        pairs = supplements.system_pairs or select_system_pairs(results)
        results["differences"] = find_differences(pairs, tagged, statistics["chrf"], bootstrap)
        results["text"] = build_text_section(
            tagged, options, resolved_ladders, categories, line_labels, term_lists, target_counts
        )
    if supplements.round_trip:
        results["round_trip"] = round_trip_section
    results["notes"] += build_notes(
        results, tagger.pipeline, bool(inputs.source), evidence.stale_systems
    )
    return Analysis(
        results, inputs.source, tagged.references, matches, categories, target_counts.words
    )


def resolve_results(value: StrPath | Results | Analysis, default_label: str) -> tuple[str, Results]:
    """Return a label for error messages, and the results that `value` is, has or names."""
    if isinstance(value, Analysis):
        return default_label, value.results
    return (default_label, value) if isinstance(value, dict) else (str(value), load_results(value))


def _resolve_options(options: Options, inputs: Inputs, reference_path: Path) -> Options:
    """Resolve `options`, inferring the language only if nothing declares it."""
    lines = inputs.references[0]
    lang = options.lang or options.get_model_language() or inputs.target_lang
    if lang is None:
        lang = infer_language(lines, reference_path)
    elif not is_language_code(lang) and (detected := detect_language(lines)):
        # A label such as `tgt`, from a study's file names, says nothing about the language.
        is_blank = (options.spacy_model or "").startswith(BLANK_PREFIX)
        lang = detected
        options = replace(options, lang=None, spacy_model=None if is_blank else options.spacy_model)
    return options.resolve(lang, require_tagger=False, test_set=inputs)


def _score_machine_likeness(
    detector: StrPath | None, inputs: Inputs, bootstrap: Bootstrap, display: Display
) -> FloatArray | None:
    """Return mean percentages as (1 + resamples) x (the first reference, then the systems)."""
    if not detector:
        return None
    texts = [inputs.references[0], *inputs.systems.values()]
    per_line = np.reshape(machine_likeness(detector, [*chain(*texts)], display), (len(texts), -1)).T
    return 100 * bootstrap.resample_sums(per_line) / len(per_line)


def _add_name_evidence(
    rows: Sequence[MissedName], subwords: SubwordEvidence | None, evidence: ModelEvidence
) -> None:
    for row in rows:
        name = row["name"]
        if subwords:
            row["subwords"] = subwords.encode_name(name)
            row["unknown_characters"] = subwords.find_unknown_characters(name)
        if name in evidence.forced_names:
            row["forced"] = evidence.forced_names[name]


def _is_rare(row: MissedName, min_count: int) -> bool:
    return row["train_count"] is not None and row["train_count"] < min_count
