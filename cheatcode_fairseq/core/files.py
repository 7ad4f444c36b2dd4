"""Atomic writes, directory locks and content digests."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cheatcode_fairseq.core.errors import CheatcodeError

StrPath = str | os.PathLike[str]
TEMPORARY_PREFIX = ".unfinished-"
LOCK_FILENAME = ".lock"


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_directory(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each visible file under `directory`, by relative path."""
    return {name: hash_file(directory / name) for name in list_visible_files(directory)}


def hash_model_directory(model_name: str | None) -> list[str]:
    """Return the file digests of a local model, or an empty list for a hub name."""
    is_local = model_name and Path(model_name).is_dir()
    return list(hash_directory(Path(str(model_name))).values()) if is_local else []


def hash_json(value: object) -> str:
    """Return the SHA-256 of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_visible_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files that have no hidden path component."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(p.as_posix() for p in paths if not any(part[0] == "." for part in p.parts))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its exclusive lock. Raise if another run holds it."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILENAME).acquire(blocking=False)
    except Timeout:
        raise CheatcodeError(
            f"Another run is writing to {directory}. Wait for it, or pass another --out."
        ) from None
    with lock:
        yield


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Delete what a killed process left in `write_atomically`. The caller must hold the lock."""
    for path in directory.rglob(f"{TEMPORARY_PREFIX}*"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` as UTF-8 with Unix line endings."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Atomically stream `lines` to a UTF-8 file."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="\n") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)
