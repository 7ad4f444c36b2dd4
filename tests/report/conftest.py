import shutil

import pytest
from playwright.sync_api import sync_playwright

from cheatcode_fairseq import api
from tests.support import write_lines, write_synthetic_ladders

SPECIAL_TEXTS = [
    "<unk>",
    "</script>",
    "=1+1",
    "50% & $",
    "<img src=x onerror=alert(1)>",
    "[a]_{b}^\\c$x$",
]


@pytest.fixture(scope="session")
def synthetic_analysis(tmp_path_factory):
    reference, source, outputs = write_synthetic_ladders(tmp_path_factory.mktemp("synthetic"))
    options = api.Options(min_name_count=1)
    return api.analyze(reference, outputs, src=source, train_tgt=reference, options=options)


@pytest.fixture(scope="session")
def synthetic_report(synthetic_analysis, tmp_path_factory):
    return api.write_report(synthetic_analysis, tmp_path_factory.mktemp("report")).parent


@pytest.fixture(scope="session")
def special_text_report(tmp_path_factory):
    """A report with markup, formulas and LaTeX in its system names, ladder names and lines."""
    directory = tmp_path_factory.mktemp("special")
    reference = write_lines(
        directory / "ref.en", [f"{text} said Angela Merkel." for text in SPECIAL_TEXTS]
    )
    output = write_lines(
        directory / "hyp.en", [f"{text} said Angela <unk>." for text in SPECIAL_TEXTS]
    )
    source = write_lines(
        directory / "src.de", [f"{text} sagte Angela Merkel." for text in SPECIAL_TEXTS]
    )
    ladders = {SPECIAL_TEXTS[1]: SPECIAL_TEXTS[:3], SPECIAL_TEXTS[3]: SPECIAL_TEXTS[3:]}
    outputs = dict.fromkeys(SPECIAL_TEXTS, output)
    analysis = api.analyze(reference, outputs, src=source, ladders=ladders)
    return api.write_report(analysis, directory / "out", compare_mt=True).parent


@pytest.fixture(scope="session")
def two_system_analysis(tmp_path_factory):
    """Only line 3 misses "Fleetwood Mac", and line 1, which has that name, has more errors."""
    directory = tmp_path_factory.mktemp("two-systems")
    texts = {
        "src.de": [
            "Gestern spielte Fleetwood Mac ein langes Konzert.",
            "Der Zug nach A Coruña ist spät.",
            "Wir hörten Fleetwood Mac im Radio.",
            "Sie wohnt in Łódź.",
        ],
        "ref.en": [
            "Yesterday evening Fleetwood Mac played a long concert.",
            "The train to A Coruña is late.",
            "We heard Fleetwood Mac on the radio.",
            "She lives in Łódź.",
        ],
        "old.en": [
            "Last night Fleetwood Mac gave one lengthy show.",
            "The train to A Coruña is late.",
            "We heard Yankees Mac on the radio.",
            "She lives in Łódź.",
        ],
        "new.en": [
            "Last night Fleetwood Mac played one long show.",
            "The train to A Coruña is late.",
            "We heard Fleetwood Mac on the radio.",
            "She lives in Łódź.",
        ],
    }
    source, reference, old, new = (write_lines(directory / n, lines) for n, lines in texts.items())
    return api.analyze(reference, {"old": old, "new": new}, src=source)


@pytest.fixture(scope="session")
def two_system_report(two_system_analysis, tmp_path_factory):
    return api.write_report(two_system_analysis, tmp_path_factory.mktemp("report")).parent


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=["--disable-quic"])


@pytest.fixture
def open_report(browser):
    """Open a report offline in a new tab. A script error, dialog or other request is a failure."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True)
    errors = []
    context.on("weberror", lambda event: errors.append(event.error))
    context.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("request", lambda r: r.url.endswith("report.html") or errors.append(r.url))

    def open_page(directory, fragment=""):
        page = context.new_page()
        page.goto((directory / "report.html").as_uri() + fragment)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    context.close()
    assert errors == []
