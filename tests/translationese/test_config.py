"""Presets, the choice of language, and the stability of stage inputs."""

import json

import pytest

from cheatcode_fairseq.classifiers.config import SpeechConfig, TextConfig, TrainingConfig
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.translationese import api
from cheatcode_fairseq.translationese.config import AttributionConfig
from tests.support import run_cli, write_lines
from tests.translationese.support import MINIMAL_CONFIG, run_experiment

GERMAN_SENTENCES = {
    "original": ["Der Bürgermeister von Berlin hat gestern die neue Brücke eröffnet."],
    "machine": ["Die Kinder spielen am Nachmittag nicht mehr auf der Straße."],
}


@pytest.fixture
def german_paths(tmp_path):
    return [write_lines(tmp_path / f"{name}.de", lines) for name, lines in GERMAN_SENTENCES.items()]


def test_paper_preset_selects_models_by_language():
    assert api.load_config("paper").text.model == "microsoft/deberta-v3-large"
    assert api.load_config("paper", "zh").speech.model.endswith("chinese-hubert-large")
    with pytest.raises(CheatcodeError, match="no text model for de"):
        api.load_config("small", "de")


def test_lang_argument_overrides_config_file(tmp_path):
    chinese, path = api.load_config(lang="zh"), write_lines(tmp_path / "zh.toml", ['lang = "zh"'])
    assert api.load_config(path=str(path)) == api.load_config(lang="zh-CN") == chinese
    assert api.load_config(lang="en", path=path) == api.load_config() != chinese


def test_language_is_inferred_from_training_file(german_paths, tmp_path, capsys):
    flags = ["--train", *german_paths, "--test", *german_paths, "--out", tmp_path / "out"]
    assert run_cli("translationese", *flags) == 1
    assert "no text model for de" in capsys.readouterr().err
    with pytest.raises(CheatcodeError, match="no text model for de"):
        api.run_translationese(german_paths, german_paths, tmp_path / "out")


def test_default_language_is_verified_against_training_file(german_paths, tmp_path):
    with pytest.raises(CheatcodeError, match="Pass lang='de' to load_config"):
        api.run_translationese(german_paths, german_paths, tmp_path / "out", api.load_config())


@pytest.mark.parametrize(("flags", "settings"), [(["--lang=en"], []), ([], ['lang = "en"'])])
def test_explicit_language_skips_inference(
    synthetic_directory, tmp_path, monkeypatch, capsys, flags, settings
):
    for module in ("config", "run"):
        target = f"cheatcode_fairseq.translationese.{module}.infer_file_language"
        monkeypatch.setattr(target, lambda path: pytest.fail(f"inferred the language of {path}"))
    config = [*settings, *MINIMAL_CONFIG]
    assert run_experiment(synthetic_directory, tmp_path / "out", *flags, config=config) == 0
    assert "Language: en. Tagger: en_core_web_sm" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("section", "values"),
    [
        (TrainingConfig, {"epochs": 1, "lr": 0.1, "batch": 2}),
        (TextConfig, {"epochs": 1, "lr": 0.1, "batch": 2}),
        (SpeechConfig, {"epochs": 1, "lr": 0.1, "batch": 2}),
        (AttributionConfig, {}),
    ],
)
def test_new_key_changes_stage_inputs_only_if_set(section, values):
    class ExtendedSection(section):
        new_key: int = 0

    expected = section(**values).dump_stage_inputs()
    assert ExtendedSection(**values).dump_stage_inputs() == expected
    assert ExtendedSection(**values, new_key=1).dump_stage_inputs() == {**expected, "new_key": 1}


@pytest.mark.slow
def test_stage_inputs_match_format_1(experiment_directory, synthetic_directory):
    """The `bimodal` classifier depends on every section of the config."""
    record_path = experiment_directory / "attributions-bimodal-text" / ".stage.json"
    inputs = json.loads(record_path.read_bytes())["inputs"]
    data_keys = ("text model", "speech model", "training text", "training speech", "sentences")
    for key in (*data_keys, "tagger", "excluded lines", "validation set", "max_steps"):
        assert inputs.pop(key)
    assert inputs == {
        "lang": "en",
        "seed": 1,
        "precision": "fp32",
        "text": {
            "epochs": 8,
            "lr": 2e-3,
            "batch": 32,
            "model": str(synthetic_directory / "bert"),
            "freeze_embeddings": False,
            "label_smoothing": 0,
        },
        "fitting": {"epochs": 20, "lr": 1e-3, "batch": 32},
        "speech": {"model": str(synthetic_directory / "wav2vec2"), "layers": 1},
        "steps": 50,
    }


@pytest.mark.parametrize("lr", [[], 0, [1e-5, -1.0], "1e-5"])
def test_invalid_learning_rates_are_rejected(lr):
    with pytest.raises(CheatcodeError, match=r"text\.lr: expected a positive number or a list"):
        api.load_config(text={"lr": lr})


def test_format_1_config_has_earlier_preset_under_user_settings():
    config = api.load_config(text={"epochs": 3}).format_1_config
    assert config.text.dump_stage_inputs() == {
        "epochs": 3,
        "lr": 2e-5,
        "batch": 32,
        "model": "FacebookAI/roberta-base",
        "freeze_embeddings": True,
        "label_smoothing": 0.2,
    }
    assert config.attribution.dump_stage_inputs() == {
        "steps": 50,
        "text_sentences": 200,
        "speech_sentences": 24,
    }
    assert config.valid_fraction is None


def test_format_1_directory_keeps_its_preset_until_retrain(synthetic_directory, tmp_path):
    """The first run uses the preset's format 1 values, and so writes format 1 stage records."""
    output_directory, user_settings = tmp_path / "out", {"model": str(synthetic_directory / "bert")}
    config = api.load_config(
        "small", "en", classifiers=["text"], text=user_settings, attribution={"text_sentences": 2}
    )
    train, test = (
        [synthetic_directory / f"{split}.{name}" for name in ("original", "machine")]
        for split in ("train", "test")
    )
    expected = api.run_translationese(train, test, output_directory, config.format_1_config)
    assert "validation" not in (output_directory / "text" / ".stage.json").read_text()
    assert api.run_translationese(train, test, output_directory, config) == expected
    results = api.run_translationese(train, test, output_directory, config, retrain=True)
    assert [row["seed"] for row in results["selections"]] == [1, 2, 3]
