"""A persistent cache of recordings and of the frozen speech encoder's outputs."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.recordings import AudioSource, Recording
from cheatcode_fairseq.classifiers.speech_model import SpeechModel
from cheatcode_fairseq.core.cache import Cache
from cheatcode_fairseq.core.files import hash_json
from cheatcode_fairseq.core.progress import Display

CHUNK_SIZE = 128  # the number of sentences whose audio is in memory at once
GPU_MEMORY_FRACTION = 0.25  # frames stay on a GPU up to this fraction; the rest go to the cache


class SpeechFeatureStore:
    """Computes the audio and the features of each example once, in batches.

    Args:
        audio_source: Reads or synthesises the recordings.
        load_encoder: Returns a new copy of the pretrained encoder.
        encoder_identity: Everything that the encoder's outputs depend on, as JSON.
        cache_directory: Must not be the shared cache, since audio reveals the user's text.
    """

    def __init__(
        self,
        audio_source: AudioSource,
        load_encoder: Callable[[], SpeechModel],
        encoder_identity: object,
        cache_directory: Path,
    ) -> None:
        self.audio_source, self.load_encoder = audio_source, load_encoder
        self._cache_keys: dict[Example, str] = {}
        self._audio_cache = Cache("sound", True, cache_directory)
        self._feature_cache = Cache(f"states {hash_json(encoder_identity)}", True, cache_directory)
        self._gpu_frames: dict[Example, Tensor] = {}
        self._gpu_frame_bytes = 0

    @cached_property
    def frozen_encoder(self) -> SpeechModel:
        encoder = self.load_encoder()
        encoder.freeze_weights()
        return encoder

    @cached_property
    def attribution_encoder(self) -> SpeechModel:
        """A second copy of the frozen encoder, optimised for attribution."""
        encoder = self.load_encoder()
        encoder.freeze_weights(for_attribution=True)
        return encoder

    def hash_recordings(self, examples: Sequence[Example]) -> str:
        """Return a digest of the audio inputs of `examples`. Raise if one is invalid."""
        return hash_json([(example.line_id, self._get_cache_key(example)) for example in examples])

    def get_recordings(self, examples: Sequence[Example]) -> list[Recording]:
        stored = self._audio_cache.read_values(map(self._get_cache_key, examples))
        if missing := [e for e in examples if self._get_cache_key(e) not in stored]:
            with torch.random.fork_rng(devices=[]):  # a cache miss must not change the training
                recordings = map(bytes, self.audio_source.create_recordings(missing))
            created = dict(zip(map(self._get_cache_key, missing), recordings, strict=True))
            self._audio_cache.write_values(created)
            stored |= created
        return [Recording.from_bytes(stored[self._get_cache_key(e)]) for e in examples]

    def get_frames(self, examples: Sequence[Example]) -> list[Tensor]:
        """Return each output of the convolutional feature extractor: frames x channels, in fp16."""
        frames = {e: self._gpu_frames[e] for e in examples if e in self._gpu_frames}
        frames |= self._read_features("frames", [e for e in examples if e not in frames])
        if missing := [example for example in examples if example not in frames]:
            samples = [recording.samples for recording in self.get_recordings(missing)]
            created = dict(zip(missing, self.frozen_encoder.map_to_frames(samples), strict=True))
            if not self._retain_on_gpu(created):
                self._write_features("frames", created)
            frames |= created
        return [frames[example] for example in examples]

    def get_pooled_states(self, examples: Sequence[Example], display: Display) -> Tensor:
        """Return the frozen encoder's mean states, on its device: len(`examples`) x hidden size."""
        states = self._read_features("pooled", examples)
        if missing := [example for example in examples if example not in states]:
            with display.track_progress("Encoding speech", len(examples)) as update_progress:
                for chunk, chunk_states in self._pool_chunks(self.frozen_encoder, missing):
                    created = dict(zip(chunk, chunk_states.cpu(), strict=True))
                    self._write_features("pooled", created)
                    states |= created
                    update_progress(len(states))
        return torch.stack([states[e] for e in examples]).to(self.frozen_encoder.device)

    def compute_pooled_states(self, encoder: SpeechModel, examples: Sequence[Example]) -> Tensor:
        """As `get_pooled_states`, but uncached, for a fine-tuned `encoder`."""
        states: dict[Example, Tensor] = {}
        for chunk, chunk_states in self._pool_chunks(encoder, examples):
            states.update(zip(chunk, chunk_states, strict=True))
        return torch.stack([states[example] for example in examples])

    def _pool_chunks(
        self, encoder: SpeechModel, examples: Sequence[Example]
    ) -> Iterator[tuple[Sequence[Example], Tensor]]:
        for chunk in batched(sorted(examples, key=lambda e: len(e.text)), CHUNK_SIZE):
            yield chunk, encoder.map_to_pooled_states(self.get_frames(chunk))

    def _retain_on_gpu(self, frames: dict[Example, Tensor]) -> bool:
        """Keep `frames` in GPU memory if they fit. Return whether they were kept."""
        if self.frozen_encoder.device == "cpu":
            return False
        byte_count = self._gpu_frame_bytes + sum(tensor.nbytes for tensor in frames.values())
        if byte_count > GPU_MEMORY_FRACTION * torch.cuda.get_device_properties().total_memory:
            return False
        self._gpu_frames |= frames
        self._gpu_frame_bytes = byte_count
        return True

    def _get_cache_key(self, example: Example) -> str:
        if example not in self._cache_keys:
            self._cache_keys[example] = self.audio_source.compute_cache_key(example)
        return self._cache_keys[example]

    def _read_features(self, name: str, examples: Sequence[Example]) -> dict[Example, Tensor]:
        """Return the feature `name` of those `examples` that have it in the cache."""
        keys = {example: f"{name} {self._get_cache_key(example)}" for example in examples}
        stored = self._feature_cache.read_values(keys.values()) if keys else {}
        return {
            example: torch.from_numpy(np.load(io.BytesIO(stored[key])))
            for example, key in keys.items()
            if key in stored
        }

    def _write_features(self, name: str, features: dict[Example, Tensor]) -> None:
        self._feature_cache.write_values(
            {f"{name} {self._get_cache_key(e)}": _serialise_tensor(x) for e, x in features.items()}
        )


def _serialise_tensor(tensor: Tensor) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, tensor.cpu().numpy())
    return buffer.getvalue()
