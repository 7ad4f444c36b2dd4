"""fairseq's training step on one GPU, with each batch padded to the shape of a CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.models.transformer import TransformerModel
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cheatcode_fairseq.hardware.cuda_graphs import (
    GraphedBackward,
    compute_bucket_shape,
    repeat_last_row,
)
from cheatcode_fairseq.hardware.precision import create_autocast
from cheatcode_fairseq.ladders.code_objective import compute_loss
from cheatcode_fairseq.plugin.model import CheatTransformer
from cheatcode_fairseq.plugin.patches.criterion import LabelSmoothedCrossEntropyCriterion
from cheatcode_fairseq.plugin.second_input import Sample

# These draw random numbers on the host, or need more than the logits for the loss.
UNSUPPORTED_SETTINGS = (
    *("encoder_layerdrop", "decoder_layerdrop", "quant_noise_pq", "quant_noise_scalar"),
    *("adaptive_input", "adaptive_softmax_cutoff", "checkpoint_activations", "base_layers"),
)


def can_use_graphs(model: nn.Module, criterion: nn.Module) -> bool:
    """Return whether this is a plain fp32 Transformer on one GPU: a distributed one is wrapped."""
    weight = next(model.parameters())
    return (
        weight.is_cuda
        and weight.dtype == torch.float32
        and type(model) in (TransformerModel, CheatTransformer)
        and not any(getattr(model.args, name, None) for name in UNSUPPORTED_SETTINGS)
        and type(criterion) is LabelSmoothedCrossEntropyCriterion
        and not (criterion.ignore_prefix_size or criterion.report_accuracy)
    )


class GraphedStep:
    """Computes the loss and gradients of `label_smoothed_cross_entropy` for a prepared sample."""

    def __init__(self, model: Any, criterion: Any, precision: str) -> None:
        self.model, self.criterion = model, criterion
        compute_losses = partial(compute_padded_losses, model, criterion, precision)
        self.run_backward = GraphedBackward(model, compute_losses)

    def __call__(self, sample: Sample) -> tuple[Tensor, int, dict[str, Any]]:
        loss, nll_loss = self.run_backward(*pad_sample(sample, self.model))
        counts = {"ntokens": sample["ntokens"], "nsentences": len(sample["target"])}
        size = counts["nsentences" if self.criterion.sentence_avg else "ntokens"]
        return loss, size, {"loss": loss, "nll_loss": nll_loss, "sample_size": size, **counts}


def compute_padded_losses(
    model: Any, criterion: Any, precision: str, *padded: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and NLL of the real rows in the result of `pad_sample`."""
    source, previous, target, is_real, *rungs = padded
    smoothing, code_inputs = criterion.eps * is_real, {}
    if rungs:
        rung_indices, is_exact = rungs
        smoothing = smoothing * ~is_exact
        code_inputs = {"cheat_target": target, "cheat_rung": rung_indices}
    with create_autocast(precision, model), _AssumePadding():
        logits, _ = model(source, None, previous, **code_inputs)
    token_mask = target.ne(criterion.padding_idx) & is_real[:, None]
    return compute_loss(logits, target, token_mask, smoothing)


def pad_sample(sample: Sample, model: Any) -> list[Tensor]:
    """Return the source, decoder input, target, mask of real rows and any rungs, all padded."""
    net_input, target = sample["net_input"], sample["target"]
    source = net_input["src_tokens"]
    row_count, source_length, length = compute_bucket_shape(*source.shape, target.size(1))
    tensors = [
        F.pad(source, (0, source_length - source.size(1)), value=model.encoder.padding_idx),
        *(
            F.pad(tokens, (0, length - tokens.size(1)), value=model.decoder.padding_idx)
            for tokens in (net_input["prev_output_tokens"], target)
        ),
    ]
    if "cheat_rung" in net_input:
        tensors += [net_input["cheat_rung"], sample["is_exact"]]
    tensors = [repeat_last_row(x, row_count) for x in tensors]
    is_real = torch.arange(row_count, device=target.device) < len(target)
    return [*tensors[:3], is_real, *tensors[3:]]


class _AssumePadding(TorchFunctionMode):
    """Answers fairseq's `padding_mask.any()`, which skips masking, without reading the GPU."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.any and len(args) == 1 and not kwargs:
            return True
        return func(*args, **(kwargs or {}))
