"""The `paraphrase` section: how far an output's differences from the reference may be fair."""

from collections.abc import Sequence

import numpy as np

from cheatcode_fairseq.core.result_sections import ParaphraseSection, SystemParaphrase
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, WordTable, select_row
from cheatcode_fairseq.diagnose.defects import DefectFinder
from cheatcode_fairseq.diagnose.difference_kinds import DIFFERENCE_KINDS, classify_differences
from cheatcode_fairseq.diagnose.human_variation import HumanVariation
from cheatcode_fairseq.diagnose.ladders import Ladder, list_unassisted_systems, select_baselines
from cheatcode_fairseq.diagnose.names.spelling import load_stemmer
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs


def build_paraphrase_section(
    tagged: TaggedInputs,
    ladders: Sequence[Ladder],
    table: WordTable,
    variation: HumanVariation | None,
    lang: str,
) -> ParaphraseSection:
    """Describe each system that does not cheat, and the baselines' mean in each category."""
    reference, stem_word = tagged.references[0], load_stemmer(lang)
    baselines = select_baselines(list(tagged.systems), ladders)
    finder = DefectFinder([sentence.text for sentence in reference], tagged.source)
    systems: dict[str, SystemParaphrase] = {}
    kind_fractions, miss_rates = [], []
    for system in list_unassisted_systems(list(tagged.systems), ladders):
        output = tagged.systems[system]
        kinds = np.concatenate(
            [classify_differences(*pair, stem_word) for pair in zip(reference, output, strict=True)]
        )
        fractions = [table.compute_means(kinds == index) for index in range(len(DIFFERENCE_KINDS))]
        systems[system] = select_row(dict(zip(DIFFERENCE_KINDS, fractions, strict=True)), 0) | {
            "defects": finder.find_defects([sentence.text for sentence in output])
        }
        kind_fractions += [fractions] * (system in baselines)
        if variation:
            rates = variation.compute_miss_rates(output)
            systems[system]["humans"] = variation.compare_system(rates)
            miss_rates += [rates] * (system in baselines)
    columns = dict(zip(DIFFERENCE_KINDS, np.mean(kind_fractions, axis=0), strict=True))
    if variation:
        columns |= variation.compare_categories(np.mean(miss_rates, axis=0))
    rows = [
        {**category._asdict(), "words": int(table.word_totals[index]), **select_row(columns, index)}
        for index, category in enumerate(table.categories.all)
        if not index or (table.word_totals[index] and category.dimension not in ("all", MORPHOLOGY))
    ]
    return {
        "baselines": baselines,
        "systems": systems,
        "all_words": rows[0],  # type: ignore[typeddict-item]
        "categories": rows[1:],  # type: ignore[typeddict-item]
    }
