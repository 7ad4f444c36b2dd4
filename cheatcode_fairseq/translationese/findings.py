"""The summary of an experiment: one finding per classifier."""

from collections.abc import Iterator
from math import sqrt
from statistics import mean, stdev

from cheatcode_fairseq.translationese.accuracy import MAX_CHANCE_P_VALUE
from cheatcode_fairseq.translationese.result_types import (
    AccuracyRow,
    TranslationeseResults,
    ViewResults,
)

# The level and method that the summary quotes. Attributions of opposite sign cannot cancel in L1.
SUMMARY_AGGREGATIONS = {"text": ("entity", "mean, L1"), "speech": ("entity", "L1")}
CHANCE_ACCURACY = 50  # percent
MAX_RELATIVE_ERROR = 0.5  # the median convergence error divided by the median margin change
MIN_SHIFT_STANDARD_ERRORS = 3


def summary(results: TranslationeseResults) -> Iterator[tuple[str, str]]:
    """Describe each classifier's accuracy and its reliance on entities.

    Args:
        results: From `run_translationese` or `load_results`.

    Returns:
        An iterator of (name, text) pairs: one per classifier, and one per modality of `bimodal`
        if it was attributed.
    """
    # The first row of a classifier is the one for its own test set.
    accuracy_rows = {row["classifier"]: row for row in reversed(results["accuracy"])}
    for name, view in results["views"].items():
        row = accuracy_rows[name.removesuffix(f"-{view['modality']}")]
        yield name, f"{_describe_classifier(results, row)} {_describe_reliance(view)}"
    for name in results.get("unattributed", ()):
        row = accuracy_rows[name]
        yield name, f"{_describe_classifier(results, row)} {_describe_omission(row)}"


def _describe_classifier(results: TranslationeseResults, row: AccuracyRow) -> str:
    sentences = [_describe_accuracy(row), _describe_distribution_shift(results, row)]
    if leaked_count := results["test_sentences_in_training"]:
        sentences.append(f"Test sentences that occur in the training data: {leaked_count:,}.")
    return " ".join(filter(None, sentences))


def _describe_accuracy(row: AccuracyRow) -> str:
    text = f"{row['value']:.1f}% accuracy on {row['sentences']:,} sentences"
    if len(values := row.get("seed_values", ())) > 1:
        text += f" (mean of {len(values)} seeds, SD {stdev(values):.1f})"
    if row["high"] < CHANCE_ACCURACY:
        return f"{text}, below chance. Check that --train and --test list ORIGINAL first."
    if "chance_p_value" not in row and row["low"] <= CHANCE_ACCURACY:
        return f"{text}, which may be chance."
    return f"{text}."


def _describe_distribution_shift(results: TranslationeseResults, row: AccuracyRow) -> str | None:
    """Report a gap between the classes' accuracies that the validation data does not have."""
    selections = [s for s in results.get("selections", ()) if s["classifier"] == row["classifier"]]
    original, machine = row.get("original"), row.get("machine")
    if not selections or original is None or machine is None:
        return None
    valid_original = mean(selection["selected"]["original"] for selection in selections)
    valid_machine = mean(selection["selected"]["machine"] for selection in selections)
    max_standard_error = 100 * sqrt(1 / row["sentences"] + 1 / selections[0]["sentences"])
    shift = (original - machine) - (valid_original - valid_machine)
    if abs(shift) < MIN_SHIFT_STANDARD_ERRORS * max_standard_error:
        return None
    return (
        f"It is {original:.0f}% on original text and {machine:.0f}% on machine translation, "
        f"against {valid_original:.0f}% and {valid_machine:.0f}% in validation, so the test data "
        "is distributed differently. Pass a --valid set that resembles it."
    )


def _describe_omission(row: AccuracyRow) -> str:
    subject = "One of its seeds" if len(row["seed_values"]) > 1 else "It"
    return (
        f"{subject} is not significantly better than chance (p = {row['chance_p_value']:.3f}, "
        f"above {MAX_CHANCE_P_VALUE}). Its attributions would describe noise, so it has no "
        "attribution tables."
    )


def _describe_reliance(view: ViewResults) -> str:
    aggregation, sentence_count = SUMMARY_AGGREGATIONS[view["modality"]], len(view["sentences"])
    row = next(row for row in view["rows"] if (row["level"], row["method"]) == aggregation)
    low, high, convergence = row["excess"]["low"], row["excess"]["high"], view["convergence"]
    if row["excess"]["value"] is None or low is None or high is None:
        return f"δ is undefined on the {sentence_count:,} attributed sentences."
    if convergence["median_error"] > MAX_RELATIVE_ERROR * convergence["median_change"]:
        return "Its attributions have not converged, so δ is omitted. Raise attribution.max_steps."
    comparison = "more than" if low > 0 else "less than" if high < 0 else "about as much as"
    return (
        f"Entities weigh {comparison} other spans of their length: δ is "
        f"{row['delta']['value']:.2f}, against {row['control']['value']:.2f} for the control "
        f"({sentence_count:,} sentences; {row['method']})."
    )
