"""The sections of a report, and the tables and figures in each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.report import figures, hardness_tables, model_tables, tables
from cheatcode_fairseq.report.charts import Chart
from cheatcode_fairseq.report.comparison_tables import build_comparison_tables
from cheatcode_fairseq.report.difference_tables import build_difference_tables
from cheatcode_fairseq.report.group_tables import build_group_tables
from cheatcode_fairseq.report.name_variants import build_name_variants_table
from cheatcode_fairseq.report.overview_figure import build_overview_figure
from cheatcode_fairseq.report.paraphrase_tables import build_paraphrase_tabs
from cheatcode_fairseq.report.tables import Table
from cheatcode_fairseq.report.term_tables import build_terminology_tables
from cheatcode_fairseq.report.views import (
    Group,
    groups,
    list_dimensions,
    list_key_systems,
    list_labels,
    rank_categories,
)

Exhibit = Chart | Table


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    introduction: str
    tabs: dict[str, list[Exhibit]]  # by label; the page shows no tab bar for a single tab


@dataclass(frozen=True)
class Contents:
    overview: Chart | None
    sections: list[Section]

    def list_exhibits(self) -> list[Exhibit]:
        """Return every table and figure, in page order."""
        tabs = (tab for section in self.sections for tab in section.tabs.values())
        return [*filter(None, [self.overview]), *(exhibit for tab in tabs for exhibit in tab)]


def build_contents(results: Results) -> Contents:
    """Build the sections that `results` has data for."""
    system_groups = groups(results)
    dimensions = list_dimensions(results)
    f1_tabs = {
        group.name: [e for dimension in dimensions for e in f1_exhibits(results, dimension, group)]
        for group in system_groups
    }
    f1_tabs.setdefault("before cheating", []).append(tables.build_first_rung_table(results))
    comparisons: list[Exhibit] = [tables.methods_table(results)]
    comparisons.append(hardness_tables.build_agreement_table(results))
    if len(results["ladders"]) > 1:
        comparisons.insert(0, figures.methods_figure(results))
    score_curves = [figures.scores_figure(results, g) for g in system_groups if len(g.systems) > 1]
    sections = [
        _build_section(
            "changes",
            "Changes",
            "What the new run fixed and broke. Each row is a paired permutation test, and a "
            "regression is any significant loss.",
            build_comparison_tables(results["comparison"]) if "comparison" in results else {},
        ),
        _build_section(
            "hardness",
            hardness_tables.get_score_title(results),
            "A word's hardness, from 0 to 1, is how much of a ladder's progress it stays incorrect "
            "for, in free translation and given the reference prefix."
            if results["ladders"]
            else "How often an output lacks a word of the reference. Without a ladder, that does "
            "not show whether the word is hard or is only translated in another way.",
            {
                OVERALL: [hardness_tables.build_ranking_table(results)],
                **{key: [x] for key, x in hardness_tables.build_method_tables(results).items()},
                "single words": [hardness_tables.build_hard_words_table(results)],
            },
        ),
        _build_section(
            "paraphrase",
            "Paraphrase",
            "A word that differs from the reference may be correct. These tables show which "
            "differences are likely to be errors.",
            build_paraphrase_tabs(results),
        ),
        _build_section(
            "categories",
            "F1 by category",
            "Word F1 of each category of word, for each rung or system.",
            f1_tabs,
        ),
        _build_section(
            "morphology",
            "Morphology",
            "Parts of speech, subdivided by the morphological features that the tagger assigns.",
            _build_morphology_tabs(results),
        ),
        _build_section(
            "line-groups",
            "Groups",
            "Hardness and scores for each group of test lines. Length is in reference words.",
            build_group_tables(results),
        ),
        _build_section(
            "terminology",
            "Terminology",
            "Terminology accuracy: whether each output translates the source's terms as the "
            "glossary does.",
            build_terminology_tables(results),
        ),
        _build_section(
            "bits",
            "Bits",
            "How much information about the reference each rung gives the model, in bits.",
            {g.name: [model_tables.build_bits_table(results, g)] for g in system_groups},
        ),
        _build_section(
            "code-controls",
            "Controls",
            "Each control removes one input, to show how much of a rung's BLEU comes from the "
            "cheat code, the source or the length.",
            {"": [model_tables.build_controls_table(results)]},
        ),
        _build_section(
            "methods",
            "Methods compared",
            "Whether the methods of cheating find the same categories hard, and which is better at "
            "each category when their BLEU is equal.",
            {"": comparisons},
        ),
        _build_section(
            "names",
            "Names",
            "Names in the reference that an output lacks. A Fleetwood Mac name is one that is "
            "frequent in training and still missed: the model of Pal and Heafield (2023) had seen "
            "that band's name 137 times, and wrote “Yankees Mac”.",
            {
                "frequent": [tables.names_table(results)],
                "rare": [tables.names_table(results, "rare_names")],
                "variants": [build_name_variants_table(results)],
                "by frequency": [tables.build_miss_rates_table(results)],
                **{
                    f"probability: {g.name}": [model_tables.build_probabilities_table(results, g)]
                    for g in system_groups
                },
            },
        ),
        _build_section(
            "suspects",
            "Suspect lines",
            "A line that the top rung cannot correct may have a typo in the source or an error in "
            "the reference.",
            {"": [tables.build_suspects_table(results)]},
        ),
        _build_section(
            "differences",
            "Differences",
            "The n-grams and the sentences on which two outputs differ most.",
            build_difference_tables(results),
        ),
        _build_section(
            "scores",
            "BLEU and chrF",
            "Corpus-level BLEU, chrF and length ratio of every output, with 95% intervals.",
            {"": [tables.scores_table(results), *score_curves]},
        ),
    ]
    has_overview = rank_categories(results) and "comparison" not in results
    overview = build_overview_figure(results) if has_overview else None
    return Contents(overview, [section for section in sections if section.tabs])


def f1_exhibits(results: Results, dimension: str, group: Group) -> list[Exhibit]:
    """Build the word F1 figure and table of one dimension (the paper's Figures 2 and 3, Table 2).

    Args:
        results: The results of an analysis.
        dimension: `frequency`, `pos`, `entity`, `terms` or `morphology`.
        group: An element of `groups(results)`.

    Returns:
        The figure and the table, or an empty list if no reference word has a label in `dimension`.
    """
    if not list_labels(results, dimension):
        return []
    table = tables.build_f1_table(results, dimension, group)
    if dimension == "frequency":
        return [figures.build_frequency_figure(results, group), table]
    return [figures.build_category_figure(results, dimension, group), table]


def _build_morphology_tabs(results: Results) -> dict[str, list[Exhibit]]:
    if not list_labels(results, MORPHOLOGY):
        return {}
    ranking = hardness_tables.build_ranking_table(results, MORPHOLOGY)
    name = "first and evaluated rungs" if results["ladders"] else "systems"
    group = Group(name, list_key_systems(results), is_ladder=False, slug="systems")
    f1_table = tables.build_f1_table(results, MORPHOLOGY, group)
    return {"ranking": [ranking], "word F1": [f1_table]}


def _build_section(
    section_id: str, title: str, introduction: str, tabs: Mapping[str, Sequence[Exhibit]]
) -> Section:
    """Omit tables that have no rows, and tabs that have no exhibits."""
    filtered_tabs = {
        label: [exhibit for exhibit in exhibits if isinstance(exhibit, Chart) or exhibit.rows]
        for label, exhibits in tabs.items()
    }
    return Section(section_id, title, introduction, {k: v for k, v in filtered_tabs.items() if v})
