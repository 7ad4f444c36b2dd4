import os
import unicodedata
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.leaks import WORDS_PER_EDIT, LeakFilter, NearDuplicateIndex
from cheatcode_fairseq.corpus.parallel_text import (
    Overlap,
    ParallelText,
    count_overlap,
    find_lines_in_test,
    remove_test_lines,
)
from tests.support import write_lines

LONG_LINE = "The old bridge near the café was closed on Monday for repairs."
CHINESE_LINE = "我们明天早上坐火车去北京看朋友。"
HELD_OUT = [("Ein Hund rennt.", "A dog runs."), (CHINESE_LINE, LONG_LINE), ("", "???")]


@pytest.mark.parametrize(
    ("line", "expected_counts"),
    [
        ("A dog runs.", (1, 0)),
        ("???", (1, 0)),
        ("a DOG runs", (0, 1)),
        ("“A dog-runs !”", (0, 1)),
        ("Ａ dog ru\u00adns.", (0, 1)),
        (unicodedata.normalize("NFD", LONG_LINE), (0, 1)),
        (LONG_LINE.replace("Monday", "Friday"), (0, 1)),
        (LONG_LINE.replace("old ", ""), (0, 1)),
        (CHINESE_LINE.replace("早", "晚"), (0, 1)),
        (LONG_LINE.replace("Monday", "Friday").replace("old", "new"), (0, 0)),
        ("A cat runs.", (0, 0)),
        ("!!!", (0, 0)),
        ("", (0, 0)),
    ],
)
def test_filter_classifies_line_on_either_side(line, expected_counts):
    leak_filter = LeakFilter(HELD_OUT)
    for pair in (line, "other"), ("other", line):
        remaining = list(leak_filter.remove_leaks([pair]))
        assert (leak_filter.exact_count, leak_filter.near_duplicate_count) == expected_counts
        assert remaining == ([] if any(expected_counts) else [pair])


def test_filter_streams_unbounded_input():
    pairs = (("Ein Hund rennt." if i % 2 else str(i), "x") for i in count())
    assert list(islice(LeakFilter(HELD_OUT).remove_leaks(pairs), 2)) == [("0", "x"), ("2", "x")]


@given(st.lists(st.sampled_from("abcd"), min_size=5, max_size=45), st.data())
def test_index_equals_exhaustive_edit_distance(words, data):
    edited = list(words)
    for _ in range(data.draw(st.integers(0, 5))):
        start = data.draw(st.integers(0, len(edited)))
        edited[start : start + data.draw(st.integers(0, 1))] = data.draw(st.sampled_from(["", "z"]))
    expected = Levenshtein.distance(words, edited) <= len(words) // WORDS_PER_EDIT
    index = NearDuplicateIndex([(" ".join(words), "")])
    assert index.has_match((" ".join(edited), "")) == expected


def test_overlap_counts_near_duplicates_apart_from_exact_matches():
    train = [("Eins.", "One."), ("Zwei.", "Two."), ("Drei.", "Three.")]
    test = [("Eins.", "One."), ("Zwei.", "Both."), ("drei", "3"), ("Vier.", "Four.")]
    overlap = count_overlap(train, test)
    assert overlap == Overlap(test_lines=4, sources=2, targets=1, pairs=1, leaked_lines=3)
    assert str(overlap).startswith("Of 4 test lines, 3 occur")


def test_validation_near_duplicates_are_removed_only_on_request():
    valid = [("Ein Hund rennt.", "x"), ("y", "a dog runs"), ("Neu.", "New.")]
    assert find_lines_in_test(valid, HELD_OUT) == [1]
    assert remove_test_lines(valid, HELD_OUT) == valid[1:]
    assert remove_test_lines(valid, HELD_OUT, near_duplicates=True) == valid[2:]


def test_markup_is_rejected_unless_checks_are_skipped(tmp_path):
    write_lines(tmp_path / "train.de", ["Eins"])
    write_lines(tmp_path / "train.en", ['<seg id="1">One</seg>'])
    with pytest.raises(CheatcodeError, match=r"train\.en is WMT SGM.*--skip-input-checks"):
        list(ParallelText.find(tmp_path / "train", "de", "en"))
    assert len(list(ParallelText.find(tmp_path / "train", "de", "en", skip_checks=True))) == 1


def test_pipe_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "train.de")
    with pytest.raises(CheatcodeError, match=r"train\.de is a pipe"):
        ParallelText.find(tmp_path / "train", "de", "en")
