"""Integrated Gradients (Sundararajan et al. 2017) from a zero baseline, computed with Captum.

The path is integrated in segments. The margin at both ends of a segment gives its exact error,
so further steps go only to the segments that need them.
"""

from collections.abc import Callable, Sequence
from itertools import batched, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from cheatcode_fairseq.classifiers.config import IntegrationConfig
from cheatcode_fairseq.classifiers.encoder import disable_tf32_convolutions

# The size of one batch of interpolation steps, which bounds memory.
MAX_BATCH_TOKENS, MAX_BATCH_SAMPLES = 1024, 160_000
GPU_BATCH_FACTOR = 8
# Speech encoders normalise loudness, so nearly all of the output's change occurs below a gain of
# 0.03, which uniform steps would miss. A gain of u ** 6 preserves the path and its integral, and
# concentrates the steps in that range.
SPEECH_GAIN_EXPONENT = 6
# A refinement replaces a segment by `PART_COUNT` equal parts with `STEPS_PER_PART` steps each.
PART_COUNT, STEPS_PER_PART = 8, 5
REFINEMENT_STEPS = PART_COUNT * STEPS_PER_PART


class AttributionResult(NamedTuple):
    values: np.ndarray  # subwords x dimensions, or samples
    margin_change: float  # from the baseline to the input; `values` should sum to it
    step_count: int  # the number of gradients computed, including those of replaced segments

    @property
    def convergence_error(self) -> float:
        return float(self.values.sum(dtype=np.float64)) - self.margin_change


class _Segment(NamedTuple):
    start: float  # the interpolation coefficient, from 0 at the baseline to 1 at the input
    end: float
    values: Tensor
    margin_change: float
    error: float


def compute_attributions(
    compute_logits: Callable[[Tensor], Tensor],
    inputs: Tensor,
    label: int,
    config: IntegrationConfig,
) -> AttributionResult:
    """Attribute the margin between the logit of `label` and the other logit to `inputs`.

    `inputs` is one sentence: 1 x subwords x dimensions for text, or 1 x samples for speech.
    """
    path = _IntegrationPath(compute_logits, inputs, label)
    segments, step_count = path.integrate_segments([0, 1], config.steps), config.steps
    margin_change = segments[0].margin_change
    while abs(sum(segment.error for segment in segments)) > config.tolerance * abs(
        margin_change
    ) and step_count + REFINEMENT_STEPS <= (config.max_steps or 0):
        segments.sort(key=lambda segment: abs(segment.error))
        worst = segments.pop()
        boundaries = np.linspace(worst.start, worst.end, PART_COUNT + 1).tolist()
        segments += path.integrate_segments(boundaries, STEPS_PER_PART)
        step_count += REFINEMENT_STEPS
    values = torch.stack([segment.values for segment in segments]).sum(0)
    return AttributionResult(values.float().cpu().numpy(), margin_change, step_count)


class _IntegrationPath:
    """The margin as a function of one interpolation coefficient per element of `inputs`."""

    def __init__(
        self, compute_logits: Callable[[Tensor], Tensor], inputs: Tensor, label: int
    ) -> None:
        self.compute_logits, self.inputs, self.label = compute_logits, inputs, label
        max_units, self.exponent = (
            (MAX_BATCH_TOKENS, 1)
            if inputs.dim() == 3
            else (MAX_BATCH_SAMPLES, SPEECH_GAIN_EXPONENT)
        )
        max_units *= 1 if inputs.is_cpu else GPU_BATCH_FACTOR
        self.max_batch_size = max(1, max_units // inputs.size(1))

    @disable_tf32_convolutions()
    def integrate_segments(self, boundaries: Sequence[float], step_count: int) -> list[_Segment]:
        """Integrate between consecutive `boundaries`, each time in `step_count` steps."""
        points = torch.cat([torch.full_like(self.inputs, point) for point in boundaries])
        with torch.no_grad():
            margins = torch.cat(list(map(self._compute_margin, points.split(self.max_batch_size))))
        values = torch.cat(
            [
                self._call_captum(points[rows[0] : rows[-1] + 2], step_count)
                for rows in batched(range(len(points) - 1), self.max_batch_size)
            ]
        )
        changes = margins.diff().double()
        errors = values.flatten(1).sum(1, dtype=torch.float64) - changes
        columns = zip(pairwise(boundaries), values, changes.tolist(), errors.tolist(), strict=True)
        return [_Segment(*bounds, *fields) for bounds, *fields in columns]

    def _call_captum(self, points: Tensor, step_count: int) -> Tensor:
        segment_count = len(points) - 1
        batch_count = ceil(step_count / (self.max_batch_size // segment_count))
        values = IntegratedGradients(self._compute_margin).attribute(
            points[1:],
            points[:-1],
            n_steps=step_count,
            internal_batch_size=segment_count * ceil(step_count / batch_count),
        )
        return values.detach()

    def _compute_margin(self, coefficients: Tensor) -> Tensor:
        logits = self.compute_logits(self.inputs * coefficients**self.exponent)
        return logits[:, self.label] - logits[:, 1 - self.label]
