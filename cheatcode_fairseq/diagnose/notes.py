"""The notes of an analysis: what was not measured, and why."""

from collections.abc import Iterator, Sequence

from cheatcode_fairseq.core.result_sections import RoundTripSection
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.metrics import MECAB_LANGUAGES, select_bleu_tokenizer
from cheatcode_fairseq.diagnose.suspects import MIN_REPRODUCED_FRACTION
from cheatcode_fairseq.tagging.pipelines import (
    BLANK_PREFIX,
    find_installable_pipeline,
    find_installed_pipeline,
)

MAX_EXAMPLES = 5


def build_notes(
    results: Results, pipeline: str, has_source: bool, stale_systems: Sequence[str]
) -> Iterator[str]:
    """Yield the notes for `results`. `stale_systems` have sidecars that were not used."""
    settings = results["settings"]
    lang = settings["lang"]
    if not results["f1"]["frequency"]:
        yield (
            "No training corpus was given (--train-tgt), so F1 by frequency and the names' "
            "training counts are left out."
        )
    yield from _describe_missing_tags(results, pipeline)
    if not settings.get("names_searched", True):
        yield (
            "Names were not looked for: that needs an entity tagger, or a source (--src) that "
            "shares a script with capital letters with the reference."
        )
    elif not has_source:
        yield "No source was given (--src), so names come from the tagger alone, which misses many."
    if lang in MECAB_LANGUAGES and select_bleu_tokenizer(lang) == "char":
        yield (
            f"BLEU is computed on characters. For sacreBLEU's {lang}-mecab tokeniser, run: "
            f"pip install 'sacrebleu[{lang}]'"
        )
    if settings["references"] > 1:
        yield (
            "BLEU and chrF use all the references, and F1 the closest one for each line. "
            "Word scores and names follow the first, and the ranking has its consensus words."
        )
    if results["ladders"] and not results["suspects"]["systems"]:
        yield (
            "No suspect lines are named, because the ladder is too short: no top rung reproduces "
            f"{MIN_REPRODUCED_FRACTION:.0%} of the reference's lines and words."
        )
    if "round_trip" in results and results["round_trip"]["words"]:
        yield _describe_round_trip(results["round_trip"])
    for name, cells in results["f1"].get("terms", {}).items():
        if not any(cell["ref"] for cell in cells.values()):
            yield (
                f"No term of --terms {name} occurs in the reference. In a glossary, the second "
                "column must be in the reference's language."
            )
    if stale_systems:
        yield (
            f"Sidecars that describe another reference or translation are ignored: "
            f"{len(stale_systems):,}, the first being that of {stale_systems[0]}."
        )


def _describe_missing_tags(results: Results, pipeline: str) -> Iterator[str]:
    titles = {"pos": "parts of speech", "entity": "entities"}
    missing = [title for dimension, title in titles.items() if not results["f1"][dimension]]
    if not missing:
        return
    note = (
        f"The spaCy pipeline {pipeline} tags no {' or '.join(missing)}, "
        "so they were not looked for."
    )
    lang = results["settings"]["lang"]
    if not pipeline.startswith(BLANK_PREFIX) or find_installed_pipeline(lang):
        yield note
    elif installable := find_installable_pipeline(lang):
        yield f"{note} To add them, run: cheatcode setup --spacy-model {installable}"
    else:
        yield f"{note} If you have a pipeline for the language {lang}, pass it as --spacy-model."


def _describe_round_trip(section: RoundTripSection) -> str:
    first_lines: dict[str, int] = {}
    for line in section["lines"]:
        for word in line["words"]:
            first_lines.setdefault(word, line["line"])
    examples = [f"{word} (line {line})" for word, line in list(first_lines.items())[:MAX_EXAMPLES]]
    return (
        f"Reference words that the model's tokeniser cannot reproduce: {section['words']:,}, such "
        f"as {', '.join(examples)}. They count in BLEU and chrF, but not in word F1, hardness, "
        "missed names or suspect lines."
    )
