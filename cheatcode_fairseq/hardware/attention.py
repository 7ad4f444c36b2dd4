"""Scaled dot-product attention whose two small matrix products run in fp32 on a CPU.

oneDNN compiles and caches a bf16 kernel for each shape, and attention has new shapes in almost
every batch. Thousands of kernels take gigabytes, and fragment the heap until allocation is slow.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Return the attention output. At sentence lengths, torch's fused CPU kernel is slower."""
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, key, value, bias.type_as(query))
    return multiply_matrices(compute_attention_weights(query, key, bias), value).type_as(query)


def compute_attention_weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    scores = multiply_matrices(query, key.mT)
    return torch.add(bias, scores, alpha=query.size(-1) ** -0.5).softmax(-1)


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` in the dtype of `right`, regardless of CPU autocast."""
    with torch.autocast("cpu", enabled=False):
        return left.to(right.dtype, memory_format=torch.contiguous_format) @ right


def prepare_attention_input(x: Tensor) -> Tensor:
    """Return `x` contiguous and, on a CPU, in fp32."""
    if x.is_cpu:
        x = x.to(torch.float32, memory_format=torch.contiguous_format)
    return x.contiguous()
