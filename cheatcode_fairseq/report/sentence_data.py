"""The compressed text and word annotations that the page's sentence view displays."""

import base64
import gzip
import json
from collections.abc import Iterable, Iterator
from typing import Any

from cheatcode_fairseq.core.result_sections import MissedName
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.diagnose.line_groups import build_groupings
from cheatcode_fairseq.diagnose.matching import UNMATCHED, Match
from cheatcode_fairseq.report.views import format_subset_id, format_term_id
from cheatcode_fairseq.tagging.tagger import Sentence


def encode_sentence_data(analysis: Analysis) -> str:
    """Return base64-encoded gzipped JSON Lines.

    The first record has the lines, names, glossary terms and groups. Each further record is one
    distinct output, which the page parses only when it needs it. A line's outputs are adjacent, to
    compress well.
    """
    names = (*analysis.results["names"], *analysis.results["rare_names"])
    lines = []
    outputs: list[list[Any]] = []
    for line_index in range(len(analysis.references[0])):
        line = _encode_line(analysis, line_index)
        lines.append(line)
        line["firstOutputRecord"] = 1 + len(outputs)
        outputs.extend(line.pop("outputs"))
    header = {
        "lines": lines,
        "names": [(name["name"], _encode_name(name)) for name in names],
        "terms": list(_encode_terms(analysis.results)),
        "subsets": [
            (format_subset_id(name, label), (line_indices + 1).tolist())
            for name, groups in build_groupings(analysis.results["text"]["line_labels"]).items()
            for label, line_indices in groups.items()
        ],
    }
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
    text = "\n".join(map(encoder.encode, [header, *outputs]))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()


def _encode_line(analysis: Analysis, line_index: int) -> dict[str, Any]:
    references = [reference[line_index] for reference in analysis.references]
    matches = [system[line_index] for system in analysis.matches.closest.values()]
    output_indices = {match: index for index, match in enumerate(dict.fromkeys(matches))}
    stable_rungs = analysis.results["words"]["right_from"]
    scores = analysis.results["words"]["hardness"][OVERALL][line_index]
    return {
        "source": analysis.source[line_index] if analysis.source else "",
        "references": [
            {
                "text": _encode_tokens(reference),
                "categories": analysis.categories.list_word_categories(reference),
            }
            for reference in references
        ],
        "outputs": [_encode_output(analysis, match, references) for match in output_indices],
        "outputIndices": [output_indices[match] for match in matches],  # by system
        "stableRungs": [lines[line_index] for lines in stable_rungs.values()],  # by ladder
        "hardness": [round(score, 2) for score in scores] if stable_rungs else [],
    }


def _encode_output(analysis: Analysis, match: Match, references: list[Sentence]) -> list[Any]:
    """Return [text, reference index, matched reference words as 0 or 1, unmatched output words].

    An unmatched word is its index followed by its category indices.
    """
    categories = analysis.categories.get_category_indices(match.output).tolist()
    null_index = analysis.categories.null_index
    unmatched_words = [
        [index, *(i for i in categories[index] if i != null_index)]
        for index, reference_index in enumerate(match.reference_indices)
        if reference_index == UNMATCHED
    ]
    matched_mask = (match.correct_mask.view("u1") + ord("0")).tobytes().decode()
    reference_index = references.index(match.reference)
    return [_encode_tokens(match.output), reference_index, matched_mask, unmatched_words]


def _encode_name(name: MissedName) -> dict[str, Any]:
    missed_lines = ([m["line"] for m in x.get("misses", ())] for x in name["systems"].values())
    return _encode_phrase(name["name"], name["lines"], missed_lines)


def _encode_terms(results: Results) -> Iterator[tuple[str, dict[str, Any]]]:
    for glossary, section in results["terminology"].items():
        for term in section["terms"]:
            missed_lines = (term["missed_lines"].get(system, ()) for system in section["systems"])
            phrase = _encode_phrase(term["targets"][0], term["lines"], missed_lines)
            yield format_term_id(glossary, term["source"]), phrase


def _encode_phrase(
    text: str, lines: Iterable[int], missed_lines: Iterable[Iterable[int]]
) -> dict[str, Any]:
    """`misses` maps each of `lines` to the indices of the systems that miss `text` there."""
    system_indices: dict[int, list[int]] = {line: [] for line in lines}
    for system_index, system_lines in enumerate(missed_lines):
        for line in set(system_lines):
            system_indices[line].append(system_index)
    return {"text": text, "misses": system_indices}


def _encode_tokens(sentence: Sentence) -> str:
    """Join the words with a space where the text has one, and with a tab elsewhere."""
    separators = (" " if sentence.text[start - 1] == " " else "\t" for start in sentence.starts)
    return "".join(s + word for s, word in zip(separators, sentence.words, strict=True))[1:]
