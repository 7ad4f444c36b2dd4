import io
import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import MAX_LINE_CHARACTERS
from cheatcode_fairseq.diagnose.inputs import MAX_SYSTEMS, read_inputs
from tests.support import write_lines


def read_hypotheses(tmp_path, lines, reference_line_count=3):
    ref = write_lines(tmp_path / "ref", ["a line"] * reference_line_count + [""])
    return read_inputs([ref], [("x", write_lines(tmp_path / "hyp", lines))], None).systems["x"]


def build_generate_log(ids):
    lines = ["2027-01-01 | INFO | fairseq_cli.generate | loading model(s)"]
    for i in ids:
        lines += [f"S-{i}\t▁Zeile", f"T-{i}\t<<unk>>"]
        for text in (f"line {i}", "the second best"):
            lines += [f"H-{i}\t-0.5\t▁{text}", f"D-{i}\t-0.5\t{text}", f"P-{i}\t-0.1 -0.2"]
    return [*lines, "Generate test with beam=5: BLEU4 = 1.00"]


def test_empty_translations_are_kept_up_to_reference_length(tmp_path):
    assert read_hypotheses(tmp_path, ["", "b", "", "", ""]) == ["", "b", ""]
    assert read_hypotheses(tmp_path, ["", "", ""]) == ["", "", ""]


@given(st.permutations(range(11)))
@example([10, 2, 0, 1, 3, 4, 5, 6, 7, 8, 9])
def test_generate_log_is_read_in_id_order(tmp_path_factory, ids):
    lines = read_hypotheses(tmp_path_factory.mktemp("log"), build_generate_log(ids), 11)
    assert lines == [f"line {i}" for i in range(11)]


def test_generate_log_accepts_empty_hypothesis_and_no_d_lines(tmp_path):
    assert read_hypotheses(tmp_path, ["H-2\t-1\tc", "H-1\t-inf\t", "H-0\t-1\ta"]) == ["a", "", "c"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a", "b"], "hyp has 2 lines, but .*ref has 3"),
        (["title", "a", "b", "c"], "hyp has 4 lines"),
        (build_generate_log([0, 2, 3]), r"no translation for id 1 \(line 2\)"),
        (build_generate_log([0, 1]), "hyp has 2 lines"),
        (build_generate_log([0, 1, 2]) * 2, "source id 0 twice"),
        ([line for line in build_generate_log([0, 1, 2]) if line[0] != "D"], "still in subwords"),
        (["a", "Coru<0xC3><0xB1>a", "c"], "line 2: still in subwords"),
        (["a", "b" * (MAX_LINE_CHARACTERS + 1), "c"], "line 2: 20,001 characters exceed the limit"),
    ],
)
def test_invalid_hypothesis_file_is_rejected(tmp_path, lines, message):
    with pytest.raises(CheatcodeError, match=message):
        read_hypotheses(tmp_path, lines)


def test_system_limit_is_checked_before_reading(tmp_path):
    systems = [(str(i), tmp_path / "missing") for i in range(MAX_SYSTEMS + 1)]
    with pytest.raises(CheatcodeError, match="exceed the limit"):
        read_inputs([tmp_path / "missing"], systems, None)


def read_references(tmp_path, *references):
    paths = [write_lines(tmp_path / f"ref{i}", lines) for i, lines in enumerate(references)]
    return read_inputs(paths, [("x", write_lines(tmp_path / "hyp", "xyz"))], None).references


@pytest.mark.parametrize("second", [["", "e", "f"], ["d", "e", ""], ["d", "", ""]])
def test_gap_in_further_reference_is_empty_string(tmp_path, second):
    assert read_references(tmp_path, "abc", second) == [list("abc"), second]


def test_gap_in_first_reference_is_filled_from_next_reference(tmp_path):
    assert read_references(tmp_path, ["", "b", ""], "def") == [list("dbf"), ["", "e", ""]]


def test_truncated_further_reference_is_rejected(tmp_path):
    with pytest.raises(CheatcodeError, match="ref1 has 2 lines"):
        read_references(tmp_path, "abc", "de")


def test_standard_input_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("é\r\nb\n".encode())))
    references, stdin = [write_lines(tmp_path / "ref", "ab")], Path("-")
    with pytest.raises(CheatcodeError, match="can be read once, but 2 files"):
        read_inputs(references, [("x", stdin)], stdin)
    assert read_inputs(references, [("x", stdin)], None).systems == {"x": ["é", "b"]}


@pytest.mark.parametrize("content", ["a\nb\n", "<seg>a</seg>\n<seg>b</seg>\n"])
def test_pipe_is_read_whole_in_every_role(content):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content.encode())
    os.close(write_descriptor)
    pipe = Path(f"/dev/fd/{read_descriptor}")
    inputs = read_inputs([pipe], [("x", pipe)], pipe)
    os.close(read_descriptor)
    assert inputs.references[0] == inputs.systems["x"] == inputs.source == ["a", "b"]
