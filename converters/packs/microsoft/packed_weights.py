"""Steps for weights that are packed several to a byte and scaled block by block.

The graph unpacks them when it runs, so the file keeps its size and conversion never reads them.
"""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from converters.packs.microsoft.quantizing import runs_natively
from converters.packs.steps import widen
from onnx_plugin import Builder, Value

# Bits -> the type that DequantizeLinear takes in blocks, and from which opset.
_NATIVE = {2: (ml_dtypes.uint2, 25), 4: (ml_dtypes.uint4, 21), 8: (np.uint8, 21)}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def byte_table(levels: NDArray[Any]) -> NDArray[Any]:
    """For each byte, the levels of the codes in it, low bits first. `levels[code]` is what a code stands for."""
    bits = len(levels).bit_length() - 1
    return levels[(np.arange(256)[:, None] >> np.arange(0, 8, bits)) % len(levels)]


def float_levels(dtype: Any, bits: int) -> NDArray[np.float32]:
    """What each bit pattern of a 4-bit or 8-bit type stands for."""
    return np.asarray(np.arange(2**bits, dtype=np.uint8).view(dtype), np.float32)


def can_reinterpret(weight: Value) -> bool:
    """Whether the bytes can be given another type at no cost. Tied embeddings would be stored twice."""
    return weight.is_constant and not weight.is_shared


def decode(op: Builder, packed: Value, table: NDArray[Any]) -> Value:
    """Look each byte up in `table`. One Gather reads any format, and more tools have it than have bit shifts."""
    return op.Gather(op.constant(table), packed.to(np.int32))


def unpack(op: Builder, packed: Value, bits: int) -> Value:
    """The unsigned codes in the bytes, as float32, in their order but in no particular shape."""
    if bits == 8:
        return packed.to(np.float32)
    if bits == 3:
        # Codes straddle bytes, so they are put together from single bits.
        digits = decode(op, packed, byte_table(np.arange(2, dtype=np.uint8)))
        return op.Reshape(digits, [-1, 3]).to(np.float32) @ op.constant([1, 2, 4], np.float32)
    return decode(op, packed, byte_table(np.arange(2**bits, dtype=np.float32)))


def reshape_tail(op: Builder, x: Value, axes: int, tail: Sequence[int | Value]) -> Value:
    """Give the last `axes` axes the shape `tail`, and keep those before them."""
    kept = [op.dims(x, 0, -axes)] if x.shape is None else [0] * (x.rank - axes)
    return op.Reshape(x, [*kept, *tail])


def keep_first(op: Builder, x: Value, count: int) -> Value:
    """Drop the padding at the end of the last axis."""
    return x if x.shape is not None and x.shape[-1] == count else op.Slice(x, [0], [count], axes=[-1])


def block_indices(op: Builder, length: int | Value, block_size: int) -> Value:
    """The block of each position on an axis."""
    return op.Div(op.Range(0, length, 1), block_size)


def round_activations(op: Builder, x: Value, width: int, block_size: int) -> Value:
    """Round float32 values as the int8 kernels do: each block of the last axis to 127 steps of its largest value."""
    blocks = ceil_div(width, block_size)
    if padding := -width % block_size:
        x = op.Concat(x, op.Expand(op.constant(0, np.float32), [op.dims(x, 0, -1), padding]), axis=-1)
    x = reshape_tail(op, x, 1, [blocks, block_size])
    top = op.Max(op.ReduceMax(abs(x), axes=[-1]), 1e-30)
    return keep_first(op, reshape_tail(op, op.Round(x * (127 / top)) * (top / 127), 2, [blocks * block_size]), width)


def unpack_zero_points(op: Builder, packed: Value, bits: int, rows: int, blocks: int) -> Value:
    """Zero points as float32 [rows, blocks]. Each row is padded to a whole byte."""
    padded = ceil_div(blocks * bits, 8) * 8 // bits
    return keep_first(op, op.Reshape(unpack(op, packed, bits), [rows, padded]), blocks)


def dequantize_blocks(
    op: Builder,
    packed: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: int,
    rows: int,
    width: int,
    block_size: int,
) -> Value:
    """Unsigned codes as a float32 matrix [rows, width], with a scale for each `block_size` values of a row.

    Zero points are floats, packed like the codes, or absent: then they are the middle of the range.
    """
    blocks = ceil_div(width, block_size)
    scales = op.Reshape(widen(scales), [rows, blocks])
    is_float = zero_points is not None and zero_points.dtype != np.uint8
    is_native = bits in _NATIVE and runs_natively(op, _NATIVE[bits][1])
    is_native = is_native and op.target_takes("DequantizeLinear", _NATIVE[bits][0])
    if is_native and not is_float and (bits == 8 or can_reinterpret(packed)):
        dtype = _NATIVE[bits][0]
        codes = op.Reshape(packed, [rows, width]) if bits == 8 else op.reinterpret(packed, dtype, [rows, width])
        if zero_points is None:
            offsets = op.Expand(op.constant(2 ** (bits - 1), np.uint8), [rows, blocks])
        elif bits == 8:
            offsets = op.Reshape(zero_points, [rows, blocks])
        else:
            offsets = unpack_zero_points(op, zero_points, bits, rows, blocks)
        return op.DequantizeLinear(codes, scales, offsets.to(dtype), axis=1, block_size=block_size)

    codes = unpack(op, packed, bits)
    if zero_points is None:
        return scale_blocks(op, codes - 2 ** (bits - 1), scales, None, rows=rows, width=width, block_size=block_size)
    offsets = widen(zero_points) if is_float else unpack_zero_points(op, zero_points, bits, rows, blocks)
    return scale_blocks(op, codes, scales, offsets, rows=rows, width=width, block_size=block_size)


def scale_blocks(
    op: Builder, values: Value, scales: Value, offsets: Value | None, *, rows: int, width: int, block_size: int
) -> Value:
    """(values - offsets) * scales as [rows, width], where all are float32 and of any shape with the right size."""
    blocks = ceil_div(width, block_size)
    if width % block_size:
        groups = block_indices(op, width, block_size)
        return scale_groups(op, op.Reshape(values, [rows, width]), scales, offsets, groups, rows)
    values = op.Reshape(values, [rows, blocks, block_size])
    if offsets is not None:
        values = values - op.Reshape(offsets, [rows, blocks, 1])
    return op.Reshape(values * op.Reshape(scales, [rows, blocks, 1]), [rows, width])


def scale_groups(op: Builder, values: Value, scales: Value, offsets: Value | None, groups: Value, rows: int) -> Value:
    """The same for a matrix whose column k belongs to block `groups[k]`."""
    if offsets is not None:
        values = values - op.Gather(op.Reshape(offsets, [rows, -1]), groups, axis=1)
    return values * op.Gather(op.Reshape(scales, [rows, -1]), groups, axis=1)
