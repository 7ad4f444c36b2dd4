"""A sentence's audio and word alignment, and the reader for the user's recordings."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy.signal import resample_poly

from cheatcode_fairseq.classifiers.aggregation import Spans
from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_file, hash_json
from cheatcode_fairseq.core.text import normalise_line, read_raw_lines

SAMPLE_RATE = 16_000  # in Hz, as every supported encoder expects
MIN_SECONDS, MAX_SECONDS = 0.1, 60
END_TOLERANCE_SECONDS = 0.05  # by which an aligned word may exceed the audio's duration


@dataclass(frozen=True)
class Recording:
    samples: NDArray[np.float32]
    spans: Spans  # of each word, in `samples`; empty for a word that is not pronounced

    def __bytes__(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, samples=self.samples.astype(np.float16), spans=self.spans)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = np.load(io.BytesIO(data))
        return cls(arrays["samples"].astype(np.float32), arrays["spans"])


class AlignedWord(NamedTuple):
    start_seconds: float
    end_seconds: float
    text: str


class AudioSource(Protocol):
    def compute_cache_key(self, example: Example) -> str:
        """Return a digest of the recording's inputs. Raise for errors that need no decoding."""

    def create_recordings(self, examples: Sequence[Example]) -> list[Recording]: ...


def resample_audio(samples: np.ndarray, source_rate: int) -> NDArray[np.float32]:
    """Convert `samples` from `source_rate` to `SAMPLE_RATE`."""
    return resample_poly(samples, SAMPLE_RATE, source_rate).astype(np.float32)


def check_duration(seconds: float, description: object) -> None:
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise CheatcodeError(
            f"{description} has a duration of {seconds:.2f} seconds, "
            f"expected {MIN_SECONDS} to {MAX_SECONDS}."
        )


@dataclass(frozen=True)
class AudioDirectory:
    """Has `<line_id>.wav`, such as `train.original/1.wav`, and its alignment in `<line_id>.txt`."""

    directory: Path

    def compute_cache_key(self, example: Example) -> str:
        paths = self._find_files(example)
        self._read_word_spans(example)  # validates both files
        return hash_json([*map(hash_file, paths), example.text, example.sentence.words])

    def create_recordings(self, examples: Sequence[Example]) -> list[Recording]:
        return list(map(self._read_recording, examples))

    def _read_recording(self, example: Example) -> Recording:
        audio_path, spans = self._find_files(example)[0], self._read_word_spans(example)
        try:
            channels, rate = soundfile.read(io.BytesIO(audio_path.read_bytes()), always_2d=True)
        except soundfile.LibsndfileError as error:
            raise _build_decoding_error(audio_path, error) from None
        if not (np.isfinite(channels).all() and channels.any()):
            raise CheatcodeError(f"{audio_path} is silent or contains non-finite samples.")
        samples = resample_audio(channels.mean(axis=1), rate)
        return Recording(samples, spans.clip(max=len(samples)))

    def _find_files(self, example: Example) -> tuple[Path, Path]:
        """Return the paths of the audio and the alignment. Raise if either is missing."""
        stem = self.directory / example.line_id
        paths = stem.with_suffix(".wav"), stem.with_suffix(".txt")
        for path in paths:
            if not path.is_file():
                raise CheatcodeError(f"{path} is missing. --audio requires it for {example}.")
        return paths

    def _read_word_spans(self, example: Example) -> Spans:
        audio_path, alignment_path = self._find_files(example)
        try:
            with audio_path.open("rb") as file:
                duration = soundfile.info(file).duration
        except soundfile.LibsndfileError as error:
            raise _build_decoding_error(audio_path, error) from None
        check_duration(duration, audio_path)
        alignment = _read_alignment(alignment_path, duration)
        transcript = "".join(word.text for word in alignment)
        if _fold_alphanumerics(transcript) != _fold_alphanumerics(example.text):
            raise CheatcodeError(f"The words in {alignment_path} do not match {example}.")
        return map_alignment_to_words(example.sentence.words, alignment)


def map_alignment_to_words(words: Sequence[str], alignment: Sequence[AlignedWord]) -> Spans:
    """Return the sample span of each of `words`, which may be tokenised unlike `alignment`.

    Each aligned word's duration is divided evenly among its letters and digits.
    """
    boundaries = [
        np.linspace(start, end, len(_fold_alphanumerics(text)) + 1)
        for start, end, text in alignment
    ]
    starts = np.concatenate([[], *(times[:-1] for times in boundaries)])
    ends = np.concatenate([[], *(times[1:] for times in boundaries)])
    spans, offset = np.zeros((len(words), 2), dtype=np.intp), 0
    for index, word in enumerate(words):
        if length := len(_fold_alphanumerics(word)):
            start, end = starts[offset], ends[offset + length - 1]
            spans[index] = round(SAMPLE_RATE * start), round(SAMPLE_RATE * end)
            offset += length
    return spans


def _read_alignment(path: Path, duration: float) -> list[AlignedWord]:
    """Parse an Audacity label file: a start and an end in seconds, and a word, on each line."""
    alignment, previous_start = [], 0.0
    for line_number, line in enumerate(map(normalise_line, read_raw_lines(path)), 1):
        if not line:
            continue
        *times, word = f"{line} ".split(" ", 2)
        try:
            start, end = (float(time.replace(",", ".")) for time in times)
        except ValueError:
            start = end = math.nan
        if not previous_start <= start <= end <= duration + END_TOLERANCE_SECONDS:
            raise CheatcodeError(
                f"{path}, line {line_number}: expected START END WORD with ascending times from "
                f"0 to {duration:.2f} seconds, got {line[:60]!r}."
            )
        alignment.append(AlignedWord(start, end, word))
        previous_start = start
    return alignment


def _fold_alphanumerics(text: str) -> str:
    """Return the case-folded letters and digits of `text`."""
    return "".join(filter(str.isalnum, text.casefold()))


def _build_decoding_error(path: Path, error: "soundfile.LibsndfileError") -> CheatcodeError:
    return CheatcodeError(f"Cannot decode {path} as audio: {error.error_string}")
