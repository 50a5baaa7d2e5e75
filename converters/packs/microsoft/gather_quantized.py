"""Look-ups in a block-quantized table. Only the rows that are asked for are unpacked and scaled."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.packed_weights import (
    block_indices,
    byte_table,
    can_reinterpret,
    ceil_div,
    decode,
    float_levels,
    keep_first,
    reshape_tail,
    unpack,
)
from converters.packs.microsoft.quantizing import dtype_of
from converters.packs.microsoft.ranks import with_rank
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints

_INT4 = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
_FLOAT4 = np.dtype(ml_dtypes.float4_e2m1fn)


@decomposition(
    source="GatherBlockQuantized",
    domain=ANY_DOMAIN,
    declines="a float4 table that is not a weight (an int4 one needs opset 21, a float8 one 19)",
)
def gather_block_quantized(
    op: Builder,
    data: Value,
    indices: Value,
    scales: Value | None,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather from a table of 2-, 4- or 8-bit integers or small floats, with a scale for each block."""
    if scales is None or (data.dtype is not None and data.dtype.itemsize > 1):
        raise Decline("it lacks a quantized table or its scales, so it cannot run; export the model again")
    if data.shape is None and data.dtype == np.uint8:
        data = with_rank(op, data, scales.rank)
    rank = data.rank
    if not (-rank <= gather_axis < rank and -rank <= quantize_axis < rank):
        raise Decline(f"gather_axis {gather_axis} or quantize_axis {quantize_axis} is outside the table's {rank} axes")
    gather_axis, quantize_axis = gather_axis % rank, quantize_axis % rank
    is_bytes = dtype_of(data) == np.uint8
    is_float = not is_bytes and data.dtype not in _INT4
    if is_bytes and not (bits in (2, 4, 8) and gather_axis == 0 < quantize_axis == rank - 1):
        raise Decline("a uint8 table needs 2, 4 or 8 bits, gather_axis 0, and its blocks along another, last axis")
    if block_size < 0 or (block_size == 0 and not is_float):
        raise Decline(f"block_size is {block_size}, and only float tables may have 0")
    if is_float and zero_points is not None:
        raise Decline("a float table takes no zero points")

    data, zero_points = _readable(op, data), None if zero_points is None else _readable(op, zero_points)

    # An index that is out of range gives zeros, where Gather would fail.
    size = data.dim(gather_axis)
    indices = indices.to(np.int64)
    indices = op.Where(indices < 0, indices + size, indices)
    valid = (indices >= 0) & (indices < size)
    rows = op.Where(valid, indices, 0)
    values = _gather_codes(op, data, rows, gather_axis, bits)

    block_size = block_size or np.iinfo(np.int32).max
    scale_rows = op.Div(rows, block_size) if gather_axis == quantize_axis else rows
    if is_float and gather_axis != quantize_axis:
        # The scales of a float table may be shared along any other axis.
        scale_rows = op.Min(scale_rows, scales.dim(gather_axis) - 1)

    factors = widen(op.Gather(scales, scale_rows, axis=gather_axis))
    offsets = None if zero_points is None else _gather_codes(op, zero_points, scale_rows, gather_axis, bits)
    if offsets is None and is_bytes:
        values = values - 2 ** (bits - 1)
    if gather_axis == quantize_axis:
        values = _dequantize(values, factors, offsets, lambda per_block: per_block)
    else:
        axis = quantize_axis if quantize_axis < gather_axis else quantize_axis - rank
        length = data.dim(quantize_axis) * (8 // bits if is_bytes else 1)
        values = _dequantize_along(op, values, factors, offsets, axis, length, block_size)
    if later := rank - 1 - gather_axis:
        valid = op.Unsqueeze(valid, axes=list(range(-later, 0)))
    return op.Where(valid, values, 0).to(scales.dtype)


def _dequantize_along(
    op: Builder, codes: Value, scales: Value, offsets: Value | None, axis: int, length: int | Value, block_size: int
) -> Value:
    """Whole blocks at the end broadcast, which is several times faster than a look-up for each element."""
    if axis == -1 and isinstance(length, int) and length and length % block_size == 0:
        count = length // block_size
        blocks = reshape_tail(op, codes, 1, [count, block_size])
        blocks = _dequantize(blocks, scales, offsets, lambda each: op.Unsqueeze(keep_first(op, each, count), axes=[-1]))
        return reshape_tail(op, blocks, 2, [length])
    groups = block_indices(op, length, block_size)
    return _dequantize(codes, scales, offsets, lambda each: op.Gather(each, groups, axis=axis))


def _dequantize(codes: Value, scales: Value, offsets: Value | None, spread: Callable[[Value], Value]) -> Value:
    """`spread` lines a number for each block up with the codes."""
    return (codes if offsets is None else codes - spread(offsets)) * spread(scales)


def _readable(op: Builder, table: Value) -> Value:
    """The standard ops take no 4-bit or float8 type. A weight is read as its bytes later; any other table is cast."""
    if table.dtype == np.uint8 or can_reinterpret(table):
        return table
    if table.dtype == _FLOAT4:
        if table.is_constant:
            return table
        raise Decline("its float4 table is not a weight, and onnxruntime cannot cast float4; make it an initializer")
    op.require_opset(21 if table.dtype in _INT4 else 19)
    return table.to(np.int8 if table.dtype in _INT4 else np.float16)


def _gather_codes(op: Builder, table: Value, rows: Value, axis: int, bits: int) -> Value:
    """Gather from a `_readable` table, as float32."""
    if table.dtype == np.uint8:
        codes = unpack(op, op.Gather(table, rows, axis=axis), bits)
        return codes if bits == 8 else reshape_tail(op, codes, 2, [table.dim(-1) * (8 // bits)])
    if table.dtype in (np.int8, np.float16):
        return op.Gather(table, rows, axis=axis).to(np.float32)

    shape = [size for size in table.shape or () if isinstance(size, int)]
    if table.dtype not in (*_INT4, _FLOAT4):
        codes = op.Gather(op.reinterpret(table, np.uint8, shape), rows, axis=axis)
        return decode(op, codes, float_levels(table.dtype, 8))
    pairs = byte_table(float_levels(table.dtype, 4))
    if shape[-1] % 2 == 0 and axis < table.rank - 1:
        packed = op.Gather(op.reinterpret(table, np.uint8, [*shape[:-1], shape[-1] // 2]), rows, axis=axis)
        return reshape_tail(op, decode(op, packed, pairs), 2, shape[-1:])
    # What is gathered does not start on a byte, so the whole table has to be unpacked first.
    count = math.prod(shape)
    whole = decode(op, op.reinterpret(table, np.uint8, [ceil_div(count, 2)]), pairs)
    return op.Gather(op.Reshape(keep_first(op, op.Reshape(whole, [-1]), count), shape), rows, axis=axis)


@hints(source="GatherBlockQuantized", domain=ANY_DOMAIN).inputs
def _inputs(
    rng: np.random.Generator, data: Feed, indices: Feed, scales: Feed, zero_points: Feed | None, *, gather_axis: int = 0
) -> None:
    if data.shape:
        indices.between(0, data.shape[gather_axis] - 1)
    scales.between(0.01, 0.1)
    for codes in (data, zero_points):
        if codes is not None and codes.dtype == np.uint8:
            codes.between(0, 255)
