"""Installs the official fairseq, whose pins pip cannot resolve, and its start-up hook."""

import logging
import subprocess
import sys
import sysconfig
import warnings
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_text
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.install.pip import find_missing_requirements, run_pip_install

FAIRSEQ_REQUIREMENT = "fairseq==0.12.2"
HOOK_MODULE = "_cheatcode_fairseq_hook"
# Read by path, because importing the `plugin` package imports fairseq.
HOOK_SOURCE = Path(__file__).parents[1] / "plugin" / "patches" / "startup_hook.py"
# fairseq's scripts import it before any `--user-dir`, so the check needs a fresh process.
IMPORT_CHECK = "import fairseq, fairseq.data.data_utils_fast; print(fairseq.__version__)"


def setup_fairseq(display: Display) -> None:
    """Install the missing packages and the hook. Installed packages keep their versions."""
    if missing := find_missing_requirements(_list_training_requirements()):
        display.print_message(f"Installing {', '.join(missing)}")
        run_pip_install(*missing)
    if find_spec("fairseq") is None:
        display.print_message(f"Building {FAIRSEQ_REQUIREMENT}")
        run_pip_install("--no-deps", FAIRSEQ_REQUIREMENT)
    install_hook(Path(sysconfig.get_path("purelib")))
    command = [sys.executable, "-c", IMPORT_CHECK]
    check = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if check.returncode:
        cause = "".join(check.stderr.strip().splitlines()[-1:])
        raise CheatcodeError(
            f"The installed fairseq fails to import: {cause}\n"
            "Repair or uninstall it, or run `cheatcode setup` in a new environment."
        )
    display.print_message(f"fairseq {check.stdout.split()[-1]} is ready")


def require_fairseq() -> None:
    """Import fairseq, or raise an error that names the setup command."""
    # On import, fairseq sends all logging to standard output unless the root has a handler.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # fairseq uses deprecated torch APIs
            import fairseq  # noqa: F401
    except (ImportError, ValueError) as error:  # ValueError: the hook is not installed
        raise CheatcodeError(
            f"This command needs a working fairseq ({error}). Run: cheatcode setup"
        ) from None
    finally:
        logging.root.removeHandler(null_handler)


def install_hook(site_directory: Path) -> None:
    """Write the hook module and its start-up files, unless they are up to date."""
    contents = {
        ".py": HOOK_SOURCE.read_text(encoding="utf-8"),
        # Python 3.14 runs the `.pth` line. Python 3.15 runs the `.start` entry point instead.
        ".pth": f"import {HOOK_MODULE}; {HOOK_MODULE}.install_import_hook()\n",
        ".start": f"{HOOK_MODULE}:install_import_hook\n",
    }
    for suffix, text in contents.items():
        path = site_directory / f"{HOOK_MODULE}{suffix}"
        if not path.is_file() or path.read_text(encoding="utf-8") != text:
            write_text(path, text)


def _list_training_requirements() -> list[Requirement]:
    requirements = map(Requirement, metadata.requires("cheatcode-fairseq") or ())
    return [r for r in requirements if r.marker and r.marker.evaluate({"extra": "train"})]
