"""Held-out lines stay out of a study's training data. Stubs replace training and decoding."""

import shutil

import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import hash_directory
from cheatcode_fairseq.install.fairseq_setup import require_fairseq
from tests.support import STORED, read_lines, write_lines

LANGS = ("de", "en")
EXACT_LEAKS = [
    ("Жук sitzt auf dem Dach.", "Жук sits on the roof."),
    ("Жук schläft heute lange.", "Жук sleeps late today."),
    ("Niemand kennt Жук.", "Nobody knows Жук."),
]
# The test set has these without the full stop.
NEAR_LEAKS = [
    ("Wir suchen Жук im Wald.", "We look for Жук in the forest."),
    ("Жук kommt morgen zurück.", "Жук returns tomorrow."),
    ("Alle warten auf Жук.", "Everyone waits for Жук."),
]


@pytest.fixture(autouse=True)
def stub_models(monkeypatch):
    require_fairseq()
    from cheatcode_fairseq.backends.fairseq.training import Trainer
    from cheatcode_fairseq.study.pipeline import Pipeline

    def write_stub_model(*arguments):
        write_lines(arguments[-1] / "model.pt", ["stub"])

    def copy_references(pipeline, directory):
        for name in pipeline.list_stored_rungs():
            shutil.copyfile(
                pipeline.data.test.target, pipeline.get_translation_path(directory, name)
            )

    for method_name in ("train_baseline", "train_codes", "finetune_baseline"):
        monkeypatch.setattr(Trainer, method_name, write_stub_model)
    monkeypatch.setattr(Pipeline, "write_translations", copy_references)
    monkeypatch.setattr("cheatcode_fairseq.study.run.write_report", lambda *_: None)


@pytest.fixture
def text_directory(tmp_path):
    return shutil.copytree(STORED / "text", tmp_path / "text")


@pytest.fixture
def run_study(text_directory, tmp_path):
    """Return a function that runs a study in `tmp_path / "study"` and returns its results."""

    def run_with_overrides(retrain=False, **overrides):
        config = api.load_config("tiny", text_directory / "config.toml", **overrides)
        prefixes = (text_directory / split for split in ("train", "valid", "test"))
        return api.run_study(LANGS, *prefixes, tmp_path / "study", config, retrain=retrain).results

    return run_with_overrides


def read_pairs(prefix):
    return list(zip(*(read_lines(prefix.with_suffix(f".{lang}")) for lang in LANGS), strict=True))


def append_pairs(prefix, pairs):
    for lang, lines in zip(LANGS, zip(*read_pairs(prefix), *pairs, strict=True), strict=True):
        write_lines(prefix.with_suffix(f".{lang}"), lines)


def add_leaks(text_directory):
    append_pairs(text_directory / "train", EXACT_LEAKS + NEAR_LEAKS)
    near_duplicates = [(source[:-1], target[:-1]) for source, target in NEAR_LEAKS]
    append_pairs(text_directory / "test", EXACT_LEAKS + near_duplicates)


def hash_training_files(study_directory):
    """Return the digests of the subwords' dictionary and of the binary training data."""
    digests = hash_directory(study_directory / "data")
    return {name: digest for name, digest in digests.items() if name.startswith(("dict", "train"))}


def find_notes(results, phrase):
    return [note for note in results["notes"] if phrase in note]


def test_new_study_counts_leaks_and_trains_as_if_they_were_absent(
    run_study, text_directory, tmp_path
):
    clean_results = run_study()
    assert not find_notes(clean_results, "left out")
    clean_directory = (tmp_path / "study").rename(tmp_path / "clean")
    add_leaks(text_directory)
    results = run_study()
    assert results["study"]["overlap"]["leaked_lines"] == 6
    assert results["study"]["overlap"]["pairs"] == 3
    assert results["study"]["train_pairs"] == clean_results["study"]["train_pairs"]
    assert find_notes(results, "test or validation line: 6, of which 3 are near-duplicates")
    assert not find_notes(results, "not filtered")
    assert hash_training_files(tmp_path / "study") == hash_training_files(clean_directory)
    assert "Ж" not in (tmp_path / "study" / "data" / "dict.en.txt").read_text(encoding="utf-8")


def test_validation_lines_are_left_out_of_training_and_test_lines_out_of_validation(
    run_study, text_directory
):
    expected = {f"{s}_pairs": len(read_pairs(text_directory / s)) for s in ("train", "valid")}
    append_pairs(text_directory / "train", read_pairs(text_directory / "valid")[:2])
    source, target = read_pairs(text_directory / "test")[0]
    append_pairs(text_directory / "valid", [(source.upper(), target.upper())])
    summary = run_study()["study"]
    assert summary.items() >= expected.items()
    assert summary["train_leaks_left_out"]["exact"] == 2
    assert summary["valid_lines_in_test"] == [expected["valid_pairs"] + 1]


def test_remove_leaks_false_keeps_and_reports_leaks(run_study, text_directory, tmp_path):
    add_leaks(text_directory)
    results = run_study(remove_leaks=False)
    assert results["study"]["train_pairs"] == len(read_pairs(text_directory / "train"))
    assert find_notes(results, "may have seen 6 of its lines")
    assert "Ж" in (tmp_path / "study" / "data" / "dict.en.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("is_format_1", [True, False])
def test_finished_study_keeps_its_data_and_reports_leaks_of_a_later_test_set(
    run_study, text_directory, tmp_path, is_format_1
):
    if is_format_1:
        shutil.copytree(STORED / "study", tmp_path / "study")
    else:
        run_study()
    trained_stages = [tmp_path / "study" / name for name in ("vocabulary", "data", "baseline")]
    expected_digests = list(map(hash_directory, trained_stages))
    for split, count in (("train", 2), ("valid", 1)):
        append_pairs(text_directory / "test", read_pairs(text_directory / split)[:count])
    for retrain in (False, True):
        results = run_study(retrain)
        assert list(map(hash_directory, trained_stages)) == expected_digests
        assert results["study"]["config"]["remove_leaks"] is not is_format_1
        assert find_notes(results, "may have seen 2 of its lines")
        assert find_notes(results, "1 of the validation lines")


def test_format_1_study_filters_its_data_only_with_the_key_and_retrain_flag(
    run_study, text_directory, tmp_path
):
    shutil.copytree(STORED / "study", tmp_path / "study")
    training_pairs = read_pairs(text_directory / "train")
    append_pairs(text_directory / "test", training_pairs[:2])
    results = run_study(retrain=True, baseline={"updates": 61})
    assert results["study"]["train_pairs"] == len(training_pairs)
    with pytest.raises(api.CheatcodeError, match=r"changed: remove_leaks.*--retrain"):
        run_study(remove_leaks=True, baseline={"updates": 61})
    results = run_study(retrain=True, remove_leaks=True)
    assert results["study"]["train_pairs"] == len(training_pairs) - 2
