"""Embedding lookups fused with what follows them."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


def _mask_index(op: Builder, ids: Value, mask: Value | None) -> Value:
    """The schema says "position of the first 0". The kernel counts the ones, and gives zeros without a mask."""
    if mask is None:
        return op.Expand(op.constant(0, np.int32), op.dims(ids, 0, 1))
    return op.ReduceSum(op.Equal(mask, 1).to(np.int32), axes=[1], keepdims=0)


def _segment_rows(op: Builder, segment_ids: Value | None, table: Value | None) -> Value | None:
    if table is None and segment_ids is not None:
        raise Decline("it has segment_ids but no segment_embedding")
    return None if table is None else op.Gather(table, 0 if segment_ids is None else segment_ids)


@decomposition(source="EmbedLayerNormalization", domain=ANY_DOMAIN)
def embed_layer_normalization(
    op: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # Only onnxruntime's shape inference reads it.
) -> tuple[Value | None, ...]:
    """BERT's word, position and segment embeddings, summed and normalized."""
    if position_ids is None:
        position_ids = op.Range(0, ids.dim(1), 1)
    elif position_ids.shape is not None and position_ids.rank != 2:
        raise Decline(f"position_ids has {position_ids.rank} dimensions, not 2")
    total = widen(op.Gather(words, ids)) + widen(op.Gather(positions, position_ids))
    if (rows := _segment_rows(op, segment_ids, segments)) is not None:
        total = total + widen(rows)
    y = op.LayerNormalization(total, widen(gamma), widen(beta), axis=-1, epsilon=epsilon)
    return y.to(words.dtype), _mask_index(op, ids, mask), total.to(words.dtype)


@decomposition(source="QEmbedLayerNormalization", domain=ANY_DOMAIN)
def quantized_embed_layer_normalization(
    op: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    gamma_zero: Value,
    beta_zero: Value,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """EmbedLayerNormalization with 8-bit tables; only the rows that are looked up are dequantized."""

    def real(quantized: Value, scale: Value, zero: Value) -> Value:
        return (quantized.to(np.float32) - zero.to(np.float32)) * scale

    total = real(op.Gather(words, ids), word_scale, word_zero)
    total = total + real(op.Gather(positions, op.Range(0, ids.dim(1), 1)), position_scale, position_zero)
    if segment_ids is not None and segments is not None and segment_scale is not None and segment_zero is not None:
        total = total + real(op.Gather(segments, segment_ids), segment_scale, segment_zero)
    elif any(part is not None for part in (segment_ids, segments, segment_scale, segment_zero)):
        raise Decline("the segment ids, table, scale and zero point must be all present or all absent")
    gamma, beta = real(gamma, gamma_scale, gamma_zero), real(beta, beta_scale, beta_zero)
    return op.LayerNormalization(total, gamma, beta, axis=-1, epsilon=epsilon), _mask_index(op, ids, mask)


@decomposition(source="WordConvEmbedding", domain=ANY_DOMAIN)
def word_conv_embedding(
    op: Builder,
    chars: Value,
    weight: Value,
    bias: Value,
    table: Value,
    *,
    embedding_size: int = -1,
    conv_window_size: int = -1,
    char_embedding_size: int = -1,
) -> Value:
    """A vector per word: character embeddings, convolved, then the largest tanh along the word."""
    stated = {0: embedding_size, 2: conv_window_size, 3: char_embedding_size}
    for axis, size in stated.items():
        if size != -1 and weight.shape and isinstance(weight.shape[axis], int) and weight.shape[axis] != size:
            raise Decline(f"its attributes give {size} for axis {axis} of the weight, whose shape is {weight.shape}")
    features = op.Tanh(op.Conv(op.Unsqueeze(op.Gather(table, chars), axes=[1]), weight, bias))
    features = op.Squeeze(features, axes=[3])  # words, filters, windows
    is_char = op.Unsqueeze(chars > 0, axes=[1])
    length = op.ReduceSum(is_char.to(np.int64), axes=[2])
    last_window = op.Max(length - weight.dim(2), 0)
    inside = op.Range(0, features.dim(2), 1) <= last_window
    pooled = op.ReduceMax(op.Where(inside, features, -1.0), axes=[2], keepdims=0)
    return op.Where(op.Gather(is_char, 0, axis=2), pooled, 0.0)  # A word that starts with 0 is padding.


def _rows_of(ids: Feed | None, table: Feed | None) -> None:
    if ids is not None and table is not None and table.shape:
        ids.between(0, table.shape[0] - 1)


def _token_inputs(
    ids: Feed, segment_ids: Feed | None, words: Feed, positions: Feed, segments: Feed | None, mask: Feed | None
) -> None:
    if ids.shape and positions.shape and ids.shape[1] > positions.shape[0]:
        ids.resize(None, positions.shape[0])
    for per_token in (segment_ids, mask):
        if per_token is not None and ids.shape:
            per_token.resize(*ids.shape)
    _rows_of(ids, words)
    _rows_of(segment_ids, segments)
    if mask is not None:
        mask.mask()


@hints(source="EmbedLayerNormalization", domain=ANY_DOMAIN).inputs
def _embed_inputs(
    rng: np.random.Generator,
    ids: Feed,
    segment_ids: Feed | None,
    words: Feed,
    positions: Feed,
    segments: Feed | None,
    gamma: Feed,
    beta: Feed,
    mask: Feed | None,
    position_ids: Feed | None,
) -> None:
    _token_inputs(ids, segment_ids, words, positions, segments, mask)
    _rows_of(position_ids, positions)
    if position_ids is not None and ids.shape:
        position_ids.resize(*ids.shape)


@hints(source="QEmbedLayerNormalization", domain=ANY_DOMAIN).inputs
def _quantized_embed_inputs(
    rng: np.random.Generator,
    ids: Feed,
    segment_ids: Feed | None,
    words: Feed,
    positions: Feed,
    segments: Feed | None,
    gamma: Feed,
    beta: Feed,
    mask: Feed | None,
) -> None:
    _token_inputs(ids, segment_ids, words, positions, segments, mask)


_word_hints = hints(source="WordConvEmbedding", domain=ANY_DOMAIN)


@_word_hints.defined
def _real_words(outputs: object, chars: np.ndarray) -> np.ndarray:
    """onnxruntime never writes the rows of padding words."""
    return chars[:, :1] > 0


@_word_hints.inputs
def _word_inputs(rng: np.random.Generator, chars: Feed, weight: Feed, bias: Feed, table: Feed) -> None:
    _rows_of(chars, table)
    if chars.shape and weight.shape:
        chars.resize(None, max(chars.shape[1], weight.shape[2] + 1))
