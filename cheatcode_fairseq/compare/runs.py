"""Loads two finished runs, pairs their systems, and analyses those side by side."""

from collections import Counter
from dataclasses import dataclass

from cheatcode_fairseq.compare.changes import Subject, SystemPair, build_comparison_section
from cheatcode_fairseq.core.bootstrap import Bootstrap
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.core.rungs import BASELINE
from cheatcode_fairseq.diagnose.analysis import (
    Analysis,
    Supplements,
    analyze_inputs,
    resolve_results,
)
from cheatcode_fairseq.diagnose.differences import MAX_PAIRS
from cheatcode_fairseq.diagnose.inputs import Inputs
from cheatcode_fairseq.diagnose.line_groups import LENGTH
from cheatcode_fairseq.diagnose.metrics import CorpusScorer
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.diagnose.training_counts import TrainingCounts
from cheatcode_fairseq.report.views import get_rankings

DEFAULT_ALPHA = 0.01
MIN_ALPHA, MAX_ALPHA = 0.001, 0.5  # the permutations cannot resolve a smaller level


@dataclass(frozen=True)
class Run:
    label: str  # for error messages
    results: Results


def compare(
    old: StrPath | Results | Analysis,
    new: StrPath | Results | Analysis,
    *,
    old_system: str | None = None,
    new_system: str | None = None,
    alpha: float = DEFAULT_ALPHA,
    spacy_model: str | None = None,
    cache: bool = True,
    display: Display | None = None,
) -> Analysis:
    """Test what changed between two runs on the same reference, without writing any output.

    Args:
        old: The output directory, the results or the analysis of the earlier run.
        new: That of the later run, whose settings apply to both.
        old_system: The system of `old` to compare. By default systems are paired by name, and a
            study contributes its baseline.
        new_system: The system of `new` to compare.
        alpha: The largest acceptable probability of reporting a regression when there is none.
        spacy_model: The spaCy pipeline to tag both with. By default it is that of `new`.
        cache: Whether to read and write the cache of tags and sentence scores.
        display: Where to show progress. By default nothing is shown.

    Returns:
        An analysis of the paired systems, for `write_report`. `results["comparison"]` has the
        tests, and its `regression` is true if any loss is significant.

    Raises:
        CheatcodeError: If the references differ, the systems cannot be paired, or a run does not
            store its translations.
    """
    if not MIN_ALPHA <= alpha <= MAX_ALPHA:
        raise CheatcodeError(f"--alpha is {alpha}, but must be from {MIN_ALPHA} to {MAX_ALPHA}.")
    display = display or Display(quiet=True)
    old_run, new_run = _load_run(old, "old"), _load_run(new, "new")
    _check_same_references(old_run, new_run)
    old_text, text = old_run.results["text"], new_run.results["text"]
    systems: dict[str, list[str]] = {}
    pairs: list[SystemPair] = []
    for old_name, new_name in _pair_systems(old_run, new_run, old_system, new_system):
        pairs.append(pair := (f"old {old_name}", f"new {new_name}"))
        systems |= {pair[0]: old_text["outputs"][old_name], pair[1]: text["outputs"][new_name]}
    inputs = Inputs(text["references"], systems, text["source"] or old_text["source"])
    settings = new_run.results["settings"]
    # Labels and terms describe the test set, so either run may supply them.
    groups = old_text["line_labels"] | text["line_labels"]
    options = Options(
        lang=settings["lang"],
        spacy_model=spacy_model or text["spacy_model"],
        min_name_count=settings["min_name_count"],
        frequency_cutoffs=text["frequency_cutoffs"] or None,
        seed=settings["seed"],
        cache=cache,
        lowercase=settings.get("lowercase", False),
        groups=dict(sorted(groups.items(), key=lambda item: item[0] == LENGTH)),
        terms=old_text["terms"] | text["terms"],
    ).resolve(settings["lang"], test_set=inputs)
    supplements = Supplements(
        target_corpus=_merge_training_counts(old_run.results, new_run.results),
        system_pairs=pairs[:MAX_PAIRS],
    )
    analysis = analyze_inputs(inputs, supplements, options, display)
    with display.track_progress("Testing the changes", None):
        bootstrap = Bootstrap(settings["lines"], options.seed)
        scorer = CorpusScorer(
            inputs.references, settings["lang"], bootstrap, options.lowercase, cache
        )
        hard_subjects = _find_hard_subjects(old_run.results) & _find_hard_subjects(new_run.results)
        analysis.results["comparison"] = build_comparison_section(
            analysis,
            pairs,
            scorer.compute_line_statistics(systems),
            hard_subjects,
            alpha,
            bootstrap,
        )
    return analysis


def _load_run(value: StrPath | Results | Analysis, parameter: str) -> Run:
    run = Run(*resolve_results(value, f"The {parameter} run"))
    if "comparison" in run.results:
        raise CheatcodeError(f"{run.label} is a comparison. Pass the output of analyze or study.")
    if "text" not in run.results:
        command = "study" if "study" in run.results else "analyze"
        detail = ", which reuses its models and translations" * (command == "study")
        raise CheatcodeError(
            f"{run.label} lacks what a paired test needs: its results.json has corpus-level "
            "scores, but not the reference lines and the translations (the key `text`), which "
            f"earlier releases did not store. Repeat its `cheatcode {command}` command{detail}."
        )
    return run


def _check_same_references(old: Run, new: Run) -> None:
    old_references, new_references = (run.results["text"]["references"] for run in (old, new))
    prefix = f"{old.label} and {new.label} have different references:"
    advice = "Analyse both against the same ones."
    for noun, old_count, new_count in (
        ("lines", len(old_references[0]), len(new_references[0])),
        ("references for each line", len(old_references), len(new_references)),
    ):
        if old_count != new_count:
            raise CheatcodeError(f"{prefix} {old_count:,} and {new_count:,} {noun}. {advice}")
    for number, texts in enumerate(zip(old_references, new_references, strict=True), 1):
        for line_number, (old_line, new_line) in enumerate(zip(*texts, strict=True), 1):
            if old_line != new_line:
                raise CheatcodeError(
                    f"{prefix} line {line_number} of reference {number} is {old_line!r:.80} in one "
                    f"and {new_line!r:.80} in the other. {advice}"
                )


def _pair_systems(
    old: Run, new: Run, old_system: str | None, new_system: str | None
) -> list[SystemPair]:
    old_names, new_names = (
        _list_systems(old, old_system, "old"),
        _list_systems(new, new_system, "new"),
    )
    if len(old_names) == len(new_names) == 1:
        return [(old_names[0], new_names[0])]
    # Comparing only the common names of sets that both changed would skip the renamed model.
    is_subset = set(old_names) <= set(new_names) or set(new_names) <= set(old_names)
    if not is_subset:
        raise CheatcodeError(
            f"Cannot pair the systems by name: {old.label} has {', '.join(old_names)}; {new.label} "
            f"has {', '.join(new_names)}. Pass --old-system and --new-system."
        )
    return [(name, name) for name in new_names if name in old_names]


def _list_systems(run: Run, selected: str | None, side: str) -> list[str]:
    names = list(run.results["text"]["outputs"])
    if selected is None:
        # A study's other first rung, cc0, is a control rather than the model.
        has_baseline = BASELINE in names and run.results["ladders"]
        rungs = {rung for ladder in run.results["ladders"] for rung in ladder["rungs"]} - {BASELINE}
        return [name for name in names if not (has_baseline and name in rungs)]
    if selected not in names:
        raise CheatcodeError(
            f"--{side}-system is {selected!r}, but {run.label} stores the translations of "
            f"{', '.join(names)} only. The higher rungs of a ladder are not stored."
        )
    return [selected]


def _merge_training_counts(old: Results, new: Results) -> TrainingCounts:
    """Return the counts of `new`, with those of `old` for the words that `new` did not count."""
    lines = new["settings"]["training_lines"] or old["settings"]["training_lines"]
    if not lines:
        return TrainingCounts()
    words = (old["text"]["word_counts"] or {}) | (new["text"]["word_counts"] or {})
    names = (new if new["settings"]["training_lines"] else old)["text"]["name_counts"]
    return TrainingCounts(lines, Counter(words), Counter(names))


def _find_hard_subjects(results: Results) -> set[Subject]:
    """Return the categories and groups that the run's report calls hard."""
    subjects = {
        ("category", row["dimension"], row["label"])
        for ranking in get_rankings(results).values()
        for row in (*ranking["categories"], *ranking.get("morphology", ()))
        if row["verdict"] == "hard"
    }
    for name, rows in results["ranking"]["groups"].items() if "ranking" in results else ():
        subjects |= {("group", name, row["label"]) for row in rows if row["verdict"] == "hard"}
    return subjects
