"""What a backend provides. Everything else in `ladders` is written against these protocols.

Shapes: B sentences, S source tokens, T target tokens, V the vocabulary.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cheatcode_fairseq.codes.adapter import CodeAdapter
from cheatcode_fairseq.codes.code_encoder import CheatCode

TokenIds = Sequence[int]


class Batch(NamedTuple):
    """Padded token ids, and boolean masks that are false at padding. Targets are right-padded."""

    source_ids: Tensor  # B x S
    source_mask: Tensor
    target_ids: Tensor  # B x T, where T is 0 for a search
    target_mask: Tensor  # for a search, the positions that each output may fill

    def move_to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class Tokenizer(Protocol):
    """Converts between plain text and a model's token ids."""

    @property
    def vocabulary_size(self) -> int:
        """The number of target token types."""

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the model's complete input for each line, with any prompt or language tag."""

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the tokens that the model must predict for each line, with the end token."""

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        """Return why a pair with these token counts is too long, if it is."""

    def build_batch(self, sources: Sequence[TokenIds], targets: Sequence[TokenIds]) -> Batch:
        """Pad encoded lines as the model expects."""

    def decode_tokens(self, ids: TokenIds) -> str:
        """Return target tokens as a single normalised line."""

    def split_target(self, text: str) -> list[str]:
        """Return a label for each token of `encode_targets`."""

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the character span in `text` of each token of `encode_targets`."""

    def get_token_label(self, token_id: int) -> str:
        """Return the vocabulary's spelling of a target token."""


class HostModel(Protocol):
    """A translation model, which may host a cheat code."""

    @property
    def adapter(self) -> CodeAdapter | None: ...

    @property
    def model(self) -> nn.Module: ...

    @property
    def device(self) -> torch.device: ...

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        """Return why a pair with these token counts is too long for the model, if it is."""

    def compute_logits(self, batch: Batch, code: CheatCode | None) -> Tensor:
        """Return teacher-forced logits for the target (B x T x V)."""

    def generate_tokens(
        self, batch: Batch, code: CheatCode | None, beam_size: int, max_length: int
    ) -> list[tuple[list[int], bool]]:
        """Return each source's best hypothesis, and whether it was cut off at `max_length`."""

    def is_search_result(self, bits: Sequence[float], beam_size: int, max_length: int) -> bool:
        """Return whether a target with these token costs is provably what the search returns."""


class TrainableHostModel(HostModel, Protocol):
    """A host that `ladders` trains in this process. fairseq models train in `fairseq-train`."""

    @property
    def is_launch_bound(self) -> bool:
        """Whether it is on one GPU, and small enough for CUDA graphs to speed up its training."""

    def attach_adapter(self, adapter: CodeAdapter) -> None:
        """Make `compute_logits` and `generate_tokens` read a code through `adapter`."""

    def compute_logits(
        self, batch: Batch, code: CheatCode | None, contributions: Tensor | None = None
    ) -> Tensor:
        """In training, also take the `contributions` that the adapter returned with `code`."""

    def get_trainable_module(self) -> nn.Module:
        """Return the module that holds the adapter's weights, or else the model's."""

    def save_weights(self, path: Path) -> None:
        """Write the trained weights, without the frozen ones."""


class ModelLoader(Protocol):
    """Loads a study's models. It is picklable and hashable."""

    @property
    def decodes_in_workers(self) -> bool:
        """Whether the models are small enough for each CPU core to load its own."""

    def load_tokenizer(self) -> Tokenizer: ...

    def load_host(self, checkpoint: Path, tokenizer: Any, previous: Any) -> HostModel:
        """Load with the result of `load_tokenizer`. A `previous` host may be recycled."""


def pad_token_ids(
    rows: Sequence[TokenIds], padding_id: int, side: Literal["left", "right"]
) -> tuple[Tensor, Tensor]:
    """Return `rows` as one padded tensor, and its mask."""
    tensors = [torch.as_tensor(row, dtype=torch.long) for row in rows]
    padded = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
    mask = padded.ge(0)
    return padded.where(mask, padding_id), mask
