"""Settings and functions that the translationese tests share."""

import shutil
from pathlib import Path

import torch
import transformers

from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.speech_model import SPEECH_MODEL_TYPES
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.tagging.tagger import Tagger
from tests.support import run_cli, write_lines

TINY_DIMENSIONS = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
SPEECH_ARCHITECTURES = [*((name, "group") for name in SPEECH_MODEL_TYPES), ("hubert", "layer")]
TINY_CONFIG = [
    'precision = "fp32"',
    "text = {epochs = 8, lr = 2e-3, batch = 32, freeze_embeddings = false, seeds = 1}",
    "speech = {epochs = 3, lr = 2e-3, batch = 8, layers = 1, max_words = 20, "
    "train_sentences = 160}",
    "head = {epochs = 20, lr = 1e-3, batch = 32}",
    "attribution = {text_sentences = 40, speech_sentences = 12}",
]
# For tests that need a finished experiment, but no accurate classifier.
MINIMAL_CONFIG = [
    'precision = "fp32"',
    'classifiers = ["text"]',
    "text = {epochs = 1, lr = 2e-5, seeds = 1}",
    "attribution = {text_sentences = 2, steps = 2, max_steps = 2}",
]


def run_experiment(input_directory, output_directory, *flags, config=TINY_CONFIG):
    """Run `cheatcode translationese` in this process, and return its exit status."""
    arguments = ["--text-model", input_directory / "bert"]
    arguments += ["--speech-model", input_directory / "wav2vec2"]
    for split in ("train", "test"):
        paths = [input_directory / f"{split}.{name}" for name in ("original", "machine")]
        arguments += [f"--{split}", *paths]
    arguments += ["--config", write_lines(output_directory.parent / "config.toml", config)]
    return run_cli("translationese", *arguments, "--out", output_directory, *flags)


def run_all_classifiers(input_directory, output_directory, config=TINY_CONFIG):
    flags = ("--classifiers=all", "--audio", input_directory / "audio")
    return run_experiment(input_directory, output_directory, *flags, config=config)


def copy_inputs(source_directory, target_directory):
    """Copy the text and the encoders, without the audio."""
    ignore = shutil.ignore_patterns("audio")
    return shutil.copytree(source_directory, target_directory, ignore=ignore)


def write_speech_encoder(directory, model_type, norm):
    """Save a tiny untrained encoder, and return it."""
    torch.manual_seed(0)
    convolutions = {"conv_dim": (16, 16), "conv_kernel": (32, 8), "conv_stride": (16, 8)}
    config = transformers.AutoConfig.for_model(
        model_type, feat_extract_norm=norm, conv_bias=True, **TINY_DIMENSIONS, **convolutions
    )
    reference = transformers.AutoModel.from_config(config).eval()
    for parameter in reference.feature_extractor.conv_layers[0].layer_norm.parameters():
        torch.nn.init.normal_(parameter)
    for component in (reference, transformers.Wav2Vec2FeatureExtractor()):
        component.save_pretrained(directory)
    return reference


def build_example(text):
    tagger = Tagger("en_core_web_sm", "en", False)
    sentences = tagger.tag_lines([text], Display(quiet=True), as_written=True)
    return Example("test", 0, Path("test.original"), 1, text, sentences[text])
