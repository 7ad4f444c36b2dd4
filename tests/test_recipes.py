import gzip
import os
import runpy
import shutil

import pytest

from cheatcode_fairseq import api
from tests.support import ROOT, read_lines, run_command, write_lines

pytestmark = pytest.mark.slow
RECIPE = ROOT / "recipes" / "multi30k.sh"
PUBLISHED_NAMES = {"train": "train", "valid": "val", "test": "test_2016_flickr"}


def create_mirror(text, directory):
    """Copy `text` in the publisher's layout. Return an environment that points to the copy."""
    directory.mkdir()
    for split, name in PUBLISHED_NAMES.items():
        for lang in ("de", "en"):
            content = gzip.compress((text / f"{split}.{lang}").read_bytes(), compresslevel=1)
            (directory / f"{name}.{lang}.gz").write_bytes(content)
    return {**os.environ, "MULTI30K_URL": directory.as_uri()}


def test_multi30k_recipe_runs_on_a_tiny_corpus(corpus, tmp_path):
    text, work = shutil.copytree(corpus, tmp_path / "my téxt"), tmp_path / "my wörk"
    sizes = {"BASELINE_UPDATES": "24", "CODE_UPDATES": "4", "FINETUNE_UPDATES": "10"}
    settings = {
        "ARCH": "cheat_transformer_tiny",
        "VOCABULARY": "450",
        "RUNGS": "baseline cc2v iter10",
    }
    run_command(RECIPE, work, text, env={**os.environ, **sizes, **settings, "LC_ALL": "C"})
    results = api.load_results(work / "report")
    assert [ladder["rungs"] for ladder in results["ladders"]] == [
        ["baseline", "cc2v"],
        ["baseline", "iter10"],
    ]
    assert len(read_lines(work / "translations" / "cc2v.en")) == 24


def test_wmt21_recipe_runs_at_tiny_sizes(corpus, tmp_path):
    sizes = {"BASELINE_UPDATES": "4", "CODE_UPDATES": "2", "FINETUNE_UPDATES": "10"}
    sizes |= {"MAX_TOKENS": "1024", "UPDATE_FREQ": "2"}
    settings = {"ARCH": "cheat_transformer_tiny", "VOCABULARY": "450", "DEDICATED": "cc2v"}
    environment = {**os.environ, **sizes, **settings, "SPACY_MODEL": "en_core_web_sm"}
    log = run_command(RECIPE.with_name("wmt21.sh"), tmp_path, corpus, env=environment)
    assert "cheat_mode='per-token', cheat_size=2" in log
    results = api.load_results(tmp_path / "report")
    assert [system["name"] for system in results["systems"]] == ["baseline", "cc2v", "iter10"]


def test_checksum_mismatch_stops_the_recipe(corpus, tmp_path):
    output = run_command(
        RECIPE, tmp_path / "work", env=create_mirror(corpus, tmp_path / "mirror"), ok=False
    )
    assert "train.de: FAILED" in output
    assert not (tmp_path / "work" / "subwords").exists()


def test_real_corpus_passes_the_checksums(real_data, tmp_path):
    environment = create_mirror(real_data / "multi30k", tmp_path / "mirror")
    # Too few subwords stop the recipe at the step after the download.
    output = run_command(
        RECIPE, tmp_path / "work", env={**environment, "VOCABULARY": "9"}, ok=False
    )
    assert "Cannot learn 9 subwords" in output


def test_held_out_lines_are_left_out_of_recipe_training_text(corpus, tmp_path, capsys):
    text = shutil.copytree(corpus, tmp_path / "text")
    for lang in ("de", "en"):
        write_lines(text / f"test.{lang}", [f"Ψ test {lang} one.", f"Ψ test {lang} two."])
        write_lines(text / f"valid.{lang}", [f"Ψ validation {lang}."])
        leaks = [f"Ψ test {lang} one.", f"ψ TEST {lang} two", f"Ψ validation {lang}."]
        write_lines(text / f"train.{lang}", [*leaks, *read_lines(text / f"train.{lang}")])
    prepare_splits = runpy.run_path(str(RECIPE.with_name("subwords.py")))["prepare_splits"]
    prepare_splits(text, tmp_path / "subwords", "de", "en", "450")
    for lang in ("de", "en"):
        assert len(read_lines(tmp_path / "subwords" / f"train.{lang}")) == 300
    assert "Ψ" not in (tmp_path / "subwords" / "dict.txt").read_text(encoding="utf-8")
    assert "validation line: 3, of which 1 are near-duplicates" in capsys.readouterr().err
