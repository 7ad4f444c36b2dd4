"""Writing a report's files to an output directory."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

from filelock import FileLock

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_lines, write_text
from cheatcode_fairseq.core.results import load_results
from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.diagnose.export import build_token_files, format_count_lines
from cheatcode_fairseq.report.charts import Chart
from cheatcode_fairseq.report.contents import Exhibit, build_contents
from cheatcode_fairseq.report.model_tables import build_long_probabilities_table
from cheatcode_fairseq.report.page import render_page
from cheatcode_fairseq.report.records import build_long_groups_table
from cheatcode_fairseq.report.table_files import render_csv, render_latex
from cheatcode_fairseq.report.tables import build_long_f1_table
from cheatcode_fairseq.report.views import build_slugs

PAGE_FILENAME, RESULTS_FILENAME = "report.html", "results.json"
SUBDIRECTORIES = ("figures", "tables", "compare-mt")
# Lists the files in SUBDIRECTORIES that a report wrote, so that the next one deletes only those.
MANIFEST_FILENAME = ".report-files"
# Distinct from the lock of `lock_directory`, which the caller may already hold.
REPORT_LOCK_FILENAME = ".report.lock"


def check_output_directory(output_directory: Path, is_comparison: bool = False) -> None:
    """Raise if a report would overwrite files that no report wrote, or a comparison a run."""
    if output_directory.exists() and not output_directory.is_dir():
        raise CheatcodeError(f"--out {output_directory} is a file. Pass a directory.")
    replaces_results = is_comparison and (output_directory / RESULTS_FILENAME).exists()
    if replaces_results and "comparison" not in load_results(output_directory):
        raise CheatcodeError(
            f"--out {output_directory} contains the results of a run, which the comparison would "
            "replace. Pass another directory."
        )
    # A writer creates the manifest first, so testing for it last needs no lock.
    filenames = (RESULTS_FILENAME, PAGE_FILENAME, *SUBDIRECTORIES)
    existing = [name for name in filenames if (output_directory / name).exists()]
    if not existing or (output_directory / MANIFEST_FILENAME).exists():
        return
    if RESULTS_FILENAME not in existing:
        raise CheatcodeError(
            f"--out {output_directory} contains {existing[0]}, which is not from a report. "
            "Pass another directory."
        )
    load_results(output_directory)


def write_report(analysis: Analysis, out: str | PathLike[str], compare_mt: bool = False) -> Path:
    """Write `report.html`, `results.json`, `tables/` and `figures/`.

    The files of an earlier report in `out` are replaced. Concurrent calls for one directory run
    one after the other, so it never holds a mixture of two reports.

    Args:
        analysis: The return value of `analyze` or `run_study`.
        out: The output directory, which is created if necessary.
        compare_mt: Whether to also write compare-mt's input files to `compare-mt/`.

    Returns:
        The path of `report.html`.

    Raises:
        CheatcodeError: If `out` is a file, or if the report would overwrite other files.
    """
    output_directory = Path(out)
    check_output_directory(output_directory, "comparison" in analysis.results)
    output_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(output_directory / REPORT_LOCK_FILENAME):
        _replace_report(analysis, output_directory, compare_mt)
    return output_directory / PAGE_FILENAME


def write_exhibits(exhibits: Iterable[Exhibit], out: str | PathLike[str]) -> list[Path]:
    """Write each figure as PDF to `figures/`, and each table as CSV and LaTeX to `tables/`.

    Args:
        exhibits: Figures and tables. A table with no rows is skipped.
        out: The output directory, which is created if necessary.

    Returns:
        The paths of the written files.
    """
    return list(_write_exhibit_files(exhibits, Path(out)))


def _replace_report(analysis: Analysis, output_directory: Path, compare_mt: bool) -> None:
    """The caller must hold the report lock."""
    manifest_path = output_directory / MANIFEST_FILENAME
    manifest_path.touch()
    previous_names = set(manifest_path.read_text(encoding="utf-8").split("\n"))
    current_names = []
    contents = build_contents(analysis.results)
    page = render_page(analysis, contents)
    # Appending as files are written lets the next report delete those of an interrupted one.
    with manifest_path.open("a", encoding="utf-8", newline="\n", buffering=1) as manifest:
        for path in chain(
            _write_exhibit_files(contents.list_exhibits(), output_directory),
            _write_long_tables(analysis, output_directory / "tables"),
            _write_compare_mt_files(analysis, output_directory / "compare-mt")
            if compare_mt
            else (),
        ):
            current_names.append(path.relative_to(output_directory).as_posix())
            print(current_names[-1], file=manifest)
    results_json = json.dumps(analysis.results, ensure_ascii=False, allow_nan=False)
    write_text(output_directory / RESULTS_FILENAME, results_json)
    write_text(output_directory / PAGE_FILENAME, page)
    stale_names = previous_names.difference(current_names)
    for subdirectory in SUBDIRECTORIES:
        for path in (output_directory / subdirectory).glob("*"):
            if f"{subdirectory}/{path.name}" in stale_names:
                path.unlink()
    write_lines(manifest_path, current_names)


def _write_exhibit_files(exhibits: Iterable[Exhibit], output_directory: Path) -> Iterator[Path]:
    for exhibit in exhibits:
        if isinstance(exhibit, Chart):
            exhibit.save(path := output_directory / "figures" / f"{exhibit.name}.pdf")
            yield path
        elif exhibit.rows:
            for extension, render_table in (("csv", render_csv), ("tex", render_latex)):
                path = output_directory / "tables" / f"{exhibit.name}.{extension}"
                write_text(path, render_table(exhibit))
                yield path


def _write_long_tables(analysis: Analysis, directory: Path) -> Iterator[Path]:
    for build_table in (
        build_long_f1_table,
        build_long_groups_table,
        build_long_probabilities_table,
    ):
        if (table := build_table(analysis.results)).rows:
            write_text(path := directory / f"{table.name}.csv", render_csv(table))
            yield path


def _write_compare_mt_files(analysis: Analysis, directory: Path) -> Iterator[Path]:
    reference_names = ["ref", *(f"ref{i + 2}" for i in range(len(analysis.references) - 1))]
    slugs = build_slugs([*reference_names, *analysis.matches.first])
    outputs = ([match.output for match in matches] for matches in analysis.matches.first.values())
    for slug, sentences in zip(slugs, [*analysis.references, *outputs], strict=True):
        for extension, lines in build_token_files(sentences):
            write_lines(path := directory / f"{slug}.{extension}", lines)
            yield path
    if analysis.word_counts is not None:
        write_lines(path := directory / "train.counts", format_count_lines(analysis.word_counts))
        yield path
