import os
import shutil

import pytest
from filelock import FileLock

from tests.study.support import run_study_cli


@pytest.fixture
def text(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "text")


@pytest.fixture(scope="session")
def finished(corpus, tmp_path_factory):
    """An uninterrupted study, which parallel workers share. Tests must not modify it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished"
    output_directory = directory / "my: étude"
    with FileLock(directory.with_suffix(".lock")):
        if not (output_directory / "report.html").exists():
            text = shutil.copytree(corpus, directory / "text", dirs_exist_ok=True)
            assert run_study_cli(text, output_directory) == 0
    return output_directory
