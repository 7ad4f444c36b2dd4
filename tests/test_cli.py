import json
import os
import sys
from importlib.util import find_spec

import pytest

from cheatcode_fairseq.cli.diagnosis import build_options
from cheatcode_fairseq.cli.main import build_parser
from cheatcode_fairseq.core.files import lock_directory
from cheatcode_fairseq.diagnose.options import Options
from tests.support import run_cli, run_command, write_lines, write_synthetic_ladders

# Imports of the first argument's packages fail, as they would if they were not installed.
RUN_WITHOUT_PACKAGES = (
    "import sys; sys.modules.update(dict.fromkeys(sys.argv[1].split()));"
    "from cheatcode_fairseq.cli.main import main; sys.exit(main(sys.argv[2:]))"
)


def test_help_needs_no_heavy_import():
    heavy = "numpy spacy torch fairseq rich matplotlib pydantic"
    assert "--ladder" in run_command(
        sys.executable, "-c", RUN_WITHOUT_PACKAGES, heavy, "analyze", "--help"
    )


@pytest.mark.slow
@pytest.mark.skipif(
    bool(find_spec("curated_transformers")), reason="with it, spaCy itself needs torch"
)
def test_analyze_needs_neither_torch_nor_fairseq(tmp_path):
    ref, _, hyps = write_synthetic_ladders(tmp_path, lines=20)
    command = ["analyze", "--ref", ref, "--hyp", hyps["cc0"], "--out", tmp_path / "out"]
    assert "report.html" in run_command(
        sys.executable, "-c", RUN_WITHOUT_PACKAGES, "torch fairseq", *command
    )


@pytest.mark.slow
def test_missing_fairseq_error_names_the_setup_command(tmp_path):
    output = run_command(
        sys.executable, "-c", RUN_WITHOUT_PACKAGES, "fairseq", "demo", "--out", tmp_path, ok=False
    )
    assert "Run: cheatcode setup" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hyp a=short", "short has 1 lines, but ref has 2"),
        ("--hyp a=ref --hyp a=short", "Duplicate system name 'a', for ref and short"),
        ("--hyp a=absent", "Cannot read absent"),
        ("", "--hyp"),
        ("--hyp a=ref --src short", "short has 1 lines"),
        ("--hyp a=ref --train-tgt absent", "Cannot read absent"),
        ("--hyp a=ref --ladder up=a,b", "no system matches 'b'"),
        ("--hyp a=ref --ladder up=a", "at least two rungs"),
        ("--hyp a=ref --frequency-cutoffs 10,5", "must be strictly increasing"),
        ("--hyp a=ref --subword-model ref", "not a SentencePiece model"),
        ("--hyp a=ref --lang de --spacy-model en_core_web_sm", "en_core_web_sm is for en"),
        ("--hyp a=ref --spacy-model sl_core_news_lg", "setup --spacy-model sl_core_news_lg"),
        ("--hyp a=ref --spacy-model pl_core_news_sm", "setup --spacy-model pl_core_news_md"),
        ("--hyp a=ref --spacy-model xx_absent", "or omit --spacy-model"),
        ("--hyp a=ref --round-trip short", "short has 1 lines"),
        ("--hyp - --train-tgt -", "Standard input (-) is given for several files"),
    ],
)
def test_invalid_input_prints_an_error_and_writes_nothing(
    tmp_path, monkeypatch, capsys, flags, message
):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "ref", ["One.", "Two."])
    write_lines(tmp_path / "short", ["One."])
    assert run_cli("analyze", "--ref", "ref", "--out", "out", *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_directories_and_patterns_form_ladders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/ref.en", "a/step10.en", "a/step2.en", "a/base.en", "b/x.10", "b/x.9", "l=1.en"):
        write_lines(tmp_path / name, ["A line."])
    flags = "--ref a/ref.en --hyp l=1=l=1.en --hyp-dir a --ladder up=base,step* --ladder on=b"
    assert run_cli("analyze", *flags.split(), "--out", "out") == 0
    results = json.loads((tmp_path / "out" / "results.json").read_bytes())
    assert [s["name"] for s in results["systems"]] == [
        "l=1",
        "base",
        "step2",
        "step10",
        "x.9",
        "x.10",
    ]
    ladders = {ladder["name"]: ladder["rungs"] for ladder in results["ladders"]}
    assert ladders == {"up": ["base", "step2", "step10"], "on": ["x.9", "x.10"]}


@pytest.mark.parametrize("name", ["results.json", "report.html", "tables/mine.csv"])
def test_unrelated_files_are_not_overwritten(tmp_path, name):
    ref, existing = (
        write_lines(tmp_path / "ref", ["One."]),
        write_lines(tmp_path / "out" / name, ["{}"]),
    )
    assert run_cli("analyze", "--ref", ref, "--hyp", ref, "--out", tmp_path / "out") == 1
    assert existing.read_text() == "{}\n"


def test_ladder_directory_keeps_hyp_names_and_skips_the_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ref", "train", "step0", "step1", "step2"):
        write_lines(tmp_path / "a" / name, ["A line."])
    flags = "--ref a/ref --train-tgt a/train --hyp base=a/step0 --ladder up=a --out out"
    assert run_cli("analyze", *flags.split()) == 0
    results = json.loads((tmp_path / "out" / "results.json").read_bytes())
    assert [system["name"] for system in results["systems"]] == ["base", "step1", "step2"]
    assert results["ladders"][0]["rungs"] == ["base", "step1", "step2"]


@pytest.mark.slow
def test_c_locale_and_non_ascii_paths_are_supported(tmp_path):
    ref = write_lines(tmp_path / "mes données" / "réf.en", ["Jürgen flew to A Coruña with 猫."])
    hyp = write_lines(tmp_path / "mes données" / "système 1.en", ["Jürgen flew to Corunna."])
    flags = ["--ref", ref, "--hyp", hyp, "--train-tgt", ref, "--out", tmp_path / "résultat 1"]
    output = run_command("cheatcode", "analyze", *flags, env={**os.environ, "LC_ALL": "C"})
    assert "résultat 1" in output
    assert "système 1" in (tmp_path / "résultat 1" / "report.html").read_text(encoding="utf-8")


def test_locked_output_directory_is_rejected_before_any_input_is_read(tmp_path, capsys):
    with lock_directory(tmp_path):
        assert run_cli("analyze", "--ref", "absent", "--hyp", "absent", "--out", tmp_path) == 1
    assert "Another run is writing" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["analyze --ref r", "study --source-lang a --target-lang b --test t"]
)
def test_lowercase_and_skip_input_checks_reach_the_options(command):
    args = build_parser().parse_args(f"{command} --out o --lowercase --skip-input-checks".split())
    assert build_options(args) == Options(lowercase=True, skip_input_checks=True)


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--ref - --hyp x=text", "x"),
        ("--ref text --hyp -", "stdin"),
        ("--ref text --hyp a=b=-", "a=b"),
    ],
)
def test_dash_reads_standard_input(tmp_path, monkeypatch, flags, name):
    monkeypatch.chdir(tmp_path)
    with write_lines(tmp_path / "text", ["The weather was fine all week."]).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run_cli("analyze", *flags.split(), "--out", "out") == 0
    (system,) = json.loads((tmp_path / "out" / "results.json").read_bytes())["systems"]
    assert (system["name"], system["bleu"]) == (name, pytest.approx(100))
