"""Tables of sidecar data: bits, controls and name probabilities. Empty without sidecars."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from cheatcode_fairseq.core.result_sections import (
    ControlScore,
    LineBits,
    SubwordProbabilities,
    WordBits,
)
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.model_evidence import IGNORES_SOURCE_FRACTION
from cheatcode_fairseq.report.labels import format_category_title
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import (
    Group,
    SentenceLink,
    build_category_link,
    get_bleu_scores,
    get_category,
    sample_evenly,
)

CONTROL_TITLES = {
    "other_code": "Other line's code",
    "other_source": "Other line's source",
    "length_only": "Length only",
}
MAX_NAMES, MAX_RUNGS = 100, 9  # per ladder; the long-format table is complete


def format_bits_table_name(group: Group) -> str:
    """Return the file stem of the bits table of `group`."""
    return f"bits-{group.slug}"


def build_bits_table(results: Results, group: Group) -> Table:
    """Tabulate the bits that each rung of `group` gains, per sentence and by category."""
    bits = results["bits"].get(group.name) if group.is_ladder else None
    name, title = format_bits_table_name(group), f"Bits gained: {group.name}"
    if bits is None:
        return Table(name, title, "", [], [])
    rows = [[Cell("per sentence"), Cell(None), Cell(bits["nll"], ".1f")]]
    for rung, line_bits in bits["rungs"].items():
        fraction = line_bits["bits"] / bits["nll"] if bits["nll"] else None
        link = SentenceLink(system=rung, group=group.name)
        rows[0].append(_build_bits_cell(line_bits, fraction, ".1f", link))
    for row in bits["categories"]:
        category = get_category(row)
        cells = [Cell(format_category_title(*category)), Cell(row["words"], ",")]
        cells.append(Cell(row["nll"], ".2f"))
        for rung, word_bits in row["rungs"].items():
            link = build_category_link(category, rung, group.name)
            cells.append(_build_bits_cell(word_bits, word_bits["share"], ".2f", link))
        rows.append(cells)
    caption = (
        f"The decrease in the reference's negative log-likelihood (NLL) from {bits['from']}, in "
        "bits per sentence and then per word. The darker a cell, the more of the NLL remains."
    )
    header = ["Category", "Words", f"NLL at {bits['from']}", *bits["rungs"]]
    return Table(name, title, caption, header, rows)


def build_controls_table(results: Results) -> Table:
    """Tabulate each code rung's BLEU under the control conditions."""
    controls: Mapping[str, Mapping[str, Any]] = results["controls"]
    conditions = [key for key in CONTROL_TITLES if any(key in row for row in controls.values())]
    rows = []
    for system, bleu in get_bleu_scores(results).items():
        if row := controls.get(system):
            ignores_source = row.get("ignores_source")
            uses_source = None if ignores_source is None else "no" if ignores_source else "yes"
            rows.append(
                [
                    Cell(system, link={"system": system}),
                    Cell(row.get("sample_bleu", bleu), ".1f"),
                    *(_build_control_cell(row.get(condition)) for condition in conditions),
                    Cell(uses_source, strong=bool(ignores_source)),
                ]
            )
    caption = (
        "BLEU when a line is given the code or the source of another line of similar length, or "
        f"only its reference's length. A rung that keeps {IGNORES_SOURCE_FRACTION:.0%} of its BLEU "
        "with another line's source does not use the source: it shows what is hard to copy from a "
        "code."
    )
    sample_sizes = {row["sample_lines"] for row in controls.values() if "sample_lines" in row}
    if sample_sizes:
        sizes = " or ".join(f"{size:,}" for size in sorted(sample_sizes))
        caption += f" All scores in a row are of the same lines: a sample of {sizes}."
    header = ["Rung", "BLEU", *(CONTROL_TITLES[key] for key in conditions), "Uses the source"]
    return Table("controls", "Controls", caption, header, rows)


def build_probabilities_table(results: Results, group: Group) -> Table:
    """Tabulate the forced-decoding probability of each frequent name along `group`."""
    names = [name for name in results["names"] if "forced" in name][:MAX_NAMES]
    scored_rungs = [s for s in group.systems if names and s in names[0]["forced"]["systems"]]
    rungs = sample_evenly(scored_rungs, MAX_RUNGS)
    rows = []
    for name in names if rungs else ():
        link = SentenceLink(line=name["forced"]["line"], name=name["name"], group=group.name)
        scores = name["forced"]["systems"]
        rows.append(
            [
                Cell(name["name"], link={**link, "system": rungs[0]}),
                Cell(" ".join(scores[rungs[0]]["subwords"])),
                Cell(_describe_first_divergence(scores[rungs[0]])),
                Cell(_describe_first_divergence(scores[rungs[-1]])),
                *(_build_probability_cell(scores[r], {**link, "system": r}) for r in rungs),
            ]
        )
    caption = (
        "The probability of the whole name in its most missed line, given the reference prefix. "
        "Preferred is the first subword that the model ranks above the name's own. "
        "tables/name-odds.csv has every name at every rung."
    )
    preferred_titles = [f"Preferred at {rung}" for rung in (rungs[:1] + rungs[-1:])]
    header = ["Name", "Subwords", *preferred_titles, *rungs]
    title = f"Name probabilities: {group.name}"
    return Table(f"name-odds-{group.slug}", title, caption, header, rows)


def build_long_probabilities_table(results: Results) -> Table:
    """Tabulate name probabilities in long format: one row per name, system and subword."""
    rows = [
        [Cell(value) for value in (name["name"], name["forced"]["line"], system, *subword_score)]
        for name in (*results["names"], *results["rare_names"])
        if "forced" in name
        for system, scores in name["forced"]["systems"].items()
        for subword_score in _iterate_subwords(scores)
    ]
    header = ["name", "line", "system", "subword", "probability", "rank", "preferred"]
    return Table("name-odds", "Name probabilities", "", header, rows)


def _build_bits_cell(
    gain: LineBits | WordBits, nll_fraction: float | None, spec: str, link: SentenceLink
) -> Cell:
    fraction = nll_fraction or 0.0
    interval = build_interval_cell(gain["low"], gain["high"], spec)
    tooltip = f"95% {interval}, {fraction:z.0%} of the NLL"
    return Cell(gain["bits"], spec, link, tooltip, shade=min(1, max(0, fraction)))


def _build_control_cell(score: ControlScore | None) -> Cell:
    if score is None:
        return Cell(None)
    interval = build_interval_cell(score["low"], score["high"], ".1f")
    return Cell(score["bleu"], ".1f", tooltip=f"95% {interval}")


def _build_probability_cell(scores: SubwordProbabilities, link: SentenceLink) -> Cell:
    tooltip = "; ".join(
        f"{subword}: {probability:.2g}, rank {rank}" + (f", after {preferred}" if rank > 1 else "")
        for subword, probability, rank, preferred in _iterate_subwords(scores)
    )
    name_probability = math.prod(scores["probabilities"])
    return Cell(name_probability, ".2g", link, tooltip, shade=name_probability)


def _describe_first_divergence(scores: SubwordProbabilities) -> str:
    """Describe the first subword of the name whose rank is greater than 1."""
    for subword, _, rank, preferred in _iterate_subwords(scores):
        if rank > 1:
            return f"{preferred} for {subword} (rank {rank})"
    return "the name"


def _iterate_subwords(scores: SubwordProbabilities) -> Iterator[tuple[str, float, int, str]]:
    """Yield (subword, probability, rank, preferred subword)."""
    return zip(
        scores["subwords"],
        scores["probabilities"],
        scores["ranks"],
        scores["preferred"],
        strict=True,
    )
