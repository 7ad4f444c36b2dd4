"""The tables, the summary and the page, from stored format 1 results."""

import pytest

from cheatcode_fairseq.translationese import api
from cheatcode_fairseq.translationese.page import write_report
from tests.support import STORED


@pytest.fixture
def stored_results():
    return api.load_results(STORED / "translationese.json")


def get_text_summary(results):
    return dict(api.summary(results))["text"]


def test_stored_results_produce_all_tables(stored_results):
    assert len(api.all_tables(stored_results)) == 9


def test_page_escapes_user_text(stored_results, tmp_path):
    stored_results["views"]["text"]["sentences"][0]["words"][0] = "<img src=x onerror=alert(1)>"
    write_report(stored_results, tmp_path)
    assert "&lt;img src=x" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_summary_omits_delta_if_attributions_have_not_converged(stored_results):
    assert "Entities weigh" in get_text_summary(stored_results)
    stored_results["views"]["text"]["convergence"]["median_error"] = 9
    assert "have not converged" in get_text_summary(stored_results)
    assert "Entities weigh" not in get_text_summary(stored_results)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [({"low": 49}, "may be chance"), ({"low": 5, "high": 20}, "list ORIGINAL first")],
)
def test_summary_flags_accuracy_at_or_below_chance(stored_results, interval, expected):
    assert "chance" not in get_text_summary(stored_results)
    stored_results["accuracy"][0].update(interval)
    assert expected in get_text_summary(stored_results)


@pytest.mark.parametrize(("machine_accuracy", "is_reported"), [(63.0, True), (88.0, False)])
def test_summary_reports_shift_from_validation_data(stored_results, machine_accuracy, is_reported):
    stored_results["accuracy"][0].update(sentences=3000, original=95.0, machine=machine_accuracy)
    selected = {"original": 92.0, "machine": 92.0}
    stored_results["selections"] = [{"classifier": "text", "sentences": 1000, "selected": selected}]
    assert ("Pass a --valid set" in get_text_summary(stored_results)) == is_reported
