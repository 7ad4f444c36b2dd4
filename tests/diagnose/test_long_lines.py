"""Properties of the name detector, and bounds on the work for a long line."""

from collections import Counter

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.diagnose.names import miss_classification
from cheatcode_fairseq.diagnose.names.candidates import find_mentions
from cheatcode_fairseq.diagnose.names.misses import find_misses
from cheatcode_fairseq.diagnose.names.phrases import find_phrase_spans
from cheatcode_fairseq.tagging.tokenizer import SegmentingTokenizer
from tests.diagnose.support import build_sentence

WORDS = [
    "Anna",
    "Ana",
    "Berg",
    "Bergen",
    "Oslo",
    "U.S.",
    "of",
    "the",
    "met",
    "-",
    ".",
    "<unk>",
    "北京",
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=25).map(" ".join)


def find_line_mentions(text):
    sentence = build_sentence(text)
    return sentence, find_mentions([sentence], [text], {"the", "of"})[0]


@given(TEXTS)
def test_mentions_are_disjoint_and_the_reference_misses_none(text):
    sentence, mentions = find_line_mentions(text)
    offsets = [offset for mention in mentions for offset in (mention.start, mention.end)]
    assert offsets == sorted(offsets)
    assert all(text[mention.start : mention.end] == mention.name for mention in mentions)
    assert find_misses(mentions, sentence, sentence) == []


@given(TEXTS, TEXTS)
def test_absent_names_are_missed_once_with_a_substitute_from_the_output(text, output):
    sentence, mentions = find_line_mentions(text)
    misses = find_misses(mentions, sentence, build_sentence(output))
    counts = Counter(miss.mention for miss in misses)
    assert set(counts.values()) <= {1}
    assert {m for m in mentions if not find_phrase_spans(m.name, output)} <= set(counts)
    assert all(miss.substitute in output for miss in misses)
    assert all(miss.substitute or miss.kind == "dropped" for miss in misses)


@given(TEXTS)
def test_empty_output_drops_every_name(text):
    sentence, mentions = find_line_mentions(text)
    misses = find_misses(mentions, sentence, build_sentence(""))
    assert [miss.kind for miss in misses] == ["dropped"] * len(mentions)


def test_comparisons_grow_linearly_with_the_line(monkeypatch):
    calls, compute_similarity = [], miss_classification.compute_similarity
    monkeypatch.setattr(
        miss_classification,
        "compute_similarity",
        lambda *a: calls.append(1) or compute_similarity(*a),
    )
    call_counts = []
    for repeat_count in (50, 200):
        sentence, mentions = find_line_mentions(
            " ".join(["we saw Lena Holm at home"] * repeat_count)
        )
        output = build_sentence(sentence.text.replace("Lena Holm", "Lina Halm"))
        misses = find_misses(mentions, sentence, output)
        assert Counter((m.kind, m.substitute) for m in misses) == {
            ("garbled", "Lina Halm"): repeat_count
        }
        call_counts.append(len(calls))
        calls.clear()
    assert call_counts[1] < 5 * call_counts[0]


@pytest.mark.parametrize("unit", ["!", ".", "(", "?)", ":", "'s", "a.", "😀", "US$"])
def test_spacy_receives_only_short_chunks(unit):
    tokenizer, lengths = spacy.blank("en").tokenizer, []

    def record_length(text):
        lengths.extend(map(len, text.split()))
        return tokenizer(text)

    record_length.vocab = tokenizer.vocab
    text = f"It is{unit * 3000} true."
    assert SegmentingTokenizer(record_length, use_icu=False)(text).text == text
    assert max(lengths) <= 250


@given(st.text("a!ก北😀𠀀 ", max_size=30).map(lambda text: " ".join(text.split())))
def test_icu_segmentation_preserves_the_text(text):
    doc = SegmentingTokenizer(spacy.blank("xx").tokenizer, use_icu=True)(text)
    assert doc.text == text
    assert not any(token.is_space for token in doc)
