import re
from collections import Counter

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.diagnose.names.candidates import find_mentions
from cheatcode_fairseq.diagnose.names.phrases import PhraseFinder, find_phrase_spans
from cheatcode_fairseq.diagnose.names.subword_evidence import SubwordEvidence
from cheatcode_fairseq.tagging.tagger import Sentence
from tests.diagnose.support import analyze_lines, build_sentence

BAND = (
    "Gestern starb der Fleetwood-Mac-Mitgründer.",
    "Yesterday the Fleetwood Mac co-founder died.",
    "Fleetwood Mac",
)
CITY = ("Sie flogen am Montag nach A Coruña.", "They flew to A Coruña on Monday.", "A Coruña")
COACH = ("Dann lachte Jürgen Klopp.", "Then Jürgen Klopp laughed.", "Jürgen Klopp")


def index_names(results):
    return {name["name"]: name for name in results["names"]}


@pytest.mark.parametrize(
    ("case", "substitute", "kind"),
    [
        (BAND, "Yankees Mac", "replaced"),
        (BAND, "Rolling Stones", "replaced"),
        (BAND, "", "dropped"),
        (BAND, "Mac", "dropped"),
        (CITY, "A Corusa", "garbled"),
        (CITY, 'A Coru"a', "garbled"),
        (CITY, "A Coru<unk>a", "garbled"),
        (CITY, "A Coruamonga", "garbled"),
        (CITY, "A Coruna", "respelled"),
        (CITY, "Madrid", "replaced"),
        (COACH, "Juergen Klopp", "respelled"),
        (COACH, "Jürgen Lewandowski", "replaced"),
        (COACH, "Klopp Jürgen", "replaced"),
        (COACH, "Jürgen sirens", "replaced"),
        (COACH, "Jürgen Kloppo", "garbled"),
    ],
)
def test_miss_has_expected_kind_and_substitute(tmp_path, case, substitute, kind):
    source, reference, name = case
    hyps = {"x": [reference.replace(name, substitute)], "correct": [reference]}
    actual = index_names(analyze_lines(tmp_path, [reference], hyps, [source]))
    assert list(actual) == [name]
    assert actual[name]["systems"] == {
        "x": {"missed": 1, "misses": [{"line": 1, "kind": kind, "found": substitute}]},
        "correct": {"missed": 0},
    }


@pytest.mark.parametrize(
    ("reference", "output"),
    [
        ("He met Angela Merkel's driver.", "He met the driver of Angela Merkel."),
        ("The European Union's rules apply.", "European Union rules apply."),
        ("It is the Fleetwood Mac singer.", "It is the Fleetwood-Mac singer."),
        ("On Monday, 12 May, it cost $5 million.", "Then it cost a lot."),
        ("He called the Oakland Police.", "He called the Oakland police."),
    ],
)
def test_acceptable_variants_are_not_misses(tmp_path, reference, output):
    assert analyze_lines(tmp_path, [reference], {"x": [output]})["names"] == []


def test_sentence_initial_word_shared_with_source_is_not_a_name(tmp_path):
    source, reference = (
        ["In Berlin regnete es im September."],
        ["In Berlin it rained in September."],
    )
    assert list(index_names(analyze_lines(tmp_path, reference, {"x": ["It rained."]}, source))) == [
        "Berlin"
    ]


def test_longer_name_does_not_match_a_shorter_mention(tmp_path):
    reference = ["Donald Trump spoke in Ohio, and then Trump left."]
    actual = index_names(
        analyze_lines(tmp_path, reference, {"x": ["Donald Trump spoke in Ohio and left."]})
    )
    assert {name: row["systems"]["x"]["missed"] for name, row in actual.items()} == {"Trump": 1}


def test_miss_shared_with_another_reference_is_not_counted(tmp_path):
    references = (["They flew to Munich today."], ["They flew to München today."])
    hyps = {"agrees": references[1], "garbles": ["They flew to Munnich today."]}
    systems = index_names(analyze_lines(tmp_path, references, hyps))["Munich"]["systems"]
    assert [cell["missed"] for cell in systems.values()] == [0, 1]
    assert systems["agrees"]["variants"] == [{"line": 1, "kind": "reference", "found": "München"}]


def test_names_have_counts_and_are_rank_names(tmp_path):
    source, reference, _ = zip(BAND, CITY, COACH, strict=True)
    incorrect = [
        reference[0].replace("Fleetwood", "Yankees"),
        "They flew to A Corusa.",
        "He laughed.",
    ]
    results = analyze_lines(
        tmp_path,
        list(reference),
        {"a": incorrect, "b": [incorrect[0], reference[1], incorrect[2]]},
        source,
        train=["Fleetwood Mac's song, by Fleetwood Mac.", "Fleetwood Macs", "To A Coruña."] * 3,
        train_src=["Der Fleetwood-Mac-Mitgründer"],
        ladders={"up": ["a", "b"]},
        min_name_count=3,
    )
    keys = ("name", "train_count", "train_source_count", "test_count", "in_source", "mended_at")
    assert [tuple(name[key] for key in keys) for name in results["names"]] == [
        ("Fleetwood Mac", 6, 1, 1, 1, {"up": "never"}),
        ("A Coruña", 3, 0, 1, 1, {"up": "b"}),
    ]
    assert [name["name"] for name in results["rare_names"]] == ["Jürgen Klopp"]


def test_names_match_only_at_word_boundaries():
    text = "Paris, Parisian, Paris's, anti-Paris, Paris2, éParis, 去Paris了"
    assert len(find_phrase_spans("Paris", text)) == 4


@given(
    st.text("aAé -.'", max_size=30), st.sets(st.from_regex(r"[aA]{1,2}([ -]é)?", fullmatch=True))
)
def test_phrase_finder_equals_a_regular_expression(text, names):
    expected = {
        name: len(re.findall(rf"(?<!\w)(?={re.sub('[ -]', '[ -]', name)}(?!\w))", text))
        for name in names
    }
    assert Counter(name for name, _, _ in PhraseFinder(names).find_all(text)) == Counter(expected)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_subword_evidence_lists_unknown_characters(tmp_path, byte_fallback):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["A Coruna"] * 9),
        model_prefix=tmp_path / "subwords",
        vocab_size=400,
        hard_vocab_limit=False,
        byte_fallback=byte_fallback,
        minloglevel=2,
    )
    evidence = SubwordEvidence(tmp_path / "subwords.model")
    assert evidence.find_unknown_characters("A Coruña") == ["ñ"]
    assert ("<0xC3>" if byte_fallback else "<unk>") in evidence.encode_name("A Coruña")


def test_miss_shared_by_independent_systems_has_lower_surprise(tmp_path):
    source, reference, _ = zip(BAND, CITY, strict=True)
    shared = reference[0].replace("Fleetwood", "Yankees")
    hyps = {f"s{i}": [shared, reference[1].replace("ñ", "s" if i == 0 else "ñ")] for i in range(6)}

    def rank_names(ladders):
        return list(
            index_names(analyze_lines(tmp_path, list(reference), hyps, source, ladders=ladders))
        )

    assert rank_names(None) == ["A Coruña", "Fleetwood Mac"]
    assert rank_names({"one model": ["s*"]}) == ["Fleetwood Mac", "A Coruña"]


def test_month_is_trimmed_from_an_entity():
    reference = [build_sentence("in June Seehofer spoke", (1, 3, "GPE"))]
    reference += [build_sentence("in June", (1, 2, "DATE"))] * 2
    actual = find_mentions(reference, ["Seehofer sprach im Juni", "im Juni", "im Juni"], ())
    assert [[mention.name for mention in line] for line in actual] == [["Seehofer"], [], []]


def test_german_noun_tagged_as_entity_is_not_a_name():
    words, starts = ("im", "Hemd", "in", "Rom"), (0, 3, 8, 11)
    tags, entities = ("ADP", "NOUN", "ADP", "PROPN"), ((1, 2, "MISC"), (3, 4, "LOC"))
    reference = [Sentence("im Hemd in Rom", words, starts, tags, entities)]
    (actual,) = find_mentions(reference, ["in a shirt in Rome"], ())
    assert [mention.name for mention in actual] == ["Rom"]
