"""Kinds of difference, defects, and what several references show."""

import runpy

import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.diagnose.defects import DefectFinder
from cheatcode_fairseq.diagnose.difference_kinds import DIFFERENCE_KINDS, classify_differences
from cheatcode_fairseq.diagnose.names.spelling import load_stemmer
from tests.diagnose.support import analyze_lines, build_sentence, generate_lines
from tests.diagnose.support import corrupt_lines as replace_words
from tests.support import ROOT, write_lines

BLANK = {"spacy_model": "blank:en"}
LINES = generate_lines(200)


def paraphrase_lines(rate, seed):
    """Return a synthetic translation, in which each translator has other synonyms."""
    return [
        " ".join(
            f"{word}{seed}" if other == "xxx" else word for word, other in zip(*pair, strict=True)
        )
        for pair in zip(
            map(str.split, LINES), map(str.split, replace_words(LINES, rate, seed)), strict=True
        )
    ]


@pytest.mark.parametrize(
    ("reference", "output", "expected"),
    [
        ("she left early today", "today she left early", {"today": "moved"}),
        ("he walked home", "he walks home", {"walked": "different_form"}),
        ("Police came", "police came", {"Police": "different_form"}),
        ("a big house", "a large house", {"big": "different_word"}),
        ("cats like cats", "cats like", {"cats": "different_word"}),
        ("it rains", "", {"it": "different_word", "rains": "different_word"}),
    ],
)
def test_each_reference_word_has_one_kind(reference, output, expected):
    kinds = classify_differences(*map(build_sentence, (reference, output)), load_stemmer("en"))
    words = zip(reference.split(), kinds, strict=True)
    assert {word: DIFFERENCE_KINDS[kind] for word, kind in words if kind} == expected


def test_article_of_the_same_noun_is_a_different_form(tmp_path):
    reference, output = ["I ate an orange and the pear."], ["I ate a oranges and a pear."]
    rows = analyze_lines(tmp_path, reference, {"a": output})["paraphrase"]["categories"]
    (determiners,) = [row for row in rows if row["label"] == "DET"]
    assert (determiners["different_form"], determiners["different_word"]) == (0.5, 0.5)


def test_same_and_moved_words_are_the_matched_ones(tmp_path):
    output = [" ".join(reversed(line.split())) for line in paraphrase_lines(0.3, 1)]
    results = analyze_lines(tmp_path, LINES, {"a": output}, **BLANK)
    row = results["paraphrase"]["all_words"]
    assert sum(row[kind] for kind in DIFFERENCE_KINDS) == pytest.approx(1)
    assert row["same"] + row["moved"] == pytest.approx(results["f1"]["all"]["words"]["a"]["recall"])
    (finding,) = [f for f in api.findings(results) if f.title == "Paraphrase"]
    assert "A different word may be a fair paraphrase" in finding.text


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ("Anna bought a gelbe bicycle in Bonn", "untranslated"),
        ("Anna bought a yellow a yellow bicycle in Bonn", "repetition"),
        ("Anna bought", "truncation"),
    ],
)
def test_defect_is_an_excess_only_if_the_reference_lacks_it(output, kind):
    source, clean = ["Anna kaufte in Bonn das gelbe Rad"] * 20, "Anna got a yellow bike in Bonn"
    defects = DefectFinder([clean] * 20, source).find_defects([output] * 10 + [clean] * 10)
    assert [name for name, defect in defects.items() if defect["lines"]] == [kind, "any"]
    assert defects[kind] == {"lines": [*range(1, 11)], "reference_lines": 0, "is_excess": True}
    finder = DefectFinder([clean] * 10 + [output] * 10, source)
    defect = finder.find_defects([output] * 10 + [clean] * 10)[kind]
    assert (defect["reference_lines"], defect["is_excess"]) == (10, False)


def test_one_reference_gives_a_paraphrase_and_a_defective_output_different_headlines(tmp_path):
    fair = paraphrase_lines(0.3, 1)
    looping = [f"{line} so so" if index % 10 == 0 else line for index, line in enumerate(fair)]
    fair_headline, looping_headline = (
        api.headline(analyze_lines(tmp_path, LINES, {"a": output}, **BLANK))
        for output in (fair, looping)
    )
    assert fair_headline.startswith("The differences may be paraphrase.")
    assert looping_headline.startswith("The output has defects: repetition.")


def test_rare_defects_are_tested_together(tmp_path):
    fair = paraphrase_lines(0.3, 1)
    output = [*(f"{line} so so" for line in fair[:4]), *(line[:9] for line in fair[4:8]), *fair[8:]]
    results = analyze_lines(tmp_path, LINES, {"a": output}, **BLANK)
    defects = results["paraphrase"]["systems"]["a"]["defects"]
    assert [kind for kind, defect in defects.items() if defect["is_excess"]] == ["any"]
    assert api.headline(results).startswith("The output has defects: repetition and truncation.")
    (finding,) = [f for f in api.findings(results) if f.title == "Defects"]
    assert finding.text.startswith("In 8 lines of a, against 0 of the reference, including rep")


def test_several_references_separate_a_translator_from_a_weak_model(tmp_path):
    references = (paraphrase_lines(0.2, 1), paraphrase_lines(0.2, 2))
    outputs = {"human": paraphrase_lines(0.2, 3), "weak": paraphrase_lines(0.4, 4)}
    results = analyze_lines(tmp_path, references, outputs, **BLANK)
    human, weak = (results["paraphrase"]["systems"][name]["humans"] for name in outputs)
    assert (human["verdict"], weak["verdict"]) == ("within", "beyond")
    assert results["paraphrase"]["all_words"]["human_miss_rate"] == pytest.approx(0.36, abs=0.02)
    assert weak["ratio"] == pytest.approx(0.52 / 0.36, abs=0.1)
    assert api.headline(results).startswith("1 of 2 outputs is further from the references")
    alone = analyze_lines(tmp_path, references, {"human": outputs["human"]}, **BLANK)
    assert api.headline(alone).startswith("The output is about as close to the references")
    looping = [f"{line} so so" for line in outputs["weak"]]
    alone = analyze_lines(tmp_path, references, {"weak": looping}, **BLANK)
    assert "than they are from each other, and has defects: repetition." in api.headline(alone)


def test_headline_counts_consensus_words(tmp_path):
    # The output always misses "free", as the second reference does, and sometimes "fixed".
    reference, output = (
        ["free fixed one two three"] * 60,
        ["one two three", "fixed one two three"] * 30,
    )
    options = {"terms": {word: [word] for word in ("free", "fixed")}, **BLANK}
    single = analyze_lines(tmp_path, reference, {"a": output}, **options)
    assert "The output differs most from the reference in “free” terms" in api.headline(single)
    assert "hard" not in api.headline(single).lower()
    references = (reference, ["loose fixed one two three"] * 60)
    results = analyze_lines(tmp_path, references, {"a": output}, **options)
    assert "differs most from the references' consensus in “fixed” terms." in api.headline(results)
    assert results["words"]["consensus"][0] == [False, True, True, True, True]
    rows = {row["label"]: row for row in results["paraphrase"]["categories"]}
    rates = {label: (row["human_miss_rate"], row["miss_rate"]) for label, row in rows.items()}
    assert rates == {"free": (1, 1), "fixed": (0, 0.5)}
    records = api.export_challenge_set(results, tmp_path / "export", top=60)
    assert {word["word"] for record in records for word in record["words"]} == {"fixed"}


def test_empty_line_of_a_further_reference_is_no_disagreement(tmp_path):
    references = (["a b", "c d"], ["a x", ""])
    results = analyze_lines(tmp_path, references, {"s": ["a b", "y z"]}, **BLANK)
    assert results["words"]["consensus"] == [[True, False], [True, True]]
    row = results["paraphrase"]["all_words"]
    assert (row["human_miss_rate"], row["miss_rate"]) == (0.5, 0.25)
    assert results["paraphrase"]["systems"]["s"]["humans"]["verdict"] == "inconclusive"


@pytest.mark.parametrize("second", [LINES[:20], paraphrase_lines(1, 2)[:20]])
def test_references_that_share_everything_or_nothing_give_a_report(tmp_path, second):
    options = api.Options(skip_input_checks=True, terms={"x": LINES[0].split()}, **BLANK)
    outputs = {"baseline": paraphrase_lines(0.5, 1)[:20], "iter1": LINES[:20]}
    analysis = api.analyze([LINES[:20], second], outputs, options=options)
    assert "nan" not in " ".join(finding.text for finding in api.findings(analysis.results))
    assert api.write_report(analysis, tmp_path).exists()


def test_verdicts_script_analyses_each_reference_as_a_system(tmp_path, monkeypatch, capsys):
    names = {"a.en": 0.2, "b.en": 0.2, "c.en": 0.2, "weak.en": 0.5, "strong/x.en": 0.05}
    *references, weak, strong = (
        write_lines(tmp_path / name, paraphrase_lines(rate, seed))
        for seed, (name, rate) in enumerate(names.items())
    )
    source = write_lines(tmp_path / "source.de", [line.upper() for line in LINES])
    arguments = [source, *references, "--weak", weak, "--strong", strong.parent, "--half", "first"]
    monkeypatch.setattr("sys.argv", ["", *map(str, arguments)])
    runpy.run_path(str(ROOT / "analysis" / "human_verdicts.py"), run_name="__main__")
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    ((_, human, weak_model, strong_systems),) = [row for row in rows if row[0] == "| a.en, b.en"]
    assert human.startswith("c.en: within")
    assert weak_model.startswith("beyond")
    assert strong_systems.startswith("1 within")
