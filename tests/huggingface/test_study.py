"""Whole studies of tiny Hugging Face models."""

import json
import shutil
import sys

import pytest
from safetensors import safe_open

from cheatcode_fairseq import api
from cheatcode_fairseq.backends.huggingface import placement
from cheatcode_fairseq.core.files import hash_directory
from cheatcode_fairseq.core.sidecar import read_sidecar
from cheatcode_fairseq.ladders import finetuning
from cheatcode_fairseq.ladders.training_state import TrainingState
from tests.support import read_lines, run_cli, run_command, write_lines

pytestmark = pytest.mark.slow
CONFIG = [
    'codes = {updates = 6, validate_every = 2, max_tokens = 256, rungs = ["cc8f", "cc2v"]}',
    "finetune = {max_passes = 4}",
    "decode = {max_length_ratio = 0.1}",
    'precision = "fp32"',
]


@pytest.fixture(scope="module")
def text(corpus, tmp_path_factory):
    directory = shutil.copytree(corpus, tmp_path_factory.mktemp("text"), dirs_exist_ok=True)
    for lang in ("de", "en"):
        write_lines(directory / f"test.{lang}", read_lines(corpus / f"test.{lang}")[:8])
    return directory


@pytest.fixture(scope="module")
def finished(tiny_models, text, tmp_path_factory):
    """A finished study of the chat model. Tests must not modify it."""
    output_directory = tmp_path_factory.mktemp("study") / "out"
    assert run_cli(*build_arguments(tiny_models.save_model("chat"), text, output_directory)) == 0
    return output_directory


def build_arguments(
    model, text, output_directory, config=CONFIG, splits=("train", "valid", "test")
):
    config_path = write_lines(output_directory.with_name("config.toml"), config)
    return [
        *("study", "--source-lang=de", "--target-lang=en", "--hf-model", model),
        *(f"--{split}={text / split}" for split in splits),
        *("--config", config_path, "--out", output_directory),
    ]


def hash_outputs(output_directory):
    return [hash_directory(output_directory / stage) for stage in ("codes", "translations")]


def test_study_has_the_rungs_sidecars_and_controls_of_a_fairseq_study(finished):
    results = api.load_results(finished)
    names = [system["name"] for system in results["systems"]]
    assert names[:4] == ["baseline", "cc0", "cc8f", "cc2v"]
    assert names[4:] and all(name.startswith("iter") for name in names[4:])
    assert {path.name for path in (finished / "translations").glob("*.en")} == {
        f"{name}.en" for name in names
    }
    sidecar = read_sidecar(finished / "translations" / "cc2v.en")
    assert set(sidecar.controls) == {"other_code", "other_source", "length_only"}
    assert results["bits"] and (finished / "report.html").is_file()
    assert results["study"]["huggingface"]["finetuning"]["method"] == "full"


def test_adapter_file_holds_none_of_the_hosts_weights(finished):
    with safe_open(finished / "codes" / "model.safetensors", "pt") as file:
        names = file.keys()
    assert {name.split(".")[0] for name in names} == {"encoder", "expander", "attentions", "scorer"}
    assert "encoder.peaks" in names
    assert not any("embed_tokens" in name for name in names)


def test_weights_have_the_permissions_of_other_files(finished):
    assert len({path.stat().st_mode for path in (finished / "codes").glob("model.*")}) == 1


def test_loaded_models_reproduce_the_studys_scores(finished, text, tmp_path):
    sources, references = (read_lines(text / f"test.{lang}") for lang in ("de", "en"))
    model = api.load_model(finished, precision="fp32")
    model.encode(references, "cc8f").save(tmp_path / "codes.jsonl")
    codes = api.load_codes(tmp_path / "codes.jsonl")
    (top_rung,) = (finished / "finetune").glob("*.safetensors")
    for name, translator, rung_codes in (
        ("cc8f", model, codes),
        ("baseline", api.load_model(finished / "baseline" / "model.json", precision="fp32"), None),
        (top_rung.stem, api.load_model(top_rung, precision="fp32"), None),
    ):
        expected = read_sidecar(finished / "translations" / f"{name}.en").lines
        assert translator.force(sources, references, rung_codes) == expected
    other = references[1:3]
    interpolation = api.interpolate(model, sources[:2], references[:2], other, "cc8f", [0, 1])
    assert interpolation.translations[0] == model.translate(
        sources[:2], model.encode(other, "cc8f")
    )


def test_moved_model_reruns_no_stage_and_is_not_modified(
    finished, text, copy_model, tmp_path, capsys
):
    model, output_directory = copy_model("chat"), shutil.copytree(finished, tmp_path / "out")
    digests = hash_directory(model)
    assert run_cli(*build_arguments(model, text, output_directory)) == 0
    assert capsys.readouterr().err.count(": up to date") == 5
    assert hash_directory(model) == digests
    assert run_cli(*build_arguments(model, text, output_directory), "--prompt={source} =") == 1
    assert "changed: prompt" in capsys.readouterr().err


def test_interrupted_trainings_resume_exactly(finished, tiny_models, text, tmp_path, monkeypatch):
    apply_gradients, updates = TrainingState.apply_gradients, []

    def interrupt_twice(state, learning_rate):
        updates.append(learning_rate)
        if len(updates) in (4, 30):  # within the code training, and within the third pass
            raise KeyboardInterrupt
        apply_gradients(state, learning_rate)

    monkeypatch.setattr(TrainingState, "apply_gradients", interrupt_twice)
    monkeypatch.setattr(finetuning, "CHECKPOINT_INTERVAL_SECONDS", 0)
    arguments = build_arguments(tiny_models.save_model("chat"), text, tmp_path / "out")
    assert [run_cli(*arguments) for _ in range(3)] == [130, 130, 0]
    assert hash_outputs(tmp_path / "out") == hash_outputs(finished)
    history = api.load_results(finished)["study"]["huggingface"]["finetuning"]
    assert len(updates) < 6 + history["update_count"] + 12  # neither training started again


def test_little_memory_selects_lora_and_less_is_an_error(
    copy_model, text, tmp_path, monkeypatch, capsys
):
    model = copy_model("mbart50")
    settings = json.loads((model / "generation_config.json").read_text())
    distorting = {"do_sample": True, "repetition_penalty": 1.3, "no_repeat_ngram_size": 2}
    settings |= {**distorting, "num_beams": 2, "max_length": 5, "_from_model_config": False}
    (model / "generation_config.json").write_text(json.dumps(settings))
    arguments = build_arguments(model, text, tmp_path / "out", splits=["test"])
    monkeypatch.setattr(placement, "measure_free_memory", lambda: {"cpu": placement.GIB})
    assert run_cli(*arguments) == 1
    assert "needs about 2.0 GiB of main memory, and 1.0 GiB are free" in capsys.readouterr().err

    free_bytes = (
        placement.RESERVED_BYTES + 10 * api.HuggingFaceModel(model).files.count_parameters()
    )
    monkeypatch.setattr(placement, "measure_free_memory", lambda: {"cpu": free_bytes})
    assert run_cli(*arguments) == 0
    record = api.load_results(tmp_path / "out")["study"]["huggingface"]
    assert record["finetuning"]["method"] == "lora"
    assert record["finetuning"]["losses"][-1] < record["finetuning"]["losses"][0]
    assert record["overridden_generation"] == {**distorting, "max_length": 5}
    assert record["generation"]["num_beams"] == 2
    (weights,) = (tmp_path / "out" / "finetune").glob("*.safetensors")
    with safe_open(weights, "pt") as file:
        assert all("lora_" in name for name in file.keys())  # noqa: SIM118


def test_local_jobs_give_the_same_study_without_fairseq(finished, tiny_models, text, tmp_path):
    stages_to_redo = shutil.ignore_patterns("finetune", "translations")
    output_directory = shutil.copytree(finished, tmp_path / "out", ignore=stages_to_redo)
    cluster = 'cluster = {executor = "local", gpus = false, decode_jobs = 1}'
    arguments = build_arguments(
        tiny_models.save_model("chat"), text, output_directory, [*CONFIG, cluster]
    )
    script = (
        "import sys; sys.modules['fairseq'] = None; from cheatcode_fairseq.cli.main import main; "
        "sys.exit(main(sys.argv[1:]))"
    )
    run_command(sys.executable, "-c", script, *arguments)
    assert {log.parent.name for log in output_directory.glob("jobs/*/*.out")} == {
        "finetune",
        "decode-1",
    }
    assert hash_outputs(output_directory) == hash_outputs(finished)


def test_trained_per_token_code_reproduces_unseen_references(tiny_models, text, tmp_path):
    model = api.HuggingFaceModel(tiny_models.save_model("m2m100"))
    config = model.config(
        codes={
            "dedicated": True,
            "rungs": ["cc4v"],
            "updates": 150,
            "warmup": 10,
            "lr": 0.01,
            "max_tokens": 256,
        },
        finetune={"max_passes": 1},
        decode={"beam": 2, "controls": False, "max_length_ratio": 0.1},
    )
    prefixes = (text / split for split in ("train", "valid", "test"))
    results = api.run_study(("de", "en"), *prefixes, tmp_path, config, baseline=model).results
    bleu = {system["name"]: system["bleu"] for system in results["systems"]}
    assert bleu["baseline"] < 1 and bleu["cc4v"] > 60
