"""Selects an experiment's audio source, and creates its speech feature store."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cheatcode_fairseq.classifiers.dependencies import require_extra
from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.recordings import AudioDirectory
from cheatcode_fairseq.classifiers.speech_features import SpeechFeatureStore
from cheatcode_fairseq.classifiers.speech_model import SpeechModel, load_encoder_config
from cheatcode_fairseq.classifiers.synthesis import PiperSynthesiser
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, hash_model_directory
from cheatcode_fairseq.stages.runner import StageRunner
from cheatcode_fairseq.translationese.config import Config

# Release 0.1.0 pinned this version, which is part of its digests of synthesised speech.
FORMAT_1_PIPER_VERSION = "1.8.0"


def create_speech_features(
    config: Config, audio: StrPath | None, train_examples: Sequence[Example], runner: StageRunner
) -> SpeechFeatureStore:
    """Return the store for the recordings in `audio`, or else for `config.speech.voice`."""
    model_name, max_layers = str(config.speech.model), config.speech.layers
    load_encoder_config(model_name, max_layers)  # rejects an unsupported model before training
    create_store = partial(
        SpeechFeatureStore,
        load_encoder=partial(SpeechModel, model_name, max_layers, config.precision),
        encoder_identity=[
            model_name,
            hash_model_directory(model_name),
            max_layers,
            config.precision,
        ],
        cache_directory=runner.output_directory / "cache",
    )
    if audio:
        return create_store(AudioDirectory(Path(audio)))
    if not (voice := config.speech.voice):
        raise CheatcodeError(
            f"speech.voice is not set for language {config.lang}. Pass --voice or --audio."
        )
    require_extra("piper")
    store = create_store(PiperSynthesiser(voice))
    stored_digest = runner.read_recorded_inputs().get("training speech")
    if stored_digest not in (None, store.hash_recordings(train_examples)):
        format_1_store = create_store(PiperSynthesiser(voice, FORMAT_1_PIPER_VERSION))
        if stored_digest == format_1_store.hash_recordings(train_examples):
            return format_1_store
    return store
