"""Tests whether the errors that persist under cheating also persist in stronger systems.

Each STUDY translated the source of REFERENCE. An error is a word that its baseline misses,
and it persists if most of STRONGER miss it too. The scores never see STRONGER or --other-ref.
"""

import argparse
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.stats import rankdata, spearmanr

from cheatcode_fairseq import api
from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray, compute_interval, divide_or_nan
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import BASELINE
from cheatcode_fairseq.core.sidecar import read_sidecar
from cheatcode_fairseq.diagnose.bits import SubwordAlignment
from cheatcode_fairseq.diagnose.categories import WordTable
from cheatcode_fairseq.diagnose.hardness import NEVER, OVERALL, BoolArray, build_correct_mask
from cheatcode_fairseq.diagnose.intervals import count_supporting_lines
from cheatcode_fairseq.diagnose.matching import match_sentence
from cheatcode_fairseq.tagging.tagger import Tagger

BASELINE_BITS = "baseline: bits"


@dataclass(frozen=True)
class StudyWords:
    """A study's reference words. Each array has an entry for every word of the test set."""

    table: WordTable
    scores: dict[str, FloatArray]  # `words.hardness`
    controls: dict[str, FloatArray]  # simpler predictors
    methods: list[str]
    stronger_miss_rate: FloatArray
    word_mask: BoolArray  # the evaluated words of the selected lines
    error_mask: BoolArray
    consensus_mask: BoolArray | None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", metavar="REFERENCE", type=Path)
    parser.add_argument("train", metavar="TRAIN", help="the training target side, or '' for none")
    parser.add_argument("stronger", metavar="STRONGER", type=Path, help="a file, or a directory")
    parser.add_argument("studies", metavar="STUDY", type=Path, nargs="+")
    parser.add_argument("--other-ref", type=Path, action="append", default=[], help="repeatable")
    parser.add_argument("--half", choices=("first", "second"), help="default: all lines")
    return parser.parse_args()


def load_study_words(study: Path, arguments: argparse.Namespace) -> StudyWords:
    """Analyse the study's translations again, so that a study of any release can be tested."""
    rungs = dict(api.systems_in(study / "translations"))
    lang = rungs[BASELINE].suffix.removeprefix(".")
    analysis = api.analyze(
        arguments.reference,
        {BASELINE: rungs[BASELINE], **rungs},
        train_tgt=arguments.train,
        round_trip=next(study.glob("round-trip.*"), None),
        options=api.Options(lang=lang, skip_input_checks=True),
    )
    results, reference = analysis.results, analysis.references[0]
    tagger = Tagger(results["text"]["spacy_model"], results["settings"]["lang"], cache=True)

    def find_matches(path: Path) -> BoolArray:
        lines = api.read_sentences(path)
        if len(lines) != len(reference):
            raise api.CheatcodeError(f"{path} has {len(lines)} lines, expected {len(reference)}.")
        tagged = tagger.tag_lines(lines, Display(quiet=True))
        return build_correct_mask(list(map(match_sentence, reference, [tagged[x] for x in lines])))

    table = WordTable(reference, analysis.categories)
    in_first_half = table.line_indices < len(reference) // 2
    line_masks = {"first": in_first_half, "second": ~in_first_half}
    word_mask = table.evaluated_mask & line_masks.get(arguments.half, table.evaluated_mask)
    is_missed = ~build_correct_mask(analysis.matches.first[BASELINE])
    controls = {"baseline: misses": is_missed.astype(float)}
    if sidecar := read_sidecar(rungs[BASELINE]):
        alignment = SubwordAlignment(results["text"]["references"][0], reference, sidecar.lines)
        controls[BASELINE_BITS] = alignment.compute_word_bits(sidecar.lines)
    for ladder in results["ladders"]:
        names = np.concatenate(results["words"]["right_from"][ladder["name"]])
        indices = list(map([*ladder["rungs"], NEVER].index, names))
        controls[f"{ladder['name']}: stably correct rung"] = np.array(indices, dtype=float)
    stronger = arguments.stronger
    paths = [path for _, path in api.systems_in(stronger)] if stronger.is_dir() else [stronger]
    other_matches = list(map(find_matches, arguments.other_ref))
    return StudyWords(
        table=table,
        scores={key: np.concatenate(x) for key, x in results["words"]["hardness"].items()},
        controls=controls,
        methods=[key for key in results["ranking"]["methods"] if key != OVERALL],
        stronger_miss_rate=1 - np.mean(list(map(find_matches, paths)), axis=0),
        word_mask=word_mask,
        error_mask=word_mask & is_missed,
        consensus_mask=np.all(other_matches, axis=0) if other_matches else None,
    )


def compute_auc(scores: FloatArray, persists: BoolArray) -> float:
    """Return the probability that an error that persists scores above one that does not."""
    return (rankdata(scores)[persists].mean() - (persists.sum() + 1) / 2) / (~persists).sum()


def resample_auc(words: StudyWords, scores: FloatArray, mask: BoolArray) -> FloatArray:
    """Return the AUC on the words in `mask`, and on each resample of their lines."""
    _, line_indices = np.unique(words.table.line_indices[mask], return_inverse=True)
    weights = Bootstrap(int(line_indices.max()) + 1, seed=1).weights.astype(int)
    samples = (np.flatnonzero(mask).repeat(counts[line_indices]) for counts in weights)
    persists = words.stronger_miss_rate > 0.5
    return np.array([compute_auc(scores[indices], persists[indices]) for indices in samples])


def compute_category_means(words: StudyWords, values: FloatArray, mask: BoolArray) -> FloatArray:
    """Return each ranked category's mean over `mask`, or NaN if it has too few such words."""
    counts = words.table.sum_by_line(mask)
    means = divide_or_nan(words.table.sum_by_line(values * mask).sum(axis=0), counts.sum(axis=0))
    means[np.isnan(count_supporting_lines(counts))] = np.nan
    return means[words.table.categories.list_ranked_indices()]


def format_correlation(first: np.ndarray, second: np.ndarray) -> str:
    """Format Spearman's ρ over the entries that are not NaN. It is empty if it is undefined."""
    is_defined = ~np.isnan(first + second)
    first, second = first[is_defined], second[is_defined]
    if min(len(np.unique(first)), len(np.unique(second))) < 2:
        return ""
    return f"{spearmanr(first, second).statistic:z.2f}"


def format_category_correlations(
    words: StudyWords, first: FloatArray, second: FloatArray
) -> list[str]:
    """Correlate two scores' category means: over all words, and over the errors alone."""
    return [
        format_correlation(*(compute_category_means(words, x, mask) for x in (first, second)))
        for mask in (words.word_mask, words.error_mask)
    ]


def format_interval(statistic: FloatArray) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(statistic[0], *compute_interval(statistic))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def print_predictions(words: StudyWords) -> None:
    masks = {"errors": words.error_mask}
    if words.consensus_mask is not None:
        masks["consensus errors"] = words.error_mask & words.consensus_mask
    for title, mask in masks.items():
        print(
            f"{(words.stronger_miss_rate[mask] > 0.5).sum():,} of {mask.sum():,} {title} persist."
        )
    titles = [f"AUC, {title}" for title in masks]
    titles += [f"ρ {x}, {y}" for x in ("categories", "position") for y in ("all words", "errors")]
    print()
    print_row("Predictor", *titles)
    print_row(*["---"] * (1 + len(titles)))
    line_indices = words.table.line_indices
    positions = np.arange(len(line_indices)) - np.searchsorted(line_indices, line_indices)
    aucs = {}
    for name, scores in (words.scores | words.controls).items():
        aucs[name] = [resample_auc(words, scores, mask) for mask in masks.values()]
        print_row(
            name,
            *map(format_interval, aucs[name]),
            *format_category_correlations(words, scores, words.stronger_miss_rate),
            *(
                format_correlation(scores[mask], positions[mask])
                for mask in (words.word_mask, words.error_mask)
            ),
        )
    if BASELINE_BITS in aucs:
        gaps = np.subtract(aucs[OVERALL], aucs[BASELINE_BITS])
        print_row(f"{OVERALL} minus {BASELINE_BITS}", *map(format_interval, gaps), *[""] * 4)
    print()


def print_agreement(title: str, words: StudyWords, first: FloatArray, second: FloatArray) -> None:
    all_words, errors = format_category_correlations(words, first, second)
    count = np.isfinite(compute_category_means(words, first, words.word_mask)).sum()
    print(f"{title}: ρ {all_words} over {count} categories, and {errors} on errors alone.")


def main() -> None:
    arguments = parse_arguments()
    studies = []
    for study in arguments.studies:
        print(f"\n{study}")
        studies.append((study, words := load_study_words(study, arguments)))
        print_predictions(words)
        for methods in combinations(words.methods, 2):
            print_agreement(" and ".join(methods), words, *(words.scores[x] for x in methods))
    for (first_study, first), (second_study, second) in combinations(studies, 2):
        print(f"\n{first_study} and {second_study}")
        for key in filter(second.scores.__contains__, (OVERALL, *first.methods)):
            print_agreement(key, first, first.scores[key], second.scores[key])


if __name__ == "__main__":
    main()
