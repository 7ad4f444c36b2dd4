"""Checks for the optional libraries, and error handling for model loading."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from cheatcode_fairseq.core.errors import CheatcodeError

MODULES_BY_EXTRA = {
    "translationese": ("torch", "transformers", "captum", "soundfile"),
    "piper": ("piper_tts", "onnx"),
}


def require_extra(extra: str) -> None:
    """Raise unless every module of the package's `extra` is installed."""
    if missing := [name for name in MODULES_BY_EXTRA[extra] if not find_spec(name)]:
        raise CheatcodeError(
            f"Missing modules: {', '.join(missing)}. "
            f"In the project's directory, run: pip install '.[{extra}]'"
        )


@contextmanager
def guard_model_loading(description: str) -> Iterator[None]:
    """Silence `transformers` in the block, and convert its exceptions to `CheatcodeError`.

    Otherwise it would warn about the newly initialised head of every fine-tuned model.
    """
    from transformers.utils import logging

    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except CheatcodeError:
        raise
    except Exception as error:  # hub errors and file format errors share no base class
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CheatcodeError(f"Cannot load {description}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()
