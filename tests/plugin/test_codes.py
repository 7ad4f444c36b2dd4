"""The `--cheat-*` generation flags."""

import json
from argparse import Namespace

import pytest
import torch
from fairseq_cli.interactive import make_batches

from cheatcode_fairseq.codes.code_set import Codes
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import CodeRung
from cheatcode_fairseq.plugin.second_input import SecondInput
from tests.plugin.support import (
    build_code_model,
    build_task_and_model,
    collate_batch,
    encode_target,
    parse_training_config,
    translate_rows,
)
from tests.support import read_lines, write_lines

LINE_INDICES = range(24)


@pytest.fixture(scope="module")
def nested_model(data_directory):
    return build_code_model(data_directory, "nested", 25)


@pytest.fixture
def decode_test_set(nested_model, data_directory):
    """A function that translates the test split with the provided flags."""
    task, model = nested_model

    def decode_test_set(*flags, bpe=None):
        task.cfg = parse_training_config(data_directory, *flags).task
        task.second_input = SecondInput(task.cfg, task.tgt_dict)
        task.build_bpe(bpe)
        return {
            line: best[0]
            for line, best in translate_rows(task, model, LINE_INDICES, beam=2).items()
        }

    return decode_test_set


def list_subword_lines(task, name):
    return [task.tgt_dict.string(task.dataset("test")[line][name]) for line in LINE_INDICES]


def build_fixed_codes(*rows):
    return Codes(CodeRung(False, len(rows[0])), [torch.tensor([row]) for row in rows])


@pytest.mark.parametrize(
    ("bits", "expected"),
    [(1, [-2, 0, 0, 0, 0]), (2, [-2, -1, 0, 1, 1]), (4, [-2, -0.75, 0, 1.25, 1.75])],
)
def test_quantisation_follows_the_papers_formula(bits, expected):
    assert build_fixed_codes([-5, -0.7, 0.1, 1.3, 2]).quantised(bits).values[0].tolist() == [
        expected
    ]


def test_mix_weights_first_code_by_lambda():
    assert build_fixed_codes([1.0, 0.0]).mix(build_fixed_codes([0.0, 2.0]), 0.25).values[
        0
    ].tolist() == [[0.25, 1.5]]


@pytest.mark.parametrize("name", ["cc25f", "cc16v"])
def test_training_scales_codes_into_range(data_directory, name):
    task, model = build_code_model(data_directory, "nested", 25)
    cheat, rung = model.encoder.cheat, CodeRung.parse_name(name)
    cheat.words.data *= 50
    target = collate_batch(task, LINE_INDICES)["target"]
    encode_target(model.train(), target)
    codes = Codes.encode_tokens(
        cheat.eval(), [row[row != task.tgt_dict.pad()] for row in target], rung
    )
    assert torch.cat(codes.values).abs().max() == pytest.approx(1.6, abs=1e-3)
    internal_code = encode_target(model, target, rung)[0]
    torch.testing.assert_close(codes.build_model_input(cheat), internal_code, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rung", ["cc8f", "cc2v"])
def test_cheat_input_is_aligned_by_line(nested_model, decode_test_set, tmp_path, rung):
    targets, flag = list_subword_lines(nested_model[0], "target"), f"--cheat-rung={rung}"
    expected = decode_test_set(flag)
    changed = write_lines(tmp_path / "b", [*targets[:7], targets[0], *targets[8:]])
    translations = decode_test_set(flag, "--cheat-input", changed)
    assert [line for line in LINE_INDICES if translations[line] != expected[line]] == [7]


def test_plain_cheat_input_requires_bpe_flags(decode_test_set, data_directory, corpus):
    bpe_flags = Namespace(
        bpe="sentencepiece", sentencepiece_model=str(data_directory / "sentencepiece.model")
    )
    assert decode_test_set("--cheat-input", corpus / "test.en", bpe=bpe_flags) == decode_test_set()
    with pytest.raises(CheatcodeError, match="not in the target dictionary"):
        decode_test_set("--cheat-input", corpus / "test.en")


@pytest.mark.parametrize("rung", ["cc0", "cc8f", "cc2v"])
def test_saved_codes_reproduce_translation(decode_test_set, tmp_path, rung):
    flags = [f"--cheat-rung={rung}", "--cheat-bits=3"]
    saved = decode_test_set(*flags, "--cheat-save-codes", tmp_path / "codes")
    assert saved == decode_test_set(*flags) == decode_test_set("--cheat-codes", tmp_path / "codes")
    floats = torch.cat(Codes.load_file(tmp_path / "codes").values)
    assert set(floats.unique().tolist()) <= {step / 2 for step in range(-4, 4)}
    assert (saved == decode_test_set(flags[0])) == (rung == "cc0")


def test_cheat_mix_interpolates_between_inputs(nested_model, decode_test_set, tmp_path):
    other = write_lines(tmp_path / "b", list_subword_lines(nested_model[0], "target")[::-1])
    mixes = [
        decode_test_set("--cheat-rung=cc8f", "--cheat-mix", other, f"--cheat-lambda={x}")
        for x in (1, 0.5, 0)
    ]
    assert mixes[0] == decode_test_set("--cheat-rung=cc8f")
    assert mixes[2] == decode_test_set("--cheat-rung=cc8f", "--cheat-input", other)
    assert mixes[1] not in (mixes[0], mixes[2])


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ({}, ["[0, 1]"] * 23, "23 sentences, but the data has 24"),
        ({}, ["[0, 1]", "[0]"], "code 2: cc2f needs a list of 2 numbers"),
        ({}, ["[0, NaN]"], "code 1: cc2f needs"),
        ({}, ['["a", 1]'], "code 1: cc2f needs"),
        ({"rung": "cc2v"}, ["[]"], "a list of tokens"),
        ({"rung": "cc3f"}, ["[0, 1, 2]"] * 24, "No rung cc3f"),
        ({"rung": "big"}, [], "not a file of codes"),
        ({"model": "other"}, ["[0, 1]"] * 24, "Model digest mismatch"),
        ({"cheat_codes": 2}, [], "format 2. Upgrade"),
    ],
)
def test_invalid_codes_file_is_rejected(decode_test_set, tmp_path, header, rows, message):
    header_line = json.dumps({"cheat_codes": 1, "rung": "cc2f", **header})
    with pytest.raises(CheatcodeError, match=message):
        decode_test_set("--cheat-codes", write_lines(tmp_path / "codes", [header_line, *rows]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cheat-mix={}"], "Mix fixed codes"),
        (["--cheat-mix={}", "--cheat-rung=cc1f", "--cheat-lambda=2"], "from 0 to 1"),
        (["--cheat-lambda=1"], "needs --cheat-mix"),
        (["--cheat-bits=0"], "1 to 32 bits"),
        (["--cheat-input={}", "--cheat-codes={}"], "not both"),
        (["--cheat-save-codes={}"], "not a file of codes"),
    ],
)
def test_invalid_flags_are_rejected_without_overwriting(
    nested_model, decode_test_set, tmp_path, flags, message
):
    text = write_lines(tmp_path / "b", lines := list_subword_lines(nested_model[0], "target"))
    with pytest.raises(CheatcodeError, match=message):
        decode_test_set(*(flag.format(text) for flag in flags))
    assert read_lines(text) == lines


def test_decoding_flags_are_rejected_in_training(data_directory):
    with pytest.raises(CheatcodeError, match="not for training"):
        build_task_and_model(data_directory, "--cheat-size=2", "--cheat-bits=8")


def test_interactive_lines_keep_their_second_input(nested_model, decode_test_set):
    task, model = nested_model
    expected = decode_test_set("--cheat-rung=cc2v")
    sources, targets = list_subword_lines(task, "source"), list_subword_lines(task, "target")
    # The last line repeats the source of line 0, and must not get its code.
    input_lines = [
        *map("\t".join, zip(sources, targets, strict=True)),
        f"{sources[0]}\t{targets[1]}",
    ]
    dataset = Namespace(max_tokens=None, batch_size=1, skip_invalid_size_inputs_valid_test=False)
    cfg = Namespace(generation=Namespace(constraints=None), dataset=dataset)
    generator, actual = task.build_generator([model], Namespace(beam=2, max_len_b=12)), {}
    for batch in make_batches(input_lines, cfg, task, task.max_positions(), str):
        sample = {"net_input": {"src_tokens": batch.src_tokens, "src_lengths": batch.src_lengths}}
        (beams,) = task.inference_step(generator, [model], sample)
        actual[int(batch.ids)] = beams[0]["tokens"].tolist()
    assert actual.pop(24) != expected[0]
    assert actual == expected
    with pytest.raises(CheatcodeError, match="source<TAB>second input"):
        list(make_batches(sources, cfg, task, task.max_positions(), str))


def test_plain_model_ignores_interactive_second_input(data_directory):
    task, _ = build_task_and_model(data_directory)
    (alone, paired), _ = task.get_interactive_tokens_and_lengths(["▁Der", "▁Der\t▁The"], str)
    assert torch.equal(alone, paired)
