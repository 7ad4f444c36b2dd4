"""`.stage.json`: the inputs of a stage's directory and the digests of its files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from cheatcode_fairseq.core.files import (
    hash_directory,
    hash_file,
    hash_json,
    list_visible_files,
    write_text,
)

RECORD_FILENAME = ".stage.json"


class Record(BaseModel):
    inputs: dict[str, Any]
    # The `output_digest` of each dependency. Retraining with equal inputs may change a model.
    built_on: dict[str, str] = {}
    versions: dict[str, str] = {}
    outputs: dict[str, str] = {}  # each file's SHA-256, once the stage is complete

    @property
    def output_digest(self) -> str:
        return hash_json(self.outputs)

    def write_to(self, directory: Path) -> None:
        write_text(directory / RECORD_FILENAME, json.dumps(self.model_dump(), indent=1))

    def record_outputs(self, directory: Path) -> None:
        """Write the record with the digests of the files that are now in `directory`."""
        self.model_copy(update={"outputs": hash_directory(directory)}).write_to(directory)

    def find_corrupt_file(self, directory: Path) -> str | None:
        """Return the name of the first recorded file that is missing or modified."""
        for name, expected_digest in self.outputs.items():
            path = directory / name
            if not path.is_file() or hash_file(path) != expected_digest:
                return name
        return None

    def find_unrecorded_file(self, directory: Path) -> str | None:
        """Return the name of the first visible file that the stage did not write."""
        return next((n for n in list_visible_files(directory) if n not in self.outputs), None)

    def list_changed_inputs(self, inputs: Mapping[str, Any]) -> list[str]:
        """Return the innermost keys whose values in `inputs` differ from the recorded ones."""
        return list(_find_differences(self.inputs, dict(inputs)))


def read_record(directory: Path) -> Record | None:
    """Return the directory's record, or None if it is missing or invalid."""
    try:
        return Record.model_validate_json((directory / RECORD_FILENAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


def is_built_on(stage_directory: Path, dependency_directory: Path) -> bool:
    """Return whether the stage's inputs include all current inputs of the dependency."""
    stage, dependency = read_record(stage_directory), read_record(dependency_directory)
    return bool(stage and dependency and dependency.inputs.items() <= stage.inputs.items())


def _find_differences(recorded: Any, current: Any, name: str = "") -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(current, dict):
        for key in sorted(recorded.keys() | current.keys()):
            yield from _find_differences(recorded.get(key), current.get(key), key)
    elif recorded != current:
        yield name
