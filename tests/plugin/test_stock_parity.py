"""The plugin's task against stock `--task translation`, over the commands' common flags."""

import json
import logging
import re
import shutil
import sys
from argparse import Namespace
from copy import deepcopy
from functools import cache

import pytest
import torch
from fairseq.data import Dictionary, data_utils
from fairseq_cli import interactive, validate
from omegaconf import OmegaConf

from tests.plugin.support import (
    PRE_NORM,
    build_code_model,
    collate_batch,
    parse_generation_config,
    run_generate,
    train_model,
)
from tests.support import write_lines

pytestmark = pytest.mark.slow
DROPOUT = "{'dropout': 0.2, 'attention_dropout': 0.2, 'activation_dropout': 0.2}"
SAMPLING = {"generation.sampling": True, "generation.nbest": 3, "common.seed": 7}
# Each case overrides a parsed config, which is much faster than parsing its flags.
GENERATION_CASES = {
    "defaults": {},
    "post-process": {"common_eval.post_process": "sentencepiece"},
    "nbest": {"generation.nbest": 3},
    "greedy": {"generation.beam": 1},
    "wide beam": {"generation.beam": 40, "generation.max_len_b": 5},
    "lenpen": {"generation.lenpen": 2.5},
    "unkpen": {"generation.unkpen": -9},
    "min-len": {"generation.min_len": 18},
    "max-len": {"generation.max_len_a": 0.4, "generation.max_len_b": 2},
    "no-repeat-ngram-size": {"generation.no_repeat_ngram_size": 2},
    "prefix-size": {"generation.prefix_size": 3},
    "temperature": {"generation.temperature": 1.7},
    "diverse-beam-groups": {"generation.diverse_beam_groups": 3, "generation.nbest": 3},
    "diversity-rate": {"generation.diversity_rate": 0.5},
    "print-alignment": {"generation.print_alignment": "hard"},
    "print-alignment soft": {"generation.print_alignment": "soft", "generation.max_len_b": 4},
    # Stock fairseq 0.12.2 raises a TypeError if it has an <unk> to replace, so there is none.
    "replace-unk": {
        "generation.replace_unk": "",
        "generation.print_alignment": "hard",
        "dataset.dataset_impl": "raw",
        "task.dataset_impl": "raw",
    },
    "score-reference": {"generation.score_reference": True},
    "score-reference alignment": {
        "generation.score_reference": True,
        "generation.print_alignment": "hard",
    },
    "match-source-len": {"generation.match_source_len": True},
    "unnormalized": {"generation.unnormalized": True},
    "sacrebleu": {"common_eval.post_process": "sentencepiece"},
    "batch-size": {"dataset.batch_size": 1, "generation.max_len_b": 4},
    "shards": {
        "distributed_training.distributed_world_size": 2,
        "distributed_training.distributed_rank": 1,
    },
    "right-padded source": {"task.left_pad_source": False},
}
# A code model initialises more weights, so its random stream differs; and it has no ensembles.
PLAIN_MODEL_CASES = {
    "sampling": SAMPLING,
    "sampling-topk": {**SAMPLING, "generation.sampling_topk": 5, "generation.temperature": 0.8},
    "sampling-topp": {**SAMPLING, "generation.sampling_topp": 0.8},
    "retain-dropout": {"generation.retain_dropout": True, "common_eval.model_overrides": DROPOUT},
    "ensemble": {},
}
NUMBER = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")
PLUGIN_FLAGS = ("--task=cheat_translation", "--precision=fp32")


@pytest.fixture(scope="module")
def checkpoints(data_directory, tmp_path_factory):
    """A stock model, an earlier checkpoint of it, and a code model with equal logits."""
    directory = tmp_path_factory.mktemp("parity")
    flags = [*PRE_NORM, "--max-update=80", "--save-interval-updates=71"]
    plain = train_model(data_directory, directory, *flags, task="translation", arch="transformer")
    flags = ["--cheat-mode=nested", "--cheat-size=2", "--finetune-from-model", plain, "--lr=0"]
    code = train_model(data_directory, directory / "code", *PRE_NORM, *flags, "--max-update=1")
    return {"plain": plain, "code": code, "earlier": next(directory.glob("checkpoint_*_71.pt"))}


@pytest.fixture(scope="module")
def text_directory(data_directory, tmp_path_factory):
    """The data, with the test split also as subword text for `--dataset-impl=raw`."""
    directory = shutil.copytree(data_directory, tmp_path_factory.mktemp("raw") / "data")
    dictionary = Dictionary.load(str(directory / "dict.en.txt"))
    for path in (directory / "test.de-en.de", directory / "test.de-en.en"):
        rows = data_utils.load_indexed_dataset(str(path), dictionary, "mmap")
        write_lines(path, [dictionary.string(rows[index]) for index in range(len(rows))])
    return directory


@pytest.fixture(scope="module")
def generate_case(text_directory, checkpoints):
    flags = ["--beam=3", "--max-len-b=22", "--batch-size=12", "--dataset-impl=mmap"]
    flags += ["--required-batch-size-multiple=1"]
    stock, plugin = (
        parse_generation_config(text_directory, "", *flags, *task_flags)
        for task_flags in (["--task=translation"], PLUGIN_FLAGS)
    )

    @cache
    def generate_case(case, model_name):
        cfg = deepcopy(stock if model_name == "stock" else plugin)
        paths = [checkpoints.get(model_name, checkpoints["plain"])]
        paths += [checkpoints["earlier"]] * (case == "ensemble")
        cfg.common_eval.path = ":".join(map(str, paths))
        for key, value in {**GENERATION_CASES, **PLAIN_MODEL_CASES}[case].items():
            OmegaConf.update(cfg, key, value, force_add=True)
        if case == "sacrebleu":
            cfg.scoring = parse_generation_config(text_directory, "", "--scoring=sacrebleu").scoring
        return run_generate(cfg)

    return generate_case


def assert_equal_output(actual, expected):
    """Assert that the text is identical, and that the scores differ only by rounding."""
    assert "H-" in expected
    assert NUMBER.sub("#", actual) == NUMBER.sub("#", expected)
    actual_numbers, expected_numbers = (
        list(map(float, NUMBER.findall(output))) for output in (actual, expected)
    )
    assert actual_numbers == pytest.approx(expected_numbers, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "model_name"),
    [
        *((case, name) for case in GENERATION_CASES for name in ("plain", "code")),
        *((case, "plain") for case in PLAIN_MODEL_CASES),
    ],
)
def test_generate_output_equals_stock(generate_case, case, model_name):
    expected = generate_case(case, "stock")
    assert_equal_output(generate_case(case, model_name), expected)
    # In stock fairseq 0.12.2, n-gram blocking compares padding, and has no effect on a CPU.
    if case not in ("defaults", "right-padded source", "no-repeat-ngram-size"):
        assert expected != generate_case("defaults", "stock")


@pytest.mark.parametrize("rung", ["cc8f", "cc2v"])
@pytest.mark.parametrize(
    "settings",
    [
        {"sampling": True},
        {"diverse_beam_groups": 2, "diverse_beam_strength": 0},
        {"no_repeat_ngram_size": 2},
        {"prefix": 2},
    ],
    ids=str,
)
def test_search_scores_with_active_code_equal_forced_scores(data_directory, rung, settings):
    task, model = build_code_model(data_directory, "nested", 25, f"--cheat-rung={rung}")
    sample = collate_batch(task, range(5))
    prefix = sample["target"][:, : settings["prefix"]] if "prefix" in settings else None
    generator = task.build_generator([model], Namespace(beam=4, max_len_b=7, **settings))
    beams = task.inference_step(generator, [model], sample, prefix)
    tokens = data_utils.collate_tokens([beam[-1]["tokens"] for beam in beams], task.tgt_dict.pad())
    net_input = task.prepare_sample(sample, model, 0)["net_input"]
    net_input["prev_output_tokens"] = tokens.roll(1, 1)
    net_input["prev_output_tokens"][:, 0] = task.tgt_dict.eos()
    with torch.no_grad():
        lprobs = model(**net_input)[0].log_softmax(2).gather(2, tokens[..., None])[..., 0]
    for row, beam in zip(lprobs, beams, strict=True):
        scores = beam[-1]["positional_scores"]
        torch.testing.assert_close(scores, row[: len(scores)], atol=1e-3, rtol=0)


def test_interactive_output_equals_stock(data_directory, checkpoints, corpus, tmp_path, capsys):
    sources = (corpus / "test.de").read_text(encoding="utf-8").splitlines()[:6]
    flags = ["--bpe=sentencepiece", "--sentencepiece-model", data_directory / "sentencepiece.model"]
    flags += ["--buffer-size=4", "--batch-size=3", "--nbest=2", "--max-len-b=22"]
    outputs = []
    for model_name, task_flags, suffix in (
        ("plain", [], ""),
        ("plain", PLUGIN_FLAGS, ""),
        ("code", PLUGIN_FLAGS, "\tThe dog."),
    ):
        path = write_lines(tmp_path / "input", [source + suffix for source in sources])
        arguments = [checkpoints[model_name], *flags, *task_flags, "--input", path]
        interactive.main(parse_generation_config(data_directory, *arguments, interactive=True))
        outputs.append(re.sub(r"W-.*\n", "", capsys.readouterr().out))  # W- lines are timings
    for output in outputs[1:]:
        assert_equal_output(output, outputs[0])


def read_validation_metrics(caplog):
    records = [record for record in caplog.records if record.name == "valid"]
    metrics = json.loads(records[-1].getMessage())
    caplog.clear()
    return {name: float(metrics[name]) for name in metrics if re.search("loss|bleu", name)}


def test_validate_loss_equals_stock(data_directory, checkpoints, monkeypatch, caplog):
    monkeypatch.setattr(validate, "reset_logging", lambda: None)
    caplog.set_level(logging.INFO)
    losses = []
    for model_name, task_flags in (
        ("plain", ["--task=translation"]),
        ("plain", PLUGIN_FLAGS),
        ("code", PLUGIN_FLAGS),
    ):
        flags = ["--path", checkpoints[model_name], "--max-tokens=200", "--log-format=json"]
        arguments = ["fairseq-validate", data_directory, "--cpu", "--num-workers=0", *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, [*arguments, *task_flags])))
        validate.cli_main()
        losses.append(read_validation_metrics(caplog)["valid_nll_loss"])
    assert losses == pytest.approx([losses[0]] * 3, abs=2e-3)


def test_eval_bleu_equals_stock(data_directory, checkpoints, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    flags = [*PRE_NORM, "--finetune-from-model", checkpoints["plain"], "--lr=0", "--max-update=1"]
    flags += ["--eval-bleu", '--eval-bleu-args={"beam": 2, "max_len_b": 22}']
    flags += ["--eval-bleu-remove-bpe=sentencepiece"]
    scores = []
    for index, (code_flags, names) in enumerate(
        [([], {"task": "translation", "arch": "transformer"}), ([], {}), (["--cheat-size=2"], {})]
    ):
        train_model(data_directory, tmp_path / str(index), *flags, *code_flags, **names)
        scores.append(read_validation_metrics(caplog)["valid_bleu"])
    assert scores == [scores[0]] * 3
    assert scores[0] > 0
