"""Sends the log records of a study's libraries to a file, and not to the terminal."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def redirect_logs(output_directory: Path, name: str, logger_names: Sequence[str]) -> Iterator[None]:
    """Append the records of `logger_names` to `logs/<name>.log` during the block."""
    path = output_directory / "logs" / f"{name}.log"
    path.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    loggers = list(map(logging.getLogger, logger_names))
    saved_settings = [(logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield
    finally:
        for logger, (level, propagate) in zip(loggers, saved_settings, strict=True):
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate
        handler.close()
