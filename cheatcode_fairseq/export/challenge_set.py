"""Writes the hardest lines as JSON Lines and as plain parallel text."""

import json
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, lock_directory, write_lines
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.core.words import split_folded_words
from cheatcode_fairseq.diagnose.analysis import Analysis, resolve_results
from cheatcode_fairseq.diagnose.categories import Category
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.diagnose.inputs import read_test_set
from cheatcode_fairseq.export.ranking import rank_lines

LINES_FILENAME = "lines.jsonl"
# Lists the files that an export wrote, so that the next one replaces only those.
MANIFEST_FILENAME = ".export-files"
DEFAULT_FRACTION = 0.1


def export_challenge_set(
    results: StrPath | Results | Analysis,
    out: StrPath,
    *,
    top: int | None = None,
    category: str | Sequence[str] = (),
    method: str = OVERALL,
    ref: StrPath | None = None,
    src: StrPath | None = None,
) -> list[dict[str, Any]]:
    """Write the hardest test lines to `lines.jsonl`, `source.txt` and `reference.txt`.

    Args:
        results: The output directory, the results or the analysis of a finished run.
        out: The output directory. The files of an earlier export in it are replaced.
        top: The largest number of lines to write. By default it is a tenth of the test set.
        category: Rank by the words of this category only, or of any of several, as in `pos=VERB`.
        method: The method of cheating whose hardness ranks the lines.
        ref: The run's first reference, for results that do not store their text.
        src: The run's source, for results that do not store one.

    Returns:
        The records of `lines.jsonl`, hardest first.

    Raises:
        CheatcodeError: If an argument is invalid, no line has a hard word, or the export would
            overwrite other files.
    """
    if top is not None and top < 1:
        raise CheatcodeError(f"--top is {top}, but must be 1 or more.")
    categories = [
        _parse_category(x) for x in ([category] if isinstance(category, str) else category)
    ]
    label, results = resolve_results(results, "The run")
    ranked = rank_lines(results, method, categories)
    source, references = _load_text(label, results, ref, src)
    if not ranked:
        scope = " of that --category" * bool(categories)
        raise CheatcodeError(f"{label} has no hard word{scope}, so there is no line to export.")
    ranked = ranked[: top or ceil(DEFAULT_FRACTION * len(references[0]))]
    words = results["words"]["reference"]
    line_labels = results["text"]["line_labels"] if "text" in results else {}
    records = [
        {
            "line": line.line_index + 1,
            "source": source[line.line_index] if source else None,
            "reference": references[0][line.line_index],
            "score": line.score,
            "words": [
                {"word": words[line.line_index][index], "index": index, "score": score}
                for index, score in line.hard_words.items()
            ],
            "groups": {name: labels[line.line_index] for name, labels in line_labels.items()},
        }
        for line in ranked
    ]
    texts = {"source.txt": source, "reference.txt": references[0]}
    texts |= {f"reference{n}.txt": lines for n, lines in enumerate(references[1:], 2)}
    files = {name: [text[x.line_index] for x in ranked] for name, text in texts.items() if text}
    files[LINES_FILENAME] = [json.dumps(record, ensure_ascii=False) for record in records]
    _replace_files(Path(out), files)
    return records


def _parse_category(argument: str) -> Category:
    dimension, _, label = argument.partition("=")
    if not (dimension and label):
        raise CheatcodeError(f"--category is {argument!r}, but must be DIMENSION=LABEL: pos=VERB.")
    return Category(dimension, label)


def _load_text(
    label: str, results: Results, ref: StrPath | None, src: StrPath | None
) -> tuple[list[str] | None, list[list[str]]]:
    """Return the source and the references, from the files if `ref` is provided."""
    if ref is None:
        if src is not None:
            raise CheatcodeError("--src needs --ref, against which its lines are checked.")
        if "text" not in results:
            raise CheatcodeError(
                f"{label} lacks the source and the untokenised reference (the key `text`), which "
                "earlier releases did not store. Pass the run's files as --ref and --src."
            )
        return results["text"]["source"], results["text"]["references"]
    inputs = read_test_set(Path(ref), Path(src) if src else None)
    lines, words = inputs.references[0], results["words"]["reference"]
    if len(lines) != len(words):
        raise CheatcodeError(
            f"--ref {ref} has {len(lines):,} lines, but {label} has {len(words):,}."
        )
    for line_number, (line, line_words) in enumerate(zip(lines, words, strict=True), 1):
        actual, expected = (_select_letters(text) for text in (line, "".join(line_words)))
        if actual != expected:
            raise CheatcodeError(f"--ref {ref}, line {line_number}: not the reference of {label}.")
    return inputs.source, inputs.references


def _select_letters(text: str) -> str:
    """Return what neither tokenisation, lower-casing nor punctuation normalisation changes."""
    return "".join(filter(str.isalnum, "".join(split_folded_words(text))))


def _replace_files(directory: Path, files: Mapping[str, list[str]]) -> None:
    if directory.exists() and not directory.is_dir():
        raise CheatcodeError(f"--out {directory} is a file. Pass a directory.")
    manifest_path = directory / MANIFEST_FILENAME
    with lock_directory(directory):
        previous_names = set()
        if manifest_path.exists():
            previous_names = set(manifest_path.read_text(encoding="utf-8").split())
        for name in files.keys() - previous_names:
            if (directory / name).exists():
                raise CheatcodeError(
                    f"--out {directory} contains {name}, which is not from an export. Pass another "
                    "directory."
                )
        write_lines(manifest_path, sorted(previous_names | files.keys()))
        for name, lines in files.items():
            write_lines(directory / name, lines)
        for path in list(directory.iterdir()):
            if path.name in previous_names - files.keys():
                path.unlink()
        write_lines(manifest_path, sorted(files))
