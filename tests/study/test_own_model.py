"""`cheatcode study --baseline`, on checkpoints that stock fairseq trained."""

import json
import os
import re
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
import sentencepiece
import torch
from fairseq import options
from fairseq.logging.meters import AverageMeter
from fairseq_cli import preprocess
from omegaconf import OmegaConf
from sacremoses import MosesDetokenizer, MosesDetruecaser, MosesTokenizer, MosesTruecaser
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import hash_file
from cheatcode_fairseq.core.sidecar import read_sidecar
from cheatcode_fairseq.plugin.patches.encoder_fast_path import DUPLICATE_WEIGHTS
from tests.plugin.support import (
    PRE_NORM,
    TRAINING_FLAGS,
    parse_generation_config,
    parse_output_lines,
    run_generate,
    train_model,
)
from tests.support import read_lines, run_cli, run_command, write_lines

pytestmark = pytest.mark.slow
LANGS, SPLITS = ("de", "en"), ("train", "valid", "test")
CHECKPOINT = "bin/checkpoint_last.pt"
STOCK = {"task": "translation", "arch": "transformer"}
# The directory of another fairseq installation's commands, for the post-norm model.
STOCK_BIN = os.environ.get("CHEATCODE_STOCK_BIN")
# fairseq 0.12.2 can generate from a post-norm model only without its encoder's fast path.
NO_FAST_PATH = "--model-overrides={'checkpoint_activations': True}"
MOSES_FLAGS = ("--post-process", "--tokenizer=moses", "-sde", "-ten")
TOKENISERS = {lang: MosesTokenizer(lang) for lang in LANGS}
BRIEF_CONFIG = [
    'precision = "fp32"',
    'codes = {updates = 3, rungs = ["cc2f"], lr = 1e-9}',
    "finetune = {max_updates = 2, rung_every = 2, lr = 1e-9}",
    "decode = {controls = false}",
]
MULTILINGUAL_FLAGS = {
    "both tags": ["--langs=de,en,fr", "--encoder-langtok=tgt", "--decoder-langtok"],
    "source tag": ["--encoder-langtok=src", "--lang-dict=languages.txt"],
    "mbart": [
        *("--langs=fr,en,de", "--encoder-langtok=src", "--decoder-langtok"),
        *("--lang-tok-style=mbart", "--lang-tok-replacing-bos-eos"),
    ],
}


def preprocess_corpus(directory, corpus, segment_line, *flags):
    """Write the segmented corpus to `directory`, and binarise it into `directory/bin`."""
    for split in SPLITS:
        for lang in LANGS:
            lines = read_lines(corpus / f"{split}.{lang}")
            write_lines(directory / f"{split}.{lang}", [segment_line(s, lang) for s in lines])
    prefixes = [f"--{split}pref={directory / split}" for split in SPLITS]
    arguments = ["-sde", "-ten", *prefixes, f"--destdir={directory / 'bin'}", *flags]
    preprocess.main(options.get_preprocessing_parser().parse_args(arguments))
    return directory / "bin"


def tokenise_line(line, lang):
    return TOKENISERS[lang].tokenize(line, return_str=True)


@pytest.fixture(scope="module")
def bpe_directory(corpus, tmp_path_factory):
    """A pre-norm model with Moses and BPE codes for each language, validated by BLEU."""
    directory, segmenters = tmp_path_factory.mktemp("bpe"), {}
    for lang in LANGS:
        with (directory / f"codes.{lang}").open("w+", encoding="utf-8") as file:
            lines = read_lines(corpus / f"train.{lang}")
            learn_bpe([tokenise_line(line, lang) for line in lines], file, 150)
            segmenters[lang] = BPE(file)
    data = preprocess_corpus(
        directory, corpus, lambda line, lang: segmenters[lang].segment(tokenise_line(line, lang))
    )
    flags = ["--max-update=90", "--eval-bleu", '--eval-bleu-args={"beam": 1, "max_len_b": 9}']
    train_model(data, data, *PRE_NORM, *flags, **STOCK)
    return directory


@pytest.fixture(scope="module")
def sentencepiece_directory(corpus, tmp_path_factory):
    """A post-norm model with one SentencePiece model, one dictionary and learnt positions."""
    directory = tmp_path_factory.mktemp("sentencepiece")
    sentencepiece.SentencePieceTrainer.train(
        input=[corpus / f"train.{lang}" for lang in LANGS],
        model_prefix=directory / "joint",
        vocab_size=250,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=str(directory / "joint.model"))
    data = preprocess_corpus(
        directory,
        corpus,
        lambda line, _: " ".join(model.encode(line, out_type=str)),
        "--joined-dictionary",
    )
    flags = ["--share-all-embeddings", "--encoder-learned-pos", "--max-source-positions=300"]
    flags += ["--max-update=90"]
    if STOCK_BIN:
        flags += ["--arch=transformer", "--no-epoch-checkpoints", "--save-dir", data]
        run_command(Path(STOCK_BIN, "fairseq-train"), data, *TRAINING_FLAGS, *flags)
    else:
        train_model(data, data, *flags, **STOCK)
    return directory


@pytest.fixture(scope="module", params=MULTILINGUAL_FLAGS)
def multilingual_model(request, sentencepiece_directory, tmp_path_factory):
    """The directory of a de-en and en-de model, and stock fairseq's output for de-en."""
    directory = shutil.copytree(sentencepiece_directory, tmp_path_factory.mktemp("tags") / "model")
    data = directory / "bin"
    for checkpoint in data.glob("*.pt"):
        checkpoint.unlink()
    task = "translation_multi_simple_epoch"
    flags = ["--lang-pairs=de-en,en-de", *MULTILINGUAL_FLAGS[request.param]]
    with pytest.MonkeyPatch.context() as patch:  # `--lang-dict` is a relative path
        patch.chdir(write_lines(data / "languages.txt", ["en", "fr", "de"]).parent)
        arch = "mbart_base" if request.param == "mbart" else "transformer"
        train_model(data, data, *flags, *PRE_NORM, "--max-update=120", task=task, arch=arch)
        flags += [f"--task={task}", "-sde", "-ten", "--post-process=sentencepiece"]
        return directory, generate_stock_translation(directory, *flags)


def run_own_study(directory, corpus, output_directory, *flags):
    return run_cli(
        *("study", "--source-lang=de", "--target-lang=en", "--test", corpus / "test"),
        *("--config", write_lines(output_directory.parent / "config.toml", BRIEF_CONFIG)),
        *("--out", output_directory, "--baseline", directory / CHECKPOINT, *flags),
    )


def generate_stock_translation(directory, *flags, commands=None):
    if commands:
        # Without the start-up hook, fairseq can load its own checkpoints only in this way.
        environment = {**os.environ, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        command = [Path(commands, "fairseq-generate"), "bin", f"--path={CHECKPOINT}", "--cpu"]
        output = run_command(*command, *flags, cwd=directory, env=environment)
    else:
        cfg = parse_generation_config(directory / "bin", directory / CHECKPOINT, *flags)
        output = run_generate(cfg)
    lines = parse_output_lines(output, "D")
    assert len(set(lines)) > 2
    return lines


@pytest.fixture(scope="module")
def bpe_translation(bpe_directory):
    return generate_stock_translation(bpe_directory, *MOSES_FLAGS)


def list_bpe_codes(directory):
    return [directory / f"codes.{lang}" for lang in LANGS]


def build_bpe_flags(directory):
    return [f"--bpe-codes={path}" for path in list_bpe_codes(directory)]


def translate_test_set(own_model, corpus):
    translator = own_model.load_translator(LANGS, own_model.config().decode, "fp32")
    return translator.translate(read_lines(corpus / "test.de"))


def edit_checkpoint(change_state, **save_options):
    def edit_directory(directory):
        state = torch.load(directory / CHECKPOINT)
        change_state(state)
        torch.save(state, directory / CHECKPOINT, **save_options)

    return edit_directory


def edit_lines(name, change_lines):
    return lambda root: write_lines(root / name, change_lines(read_lines(root / name)))


def convert_to_0_12_3(state):
    """fairseq 0.12.3 stores neither duplicate weights nor a buffer for sinusoidal positions."""
    removed = [key for key in state["model"] if key.endswith((*DUPLICATE_WEIGHTS, "_float_tensor"))]
    assert removed
    for key in removed:
        del state["model"][key]


def convert_to_dictconfig(state):
    state["cfg"] = OmegaConf.create(state["cfg"], flags={"allow_objects": True})


def convert_to_0_8(state):
    """fairseq 0.8 stores flat `args`, meter objects and one input projection per attention."""
    convert_to_0_12_3(state)
    saved = vars(state.pop("cfg")["model"])
    pattern = r"(en|de)coder_(.*embed_dim|layers|attention_heads|normalize_before)|arch|task|data"
    arguments = {name: value for name, value in saved.items() if re.fullmatch(pattern, name)}
    state["args"] = Namespace(**arguments, source_lang="de", target_lang="en", lr=[0.003])
    state["extra_state"] = {"val_loss": 4.0, "train_meters": {"loss": AverageMeter()}}
    del state["task_state"]
    weights = state["model"]
    weights["decoder.embed_out"] = weights.pop("decoder.output_projection.weight")
    for prefix in [key.removesuffix("q_proj.bias") for key in weights if "q_proj.bias" in key]:
        for kind in ("weight", "bias"):
            parts = [weights.pop(f"{prefix}{name}_proj.{kind}") for name in "qkv"]
            weights[f"{prefix}in_proj_{kind}"] = torch.cat(parts)


@pytest.mark.parametrize("convert_state", [convert_to_0_12_3, convert_to_dictconfig])
def test_other_checkpoint_forms_decode_as_stock(
    bpe_directory, bpe_translation, corpus, tmp_path, convert_state
):
    edit_checkpoint(convert_state)(directory := shutil.copytree(bpe_directory, tmp_path / "model"))
    own_model = api.OwnModel(directory / CHECKPOINT, subword_model=list_bpe_codes(directory))
    assert translate_test_set(own_model, corpus) == bpe_translation


def test_study_without_training_data_finetunes_an_old_checkpoint(
    bpe_directory, bpe_translation, corpus, tmp_path
):
    directory, output_directory = shutil.copytree(bpe_directory, tmp_path / "m"), tmp_path / "out"
    edit_checkpoint(convert_to_0_8, _use_new_zipfile_serialization=False)(directory)
    digests = {path: hash_file(path) for path in directory.rglob("*.*")}
    assert run_own_study(directory, corpus, output_directory, *build_bpe_flags(directory)) == 0
    assert {path: hash_file(path) for path in directory.rglob("*.*")} == digests
    results = api.load_results(output_directory)
    assert [ladder["rungs"] for ladder in results["ladders"]] == [["baseline", "iter2"]]
    for rung in ("baseline", "iter2"):
        assert read_lines(output_directory / "translations" / f"{rung}.en") == bpe_translation


def test_study_with_training_data_trains_dedicated_models(
    sentencepiece_directory, corpus, tmp_path
):
    directory, output_directory = sentencepiece_directory, tmp_path / "out"
    flags = [f"--{split}={corpus / split}" for split in ("train", "valid")]
    flags += ["--subword-model", directory / "joint.model", "--dedicated"]
    assert run_own_study(directory, corpus, output_directory, *flags) == 0
    ladders = [ladder["rungs"] for ladder in api.load_results(output_directory)["ladders"]]
    assert ladders == [["baseline", "cc2f"], ["baseline", "iter2"]]
    assert api.load_model(output_directory / "codes-cc2f" / "model.pt").rungs == ["cc2f"]
    flags = ["--post-process=sentencepiece", *[NO_FAST_PATH] * (not STOCK_BIN)]
    expected = generate_stock_translation(directory, *flags, commands=STOCK_BIN)
    assert read_lines(output_directory / "translations" / "baseline.en") == expected


def test_multilingual_model_decodes_as_stock(multilingual_model, corpus, tmp_path):
    directory, expected = multilingual_model
    own_model = api.OwnModel(directory / CHECKPOINT, subword_model=directory / "joint.model")
    assert translate_test_set(own_model, corpus) == expected
    own_model.load_vocabulary(LANGS).target.write_dictionary(tagged := tmp_path / "dict.txt")
    assert len(read_lines(tagged)) >= len(read_lines(directory / "bin" / "dict.en.txt")) + 3
    own_model = api.OwnModel(directory / CHECKPOINT, tagged, tagged, directory / "joint.model")
    assert translate_test_set(own_model, corpus) == expected
    with pytest.raises(api.CheatcodeError, match=r"multilingual, and has no language tag .*cs"):
        own_model.load_vocabulary(("cs", "cs"))


@pytest.mark.parametrize("multilingual_model", ["both tags", "mbart"], indirect=True)
def test_multilingual_study_trains_both_ladders_with_tags(multilingual_model, corpus, tmp_path):
    (directory, expected), output_directory = multilingual_model, tmp_path / "out"
    flags = [f"--{split}={corpus / split}" for split in ("train", "valid")]
    flags += ["--subword-model", directory / "joint.model"]
    assert run_own_study(directory, corpus, output_directory, *flags) == 0
    for rung in ("baseline", "cc2f", "iter2"):  # the learning rates are almost zero
        assert read_lines(output_directory / "translations" / f"{rung}.en") == expected
    # Equal losses show that training and scoring feed the model the same tags.
    log = (output_directory / "logs" / "finetune.log").read_text(encoding="utf-8")
    metrics = json.loads(re.search(r"\| test \| (.*)", log)[1])
    lines = read_sidecar(output_directory / "translations" / "baseline.en").lines
    bits = [token_bits for line in lines for token_bits in line.bits]
    assert float(metrics["test_nll_loss"]) == pytest.approx(sum(bits) / len(bits), abs=0.03)


@pytest.mark.parametrize("casing", ["lower-cased", "truecased"])
def test_text_gets_the_casing_of_the_model(corpus, tmp_path, casing):
    truecasers = {lang: MosesTruecaser() for lang in LANGS}
    for lang, truecaser in truecasers.items():
        lines = read_lines(corpus / f"train.{lang}")
        truecaser.train([tokenise_line(line, lang).split() for line in lines])

    def convert_line(line, lang):
        tokens = tokenise_line(line, lang)
        if casing == "lower-cased":
            return tokens.lower()
        return truecasers[lang].truecase(tokens, return_str=True)

    data = preprocess_corpus(tmp_path, corpus, convert_line)
    own_model = api.OwnModel(train_model(data, data, *PRE_NORM, "--max-update=90", **STOCK))
    expected = generate_stock_translation(tmp_path)
    if casing == "truecased":
        expected = [MosesDetruecaser().detruecase(line, return_str=True) for line in expected]
    expected = [MosesDetokenizer("en").detokenize(line.split()) for line in expected]
    test = list(zip(*(read_lines(corpus / f"test.{lang}") for lang in LANGS), strict=True))
    assert casing in own_model.check_test_set(LANGS, test)
    assert own_model.has_lowercase_output(LANGS) == (casing == "lower-cased")
    (vocabulary_directory := tmp_path / "vocabulary").mkdir()
    own_model.copy_vocabulary(LANGS, test, vocabulary_directory)
    truecase = json.loads((vocabulary_directory / "sides.json").read_bytes())[0]["truecase"]
    explicit_model = api.OwnModel(own_model.checkpoint, truecase=truecase)
    assert translate_test_set(explicit_model, corpus) == expected


def test_cased_model_keeps_its_format_1_stage_inputs(bpe_directory, corpus):
    own_model = api.OwnModel(
        bpe_directory / CHECKPOINT, subword_model=list_bpe_codes(bpe_directory)
    )
    test = list(zip(*(read_lines(corpus / f"test.{lang}") for lang in LANGS), strict=True))
    assert own_model.collect_vocabulary_digests(LANGS, test) == [
        [hash_file(bpe_directory / name) for name in (f"bin/dict.{lang}.txt", f"codes.{lang}")]
        + [None]
        for lang in LANGS
    ]


@pytest.mark.parametrize("scheme", ["bpe", "sentencepiece"])
def test_round_trip_equals_output_of_a_perfect_model(request, tmp_path, scheme):
    """`--score-reference` post-processes the reference's own tokens as the hypothesis."""
    directory = request.getfixturevalue(f"{scheme}_directory")
    references = [
        "The ﬁne doctor has 9 m² at 10:30.",
        "The 猫 sees the (old) dog，now.",
        "Ｔhe dog!",
    ]
    if scheme == "bpe":
        own_model = api.OwnModel(directory / CHECKPOINT, subword_model=list_bpe_codes(directory))
        with (directory / "codes.en").open(encoding="utf-8") as file:
            segmenter = BPE(file)
        segmented = [segmenter.segment(tokenise_line(line, "en")) for line in references]
        flags = MOSES_FLAGS
    else:
        own_model = api.OwnModel(directory / CHECKPOINT, subword_model=directory / "joint.model")
        model = sentencepiece.SentencePieceProcessor(model_file=str(directory / "joint.model"))
        segmented = [" ".join(pieces) for pieces in model.encode(references, out_type=str)]
        flags = ["--post-process=sentencepiece", NO_FAST_PATH]
    for lang in LANGS:
        shutil.copy(directory / "bin" / f"dict.{lang}.txt", tmp_path)
        write_lines(tmp_path / f"test.de-en.{lang}", segmented)
    flags = [*flags, "--score-reference", "--dataset-impl=raw"]
    output = run_generate(parse_generation_config(tmp_path, directory / CHECKPOINT, *flags))
    vocabulary = own_model.load_vocabulary(LANGS)
    round_trip = list(map(vocabulary.decode_tokens, vocabulary.encode_targets(references)))
    assert round_trip == parse_output_lines(output, "D")
    assert "<unk>" in round_trip[1]


class FileCreatingPickle:
    def __reduce__(self):
        return Path.touch, (Path("created"),)


def edit_model_setting(name, value):
    return edit_checkpoint(lambda state: setattr(state["cfg"]["model"], name, value))


def edit_task_settings(**settings):
    return edit_checkpoint(lambda state: state["cfg"]["task"].update(settings))


@pytest.mark.parametrize(
    ("edit_directory", "message"),
    [
        (edit_lines("bin/dict.en.txt", lambda x: x[:-1]), "target dictionary has .*, but .* in"),
        (edit_lines("bin/dict.en.txt", lambda x: x[::-1]), "no better than a uniform"),
        (edit_lines("bin/dict.de.txt", lambda x: [f"Q{s}" for s in x]), "not in the de dictionary"),
        (edit_lines("bin/dict.de.txt", lambda x: ["words alone"]), "not a fairseq dictionary"),
        (edit_lines("codes.en", lambda x: ["a b c d"]), "neither a SentencePiece model nor BPE"),
        (lambda directory: (directory / "bin/dict.de.txt").unlink(), "--source-dict FILE"),
        (lambda directory: write_lines(directory / CHECKPOINT, "x"), "not a fairseq checkpoint"),
        (edit_checkpoint(lambda s: s.update(extra=FileCreatingPickle())), "would execute"),
        (edit_model_setting("_name", "lstm"), "lstm, not transformer"),
        (edit_model_setting("adaptive_softmax_cutoff", "9"), "with --adaptive-softmax-cutoff"),
        (
            edit_model_setting("encoder_xformers_att_config", "open('created', 'w')"),
            "with --encoder-xformers-att-config",
        ),
        (edit_task_settings(source_lang="en", target_lang="de"), "translates en into de"),
        (edit_task_settings(_name="multilingual_translation"), "is a multilingual model"),
        (edit_checkpoint(lambda s: s.update(task_state={"cheatcode_format": 2})), "2. Upgrade"),
    ],
)
def test_mismatched_files_are_rejected_before_any_output(
    bpe_directory, corpus, tmp_path, capsys, monkeypatch, edit_directory, message
):
    monkeypatch.chdir(tmp_path)
    edit_directory(directory := shutil.copytree(bpe_directory, tmp_path / "model"))
    assert run_own_study(directory, corpus, tmp_path / "out", *build_bpe_flags(directory)) == 1
    assert re.search(message, capsys.readouterr().err)
    assert {path.name for path in tmp_path.iterdir()} == {"model", "config.toml"}


def test_missing_subword_model_is_rejected(sentencepiece_directory, corpus, tmp_path, capsys):
    assert run_own_study(sentencepiece_directory, corpus, tmp_path / "out") == 1
    assert "SentencePiece model: --subword-model" in capsys.readouterr().err


def test_output_directory_must_not_contain_the_model(bpe_directory, corpus, tmp_path, capsys):
    directory = shutil.copytree(bpe_directory, tmp_path / "model")
    assert run_own_study(directory, corpus, directory / "bin", *build_bpe_flags(directory)) == 1
    assert "is inside --out" in capsys.readouterr().err


def test_post_norm_model_gets_a_lower_learning_rate(sentencepiece_directory, bpe_directory):
    post_norm, pre_norm = (
        api.OwnModel(directory / CHECKPOINT).config()
        for directory in (sentencepiece_directory, bpe_directory)
    )
    assert (post_norm.codes.lr, pre_norm.codes.lr) == (5e-4, api.load_config("tiny").codes.lr)


def test_load_model_accepts_an_own_model(bpe_directory, corpus):
    own_model = api.OwnModel(
        bpe_directory / CHECKPOINT, subword_model=list_bpe_codes(bpe_directory)
    )
    model = api.load_model(own_model, LANGS)
    text = 'The "doctor\'s" well-known ball.'
    (line,) = model.force(read_lines(corpus / "test.de")[:1], [text])
    # The subwords of "&quot;" share one span.
    fragments = (text[start:end] for start, end in dict.fromkeys(line.spans))
    assert "".join(fragments) == text.replace(" ", "")
    with pytest.raises(api.CheatcodeError, match="plain model"):
        model.encode([text])
