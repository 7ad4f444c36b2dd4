"""The text and speech models, and a text classifier as a detector."""

import pytest
import torch

from cheatcode_fairseq.classifiers.config import TextConfig
from cheatcode_fairseq.classifiers.speech_model import SpeechModel
from cheatcode_fairseq.classifiers.text_model import LabelledTokens, SubwordTokenizer, TextModel
from cheatcode_fairseq.classifiers.training import train_model
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.translationese import api
from tests.support import read_lines
from tests.translationese.support import SPEECH_ARCHITECTURES, build_example, write_speech_encoder


def test_padding_does_not_change_pooled_speech(synthetic_directory):
    model = SpeechModel(str(synthetic_directory / "wav2vec2"), None, "fp32")
    waveforms = [torch.randn(1, length) for length in (3000, 5000)]
    actual = model.pad_and_pool([model.extract_frames(waveform)[0] for waveform in waveforms])
    expected = torch.cat([model.pool_waveforms(waveform) for waveform in waveforms])
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("model_type", "norm"), SPEECH_ARCHITECTURES)
def test_batched_speech_states_match_one_plain_call_per_sentence(model_type, norm, tmp_path):
    reference = write_speech_encoder(tmp_path, model_type, norm)
    model = SpeechModel(str(tmp_path), None, "fp32")
    recordings = [torch.randn(length).numpy() for length in (5000, 2000, 3333)]
    actual = model.map_to_pooled_states(model.map_to_frames(recordings)).cpu()
    waveforms = (model.normalise_waveform(samples).cpu() for samples in recordings)
    expected = torch.cat([reference(waveform)[0].mean(1) for waveform in waveforms])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)  # the frames are in fp16


def test_freezing_preserves_bf16_speech_states(synthetic_directory):
    model = SpeechModel(str(synthetic_directory / "wav2vec2"), None, "bf16")
    waveform = torch.randn(1, 3000)
    expected = model.pool_waveforms(waveform).detach()
    model.freeze_weights()
    torch.testing.assert_close(model.pool_waveforms(waveform), expected, atol=0.02, rtol=0)


def test_each_entity_becomes_one_mask_and_literal_mask_stays_text(synthetic_directory):
    tokenizer = SubwordTokenizer(synthetic_directory / "bert")
    token_ids = tokenizer.encode_masked(build_example("The [MASK] lives in New York and Berlin."))
    assert " ".join(tokenizer.backend.convert_ids_to_tokens(token_ids)) == (
        "[CLS] The [UNK] [UNK] [UNK] lives in [MASK] and [MASK] . [SEP]"
    )


def test_class_imbalance_does_not_bias_ambiguous_sentence(synthetic_directory, tmp_path):
    texts, labels = ["The doctor lives in London."], [0] * 36 + [1] * 4
    model = TextModel(synthetic_directory / "bert", "fp32")
    token_ids = model.tokenizer.encode_texts(texts) * len(labels)
    config = TextConfig(epochs=30, lr=2e-3, batch=40)
    train, valid = LabelledTokens(token_ids, labels), LabelledTokens([], [])
    train_model(model.build_training_task(train, valid, config), config, 1, Display(True), "")
    model.save_pretrained(tmp_path, "en")
    assert api.machine_likeness(tmp_path, texts) == pytest.approx([0.5], abs=0.05)


def test_frozen_layers_and_embeddings_get_no_gradient(synthetic_directory):
    model = TextModel(synthetic_directory / "bert", "fp32")
    tokens = LabelledTokens(model.tokenizer.encode_texts(["The doctor", "The driver"]), [0, 1])
    config = TextConfig(epochs=1, lr=1e-3, batch=2, freeze_layers=1)
    model.build_training_task(tokens, tokens, config).compute_loss([0, 1]).backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is None) == ("embeddings" in name or "layer.0." in name)
    with pytest.raises(CheatcodeError, match=r"freeze_layers is 3, but .* has 2 layers"):
        model.build_training_task(tokens, tokens, config.model_copy(update={"freeze_layers": 3}))


@pytest.mark.slow
def test_detector_scores_all_windows_of_long_line(experiment_directory, synthetic_directory):
    words = " ".join(read_lines(synthetic_directory / "test.original")).replace(".", "").split()
    # Each of these words is one subword, so a window has 38 besides [CLS] and [SEP].
    head = " ".join([word for word in words if word != "teacher"][:38])
    tail = "The doctor indeed lives in Berlin with friends"
    head_score, tail_score, combined_score = api.machine_likeness(
        experiment_directory / "text", [head, tail, f"{head} {tail}"]
    )
    assert tail_score - head_score > 0.1
    assert combined_score == pytest.approx((40 * head_score + 10 * tail_score) / 50, abs=0.01)


@pytest.mark.slow
def test_detector_accepts_empty_input_and_rejects_single_string(experiment_directory):
    assert api.machine_likeness(experiment_directory, []) == []
    empty_score, blank_score = api.machine_likeness(experiment_directory, ["", " \t"])
    assert 0 < empty_score == blank_score < 1
    with pytest.raises(CheatcodeError, match="sentences must be a list"):
        api.machine_likeness(experiment_directory, "The doctor lives in London.")
