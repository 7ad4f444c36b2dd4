"""Writes an experiment's report: its tables, and its sentences shaded by attribution."""

import json
import math
import re
from pathlib import Path

from cheatcode_fairseq.core.files import write_text
from cheatcode_fairseq.report.page import MAX_ROWS, load_template
from cheatcode_fairseq.report.write import PAGE_FILENAME, RESULTS_FILENAME, write_exhibits
from cheatcode_fairseq.translationese.findings import summary
from cheatcode_fairseq.translationese.result_types import TranslationeseResults
from cheatcode_fairseq.translationese.tables import all_tables

MAX_PAGE_SENTENCES = 400  # per view; results.json has all of them
TABLE_FILENAME_PATTERN = re.compile(r"(table-[1-7]|selection|controls|convergence)\.(csv|tex)")


def write_report(results: TranslationeseResults, output_directory: Path) -> None:
    tables = all_tables(results)
    written_paths = write_exhibits(tables, output_directory)
    # Remove the tables of classifiers that an earlier run had and this run does not.
    for path in (output_directory / "tables").glob("*"):
        if path not in written_paths and TABLE_FILENAME_PATTERN.fullmatch(path.name):
            path.unlink()
    write_text(
        output_directory / RESULTS_FILENAME,
        json.dumps(results, ensure_ascii=False, allow_nan=False),
    )
    sentences_by_view = {
        name: view["sentences"][:: math.ceil(len(view["sentences"]) / MAX_PAGE_SENTENCES)]
        for name, view in results["views"].items()
    }
    page = load_template("translationese.html").render(
        results=results,
        summary=list(summary(results)),
        tables=tables,
        sentences_by_view=sentences_by_view,
        max_rows=MAX_ROWS,
    )
    write_text(output_directory / PAGE_FILENAME, page)
