"""Test sentences that also occur in the training files."""

import json

import pytest

from cheatcode_fairseq.classifiers.text_model import SubwordTokenizer, TextModel
from cheatcode_fairseq.translationese import api
from cheatcode_fairseq.translationese.overlap import SplitOverlap
from tests.support import write_lines
from tests.translationese.support import MINIMAL_CONFIG, copy_inputs, run_experiment

LINES = {
    "train.original": [
        "The doctor lives in London.",
        "The driver works in Boston by the river and likes it.",
        "The painter sings in Chicago.",
    ],
    "train.machine": [
        "The doctor works in Berlin.",
        "",
        "The driver stays in Munich.",
        "The painter stays in Hamburg.",
    ],
    "test.original": ["The teacher stays in London."],
    "test.machine": ["The teacher sings in Berlin."],
}
DUPLICATES = [
    "The doctor lives in London.",  # identical
    "The driver works in Boston by the money and likes it.",  # one edit in eleven words
    "the driver stays in Munich",  # differs in case, punctuation and class
]
TRAINING_SENTENCES = [line for line in LINES["train.original"] + LINES["train.machine"] if line]


@pytest.fixture
def input_directory(synthetic_directory, tmp_path):
    directory = copy_inputs(synthetic_directory, tmp_path / "inputs")
    for name, lines in LINES.items():
        write_lines(directory / name, lines)
    return directory


@pytest.fixture
def training_calls(monkeypatch):
    """The token ids that each text model was trained on."""
    calls, build_training_task = [], TextModel.build_training_task

    def record_call(model, train, *arguments):
        calls.append(train.token_ids)
        return build_training_task(model, train, *arguments)

    monkeypatch.setattr(TextModel, "build_training_task", record_call)
    return calls


def run_minimal(input_directory, *flags):
    output_directory = input_directory.parent / "out"
    config = ["valid_fraction = 0", *MINIMAL_CONFIG]
    return run_experiment(input_directory, output_directory, "--lang=en", *flags, config=config)


def read_overlap_counts(input_directory):
    results = api.load_results(input_directory.parent / "out")
    return results["excluded_training_sentences"], results["test_sentences_in_training"]


def add_test_lines(input_directory, lines):
    write_lines(input_directory / "test.original", [*LINES["test.original"], *lines])


def test_disjoint_splits_add_no_stage_input(input_directory, tmp_path):
    assert run_minimal(input_directory) == 0
    assert read_overlap_counts(input_directory) == (0, 0)
    record = json.loads((tmp_path / "out" / "text" / ".stage.json").read_bytes())
    assert "excluded lines" not in record["inputs"]


def test_partial_overlap_is_excluded_and_counted(input_directory, training_calls, tmp_path, capsys):
    add_test_lines(input_directory, DUPLICATES)
    assert run_minimal(input_directory) == 0
    remaining = [TRAINING_SENTENCES[index] for index in (2, 3, 5)]
    assert training_calls == [SubwordTokenizer(input_directory / "bert").encode_texts(remaining)]
    assert read_overlap_counts(input_directory) == (3, 0)
    for text in (capsys.readouterr().err, (tmp_path / "out" / "report.html").read_text()):
        assert "excluded as duplicates of test sentences: 3." in text


@pytest.mark.parametrize(
    ("name", "lines", "rejected_name"),
    [
        ("test.original", LINES["train.original"], "test.original"),
        ("test.machine", DUPLICATES[1:], "test.machine"),
        ("test.machine", [*LINES["train.machine"], *LINES["test.machine"]], "train.machine"),
    ],
)
def test_complete_overlap_is_rejected(
    input_directory, tmp_path, capsys, name, lines, rejected_name
):
    write_lines(input_directory / name, lines)
    assert run_minimal(input_directory) == 1
    message = capsys.readouterr().err
    assert str(input_directory / rejected_name) in message
    assert "--skip-input-checks" in message
    assert not (tmp_path / "out").exists()


def test_skip_checks_trains_on_complete_overlap_and_reports_it(input_directory, capsys):
    for class_name in ("original", "machine"):
        write_lines(input_directory / f"test.{class_name}", LINES[f"train.{class_name}"])
    assert run_minimal(input_directory, "--skip-input-checks") == 0
    assert read_overlap_counts(input_directory) == (0, 6)
    assert "occur in the training data: 6." in " ".join(capsys.readouterr().out.split())


def test_finished_directory_keeps_its_data_until_retrain(
    input_directory, training_calls, monkeypatch
):
    add_test_lines(input_directory, DUPLICATES)
    with monkeypatch.context() as patch:  # release 0.1.0 excluded no training line
        patch.setattr(SplitOverlap, "training_line_ids", frozenset())
        assert run_minimal(input_directory) == 0
    assert run_minimal(input_directory) == 0
    assert read_overlap_counts(input_directory) == (0, 3)
    assert run_minimal(input_directory, "--retrain") == 0
    assert read_overlap_counts(input_directory) == (3, 0)
    assert list(map(len, training_calls)) == [6, 3]


def test_new_test_set_needs_retrain_only_if_it_overlaps_trained_lines(
    input_directory, training_calls, capsys
):
    add_test_lines(input_directory, DUPLICATES[:1])
    assert run_minimal(input_directory) == 0
    add_test_lines(input_directory, ["The teacher works in Boston."])
    assert run_minimal(input_directory) == 0
    assert read_overlap_counts(input_directory) == (1, 0)
    add_test_lines(input_directory, DUPLICATES[1:])
    assert run_minimal(input_directory) == 1
    assert "(changed: excluded lines, training text)" in capsys.readouterr().err
    assert run_minimal(input_directory, "--retrain") == 0
    assert read_overlap_counts(input_directory) == (2, 0)
    assert list(map(len, training_calls)) == [5, 4]


def write_validation_files(input_directory, original_lines, machine_lines):
    paths = (input_directory / f"valid.{name}" for name in ("original", "machine"))
    return ["--valid", *map(write_lines, paths, (original_lines, machine_lines))]


def test_validation_overlaps_neither_training_nor_test_data(input_directory, training_calls):
    machine_lines = ["The doctor sings in Munich.", *LINES["test.machine"]]
    test_lines = [*LINES["test.machine"], "The teacher works in Hamburg."]
    write_lines(input_directory / "test.machine", test_lines)
    flags = write_validation_files(input_directory, DUPLICATES[:1], machine_lines)
    assert run_minimal(input_directory, *flags) == 0
    tokenizer = SubwordTokenizer(input_directory / "bert")
    assert training_calls == [tokenizer.encode_texts(TRAINING_SENTENCES[1:])]
    results = api.load_results(input_directory.parent / "out")
    assert results["selections"][0]["sentences"] == 2
    assert results["excluded_training_sentences"] == results["excluded_validation_duplicates"] == 1


@pytest.mark.parametrize(
    ("split", "message"),
    [("test", "also occurs in --train or --valid"), ("train", "besides the validation sentences")],
)
def test_validation_files_equal_to_another_split_are_rejected(
    input_directory, capsys, split, message
):
    class_lines = (LINES[f"{split}.{name}"] for name in ("original", "machine"))
    assert run_minimal(input_directory, *write_validation_files(input_directory, *class_lines)) == 1
    assert message in " ".join(capsys.readouterr().err.split())
