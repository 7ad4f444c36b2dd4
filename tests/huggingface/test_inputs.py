"""Directions, prompts, model files and test sets: what is accepted, and each error."""

import json
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import errors
from sacrebleu.dataset import DATASETS
from safetensors.torch import load_file, save_file

from cheatcode_fairseq import api
from cheatcode_fairseq.backends.huggingface import model_files, placement
from cheatcode_fairseq.corpus.test_sets import find_test_set
from cheatcode_fairseq.stages.record import Record
from tests.support import read_lines, run_cli, write_lines

LANGS = ("de", "en")


def edit_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize(
    ("family", "langs", "expected"),
    [
        ("nllb", ("zh", "ar"), {"source_tag": "zho_Hans", "target_tag": "arb_Arab"}),
        ("nllb", ("zh_TW", "nb"), {"source_tag": "zho_Hant", "target_tag": "nob_Latn"}),
        ("nllb", ("ace_Arab", "ces"), {"source_tag": "ace_Arab", "target_tag": "ces_Latn"}),
        ("m2m100", ("deu_Latn", "pt_BR"), {"source_tag": "de", "target_tag": "pt"}),
        ("mbart50", ("ja", "zh"), {"source_tag": "ja_XX", "target_tag": "zh_CN"}),
        ("marian", ("deu", "fr"), {"prompt": ">>fra<< {source}"}),
        ("t5", ("de_DE", "eng"), {"prompt": "German to English: {source}"}),
        ("completion", ("cs", "zh_CN"), {"prompt": "Czech: {source}\nChinese:"}),
    ],
)
def test_language_codes_of_any_form_select_the_tags(tiny_models, family, langs, expected):
    description = api.HuggingFaceModel(tiny_models.save_model(family)).describe_baseline(langs)
    assert description.input_format.model_dump(include=expected.keys()) == expected


@pytest.mark.parametrize(
    ("family", "langs", "message"),
    [
        ("t5", ("en", "de"), "translates de into en; not en into de"),
        ("marian", ("en", "fr"), "translates de into mul, not en into fr"),
        ("marian", ("de", "cs"), "--target-lang cs is not a language of the model"),
        ("mbart25", ("sk", "en"), "--source-lang sk is not a language of the model"),
        ("chat", ("src", "tgt1"), "needs the name of the language"),
    ],
)
def test_unsupported_direction_is_an_error(tiny_models, family, langs, message):
    with pytest.raises(api.CheatcodeError, match=message):
        api.HuggingFaceModel(tiny_models.save_model(family)).describe_baseline(langs)


def test_prompt_overrides_the_prefix_and_keeps_other_braces(tiny_models):
    model = api.HuggingFaceModel(tiny_models.save_model("chat"), prompt="{0} {x}: {source} {}")
    tokenizer = model.describe_baseline(LANGS).load_tokenizer()
    text = tokenizer.tokenizer.decode(tokenizer.encode_sources(["Hallo"])[0])
    assert text == "<|start|>user\n{0} {x}: Hallo {}<|end|>\n<|start|>assistant\n"
    reversed_t5 = api.HuggingFaceModel(tiny_models.save_model("t5"), prompt="back: {source}")
    assert reversed_t5.describe_baseline(("en", "de")).input_format.text_before == "back: "


@pytest.mark.parametrize(
    ("family", "expected"), [("chat", "One. Two. Three"), ("completion", "One.")]
)
def test_output_is_one_line(tiny_models, family, expected):
    model = api.HuggingFaceModel(tiny_models.save_model(family))
    tokenizer = model.describe_baseline(LANGS).load_tokenizer()
    ids = tokenizer.tokenizer("One.\r\n\nTwo.\u2028Three")["input_ids"]
    assert tokenizer.decode_tokens(ids) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt=Translate"], "must contain {source} exactly once"),
        (["--preset=tiny"], "exclude --hf-model"),
        (["--moses"], "--moses requires --baseline"),
        (["--hf-revision=v1"], "is a directory"),
        (["--source-lang=en", "--target-lang=de"], "not en into de"),
    ],
)
def test_bad_flags_stop_before_any_output(tiny_models, corpus, tmp_path, capsys, flags, message):
    model = tiny_models.save_model("t5")
    arguments = ["--source-lang=de", "--target-lang=en", "--test", corpus / "test", *flags]
    assert run_cli("study", "--hf-model", model, "--out", tmp_path / "out", *arguments) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_over_long_line_and_output_inside_the_model_are_errors(copy_model, corpus, tmp_path):
    model = api.HuggingFaceModel(copy_model("completion"))
    with pytest.raises(api.CheatcodeError, match="must not contain each other"):
        api.run_study(
            LANGS, None, None, corpus / "test", model.name / "out", model.config(), baseline=model
        )
    for lang in LANGS:
        lines = read_lines(corpus / f"test.{lang}")
        write_lines(tmp_path / f"long.{lang}", [lines[0], " ".join(lines)])
    with pytest.raises(api.CheatcodeError, match=r"Test line 2 has .* the model takes 256"):
        api.run_study(
            LANGS, None, None, tmp_path / "long", tmp_path / "out", model.config(), baseline=model
        )


def test_pickled_weights_need_the_flag(copy_model, tiny_models, test_lines):
    path = copy_model("chat")
    torch.save(load_file(path / "model.safetensors"), path / "pytorch_model.bin")
    (path / "model.safetensors").unlink()
    with pytest.raises(api.CheatcodeError, match="add --allow-pickle"):
        api.load_model(api.HuggingFaceModel(path), LANGS)
    original, pickled = (
        api.load_model(model, LANGS).force(*test_lines)
        for model in (
            api.HuggingFaceModel(tiny_models.save_model("chat")),
            api.HuggingFaceModel(path, allow_pickle=True),
        )
    )
    assert pickled == original


def test_repository_code_is_never_run(copy_model):
    path = copy_model("chat")
    edit_json(path / "config.json", model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    write_lines(path / "custom.py", [f"open({str(path / 'ran')!r}, 'w')"])
    with pytest.raises(api.CheatcodeError, match="needs code from its repository"):
        api.load_model(api.HuggingFaceModel(path), LANGS)
    assert not (path / "ran").exists()


def test_incomplete_weights_and_encoders_are_errors(copy_model):
    path = copy_model("chat")
    weights = load_file(path / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, path / "model.safetensors")
    with pytest.raises(api.CheatcodeError, match=r"lacks 1 of the weights.*model\.norm\.weight"):
        api.load_model(api.HuggingFaceModel(path), LANGS)
    edit_json(path / "config.json", model_type="bert")
    with pytest.raises(api.CheatcodeError, match="does not generate text"):
        api.load_model(api.HuggingFaceModel(path), LANGS)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.LocalEntryNotFoundError("offline"), "Check the name and the network connection"),
        (errors.HFValidationError("bad name"), "neither a directory nor a model on the hub"),
    ],
)
def test_hub_errors_name_the_model(monkeypatch, error, message):
    def fail_download(*arguments, **options):
        raise error

    monkeypatch.setattr(model_files, "hf_hub_download", fail_download)
    with pytest.raises(api.CheatcodeError, match=f"--hf-model lab/model: .*{message}"):
        api.HuggingFaceModel("lab/model").config()


def test_rerun_keeps_the_recorded_revision(tmp_path):
    Record(inputs={"model": "lab/model", "revision": "abc"}).write_to(tmp_path / "baseline")
    assert api.HuggingFaceModel("lab/model").pin_revision(tmp_path).revision == "abc"
    assert api.HuggingFaceModel("lab/model", revision="v2").pin_revision(tmp_path).revision == "v2"
    assert api.HuggingFaceModel("lab/other").pin_revision(tmp_path).revision is None


def test_model_is_split_only_if_no_gpu_can_hold_it(monkeypatch):
    free_bytes = {0: 30 * placement.GIB, 1: 40 * placement.GIB}
    monkeypatch.setattr(placement, "measure_free_memory", lambda: free_bytes)
    assert placement.plan_placement(10**9, "bf16", "full") == {"device_map": {"": 1}}
    plan = placement.plan_placement(3 * 10**9, "bf16", "full")
    assert plan["device_map"] == "balanced"
    assert 4 * 3e9 < sum(plan["max_memory"].values()) < 20 * placement.GIB
    methods = [placement.select_finetuning_method(count * 10**9, "bf16") for count in (3, 7)]
    assert methods == ["full", "lora"]


def test_sacrebleu_name_resolves_unless_local_files_have_it(corpus, tmp_path, monkeypatch):
    dataset = SimpleNamespace(
        langpairs={"de-en": []},
        get_source_file=lambda direction: str(corpus / "test.de"),
        get_reference_files=lambda direction: [str(corpus / "test.en")],
    )
    monkeypatch.setitem(DATASETS, "wmt21", dataset)
    monkeypatch.chdir(tmp_path)
    prefix = (tmp_path / "wmt21").relative_to(tmp_path)
    assert find_test_set(prefix, LANGS, False).target == corpus / "test.en"
    with pytest.raises(api.CheatcodeError, match="no direction de-fr. It has: de-en"):  # noqa: RUF043
        find_test_set(prefix, ("de", "fr"), False)
    for lang in LANGS:
        write_lines(tmp_path / f"wmt21.{lang}", ["text"])
    assert list(find_test_set(prefix, LANGS, False)) == [("text", "text")]
