"""The heuristic checks, on a synthetic test set and on real systems."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.synthetic import Grammar
from cheatcode_fairseq.diagnose.inputs import read_inputs, read_test_set, systems_in
from tests.support import STORED, write_lines

GRAMMAR = Grammar(seed=3)
SOURCE, REFERENCE = map(list, zip(*(GRAMMAR.generate_pair(False) for _ in range(120)), strict=True))
REFERENCE[4] = "The well-known chef's dog barked."
WORDS = " ".join(REFERENCE).split()
CHINESE = ["我们明天早上坐火车去北京。", "他昨天买了一本新书。", "今天的天气非常好。"]


def corrupt_words(lines, probability, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(rng.choice(WORDS) if rng.random() < probability else w for w in line.split())
        for line in lines
    ]


def substitute_pattern(pattern, replacement, lines, line_count=None):
    changed = [re.sub(pattern, replacement, line) for line in lines[:line_count]]
    return changed + lines[len(changed) :]


def shift_lines(lines, start, offset):
    """Insert (`offset` > 0) or delete lines at `start`, keeping the line count."""
    shifted = lines[:start] + [""] * offset + lines[start + max(0, -offset) :] + [""] * -offset
    return shifted[: len(lines)]


HYPOTHESIS = substitute_pattern(r"\b(bought|saw|old|small|quickly)\b", "other", REFERENCE)


def read_system(directory, hypothesis, references=(REFERENCE,), source=None, **options):
    return read_inputs(
        [write_lines(directory / f"ref{i}", lines) for i, lines in enumerate(references)],
        [("x", write_lines(directory / "hyp", hypothesis))],
        source and write_lines(directory / "src", source),
        **options,
    ).systems["x"]


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        (substitute_pattern(r"\.$", " .", HYPOTHESIS), "hyp is tokenised"),
        (substitute_pattern("'", " &apos;", HYPOTHESIS), "hyp, line 5: still escaped.*&apos;"),
        (substitute_pattern("-", " @-@ ", HYPOTHESIS), "hyp, line 5: still escaped.*@-@"),
        (substitute_pattern("(.+)", r"&quot;\1&quot;", HYPOTHESIS), "hyp is HTML-escaped"),
        (substitute_pattern("(.+)", r"<pad> \1</s>", HYPOTHESIS), "hyp has special tokens"),
        ([line.lower() for line in HYPOTHESIS], "hyp is lower-cased.*--lowercase"),
        ([line.upper() for line in HYPOTHESIS], "hyp is upper-cased.*--lowercase"),
        ([line[0].lower() + line[1:] for line in HYPOTHESIS], "hyp is truecased"),
        (substitute_pattern("(dog)", "\x1b[31m\\1\x1b[0m", HYPOTHESIS), "line 5: .*colour codes"),
        (SOURCE, "hyp is in another language than .*ref0"),
        (random.Random(0).sample(HYPOTHESIS, 120), "in a different order"),
        (HYPOTHESIS[::-1], r"line 1: matches line 120 .*different order"),
        ([f"{i}\t{line}" for i, line in enumerate(HYPOTHESIS)], "hyp is a TSV table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_names_cause_and_override(tmp_path, hypothesis, message):
    with pytest.raises(CheatcodeError, match=f"{message}.*--skip-input-checks"):
        read_system(tmp_path, hypothesis)
    assert len(read_system(tmp_path, hypothesis, skip_checks=True)) == len(REFERENCE)


@pytest.mark.parametrize("line_count", [1, None])
@pytest.mark.parametrize(
    ("mark", "pattern", "replacement"),
    [
        ("▁", "(^| )", " ▁"),
        ("@@", r"(\w{3})(\w{3})", r"\1@@ \2"),
        ("##", r"(\w{3})(\w{3})", r"\1 ##\2"),
        ("￭", r"(\w{3})(\w{3})", r"\1￭ \2"),
        ("￭", r"\.$", " ￭."),
        ("Ġ", " ", " Ġ"),
        ("Ġ", " ", "Ġ"),
        ("</w>", r"(\w+)", r"\1</w>"),
        ("<0xC3>", "e", "<0xC3> <0xA9>"),
    ],
)
def test_subwords_are_rejected(tmp_path, mark, pattern, replacement, line_count):
    with pytest.raises(CheatcodeError, match=f"hyp, line 1: still in subwords .{mark}"):
        read_system(tmp_path, substitute_pattern(pattern, replacement, HYPOTHESIS, line_count))


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [(r"\.$", " .", "ref0 is tokenised"), (".+", lambda m: m[0].lower(), "ref0 is lower-cased")],
)
def test_preprocessing_must_be_on_both_sides(tmp_path, pattern, replacement, message):
    reference = substitute_pattern(pattern, replacement, REFERENCE)
    hypothesis = substitute_pattern(pattern, replacement, HYPOTHESIS)
    assert read_system(tmp_path, hypothesis, [reference]) == hypothesis
    with pytest.raises(CheatcodeError, match=message):
        read_system(tmp_path, HYPOTHESIS, [reference])


def test_lowercase_disables_only_case_check(tmp_path):
    lowercased = [line.lower() for line in HYPOTHESIS]
    assert read_system(tmp_path, lowercased, lowercase=True) == lowercased
    with pytest.raises(CheatcodeError, match="tokenised"):
        read_system(tmp_path, substitute_pattern(r"\.$", " .", lowercased), lowercase=True)


def test_unspaced_script_is_checked_by_character(tmp_path):
    hypothesis = [line.replace("早上", "上午") for line in CHINESE]
    assert read_system(tmp_path, hypothesis, [CHINESE]) == hypothesis
    with pytest.raises(CheatcodeError, match="tokenised with spaces"):
        read_system(tmp_path, substitute_pattern("(..)", r"\1 ", hypothesis), [CHINESE])
    with pytest.raises(CheatcodeError, match=r"line 2: matches line 1 .*offset \+1"):
        read_system(tmp_path, shift_lines(hypothesis, 0, 1), [CHINESE])


@given(st.integers(0, 80), st.integers(-30, 30).filter(bool))
def test_shift_is_reported_with_line_and_offset(tmp_path_factory, start, offset):
    line_number = start + max(0, offset) + 1
    message = f"hyp, line {line_number}: .*offset {re.escape(f'{offset:+d}')}.*shifted"
    with pytest.raises(CheatcodeError, match=message):
        read_system(tmp_path_factory.mktemp("shift"), shift_lines(HYPOTHESIS, start, offset))


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([*range(50), *range(51, 55), 50, *range(55, 120)], "line 51: .*offset -1"),
        ([*range(118), 119, 4], "line 119: .*offset -1"),
        ([*range(9), 70, *range(10, 70), 9, *range(71, 120)], "line 10: matches line 71"),
        ([*range(30), *range(31, 120)], "119 lines.*line 31: .*offset -1"),
    ],
    ids=["recovering", "last line", "swap", "unequal counts"],
)
def test_local_misalignment_is_located(tmp_path, order, message):
    with pytest.raises(CheatcodeError, match=message):
        read_system(tmp_path, [HYPOTHESIS[index] for index in order])


def test_shift_of_weak_system_is_rejected(tmp_path):
    with pytest.raises(CheatcodeError, match=r"offset \+1"):
        read_system(tmp_path, shift_lines(corrupt_words(REFERENCE, 0.65), 0, 1))


def test_shifted_further_reference_is_rejected(tmp_path):
    with pytest.raises(CheatcodeError, match=r"ref1, line 61: .*offset -2"):
        read_system(tmp_path, HYPOTHESIS, [REFERENCE, shift_lines(HYPOTHESIS, 60, -2)])


def test_shifted_source_without_shared_words_is_rejected(tmp_path):
    source = shift_lines(substitute_pattern(r"\w", "ж", SOURCE), 20, 1)
    with pytest.raises(CheatcodeError, match=r"src, line 2\d: .*offset \+1"):
        read_test_set(
            write_lines(tmp_path / "ref", REFERENCE), write_lines(tmp_path / "src", source)
        )


@pytest.mark.parametrize("line_count", [4, 120])
@pytest.mark.parametrize(
    ("source", "message"), [(SOURCE, "copy of the source"), (HYPOTHESIS, "swapped")]
)
def test_source_as_output_is_rejected(tmp_path, source, message, line_count):
    with pytest.raises(CheatcodeError, match=message):
        read_system(tmp_path, SOURCE[:line_count], [REFERENCE[:line_count]], source[:line_count])


def test_copying_is_accepted_in_monolingual_task(tmp_path):
    assert read_system(tmp_path, HYPOTHESIS, source=HYPOTHESIS) == HYPOTHESIS


@pytest.mark.parametrize("line_count", [1, 3, 10, 120])
@pytest.mark.parametrize(
    "hypothesis",
    [
        corrupt_words(REFERENCE, 0.7),
        corrupt_words(REFERENCE, 1),
        [" ".join(["the man in the ."] * (len(line) // 20)) for line in REFERENCE],
        [" ".join(["Hund"] * len(line.split())) for line in SOURCE],
        [" ".join(f"w{i}x{j}" for j in range(len(line) // 5)) for i, line in enumerate(REFERENCE)],
        [REFERENCE[1]] * 120,
        [""] * 120,
        ["," * 30] * 120,
        [f"w{i}," * 30 for i in range(120)],
        [GRAMMAR.generate_pair(False)[1] for _ in range(120)],
    ],
    ids=[
        "weak",
        "random",
        "loop",
        "one word",
        "nonsense",
        "constant",
        "empty",
        "commas",
        "comma loop",
        "unrelated",
    ],
)
def test_weak_output_is_accepted(tmp_path, hypothesis, line_count):
    hypothesis, reference, source = (x[:line_count] for x in (hypothesis, REFERENCE, SOURCE))
    assert read_system(tmp_path, hypothesis, [reference], source) == hypothesis


def test_tweets_that_mention_markup_are_accepted(tmp_path):
    pairs = [
        ('<seg id="1"> broke my parser', '<seg id="1"> has broken my parser'),
        ("love this ##blessed #mood", "adore this ##blessed #mood"),
        ("so tired @@ going home", "so tired@@ going home"),
        ("why does it print &apos; and @-@ lol", "why is it printing &apos; and @-@ lol"),
        ("Rodgers & Hart tonight", "Rodgers &amp; Hart tonight"),
        ("the ▁ sign and <0xC3><0xA9> again", "the ▁sign and <0xC3><0xA9> again"),
        ("wait . . . what ?", "wait . . . what?"),
    ]
    reference, hypothesis = map(list, zip(*pairs, strict=True))
    assert read_system(tmp_path, hypothesis, [reference]) == hypothesis


@given(st.lists(st.tuples(*[st.text("aA .,@#▁Ġ&;猫", max_size=9)] * 3), min_size=1, max_size=30))
def test_arbitrary_lines_are_preserved_or_rejected(tmp_path_factory, rows):
    hypothesis, reference, source = map(list, zip(*rows, ("!", "?", "."), strict=True))
    try:
        actual = read_system(tmp_path_factory.mktemp("lines"), hypothesis, [reference], source)
    except CheatcodeError:
        return
    assert actual == [" ".join(line.split()) for line in hypothesis]


def test_stored_study_outputs_are_accepted():
    systems = systems_in(STORED / "study" / "translations")
    inputs = read_inputs([STORED / "text" / "test.en"], systems, STORED / "text" / "test.de")
    assert len(inputs.systems) == 5


@pytest.mark.parametrize(
    ("name", "system_count"),
    [("wmt21", 19), ("wmt21-en-de", 20), ("mqm/en-de", 8), ("mqm/zh-en", 10)],
)
def test_real_systems_are_accepted_and_their_source_is_not(real_data, name, system_count):
    directory = real_data / name
    references, source = sorted(directory.glob("ref.*")), next(directory.glob("source.*"))
    inputs = read_inputs(references, systems_in(directory / "systems"), source)
    assert len(inputs.systems) == system_count
    with pytest.raises(CheatcodeError, match="another language"):
        read_inputs(references, [("x", source)], None)
