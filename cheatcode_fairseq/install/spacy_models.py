"""Installs spaCy models, which are not on PyPI, from conda-forge. No conda is required."""

import asyncio
import importlib
import json
import shutil
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from rattler import Client, Gateway, RepoDataRecord
from rattler.package_streaming import download_and_extract

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.install.pip import (
    find_missing_requirements,
    get_installed_version,
    run_pip_install,
)

CONDA_CHANNEL = "conda-forge"


def setup_spacy_model(model_name: str, display: Display) -> None:
    """Install the model `model_name` and its requirements, unless they are installed."""
    if not model_name.isidentifier():
        raise CheatcodeError(
            f"--spacy-model {model_name!r} is not a model name, such as en_core_web_sm."
        )
    if get_installed_version(model_name) is None:
        display.print_message(f"Downloading {model_name}")
        _install_model(model_name, Path(sysconfig.get_path("purelib")))
    if missing := find_missing_requirements(_read_model_requirements(model_name)):
        display.print_message(f"Installing {', '.join(missing)}")
        run_pip_install(*missing)
    display.print_message(f"{model_name} {get_installed_version(model_name)} is ready")


def _install_model(model_name: str, site_directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=site_directory, prefix=".cheatcode-") as directory:
        try:
            asyncio.run(_download_model(model_name, Path(directory)))
        except CheatcodeError:
            raise
        except Exception as error:  # rattler's exceptions have no common base class
            raise CheatcodeError(
                f"Cannot download {model_name} from {CONDA_CHANNEL}: {error}"
            ) from None
        # The metadata directory has the longest name. Moving it last ensures that an interrupted
        # installation does not count as installed.
        for path in sorted(Path(directory, "site-packages").iterdir(), key=lambda p: len(p.name)):
            shutil.rmtree(site_directory / path.name, ignore_errors=True)
            path.replace(site_directory / path.name)
    importlib.invalidate_caches()


async def _download_model(model_name: str, directory: Path) -> None:
    """Extract the newest package whose major and minor version match spaCy's."""
    spacy_version = ".".join(metadata.version("spacy").split(".")[:2])
    match_spec = f"spacy-model-{model_name} {spacy_version}.*"
    record_lists = await Gateway().query([CONDA_CHANNEL], ["noarch"], [match_spec], recursive=False)
    records: list[RepoDataRecord] = [record for source in record_lists for record in source]
    if not records:
        raise CheatcodeError(
            f"{CONDA_CHANNEL} has no model {model_name} for spaCy {spacy_version}. If "
            f"https://spacy.io/models lists it, run: python -m spacy download {model_name}"
        )
    newest = max(records, key=lambda record: (record.version, record.build_number))
    await download_and_extract(Client(), newest.url, directory, newest.sha256)


def _read_model_requirements(model_name: str) -> list[Requirement]:
    """Return the requirements in the model's meta.json, such as a word segmenter."""
    meta_path = Path(str(metadata.distribution(model_name).locate_file(model_name)), "meta.json")
    meta = json.loads(meta_path.read_bytes()) if meta_path.is_file() else {}
    return list(map(Requirement, meta.get("requirements", [])))
