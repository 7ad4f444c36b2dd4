"""Compares speech synthesis and frozen features with plain Piper and `transformers` calls.

Usage: python benchmarks/speech.py [SENTENCE_COUNT [PLAIN_SENTENCE_COUNT]]
Both paths get OMP_NUM_THREADS threads. Times are per minute of audio, after a warm-up.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np
import torch
import torch.nn.functional as F
from onnxruntime import InferenceSession, SessionOptions
from timing import DATA_DIRECTORY, Measurement, print_comparison
from torch import Tensor
from transformers import AutoModel

from cheatcode_fairseq.classifiers.dependencies import guard_model_loading
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example
from cheatcode_fairseq.classifiers.recordings import SAMPLE_RATE, Recording
from cheatcode_fairseq.classifiers.speech_features import CHUNK_SIZE
from cheatcode_fairseq.classifiers.speech_model import SpeechModel, load_encoder_config
from cheatcode_fairseq.classifiers.synthesis import PiperSynthesiser
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.tagging.tagger import Tagger
from cheatcode_fairseq.translationese.config import load_config
from cheatcode_fairseq.translationese.datasets import read_split, sample_examples, tag_examples

SPEECH_CONFIG = load_config("small", "en").speech
WARMUP_COUNT = 2


def read_examples(count: int) -> list[Example]:
    """Return `count` test sentences, sorted by length as an experiment sorts them."""
    paths = [DATA_DIRECTORY / "translationese" / f"test.{name}.en" for name in CLASS_NAMES]
    tagger = Tagger("en_core_web_sm", "en", cache=True)
    examples = tag_examples(read_split("test", paths), tagger, Display(quiet=True))
    return sorted(sample_examples(examples, count, seed=1), key=lambda example: len(example.text))


def measure_chunks[Item, Result](
    function: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], chunk_size: int
) -> tuple[list[Result], float]:
    """Return the concatenated results of `function` on chunks of `items`, and the seconds."""
    function(items[:WARMUP_COUNT])
    start = time.perf_counter()
    results = [result for chunk in batched(items, chunk_size) for result in function(chunk)]
    return results, time.perf_counter() - start


def normalise_time(seconds: float, recordings: Sequence[Recording]) -> Measurement:
    minutes = sum(len(recording.samples) for recording in recordings) / SAMPLE_RATE / 60
    return Measurement(seconds / minutes)


def compare_synthesis(examples: Sequence[Example], stride: int) -> list[Recording]:
    """The plain path is one multithreaded ONNX Runtime call per `stride`th sentence."""
    plain, synthesiser = (PiperSynthesiser(str(SPEECH_CONFIG.voice)) for _ in range(2))
    options = SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    plain.voice.session = InferenceSession(plain.onnx_model.SerializeToString(), options)
    plain.batched_voice = None
    expected, plain_seconds = measure_chunks(plain.create_recordings, examples[::stride], 1)
    actual, seconds = measure_chunks(synthesiser.create_recordings, examples, CHUNK_SIZE)
    errors = [
        np.linalg.norm(a.samples - e.samples) / np.linalg.norm(e.samples)
        for a, e in zip(actual[::stride], expected, strict=True)
        if len(a.samples) == len(e.samples) and (a.spans == e.spans).all()
    ]
    print_comparison(
        "Synthesising a minute",
        normalise_time(plain_seconds, expected),
        normalise_time(seconds, actual),
        note=f"{len(errors)} of {len(expected)} alignments are equal, and their samples differ by "
        f"at most {max(errors):.2%}",
    )
    return actual


@torch.no_grad()
def compare_features(recordings: Sequence[Recording], stride: int) -> None:
    """The plain path is one fp32 forward pass per `stride`th sentence, on the same device."""
    model_name = str(SPEECH_CONFIG.model)
    model = SpeechModel(model_name, SPEECH_CONFIG.layers, "auto")
    model.freeze_weights()
    config = load_encoder_config(model_name, SPEECH_CONFIG.layers)
    with guard_model_loading(model_name):
        plain_model = AutoModel.from_pretrained(model_name, config=config, dtype=torch.float32)
    plain_model.to(model.device)

    def pool_plainly(chunk: Sequence[Recording]) -> list[Tensor]:
        return [plain_model(model.normalise_waveform(r.samples))[0][0].mean(0).cpu() for r in chunk]

    def pool_in_batches(chunk: Sequence[Recording]) -> list[Tensor]:
        frames = model.map_to_frames([recording.samples for recording in chunk])
        return list(model.map_to_pooled_states(frames).cpu())

    expected, plain_seconds = measure_chunks(pool_plainly, recordings[::stride], 1)
    actual, seconds = measure_chunks(pool_in_batches, recordings, CHUNK_SIZE)
    # The classifiers standardise the states, so the shared mean must not hide an error.
    mean = torch.stack(expected).mean(0)
    similarities = F.cosine_similarity(
        torch.stack(actual[::stride]) - mean, torch.stack(expected) - mean
    )
    print_comparison(
        f"Encoding a minute in {model.precision} on {model.device}",
        normalise_time(plain_seconds, recordings[::stride]),
        normalise_time(seconds, recordings),
        note=f"the centred states have a cosine of at least {similarities.min():.5f}",
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sentence_count", type=int, nargs="?", default=1024)
    parser.add_argument("plain_sentence_count", type=int, nargs="?", default=32)
    args = parser.parse_args()
    plain_stride = max(1, args.sentence_count // args.plain_sentence_count)
    all_recordings = compare_synthesis(read_examples(args.sentence_count), plain_stride)
    compare_features(all_recordings, plain_stride)
