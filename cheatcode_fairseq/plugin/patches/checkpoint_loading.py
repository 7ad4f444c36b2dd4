"""Routes the `torch.load` calls of `fairseq.checkpoint_utils` through another reader."""

from collections.abc import Callable
from typing import IO, Any

import torch
from fairseq import checkpoint_utils

CheckpointReader = Callable[[str], dict[str, Any]]


class TorchProxy:
    """The `torch` module with a different `load`."""

    def __init__(self, read_checkpoint: CheckpointReader) -> None:
        self._read_checkpoint = read_checkpoint

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def load(self, file: IO[bytes], map_location: object = None) -> dict[str, Any]:
        """Read `file` onto the CPU, which is the only `map_location` that fairseq passes."""
        return self._read_checkpoint(file.name)


def install_checkpoint_reader(read_checkpoint: CheckpointReader) -> None:
    """Make fairseq call `read_checkpoint`. Other code keeps the unmodified `torch.load`."""
    checkpoint_utils.torch = TorchProxy(read_checkpoint)
