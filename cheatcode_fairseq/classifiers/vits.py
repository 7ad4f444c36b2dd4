"""A Piper voice as a batched torch model, for a GPU.

A voice is a VITS model (Kim, Kong and Son 2021) in ONNX format. Its text encoder, duration
predictor and flow are loaded into the modules of `transformers`. That library lacks the vocoder
of most voices, so the vocoder's ONNX nodes are evaluated directly.

Shapes: B sentences, P phoneme ids, F frames, C channels.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import VitsConfig
from transformers.models.vits import modeling_vits

from cheatcode_fairseq.classifiers.encoder import disable_tf32_convolutions, pad_batch

# Applied in order, these convert a parameter's name in `transformers` to its name in the voice.
NAME_SUBSTITUTIONS = {
    r"layers\.(\d+)\.attention": r"attn_layers.\1",
    r"layers\.(\d+)\.layer_norm": r"norm_layers_1.\1",
    r"layers\.(\d+)\.final_layer_norm": r"norm_layers_2.\1",
    r"layers\.(\d+)\.feed_forward": r"ffn_layers.\1",
    r"\b([qkvo])(ut)?_proj": r"conv_\1",
    r"conv_(pre|post|proj)": r"\1",
    r"(norm.*)weight": r"\1gamma",
    r"(norm.*)bias": r"\1beta",
    "embed_tokens": "emb",
    "project": "proj",
    "conv_dds": "convs",
    "convs_dilated": "convs_sep",
    "convs_pointwise": "convs_1x1",
    "wavenet": "enc",
    "translate": "m",
}
# The `transformers` modules include these, which only training uses.
TRAINING_PARAMETER_PREFIXES = ("dp.post_", "dp.flows.1.")
VOCODER_PREFIX = "/dec/"
GAP_FRAMES = 16  # between concatenated sentences; more than the padding of any convolution
# Lengths are padded to these multiples, since cuDNN plans each new shape of a convolution.
PHONEME_MULTIPLE, FRAME_MULTIPLE = 64, 2048


class Utterance(NamedTuple):
    samples: np.ndarray  # at the voice's sample rate
    durations: np.ndarray  # of each phoneme id, in samples


class BatchedVoice(nn.Module):
    """Synthesises without noise. Raises `KeyError` or `RuntimeError` for another architecture."""

    def __init__(self, graph: Any, length_scale: float, device: str) -> None:
        super().__init__()
        self.length_scale, self.device = length_scale, device
        weights = _read_weights(graph)
        # Without an attention implementation, the text encoder would ignore its padding mask.
        config = VitsConfig.from_dict(
            {"vocab_size": len(weights["enc_p.emb.weight"]), "attn_implementation": "eager"}
        )
        # The attribute names are those of the voice.
        self.enc_p = modeling_vits.VitsTextEncoder(config)
        self.dp = modeling_vits.VitsStochasticDurationPredictor(config)
        self.flow = modeling_vits.VitsResidualCouplingBlock(config)
        for module in list(self.modules()):
            if parametrize.is_parametrized(module):
                parametrize.remove_parametrizations(module, "weight")
        for name, parameter in self.requires_grad_(False).named_parameters():
            if not name.startswith(TRAINING_PARAMETER_PREFIXES):
                parameter.copy_(weights[_convert_parameter_name(name)].view_as(parameter))
        self.vocoder = _Vocoder(graph, weights, device)
        self.to(device).eval()

    def synthesise_batch(self, phoneme_ids: Sequence[list[int]]) -> list[Utterance]:
        means, frame_counts = self._encode_phonemes(phoneme_ids)
        # The sentences are concatenated, with one more symbol after each for the masked gap.
        repeats = F.pad(frame_counts, (0, 1), value=GAP_FRAMES)
        repeats[-1, -1] += -repeats.sum() % FRAME_MULTIPLE
        indices = torch.repeat_interleave(repeats.flatten()).to(self.device)
        latents = F.pad(means, (0, 0, 0, 1)).flatten(0, 1)[indices].T[None].contiguous()
        frame_mask = (indices % repeats.size(1) < frame_counts.size(1)).float()[None, None]
        latents = self.flow(latents, frame_mask, reverse=True)
        samples = self.vocoder.compute_samples(latents, frame_mask).flatten().cpu()
        hop_length = len(samples) // len(indices)
        chunks = samples.split((hop_length * repeats.sum(1)).tolist())
        return [
            Utterance(chunk[: int(durations.sum())].numpy(), durations[: len(ids)].numpy())
            for chunk, durations, ids in zip(
                chunks, hop_length * frame_counts, phoneme_ids, strict=True
            )
        ]

    def _encode_phonemes(self, phoneme_ids: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Return the B x P x C prior means, and the B x P frame counts on the CPU."""
        padded = pad_batch(list(map(torch.tensor, phoneme_ids)), length_multiple=PHONEME_MULTIPLE)
        input_ids, token_mask = (tensor.to(self.device) for tensor in padded)
        mask = token_mask[:, None].float()
        with disable_tf32_convolutions():  # a rounding error could change a frame count
            states, means = self.enc_p(input_ids, mask.mT, token_mask.long())[:2]
            log_durations = self.dp(states.mT, mask, reverse=True, noise_scale=0.0)
        frame_counts = (log_durations.exp() * mask * self.length_scale).ceil()
        return means, frame_counts[:, 0].long().cpu()


class _Vocoder:
    """The HiFi-GAN nodes of a voice, with each convolution's input masked to zero in the gaps."""

    def __init__(self, graph: Any, weights: Mapping[str, Tensor], device: str) -> None:
        nodes = [node for node in graph.node if node.name.startswith(VOCODER_PREFIX)]
        self.nodes = [node for node in nodes if node.op_type != "Constant"]
        self.last_readers = {name: node for node in self.nodes for name in node.input}
        self.weights = {n: weights[n].to(device) for n in self.last_readers if n in weights}

    def compute_samples(self, latents: Tensor, frame_mask: Tensor) -> Tensor:
        """Map 1 x C x F `latents` and their 1 x 1 x F mask to 1 x 1 x samples."""
        values = {**self.weights, self.nodes[0].input[0]: latents}
        for node in self.nodes:
            inputs = [values[name] for name in node.input]
            if node.op_type.startswith("Conv"):
                by_frame = inputs[0].unflatten(2, (frame_mask.size(2), -1))
                inputs[0] = (by_frame * frame_mask[..., None]).flatten(2)
            values = {n: v for n, v in values.items() if self.last_readers[n] is not node}
            values[node.output[0]] = _evaluate_node(node, inputs)
        return values[self.nodes[-1].output[0]]


def _evaluate_node(node: Any, inputs: Sequence[Tensor]) -> Tensor:
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    if node.op_type == "LeakyRelu":
        return F.leaky_relu(inputs[0], attributes["alpha"])
    if node.op_type in ("Conv", "ConvTranspose"):
        convolve: Any = F.conv1d if node.op_type == "Conv" else F.conv_transpose1d
        stride, padding, dilation = (attributes[key][0] for key in ("strides", "pads", "dilations"))
        return convolve(*inputs, stride=stride, padding=padding, dilation=dilation)
    operators: dict[str, Any] = {"Add": torch.add, "Div": torch.div, "Tanh": torch.tanh}
    return operators[node.op_type](*inputs)


def _read_weights(graph: Any) -> dict[str, Tensor]:
    """Return the graph's weights by name, with the names that the export lost restored."""
    protos = {proto.name: proto for proto in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.name.startswith(VOCODER_PREFIX):
            protos[node.output[0]] = node.attribute[0].t
    weights = {name: torch.tensor(onnx.numpy_helper.to_array(p)) for name, p in protos.items()}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[-1].endswith(".bias"):
            weights[node.input[-1].replace(".bias", ".weight")] = weights[node.input[1]]
        elif node.name == "/enc_p/emb/Gather":
            weights["enc_p.emb.weight"] = weights[node.input[0]]
        elif node.name == "/dp/flows.0/Exp":
            weights["dp.flows.0.log_scale"] = -weights[node.input[0]]
    return weights


def _convert_parameter_name(name: str) -> str:
    for pattern, replacement in NAME_SUBSTITUTIONS.items():
        name = re.sub(pattern, replacement, name)
    # The voice has a parameterless flip after each flow, except after the first of `dp`.
    offset = name.startswith("dp.")
    return re.sub(r"(?<=flows\.)\d+", lambda m: str(max(0, 2 * int(m[0]) - offset)), name)
