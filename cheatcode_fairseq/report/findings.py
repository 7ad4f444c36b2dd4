"""The results as sentences, for the top of the page and for the terminal."""

from collections.abc import Callable, Iterator

from cheatcode_fairseq.core.result_sections import MissedName
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.ladders import FIXED_CODES
from cheatcode_fairseq.report import hardness_findings, paraphrase_findings
from cheatcode_fairseq.report.comparison_tables import (
    describe_comparison,
    list_comparison_statements,
)
from cheatcode_fairseq.report.group_tables import build_group_slugs
from cheatcode_fairseq.report.hardness_tables import get_score_title
from cheatcode_fairseq.report.labels import describe_category, format_count, format_list
from cheatcode_fairseq.report.model_tables import format_bits_table_name
from cheatcode_fairseq.report.statements import MAX_EXAMPLES, Finding
from cheatcode_fairseq.report.term_tables import build_terminology_table_names
from cheatcode_fairseq.report.views import (
    count_misses,
    find_first_rung,
    get_bleu_scores,
    groups,
    list_dimensions,
    sort_categories_by_f1,
)


def headline(results: Results) -> str:
    """State which categories of word are hard or, with no ladder, differ most from the reference.

    Args:
        results: The results of an analysis.

    Returns:
        Up to three sentences, which are the report's title.
    """
    return " ".join(list_headline_sentences(results))


def list_headline_sentences(results: Results) -> list[str]:
    if "comparison" in results:
        return [describe_comparison(results["comparison"])]
    sentences = [hardness_findings.describe_top_categories(results)]
    if "paraphrase" in results and not results["ladders"]:
        sentences.insert(0, paraphrase_findings.describe_paraphrase_verdict(results))
    if "pos" not in list_dimensions(results):
        omitted = "Parts" if _were_names_searched(results) else "Names and parts"
        sentences.append(f"{omitted} of speech were not looked for.")
    return list(filter(None, sentences))


def findings(results: Results) -> list[Finding]:
    """Summarise the results.

    Args:
        results: The results of an analysis.

    Returns:
        The statements of the report's first screen, in display order.
    """
    if "comparison" in results:
        statements = list_comparison_statements(results["comparison"])
        return [Finding(title, text, "changes", table) for title, text, table in statements]
    describers: list[Callable[[Results], Iterator[Finding]]]
    if "ranking" in results:
        describers = [
            hardness_findings.describe_ranking,
            hardness_findings.describe_hard_words,
            hardness_findings.describe_frequency,
            hardness_findings.describe_persistence,
            hardness_findings.describe_agreement,
            paraphrase_findings.describe_paraphrase,
            paraphrase_findings.describe_defects,
            hardness_findings.suggest_export,
            _describe_groups,
        ]
    else:
        describers = [
            hardness_findings.describe_stored_rankings,
            hardness_findings.describe_agreement,
        ]
    if results["ladders"]:
        describers += [_describe_first_rung, _describe_codes]
    else:
        describers += [_describe_bleu_range, _describe_shared_misses]
    describers += [_describe_terminology, _describe_names, _describe_suspects]
    return [finding for describe in describers for finding in describe(results)]


def _describe_first_rung(results: Results) -> Iterator[Finding]:
    rung = find_first_rung(results)
    text = f"BLEU is {get_bleu_scores(results)[rung]:.1f} ({rung})."
    if lowest := list(sort_categories_by_f1(results, rung).items())[:MAX_EXAMPLES]:
        overall = results["f1"]["all"]["words"][rung]["f1"]
        examples = format_list([f"{describe_category(*c)} ({f1:.2f})" for c, f1 in lowest])
        text += f" Word F1 is {overall:.2f}, and lowest for {examples}."
    yield Finding("Before cheating", text, "categories", "first-rung")


def _describe_codes(results: Results) -> Iterator[Finding]:
    if bits := results["bits"].get(FIXED_CODES):
        rung, gain = list(bits["rungs"].items())[-1]
        text = (
            f"A reference line costs {bits['nll']:.0f} bits at {bits['from']}, and {rung} "
            f"supplies {gain['bits']:z.0f} of them."
        )
        group = next(group for group in groups(results) if group.name == FIXED_CODES)
        yield Finding("Bits", text, "bits", format_bits_table_name(group))
    tested = {rung: row for rung, row in results["controls"].items() if "ignores_source" in row}
    if rungs := [rung for rung, row in tested.items() if row["ignores_source"]]:
        text = (
            f"The source no longer matters at {format_list(rungs)}: the code alone gives nearly "
            "the same BLEU."
        )
        yield Finding("Controls", text, "code-controls", "controls")
    elif tested:
        text = "Every code rung that was tested uses the source."
        yield Finding("Controls", text, "code-controls", "controls")


def _describe_shared_misses(results: Results) -> Iterator[Finding]:
    if (system_count := len(results["systems"])) > 1:
        fraction = results["hardness"]["systems"]["all_words"]["missed_by_all"]
        text = f"{fraction:.0%} of the reference's words are in none of the {system_count} outputs."
        yield Finding("Missed by all", text, "scores")


def _describe_bleu_range(results: Results) -> Iterator[Finding]:
    bleu = get_bleu_scores(results)
    scores = [f"{bleu[system]:.1f} ({system})" for system in sorted(bleu, key=bleu.__getitem__)]
    text = f"From {scores[0]} to {scores[-1]}." if len(scores) > 1 else f"{scores[0]}."
    yield Finding("BLEU", text, "scores", "scores")


def _describe_groups(results: Results) -> Iterator[Finding]:
    """Name the hard groups of each grouping that has any."""
    for name, slug in build_group_slugs(results).items():
        if rows := [row for row in results["ranking"]["groups"][name] if row["verdict"] == "hard"]:
            examples = format_list(
                [f"{x['label']} ({x['score']:.2f})" for x in rows[:MAX_EXAMPLES]]
            )
            overall = (rows[0]["score"] or 0) - (rows[0]["gap"] or 0)
            text = (
                f"{get_score_title(results)} is significantly higher for {name} {examples} than "
                f"for all lines ({overall:.2f})."
            )
            yield Finding(f"By {name}", text, "line-groups", f"group-hardness-{slug}")


def _describe_terminology(results: Results) -> Iterator[Finding]:
    for name, table in build_terminology_table_names(results).items():
        section = results["terminology"][name]
        if not section["occurrences"]:
            text = f"No line has a source term of {name} together with its target in the reference."
            yield Finding("Terminology", text, "terminology", table)
            continue
        systems = [find_first_rung(results)] if results["ladders"] else section["systems"]
        ranked = sorted((section["systems"][system]["accuracy"] or 0, system) for system in systems)
        lowest, highest = (f"{value:.0%} ({system})" for value, system in (ranked[0], ranked[-1]))
        is_tie = ranked[0][0] == ranked[-1][0] and len(ranked) > 1
        accuracy = lowest if len(ranked) == 1 else f"from {lowest} to {highest}"
        accuracy = f"{ranked[0][0]:.0%} for every system" if is_tie else accuracy
        occurrences = format_count(section["occurrences"], "occurrence")
        text = f"Terminology accuracy on {name} is {accuracy}, over {occurrences}."
        yield Finding("Terminology", text, "terminology", table)


def _describe_names(results: Results) -> Iterator[Finding]:
    if not _were_names_searched(results):
        yield Finding("Names", "Names were not looked for: no entity tagger was used.", "names")
        return
    names, settings = results["names"], results["settings"]
    min_count = settings["min_name_count"] if settings["training_lines"] else 0
    scope = f" seen {format_count(min_count, 'time')} or more in training" if min_count else ""
    has_entity_tagger = "entity" in list_dimensions(results)
    if names:
        verb = "is" if len(names) == 1 else "are"
        examples = "; ".join(map(_describe_miss, names[:MAX_EXAMPLES]))
        text = f"{format_count(len(names), 'name')}{scope} {verb} missed at least once. "
        text += f"Most surprising: {examples}."
    elif has_entity_tagger:
        text = f"No name{scope} is missed."
    else:
        text = f"The names{scope} that the reference shares with the source are all in the output."
    if not names and (rare_count := len(results["rare_names"])):
        text += f" Rarer names missed: {rare_count:,}."
    if not has_entity_tagger:
        text += " Names that are not in the source verbatim were not looked for: no entity tagger."
    yield Finding("Names", text, "names", "names" if names else "rare-names")


def _were_names_searched(results: Results) -> bool:
    """Without `settings.names_searched`, infer it from the entity labels and the missed names."""
    has_names = bool(results["f1"].get("entity") or results["names"] or results["rare_names"])
    return results["settings"].get("names_searched", has_names)


def _describe_miss(name: MissedName) -> str:
    kind, output_text, _ = count_misses(name)[0]
    train_count = name["train_count"]
    frequency = f" (seen {format_count(train_count, 'time')})" if train_count else ""
    outcome = f"becomes “{output_text}”" if output_text else f"is {kind}"
    return f"{name['name']}{frequency} {outcome}"


def _describe_suspects(results: Results) -> Iterator[Finding]:
    """Yield nothing for an empty list, which may mean that the ladder is too short."""
    suspects = results["suspects"]
    if suspects["lines"]:
        text = (
            f"Still incorrect at the top rung ({format_list(suspects['systems'])}): "
            f"{format_count(len(suspects['lines']), 'line')}. "
            "Check for a typo in the source or an error in the reference."
        )
        yield Finding("Suspect lines", text, "suspects", "suspects")
