"""Compares attribution with one plain fp32 Captum call per sentence: time, memory and δ.

Both run on the CPU, in 50 steps. Set CUDA_VISIBLE_DEVICES= on a machine with a GPU.
Usage: python benchmarks/attribution.py EXPERIMENT [text|speech]
EXPERIMENT is the output directory of the English run in docs/translationese.md. It is only read.
"""

import json
import sys
import time
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from captum.attr import IntegratedGradients
from safetensors.torch import load_file
from timing import DATA_DIRECTORY, measure_command, print_comparison
from torch import Tensor, nn
from transformers import AutoFeatureExtractor, AutoModel, AutoModelForSequenceClassification

from cheatcode_fairseq.classifiers.aggregation import Spans, compute_sentence_statistics
from cheatcode_fairseq.classifiers.attribution import SPEECH_GAIN_EXPONENT, compute_attributions
from cheatcode_fairseq.classifiers.config import SPEECH_FROZEN, TEXT, IntegrationConfig
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example
from cheatcode_fairseq.classifiers.recordings import SAMPLE_RATE
from cheatcode_fairseq.classifiers.speech_model import SpeechHead, SpeechModel, load_encoder_config
from cheatcode_fairseq.classifiers.synthesis import PiperSynthesiser
from cheatcode_fairseq.classifiers.text_model import SubwordTokenizer, TextModel
from cheatcode_fairseq.classifiers.variants import WEIGHTS_FILENAME
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.tagging.tagger import Tagger
from cheatcode_fairseq.translationese.config import load_config
from cheatcode_fairseq.translationese.datasets import read_split, sample_examples, tag_examples
from cheatcode_fairseq.translationese.reliance import compute_reliance

FIXED_STEPS = IntegrationConfig(steps=50)
TEXT_SENTENCE_COUNT, SPEECH_SENTENCE_COUNT, SPEECH_MAX_WORDS = 100, 12, 10
SEED = 2  # differs from the experiment's, to sample other sentences
SPEECH_CONFIG = load_config("small", "en").speech
SPEECH_MODEL_NAME = str(SPEECH_CONFIG.model)
# Maps a sentence's token ids or waveform, and its label, to attributions.
Attributor = Callable[[Tensor, int], np.ndarray]


def build_text_attributor(experiment_directory: Path) -> Attributor:
    model = TextModel(experiment_directory / TEXT, "auto")
    model.freeze_weights(for_attribution=True)

    def attribute_text(token_ids: Tensor, label: int) -> np.ndarray:
        embeddings = model.embed_tokens(token_ids)
        return compute_attributions(model.compute_logits, embeddings, label, FIXED_STEPS).values

    return attribute_text


def build_captum_text_attributor(experiment_directory: Path) -> Attributor:
    model = AutoModelForSequenceClassification.from_pretrained(experiment_directory / TEXT)
    return lambda token_ids, label: run_captum(
        lambda x: model(inputs_embeds=x).logits, model.get_input_embeddings()(token_ids), label
    )


def build_speech_attributor(experiment_directory: Path) -> Attributor:
    model = SpeechModel(SPEECH_MODEL_NAME, SPEECH_CONFIG.layers, "auto")
    model.freeze_weights(for_attribution=True)
    head = load_speech_head(experiment_directory, model.hidden_size)

    def compute_logits(waveforms: Tensor) -> Tensor:
        return head(model.pool_waveforms(waveforms))

    return lambda waveform, label: (
        compute_attributions(compute_logits, waveform, label, FIXED_STEPS).values
    )


def build_captum_speech_attributor(experiment_directory: Path) -> Attributor:
    """Use `SPEECH_GAIN_EXPONENT` too, since uniform steps do not converge."""
    config = load_encoder_config(SPEECH_MODEL_NAME, SPEECH_CONFIG.layers)
    model = AutoModel.from_pretrained(SPEECH_MODEL_NAME, config=config)
    head = load_speech_head(experiment_directory, config.hidden_size)
    return lambda waveform, label: run_captum(
        lambda gains: head(model(waveform * gains**SPEECH_GAIN_EXPONENT)[0].mean(1)),
        torch.ones_like(waveform),
        label,
    )


def run_captum(
    compute_logits: Callable[[Tensor], Tensor], inputs: Tensor, label: int
) -> np.ndarray:
    method = IntegratedGradients(lambda x: compute_logits(x).diff(dim=1)[:, 0])
    values, _ = method.attribute(inputs, n_steps=FIXED_STEPS.steps, return_convergence_delta=True)
    return (2 * label - 1) * values[0].detach().numpy()


def load_speech_head(experiment_directory: Path, hidden_size: int) -> nn.Module:
    modules = nn.ModuleDict({"head": SpeechHead(hidden_size)})
    modules.load_state_dict(load_file(experiment_directory / SPEECH_FROZEN / WEIGHTS_FILENAME))
    return modules["head"].eval()


def generate_inputs(
    experiment_directory: Path, modality: str
) -> Iterator[tuple[Example, Tensor, Spans]]:
    """Yield sampled test sentences with entities, their model inputs and their word spans."""
    paths = [DATA_DIRECTORY / "translationese" / f"test.{name}.en" for name in CLASS_NAMES]
    tagger = Tagger("en_core_web_sm", "en", cache=True)
    tagged = tag_examples(read_split("test", paths), tagger, Display(quiet=True))
    examples = [example for example in tagged if example.sentence.entities]
    if modality == "text":
        tokenizer = SubwordTokenizer(experiment_directory / TEXT)
        for example in sample_examples(examples, TEXT_SENTENCE_COUNT, SEED):
            token_ids = torch.tensor(tokenizer.encode_texts([example.text]))
            yield example, token_ids, tokenizer.find_word_spans(example)
        return
    synthesiser = PiperSynthesiser(str(SPEECH_CONFIG.voice))
    preprocessor = AutoFeatureExtractor.from_pretrained(SPEECH_MODEL_NAME)
    short_examples = [e for e in examples if len(e.text.split()) <= SPEECH_MAX_WORDS]
    for example in sample_examples(short_examples, SPEECH_SENTENCE_COUNT, SEED):
        [recording] = synthesiser.create_recordings([example])
        inputs = preprocessor(recording.samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        yield example, inputs["input_values"], recording.spans


def measure_attributor(experiment_directory: Path, modality: str, implementation: str) -> None:
    """Print, as JSON, the seconds per sentence and the δ of each level and method."""
    attributor = ATTRIBUTOR_BUILDERS[modality][implementation](experiment_directory)
    all_inputs = list(generate_inputs(experiment_directory, modality))
    start = time.perf_counter()
    statistics = {
        example.line_id: compute_sentence_statistics(
            attributor(inputs, example.label), spans, example.sentence.entities
        )
        for example, inputs, spans in all_inputs
    }
    seconds = (time.perf_counter() - start) / len(statistics)
    rows = compute_reliance([statistics], modality, SEED)
    print(json.dumps([seconds, [row["delta"]["value"] for row in rows]]))


def compare_attributors(experiment_directory: Path, modality: str) -> None:
    """Run each implementation in its own process, so that its peak memory is separate."""
    measurements, deltas = [], []
    for implementation in ATTRIBUTOR_BUILDERS[modality]:
        arguments = (experiment_directory, modality, implementation)
        measurement = measure_command(sys.executable, __file__, *arguments)
        seconds, row_deltas = json.loads(measurement.last_line)
        measurements.append(measurement.replace_seconds(seconds))
        deltas.append(row_deltas)
    pairs = (pair for pair in zip(*deltas, strict=True) if None not in pair)
    errors = ", ".join(
        f"{abs(expected - actual):.3f} in {expected:.2f}" for expected, actual in pairs
    )
    note = f"δ differs by {errors}"
    print_comparison(f"Attributing a sentence's {modality}", *measurements, note=note)


ATTRIBUTOR_BUILDERS = {
    "text": {"captum": build_captum_text_attributor, "cheatcode": build_text_attributor},
    "speech": {"captum": build_captum_speech_attributor, "cheatcode": build_speech_attributor},
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("modality", nargs="?", choices=list(ATTRIBUTOR_BUILDERS))
    parser.add_argument("implementation", nargs="?", help=SUPPRESS)
    args = parser.parse_args()
    if args.implementation:
        measure_attributor(args.experiment, args.modality, args.implementation)
    else:
        for modality in [args.modality] if args.modality else ATTRIBUTOR_BUILDERS:
            compare_attributors(args.experiment, modality)
