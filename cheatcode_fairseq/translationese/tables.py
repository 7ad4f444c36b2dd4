"""The paper's Tables 1 to 7, and the selection, control and convergence tables."""

from statistics import stdev

from cheatcode_fairseq.classifiers.aggregation import LEVELS
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.translationese.result_types import (
    Contrast,
    Estimate,
    TranslationeseResults,
)

EMPTY_CELL_NOTE = "A cell is empty where the interval of the other words' mean includes zero."


def all_tables(results: TranslationeseResults) -> list[Table]:
    """Build the report's tables.

    Args:
        results: From `run_translationese` or `load_results`.

    Returns:
        The paper's Tables 1 to 7, then the selection, control and convergence tables. A table
        is omitted if the experiment lacks its classifiers, or if one of those is at chance.
    """
    tables = [
        _build_data_table(results),
        _build_accuracy_table(results),
        _build_largest_change_table(results),
        *map(_build_contrast_table, results["contrasts"]),
        _build_selection_table(results),
        _build_control_table(results),
        _build_convergence_table(results),
    ]
    return [table for table in tables if table.rows]


def describe_overlap(excluded_count: int, leaked_count: int) -> str:
    """Describe how many training sentences were excluded, and how many test sentences leak."""
    text = (
        f"Training sentences excluded as duplicates of test sentences: {excluded_count:,}. "
        f"Test sentences that occur in the training data: {leaked_count:,}."
    )
    return f"{text} These may inflate the accuracy." if leaked_count else text


def _build_data_table(results: TranslationeseResults) -> Table:
    rows = []
    for suffix, data in (("", results["data"]), (", spoken", results["spoken_data"] or {})):
        for split, counts in data.items():
            with_entities = [counts[name]["with_entities"] for name in CLASS_NAMES]
            without = [counts[name]["without"] for name in CLASS_NAMES]
            totals = [a + b for a, b in zip(with_entities, without, strict=True)]
            subsets = {"all": totals, "with entities": with_entities, "without": without}
            rows += [
                [Cell(f"{split}{suffix}: {title}"), *(Cell(count, ",") for count in class_counts)]
                for title, class_counts in subsets.items()
            ]
    caption = describe_overlap(
        results.get("excluded_training_sentences", 0), results["test_sentences_in_training"]
    )
    if duplicate_count := results.get("excluded_validation_duplicates"):
        caption += f" Excluded as duplicates of validation sentences: {duplicate_count:,}."
    return Table("table-1", "Table 1: Sentences", caption, ["Split", "Original", "Machine"], rows)


def _build_accuracy_table(results: TranslationeseResults) -> Table:
    rows = [
        [
            Cell(row["classifier"]),
            Cell("spoken sample" if row["spoken_sample"] else "all"),
            Cell(row["sentences"], ","),
            Cell(row["value"], ".2f"),
            build_interval_cell(row["low"], row["high"], ".2f"),
            *(Cell(value, ".2f") for value in (row["with_entities"], row["without"])),
            *(Cell(v, ".2f") for v in (row.get("original"), row.get("machine"), row.get("auc"))),
            Cell(len(seed_values := row.get("seed_values", [row["value"]]))),
            Cell(stdev(seed_values) if len(seed_values) > 1 else None, ".2f"),
        ]
        for row in results["accuracy"]
    ]
    header = ["Classifier", "Test set", "Sentences", "Accuracy", "95%", "With entities", "Without"]
    header += ["Original", "Machine", "AUC", "Seeds", "SD"]
    caption = (
        "In percent, as means over the training seeds; SD is the accuracy's standard deviation "
        "over them. Only the training set is masked. A high AUC with a low accuracy on one class "
        "suggests that the class is distributed differently in the validation and test sets."
    )
    if names := results.get("unattributed"):
        caption += f" Not better than chance, and so without attributions: {', '.join(names)}."
    return Table("table-2", "Table 2: Accuracy", caption, header, rows)


def _build_largest_change_table(results: TranslationeseResults) -> Table:
    rows = []
    for contrast in results["contrasts"]:
        for level in LEVELS:
            candidates = [
                row
                for row in contrast["rows"]
                if row["level"] == level and row["change"]["value"] is not None
            ]
            if candidates:
                row = max(candidates, key=lambda row: abs(row["change"]["value"] or 0))
                labels = (f"{contrast['first']} → {contrast['second']}", level, row["method"])
                rows.append([*map(Cell, labels), *_build_estimate_cells(row["change"])])
    caption = (
        "A positive Δ means that the second classifier relies less on entities. As in the paper, "
        "each row is the method with the largest |Δ|; its interval is not adjusted for that."
    )
    header = ["Contrast", "Level", "Method", "Δ", "95%"]
    return Table("table-3", "Table 3: The largest changes", caption, header, rows)


def _build_contrast_table(contrast: Contrast) -> Table:
    first, second, number = contrast["first"], contrast["second"], contrast["table"]
    rows = [
        [
            *map(Cell, (row["level"], row["method"])),
            *(Cell(delta["value"], ".2f") for delta in (row["first"], row["second"])),
            *_build_estimate_cells(row["change"]),
            *_build_estimate_cells(row["excess_change"]),
        ]
        for row in contrast["rows"]
    ]
    header = ["Level", "Method", f"δ {first}", f"δ {second}", "Δ", "95%", "Δ of the excess", "95%"]
    seed_count = contrast.get("seeds", 1)
    seeds = f"means of {seed_count} seeds" if seed_count > 1 else "one seed"
    caption = f"On the {contrast['sentences']:,} sentences attributed for both; {seeds}. "
    caption += EMPTY_CELL_NOTE
    return Table(f"table-{number}", f"Table {number}: {first} and {second}", caption, header, rows)


def _build_selection_table(results: TranslationeseResults) -> Table:
    rows = [
        [
            Cell(row["classifier"]),
            Cell(row["seed"]),
            Cell(row["sentences"], ","),
            Cell(trial["lr"], "g"),
            Cell(trial["epoch"]),
            Cell(trial["threshold"], ".4f"),
            *(Cell(value, ".2f") for value in (trial["original"], trial["machine"], trial["auc"])),
        ]
        for row, trial in ((row, row["selected"]) for row in results.get("selections", ()))
    ]
    header = ["Classifier", "Seed", "Sentences", "Learning rate", "Epoch", "Threshold"]
    header += ["Original", "Machine", "AUC"]
    caption = (
        "The learning rate and epoch with the highest validation AUC, and the P(machine) at which "
        "both classes have equal validation accuracy. Accuracies and AUC are in percent."
    )
    return Table("selection", "Model selection on the validation data", caption, header, rows)


def _build_control_table(results: TranslationeseResults) -> Table:
    rows = [
        [
            *map(Cell, (name, row["level"], row["method"])),
            *(Cell(mean["value"], ".2e") for mean in (row["entity_mean"], row["other_mean"])),
            *_build_estimate_cells(row["delta"]),
            Cell(row["control"]["value"], ".2f"),
            *_build_estimate_cells(row["excess"]),
        ]
        for name, view in results["views"].items()
        for row in view["rows"]
    ]
    header = ["Classifier", "Level", "Method", "μ entities", "μ others", "δ", "95%"]
    header += ["Control", "Excess", "95%"]
    caption = (
        "The control is the δ of non-entity spans with the same lengths as the entities. The "
        f"excess is the part of δ that length does not explain. {EMPTY_CELL_NOTE}"
    )
    return Table("controls", "δ and its control", caption, header, rows)


def _build_convergence_table(results: TranslationeseResults) -> Table:
    rows = [
        [
            Cell(name),
            Cell(len(view["sentences"]), ","),
            Cell(view["convergence"]["median_change"], ".3f"),
            Cell(view["convergence"]["median_error"], ".3f"),
            Cell(view["convergence"]["largest_error"], ".3f"),
            Cell(view["convergence"].get("mean_steps"), ".0f"),
            Cell(view["convergence"].get("attributions"), ","),
            Cell(view["convergence"].get("unconverged"), ","),
        ]
        for name, view in results["views"].items()
    ]
    caption = (
        "In logits. A sentence's attributions should sum to the change in its margin from the "
        "baseline to the input. An attribution is unconverged if its error exceeds "
        "attribution.tolerance times that change; raise attribution.max_steps if many are."
    )
    header = ["Classifier", "Sentences", "Median change", "Median error", "Largest error"]
    header += ["Mean steps", "Attributions", "Unconverged"]
    return Table("convergence", "Convergence", caption, header, rows)


def _build_estimate_cells(estimate: Estimate) -> tuple[Cell, Cell]:
    """Return the value's cell, which is bold if the interval excludes zero, and the interval's."""
    low, high = estimate["low"], estimate["high"]
    excludes_zero = low is not None and high is not None and low * high > 0
    value_cell = Cell(estimate["value"], ".2f", strong=excludes_zero)
    return value_cell, build_interval_cell(low, high, ".2f")
