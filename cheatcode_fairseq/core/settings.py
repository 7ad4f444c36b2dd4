"""Validated TOML settings: a preset, overridden by the user's file and by keyword arguments."""

import difflib
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import read_raw_lines


@dataclass(frozen=True)
class Format1Value:
    """Annotates a key whose default differs from how format 1 behaved without the key."""

    value: Any


class Section(BaseModel):
    """An immutable table of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)
    # The keys that format 1 stage records contain. Never add a key to an existing tuple.
    FORMAT_1_KEYS: ClassVar[tuple[str, ...]] = ()

    def dump_stage_inputs(
        self, *, include: Collection[str] | None = None, exclude: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return the settings as the inputs of a stage.

        A key outside `FORMAT_1_KEYS` is omitted while it has its format 1 value, which is its
        default unless it has a `Format1Value`. Adding a key therefore invalidates no stored stage.
        """
        inputs = {}
        for key, value in self:
            if key in exclude or (include is not None and key not in include):
                continue
            if key in self.FORMAT_1_KEYS or value != self._get_format_1_value(key):
                inputs[key] = value.dump_stage_inputs() if isinstance(value, Section) else value
        return inputs

    @classmethod
    def _get_format_1_value(cls, key: str) -> Any:
        field = cls.model_fields[key]
        annotations = (item.value for item in field.metadata if isinstance(item, Format1Value))
        return next(annotations, field.default)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                matches = difflib.get_close_matches(key, cls.model_fields, n=1)
                known_keys = ", ".join(cls.model_fields)
                hint = f"did you mean {matches[0]}?" if matches else f"use {known_keys}"
                raise ValueError(f"unknown key {key}; {hint}")
        return values


def read_preset(package: str, name: str) -> dict[str, Any]:
    """Parse `presets/<name>.toml` of `package`."""
    files = {
        file.name.removesuffix(".toml"): file
        for file in (resources.files(package) / "presets").iterdir()
        if file.name.endswith(".toml")
    }
    if name not in files:
        raise CheatcodeError(f"There is no preset {name}; use {' or '.join(sorted(files))}.")
    return tomllib.loads(files[name].read_text(encoding="utf-8"))


def load_settings[Settings: Section](
    settings_class: type[Settings],
    defaults: Sequence[Any],
    path: Path | None,
    overrides: dict[str, Any],
) -> Settings:
    """Merge each of `defaults`, the TOML file at `path` and `overrides`, in rising precedence."""
    try:
        file_settings = tomllib.loads("".join(read_raw_lines(path))) if path else {}
        merged = reduce(_merge_tables, [*defaults, file_settings, overrides])
        return settings_class.model_validate(merged)
    except tomllib.TOMLDecodeError as error:
        raise CheatcodeError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        problems = (
            [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]
            for e in error.errors()
        )
        description = "; ".join(": ".join(filter(None, problem)) for problem in problems)
        raise CheatcodeError(f"{path or 'Settings'}: {description}") from None


def _merge_tables(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge_tables(base.get(key), value) for key, value in override.items()}
