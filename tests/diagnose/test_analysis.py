"""Case, missing references, piped corpora and suspects, through `api.analyze`."""

import os
import threading

import pytest
import sacrebleu

from cheatcode_fairseq import api
from tests.diagnose.support import analyze_lines
from tests.support import write_lines

REFERENCE = [
    "Mr. Green of the U.S. met Angela Merkel in İzmir.",
    "Then Fleetwood Mac played in Paris for an hour.",
]
OUTPUT = [REFERENCE[0].replace("Merkel", "Merkle"), REFERENCE[1].replace("Fleetwood", "Yankees")]


def convert_to_lowercase(lines):
    return [line.replace("İ", "i").lower() for line in lines]


def test_lowercase_ignores_case_and_keeps_the_reference_tags(tmp_path):
    hyps = {"x": convert_to_lowercase(REFERENCE)}
    results = analyze_lines(tmp_path, REFERENCE, hyps, lowercase=True)
    assert results["settings"]["lowercase"] is True
    assert results["f1"]["all"]["words"]["x"]["f1"] == 1
    assert results["f1"]["entity"]["PERSON"]["x"]["matched"] >= 2
    assert results["names"] == []


def test_lowercase_gives_cased_and_lowercased_output_the_same_results(tmp_path):
    train = ["ANGELA MERKEL spoke.", "Angela Merkel met fleetwood mac."]
    cased, lowercased = (
        analyze_lines(tmp_path, REFERENCE, {"x": x}, train=train, lowercase=True, min_name_count=0)
        for x in (OUTPUT, convert_to_lowercase(OUTPUT))
    )
    assert (cased["f1"], cased["names"]) == (lowercased["f1"], lowercased["names"])
    for name, metric in (("bleu", sacrebleu.BLEU), ("chrf", sacrebleu.CHRF)):
        expected = metric(lowercase=True).corpus_score(OUTPUT, [REFERENCE]).score
        assert cased["systems"][0][name] == pytest.approx(expected)
    misses = {
        row["name"]: (row["train_count"], row["systems"]["x"]["misses"][0]["found"])
        for row in cased["names"]
    }
    assert misses == {"Angela Merkel": (2, "angela merkle"), "Fleetwood Mac": (1, "yankees mac")}


def test_empty_line_in_a_further_reference_is_a_missing_reference(tmp_path):
    first = ["The ferry was delayed for two hours near Helsinki today.", "Nobody complained."]
    second, output = ["", "There were no complaints."], ["The ferry was delayed", first[1]]
    results = analyze_lines(tmp_path, (first, second), {"x": output})
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        expected = metric.corpus_score(output, [first, [None, second[1]]]).score
        assert results["systems"][0][name] == pytest.approx(expected)
        assert results["settings"]["signatures"][name] == metric.get_signature().format()
    assert [name["name"] for name in results["names"]] == ["Helsinki"]


@pytest.mark.parametrize("cache", [True, False])
def test_piped_corpora_are_counted_completely(tmp_path, cache):
    corpus = ["Angela Merkel spoke for an hour."] * 3000
    ref, hyp = write_lines(tmp_path / "ref.en", REFERENCE), write_lines(tmp_path / "hyp", OUTPUT)

    def run_analysis(target, source):
        options = api.Options(cache=cache)
        return api.analyze(ref, {"x": hyp}, train_tgt=target, train_src=source, options=options)

    pipes = [tmp_path / "target", tmp_path / "source"]
    for pipe in pipes:
        os.mkfifo(pipe)
        threading.Thread(target=write_lines, args=(pipe, corpus), daemon=True).start()
    results, path = run_analysis(*pipes).results, write_lines(tmp_path / "corpus", corpus)
    assert results["settings"]["training_lines"] == 3000
    assert results == run_analysis(path, path).results


@pytest.mark.parametrize(("error_count", "expected_count"), [(1, 1), (4, 4), (5, 0), (39, 0)])
def test_suspects_need_a_top_rung_that_reproduces_most_lines(tmp_path, error_count, expected_count):
    reference = [f"On day {day} the two of us walked along the quiet river." for day in range(40)]
    baseline = [line.replace("walked", "ran") for line in reference]
    hyps = {"baseline": baseline, "iter5": baseline[:error_count] + reference[error_count:]}
    results = analyze_lines(tmp_path, reference, hyps, spacy_model="blank:en")
    assert len(results["suspects"]["lines"]) == expected_count
    assert any("ladder is too short" in note for note in results["notes"]) == (not expected_count)
