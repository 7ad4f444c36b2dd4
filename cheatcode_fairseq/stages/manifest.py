"""`study.json`, which identifies an output directory and records how it was produced."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cheatcode_fairseq import __version__
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import lock_directory, write_text
from cheatcode_fairseq.core.formats import check_format_version
from cheatcode_fairseq.install.pip import get_installed_version

STUDY_FORMAT = 1
MANIFEST_FILENAME = "study.json"
RECORDED_LIBRARIES = (
    *("fairseq", "torch", "numpy", "sentencepiece", "spacy", "sacrebleu", "sacremoses"),
    *("transformers", "peft", "captum"),
)


@contextmanager
def lock_output_directory(output_directory: Path, command: str = "study") -> Iterator[None]:
    """Lock a new or empty directory, or one that `cheatcode <command>` wrote."""
    has_files = any(not path.name.startswith(".") for path in output_directory.glob("*"))
    if has_files and not is_study_directory(output_directory, command):
        raise CheatcodeError(
            f"--out {output_directory} is not empty and has no {MANIFEST_FILENAME}. "
            f"Pass an empty directory or an existing {command} directory."
        )
    with lock_directory(output_directory):
        if not is_study_directory(output_directory, command):
            write_manifest(output_directory, command)
        yield


def is_study_directory(directory: Path, command: str = "study") -> bool:
    """Return whether `directory` has a manifest. Raise for a corrupt, newer or foreign one."""
    key, path = f"cheatcode_{command}", directory / MANIFEST_FILENAME
    try:
        version = json.loads(path.read_bytes())[key]
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (KeyError, TypeError):
        raise CheatcodeError(
            f"{directory} is not from `cheatcode {command}`. Pass another directory."
        ) from None
    except ValueError:
        raise CheatcodeError(
            f"{path} is corrupt. If the directory is from `cheatcode {command}`, replace the "
            f"file's content with {json.dumps({key: STUDY_FORMAT})}."
        ) from None
    check_format_version(directory, "study", version, STUDY_FORMAT)
    return True


def read_manifest_settings(directory: Path) -> dict[str, Any]:
    """Return the settings of the latest run in a locked directory, if there was one."""
    return json.loads((directory / MANIFEST_FILENAME).read_bytes()).get("settings", {})


def write_manifest(directory: Path, command: str, **fields: Any) -> None:
    manifest = {f"cheatcode_{command}": STUDY_FORMAT, **fields, "versions": collect_versions()}
    write_text(directory / MANIFEST_FILENAME, json.dumps(manifest, indent=1) + "\n")


def collect_versions() -> dict[str, str]:
    """Return the versions of this package, Python and the installed `RECORDED_LIBRARIES`."""
    libraries = {
        name: version for name in RECORDED_LIBRARIES if (version := get_installed_version(name))
    }
    return {"cheatcode-fairseq": __version__, "python": platform.python_version(), **libraries}
