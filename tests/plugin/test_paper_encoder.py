"""`--cheat-encoder paper`: a GRU and a linear bottleneck, and nothing else."""

import pytest
import torch

from cheatcode_fairseq.core.rungs import CodeRung
from tests.plugin.support import build_code_model, collate_batch, encode_target, translate_rows

both_modes = pytest.mark.parametrize(("mode", "size"), [("fixed", 3), ("per-token", 2)])


def build_paper_model(data_directory, mode, size, *flags):
    return build_code_model(data_directory, mode, size, "--cheat-encoder=paper", *flags)


@both_modes
def test_code_is_a_linear_function_of_the_gru_states(data_directory, mode, size):
    task, model = build_paper_model(data_directory, mode, size)
    encoder, targets = model.encoder.cheat, collate_batch(task, range(6))["target"]
    (bottleneck,) = encoder.bottleneck.values()
    for code, target in zip(encode_target(model, targets)[0].values, targets, strict=True):
        states = encoder.compute_gru_states(target[target != task.tgt_dict.pad()][None])[0]
        expected = bottleneck(states.mean(0, keepdim=True) if mode == "fixed" else states)
        torch.testing.assert_close(code[: len(expected)], expected, atol=1e-5, rtol=0)


def test_all_weights_are_the_papers_and_get_gradients(data_directory):
    task, model = build_paper_model(data_directory, "nested", 25)
    extras = ("words", "reader", "cheat_scorer", "embed_rung")
    assert not [name for name in model.state_dict() if any(extra in name for extra in extras)]
    sample = collate_batch(task, range(4))
    second_input = {"cheat_tokens": sample["target"], "cheat_rung": CodeRung.parse_name("cc0")}
    model.train()(**sample["net_input"], **second_input)[0].sum().backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@both_modes
@torch.no_grad()
def test_search_scores_equal_the_full_pass_and_depend_on_the_code(data_directory, mode, size):
    task, model = build_paper_model(data_directory, mode, size)
    for line, (tokens, score) in translate_rows(task, model, range(4)).items():
        sample, ids = collate_batch(task, [line]), torch.tensor([tokens])
        inputs = {**sample["net_input"], "prev_output_tokens": ids.roll(1)}
        own, other = (
            model(**inputs, cheat_tokens=target)[0].log_softmax(2).gather(2, ids[..., None]).mean()
            for target in (sample["target"], collate_batch(task, [line + 4])["target"])
        )
        assert own == pytest.approx(score, abs=1e-4)
        assert other != pytest.approx(score, abs=1e-4)
