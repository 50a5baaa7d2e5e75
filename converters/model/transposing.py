"""The transpose of a matrix of raw data in bounded memory, whatever its size and the width of its elements.

The bands of rows of a large one are transposed one by one into a scratch file. Each strip of the result is then a run
of bytes from every band, so that all is read twice and written twice, in long pieces.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from converters.model.spill import Spill
from converters.model.tensors import element_bits
from converters.model.weights import Weights

Bytes = NDArray[np.uint8]

_BAND_BYTES = 1 << 25
_STEP_BYTES = 1 << 21
_CACHED_ROWS = 32


def transposed_chunks(matrix: TensorProto, weights: Weights, columns: int, flips_top_bit: bool) -> Iterator[bytes]:
    """The raw data of `matrix[:, :columns].T`. With its top bit flipped, an unsigned code counts from its middle."""
    (rows, width), bits = matrix.dims, element_bits(matrix.data_type) or 0
    if not rows * columns:
        return
    reader, lines = _Reader(matrix, weights, columns, bits, flips_top_bit), _steps(columns, rows * bits, _STEP_BYTES)
    if len(bands := _steps(rows, width * bits, _BAND_BYTES)) == 1:
        whole = reader.band(0, rows)
        strips = (whole[first : first + count] for first, count in lines)
    else:
        scratch = Spill()
        places = [(scratch.add([reader.band(*each).ravel().data]).offset, _length(each[1], bits)) for each in bands]
        strips = (
            np.hstack([scratch.read(start + first * size, count * size).reshape(count, size) for start, size in places])
            for first, count in lines
        )
    for strip in strips:
        # In raw data, a line that ends within a byte is not padded.
        yield (_packed(_unpacked(strip, bits)[:, :rows].ravel(), bits) if rows * bits % 8 else strip).tobytes()


@dataclass(frozen=True)
class _Reader:
    matrix: TensorProto
    weights: Weights
    columns: int
    bits: int
    flips_top_bit: bool

    def band(self, first: int, count: int) -> Bytes:
        """Some rows transposed, each line padded to a whole byte."""
        bits, per_unit = self.bits, max(1, 8 // self.bits)
        turned = np.empty((self.columns, -(-count // per_unit)), f"u{max(1, bits // 8)}")
        for start, size in _steps(count, self.matrix.dims[1] * bits, _STEP_BYTES):
            rows = self._rows(first + start, size).view(turned.dtype)
            for place in range(per_unit):
                into = turned[place::per_unit, start // per_unit :]
                plane = (_regrouped(rows, place, bits) if bits < 8 else rows)[:, : len(into)]
                for at in range(0, len(plane), _CACHED_ROWS):
                    part = plane[at : at + _CACHED_ROWS]
                    into[:, at : at + len(part)] = part.T
        if self.flips_top_bit:
            turned ^= turned.dtype.type(sum(1 << (place + 1) * bits - 1 for place in range(per_unit)))
        return turned.view(np.uint8)

    def _rows(self, first: int, count: int) -> Bytes:
        width, bits = self.matrix.dims[1], self.bits
        data = self.weights.raw_part(self.matrix, first * width * bits // 8, _length(count * width, bits))
        if width * bits % 8:
            return _packed(_unpacked(data, bits)[: count * width].reshape(count, width), bits)
        return data.reshape(count, -1)


def _steps(lines: int, line_bits: int, most_bytes: int) -> list[tuple[int, int]]:
    """The first line of each step and their number. Eight lines always end on a byte."""
    step = 8 * max(1, most_bytes // line_bits)
    return [(first, min(step, lines - first)) for first in range(0, lines, step)]


def _length(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _regrouped(rows: Bytes, place: int, bits: int) -> Bytes:
    """The code at one place of each byte, with those of the next rows packed beside it."""
    return _packed(_code(rows, place, bits).T, bits).T


def _code(data: Bytes, place: int, bits: int) -> Any:
    """The first code of a byte lies in its low bits."""
    return data >> place * bits & (1 << bits) - 1


def _unpacked(data: Bytes, bits: int) -> Bytes:
    return np.stack([_code(data, place, bits) for place in range(8 // bits)], -1).reshape(*data.shape[:-1], -1)


def _packed(codes: Bytes, bits: int) -> Bytes:
    """Along the last axis, whose end is padded to a whole byte."""
    data = codes[..., :: 8 // bits].copy(order="K")
    for place in range(1, 8 // bits):
        part = codes[..., place :: 8 // bits]
        data[..., : part.shape[-1]] |= part * np.uint8(1 << place * bits)
    return data
