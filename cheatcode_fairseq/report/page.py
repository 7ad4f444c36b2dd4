"""Rendering of `report.html`, a single file that works offline."""

import json
from dataclasses import asdict

import jinja2

from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.diagnose.categories import format_category_id
from cheatcode_fairseq.report.charts import Chart
from cheatcode_fairseq.report.contents import Contents
from cheatcode_fairseq.report.findings import findings, list_headline_sentences
from cheatcode_fairseq.report.glossary import GLOSSARY
from cheatcode_fairseq.report.group_tables import build_group_slugs
from cheatcode_fairseq.report.labels import format_category_title, format_count
from cheatcode_fairseq.report.sentence_data import encode_sentence_data
from cheatcode_fairseq.report.tables import Table
from cheatcode_fairseq.report.views import format_subset_id, groups, list_labels

MAIN_SECTIONS = ("hardness", "paraphrase", "methods")  # whose findings are beside the figure
MAX_ROWS = 2000  # per table in the page; the CSV file is complete


def load_template(name: str) -> jinja2.Template:
    """Load `templates/<name>` with autoescaping and the report's filters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["chart"] = lambda exhibit: isinstance(exhibit, Chart)
    environment.filters["compact_json"] = lambda value: json.dumps(value, separators=(",", ":"))
    environment.filters["format_count"] = format_count
    return environment.get_template(name)


def render_page(analysis: Analysis, contents: Contents) -> str:
    """Return the HTML of the report."""
    results = analysis.results
    reference_labels = {dimension: list_labels(results, dimension) for dimension in results["f1"]}
    page_data = {
        "systems": [{"name": s["name"], "bleu": s["bleu"]} for s in results["systems"]],
        "groups": [asdict(group) for group in groups(results)],
        "subsets": [
            {"id": format_subset_id(name, label), "title": f"{name}: {label}"}
            for name in build_group_slugs(results)
            for label in results["groups"][name]
        ],
        "categories": [
            {
                "id": format_category_id(category),
                "title": format_category_title(*category),
                "isTotal": category.dimension == "all",
                "inReference": category.label in reference_labels[category.dimension],
            }
            for category in analysis.categories.all
        ],
    }
    statements = findings(results)
    main_findings = [x for x in statements if x.section in MAIN_SECTIONS or not contents.overview]
    return load_template("report.html").render(
        results=results,
        headline_sentences=list_headline_sentences(results),
        main_findings=main_findings,
        further_findings=[x for x in statements if x not in main_findings],
        contents=contents,
        table_names={e.name for e in contents.list_exhibits() if isinstance(e, Table)},
        glossary=GLOSSARY,
        page_data=page_data,
        sentence_data=encode_sentence_data(analysis),
        max_rows=MAX_ROWS,
    )
