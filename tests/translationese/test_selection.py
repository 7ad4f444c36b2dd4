"""Validation data, model selection, training seeds and the comparison with chance."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cheatcode_fairseq.classifiers.config import TrainingConfig
from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.selection import find_equal_error_threshold
from cheatcode_fairseq.classifiers.training import (
    BalancedLoss,
    TrainingTask,
    compute_machine_probabilities,
    train_model,
)
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.translationese import api
from cheatcode_fairseq.translationese.accuracy import Predictions, compute_chance_p_value
from cheatcode_fairseq.translationese.validation import hold_out_examples
from tests.support import read_lines, write_lines
from tests.translationese.support import copy_inputs, run_experiment

SEEDS_CONFIG = [
    'precision = "fp32"',
    'classifiers = ["text"]',
    "text = {epochs = 5, lr = [1e-9, 3e-3], batch = 32, freeze_embeddings = false}",
    "attribution.text_sentences = 10",
]


def build_examples(original_count, machine_count):
    return [
        Example("train", label, Path("train"), number, f"Sentence {number}", None)
        for label, count in enumerate((original_count, machine_count))
        for number in range(1, count + 1)
    ]


def build_linear_task(valid_labels):
    """Training makes P(machine) rise with the input. At first it falls."""
    model, inputs = torch.nn.Linear(1, 2, bias=False), torch.tensor([[-1.0], [1.0]])
    model.weight.data = torch.tensor([[0.1], [-0.1]])
    criterion = BalancedLoss([0, 1])
    return TrainingTask(
        model,
        lambda indices: criterion(model(inputs[indices]), indices),
        [0, 0],
        lambda: model(inputs),
        valid_labels,
    )


def test_holdout_takes_fraction_of_each_class_in_blocks():
    examples = build_examples(3000, 1000)
    train, valid = hold_out_examples(examples, 0.1, seed=1)
    assert np.bincount([example.label for example in valid]).tolist() == [300, 100]
    assert set(train) == set(examples) - set(valid)
    line_numbers = [example.line_number for example in valid if example.label == 0]
    assert 0 < np.count_nonzero(np.diff(line_numbers) > 1) < 10
    assert valid == hold_out_examples(examples, 0.1, seed=1)[1]
    assert valid != hold_out_examples(examples, 0.1, seed=2)[1]


@pytest.mark.parametrize(
    ("original", "machine", "expected"),
    [
        ([0.1, 0.2], [0.8, 0.9], 0.5),
        ([0.01, 0.02, 0.03, 0.07], [0.02, 0.05, 0.08, 0.09], 0.04),
        ([0.01, 0.02, 0.03, 0.07] * 50, [0.02, 0.05, 0.08, 0.09], 0.04),
        ([0.3], [0.3], 0.5),
    ],
)
def test_threshold_equalises_error_rates(original, machine, expected):
    threshold = find_equal_error_threshold(np.array(original), np.array(machine))
    assert threshold == pytest.approx(expected)


@pytest.mark.parametrize(("valid_labels", "expected"), [([0, 1], (0.1, 4)), ([1, 0], (1e-3, 1))])
def test_training_restores_best_epoch_of_best_learning_rate(valid_labels, expected):
    task = build_linear_task(valid_labels)
    config = TrainingConfig(epochs=4, lr=[0.1, 1e-3, 1e-2], batch=2)
    selection = train_model(task, config, 1, Display(quiet=True), "")
    assert (selection["selected"]["lr"], selection["selected"]["epoch"]) == expected
    assert len(selection["trials"]) == 12
    actual = compute_machine_probabilities(task.compute_valid_logits().detach())
    assert actual.tolist() == selection["probabilities"]


def test_non_finite_loss_stops_training():
    task = build_linear_task([0, 1])
    task.model.weight.data.fill_(torch.nan)
    with pytest.raises(CheatcodeError, match=r"the loss is nan by step 1\. Reduce lr = 0\.1"):
        train_model(task, TrainingConfig(epochs=2, lr=0.1, batch=2), 1, Display(quiet=True), "")


def test_majority_class_predictor_is_at_chance():
    examples = build_examples(90, 10)
    constant = Predictions({example.line_id: 0.1 for example in examples}, 0.5)
    perfect = Predictions({example.line_id: example.label for example in examples}, 0.5)
    assert compute_chance_p_value(examples, [perfect]) < 1e-9
    assert compute_chance_p_value(examples, [perfect, constant]) == 1


@pytest.mark.slow
def test_seeds_share_selection_that_ignores_test_labels(synthetic_directory, tmp_path):
    inputs, output_directory = copy_inputs(synthetic_directory, tmp_path / "in"), tmp_path / "out"
    assert run_experiment(inputs, output_directory, config=SEEDS_CONFIG) == 0
    results = api.load_results(output_directory)
    selections = results["selections"]
    assert [(row["seed"], len(row["trials"])) for row in selections] == [(1, 10), (2, 5), (3, 5)]
    assert {row["selected"]["lr"] for row in selections} == {3e-3}
    [accuracy] = results["accuracy"]
    assert accuracy["value"] == pytest.approx(np.mean(accuracy["seed_values"]))
    assert len(set(results["views"]["text"]["rows"][1]["delta"]["seed_values"])) == 3
    assert "mean of 3 seeds" in dict(api.summary(results))["text"]

    # With half of each test file moved to the other, the same classifiers are at chance.
    paths = [inputs / "test.original", inputs / "test.machine"]
    lines = [line for path in paths for line in read_lines(path)]
    for offset, path in enumerate(paths):
        write_lines(path, lines[offset::2])
    assert run_experiment(inputs, output_directory, config=SEEDS_CONFIG) == 0
    results = api.load_results(output_directory)
    assert results["selections"] == selections
    assert (results["views"], results["unattributed"]) == ({}, ["text"])
    table_names = {path.stem for path in (output_directory / "tables").iterdir()}
    assert table_names == {"table-1", "table-2", "selection"}
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "not significantly better than chance" in page
    assert 'id="shading"' not in page


def test_several_learning_rates_need_validation_data(synthetic_directory, tmp_path, capsys):
    config = ["valid_fraction = 0", *SEEDS_CONFIG]
    assert run_experiment(synthetic_directory, tmp_path / "out", config=config) == 1
    assert "text.lr has 2 values, but there is no validation data" in capsys.readouterr().err
