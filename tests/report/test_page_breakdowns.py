"""Groups, terms, differences and comparisons in the page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from cheatcode_fairseq import api
from tests.report.test_page import get_line_numbers

pytestmark = pytest.mark.slow

LABEL, TERM = "<img src=x onerror=alert(1)>", "=Netz"
SOURCE = [f"das {TERM} ist gut", f"ein {TERM} ist alt", "der Raum hat 9 m²", "es regnet"]
REFERENCE = ["the network is good", "a network is old", "the room has 9 m²", "it rains"]
OUTPUTS = {
    "a": ["the network is fine", "a net is old", "the room has 9 m2", "it pours"],
    "b": ["the network is good", "a network is old", "a room has 9 m2", "it rains"],
}


@pytest.fixture(scope="module")
def analysis():
    options = api.Options(
        spacy_model="blank:en",
        skip_input_checks=True,
        groups={"domain": [LABEL, "news", "news", LABEL]},
        terms={"it": {TERM: "network"}},
    )
    round_trip = [line.replace("²", "2") for line in REFERENCE]
    return api.analyze(REFERENCE, OUTPUTS, src=SOURCE, round_trip=round_trip, options=options)


@pytest.fixture(scope="module")
def report(analysis, tmp_path_factory):
    return api.write_report(analysis, tmp_path_factory.mktemp("report")).parent


def click_cell(page, table_name, text):
    page.locator(f"#table-{table_name}").get_by_text(text, exact=True).first.click()


def test_group_opens_its_lines_and_is_kept_in_the_url(open_report, report):
    page = open_report(report)
    click_cell(page, "group-scores-domain", LABEL)
    assert get_line_numbers(page) == [1, 4]
    page.select_option("[name=subset]", "domain:news")
    page.wait_for_url("**/*subset=domain:news*")
    copy = open_report(report, "#" + page.url.partition("#")[2])
    assert get_line_numbers(copy) == [2]
    expect(copy.locator("#status")).to_contain_text("in “domain: news”")


def test_missed_term_opens_its_lines_with_the_misses_first(open_report, report):
    page = open_report(report)
    click_cell(page, "missed-terminology-it", TERM)
    assert get_line_numbers(page) == [2, 1]
    expect(page.locator(".name-miss")).to_have_text("a misses “network” in this line.")
    assert f"'{TERM}" in (report / "tables" / "missed-terminology-it.csv").read_text("utf-8")


def test_ngram_opens_the_lines_that_differ_side_by_side(open_report, report):
    page = open_report(report)
    click_cell(page, "ngrams-b", "a network is old")
    assert get_line_numbers(page) == [2]
    marked = page.locator(".side-by-side .search-match")
    expect(marked).to_have_text(["a", "network", "is", "old"])


def test_word_lost_in_the_round_trip_is_marked(open_report, report):
    page = open_report(report, "#sentences?line=3")
    expect(page.locator("#lines .excluded")).to_have_text("m²")


def test_comparison_links_a_change_to_both_outputs(open_report, analysis, tmp_path):
    comparison = api.compare(analysis, analysis, old_system="b", new_system="a")
    page = open_report(api.write_report(comparison, tmp_path).parent, "#table-changes-groups")
    expect(page.locator("h1")).to_contain_text("No regression")
    click_cell(page, "changes-groups", f"domain {LABEL}")
    assert get_line_numbers(page) == [1, 4]
    expect(page.locator(".side-by-side b").first).to_have_text("new a")
