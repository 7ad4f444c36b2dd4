"""Integrated Gradients, against analytic attributions and against unmodified fp32 models."""

from copy import deepcopy

import pytest
import torch
import transformers
from torch import nn

from cheatcode_fairseq.classifiers import attribution
from cheatcode_fairseq.classifiers.attribution import compute_attributions
from cheatcode_fairseq.classifiers.attribution_layers import (
    build_unfolded_convolution,
    optimise_for_attribution,
)
from cheatcode_fairseq.classifiers.config import IntegrationConfig
from cheatcode_fairseq.classifiers.speech_model import SpeechModel
from cheatcode_fairseq.classifiers.text_model import CLS_POOLING_MODEL_TYPES, TextModel
from tests.translationese.support import SPEECH_ARCHITECTURES, TINY_DIMENSIONS, write_speech_encoder

FIXED_STEPS, ADAPTIVE_STEPS = IntegrationConfig(), IntegrationConfig(max_steps=1000)


def convert_to_logits(margin):
    return torch.stack([torch.zeros_like(margin), margin], dim=1)


def compute_relative_error(actual, expected):
    return abs(actual.values - expected.values).sum() / abs(expected.values).sum()


@pytest.mark.parametrize(
    ("label", "length", "max_batch_size"), [(0, 10, 50), (1, 25, 25), (1, 70, 13), (0, 300, 3)]
)
def test_sum_of_squares_is_attributed_exactly_in_bounded_batches(label, length, max_batch_size):
    inputs, batch_sizes = torch.linspace(-1, 1, 2 * length).view(1, length, 2), []

    def compute_logits(batch):
        batch_sizes.append(len(batch))
        return convert_to_logits(batch.square().sum((1, 2)))

    result = compute_attributions(compute_logits, inputs, label, FIXED_STEPS)
    assert result.values == pytest.approx((2 * label - 1) * inputs[0].square().numpy(), abs=1e-5)
    assert abs(result.convergence_error) < 1e-3 < abs(result.margin_change)
    assert (sum(batch_sizes), max(batch_sizes)) == (52, max_batch_size)


def compute_steep_logits(batch):
    """Each subword adds 1 to the margin, within about 0.002 of the coefficient 0.3 or 0.7."""
    centres = torch.tensor([0.3, 0.7]).view(1, 2, 1)
    return convert_to_logits((2000 * (batch - centres)).sigmoid().sum((1, 2)))


@pytest.mark.parametrize("max_batch_tokens", [1024, 6])
def test_steps_are_added_until_error_is_within_tolerance(monkeypatch, max_batch_tokens):
    monkeypatch.setattr(attribution, "MAX_BATCH_TOKENS", max_batch_tokens)
    fixed, adaptive = (
        compute_attributions(compute_steep_logits, torch.ones(1, 2, 1), 1, config)
        for config in (FIXED_STEPS, ADAPTIVE_STEPS)
    )
    assert (fixed.step_count, fixed.margin_change) == (50, 2)
    assert abs(fixed.convergence_error) > 1
    assert abs(adaptive.convergence_error) < 0.05 * 2
    assert adaptive.values.ravel() == pytest.approx([1, 1], abs=0.1)
    assert adaptive.step_count < 400


@pytest.mark.parametrize(("max_steps", "expected_count"), [(0, 50), (50, 50), (140, 130)])
def test_max_steps_bounds_refinement(max_steps, expected_count):
    config = IntegrationConfig(max_steps=max_steps, tolerance=1e-9)
    result = compute_attributions(compute_steep_logits, torch.ones(1, 2, 1), 1, config)
    assert result.step_count == expected_count


def test_converged_sentence_gets_no_further_steps():
    result = compute_attributions(
        lambda batch: convert_to_logits(batch.sum((1, 2))), torch.ones(1, 2, 1), 1, ADAPTIVE_STEPS
    )
    assert result.step_count == 50


def test_unfolded_convolution_matches_output_and_gradient():
    torch.manual_seed(0)
    layer, inputs = nn.Conv1d(4, 6, 3, 2).requires_grad_(False), torch.randn(2, 4, 12)
    actual, expected = (
        torch.autograd.functional.vjp(forward, inputs, torch.arange(60.0).view(2, 6, 5))
        for forward in (build_unfolded_convolution(layer, torch.float32), layer)
    )
    torch.testing.assert_close(actual, expected)


def test_speech_attribution_converges_if_output_saturates_near_zero_gain():
    """An encoder that normalises loudness saturates like this, and uniform steps would fail."""
    waveform = torch.linspace(-1, 1, 100)[None]
    result = compute_attributions(
        lambda batch: convert_to_logits((1e5 * batch).tanh().sum(1)), waveform, 1, FIXED_STEPS
    )
    assert result.values == pytest.approx(waveform[0].sign().numpy(), abs=0.02)


def test_fp32_forward_pass_preserves_small_input_on_large_activation():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(2)), nn.Tanh(), nn.Linear(16, 2))
    with torch.no_grad():
        model[0].bias.fill_(100)
        model[1].bias -= model[1].weight @ model[0].bias
    optimised_model, bf16_model = deepcopy(model), deepcopy(model).bfloat16()
    optimise_for_attribution(optimised_model, bf16_backward=True)
    inputs = 3 * torch.randn(1, 4, 16)
    expected, *results = (
        compute_attributions(
            lambda x, forward=forward: forward(x).float().sum(1), inputs, 1, FIXED_STEPS
        )
        for forward in (model, optimised_model, lambda x: bf16_model(x.bfloat16()))
    )
    optimised_error, bf16_error = (compute_relative_error(result, expected) for result in results)
    assert 0 < optimised_error < 0.01 < bf16_error
    steps = torch.linspace(0, 1, 50)[:, None, None] * inputs
    torch.testing.assert_close(optimised_model(steps), model(steps), atol=1e-4, rtol=0)


@pytest.mark.parametrize("model_type", [*CLS_POOLING_MODEL_TYPES, "distilbert"])
def test_text_attributions_match_fp32_reference(model_type, synthetic_directory, tmp_path):
    torch.manual_seed(0)
    deberta_options = {
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "pooler_hidden_size": 32,
    }
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=60, initializer_range=0.2, **TINY_DIMENSIONS, **deberta_options
    )
    reference = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(synthetic_directory / "bert")
    for component in (reference, tokenizer):
        component.save_pretrained(tmp_path)
    model = TextModel(tmp_path, "bf16")
    model.freeze_weights(for_attribution=True)
    inputs = model.embed_tokens(torch.arange(5, 14)[None])
    expected = compute_attributions(
        lambda x: reference(inputs_embeds=x).logits, inputs.cpu(), 1, FIXED_STEPS
    )
    actual = compute_attributions(model.compute_logits, inputs, 1, FIXED_STEPS)
    assert compute_relative_error(actual, expected) < 0.02


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.001), ("bf16", 0.02)])
@pytest.mark.parametrize(("model_type", "norm"), SPEECH_ARCHITECTURES)
def test_speech_attributions_match_fp32_reference(model_type, norm, precision, tolerance, tmp_path):
    reference = write_speech_encoder(tmp_path, model_type, norm)
    model = SpeechModel(str(tmp_path), None, precision)
    model.freeze_weights(for_attribution=True)
    waveform = model.normalise_waveform(torch.randn(2000).numpy())
    expected = compute_attributions(
        lambda x: reference(x)[0].mean(1), waveform.cpu(), 1, FIXED_STEPS
    )
    actual = compute_attributions(model.pool_waveforms, waveform, 1, FIXED_STEPS)
    assert compute_relative_error(actual, expected) < tolerance
