"""The start-up hook, in fresh interpreters."""

import shutil
import subprocess
import sys

import pytest

from cheatcode_fairseq.install.fairseq_setup import HOOK_MODULE, HOOK_SOURCE, install_hook
from tests.support import run_command, write_lines

FAIRSEQ_PROCESS = """
import argparse, dataclasses, fractions, pickle, sys, typing
import torch

def copy_namespaces():
    return [vars(module).copy() for module in (dataclasses, typing, torch.jit)]

expected_namespaces = copy_namespaces()
import fairseq
for expected, actual in zip(expected_namespaces, copy_namespaces()):
    changed = {n for n in expected.keys() | actual.keys() if expected.get(n) is not actual.get(n)}
    print("changed:", sorted(changed))

Inner = dataclasses.make_dataclass("Inner", [])
try:
    dataclasses.make_dataclass("Outer", [("inner", Inner, Inner())])
except ValueError as error:
    print(error)

for value in (argparse.Namespace(a=1), fractions.Fraction(1)):
    torch.save(value, "checkpoint.pt")
    try:
        print("loaded:", repr(torch.load("checkpoint.pt")))
    except pickle.UnpicklingError:
        print("rejected:", repr(value))
"""
COUNT_FINDERS = f"sum(finder.__module__ == '{HOOK_MODULE}' for finder in sys.meta_path)"


@pytest.fixture(scope="module")
def fairseq_process_output(tmp_path_factory):
    return run_command(sys.executable, "-c", FAIRSEQ_PROCESS, cwd=tmp_path_factory.mktemp("hook"))


@pytest.mark.slow
def test_other_code_sees_unmodified_dataclasses_typing_and_torch_jit(fairseq_process_output):
    assert fairseq_process_output.count("changed: []") == 3
    assert "mutable default <class" in fairseq_process_output


@pytest.mark.slow
def test_torch_loads_fairseq_arguments_and_rejects_other_classes(fairseq_process_output):
    assert "loaded: Namespace(a=1)" in fairseq_process_output
    assert "rejected: Fraction(1, 1)" in fairseq_process_output


def test_hook_imports_no_library_until_fairseq_is_imported():
    script = (
        "import importlib.util, sys; importlib.util.find_spec('fairseq')\n"
        "names = {'torch', 'numpy', 'dataclasses', 'argparse', 'fairseq', 'cheatcode_fairseq'}\n"
        f"print({COUNT_FINDERS} > 0, names.intersection(sys.modules))"
    )
    assert run_command(sys.executable, "-c", script) == "True set()\n"


# Python 3.14 processes the `.pth` files of a virtual environment twice, which is harmless.
@pytest.mark.parametrize(("version", "max_finder_count"), [("3.14", 2), ("3.15", 1)])
def test_hook_starts_without_warnings_in_an_empty_environment(tmp_path, version, max_finder_count):
    python = shutil.which(f"python{version}")
    create_command = [python, "-m", "venv", "--without-pip", tmp_path]
    if not python or subprocess.run(create_command, cwd=tmp_path, check=False).returncode:
        pytest.skip(f"python{version} is not installed")
    install_hook(tmp_path / "lib" / f"python{version}" / "site-packages")
    script = (
        f"import sys; print({COUNT_FINDERS})\n"
        "try: import fairseq.dataclass.configs\n"
        "except ImportError as error: print(error)"
    )
    output = run_command(tmp_path / "bin" / "python", "-I", "-W", "error", "-c", script)
    finder_count, *messages = output.splitlines()
    assert 1 <= int(finder_count) <= max_finder_count
    assert messages == ["No module named 'fairseq'"]


def test_outdated_hook_is_rewritten_and_current_hook_is_not(tmp_path):
    write_lines(tmp_path / f"{HOOK_MODULE}.py", ["# an earlier release"])
    write_lines(tmp_path / f"{HOOK_MODULE}.pth", [f"import {HOOK_MODULE}"])
    install_hook(tmp_path)
    assert (tmp_path / f"{HOOK_MODULE}.py").read_bytes() == HOOK_SOURCE.read_bytes()
    assert "install_import_hook()" in (tmp_path / f"{HOOK_MODULE}.pth").read_text()
    inodes = {path.suffix: path.stat().st_ino for path in tmp_path.iterdir()}
    assert inodes.keys() == {".py", ".pth", ".start"}
    install_hook(tmp_path)
    assert {path.suffix: path.stat().st_ino for path in tmp_path.iterdir()} == inodes
