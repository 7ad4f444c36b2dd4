"""Installs packages into the current environment with pip or, if it has no pip, with uv."""

import importlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec

from packaging.requirements import Requirement

from cheatcode_fairseq.core.errors import CheatcodeError

ERROR_LINE_COUNT = 20  # of the installer's output, quoted when it fails


def run_pip_install(*arguments: str) -> None:
    """Run `pip install` with `arguments`. Its output is shown only if it fails."""
    command = [*_build_install_command(), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        output = "\n".join((process.stdout + process.stderr).splitlines()[-ERROR_LINE_COUNT:])
        raise CheatcodeError(
            f"`{shlex.join(command)}` failed with exit status {process.returncode}:\n{output}"
        )
    importlib.invalidate_caches()


def find_missing_requirements(requirements: Iterable[Requirement]) -> list[str]:
    """Return the `requirements` that are not installed in any version, as pip arguments."""
    return [f"{r.name}{r.specifier}" for r in requirements if get_installed_version(r.name) is None]


def get_installed_version(distribution: str) -> str | None:
    """Return the version of `distribution`, or None if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _build_install_command() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if uv_path := shutil.which(os.environ.get("UV", "uv")):  # `uv run` sets UV to its own path
        return [uv_path, "pip", "install", "--python", sys.executable]
    raise CheatcodeError(
        "This environment has no pip, and uv is not on PATH. Add uv to PATH or run "
        f"`{shlex.join([sys.executable, '-m', 'ensurepip'])}`, then repeat `cheatcode setup`."
    )
