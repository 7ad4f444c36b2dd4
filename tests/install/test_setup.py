"""`cheatcode setup`, with mock installers and a temporary site-packages directory."""

import json
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.install import fairseq_setup, pip, spacy_models
from tests.support import read_lines, run_cli, write_lines

MOCK_MODEL = "xx_mock_sm"


@pytest.fixture
def installations(tmp_path, monkeypatch):
    """Return the list of the mock pip's and the mock downloader's calls."""
    calls = []

    async def download_mock_model(model_name, directory):
        calls.append(("download", model_name))
        site_directory = directory / "site-packages"
        meta = {"requirements": ["spacy>=3", "mock-segmenter>=2"]}
        write_lines(site_directory / model_name / "meta.json", [json.dumps(meta)])
        fields = [f"Name: {model_name}", "Version: 3.8.0"]
        write_lines(site_directory / f"{model_name}-3.8.0.dist-info" / "METADATA", fields)

    for module in (fairseq_setup, spacy_models):
        monkeypatch.setattr(module, "run_pip_install", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(spacy_models, "_download_model", download_mock_model)
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    return calls


@pytest.mark.slow
def test_setup_installs_nothing_in_a_complete_environment(installations, capsys):
    assert run_cli("setup") == 0
    assert installations == []
    assert capsys.readouterr().err.count("is ready") == 2


def test_setup_installs_only_missing_packages(installations, monkeypatch):
    versions = {"torch": "2.0", "bitarray": None}  # an installed version is kept, however old
    monkeypatch.setattr(pip, "get_installed_version", lambda name: versions.get(name, "1"))
    monkeypatch.setattr(fairseq_setup, "find_spec", lambda name: None)
    monkeypatch.setattr(fairseq_setup, "IMPORT_CHECK", "print('0.12.2')")
    assert run_cli("setup") == 0
    assert installations == [("bitarray",), ("--no-deps", "fairseq==0.12.2")]


def test_setup_reports_a_fairseq_that_fails_to_import(installations, monkeypatch, capsys):
    monkeypatch.setattr(fairseq_setup, "IMPORT_CHECK", "raise ImportError('no libbleu')")
    assert run_cli("setup") == 1
    assert "fails to import: ImportError: no libbleu" in capsys.readouterr().err


def test_setup_downloads_a_model_once_and_installs_its_missing_requirements(
    installations, tmp_path
):
    assert run_cli("setup", "--no-fairseq", "--spacy-model", MOCK_MODEL) == 0
    assert installations == [("download", MOCK_MODEL), ("mock-segmenter>=2",)]
    assert {p.name for p in tmp_path.iterdir()} == {MOCK_MODEL, f"{MOCK_MODEL}-3.8.0.dist-info"}
    assert run_cli("setup", "--no-fairseq", "--spacy-model", MOCK_MODEL) == 0
    assert installations.count(("download", MOCK_MODEL)) == 1


@pytest.fixture
def environment_without_pip(tmp_path, monkeypatch):
    monkeypatch.setattr(pip, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("UV", raising=False)


@pytest.mark.usefixtures("environment_without_pip")
def test_uv_installs_into_an_environment_without_pip(tmp_path):
    script = ["#!/bin/sh", f"printf '%s\\n' \"$@\" > '{tmp_path}/arguments'"]
    write_lines(tmp_path / "uv", script).chmod(0o755)
    pip.run_pip_install("--no-deps", "example")
    expected = ["pip", "install", "--python", sys.executable, "--no-deps", "example"]
    assert read_lines(tmp_path / "arguments") == expected


@pytest.mark.usefixtures("environment_without_pip")
def test_failed_installer_is_quoted(tmp_path):
    write_lines(tmp_path / "uv", ["#!/bin/sh", "echo no compiler >&2", "exit 2"]).chmod(0o755)
    with pytest.raises(CheatcodeError, match="example` failed with exit status 2:\nno compiler"):
        pip.run_pip_install("example")


@pytest.mark.usefixtures("environment_without_pip")
def test_missing_installer_error_gives_the_command_to_run():
    with pytest.raises(CheatcodeError, match="-m ensurepip`, then repeat `cheatcode setup`"):
        pip.run_pip_install("example")


def test_fairseq_is_not_a_declared_dependency():
    names = {Requirement(line).name for line in metadata.requires("cheatcode-fairseq")}
    assert "torch" in names
    assert "fairseq" not in names
