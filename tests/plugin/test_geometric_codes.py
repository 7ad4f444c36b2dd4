"""The default fixed code: its remainder at each position, and its gate after an incorrect token."""

import pytest
import torch
from torch import nn

from cheatcode_fairseq.codes.code_attention import CodeAttention
from cheatcode_fairseq.codes.code_encoder import SUM_SCALE, WORD_GAIN
from cheatcode_fairseq.codes.code_expander import CodeExpander
from cheatcode_fairseq.codes.code_set import Codes
from cheatcode_fairseq.codes.geometric import DECAY, GeometricAdapter, GeometricEncoder
from cheatcode_fairseq.core.rungs import CodeRung

RUNG, VOCABULARY_SIZE = CodeRung(per_token=False, size=25), 500


@pytest.fixture
def adapter():
    torch.manual_seed(0)
    encoder = GeometricEncoder(nn.Embedding(VOCABULARY_SIZE, 8), 8, [RUNG]).eval()
    return GeometricAdapter(encoder, CodeExpander(8, [RUNG]), [CodeAttention(8, 8, 1, 25)], None)


def read_remainder(adapter, code, outputs, contributions=None):
    """Return the remainder (B x T x N) and its gate (B x T) along the tokens `outputs`."""
    state = adapter.create_state(code)
    adapter.update_state(state, outputs.roll(1, 1), contributions)
    return SUM_SCALE * state.remainder.values, state.remainder.dimension_mask[..., 0]


def encode_and_save(adapter, targets, path):
    Codes.encode_tokens(adapter.encoder, list(targets), RUNG).save(path)
    return Codes.load_file(path).build_model_input(adapter.encoder)


def test_saved_code_gives_each_of_45_tokens_the_same_signal(adapter, tmp_path):
    targets = torch.randint(VOCABULARY_SIZE, (20, 60))
    code = encode_and_save(adapter, targets, tmp_path / "codes.jsonl")
    remainder, gate = read_remainder(adapter, code, targets)
    vectors = WORD_GAIN * adapter.encoder.words[targets]
    expected = [sum(DECAY**k * vectors[:, t + k] for k in range(60 - t)) for t in range(45)]
    torch.testing.assert_close(remainder[:, :45], torch.stack(expected, 1), atol=0.3, rtol=0)
    assert gate[:, :45].min() > 0.5


def test_gate_closes_after_an_incorrect_token(adapter, tmp_path):
    targets = torch.randint(VOCABULARY_SIZE, (20, 30))
    outputs = targets.clone()
    outputs[:, 5] = (targets[:, 5] + 1) % VOCABULARY_SIZE
    code = encode_and_save(adapter, targets, tmp_path / "codes.jsonl")
    _, gate = read_remainder(adapter, code, outputs)
    assert gate[:, :6].min() > 0.5 > 0.05 > gate[:, 10:].max()


@pytest.mark.usefixtures("no_simulated_errors")
def test_gradient_is_exact_at_position_40_of_the_longest_line(adapter):
    targets = torch.arange(1024).clamp(max=100).unsqueeze(0)
    adapter.encoder.train()
    code, contributions = adapter.encode_target(targets, torch.ones_like(targets).bool())
    remainder, gate = read_remainder(adapter, code, targets, contributions)
    remainder[0, 40, 0].backward()
    expected = torch.tensor([0] * 40 + [DECAY**k for k in range(20)])
    torch.testing.assert_close(adapter.encoder.words.grad[:60, 0] / WORD_GAIN, expected)
    assert remainder.isfinite().all()
    assert gate[:, 100:].max() < 1e-3
