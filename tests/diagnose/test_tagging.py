import sqlite3
import subprocess
import sys
from collections import Counter
from importlib.metadata import entry_points

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesPunctNormalizer

from cheatcode_fairseq import api
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.text import normalise_line
from cheatcode_fairseq.diagnose import metrics, training_counts
from cheatcode_fairseq.diagnose.names.phrases import PhraseFinder
from cheatcode_fairseq.diagnose.training_counts import CorpusCounter
from cheatcode_fairseq.tagging import tagger as tagging
from cheatcode_fairseq.tagging.punctuation import (
    normalise_block,
    normalise_punctuation,
    normalise_unordered,
)
from cheatcode_fairseq.tagging.tagger import Tagger
from tests.diagnose.support import analyze_lines
from tests.support import read_lines, write_lines, write_synthetic_ladders

QUIET = Display(quiet=True)
LINES = ["The players’ union (FIFPro) said : “no”.", "It's 5 % of the U.S. total, isn't it?"]


def build_tagger(cache=False, pipeline="en_core_web_sm"):
    return Tagger(pipeline, "en", cache)


@pytest.mark.parametrize("lang", ["en", "de"])
@given(lines=st.lists(st.text("a1 .,:;%()\"'`’„–—…«»<"), min_size=1))
def test_block_normalisation_equals_moses_on_each_line(lang, lines):
    lines = list(map(normalise_line, lines))
    moses = MosesPunctNormalizer(lang=lang)
    assert normalise_punctuation(lines, lang) == [
        " ".join(moses.normalize(line).split()) for line in lines
    ]


def test_apostrophe_is_preserved_and_whitespace_is_not_a_token():
    tagged = build_tagger().tag_lines([LINES[0], "a — b (c) d"], QUIET)
    assert tagged[LINES[0]].words[:4] == ("The", "players", "'", "union")
    assert tagged["a — b (c) d"].words == ("a", "-", "b", "(", "c", ")", "d")


def test_corpus_counts_use_the_test_set_tokenisation(tmp_path, monkeypatch):
    for name, value in {"BLOCK_CHARACTERS": 90, "GROUP_BLOCKS": 2, "MAX_PENDING_CHUNKS": 4}.items():
        monkeypatch.setattr(training_counts, name, value)
    # spaCy enumerates its own symbols, such as ID and NOUN, and hashes all other words.
    lines = [*LINES, "", "An ID is a NOUN."] * 5
    tagged = build_tagger().tag_lines(lines, QUIET)
    expected = Counter(word for line in lines for word in tagged[line].words)
    corpus = write_lines(tmp_path / "train", lines)
    counts = CorpusCounter(build_tagger(), QUIET).count_occurrences(
        corpus, {*expected, "no1"}, ["U.S."]
    )
    assert (counts.words, counts.names, counts.lines) == (expected, {"U.S.": 5}, 20)


@given(lines=st.lists(st.text("Aé -’('\u200b", max_size=9).map(normalise_line), min_size=1))
def test_name_counts_equal_normalising_every_line(lines):
    names = ["A", "A é", "A'é", "éA", "A-A", "(é"]
    expected = Counter(
        name for name, _, _ in PhraseFinder(names).find_all(normalise_block(lines, "en"))
    )
    assert training_counts._count_block("\n".join(lines), "en", names, False) == (
        len(lines),
        {},
        expected,
    )


@pytest.mark.parametrize("lang", ["en", "de", "cs"])
@given(lines=st.lists(st.text("a1 .,:;%()\"'`´‘’‚„“”–—…«»\u200b", max_size=4).map(normalise_line)))
def test_skipping_unaffected_lines_equals_normalising_every_line(lang, lines):
    expected = normalise_block(lines, lang).split("\n") if lines else []
    assert sorted(normalise_unordered(lines, lang)) == sorted(expected)


@pytest.mark.parametrize("pipeline", ["en_core_web_sm", "de_core_news_sm", "blank:fr", "blank:th"])
def test_hashed_tokens_equal_tokenising_each_chunk(pipeline):
    tagger = Tagger(pipeline, "en", False)
    chunks = [
        *" ".join(LINES).split(),
        "cannot",
        "gonna",
        "5km",
        "km",
        "ID",
        "l'eau",
        "aujourd'hui",
    ]
    chunks += ["(:", ":)", "a.com/b", "ฉันจะไปตลาด", "!" * 450, "x" * 300 + ".y"]
    expected = [(t.orth, i) for i, chunk in enumerate(chunks) for t in tagger.nlp.tokenizer(chunk)]
    hashes, indices = tagger.hash_tokens(chunks)
    assert sorted(zip(hashes.tolist(), indices.tolist(), strict=True)) == sorted(expected)
    assert tagger.hash_tokens(["word"])[0].tolist() == [tagger.nlp.vocab.strings["word"]]


@pytest.mark.parametrize("pipeline", ["en_core_web_sm", "de_core_news_sm"])
def test_optimised_pipeline_gives_the_vectors_and_tags_of_stock_spacy(pipeline):
    texts = [
        "",
        *LINES,
        "Hi",
        "",
        *(line.replace("e ", "es ", 1) for line in LINES),
        "We won't.",
        "",
    ]
    nlp = build_tagger(pipeline=pipeline).nlp
    assert nlp.get_pipe("tok2vec").model.layers[0].name == "shared_windows"
    stock_docs = spacy.load(pipeline).pipe(texts)
    for actual, expected in zip(nlp.pipe(texts), stock_docs, strict=True):
        np.testing.assert_allclose(actual.tensor, expected.tensor, atol=1e-4)
        attributes = ["POS", "MORPH", "DEP", "ENT_TYPE", "ENT_IOB"]
        assert actual.to_array(attributes).tolist() == expected.to_array(attributes).tolist()


def test_cached_rule_matches_equal_those_of_the_attribute_ruler():
    nlp = build_tagger().nlp
    ruler = nlp.get_pipe("attribute_ruler")
    assert "match" in vars(ruler)
    texts = [*LINES, "I ain't gonna let's do it, for  he has to go.", "", "As if that is that."]
    for doc in nlp.pipe(texts * 2):
        assert ruler.match(doc) == type(ruler).match(ruler, doc)


@pytest.mark.slow
def test_analyze_command_does_not_import_torch(tmp_path):
    if entry_points(group="spacy_factories"):
        pytest.skip("An installed package adds components to spaCy, which may need torch.")
    path = write_lines(tmp_path / "ref.en", LINES)
    script = "import sys; from cheatcode_fairseq.cli.main import main; "
    script += "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    flags = [f"--ref={path}", f"--hyp=x={path}", f"--out={tmp_path / 'out'}"]
    subprocess.run([sys.executable, "-c", script, "analyze", *flags], check=True)


def test_corpus_is_rescanned_only_for_new_names_or_content(tmp_path, monkeypatch):
    scans, scan = [], CorpusCounter._scan_corpus
    monkeypatch.setattr(CorpusCounter, "_scan_corpus", lambda *a: scans.append(a[2:]) or scan(*a))
    corpus = write_lines(tmp_path / "train", ["We met Peter Green.", "We left."])

    def get_counts(words, names):
        counts = CorpusCounter(build_tagger(True), QUIET).count_occurrences(corpus, words, names)
        return counts.words, counts.names

    assert get_counts({"We"}, ["Peter Green"]) == ({"We": 2}, {"Peter Green": 1})
    assert get_counts({"left", "right"}, ["Peter Green"]) == ({"left": 1}, {"Peter Green": 1})
    assert get_counts({"We"}, ["Peter Green", "Green"]) == (
        {"We": 2},
        {"Peter Green": 1, "Green": 1},
    )
    assert scans == [({"Peter Green"}, True), ({"Green"}, False)]
    write_lines(corpus, ["We met Peter Greer.", "He left."])
    assert get_counts({"We"}, ["Peter Green"]) == ({"We": 1}, {})


def test_cached_results_equal_uncached_results(tmp_path):
    ref, src, hyps = write_synthetic_ladders(tmp_path, lines=30)
    for refs, names in (([ref], ["baseline"]), ([ref], list(hyps)), ([hyps["cc8f"]], ["cc0"])):
        systems = {name: hyps[name] for name in names}
        cached, fresh = (
            api.analyze(refs, systems, src=src, train_tgt=ref, options=api.Options(cache=cache))
            for cache in (True, False)
        )
        assert cached.results == fresh.results


def test_tags_equal_those_of_unmodified_spacy(tmp_path):
    lines = [
        *normalise_punctuation(LINES, "en"),
        *read_lines(write_synthetic_ladders(tmp_path, lines=50)[0]),
    ]
    tagged = build_tagger().tag_lines(lines, QUIET)
    for line, doc in zip(lines, spacy.load("en_core_web_sm").pipe(lines), strict=True):
        assert tagged[line].pos == tuple(token.pos_ for token in doc)
        assert tagged[line].entity_labels == [token.ent_type_ for token in doc]


def test_cache_avoids_tagging_stores_no_text_and_detects_corruption(tmp_path, monkeypatch):
    monkeypatch.setenv("CHEATCODE_CACHE", str(tmp_path))
    calls, tag = [], tagging._tag_chunk
    monkeypatch.setattr(
        tagging, "_tag_chunk", lambda texts, *args: calls.append(texts) or tag(texts, *args)
    )

    def get_tags(cache=True):
        return [vars(sentence) for sentence in build_tagger(cache).tag_lines(LINES, QUIET).values()]

    fresh = get_tags(cache=False)
    assert not list(tmp_path.iterdir())
    assert get_tags() == get_tags() == fresh
    assert len(calls) == 2
    (database,) = tmp_path.iterdir()
    assert b"FIFPro" not in database.read_bytes()
    with sqlite3.connect(database) as connection:
        connection.execute("UPDATE entries SET value = replace(value, 'NOUN', 'VERB')")
    assert get_tags() == fresh
    database.write_bytes(b"not a database" * 100)
    assert get_tags() == fresh


@pytest.mark.slow
def test_parallel_results_equal_serial_results(tmp_path, monkeypatch):
    ref, src, hyps = write_synthetic_ladders(tmp_path, lines=30)

    def compute_results():
        options = api.Options(cache=False)
        return api.analyze(ref, hyps, src=src, train_tgt=ref, options=options).results

    serial_results = compute_results()
    monkeypatch.setattr(tagging, "MIN_PARALLEL_CHARACTERS", 0)
    monkeypatch.setattr(training_counts, "MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(metrics, "MIN_PARALLEL_SEGMENTS", 0)
    assert compute_results() == serial_results


def test_german_is_inferred_from_the_extension(tmp_path):
    ref = write_lines(tmp_path / "test.de", ["Gestern flog Angela Merkel nach Paris."])
    hyp = write_lines(tmp_path / "hyp", ["Gestern reiste Angela Merkle nach Paris."])
    results = api.analyze(ref, {"x": hyp}).results
    assert results["settings"]["tagger"].startswith("de_core_news_sm")
    assert results["f1"]["pos"]["VERB"]["x"]["f1"] == 0
    assert results["f1"]["entity"]["PER"]["x"]["recall"] == 0.5
    assert [name["name"] for name in results["names"]] == ["Angela Merkel"]


def test_language_without_a_pipeline_has_frequencies_and_names(tmp_path):
    ref, src = ["Včera přijel Peter Green."], ["Gestern kam Peter Green."]
    results = analyze_lines(
        tmp_path, ref, {"x": ["Včera přijel."]}, src, ref, lang="cs", min_name_count=1
    )
    assert results["f1"]["pos"] == results["f1"]["entity"] == {}
    assert results["f1"]["frequency"]["1-9"]["x"]["matched"] == 3
    assert [name["name"] for name in results["names"]] == ["Peter Green"]
    assert "tags no parts of speech" in results["notes"][0]


def test_zero_width_space_causes_no_word_error(tmp_path):
    results = analyze_lines(
        tmp_path, ["They flew to Rome."], {"x": ["They \u200b flew to \u200bRome."]}
    )
    assert results["f1"]["all"]["words"]["x"]["f1"] == 1
    assert results["names"] == []
