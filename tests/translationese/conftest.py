"""Tiny untrained encoders, and a synthetic corpus in which a city name determines the class."""

import random
import re
import zlib

import numpy as np
import pytest
import soundfile
import torch
import transformers

from tests.support import write_lines
from tests.translationese.support import TINY_DIMENSIONS, run_all_classifiers

CITIES_BY_LABEL = (
    ["London", "Boston", "Chicago", "New York"],
    ["Berlin", "Munich", "Hamburg", "Los Angeles"],
)
# The only signal besides the city. It agrees with the label at `MARKER_ACCURACY`.
MARKERS_BY_LABEL, MARKER_ACCURACY = ("really", "indeed"), 0.8
SUBJECTS, VERBS = ("teacher", "doctor", "driver", "painter"), ("lives", "works", "stays", "sings")
ENDINGS = ("with friends", "for the money", "by the river", "and likes it")
LINES_PER_CLASS = {"train": 300, "test": 30}
WORD_SECONDS, WAV_SAMPLE_RATE = 0.05, 8000


def generate_sentence(rng, label):
    marker = MARKERS_BY_LABEL[label if rng.random() < MARKER_ACCURACY else 1 - label]
    subject, verb, city, end = map(rng.choice, (SUBJECTS, VERBS, CITIES_BY_LABEL[label], ENDINGS))
    return f"The {subject} {marker} {verb} in {city} {end}."


def write_recording(text, stem):
    """Write one stereo tone per word of `text` to `<stem>.wav`, with an alignment."""
    times = np.arange(int(WORD_SECONDS * WAV_SAMPLE_RATE)) / WAV_SAMPLE_RATE
    frequencies = [200 + zlib.crc32(word.encode()) % 3000 for word in text.split()]
    samples = np.concatenate([np.sin(2 * np.pi * hertz * times) / 2 for hertz in frequencies])
    alignment = (
        f"{index * WORD_SECONDS:.2f}\t{(index + 1) * WORD_SECONDS:.2f}\t{word}"
        for index, word in enumerate(text.split())
    )
    write_lines(stem.with_suffix(".txt"), alignment)
    soundfile.write(stem.with_suffix(".wav"), np.stack([samples] * 2, axis=1), WAV_SAMPLE_RATE)


def write_encoders(directory, words):
    torch.manual_seed(0)
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = [*special_tokens, "teach", "##er", *sorted(words - {"teacher"})]
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary)}
    text_config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=40, **TINY_DIMENSIONS
    )
    speech_config = transformers.Wav2Vec2Config(
        conv_dim=(16, 16),
        conv_kernel=(32, 8),
        conv_stride=(16, 8),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **TINY_DIMENSIONS,
    )
    transformers.BertModel(text_config).save_pretrained(directory / "bert")
    transformers.BertTokenizer(token_ids, do_lower_case=False).save_pretrained(directory / "bert")
    transformers.Wav2Vec2Model(speech_config).save_pretrained(directory / "wav2vec2")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory / "wav2vec2")


@pytest.fixture(scope="session")
def synthetic_directory(tmp_path_factory):
    """The text, its audio and both encoders, read-only. The splits overlap partially."""
    directory, rng, words = tmp_path_factory.mktemp("synthetic"), random.Random(1), set()
    for split, line_count in LINES_PER_CLASS.items():
        for label, class_name in enumerate(("original", "machine")):
            lines = [generate_sentence(rng, label) for _ in range(line_count)]
            write_lines(directory / f"{split}.{class_name}", lines)
            words.update(re.findall(r"\w+|\S", " ".join(lines)))
            for number, line in enumerate(lines, 1):
                write_recording(line, directory / "audio" / f"{split}.{class_name}" / str(number))
    write_encoders(directory, words)
    return directory


@pytest.fixture(scope="session")
def experiment_directory(synthetic_directory, tmp_path_factory):
    """The read-only output of all five classifiers."""
    output_directory = tmp_path_factory.mktemp("experiment") / "mon étude"
    assert run_all_classifiers(synthetic_directory, output_directory) == 0
    return output_directory
