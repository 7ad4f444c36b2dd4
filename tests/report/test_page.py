"""The page, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from cheatcode_fairseq import api
from tests.report.conftest import SPECIAL_TEXTS

pytestmark = pytest.mark.slow

IS_UNOBSCURED = """(element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const corners = [[left + 2, top + 2], [right - 2, bottom - 2]];
    return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""


def get_line_numbers(page):
    return page.locator("#lines li").evaluate_all("(items) => items.map((item) => item.value)")


def get_verb_cell(page, table_name, column_index):
    row = page.locator(f"#table-{table_name} tr", has_text="VERB: verbs")
    return row.locator("td").nth(column_index)


def test_first_screen_shows_the_findings_and_the_figure(open_report, synthetic_report):
    page = open_report(synthetic_report)
    expect(page.locator("h1")).to_contain_text("verbs")
    expect(page.locator("#figure-hardest")).to_be_in_viewport(ratio=1)
    expect(page.locator(".overview dl")).to_be_in_viewport(ratio=1)


def test_finding_links_show_their_tables_whichever_tab_is_selected(open_report, synthetic_report):
    page = open_report(synthetic_report, "#findings?tab.categories=fixed+codes&tab.names=rare")
    expected_tables = {
        "Hardness": "hardness",
        "Examples": "hard-words",
        "Frequency": "hardness",
        "Persistence": "hardness",
        "Agreement": "agreement",
        "Paraphrase": "difference-kinds",
        "Defects": "defects",
        "By length": "group-hardness-length",
        "Before cheating": "first-rung",
        "Names": "names",
        "Suspect lines": "suspects",
    }
    assert set(page.locator("#findings dt").all_inner_texts()) == {*expected_tables, "Next"}
    for title, table_name in expected_tables.items():
        page.locator("#findings dt").get_by_role("link", name=title, exact=True).click()
        heading = page.locator(f"#table-{table_name} h3")
        expect(heading).to_be_in_viewport(ratio=1)
        assert heading.evaluate(IS_UNOBSCURED)


def test_hard_word_opens_its_lines_and_shows_its_score(open_report, synthetic_report):
    page = open_report(synthetic_report, "#table-hard-words")
    cells = page.locator("#table-hard-words tbody tr").first.locator("td")
    word, _, _, count = cells.all_inner_texts()
    cells.first.click()
    expect(page.locator("#status")).to_contain_text(f"with “{word}”")
    marked_words = page.locator("#lines .search-match[title*='hardness: 0.']")
    expect(marked_words).to_have_text([word] * int(count))


def test_cell_opens_exactly_the_errors_that_it_counts(open_report, synthetic_report):
    page = open_report(synthetic_report)
    scores = api.load_results(synthetic_report)["f1"]["pos"]["VERB"]["cc1f"]
    get_verb_cell(page, "pos-fixed-codes", 3).click()
    expect(page.locator("[name=system]")).to_have_value("cc1f")
    while page.locator("#more").is_visible():
        page.click("#more")
    expect(page.locator("#lines .missed")).to_have_count(scores["ref"] - scores["matched"])
    expect(page.locator("#lines .unmatched")).to_have_count(scores["hyp"] - scores["matched"])


def test_curve_point_opens_its_rung_and_category(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.locator("#categories").get_by_label("fine-tuning", exact=True).check()
    curve = page.locator("#figure-pos-fine-tuning").get_by_label("Sentences for verbs")
    curve.locator("use").nth(2).click(force=True)
    expect(page.locator("[name=system]")).to_have_value("iter20")
    expect(page.locator("[name=category]")).to_have_value("pos:VERB")


def test_slider_corrects_words_in_the_same_lines(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.select_option("[name=group]", "fine-tuning")
    line_numbers, missed_counts = get_line_numbers(page), [page.locator("#lines .missed").count()]
    for _ in range(3):
        page.press("[name=rung]", "ArrowRight")
        missed_counts.append(page.locator("#lines .missed").count())
    assert missed_counts[0] > missed_counts[1] > missed_counts[2] > missed_counts[3]
    assert page.locator("#lines .corrected").count() == missed_counts[0] - missed_counts[3]
    assert get_line_numbers(page) == line_numbers
    page.click("#rerank")
    assert get_line_numbers(page) == [7]


def test_url_reproduces_the_view_in_a_new_tab(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.locator("#hardness").get_by_label("fine-tuning", exact=True).check()
    page.locator("#table-scores th").nth(1).click()
    page.fill("#table-scores input", "cc")
    page.select_option("[name=group]", "fine-tuning")
    page.select_option("[name=category]", "pos:VERB")
    page.select_option("[name=compare]", "cc8f")
    page.press("[name=rung]", "End")
    expect(page).to_have_url(re.compile("#sentences.*iter100"))
    new_page = open_report(synthetic_report, "#" + page.url.partition("#")[2])
    assert new_page.inner_text("main") == page.inner_text("main")
    expect(new_page.locator("#sentences h2")).to_be_in_viewport()
    expect(new_page.locator("[name=system]")).to_have_value("iter100")
    expect(new_page.locator("#table-hardness-fine-tuning")).to_be_visible()


def test_invalid_url_parameters_give_the_defaults(open_report, synthetic_report):
    fragment = "#%E0%A4?system=x&group=x&category=x&name=__proto__&line=x&sort.scores=99&limit=-1"
    page = open_report(synthetic_report, fragment)
    assert page.inner_text("main") == open_report(synthetic_report).inner_text("main")


def test_back_restores_the_scroll_position_and_focus(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.locator("#categories").get_by_label("fine-tuning", exact=True).check()
    cell = get_verb_cell(page, "pos-fine-tuning", 3)
    cell.scroll_into_view_if_needed()
    expected_bounds = cell.bounding_box()
    cell.click()
    expect(page.locator("#sentences h2")).to_be_in_viewport()
    page.go_back()
    expect(cell).to_be_focused()
    assert cell.bounding_box() == expected_bounds
    page.go_forward()
    expect(page.locator("#sentences h2")).to_be_in_viewport()
    expect(page.locator("[name=system]")).to_have_value("iter10")


def test_alt_left_on_the_slider_goes_back(open_report, synthetic_report):
    page = open_report(synthetic_report)
    cell = get_verb_cell(page, "pos-fixed-codes", 3)
    cell.click()
    expect(page.locator("[name=rung]")).to_be_focused()
    page.keyboard.press("Alt+ArrowLeft")
    expect(cell).to_be_focused()
    page.go_forward()
    expect(page.locator("[name=system]")).to_have_value("cc1f")


def test_tables_sort_filter_and_open_by_keyboard(open_report, synthetic_report):
    page = open_report(synthetic_report)
    table = page.locator("#table-scores")
    table.locator("th").first.focus()
    for key in ("ArrowRight", "Enter", "Enter"):
        page.keyboard.press(key)
    bleu = [float(text) for text in table.locator("td:nth-child(2)").all_inner_texts()]
    assert bleu == sorted(bleu, reverse=True)
    table.locator("input").fill("absent")
    expect(table.get_by_role("status")).to_have_text("No row matches “absent”.")
    table.locator("input").fill("cc8")
    expect(table.locator("tbody tr:visible")).to_have_count(1)
    table.locator("th").first.focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("[name=system]")).to_have_value("cc8f")


def test_focused_cell_is_never_under_a_sticky_header(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.set_viewport_size({"width": 480, "height": 400})
    page.add_style_tag(content=".scroll { max-height: 12rem }")
    page.locator("#table-hardness th").first.focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowUp", "ArrowLeft"):
        for _ in range(8):
            page.keyboard.press(key)
            assert page.locator(":focus").evaluate(IS_UNOBSCURED), key


def test_search_ignores_accents_and_earlier_filters(open_report, two_system_report):
    page = open_report(two_system_report)
    page.locator("#table-names td", has_text="Fleetwood Mac").first.click()
    for query, expected_lines in {"Coruna": [2], "LODZ": [4], "horten": [3], "4": [4]}.items():
        page.fill("[name=search]", query)
        assert get_line_numbers(page) == expected_lines
    page.fill("[name=search]", "coruna")
    assert set(page.locator("#lines .search-match").all_inner_texts()) == {"Coruña"}
    page.check("[name=errors]")
    expect(page.locator("#status")).to_have_text(
        "No lines matching “coruna” with errors. The filters hide 1 matching line."
    )
    page.click("#clear-filters")
    assert get_line_numbers(page) == [2]


def test_name_lists_the_lines_that_miss_it_first(open_report, two_system_report):
    page = open_report(two_system_report)
    page.locator("#table-names td", has_text="Fleetwood Mac").first.click()
    assert get_line_numbers(page) == [3, 1]
    expect(page.locator("#lines .name-miss")).to_have_count(1)


def test_two_systems_are_side_by_side_with_differences_marked(open_report, two_system_report):
    page = open_report(two_system_report, "#sentences?system=old&line=1")
    page.select_option("[name=compare]", "new")
    left, right = page.locator("#lines .side-by-side p").all()
    assert left.locator(".different").all_inner_texts() == ["gave", "lengthy"]
    assert right.locator(".different").all_inner_texts() == ["played", "long"]
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


def test_suspect_opens_its_line(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.locator("#table-suspects td").first.click()
    assert get_line_numbers(page) == [7]


def test_terms_are_defined_at_their_first_occurrence(open_report, synthetic_report):
    page = open_report(synthetic_report)
    terms = [term.lower() for term in page.locator("#findings .term").all_inner_texts()]
    assert {"rungs", "ladder", "cheat code", "bleu", "word f1", "spearman's ρ"} <= set(terms)
    assert len(terms) == len(set(terms))
    for term, definition in {"BLEU": "n-gram overlap", "ladder": "sequence of rungs"}.items():
        page.locator("#findings").get_by_role("button", name=term, exact=True).click()
        expect(page.locator("#definition")).to_be_in_viewport(ratio=1)
        expect(page.locator("#definition")).to_contain_text(definition)
    assert "Fleetwood Mac name is one that" in page.inner_text("#names")
    assert "Fleetwood" not in page.inner_text("nav")


def test_page_fits_a_phone_without_horizontal_scrolling(open_report, synthetic_report):
    page = open_report(synthetic_report, "#sentences?compare=cc8f")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_user_text_is_not_interpreted_as_markup(open_report, special_text_report):
    page = open_report(special_text_report)
    assert page.locator("#table-scores td:first-child").all_inner_texts() == SPECIAL_TEXTS
    sentences = page.inner_text("#lines")
    assert all(f"{text} sagte Angela Merkel." in sentences for text in SPECIAL_TEXTS)
    assert "</script> said Angela <unk>." in sentences
    assert "50% & $" in page.locator("#figure-methods text").all_text_contents()
    page.locator("#table-scores td", has_text=SPECIAL_TEXTS[3]).click()
    page.reload()
    expect(page.locator("[name=system]")).to_have_value(SPECIAL_TEXTS[3])
    expect(page.locator("img")).to_have_count(0)
