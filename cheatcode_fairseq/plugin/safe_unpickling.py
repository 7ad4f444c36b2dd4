"""Loads the checkpoints of any fairseq release with `weights_only=True`.

Older releases pickle meters and omegaconf containers. Their real classes are not allowlisted,
because an omegaconf value can call a resolver. Each is unpickled as an inert placeholder instead,
and then converted to plain data.
"""

import re
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import torch
from fairseq.dataclass import FairseqDataclass

from cheatcode_fairseq.core.files import StrPath

METER_MODULES = ("fairseq.meters", "fairseq.logging.meters")
METER_CLASSES = ("Meter", "AverageMeter", "SumMeter", "TimeMeter", "StopwatchMeter")
NODE_TYPES = ("Any", "Boolean", "Bytes", "Enum", "Float", "Integer", "Path", "String")
PLACEHOLDER_GLOBALS = (
    *(f"{module}.{name}" for module in METER_MODULES for name in METER_CLASSES),
    *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig"),
    *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata", "omegaconf.base.UnionNode"),
    *(f"omegaconf.nodes.{name}Node" for name in NODE_TYPES),
    # The type annotations in omegaconf's metadata.
    *(f"typing.{name}" for name in ("Any", "Dict", "List", "Optional", "Tuple", "Union")),
    *(f"builtins.{name}" for name in ("bool", "dict", "float", "int", "list", "str", "type")),
    "_operator.getitem",
)
MAPPING_GLOBALS = ("collections.defaultdict", *(f"{name}.MetersDict" for name in METER_MODULES))
PATH_GLOBALS = ("pathlib.PosixPath", "pathlib._local.PosixPath")
KEY_INTERPOLATION = re.compile(r"\$\{[\w.]+\}")


class Placeholder:
    """Accepts any constructor arguments, and stores the pickled attributes."""

    def __init__(self, *arguments: object) -> None:
        pass


def load_plain_state(file: StrPath | IO[bytes], mmap: bool) -> dict[str, Any]:
    """Return the checkpoint in `file`, with plain containers in place of the placeholders."""
    class_names = {*PLACEHOLDER_GLOBALS, *_list_config_classes(FairseqDataclass)}
    replacements: list[Any] = [
        *((Placeholder, name) for name in class_names),
        *((_create_mapping, name) for name in MAPPING_GLOBALS),
        *((_join_path, name) for name in PATH_GLOBALS),
    ]
    with torch.serialization.safe_globals(replacements):
        state = torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
    return {key: part if key == "model" else _convert_value(part) for key, part in state.items()}


def _create_mapping(*arguments: object) -> OrderedDict:
    return OrderedDict()


def _join_path(*parts: str) -> str:
    return str(PurePosixPath(*parts))


def _list_config_classes(base: type[object]) -> Iterator[str]:
    """Yield the names of `base` and its subclasses, which a structured config records."""
    yield f"{base.__module__}.{base.__qualname__}"
    for subclass in base.__subclasses__():
        yield from _list_config_classes(subclass)


def _convert_value(value: Any) -> Any:
    match value:
        case Placeholder():
            attributes = vars(value)
            return _convert_value(attributes.get("_content", attributes.get("_val", attributes)))
        case Namespace():
            return Namespace(**_convert_value(vars(value)))
        case dict():
            return {key: _convert_value(item) for key, item in value.items()}
        case list() | tuple() if type(value) in (list, tuple):
            return type(value)(map(_convert_value, value))
        case str() if not KEY_INTERPOLATION.fullmatch(value):
            # fairseq passes the settings to omegaconf, which would call `${resolver:argument}`.
            return re.sub(r"\$+\{", "{", value)
    return value
