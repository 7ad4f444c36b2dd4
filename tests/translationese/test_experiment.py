"""End-to-end runs on tiny models and a synthetic corpus with a name shortcut."""

import json
import shutil
import sys

import pytest
from captum.attr import IntegratedGradients
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from cheatcode_fairseq import api as main_api
from cheatcode_fairseq.classifiers.recordings import AudioDirectory
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.tagging.tagger import Tagger
from cheatcode_fairseq.translationese import api
from tests.support import read_lines, run_cli, run_command, write_lines
from tests.translationese.support import (
    MINIMAL_CONFIG,
    TINY_CONFIG,
    copy_inputs,
    run_all_classifiers,
    run_experiment,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def experiment_results(experiment_directory):
    return api.load_results(experiment_directory)


def test_masking_reduces_reliance_on_name_shortcut(experiment_results):
    accuracy = {row["classifier"]: row["value"] for row in reversed(experiment_results["accuracy"])}
    assert accuracy["text"] > 95 > accuracy["text-masked"] > 65
    assert min(accuracy[name] for name in ("speech-unfrozen", "bimodal")) > 65
    for row in experiment_results["contrasts"][0]["rows"]:
        if "L" in row["method"]:
            assert row["first"]["value"] > 1
            assert row["change"]["low"] > 1
    assert "Entities weigh more than" in dict(api.summary(experiment_results))["text"]


def test_all_tables_and_sentences_are_written(experiment_directory, experiment_results):
    results = experiment_results
    table_names = {path.stem for path in experiment_directory.glob("tables/table-*.csv")}
    assert table_names == {f"table-{number}" for number in range(1, 8)}
    training_count = sum(sum(counts.values()) for counts in results["data"]["train"].values())
    valid_count = sum(sum(counts.values()) for counts in results["data"]["valid"].values())
    excluded_count = results["excluded_training_sentences"]
    assert valid_count == pytest.approx((600 - excluded_count) / 10, abs=1)
    excluded_count += results["excluded_validation_duplicates"]
    assert training_count + valid_count + excluded_count == 600
    assert results["test_sentences_in_training"] == 0
    assert [contrast["sentences"] for contrast in results["contrasts"][1:]] == [12, 12, 12]
    assert {view["convergence"]["unconverged"] for view in results["views"].values()} == {0}
    page = (experiment_directory / "report.html").read_text(encoding="utf-8")
    sentences = [sentence for view in results["views"].values() for sentence in view["sentences"]]
    assert page.count('style="--weight:') == sum(len(sentence["words"]) for sentence in sentences)


@pytest.mark.parametrize(("name", "is_refined"), [("text-masked", False), ("text", True)])
def test_attributions_match_captum_on_saved_model(
    experiment_directory, experiment_results, synthetic_directory, name, is_refined
):
    """A refined sentence is compared with 1,000 steps, within the tolerance of refinement."""
    paths = sorted(experiment_directory.glob(f"attributions-{name}/test.machine/*.json"))
    records = {int(path.stem): json.loads(path.read_bytes()) for path in paths}
    line = next(line for line, record in records.items() if (record["steps"] > 50) == is_refined)
    sentences = experiment_results["views"][name]["sentences"]
    actual = next(s for s in sentences if (s["class"], s["line"]) == ("machine", line))
    model = AutoModelForSequenceClassification.from_pretrained(experiment_directory / name)
    tokenizer = AutoTokenizer.from_pretrained(experiment_directory / name)
    text = read_lines(synthetic_directory / "test.machine")[line - 1]
    encoding = tokenizer(text, return_tensors="pt")
    embeddings = model.get_input_embeddings()(encoding["input_ids"])
    reference = IntegratedGradients(lambda x: model(inputs_embeds=x).logits.diff(dim=1)[:, 0])
    values, error = reference.attribute(
        embeddings, n_steps=1000 if is_refined else 50, return_convergence_delta=True
    )
    subword_values = values[0].sum(1).tolist()
    word_spans = map(encoding.word_to_tokens, range(len(actual["words"])))
    expected = [sum(subword_values[start:end]) for start, end in word_spans]
    tolerance = 0.05 * abs(records[line]["change"]) if is_refined else 1e-3
    assert actual["attributions"] == pytest.approx(expected, rel=1e-3, abs=tolerance)
    assert records[line]["error"] == pytest.approx(error.item(), rel=1e-3, abs=tolerance)
    expected_probability = model(**encoding).logits.softmax(1)[0, 1].item()
    assert actual["machine"] == pytest.approx(expected_probability, abs=1e-5)


def test_only_unfrozen_encoder_trains_and_its_feature_extractor_is_frozen(
    experiment_directory, synthetic_directory
):
    pretrained = load_file(synthetic_directory / "wav2vec2" / "model.safetensors")
    frozen, unfrozen = (
        load_file(experiment_directory / name / "model.safetensors")
        for name in ("speech-frozen", "speech-unfrozen")
    )
    assert {name.split(".")[0] for name in frozen} == {"head"}
    is_unchanged = {
        name: weight.equal(unfrozen[f"encoder.model.{name}"])
        for name, weight in pretrained.items()
        if f"encoder.model.{name}" in unfrozen
    }
    assert {value for name, value in is_unchanged.items() if "feature_extractor" in name} == {True}
    assert not is_unchanged["encoder.layers.0.attention.v_proj.weight"]
    assert not any("layers.1." in name and "conv" not in name for name in unfrozen)


def test_rerun_reuses_stages_and_cached_speech(
    experiment_directory, synthetic_directory, experiment_results, tmp_path, monkeypatch, capsys
):
    output_directory = shutil.copytree(
        experiment_directory, tmp_path / "out", ignore=shutil.ignore_patterns("*bimodal*")
    )
    monkeypatch.setattr(AudioDirectory, "create_recordings", lambda *_: pytest.fail("cache miss"))
    assert run_all_classifiers(synthetic_directory, output_directory) == 0
    assert capsys.readouterr().err.count("up to date") == 12
    assert api.load_results(output_directory) == experiment_results
    changed_config = ["seed = 2", *TINY_CONFIG]
    assert run_experiment(synthetic_directory, output_directory, config=changed_config) == 1
    assert "(changed: seed, training text, validation set)" in capsys.readouterr().err
    assert run_experiment(synthetic_directory, output_directory) == 0
    assert not (output_directory / "tables" / "table-5.csv").exists()


def test_bf16_attribution_matches_fp32_delta(
    experiment_directory, experiment_results, synthetic_directory, tmp_path
):
    """Both runs use the same weights: their stage records are edited to say bf16."""
    output_directory = shutil.copytree(experiment_directory, tmp_path / "out")
    for record_path in output_directory.glob("*/.stage.json"):
        if record_path.parent.name.startswith("attributions"):
            shutil.rmtree(record_path.parent)
        else:
            record_path.write_text(record_path.read_text().replace('"fp32"', '"bf16"'))
    config = ['precision = "bf16"', *TINY_CONFIG[1:]]
    assert run_all_classifiers(synthetic_directory, output_directory, config) == 0
    both_views = (api.load_results(output_directory)["views"], experiment_results["views"])
    for name in ("text", "text-masked", "bimodal-text"):
        actual, expected = (
            [row["delta"]["value"] for row in views[name]["rows"] if "L" in row["method"]]
            for views in both_views
        )
        assert actual != expected
        assert actual == pytest.approx(expected, abs=0.02, rel=0.005)  # δ can exceed 50 here


def test_class_accuracies_and_auc_match_predictions(experiment_directory, experiment_results):
    path = experiment_directory / "predictions-text-masked" / "machine.json"
    predictions = json.loads(path.read_bytes())
    original, machine = (
        [probability for line_id, probability in predictions.items() if class_name in line_id]
        for class_name in ("original", "machine")
    )
    row = experiment_results["accuracy"][1]
    threshold = experiment_results["selections"][1]["selected"]["threshold"]
    assert row["original"] == pytest.approx(100 * sum(p <= threshold for p in original) / 30)
    assert row["machine"] == pytest.approx(100 * sum(p > threshold for p in machine) / 30)
    pair_scores = [(m > o) + (m == o) / 2 for m in machine for o in original]
    assert row["auc"] == pytest.approx(100 * sum(pair_scores) / 900)


def test_detector_scores_every_rung(experiment_directory, synthetic_directory, tmp_path):
    reference_path, output_directory = synthetic_directory / "test.original", tmp_path / "out"
    original, machine = read_lines(reference_path), read_lines(synthetic_directory / "test.machine")
    rungs = {"baseline": machine, "iter10": original[:15] + machine[15:], "iter20": original}
    for name, lines in rungs.items():
        write_lines(tmp_path / "rungs" / name, lines)
    flags = ["--ref", reference_path, "--hyp-dir", tmp_path / "rungs", "--out", output_directory]
    assert run_cli("analyze", *flags, "--detector", experiment_directory / "text") == 0
    results = main_api.load_results(output_directory)
    scores = [system["machine_like"] for system in results["systems"]]
    assert scores == pytest.approx([100, 50, 0], abs=5)
    assert results["reference_machine_like"] == scores[-1]
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "BLEU, chrF and Machine-like: fine-tuning" in page
    assert run_cli("analyze", *flags, "--detector", experiment_directory, "--lang=de") == 1
    assert run_cli("analyze", *flags, "--detector", tmp_path) == 1


@pytest.mark.parametrize(
    ("filename", "lines", "flags", "message"),
    [
        ("train.machine", ["", " "], "", "train.machine has no text"),
        ("test.machine", ["Fine.", "the " * 50], "", "test.machine, line 2 has 52 subwords"),
        ("test.machine", ["the " * 21], "--classifiers=bimodal", "with at most 20 words"),
        (None, None, "--classifiers=speech-frozen --audio=absent", ".wav is missing"),
        (None, None, "--audio=absent", "--audio absent needs a speech classifier"),
        (None, None, "--classifiers=txt", "classifiers.0: Input should be 'text'"),
        (None, None, "--text-model=./absent", "Cannot load ./absent"),
        (None, None, "--classifiers=all --speech-model=bert", "has model type bert"),
        (None, None, "--spacy-model=blank:en", "blank:en has no entity recogniser"),
    ],
)
def test_invalid_input_fails_before_training(
    synthetic_directory, tmp_path, monkeypatch, capsys, filename, lines, flags, message
):
    input_directory = copy_inputs(synthetic_directory, tmp_path / "inputs")
    monkeypatch.chdir(input_directory)
    if filename:
        write_lines(input_directory / filename, lines)
    assert run_experiment(input_directory, tmp_path / "out", *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/text*"))


@pytest.mark.parametrize(
    ("preprocess_line", "message"),
    [
        (str.lower, "train.machine is lower-cased, unlike"),
        (lambda line: line.replace(".", " ."), "train.machine is tokenised"),
        (lambda line: line.replace("The", "Th@@ e"), "still in subwords"),
    ],
)
def test_preprocessed_file_needs_skip_input_checks(
    synthetic_directory, tmp_path, capsys, preprocess_line, message
):
    input_directory = copy_inputs(synthetic_directory, tmp_path / "inputs")
    path = input_directory / "train.machine"
    write_lines(path, map(preprocess_line, read_lines(path)))
    arguments = (input_directory, tmp_path / "out")
    assert run_experiment(*arguments, config=MINIMAL_CONFIG) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "pass --skip-input-checks" in error
    assert run_experiment(*arguments, "--skip-input-checks", config=MINIMAL_CONFIG) == 0


def test_missing_extra_error_names_install_command(synthetic_directory, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['transformers', 'captum', 'soundfile']));"
        "from cheatcode_fairseq import api; import cheatcode_fairseq.__main__"
    )
    paths = [synthetic_directory / "test.original", synthetic_directory / "test.machine"]
    flags = ["--train", *paths, "--test", *paths, "--out", tmp_path]
    output = run_command(sys.executable, "-c", script, "translationese", *flags, ok=False)
    assert "pip install '.[translationese]'" in output


def test_training_entity_counts_match_paper_table_1(real_data):
    tagger = Tagger("en_core_web_sm", "en", False)
    for class_name, expected_count in (("original", 4243), ("machine", 3630)):
        lines = main_api.read_sentences(real_data / "translationese" / f"train.{class_name}.en")
        sentences = tagger.tag_lines(lines, Display(quiet=True), as_written=True)
        assert sum(bool(sentences[line].entities) for line in lines) == expected_count
