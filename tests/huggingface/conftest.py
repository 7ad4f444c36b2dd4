import shutil

import pytest

from tests.huggingface.tiny_models import TinyModels
from tests.support import read_lines


@pytest.fixture(scope="session")
def tiny_models(corpus, tmp_path_factory):
    return TinyModels(corpus, tmp_path_factory.mktemp("models"))


@pytest.fixture
def copy_model(tiny_models, tmp_path):
    """Return a function that gives a test its own copy of a family's model."""
    return lambda family: shutil.copytree(tiny_models.save_model(family), tmp_path / family)


@pytest.fixture(scope="session")
def test_lines(corpus):
    """Six sources of different lengths, and their references."""
    return [read_lines(corpus / f"test.{lang}")[:6] for lang in ("de", "en")]
