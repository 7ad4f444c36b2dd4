"""A persistent cache keyed by digests. The shared one stores labels and numbers, but no text."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs

from cheatcode_fairseq import __version__

logger = logging.getLogger(__name__)


class Cache:
    """Maps texts to one tool's results. An unusable database or corrupt entry is a cache miss."""

    def __init__(self, tool: str, enabled: bool, directory: Path | None = None) -> None:
        """`tool` must identify everything that a value depends on, apart from its text."""
        self.tool, self.enabled = f"{__version__}\0{tool}", enabled
        default = os.environ.get("CHEATCODE_CACHE") or platformdirs.user_cache_dir("cheatcode")
        self.path = Path(directory or default, "cache-1.sqlite")

    def read_values(self, texts: Iterable[str]) -> dict[str, bytes]:
        """Return the stored value of each of `texts` that has one."""
        values: dict[str, bytes] = {}
        if not self.enabled:
            return values
        query = "SELECT CAST(value AS BLOB), checksum FROM entries WHERE key = ?"
        with self._open_database() as database:
            database.execute("BEGIN")  # takes the file lock once, instead of for each query
            for text in texts:
                key = self._compute_key(text)
                value, checksum = database.execute(query, (key,)).fetchone() or (b"", None)
                if checksum == _hash_bytes(key + (value or b"")):
                    values[text] = value
        return values

    def write_values(self, values: Mapping[str, bytes]) -> None:
        """Store `values` by text, in one transaction."""
        if not (self.enabled and values):
            return
        entries = ((self._compute_key(text), value) for text, value in values.items())
        rows = ((key, value, _hash_bytes(key + value)) for key, value in entries)
        with self._open_database() as database, database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def _compute_key(self, text: str) -> bytes:
        return _hash_bytes(f"{self.tool}\0{text}".encode())

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            database = _connect_database(self.path)
        except (OSError, sqlite3.Error) as error:
            logger.warning("Not using the cache %s: %s", self.path, error)
            database = _connect_database(":memory:")
        try:
            with closing(database):
                yield database
        except sqlite3.Error as error:
            logger.warning("Not using the cache %s: %s", self.path, error)


def _hash_bytes(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _connect_database(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30)
    database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value, checksum)")
    return database
