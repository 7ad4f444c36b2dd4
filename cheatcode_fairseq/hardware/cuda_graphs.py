"""A training step's forward and backward passes, replayed from one CUDA graph for each shape.

A step is thousands of small kernels, and launching them from Python takes longer than running them.
"""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)
SIGNIFICANT_BITS = 4  # of a bucket's size, which bounds the padding at one eighth
# A side at least this fraction of the longer one takes its length, which saves most of the graphs.
MIN_SHARED_LENGTH_FRACTION = 0.7
# Graphs retain a step's activations. New shapes and validation need as much memory again.
MAX_MEMORY_FRACTION = 1 / 3

Tensors = Sequence[Tensor]


def compute_bucket_shape(row_count: int, *lengths: int) -> tuple[int, ...]:
    """Return the padded row count and lengths of a batch. A corpus has a few dozen such shapes."""
    longest = max(lengths)
    shared = (longest if n >= MIN_SHARED_LENGTH_FRACTION * longest else n for n in lengths)
    return _round_up(row_count, 1), *(_round_up(length, 2) for length in shared)


def repeat_last_row(x: Tensor, row_count: int) -> Tensor:
    """Extend `x` to `row_count` rows. Rows of padding alone would make attention return NaN."""
    return torch.cat([x, x[-1:].expand(row_count - len(x), *x.shape[1:])])


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors
    # A module may replace a cached tensor, such as a causal mask, that the graph still reads.
    retained_tensors: Tensors


class GraphedBackward:
    """Adds the gradients of `compute_loss(*inputs)[0]` to those of a module's parameters.

    A shape runs eagerly the first time and from a graph afterwards, with the same results.
    """

    def __init__(self, module: nn.Module, compute_loss: Callable[..., Tensors]) -> None:
        self.module, self.compute_loss = module, compute_loss
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple[torch.Size, ...], _Graph | None] = {}
        self.can_capture = True

    def __call__(self, *inputs: Tensor) -> Tensors:
        """Return the detached outputs of `compute_loss`."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if self.parameters[0].grad is None:  # the optimiser has cleared them
                torch._foreach_zero_(self.gradients)
                for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
                    parameter.grad = gradient
            outputs = self._replay_or_run(inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return [output.clone() for output in outputs]  # the next replay overwrites them

    def _replay_or_run(self, inputs: Tensors) -> Tensors:
        shapes = tuple(x.shape for x in inputs)
        if self.can_capture and shapes in self.graphs and not self.graphs[shapes]:
            self.graphs[shapes] = self._capture_graph(inputs)
        if captured := self.graphs.setdefault(shapes, None):
            torch._foreach_copy_(list(captured.inputs), list(inputs))
            captured.graph.replay()
            return captured.outputs
        outputs = self._run_step(inputs)
        free_bytes, _ = torch.cuda.mem_get_info()
        usable_bytes = free_bytes + torch.cuda.memory_reserved()
        self.can_capture &= torch.cuda.max_memory_allocated() < MAX_MEMORY_FRACTION * usable_bytes
        return outputs

    def _run_step(self, inputs: Tensors) -> Tensors:
        outputs = self.compute_loss(*inputs)
        gradients = torch.autograd.grad(outputs[0], self.parameters, materialize_grads=True)
        torch._foreach_add_(self.gradients, gradients)
        return [output.detach() for output in outputs]

    def _capture_graph(self, inputs: Tensors) -> _Graph | None:
        """Return None if the step reads a value on the host, as some models' layers do."""
        graph, inputs = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        # Unlike `torch.cuda.graph`, this keeps the allocator's cache. Other threads pin memory.
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            with warnings.catch_warnings(action="ignore"):  # the mode is labelled a prototype
                torch.cuda.set_sync_debug_mode("error")  # it raises before the capture is corrupted
            outputs = self._run_step(inputs)
        except RuntimeError as error:
            logger.info("training without CUDA graphs: %s", error)
            self.can_capture = False
            return None
        finally:
            torch.cuda.set_sync_debug_mode("default")
            graph.capture_end()
        attributes = (value for part in self.module.modules() for value in vars(part).values())
        return _Graph(graph, inputs, outputs, list(filter(torch.is_tensor, attributes)))


def _round_up(size: int, min_step: int) -> int:
    step = max(min_step, 1 << max(0, size.bit_length() - SIGNIFICANT_BITS))
    return -(-size // step) * step
