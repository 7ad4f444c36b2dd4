"""Repackages a file from before torch 1.6 as a zip archive, which `weights_only=True` requires.

Such a file has five pickles (three headers, the state and the storage keys), and then each
storage's element count and bytes. The pickles are only disassembled here, never executed.
"""

import io
import pickletools
import zipfile
from pathlib import Path
from typing import IO, Any

from torch.serialization import MAGIC_NUMBER, StorageType

from cheatcode_fairseq.core.files import StrPath

HEADER_PICKLE_COUNT = 3


def convert_legacy_file(path: StrPath) -> io.BytesIO:
    """Return the content of `path` in torch's zip format, or raise `ValueError`."""
    buffer = io.BytesIO()
    with Path(path).open("rb") as file, zipfile.ZipFile(buffer, "w") as archive:
        headers = [_read_arguments(file) for _ in range(HEADER_PICKLE_COUNT)]
        if MAGIC_NUMBER not in headers[0]:
            raise ValueError(f"{path} does not start with torch's magic number")
        state_pickle, element_sizes = _convert_state_pickle(file)
        archive.writestr("archive/version", "3\n")
        archive.writestr("archive/data.pkl", state_pickle)
        for key in [key for key in _read_arguments(file) if isinstance(key, str)]:
            byte_count = int.from_bytes(file.read(8), "little") * element_sizes[key]
            if byte_count > Path(path).stat().st_size - file.tell():
                raise ValueError(f"storage {key} is truncated")
            archive.writestr(f"archive/data/{key}", file.read(byte_count))
    buffer.seek(0)
    return buffer


def _read_arguments(file: IO[bytes]) -> list[Any]:
    """Return the argument of each opcode in the next pickle."""
    return [argument for _, argument, _ in pickletools.genops(file)]


def _convert_state_pickle(file: IO[bytes]) -> tuple[bytes, dict[str, int]]:
    """Return the next pickle with zip-format storage ids, and each storage's element size.

    A legacy id is `("storage", type, key, location, count, None)`. A zip id lacks the `None`.
    """
    start = file.tell()
    values: list[tuple[Any, Any]] = []  # the argument and file offset of each opcode
    memo, element_sizes, none_offsets = {}, {}, set()
    for opcode, argument, offset in pickletools.genops(file):
        if opcode.name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = values[-1][0]
        elif opcode.name == "BINPERSID":  # the last value is the TUPLE opcode
            (type_name, _), (key, _), _, _, (_, none_offset), _ = values[-6:]
            element_sizes[key] = StorageType(type_name.split()[-1]).dtype.itemsize
            none_offsets.add(none_offset)
        else:
            values.append((memo[argument] if "BINGET" in opcode.name else argument, offset))
    length = file.tell() - start
    file.seek(start)
    content = enumerate(file.read(length), start)
    return bytes(byte for offset, byte in content if offset not in none_offsets), element_sizes
