"""`cheatcode study`, with very few updates: these tests cover the pipeline."""

import json
import math
import shutil
from importlib import metadata
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from fairseq.data import LanguagePairDataset
from fairseq.sequence_scorer import SequenceScorer

from cheatcode_fairseq import api
from cheatcode_fairseq.backends.fairseq import training
from cheatcode_fairseq.backends.fairseq.host import FairseqHost
from cheatcode_fairseq.core.files import hash_file
from cheatcode_fairseq.core.sidecar import read_sidecar
from cheatcode_fairseq.corpus.parallel_text import ParallelText, count_overlap
from cheatcode_fairseq.ladders import rung_evaluation
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.ladders.rung_evaluation import RungEvaluator, select_control_indices
from tests.study.support import MINIMAL_CONFIG, run_study_cli
from tests.support import read_lines, write_lines

pytestmark = pytest.mark.slow


def test_every_rung_has_one_line_per_test_line(finished):
    rungs = [system["name"] for system in api.load_results(finished)["systems"]]
    assert rungs == ["baseline", "cc0", "cc8f", "cc2v", "iter2", "iter4", "iter5"]
    assert {len(read_lines(finished / "translations" / f"{rung}.en")) for rung in rungs} == {24}
    assert "fairseq-train" in (finished / "logs" / "baseline.log").read_text()


def test_manifest_records_settings_versions_and_inputs(finished, corpus):
    manifest = json.loads((finished / "study.json").read_bytes())
    assert manifest["settings"] == api.load_results(finished)["study"]["config"]
    assert manifest["settings"]["seed"] == 1
    assert manifest["versions"]["torch"] == metadata.version("torch")
    assert manifest["sha256"] == {file.name: hash_file(file) for file in corpus.iterdir()}


def test_api_reproduces_translation_controls_and_scores(finished, corpus, tmp_path):
    model, path = api.load_model(finished, beam=1), finished / "translations" / "cc2v.en"
    sources, references = (api.read_sentences(corpus / f"test.{lang}") for lang in ("de", "en"))
    model.encode(references, "cc2v").save(tmp_path / "codes")
    codes, sidecar = api.load_codes(tmp_path / "codes"), read_sidecar(path)
    control_indices = select_control_indices(list(zip(sources, references, strict=True)))
    assert model.translate(sources, codes) == read_lines(path)
    assert sidecar.lines == model.force(sources, references, codes)
    assert sidecar.controls == {
        "other_code": model.translate(sources, codes.select(control_indices)),
        "other_source": model.translate([sources[line] for line in control_indices], codes),
        "length_only": model.translate(sources, model.encode(references, "cc0v")),
    }
    assert model.translate([], model.encode([])) == []
    with pytest.raises(api.CheatcodeError, match="24 sources, but 2 codes"):
        model.translate(sources, codes.select([0, 1]))


def test_sampled_controls_equal_those_lines_of_complete_controls(finished, corpus):
    model = api.load_model(finished, beam=2)
    assert not model.host.uses_stock_search
    sources, references = (api.read_sentences(corpus / f"test.{lang}") for lang in ("de", "en"))
    test = list(zip(sources, references, strict=True))
    complete, sampled = (
        RungEvaluator(
            model.host, model.tokenizer, test, DecodingConfig(beam=2, control_lines=count)
        ).evaluate_rung("cc2v")
        for count in (24, 7)
    )
    sample = sampled.sidecar.get_control_sample()
    assert sampled.translation == complete.translation
    assert (len(sample.indices), sampled.sidecar.controls) == (7, {})
    assert sample.indices != list(range(7))
    assert sample.controls == {
        kind: [lines[i] for i in sample.indices]
        for kind, lines in complete.sidecar.controls.items()
    }


def test_trained_baseline_requires_retrain_and_matching_vocabulary(finished, corpus, tmp_path):
    output_directory = shutil.copytree(finished, tmp_path / "out")
    record = output_directory / "vocabulary" / ".stage.json"
    record.write_text(record.read_text().replace('"seed": 1', '"seed": 2'))
    with pytest.raises(api.CheatcodeError, match="another vocabulary"):
        api.load_model(output_directory)
    own_model = api.OwnModel(
        finished / "finetune" / "iter5.pt",
        *(finished / "test" / f"dict.{lang}.txt" for lang in ("de", "en")),
        finished / "vocabulary" / "sentencepiece.model",
    )
    with pytest.raises(api.CheatcodeError, match="add --retrain"):
        api.run_study(
            ("de", "en"),
            None,
            None,
            corpus / "test",
            output_directory,
            own_model.config(),
            baseline=own_model,
        )


def test_forced_scores_equal_stock_scorer(finished, corpus):
    model = api.load_model(finished / "baseline" / "model.pt", precision="fp32")
    pair = [read_lines(corpus / f"test.{lang}")[:1] for lang in ("de", "en")]
    (line,) = model.force(*pair)
    task, host_model = model.host.task, model.host.model
    source, target = (
        torch.tensor(encode_lines(lines))
        for encode_lines, lines in zip(
            (model.tokenizer.encode_sources, model.tokenizer.encode_targets), pair, strict=True
        )
    )
    dataset = LanguagePairDataset(
        source, [source.size(1)], task.src_dict, target, [target.size(1)], task.tgt_dict
    )
    ((scored,),) = SequenceScorer(task.tgt_dict).generate(
        [host_model], dataset.collater([dataset[0]])
    )
    assert line.bits == pytest.approx(
        (-scored["positional_scores"] / math.log(2)).tolist(), abs=1e-3
    )
    first_choices = [
        subword == best for subword, best in zip(line.subwords, line.preferred, strict=True)
    ]
    assert [rank == 1 for rank in line.ranks] == first_choices


def test_control_partner_differs_and_has_similar_length():
    test = [("aaaa", "A"), ("b", "B"), ("aaaa", "Z"), ("cc", "B"), ("ddd", "D")]
    assert select_control_indices(test) in ([4, 4, 4, 4, 0], [4, 4, 4, 4, 2])
    assert select_control_indices([("a", "A"), ("a", "A")]) is None


def prepare_training_data(text, output_directory, monkeypatch):
    """Run a study up to its first training, and return `sizes.json`."""
    run_training = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr(training, "run_fairseq_train", run_training)
    assert run_study_cli(text, output_directory) == 130
    assert run_training.call_args.args[1] == "data"
    return json.loads((output_directory / "data" / "sizes.json").read_bytes())


def test_test_set_does_not_affect_vocabulary_or_training_data(
    finished, text, tmp_path, monkeypatch
):
    for lang in ("de", "en"):
        write_lines(text / f"test.{lang}", ["Ganz 猫 anders.", *read_lines(text / f"test.{lang}")])
    prepare_training_data(text, output_directory := tmp_path / "out", monkeypatch)
    for path in (*finished.glob("vocabulary/*.model"), *finished.glob("data/*.de-en.*")):
        assert hash_file(output_directory / path.relative_to(finished)) == hash_file(path)


def test_test_lines_and_near_duplicates_are_left_out_of_training(text, tmp_path, monkeypatch):
    for lang in ("de", "en"):
        lines = [f"{lang} line {number}." for number in range(6)]
        write_lines(text / f"train.{lang}", [*lines, *read_lines(text / f"train.{lang}")])
        write_lines(text / f"test.{lang}", [*lines[:3], *(line[:-1] for line in lines[3:])])
        write_lines(text / f"valid.{lang}", [f"{lang} validation"])
    sizes = prepare_training_data(text, tmp_path / "out", monkeypatch)
    leaks = sizes["train_leaks_left_out"]
    assert (sizes["train_pairs"], leaks["exact"], leaks["near_duplicates"]) == (300, 3, 3)


def test_top_rung_reaches_a_reference_beyond_the_source_length_limit(finished, text, tmp_path):
    output_directory = shutil.copytree(finished, tmp_path / "out")
    sources, references = ["Der Hund."], [" ".join(read_lines(text / "test.en")[:4])]
    write_lines(text / "test.de", sources), write_lines(text / "test.en", references)
    config = [*MINIMAL_CONFIG[:2], "finetune = {max_updates = 80, rung_every = 80, lr = 3e-3}"]
    assert run_study_cli(text, output_directory, config=config) == 0
    assert read_lines(output_directory / "translations" / "iter80.en") == references
    assert "iter80" not in api.load_results(output_directory)["study"]["truncated_lines"]
    # Without the reference, the limit follows the source, and the output is reported as cut off.
    model = api.load_model(output_directory / "finetune" / "iter80.pt")
    (line,), truncated_indices = model.search_translations(sources)
    assert truncated_indices == [0]
    assert references[0].startswith(line)
    assert line != references[0]


def test_new_test_set_reuses_trained_models(finished, text, tmp_path, capsys):
    output_directory = shutil.copytree(finished, tmp_path / "out")
    for lang in ("de", "en"):
        write_lines(
            text / f"test.{lang}",
            read_lines(text / f"test.{lang}")[:4] + read_lines(text / f"valid.{lang}")[:1],
        )
    assert run_study_cli(text, output_directory) == 0
    reused_stages = [
        line.split(":")[0] for line in capsys.readouterr().err.split("\n") if "up to date" in line
    ]
    assert reused_stages == ["vocabulary", "data", "baseline", "codes"]
    assert len(read_lines(output_directory / "translations" / "iter5.en")) == 5
    assert "1 of the validation lines that chose" in " ".join(
        api.load_results(output_directory)["notes"]
    )


def test_parallel_decoding_equals_single_process(finished, text, tmp_path, monkeypatch):
    monkeypatch.setattr(rung_evaluation, "MIN_PARALLEL_CHARACTERS", 0)
    monkeypatch.chdir(tmp_path)
    output_directory = shutil.copytree(
        finished, Path("out"), ignore=shutil.ignore_patterns("translations")
    )
    assert run_study_cli(text, output_directory) == 0
    for _, file in api.systems_in(finished / "translations"):
        path = output_directory / "translations" / file.name
        assert read_lines(path) == read_lines(file)
        assert read_sidecar(path).controls == read_sidecar(file).controls


def test_host_reuses_previous_model_with_new_weights(finished):
    first, last = (finished / "finetune" / f"iter{n}.pt" for n in (2, 5))
    translator, pair = api.load_model(first), (["Der Hund."], ["The dog."])
    first_scores, host = translator.force(*pair), translator.host
    translator.host = FairseqHost(last, translator.tokenizer, "auto", previous=host)
    assert translator.host.model is host.model
    assert first_scores != translator.force(*pair) == api.load_model(last).force(*pair)


def test_keep_models_false_keeps_only_translations(finished, text, tmp_path, capsys):
    output_directory = shutil.copytree(finished, tmp_path / "out")
    config = [
        line.replace("rung_every", "keep_models = false, rung_every") for line in MINIMAL_CONFIG
    ]
    for _ in range(2):
        assert run_study_cli(text, output_directory, config=config) == 0
        assert not list(output_directory.glob("finetune*"))
        assert (
            api.load_results(output_directory)["systems"] == api.load_results(finished)["systems"]
        )
    assert "Fine-tuning on" not in capsys.readouterr().err
    assert (
        run_study_cli(
            text, output_directory, config=[*config[:-1], "decode = {beam = 1, sidecars = false}"]
        )
        == 0
    )
    assert "Fine-tuning on" in capsys.readouterr().err
    assert read_lines(output_directory / "translations" / "iter5.en") == read_lines(
        finished / "translations" / "iter5.en"
    )
    assert not api.load_results(output_directory)["bits"]


def test_change_that_discards_a_model_is_rejected(finished, text, capsys):
    assert run_study_cli(text, finished, config=["seed = 2", *MINIMAL_CONFIG]) == 1
    assert "(changed: seed)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"train.en": lambda lines: lines[1:]}, "train.de has 300 lines, but"),
        ({"valid.de": lambda lines: [*lines, "Mehr."]}, "valid.de has 21 lines, but"),
        ({"test.en": None}, "test.en is missing"),
        ({"test.de": lambda lines: [lines[0], "zu " * 2000, *lines[2:]]}, "Test line 2 has"),
    ],
)
def test_invalid_files_are_rejected_before_training(text, tmp_path, capsys, edits, message):
    for name, edit in edits.items():
        write_lines(text / name, edit(read_lines(text / name))) if edit else (text / name).unlink()
    assert run_study_cli(text, tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/baseline*"))


def test_validation_set_equal_to_test_set_is_rejected(text, tmp_path, capsys):
    for lang in ("de", "en"):
        shutil.copy(text / f"test.{lang}", text / f"valid.{lang}")
    assert run_study_cli(text, tmp_path / "out") == 1
    assert "would choose the checkpoint" in capsys.readouterr().err


def test_validation_lines_in_test_set_are_left_out(text, tmp_path, monkeypatch):
    for lang in ("de", "en"):
        write_lines(
            text / f"valid.{lang}",
            [*read_lines(text / f"valid.{lang}"), read_lines(text / f"test.{lang}")[0]],
        )
    sizes = prepare_training_data(text, tmp_path / "out", monkeypatch)
    assert (sizes["valid_pairs"], sizes["valid_lines_in_test"]) == (20, [21])


def test_overlap_is_counted_by_side_and_by_pair(tmp_path):
    train = ParallelText(write_lines(tmp_path / "de", "abc"), write_lines(tmp_path / "en", "ABC"))
    overlap = count_overlap(train, [("a", "A"), ("a", "A"), ("b", "C"), ("c", "Z"), ("z", "Z")])
    assert (overlap.sources, overlap.targets, overlap.pairs) == (4, 3, 2)


def test_file_modified_during_study_is_detected(tmp_path):
    pairs = ParallelText(write_lines(tmp_path / "de", "abc"), write_lines(tmp_path / "en", "ABC"))
    write_lines(tmp_path / "en", ["A", "B", "Changed"])
    with pytest.raises(api.CheatcodeError, match="changed while the study ran"):
        list(pairs)
