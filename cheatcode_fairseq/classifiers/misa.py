"""MISA (Hazarika, Zimmermann and Poria 2020) for two modalities.

Shapes: B sentences, H the size of each subspace.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cheatcode_fairseq.classifiers.speech_model import Standardiser

HIDDEN_SIZE, HEAD_COUNT, DROPOUT, MOMENT_COUNT = 128, 2, 0.1, 5
SIMILARITY_WEIGHT, ORTHOGONALITY_WEIGHT, RECONSTRUCTION_WEIGHT = 1.0, 0.3, 1.0


class Misa(nn.Module):
    """Maps each modality to a shared and a private vector, and fuses the four by self-attention."""

    def __init__(self, *input_sizes: int) -> None:
        super().__init__()
        size = HIDDEN_SIZE
        self.standardise = nn.ModuleList(map(Standardiser, input_sizes))
        self.project = nn.ModuleList(
            nn.Sequential(nn.Linear(input_size, size), nn.ReLU(), nn.LayerNorm(size))
            for input_size in input_sizes
        )
        self.shared = nn.Linear(size, size)
        self.private = nn.ModuleList(nn.Linear(size, size) for _ in input_sizes)
        self.reconstruct = nn.ModuleList(nn.Linear(size, size) for _ in input_sizes)
        self.attention = nn.TransformerEncoderLayer(
            size, HEAD_COUNT, 4 * size, DROPOUT, batch_first=True
        )
        self.out = nn.Sequential(
            nn.Linear(4 * size, 2 * size), nn.Dropout(DROPOUT), nn.ReLU(), nn.Linear(2 * size, 2)
        )

    def forward(self, text_states: Tensor, speech_states: Tensor) -> Tensor:
        """Return B x 2 logits for the pooled states of both encoders."""
        _, shared, private = self._project_subspaces(text_states, speech_states)
        return self._fuse_subspaces(shared, private)

    def compute_logits_and_auxiliary_loss(
        self, text_states: Tensor, speech_states: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, and the weighted similarity, orthogonality and reconstruction loss."""
        projected, shared, private = self._project_subspaces(text_states, speech_states)
        logits = self._fuse_subspaces(shared, private)
        similarity = compute_moment_discrepancy(*shared)
        orthogonal_pairs = [*zip(shared, private, strict=True), private]
        orthogonality = sum(compute_orthogonality_loss(*pair) for pair in orthogonal_pairs)
        reconstruction = sum(
            F.mse_loss(layer(shared[index] + private[index]), projected[index])
            for index, layer in enumerate(self.reconstruct)
        )
        return logits, (
            SIMILARITY_WEIGHT * similarity
            + ORTHOGONALITY_WEIGHT * orthogonality
            + RECONSTRUCTION_WEIGHT * reconstruction / 2
        )

    def _project_subspaces(
        self, *states: Tensor
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Return the projected, shared and private vectors: one B x H tensor per modality."""
        layers = zip(self.project, self.standardise, states, strict=True)
        projected = [project(standardise(x)) for project, standardise, x in layers]
        private = [layer(x).sigmoid() for layer, x in zip(self.private, projected, strict=True)]
        return projected, [self.shared(x).sigmoid() for x in projected], private

    def _fuse_subspaces(self, shared: list[Tensor], private: list[Tensor]) -> Tensor:
        return self.out(self.attention(torch.stack([*shared, *private], dim=1)).flatten(1))


def compute_moment_discrepancy(x: Tensor, y: Tensor) -> Tensor:
    """Return the central moment discrepancy of the B x H batches `x` and `y`, both in [0, 1]."""
    differences = [x.mean(0) - y.mean(0)]
    x, y = x - x.mean(0), y - y.mean(0)
    differences += [x.pow(k).mean(0) - y.pow(k).mean(0) for k in range(2, MOMENT_COUNT + 1)]
    return torch.stack(differences).norm(dim=1).sum()


def compute_orthogonality_loss(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean square of xᵀy, after centring `x` and `y` and normalising their rows."""
    x, y = (F.normalize(batch - batch.mean(0), dim=1, eps=1e-6) for batch in (x, y))
    return (x.T @ y).square().mean()
