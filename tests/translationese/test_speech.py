"""Word alignments, from the user's files and from Piper."""

import importlib
import shutil

import numpy as np
import pytest
import soundfile

from cheatcode_fairseq.classifiers import synthesis
from cheatcode_fairseq.classifiers.recordings import SAMPLE_RATE, AudioDirectory
from cheatcode_fairseq.classifiers.synthesis import PiperSynthesiser
from cheatcode_fairseq.core.errors import CheatcodeError
from tests.support import write_lines
from tests.translationese.support import MINIMAL_CONFIG, build_example, run_experiment

ALIGNMENT = ["0.1\t0.8\tberlin's", "", "0,8 1,0 mayor"]


@pytest.fixture
def class_directory(tmp_path):
    write_lines(tmp_path / "test.original" / "1.txt", ALIGNMENT)
    soundfile.write(tmp_path / "test.original" / "1.wav", np.full(44_100, 0.5), 44_100)
    return tmp_path / "test.original"


@pytest.fixture(scope="module")
def piper_synthesiser():
    pytest.importorskip("piper_tts")
    try:
        return PiperSynthesiser("en_US-john-medium")
    except CheatcodeError as error:
        pytest.skip(f"the voice is unavailable: {error}")


@pytest.fixture
def vits(piper_synthesiser):
    """The module needs the piper extra."""
    return importlib.import_module("cheatcode_fairseq.classifiers.vits")


def read_recording(class_directory):
    examples = [build_example("Berlin's mayor.")]
    return AudioDirectory(class_directory.parent).create_recordings(examples)[0]


def remove_pauses_and_stress(phonemes):
    return "".join(phoneme for phoneme in phonemes if phoneme not in " ,.ˈˌ")


def test_aligned_word_is_divided_among_tagger_tokens(class_directory):
    recording = read_recording(class_directory)
    assert len(recording.samples) == SAMPLE_RATE
    expected_seconds = [[0.1, 0.7], [0.7, 0.8], [0.8, 1.0], [0, 0]]
    assert (recording.spans / SAMPLE_RATE).tolist() == expected_seconds


@pytest.mark.parametrize(
    ("corrupt_files", "message"),
    [
        (lambda wav, txt: wav.unlink(), r"1\.wav is missing.* test\.original, line 1"),
        (lambda wav, txt: shutil.copy(txt, wav), r"Cannot decode .*1\.wav"),
        (lambda wav, txt: soundfile.write(wav, np.zeros(SAMPLE_RATE), SAMPLE_RATE), "is silent"),
        (lambda wav, txt: soundfile.write(wav, np.ones(61_000), 1000), "duration of 61.00 seconds"),
        (lambda wav, txt: write_lines(txt, ALIGNMENT[:1]), "do not match"),
        (lambda wav, txt: write_lines(txt, ["100\t800\tBerlin's mayor"]), "line 1: expected START"),
        (lambda wav, txt: write_lines(txt, ALIGNMENT[::-1]), "line 3: expected START END"),
    ],
)
def test_invalid_recording_error_names_cause(class_directory, corrupt_files, message):
    corrupt_files(class_directory / "1.wav", class_directory / "1.txt")
    with pytest.raises(CheatcodeError, match=message):
        read_recording(class_directory)


@pytest.mark.slow
def test_numbers_and_abbreviations_align_to_their_phonemes(piper_synthesiser):
    sentence = build_example("In 1989, Dr. Smith of the U.S. paid 25% to Berlin's mayor.").sentence
    phonemise_text = piper_synthesiser.phonemise_text
    phonemes = phonemise_text(sentence.text)
    word_indices = piper_synthesiser.align_phonemes(sentence, phonemes)
    aligned = {
        word: remove_pauses_and_stress(np.array(phonemes)[word_indices == index])
        for index, word in enumerate(sentence.words)
    }
    for word in ("1989", "Smith", "U.S.", "25", "%", "Berlin", "mayor"):
        assert aligned[word] == remove_pauses_and_stress(phonemise_text(word))
    assert aligned["Dr."] == remove_pauses_and_stress(phonemise_text("doctor"))
    assert "".join(aligned[word] for word in sentence.words) == remove_pauses_and_stress(phonemes)


@pytest.mark.slow
def test_synthesis_is_deterministic_with_ordered_spans(piper_synthesiser):
    example = build_example("It cost 1,234,567 [[euros]].")
    recording, repeated = piper_synthesiser.create_recordings([example] * 2)
    assert bytes(recording) == bytes(repeated)
    word_spans = zip(example.sentence.words, recording.spans, strict=True)
    spans = {word: span for word, span in word_spans if span.any()}
    assert list(spans) == ["It", "cost", "1,234,567", "euros"]
    boundaries = np.append(list(spans.values()), len(recording.samples))
    assert (np.diff(boundaries) >= 0).all()
    assert np.ptp(spans["1,234,567"]) > 4 * np.ptp(spans["cost"])


@pytest.mark.slow
def test_batched_voice_matches_piper(piper_synthesiser, vits, monkeypatch):
    monkeypatch.setattr(vits, "FRAME_MULTIPLE", 16)
    monkeypatch.setattr(synthesis, "PROBE_PHONEME_COUNT", 5)
    examples = list(map(build_example, ["Yes.", "Berlin is old.", "Why not?"]))
    monkeypatch.setattr(piper_synthesiser, "batched_voice", None)
    expected_recordings = piper_synthesiser.create_recordings(examples)
    piper_synthesiser.batched_voice = piper_synthesiser.load_batched_voice("cpu")
    monkeypatch.setattr(piper_synthesiser, "synthesise_utterance", pytest.fail)
    actual_recordings = piper_synthesiser.create_recordings(examples)
    for actual, expected in zip(actual_recordings, expected_recordings, strict=True):
        np.testing.assert_array_equal(actual.spans, expected.spans)
        np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-3)


@pytest.mark.slow
def test_voice_with_unknown_architecture_is_not_batched(
    piper_synthesiser, vits, monkeypatch, caplog
):
    monkeypatch.setattr(synthesis, "PROBE_PHONEME_COUNT", 5)
    monkeypatch.setitem(vits.NAME_SUBSTITUTIONS, "wavenet", "absent")
    assert piper_synthesiser.load_batched_voice("cpu") is None
    assert "Synthesising on the CPU" in caplog.text


@pytest.mark.slow
def test_piper_upgrade_keeps_format_1_classifiers(
    piper_synthesiser, synthetic_directory, tmp_path, monkeypatch, capsys
):
    speech_settings = [
        "speech = {train_sentences = 2, valid_sentences = 2, test_sentences = 2}",
        "head.epochs = 1",
    ]
    for version in ("1.8.0", "1.9.4"):
        target = "cheatcode_fairseq.classifiers.synthesis.get_installed_version"
        monkeypatch.setattr(target, lambda _, version=version: version)
        status = run_experiment(
            synthetic_directory,
            tmp_path / "out",
            "--classifiers=speech-frozen",
            config=[*MINIMAL_CONFIG, *speech_settings],
        )
        assert status == 0
    assert capsys.readouterr().err.count("up to date") == 2  # at chance, it has no attributions
