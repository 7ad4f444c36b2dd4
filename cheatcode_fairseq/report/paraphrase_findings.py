"""Statements about how much of an output's difference from the reference may be paraphrase."""

from collections import Counter
from collections.abc import Iterator

from cheatcode_fairseq.core.result_sections import DefectKind, SystemParaphrase
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.hardness import MIN_LINES, OVERALL
from cheatcode_fairseq.report.labels import DEFECT_TITLES, format_count, format_list
from cheatcode_fairseq.report.statements import MAX_EXAMPLES, Finding, format_examples
from cheatcode_fairseq.report.views import compute_excess_sign


def describe_paraphrase_verdict(results: Results) -> str:
    """Return the headline's sentence on whether the outputs differ as a fair translation would.

    It is empty if there are too few lines to tell, or no difference.
    """
    section = results["paraphrase"]
    if results["settings"]["lines"] < MIN_LINES or section["all_words"]["same"] == 1:
        return ""
    systems = [section["systems"][name] for name in section["baselines"]]
    verdicts = Counter(system["humans"]["verdict"] for system in systems if "humans" in system)
    defective_count = sum(bool(_list_excess_defects(system)) for system in systems)

    def format_subject(count: int, singular_verb: str, plural_verb: str) -> str:
        if len(systems) == 1:
            return f"The output {singular_verb}"
        if count == len(systems):
            return f"Every output {singular_verb}"
        return (
            f"{count:,} of {len(systems):,} outputs {plural_verb if count > 1 else singular_verb}"
        )

    kinds = dict.fromkeys(kind for system in systems for kind in _list_excess_defects(system))
    defects = f"defects: {format_list([DEFECT_TITLES[kind] for kind in kinds])}"
    if verdicts["beyond"]:
        subject = format_subject(verdicts["beyond"], "is", "are")
        addition = f", and has {defects}" if kinds and len(systems) == 1 else ""
        return f"{subject} further from the references than they are from each other{addition}."
    if defective_count:
        return f"{format_subject(defective_count, 'has', 'have')} {defects}."
    if verdicts["within"]:
        subject = format_subject(verdicts["within"], "is", "are")
        return f"{subject} about as close to the references as they are to each other."
    return "The differences may be paraphrase."


def describe_paraphrase(results: Results) -> Iterator[Finding]:
    """Compare the outputs with other humans or, with one reference, list their differences."""
    row = results["paraphrase"]["all_words"]
    if row["same"] in (None, 1):
        return
    if row.get("human_miss_rate") is not None:
        yield from _describe_human_variation(results)
        return
    text = (
        f"{_describe_subject(results).capitalize()} has a different word for "
        f"{row['different_word']:.0%} of the reference's words, a different form for "
        f"{row['different_form']:.0%}, and moves {row['moved']:.0%}. A different word may be a "
        "fair paraphrase: analyze with a second --ref shows how far humans differ."
    )
    yield Finding("Paraphrase", text, "paraphrase", "difference-kinds")


def describe_defects(results: Results) -> Iterator[Finding]:
    """Give the counts of the outputs that have the most defective lines."""
    section = results["paraphrase"]
    systems = {name: section["systems"][name] for name in section["baselines"]}
    statements = []
    for name in sorted(systems, key=lambda name: -len(systems[name]["defects"]["any"]["lines"])):
        if kinds := _list_excess_defects(systems[name]):
            defects = systems[name]["defects"]
            counts = [f"{DEFECT_TITLES[x]} ({len(defects[x]['lines']):,})" for x in kinds]
            statements.append(
                f"In {format_count(len(defects['any']['lines']), 'line')} of {name}, against "
                f"{defects['any']['reference_lines']:,} of the reference, including "
                f"{format_list(counts)}."
            )
    if statements:
        yield Finding("Defects", " ".join(statements[:MAX_EXAMPLES]), "paraphrase", "defects")


def _describe_human_variation(results: Results) -> Iterator[Finding]:
    section, subject = results["paraphrase"], _describe_subject(results)
    row, ranked = section["all_words"], results["ranking"]["methods"][OVERALL]["all_words"]
    error_count = ((row["different_form"] or 0) + (row["different_word"] or 0)) * row["words"]
    if error_count:
        fraction = 1 - (ranked["error_rate"] or 0) * ranked["words"] / error_count
        text = (
            f"{fraction:z.0%} of the words that {subject} misses are also absent from another "
            f"reference, so they may be fair. Only the {row['consensus']:.0%} of words that all "
            "references share are ranked."
        )
        yield Finding("Paraphrase", text, "paraphrase", "human-variation")
    text = (
        f"One reference lacks {row['human_miss_rate']:.0%} of another's words, and {subject} "
        f"{row['miss_rate']:.0%}."
    )
    excess_rows = [x for x in section["categories"] if compute_excess_sign(x) > 0]
    if excess_rows:
        excess_rows.sort(key=lambda x: -(x["excess_low"] or 0))
        text += f" The excess is clearest for {format_examples(excess_rows)}."
    elif any(x["excess_low"] is not None for x in section["categories"]):
        text += " No category has a significant excess."
    yield Finding("Humans", text, "paraphrase", "human-variation")


def _describe_subject(results: Results) -> str:
    if results["ladders"]:
        return "the first rung"
    return "the output" if len(results["systems"]) == 1 else "the average output"


def _list_excess_defects(system: SystemParaphrase) -> list[DefectKind]:
    """Return the kinds in excess or, if only their total is, the kinds that contribute to it."""
    defects = {kind: defect for kind, defect in system["defects"].items() if kind != "any"}
    kinds: list[DefectKind] = [kind for kind, defect in defects.items() if defect["is_excess"]]
    if kinds or not system["defects"]["any"]["is_excess"]:
        return kinds
    return [kind for kind, x in defects.items() if len(x["lines"]) > x["reference_lines"]]
