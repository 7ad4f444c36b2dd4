import numpy as np
import pytest
from compare_mt.bucketers import FreqWordBucketer, LabelWordBucketer
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.core.bootstrap import Bootstrap
from cheatcode_fairseq.diagnose.categories import Categories
from cheatcode_fairseq.diagnose.matching import match_systems
from cheatcode_fairseq.diagnose.word_f1 import build_f1_tables, score_words
from cheatcode_fairseq.tagging.tagger import Sentence
from tests.diagnose.support import analyze_lines, assert_equals_compare_mt

COUNTS = {"a": 1, "A": 9, "b": 10, "c": 99, "d": 100}
TOKEN = st.tuples(*map(st.sampled_from, ("aAbcde", ["NOUN", "VERB", "X"], ["", "ORG", "GPE"])))


@st.composite
def draw_sentence(draw):
    tokens = draw(st.lists(TOKEN, min_size=1, max_size=7))
    words, pos, labels = zip(*tokens, strict=True)
    entities = tuple((i, i + 1, label) for i, label in enumerate(labels) if label)
    return Sentence(" ".join(words), words, tuple(range(0, 2 * len(words), 2)), pos, entities)


@given(
    st.lists(st.tuples(draw_sentence(), draw_sentence(), draw_sentence()), min_size=1, max_size=5)
)
def test_counts_and_scores_equal_those_of_compare_mt(lines):
    ref, *outs = zip(*lines, strict=True)
    categories = Categories([s for line in lines for s in line], ["ORG", "GPE"], COUNTS, None)
    matches = match_systems([ref], dict(zip("xy", outs, strict=True))).closest
    bootstrap = Bootstrap(len(ref), seed=1)
    f1 = build_f1_tables(
        {n: score_words(m, categories, bootstrap) for n, m in matches.items()}, categories
    )

    def get_tokens(field):
        first, *rest = (
            [[x or "O" for x in getattr(s, field)] for s in text] for text in (ref, *outs)
        )
        return first, rest

    by_frequency = FreqWordBucketer(freq_counts=COUNTS, bucket_cutoffs=[1, 10, 100])
    assert_equals_compare_mt(f1["frequency"], "xy", by_frequency, *get_tokens("words"))
    for dimension, field in (("pos", "pos"), ("entity", "entity_labels")):
        labels = dict(zip(("ref_labels", "out_labels"), get_tokens(field), strict=True))
        by_label = LabelWordBucketer(label_set=list(f1[dimension]))
        assert_equals_compare_mt(f1[dimension], "xy", by_label, *get_tokens("words"), **labels)


def test_frequency_cells_have_expected_counts(tmp_path):
    results = analyze_lines(
        tmp_path,
        ["the cat saw the dog", "birds sing"],
        {"x": ["the the the Cat saw", ""]},
        train=["the cat"] * 10 + ["saw"],
    )
    cells = {label: cell["x"] for label, cell in results["f1"]["frequency"].items()}
    counts = {label: (c["ref"], c["hyp"], c["matched"]) for label, c in cells.items()}
    assert counts == {"0": (3, 1, 0), "1-9": (1, 1, 1), "10-99": (3, 3, 2)}
    assert cells["10-99"]["f1"] == pytest.approx(2 / 3)
    assert cells["0"]["f1"] == 0
    assert results["f1"]["entity"]["LAW"]["x"]["f1"] is None


def test_cutoffs_are_configurable_and_defaults_exceed_1000(tmp_path):
    def get_bands(**options):
        results = analyze_lines(
            tmp_path, ["a b"], {"x": ["a"]}, train=["a " * 200] * 100, **options
        )
        return list(results["f1"]["frequency"])

    assert get_bands()[-2:] == ["1000-9999", "10000-99999"]
    assert get_bands(frequency_cutoffs=[1, 2, 5]) == ["0", "1", "2-4", "5+"]


def test_missing_corpus_omits_frequencies_with_a_note(tmp_path):
    results = analyze_lines(tmp_path, ["Angela Merkel spoke."], {"x": ["She spoke."]})
    assert results["f1"]["frequency"] == {}
    assert [(n["name"], n["train_count"]) for n in results["names"]] == [("Angela Merkel", None)]
    assert "No training corpus" in results["notes"][0]


def test_each_line_is_scored_against_its_closest_reference(tmp_path):
    a, b = ["the cat sat down there", "he left"], ["a kitten was sitting", "he went away at once"]
    results = analyze_lines(tmp_path, (a, b), {"x": [a[0], b[1]]})
    assert results["f1"]["all"]["words"]["x"]["f1"] == 1
    assert results["systems"][0]["bleu"] == pytest.approx(100)
    assert "nrefs:2" in results["settings"]["signatures"]["bleu"]


def test_intervals_have_binomial_width_and_tests_are_paired(tmp_path):
    is_correct = np.random.default_rng(0).random(400) < 0.5
    base = ["yes" if r else "no" for r in is_correct]
    better = ["yes" if r or i < 20 else "no" for i, r in enumerate(is_correct)]
    hyps = {"base": base, "same": base, "better": better}
    first, repeated, other = (
        analyze_lines(tmp_path, ["yes"] * 400, hyps, seed=seed)["f1"]["all"]["words"]
        for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert first["base"]["high"] - first["base"]["low"] == pytest.approx(2 * 1.96 * 0.025, rel=0.1)
    assert first["better"]["low"] < first["base"]["f1"]  # an unpaired test would find no gain
    assert [first[name]["p"] for name in hyps] == [None, 1, pytest.approx(0, abs=0.01)]
