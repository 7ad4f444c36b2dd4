"""The text that results keep, so that `compare` and `export` need no input file."""

from collections.abc import Mapping, Sequence

from cheatcode_fairseq.core.result_sections import TextSection
from cheatcode_fairseq.diagnose.categories import Categories, format_category_id
from cheatcode_fairseq.diagnose.ladders import Ladder, list_unassisted_systems
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs
from cheatcode_fairseq.diagnose.term_files import TermRow
from cheatcode_fairseq.diagnose.training_counts import TrainingCounts


def build_text_section(
    tagged: TaggedInputs,
    options: Options,
    ladders: Sequence[Ladder],
    categories: Categories,
    line_labels: dict[str, list[str]],
    term_lists: Mapping[str, Sequence[TermRow]],
    counts: TrainingCounts,
) -> TextSection:
    """Keep the outputs of the systems that do not cheat."""
    inputs = tagged.inputs
    systems = list_unassisted_systems(list(inputs.systems), ladders)
    words = sorted({word for sentence in tagged.sentences for word in sentence.words})
    return {
        "source": inputs.source,
        "references": inputs.references,
        "outputs": {system: inputs.systems[system] for system in systems},
        "line_labels": line_labels,
        "categories": list(map(format_category_id, categories.all)),
        "word_categories": list(map(categories.list_word_categories, tagged.references[0])),
        "terms": {name: list(map(list, rows)) for name, rows in term_lists.items()},
        "spacy_model": str(options.spacy_model),
        "frequency_cutoffs": list(options.frequency_cutoffs or ()),
        "word_counts": None if counts.words is None else {w: counts.words[w] for w in words},
        "name_counts": None if counts.names is None else dict(sorted(counts.names.items())),
    }
