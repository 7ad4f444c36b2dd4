"""Speech synthesis with word alignments. Piper is under the GPL; only this module imports it."""

import json
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from cheatcode_fairseq.classifiers.dependencies import guard_model_loading
from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.recordings import (
    SAMPLE_RATE,
    Recording,
    check_duration,
    resample_audio,
)
from cheatcode_fairseq.core.batching import batch_by_tokens
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_file, hash_json
from cheatcode_fairseq.hardware.precision import get_device_type
from cheatcode_fairseq.install.pip import get_installed_version
from cheatcode_fairseq.tagging.tagger import Sentence

if TYPE_CHECKING:
    from cheatcode_fairseq.classifiers.vits import BatchedVoice

logger = logging.getLogger(__name__)

VOICE_REPOSITORY = "rhasspy/piper-voices"
# These are pauses in a phoneme sequence. In isolation, Piper would pronounce the names of some.
PAUSE_SYMBOLS = set(" .,:;!?\"'`()[]{}-–—…‘’“”„«»")
MAX_CHARACTERS = 800  # about `MAX_SECONDS` of speech
NO_WORD = -1
MAX_BATCH_PHONEME_IDS = 8192  # about three minutes of speech
# `BatchedVoice` is compared with Piper on this many symbols, by the L2 norm of the samples.
PROBE_PHONEME_COUNT, MAX_RELATIVE_ERROR = 60, 0.05


class PiperSynthesiser:
    """Synthesises in batches on a GPU, and otherwise one sentence per core with ONNX Runtime."""

    def __init__(self, voice: str, recorded_version: str | None = None) -> None:
        """Load `voice`: an ONNX file next to its JSON config, or a name like en_US-john-medium.

        Cache keys include `recorded_version`, which defaults to the installed Piper version.
        """
        import onnx
        from onnxruntime import InferenceSession, SessionOptions
        from piper_tts import PiperConfig, PiperVoice, SynthesisConfig
        from piper_tts.patch_voice_with_alignment import add_alignment_output

        with guard_model_loading(f"--voice {voice}"):
            model_path, config_path = (_find_voice_file(voice, suffix) for suffix in ("", ".json"))
            config = PiperConfig.from_dict(json.loads(config_path.read_bytes()))
            self.onnx_model = onnx.load(model_path)
            with suppress(ValueError):  # the model has that output already, or cannot have it
                add_alignment_output(self.onnx_model)
            options = SessionOptions()
            options.intra_op_num_threads = 1
            session = InferenceSession(
                self.onnx_model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        if len(session.get_outputs()) < 2:
            raise CheatcodeError(f"--voice {voice} does not output phoneme durations.")
        self.voice: Any = PiperVoice(session, config)
        # Zero noise makes synthesis deterministic.
        self.synthesis_config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
        version = recorded_version or get_installed_version("piper-tts")
        self.identity = [version, hash_file(model_path), hash_file(config_path)]
        self._phonemise_word = cache(self.phonemise_text)

    def compute_cache_key(self, example: Example) -> str:
        if len(example.text) > MAX_CHARACTERS:
            raise CheatcodeError(
                f"{example} has {len(example.text):,} characters, but synthesis accepts at most "
                f"{MAX_CHARACTERS}. Split the line, or set speech.max_words."
            )
        return hash_json([self.identity, example.text, example.sentence.words])

    def create_recordings(self, examples: Sequence[Example]) -> list[Recording]:
        phonemes = [self.phonemise_text(example.text) for example in examples]
        for example in (e for e, symbols in zip(examples, phonemes, strict=True) if not symbols):
            raise CheatcodeError(f"{example}: the voice has no phonemes for {example.text[:60]!r}.")
        phoneme_ids = list(map(self.voice.phonemes_to_ids, phonemes))
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            if self.batched_voice:
                utterances = _synthesise_in_batches(self.batched_voice, phoneme_ids)
            else:
                utterances = executor.map(self.synthesise_utterance, phoneme_ids)
            return list(executor.map(self._build_recording, examples, phonemes, utterances))

    def synthesise_utterance(self, phoneme_ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return Piper's own samples, and the duration of each of `phoneme_ids` in samples."""
        return self.voice.phoneme_ids_to_audio(phoneme_ids, self.synthesis_config, True)

    @cached_property
    def batched_voice(self) -> "BatchedVoice | None":
        device = get_device_type()
        return None if device == "cpu" else self.load_batched_voice(device)

    def load_batched_voice(self, device: str) -> "BatchedVoice | None":
        """Return the voice as a torch model, or None unless that reproduces Piper's output."""
        from cheatcode_fairseq.classifiers.vits import BatchedVoice

        phonemes = sorted(self.voice.config.phoneme_id_map)[:PROBE_PHONEME_COUNT]
        phoneme_ids = self.voice.phonemes_to_ids(phonemes)
        expected = self.synthesise_utterance(phoneme_ids)[0]
        try:
            voice = BatchedVoice(self.onnx_model.graph, self.voice.config.length_scale, device)
            actual = voice.synthesise_batch([phoneme_ids])[0].samples
            error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            if error < MAX_RELATIVE_ERROR:
                return voice
            reason = f"its relative error is {error:.3f}"
        except (KeyError, RuntimeError, ValueError) as exception:
            reason = repr(exception)
        logger.warning("Synthesising on the CPU: the voice does not run on %s: %s", device, reason)
        return None

    def _build_recording(
        self, example: Example, phonemes: list[str], utterance: tuple[np.ndarray, np.ndarray]
    ) -> Recording:
        samples, durations = utterance
        rate = self.voice.config.sample_rate
        check_duration(len(samples) / rate, f"The synthesised speech of {example}")
        # A padding symbol follows the start symbol and each phoneme. Its midpoint is the boundary.
        midpoints = durations.cumsum() - durations / 2
        boundaries = (midpoints[1::2] * SAMPLE_RATE / rate).astype(np.intp)
        word_indices = self.align_phonemes(example.sentence, phonemes)
        spans = np.zeros((len(example.sentence.words), 2), dtype=np.intp)
        for word_index in set(word_indices) - {NO_WORD}:
            positions = np.flatnonzero(word_indices == word_index)
            # The onset of a word's first phoneme lies in the preceding space.
            start = positions[0] - (phonemes[positions[0] - 1] == " ")
            spans[word_index] = boundaries[start], boundaries[positions[-1] + 1]
        return Recording(resample_audio(samples / np.abs(samples).max(), rate), spans)

    def phonemise_text(self, text: str) -> list[str]:
        phoneme_ids = self.voice.config.phoneme_id_map
        clauses = self.voice.phonemize(text.replace("[", "("))  # Piper parses [[...]] as phonemes
        phonemes = (phoneme for clause in clauses for phoneme in (*clause, " "))
        return [phoneme for phoneme in phonemes if len(phoneme_ids.get(phoneme, ())) == 1][:-1]

    def align_phonemes(self, sentence: Sentence, phonemes: Sequence[str]) -> np.ndarray:
        """Return the word index of each of the sentence's `phonemes`, or `NO_WORD` for a pause.

        Spaces do not identify words: "1989" is pronounced as three, and "in the" as one. Each
        word is therefore phonemised in isolation, and both sequences are aligned by edit distance.
        """
        isolated: list[tuple[str, int]] = []
        for index, word in enumerate(sentence.words):
            if isolated and sentence.text[sentence.starts[index] - 1] == " ":
                isolated.append((" ", index))
            if not PAUSE_SYMBOLS.issuperset(word):
                isolated += [(phoneme, index) for phoneme in self._phonemise_word(word)]
        word_indices = np.full(len(phonemes), NO_WORD)
        for opcode in Levenshtein.opcodes([phoneme for phoneme, _ in isolated], list(phonemes)):
            if opcode.tag in ("equal", "replace"):
                word_indices[opcode.dest_start : opcode.dest_end] = [
                    NO_WORD if phoneme in PAUSE_SYMBOLS else index
                    for phoneme, index in isolated[opcode.src_start : opcode.src_end]
                ]
        for is_pause, run in groupby(range(len(phonemes)), lambda i: phonemes[i] in PAUSE_SYMBOLS):
            positions = np.array(list(run))
            aligned_positions = positions[word_indices[positions] != NO_WORD]
            if is_pause:
                word_indices[positions] = NO_WORD
            elif len(aligned_positions):  # an inserted phoneme takes its nearest neighbour's word
                nearest = np.abs(positions[:, None] - aligned_positions).argmin(axis=1)
                word_indices[positions] = word_indices[aligned_positions[nearest]]
        return word_indices


def _synthesise_in_batches(
    voice: "BatchedVoice", phoneme_ids: Sequence[list[int]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    lengths = list(map(len, phoneme_ids))
    for indices in batch_by_tokens(range(len(lengths)), lengths, MAX_BATCH_PHONEME_IDS):
        yield from voice.synthesise_batch([phoneme_ids[index] for index in indices])


def _find_voice_file(voice: str, suffix: str) -> Path:
    """Return the path of the voice's `.onnx<suffix>` file, downloading it if `voice` is a name."""
    if voice.endswith(".onnx"):
        return Path(voice + suffix)
    from huggingface_hub import hf_hub_download

    if voice.count("-") != 2:
        raise CheatcodeError(
            f"--voice {voice}: expected an .onnx file or a name like en_US-john-medium."
        )
    locale, speaker, quality = voice.split("-")
    directory = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}"
    return Path(hf_hub_download(VOICE_REPOSITORY, f"{directory}/{voice}.onnx{suffix}"))
