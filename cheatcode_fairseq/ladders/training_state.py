"""The optimiser of an in-process training, and its weights and checkpoints in safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_atomically
from cheatcode_fairseq.core.progress import Display

CHECKPOINT_FILENAME = "checkpoint_last.safetensors"
ADAM_BETAS, MAX_GRADIENT_NORM = (0.9, 0.98), 1.0
OPTIMIZER_PREFIX = "optimizer."


class TrainingState:
    """Adam on a module's trainable parameters, with a checkpoint from which it resumes exactly."""

    def __init__(self, module: nn.Module, directory: Path) -> None:
        self.module, self.path = module, directory / CHECKPOINT_FILENAME
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.optimizer = torch.optim.Adam(self.parameters, betas=ADAM_BETAS, fused=True)

    def apply_gradients(self, learning_rate: float) -> None:
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()

    def save_checkpoint(self, progress: Mapping[str, Any]) -> None:
        tensors = get_trained_tensors(self.module)
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{OPTIMIZER_PREFIX}{index}.{key}": t for key, t in moments.items()}
        save_tensors(tensors, self.path, progress)

    def restore_checkpoint(self, display: Display) -> dict[str, Any]:
        """Load the checkpoint and return its progress, or nothing if training must start afresh."""
        if not self.path.exists():
            return {}
        try:
            tensors, progress = load_tensors(self.path)
        except CheatcodeError as error:
            display.print_message(f"{error} Training starts again.")
            return {}
        moments: dict[int, dict[str, Tensor]] = {}
        for name in [name for name in tensors if name.startswith(OPTIMIZER_PREFIX)]:
            _, index, key = name.split(".")
            moments.setdefault(int(index), {})[key] = tensors.pop(name)
        restore_trained_tensors(self.module, tensors)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        return progress

    def remove_checkpoint(self) -> None:
        self.path.unlink(missing_ok=True)


def get_trained_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the trainable parameters, and the persistent buffers of the modules that own any."""
    tensors = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
    owners, persistent_names = {name.rpartition(".")[0] for name in tensors}, module.state_dict()
    return tensors | {
        name: buffer
        for name, buffer in module.named_buffers()
        if name in persistent_names and name.rpartition(".")[0] in owners
    }


def restore_trained_tensors(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    expected = get_trained_tensors(module)
    for name in expected.keys() | tensors.keys():
        if (
            name not in tensors
            or name not in expected
            or tensors[name].shape != expected[name].shape
        ):
            raise CheatcodeError(f"The stored weights do not match the model, at {name}.")
    module.load_state_dict(tensors, strict=False)


def save_tensors(
    tensors: Mapping[str, Tensor], path: Path, progress: Mapping[str, Any] | None = None
) -> None:
    # A copy on the CPU, because cuDNN makes a GRU's weights views of one buffer.
    copies = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.touch()
            mode = temporary_path.stat().st_mode  # safetensors ignores the umask, and uses 0600
            save_file(copies, temporary_path, {"progress": json.dumps(progress or {})})
            temporary_path.chmod(mode)
    except SafetensorError as error:
        raise CheatcodeError(f"Cannot write {path}: {error}") from None


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the progress that `save_tensors` wrote."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads((file.metadata() or {}).get("progress", "{}"))
    except (SafetensorError, OSError) as error:
        raise CheatcodeError(f"{path} is missing or corrupt ({error}).") from None
