"""The documentation's links resolve, and its generated and listed parts match the code."""

import re
import runpy
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from cheatcode_fairseq import api
from tests.support import ROOT, write_lines

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]


@cache
def parse_page(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings in `path`."""
    tokens, counts, anchors = parse_page(path), Counter(), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
            counts[slug] += 1
    return anchors


def find_broken_links(path):
    children = (child for token in parse_page(path) for child in token.children or ())
    for link in filter(None, (c.attrGet("href") or c.attrGet("src") for c in children)):
        url = urlsplit(link)
        target = path.parent / unquote(url.path) if url.path else path
        if not url.scheme and not (
            target.exists() and (not url.fragment or unquote(url.fragment) in list_anchors(target))
        ):
            yield link


def test_link_check_finds_missing_files_and_anchors(tmp_path):
    write_lines(tmp_path / "other.md", ["# Slurm: `[cluster]`", "```sh", "# comment", "```"])
    valid_links = ["#a", "#a-1", "other.md#slurm-cluster", "https://example.org/#b"]
    broken_links = ["#a-2", "missing.md", "other.md#comment"]
    lines = ["# A", "# A", *(f"[text]({link})" for link in valid_links + broken_links)]
    assert list(find_broken_links(write_lines(tmp_path / "page.md", lines))) == broken_links


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(path):
    assert list(find_broken_links(path)) == []


def test_api_reference_is_current():
    expected = runpy.run_path(str(DOCS / "generate_api.py"))["render_reference"]()
    assert all(f"### `{name}`" in expected for name in api.__all__)
    assert (DOCS / "api.md").read_text(encoding="utf-8") == expected, "Run `make docs`."


def test_every_study_setting_is_documented():
    text = "".join(
        (DOCS / name).read_text(encoding="utf-8") for name in ("study.md", "clusters.md")
    )
    config = api.load_config("small")
    keys = [key for name, value in config for key in getattr(type(value), "model_fields", [name])]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}`", text)] == []
