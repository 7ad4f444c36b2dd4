"""On the 19 systems of WMT21, against the organisers' scores and the real compare-mt."""

import csv
from collections import Counter

import pytest
from compare_mt import corpus_utils
from compare_mt.bucketers import FreqWordBucketer, LabelWordBucketer
from sacremoses import MosesPunctNormalizer

from cheatcode_fairseq import api
from cheatcode_fairseq.core.bootstrap import Bootstrap
from cheatcode_fairseq.core.text import stream_sentences
from cheatcode_fairseq.diagnose.inputs import read_inputs
from cheatcode_fairseq.diagnose.metrics import CorpusScorer
from cheatcode_fairseq.tagging.pipelines import load_pipeline
from tests.diagnose.support import assert_equals_compare_mt

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def analysis(real_data):
    wmt = real_data / "wmt21"
    return api.analyze(
        wmt / "ref.A.en",
        api.systems_in(wmt / "systems"),
        src=wmt / "source.de",
        train_tgt=real_data / "news" / "train.en",
        options=api.Options(min_name_count=0),
    )


@pytest.mark.parametrize(("suffix", "references"), [("A", "A"), ("all", "AB")])
def test_bleu_and_chrf_equal_the_official_scores(real_data, suffix, references):
    wmt = real_data / "wmt21"
    with (wmt / "official-scores.tsv").open() as file:
        table = csv.DictReader(file, delimiter="\t")
        official = {(row["system"], row["metric"]): float(row["score"]) for row in table}
    refs = [wmt / f"ref.{letter}.en" for letter in references]
    inputs = read_inputs(refs, api.systems_in(wmt / "systems"), None)
    rows, signatures = CorpusScorer(inputs.references, "en", Bootstrap(1000, 1)).score_systems(
        inputs.systems
    )
    actual = {(r["name"], f"{m}-{suffix}"): r[m] for r in rows for m in ("bleu", "chrf")}
    assert len(actual) == 38
    assert actual == pytest.approx({key: official[key] for key in actual}, abs=1e-6)
    assert signatures["bleu"].startswith(f"nrefs:{len(refs)}|case:mixed|eff:no|tok:13a|smooth:exp")


def test_compare_mt_reproduces_f1_from_the_export(analysis, tmp_path):
    api.write_report(analysis, tmp_path, compare_mt=True)
    directory, f1 = tmp_path / "compare-mt", analysis.results["f1"]
    systems = [system["name"] for system in analysis.results["systems"]]

    def load_export(extension):
        ref, *outs = (
            corpus_utils.load_tokens(directory / f"{n}.{extension}") for n in ["ref", *systems]
        )
        return ref, outs

    cutoffs = [10**power for power in range(len(f1["frequency"]) - 1)]
    by_frequency = FreqWordBucketer(
        freq_count_file=directory / "train.counts", bucket_cutoffs=cutoffs
    )
    assert_equals_compare_mt(f1["frequency"], systems, by_frequency, *load_export("tok"))
    for dimension, extension in (("pos", "pos"), ("entity", "ner")):
        labels = dict(zip(("ref_labels", "out_labels"), load_export(extension), strict=True))
        by_label = LabelWordBucketer(label_set=list(f1[dimension]))
        assert_equals_compare_mt(f1[dimension], systems, by_label, *load_export("tok"), **labels)


def test_training_counts_equal_tokenising_line_by_line(analysis, real_data):
    moses, tokenizer = MosesPunctNormalizer(), load_pipeline("en_core_web_sm").tokenizer
    corpus = stream_sentences(real_data / "news" / "train.en")
    lines = (moses.normalize(line.replace("\u200b", "")) for line in corpus)
    expected = Counter(token.text for doc in map(tokenizer, lines) for token in doc)
    words = {word for sentence in analysis.references[0] for word in sentence.words}
    assert {w: analysis.word_counts.get(w, 0) for w in words} == {w: expected[w] for w in words}


def test_exactly_four_systems_miss_a_coruna(analysis):
    (name,) = (name for name in analysis.results["names"] if name["name"] == "A Coruña")
    kinds = {
        system: {miss["kind"] for miss in cell["misses"]}
        for system, cell in name["systems"].items()
        if cell["missed"]
    }
    garbled = {system: {"garbled"} for system in ("Manifold", "NVIDIA-NeMo", "P3AI")}
    assert kinds == {**garbled, "UEdin": {"respelled", "dropped"}}
    assert name["lines"] == [163, 178, 179]
