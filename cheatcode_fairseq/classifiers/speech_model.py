"""A speech encoder of the wav2vec 2.0 family, and its classification head.

Shapes: B sentences, S samples, F frames, C channels, H the hidden size.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

from cheatcode_fairseq.classifiers.convolutions import extract_padded_frames
from cheatcode_fairseq.classifiers.dependencies import guard_model_loading
from cheatcode_fairseq.classifiers.encoder import Encoder, compute_masked_mean, pad_batch
from cheatcode_fairseq.classifiers.recordings import SAMPLE_RATE
from cheatcode_fairseq.core.batching import batch_by_tokens
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.hardware.precision import create_autocast

SPEECH_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
HEAD_HIDDEN_SIZE = 256
# By device type. A second of audio has 16,000 samples and 50 frames.
MAX_BATCH_SAMPLES = {"cpu": 160_000, "cuda": 2_560_000}
MAX_BATCH_FRAMES = {"cpu": 1024, "cuda": 16_384}
FRAME_MULTIPLES = {"cpu": 1, "cuda": 64}  # cuDNN plans each new shape of a convolution


def load_encoder_config(model_name: str, max_layers: int | None) -> Any:
    """Return the model's config with at most `max_layers`, and no LayerDrop or SpecAugment."""
    with guard_model_loading(model_name):
        config = AutoConfig.from_pretrained(model_name, trust_remote_code=False)
    if config.model_type not in SPEECH_MODEL_TYPES:
        raise CheatcodeError(
            f"--speech-model {model_name} has model type {config.model_type}, "
            f"expected one of {', '.join(SPEECH_MODEL_TYPES)}."
        )
    if max_layers:
        config.num_hidden_layers = min(config.num_hidden_layers, max_layers)
    config.layerdrop = config.mask_time_prob = config.mask_feature_prob = 0.0
    return config


class SpeechModel(Encoder):
    """A pretrained speech encoder whose convolutional feature extractor is always frozen."""

    def __init__(self, model_name: str, max_layers: int | None, precision: str) -> None:
        config = load_encoder_config(model_name, max_layers)
        with guard_model_loading(model_name):
            model = AutoModel.from_pretrained(model_name, config=config, dtype=torch.float32)
            preprocessor = AutoFeatureExtractor.from_pretrained(model_name, trust_remote_code=False)
        super().__init__(model, precision)
        self.preprocessor, self.hidden_size = preprocessor, config.hidden_size
        self.model.feature_extractor._freeze_parameters()
        # In data2vec, padding leaks through the stacked convolutions of the position embedding.
        self.is_padding_invariant = config.model_type != "data2vec-audio"

    def normalise_waveform(self, samples: np.ndarray) -> Tensor:
        """Return `samples` as 1 x S, scaled as the model expects. Silence remains zero."""
        inputs = self.preprocessor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return inputs["input_values"].to(self.device, non_blocking=True)

    @torch.no_grad()
    def map_to_frames(self, recordings: Sequence[np.ndarray]) -> list[Tensor]:
        """Return the F x C fp16 features of each of `recordings`, computed in padded batches."""
        frames: dict[int, Tensor] = {}
        lengths = list(map(len, recordings))
        frame_counts = self.model._get_feat_extract_output_lengths(torch.tensor(lengths)).tolist()
        for indices in _batch_by_size(lengths, MAX_BATCH_SAMPLES[self.device]):
            padded = pad_batch([self.normalise_waveform(recordings[i])[0] for i in indices])
            with create_autocast(self.precision, self):
                batch = extract_padded_frames(self.model.feature_extractor, *padded)
            for index, row in zip(indices, batch, strict=True):
                frames[index] = row[: frame_counts[index]].to(torch.float16, copy=True)
        return [frames[index] for index in range(len(recordings))]

    @torch.no_grad()
    def map_to_pooled_states(self, sentence_frames: Sequence[Tensor]) -> Tensor:
        """Return one row of `pad_and_pool` per sentence, computed in batches of similar lengths."""
        states: dict[int, Tensor] = {}
        max_frames = MAX_BATCH_FRAMES[self.device] if self.is_padding_invariant else 0
        for indices in _batch_by_size(list(map(len, sentence_frames)), max_frames):
            batch = self.pad_and_pool([sentence_frames[index] for index in indices])
            states.update(zip(indices, batch, strict=True))
        return torch.stack([states[index] for index in range(len(sentence_frames))])

    def extract_frames(self, waveforms: Tensor) -> Tensor:
        """Map B x S `waveforms` to B x F x C features."""
        with create_autocast(self.precision, self):
            return self.model.feature_extractor(waveforms).transpose(1, 2)

    def pool_frames(self, frames: Tensor, frame_mask: Tensor | None = None) -> Tensor:
        """Map B x F x C `frames` to the B x H mean of the encoder's states."""
        with create_autocast(self.precision, self):
            projection = self.model.feature_projection(frames.float())
            inputs = projection[0] if isinstance(projection, tuple) else projection
            states = self.model.encoder(inputs, attention_mask=frame_mask)[0]
            return compute_masked_mean(states, frame_mask)

    def pad_and_pool(self, sentence_frames: Sequence[Tensor]) -> Tensor:
        """Pool F x C tensors of different lengths, each extracted from an unpadded waveform."""
        frames = [tensor.to(self.device, non_blocking=True) for tensor in sentence_frames]
        multiple = FRAME_MULTIPLES[self.device] if self.is_padding_invariant else 1
        return self.pool_frames(*pad_batch(frames, length_multiple=multiple))

    def pool_waveforms(self, waveforms: Tensor) -> Tensor:
        return self.pool_frames(self.extract_frames(waveforms))


def _batch_by_size(lengths: Sequence[int], max_size: int) -> Iterator[list[int]]:
    return batch_by_tokens(sorted(range(len(lengths)), key=lengths.__getitem__), lengths, max_size)


class Standardiser(nn.Module):
    """Z-scores each feature. Pooled states vary little around their mean, which slows training."""

    mean: Tensor
    spread: Tensor  # the standard deviation

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))

    def fit_statistics(self, training_states: Tensor) -> None:
        self.mean.copy_(training_states.mean(0))
        self.spread.copy_(training_states.std(0).clamp(min=1e-5))

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.spread


class SpeechHead(nn.Sequential):
    """Maps B x H pooled states to B x 2 logits."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.standardise = Standardiser(input_size)
        self.hidden = nn.Sequential(
            nn.Linear(input_size, HEAD_HIDDEN_SIZE), nn.Tanh(), nn.Dropout(0.1)
        )
        self.out = nn.Linear(HEAD_HIDDEN_SIZE, 2)
