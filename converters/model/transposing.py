"""The transpose of a matrix of raw data, a few megabytes at a time, whatever its size and the width of its elements.

Bands of rows are transposed one by one into a scratch file. Each strip of the result is then a run of bytes from every
band, so that all is read twice and written twice, in large pieces.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from converters.model.spill import Spill
from converters.model.tensors import element_bits
from converters.model.weights import Weights

_STEP_BYTES = 1 << 23  # as arrays, in which a packed element takes a whole byte
_TILE = 256


def transposed_chunks(matrix: TensorProto, weights: Weights, columns: int, flips_top_bit: bool) -> Iterator[bytes]:
    """The raw data of `matrix[:, :columns].T`. With its top bit flipped, an unsigned code counts from its middle."""
    (rows, width), bits = matrix.dims, element_bits(matrix.data_type) or 0

    def band(first: int, count: int) -> NDArray[Any]:
        data = weights.raw_part(matrix, first * width * bits // 8, _length(count * width, bits))
        turned = _turned(_unpacked(data, bits)[: count * width].reshape(count, width)[:, :columns])
        return turned ^ turned.dtype.type(1 << bits - 1) if flips_top_bit else turned

    if not rows * columns:
        return
    if len(bands := list(_steps(rows, width, bits))) == 1:
        yield _packed(band(0, rows).ravel(), bits).tobytes()
        return
    scratch = Spill()
    stored = [(scratch.add([_packed(band(*each), bits).tobytes()]).offset, _length(each[1], bits)) for each in bands]
    for first, count in _steps(columns, rows, bits):
        parts = [scratch.read(offset + first * size, count * size).reshape(count, size) for offset, size in stored]
        strip = np.concatenate(parts, axis=1)
        if rows * bits % 8:  # the last band's lines end within a byte, and were padded
            strip = _packed(_unpacked(strip.ravel(), bits).reshape(count, -1)[:, :rows].ravel(), bits)
        yield strip.tobytes()


def _steps(lines: int, length: int, bits: int) -> Iterator[tuple[int, int]]:
    """The first line of each step and their number. Eight lines always end on a byte."""
    step = 8 * max(1, _STEP_BYTES // (length * max(bits, 8)))
    return ((first, min(step, lines - first)) for first in range(0, lines, step))


def _length(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _turned(matrix: NDArray[Any]) -> NDArray[Any]:
    """A few rows at a time stay in the cache, which is several times as fast."""
    turned = np.empty(matrix.shape[::-1], matrix.dtype)
    for first in range(0, len(matrix), _TILE):
        turned[:, first : first + _TILE] = matrix[first : first + _TILE].T
    return turned


def _unpacked(data: NDArray[np.uint8], bits: int) -> NDArray[Any]:
    """One unsigned integer for each element. The first lies in the low bits of its byte."""
    if bits >= 8:
        return data.view(f"u{bits // 8}")
    codes = np.empty((len(data), 8 // bits), np.uint8)
    for place in range(8 // bits):
        codes[:, place] = data >> place * bits & (1 << bits) - 1
    return codes.ravel()


def _packed(codes: NDArray[Any], bits: int) -> NDArray[Any]:
    """Along the last axis, whose end is padded to a whole byte."""
    if bits >= 8:
        return codes
    data = codes[..., :: 8 // bits].copy()
    for place in range(1, 8 // bits):
        part = codes[..., place :: 8 // bits]
        data[..., : part.shape[-1]] |= part * np.uint8(1 << place * bits)
    return data
