"""Statements about the ranking of categories and words."""

import shlex
from collections.abc import Iterator

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.report.hard_words import rank_words
from cheatcode_fairseq.report.hardness_tables import describe_ranked_words, get_score_title
from cheatcode_fairseq.report.labels import describe_category, format_list
from cheatcode_fairseq.report.statements import (
    MAX_EXAMPLES,
    Finding,
    format_examples,
    select_examples,
)
from cheatcode_fairseq.report.views import (
    get_category,
    list_dimensions,
    list_hard_rows,
    rank_categories,
)

MAX_EXAMPLE_WORDS = 5
# The minimum Spearman's ρ for each wording.
AGREEMENT_GRADES = ((0.7, "agree well"), (0.4, "partly agree"), (-0.4, "hardly agree"))


def describe_top_categories(results: Results) -> str:
    """Return the headline's sentence on the ranking. It is empty if no dimension was analysed."""
    if not (dimensions := list_dimensions(results)):
        return ""
    noun = "frequency band" if dimensions == ["frequency"] else "category of word"
    is_consensus = "ranking" in results and results["ranking"]["consensus"]
    if not rank_categories(results):
        return f"No {noun} has enough {'consensus ' * is_consensus}words for a verdict."
    examples = format_examples(list_hard_rows(results))
    if results["ladders"]:
        scope = ", of the consensus words" * is_consensus
        if examples:
            return f"Hardest for this model{scope}: {examples}."
        return f"No {noun} is significantly harder than the rest."
    reference = "the references' consensus" if is_consensus else "the reference"
    if not examples:
        return f"No {noun} differs significantly more from {reference} than the rest."
    subject = "The output" if len(results["systems"]) == 1 else "The average output"
    return f"{subject} differs most from {reference} in {examples}."


def describe_ranking(results: Results) -> Iterator[Finding]:
    ranking, title = results["ranking"]["methods"][OVERALL], get_score_title(results)
    hard_rows = [row for row in ranking["categories"] if row["verdict"] == "hard"]
    if hard_rows:
        examples = [
            f"{row['score']:.2f} for {describe_category(*get_category(row))}"
            for row in select_examples(hard_rows)
        ]
        text = (
            f"{format_list(examples)}, against {ranking['all_words']['score']:.2f} for all "
            f"{describe_ranked_words(results)}."
        )
        yield Finding(title, text, "hardness", "hardness")


def describe_frequency(results: Results) -> Iterator[Finding]:
    """State which verdicts hold after the adjustment for word frequency."""
    rows = results["ranking"]["methods"][OVERALL]["categories"]
    hard_rows = [row for row in rows if row["verdict"] == "hard"]
    adjusted_rows = sorted(
        (row for row in rows if row["adjusted_verdict"] == "hard"),
        key=lambda row: -(row["adjusted_score"] or 0),
    )
    explained_rows = [row for row in hard_rows if row["adjusted_verdict"] in ("typical", "easy")]
    if adjusted_rows or explained_rows:
        text = "Among words of equal frequency, "
        text += f"{format_examples(adjusted_rows)} stand" if adjusted_rows else "no category stands"
        text += " out."
        if explained_rows:
            text += f" Rarity may explain {format_examples(explained_rows)}."
        yield Finding("Frequency", text, "hardness", "hardness")


def describe_persistence(results: Results) -> Iterator[Finding]:
    """State whose errors are corrected late, which is what a ladder adds to an error rate."""
    rows = results["ranking"]["methods"][OVERALL]["categories"] if results["ladders"] else []
    late_rows = [row for row in rows if row["error_verdict"] == "hard"]
    if late_rows:
        examples = format_examples(sorted(late_rows, key=lambda row: -(row["error_score"] or 0)))
        text = f"Errors are corrected significantly later for {examples}."
        yield Finding("Persistence", text, "hardness", "hardness")
    elif any(row["error_verdict"] for row in rows):
        text = "No category's errors are corrected significantly later than the rest."
        yield Finding("Persistence", text, "hardness", "hardness")


def suggest_export(results: Results) -> Iterator[Finding]:
    if results["ladders"] and (rows := list_hard_rows(results)):
        dimension, label = category = get_category(rows[0])
        text = (
            f"Run cheatcode export with --category {shlex.quote(f'{dimension}={label}')} for a "
            f"challenge set of {describe_category(*category)}, and cheatcode compare to test a fix."
        )
        yield Finding("Next", text, "hardness")


def describe_hard_words(results: Results) -> Iterator[Finding]:
    """Give examples from the headline's parts of speech, if it has any."""
    headline_rows = select_examples(list_hard_rows(results))
    tags = {row["label"] for row in headline_rows if row["dimension"] == "pos"}
    words = rank_words(results)
    if words := ([word for word in words if word.pos in tags] or words)[:MAX_EXAMPLE_WORDS]:
        text = format_list([f"“{word.text}” ({len(word.line_numbers):,}×)" for word in words])
        yield Finding("Examples", f"{text}.", "hardness", "hard-words")


def describe_agreement(results: Results) -> Iterator[Finding]:
    section = results["ranking"] if "ranking" in results else results["hardness"]
    for pair in section["agreement"][:MAX_EXAMPLES]:
        methods, rho = format_list(pair["methods"]), pair["spearman"]
        if rho is None:
            text = f"The rank correlation of {methods} is undefined: it needs more categories."
        else:
            grade = next((text for min_rho, text in AGREEMENT_GRADES if rho >= min_rho), "disagree")
            text = (
                f"On what is hard, {methods} {grade}: Spearman's ρ is {rho:z.2f} over "
                f"{pair['categories']} categories"
            )
            error_rho = pair.get("error_spearman")
            text += "." if error_rho is None else f", and {error_rho:z.2f} on errors alone."
        yield Finding("Agreement", text, "methods", "agreement")


def describe_stored_rankings(results: Results) -> Iterator[Finding]:
    """State the verdicts of results that have no `ranking`, because they have no word scores."""
    for method, ranking in results["hardness"]["methods"].items():
        if (fraction := ranking["all_words"]["mended"]) is not None:
            text = f"Corrects {fraction:.0%} of errors by {format_list(ranking['judged_at'])}"
            if rows := [row for row in ranking["categories"] if row["verdict"] == "hard"]:
                text += f", and significantly fewer for {format_examples(rows)}"
            yield Finding(method, f"{text}.", "hardness")
    if not results["ladders"] and (examples := format_examples(list_hard_rows(results))):
        yield Finding("Word F1", f"It is significantly lower for {examples}.", "hardness")
