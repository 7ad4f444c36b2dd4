"""The system test: the demo learns, and finds the difficulties of its synthetic corpus."""

import os
import runpy
import sys
from itertools import chain
from statistics import mean

import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.corpus.synthetic import BAND, UNSEEN_OBJECT_NOUNS, write_corpus
from tests.support import ROOT, read_lines, run_cli, write_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are busy with other tests
            patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        assert run_cli("demo", "--out", directory) == 0
    return directory


@pytest.fixture(scope="module")
def results(output_directory):
    return api.load_results(output_directory)


def get_f1(results, dimension, label, system="baseline"):
    return results["f1"][dimension][label][system]["f1"]


def test_corpus_is_deterministic_and_has_test_only_words(tmp_path):
    for name in "ab":
        write_corpus(tmp_path / name)
    train, test = (read_lines(tmp_path / "a" / f"{split}.en") for split in ("train", "test"))
    assert train == read_lines(tmp_path / "b" / "train.en")
    for _, word in UNSEEN_OBJECT_NOUNS:
        assert word not in " ".join(train)
        assert word in " ".join(test)


def test_every_ladder_gains_15_bleu(results):
    bleu = {system["name"]: system["bleu"] for system in results["systems"]}
    gains = {
        ladder["name"]: bleu[ladder["rungs"][-1]] - bleu[ladder["rungs"][0]]
        for ladder in results["ladders"]
    }
    assert len(gains) == 3
    assert min(gains.values()) >= 15


def test_all_paper_rungs_have_bits_and_controls(results):
    fixed, per_token = (ladder["rungs"] for ladder in results["ladders"][:2])
    assert fixed == ["cc0", *(f"cc{n}f" for n in (1, 2, 4, 8, 12, 16, 25))]
    assert per_token == ["cc0", *(f"cc{n}v" for n in (1, 2, 4, 8, 12, 16))]
    assert list(results["controls"]) == fixed + per_token[1:]
    bleu = {system["name"]: system["bleu"] for system in results["systems"]}
    assert results["controls"]["cc25f"]["other_code"]["bleu"] < bleu["cc0"]
    assert results["controls"]["cc16v"]["length_only"]["bleu"] < bleu["cc16v"] - 15
    assert not results["controls"]["cc1f"]["ignores_source"]
    # The source determines the determiner but not the verb, so a code informs only the verb.
    rows = results["bits"]["fixed codes"]["categories"]
    bits = {row["label"]: row["rungs"]["cc25f"]["bits"] for row in rows}
    assert bits["VERB"] > 0.5 > bits["DET"]


def test_mixed_code_interpolates_between_two_references(output_directory, tmp_path, monkeypatch):
    source, reference = (
        output_directory / "synthetic-corpus" / f"test.{lang}" for lang in ("de", "en")
    )
    files = (source, reference, output_directory / "translations" / "baseline.en")
    input_paths = [
        write_lines(tmp_path / f"{i}.txt", read_lines(file)[:50]) for i, file in enumerate(files)
    ]
    monkeypatch.setattr(
        sys, "argv", ["script", *map(str, [output_directory, *input_paths, tmp_path])]
    )
    result = runpy.run_path(str(ROOT / "analysis" / "interpolation.py"))["result"]
    assert result.bleu_a[-1] > result.bleu_a[0] + 10
    assert result.bleu_b[0] > result.bleu_b[-1] + 10
    assert (tmp_path / "figures" / "interpolation.pdf").read_bytes().startswith(b"%PDF")


def test_translations_are_plain_text_in_test_set_order(output_directory, results):
    translation = read_lines(
        output_directory / "translations" / f"{results['systems'][-1]['name']}.en"
    )
    reference = read_lines(output_directory / "synthetic-corpus" / "test.en")
    exact_count = sum(a == b for a, b in zip(translation, reference, strict=True))
    assert exact_count > 0.8 * len(reference)


def test_ambiguous_words_are_incorrect_without_a_code(results):
    for tag in ("VERB", "ADV"):
        assert get_f1(results, "pos", tag) < 0.5
        assert get_f1(results, "pos", tag, "cc16v") > 0.9
    unambiguous_cells = (results["f1"]["pos"][tag]["baseline"] for tag in ("DET", "ADP", "ADJ"))
    assert min(cell["recall"] for cell in unambiguous_cells) > 0.85


def test_fixed_codes_do_not_correct_unseen_words(results):
    assert get_f1(results, "frequency", "0") < 0.2
    # The unseen words are nouns, and nearly all incorrect nouns, so the two categories tie.
    hardest = results["hardness"]["methods"]["cheat codes"]["categories"][:2]
    assert {(row["dimension"], row["label"], row["verdict"]) for row in hardest} == {
        ("frequency", "0", "hard"),
        ("pos", "NOUN", "hard"),
    }
    unseen_words = {word for _, word in UNSEEN_OBJECT_NOUNS}
    words, rungs = results["words"]["reference"], results["words"]["right_from"]["fixed codes"]
    is_uncorrected = {True: [], False: []}
    for word, rung in zip(chain(*words), chain(*rungs), strict=True):
        if rung != "cc0":
            is_uncorrected[word in unseen_words].append(rung == "never")
    assert mean(is_uncorrected[True]) > 0.8
    assert mean(is_uncorrected[False]) < 0.25


def test_rare_names_are_missed(results):
    # Only surnames fall in these two bands. One spelling in three is correct by chance.
    assert get_f1(results, "frequency", "1-9") < get_f1(results, "frequency", "10-99") - 0.05
    misses = [name["systems"]["baseline"].get("misses", []) for name in results["rare_names"]]
    assert sum(miss["kind"] == "garbled" for name in misses for miss in name) >= 8


def test_synthetic_fleetwood_mac_name_ranks_first(results):
    band = results["names"][0]
    assert band["name"] == BAND
    assert band["train_count"] > 100
    assert band["in_source"] == band["test_count"]
    assert "".join(band["subwords"]) == "▁Velvet▁Harbour"


def test_report_states_that_the_corpus_is_synthetic(output_directory, results):
    assert results["study"]["synthetic"]
    assert "of a synthetic corpus" in (output_directory / "report.html").read_text(encoding="utf-8")
