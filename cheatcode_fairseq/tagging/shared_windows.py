"""Runs spaCy's convolutional encoder once for each distinct window of tokens in a batch.

A token's vector after k layers depends only on the k tokens on each side. Translations of one line
have most of these windows in common, and any text repeats its single words.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc
from thinc.model import Model

BLOCK_NAME = "residual(expand_window>>maxout>>layernorm>>dropout)"
ENCODER_NAME = re.compile(rf"with_array\((?:{re.escape(BLOCK_NAME)}(?:>>)?)+\)")
# A token's `KEY_ATTRIBUTES` determine its `LEXICAL_ATTRIBUTES` and its static vector.
KEY_ATTRIBUTES: list[int | str] = ["ORTH", "NORM", "SPACY"]
LEXICAL_ATTRIBUTES = {*KEY_ATTRIBUTES, "LOWER", "PREFIX", "SUFFIX", "SHAPE", "IS_SPACE"}
ROWS_PER_STEP = 1000  # keeps a layer's activations in the CPU cache


def share_windows(nlp: Language) -> None:
    """Replace the forward pass of each `MaxoutWindowEncoder` of `nlp`, for inference only."""
    models = (getattr(pipe, "model", None) for _, pipe in nlp.pipeline)
    nodes = [node for model in models if isinstance(model, Model) for node in model.walk()]
    for node in filter(_is_window_encoder, nodes):
        node.layers[:] = [Model("shared_windows", _encode_docs, layers=list(node.layers))]


def _is_window_encoder(node: Model) -> bool:
    if len(node.layers) != 2 or not ENCODER_NAME.fullmatch(node.layers[1].name):
        return False
    features = [x.attrs["columns"] for x in node.layers[0].walk() if x.name == "extract_features"]
    return len(features) == 1 and LEXICAL_ATTRIBUTES.issuperset(features[0])


def _encode_docs(model: Model, docs: Sequence[Doc], is_train: bool) -> tuple[list, Callable]:
    embedder, encoder = model.layers
    keys = np.concatenate([doc.to_array(KEY_ATTRIBUTES).reshape(-1, 3) for doc in docs])
    if is_train or not len(keys):
        return encoder(embedder.predict(docs), is_train)
    first_indices, token_ids = _index_distinct_rows(keys)
    orths, norms, spaces = keys[first_indices].T
    vocab = docs[0].vocab
    words = [vocab.strings[orth] for orth in orths.tolist()]
    distinct_tokens = Doc(vocab, words, spaces.astype(bool).tolist()).from_array("NORM", norms)
    # `vectors[ids]` is what spaCy encodes: the documents, with zero vectors around each.
    vectors = np.pad(embedder.predict([distinct_tokens])[0], ((0, 1), (0, 0)))
    lengths, padding = np.array([len(doc) for doc in docs]), encoder.attrs["pad"]
    positions = np.arange(len(keys)) + padding * np.repeat(np.arange(len(docs)) + 1, lengths)
    ids = np.full(positions[-1] + 1 + padding, len(first_indices))
    ids[positions] = token_ids
    for block in (x for x in encoder.walk(order="dfs_pre") if x.name == BLOCK_NAME):
        vectors, ids = _apply_block(block, vectors, ids)
    # Each block shortens `ids` by its window size at both ends, so by `padding` in total.
    return np.split(vectors[ids[positions - padding]], lengths.cumsum()[:-1]), lambda _: []


def _apply_block(
    block: Model, vectors: NDArray[np.float32], ids: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Return the output vector of each distinct window of `ids`, and each window's index."""
    window_layer, maxout_layer = block.layers[0].layers
    radius = window_layer.attrs["window_size"]
    windows = np.lib.stride_tricks.sliding_window_view(ids, 2 * radius + 1)
    first_indices, window_ids = _index_distinct_rows(windows)
    windows = windows[first_indices]
    outputs = vectors[windows[:, radius]]
    for start in range(0, len(windows), ROWS_PER_STEP):
        inputs = vectors[windows[start : start + ROWS_PER_STEP]]
        outputs[start : start + len(inputs)] += maxout_layer.predict(
            inputs.reshape(len(inputs), -1)
        )
    return outputs, window_ids


def _index_distinct_rows(rows: np.ndarray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first index of each distinct row, and each row's index among the distinct ones."""
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]
