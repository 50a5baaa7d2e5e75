"""Fixed block-quantized weights in the form that runtimes recognize, and run without unpacking them.

That is a matrix [K, N] of signed codes, DequantizeLinear in blocks along axis 0, and MatMul.
"""

import math

import ml_dtypes
import numpy as np

from converters.packs.microsoft.packed_weights import ceil_div
from converters.packs.microsoft.quantizing import runs_natively
from converters.packs.steps import widen
from onnx_plugin import Builder, Value

# Bits -> the codes as they are stored, as they are written, and the opset from which DequantizeLinear takes those.
_CODES = {
    2: (ml_dtypes.uint2, ml_dtypes.int2, 25),
    4: (ml_dtypes.uint4, ml_dtypes.int4, 21),
    8: (np.uint8, np.int8, 21),
}
_INT8_LEVEL = 4
_LARGEST_BLOCK = 256  # onnxruntime 1.23 fuses larger ones too, into a kernel that gets them wrong
_SMALLEST_PART = 64  # Smaller parts of a block run more slowly, and their scales take much memory.


def repacked_product(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    accuracy_level: int,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Value | None:
    """`a` times the weights, or None where this form cannot say that, or the target or its opset does not have it."""
    (stored, written, since), blocks = _CODES[bits], ceil_div(K, block_size)
    zero_bytes = ceil_div(blocks * bits, 8)
    are_fixed = _holds(b, N * blocks * block_size * bits // 8) and _holds(scales, N * blocks)
    if zero_points is not None:
        are_fixed &= zero_points.dtype == np.uint8 and _holds(zero_points, N * zero_bytes)
    if not (are_fixed and b.dtype == np.uint8 and op.target_takes("DequantizeLinear", written, max(since, op.opset))):
        return None
    if bits == 2 and N % 4:  # onnxruntime's optimizer misreads 2-bit rows that end within a byte
        return None
    if not runs_natively(op, since):
        if op.opset < since:
            op.warn(
                f"below opset {since}, each run unpacks the {bits}-bit weights again. With --opset {since} they are "
                "written in a form that runtimes multiply as it is, which is many times faster for a few tokens"
            )
        return None

    if b.is_shared or scales.is_shared:
        op.warn("weights that another op reads too, as tied embeddings are, are stored once more for a fast product")
    if accuracy_level != _INT8_LEVEL:
        op.warn(
            "by default, onnxruntime rounds the activations of DequantizeLinear and MatMul to 8 bits, which the "
            "model's accuracy_level does not permit; the session option session.qdq_matmulnbits_accuracy_level=1 "
            "keeps them exact"
        )
    part = _part_size(K, block_size)
    width = ceil_div(K, part) * part
    codes = op.reinterpret(b, stored, [N, blocks * block_size]).transposed(width, signed=True)
    steps = op.reinterpret(scales, scales.dtype, [N, blocks]).transposed()
    if zero_points is not None:
        zero_points = op.reinterpret(zero_points, stored, [N, zero_bytes * 8 // bits]).transposed(blocks, signed=True)
    if part < block_size:
        sources = op.constant(np.arange(0, width, part) // block_size)
        steps = op.Gather(steps, sources)
        zero_points = None if zero_points is None else op.Gather(zero_points.to(np.int8), sources).to(written)
    if a.dtype == ml_dtypes.bfloat16:  # onnxruntime has neither op for it
        a, steps = widen(a), widen(steps)
    if padding := width - K:  # ONNX allows a last block that is not full, but OpenVINO refuses one
        # With `axes`, onnx's inference forgets the other sizes.
        a = op.Pad(a, [0, padding], axes=[-1]) if a.shape is None else op.Pad(a, [0] * (2 * a.rank - 1) + [padding])
    return a @ op.DequantizeLinear(codes, steps, zero_points, axis=0, block_size=part)


def _part_size(K: int, block_size: int) -> int:
    """The size of the blocks that are written. Parts of a block that divide K spare every run the padding."""
    largest = min(block_size, _LARGEST_BLOCK)
    return common if (common := math.gcd(K, largest)) >= _SMALLEST_PART else largest


def _holds(weight: Value, count: int) -> bool:
    """Whether it is a constant with so many elements, in whatever shape."""
    return weight.is_constant and math.prod(size for size in weight.shape or () if isinstance(size, int)) == count
