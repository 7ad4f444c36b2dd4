"""fairseq's Adam, with torch's fused kernel instead of eight passes over every weight."""

import math
from itertools import groupby
from typing import Any

import torch
from fairseq.optim import adam as stock
from fairseq.optim.adam import Adam
from torch.optim.adamw import adamw


class FusedAdam(Adam):
    """Its state and updates equal fairseq's, so either can resume from the other's checkpoint."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = [[p for p in group["params"] if p.grad is not None] for group in self.param_groups]
        is_fusable = all(
            self._has_fusable_state(weight) for weights in groups for weight in weights
        )
        if closure or not is_fusable or any(group.get("amsgrad") for group in self.param_groups):
            return super().step(closure)
        for group, weights in zip(self.param_groups, groups, strict=True):
            for step_count, run in groupby(weights, key=lambda weight: self.state[weight]["step"]):
                self._update_weights(list(run), step_count, group)
        return None

    def _has_fusable_state(self, weight: torch.Tensor) -> bool:
        """Return whether fairseq's `step` has created fp32 moments on the device of `weight`."""
        moment = self.state[weight].get("exp_avg")
        return (
            moment is not None
            and moment.device == weight.device
            and weight.dtype == moment.dtype == torch.float32
        )

    def _update_weights(
        self, weights: list[torch.Tensor], step_count: int, group: dict[str, Any]
    ) -> None:
        states = [self.state[weight] for weight in weights]
        beta1, beta2 = group["betas"]
        adamw(
            weights,
            [weight.grad.contiguous() for weight in weights if weight.grad is not None],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            list(torch.full((len(weights),), float(step_count), device=weights[0].device)),
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            # fairseq adds `eps` before the bias correction, and torch after.
            eps=group["eps"] / math.sqrt(1 - beta2 ** (step_count + 1)),
            maximize=False,
        )
        for state in states:
            state["step"] += 1


# The class keeps the stock name, which fairseq compares when it resumes from a checkpoint.
class FairseqAdam(stock.FairseqAdam):
    """Scales and clips all gradients in a few kernels, instead of three for each weight."""

    def multiply_grads(self, factor: float | torch.Tensor) -> None:
        torch._foreach_mul_(self._list_gradients(), float(factor))

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> torch.Tensor:
        if aggregate_norm_fn:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        norm = torch.nn.utils.get_total_norm(self._list_gradients(), foreach=True)
        if max_norm > 0:
            torch.nn.utils.clip_grads_with_norm_(self.params, max_norm, norm, foreach=True)
        return norm

    def _list_gradients(self) -> list[torch.Tensor]:
        return [weight.grad for weight in self.params if weight.grad is not None]


def install_fused_adam(optimizer: Any) -> None:
    """Convert fairseq's `optimizer` and the torch optimiser inside it, if they are its Adam."""
    if type(getattr(optimizer, "optimizer", None)) is Adam:
        optimizer.optimizer.__class__ = FusedAdam
        if type(optimizer) is stock.FairseqAdam:
            optimizer.__class__ = FairseqAdam
