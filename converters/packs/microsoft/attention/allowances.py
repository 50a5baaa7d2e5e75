"""Where a correct conversion of an attention op may differ from the kernel: rounding that it amplifies, and padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from converters.packs.microsoft.attention import valid_caches, valid_inputs
from converters.packs.microsoft.attention.masks import DEFAULT_FILTER
from converters.packs.microsoft.attention.references import mask_penalty
from converters.packs.numerics import Array
from onnx_plugin import Tolerance

Outputs = list[Any]


def _slots(inputs: Sequence[Any], *numbers: int) -> list[Any]:
    return [inputs[number] if number < len(inputs) else None for number in numbers]


def _masked_rows(
    outputs: Outputs,
    keys: int,
    mask: Array | None,
    bias: Array | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = DEFAULT_FILTER,
    **_: Any,
) -> list[Tolerance | None] | None:
    """Beside -10000 a float32 score keeps three decimals, so its last bit can move a weight by a thousandth."""
    y = outputs[0]
    if y is None or not y.size or not keys or (mask is None and bias is None):
        return None
    batch, queries, hidden = y.shape
    with np.errstate(all="ignore"):
        penalty = mask_penalty(mask, (batch, queries, keys), mask_filter_value, unidirectional == 1)
        step = np.spacing(np.abs((penalty if bias is None else penalty + bias.astype(np.float32)).max(axis=-1)))
    # Beyond this range the penalty either costs no digits or swallows the whole score, alike on both sides.
    step = np.where((step > 2**-18) & (step < 2**-3), step, 0)
    if not step.any():
        return None
    per_head = np.broadcast_to(step, (batch, num_heads, queries)).swapaxes(1, 2)
    largest = np.abs(y[np.isfinite(y)].astype(np.float32)).max(initial=0)
    atol = np.repeat(per_head, hidden // num_heads, axis=2) * largest
    reason = "in a row with every key masked, the mask's value rounds the scores"
    return [Tolerance(reason, atol=2 * atol), *[None] * (len(outputs) - 1)]


@valid_inputs.attention.tolerance
def _attention(outputs: Outputs, *inputs: Any, **attrs: Any) -> list[Tolerance | None] | None:
    x, mask, past, bias = _slots(inputs, 0, 3, 4, 5)
    return _masked_rows(outputs, x.shape[1] + (0 if past is None else past.shape[3]), mask, bias, **attrs)


@valid_inputs.quantized_attention.tolerance
def _quantized_attention(outputs: Outputs, *inputs: Any, **attrs: Any) -> list[Tolerance | None] | None:
    x, mask, past = _slots(inputs, 0, 5, 8)
    return _attention(outputs, x, None, None, mask, past, **attrs)


@valid_inputs.multi_head.tolerance
def _multi_head(outputs: Outputs, *inputs: Any, **attrs: Any) -> list[Tolerance | None] | None:
    query, key, mask, bias, past, past_length = _slots(inputs, 0, 1, 4, 5, 6, 8)
    added = query.shape[1] if key is None else key.shape[2 if key.ndim == 4 else 1]
    kept = 0 if past is None else past.shape[2] if past_length is None else past_length.item()
    return _masked_rows(outputs, kept + added, mask, bias, **attrs)


@valid_inputs.decoder_masked.tolerance
def _decoder_masked(outputs: Outputs, *inputs: Any, **attrs: Any) -> list[Tolerance | None] | None:
    return _multi_head(outputs, *inputs[:3], None, *inputs[3:8], **attrs)


@valid_caches.grouped.tolerance
def _quantized_cache(
    outputs: Outputs, *, kv_cache_bit_width: int = 0, do_rotary: int = 0
) -> list[Tolerance | None] | None:
    if not (kv_cache_bit_width and do_rotary):
        return None
    reason = "a rotated key on a tie may round to either code"
    # A step in the high half of a byte counts sixteen.
    code = Tolerance(reason, atol=17 if kv_cache_bit_width == 4 else 1, share=0.01)
    weighted = Tolerance(reason, rtol=2.0**-kv_cache_bit_width, share=0.25)
    return [weighted, code, None, weighted][: len(outputs)]


@valid_caches.linear_gate.tolerance
def _linear_gate(outputs: Outputs, a: Array, dt_bias: Array, decay_scale: Array) -> list[Tolerance | None] | None:
    lost = np.abs(decay_scale) * 2.0**-23
    if outputs[0] is None or np.abs(outputs[0].astype(np.float32)).max(initial=0) > 2**20 * lost.max(initial=0):
        return None
    reason = "the kernel's softplus adds 1 before the logarithm, and so loses the digits of a small result"
    return [Tolerance(reason, atol=lost), None][: len(outputs)]


@valid_caches.grouped.defined
def _grouped(
    outputs: Outputs, *inputs: Any, local_window_size: int = -1, sliding_window_cache: int = 0
) -> list[Array | None]:
    """The schema leaves padding rows unspecified in a chunk or under a window, and the unused rows of such caches."""
    query, seqlens_k, valid = _slots(inputs, 0, 5, 16)
    lengths = seqlens_k.reshape(-1, 1).astype(np.int64) + 1
    rows = cache = None
    if valid is not None or local_window_size > 0:
        rows = np.arange(query.shape[1]) < (lengths if valid is None else valid.reshape(-1, 1))
    present = next((each for each in outputs[1:3] if each is not None), None)
    if present is not None and (valid is not None or sliding_window_cache):
        capacity = present.shape[2]
        if sliding_window_cache:
            dropped = capacity - local_window_size + 1
            lengths = lengths + np.minimum(capacity - lengths, 0) // dropped * dropped
        cache = (np.arange(capacity) < lengths)[:, None, :, None]
    y, scores = (None, None) if rows is None else (rows[:, :, None], rows[:, None, :, None])
    return [y, cache, cache, scores][: len(outputs)]


@valid_caches.sparse.defined
def _sparse(outputs: Outputs, *inputs: Any) -> Array:
    """The rows of a prompt's padding have no meaning."""
    rows: Array = np.arange(inputs[0].shape[1])[:, None] < inputs[8].reshape(-1, 1, 1)
    return rows
