"""Matrix products of float activations and 2-, 4- or 8-bit weights."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.packed_weights import (
    byte_table,
    ceil_div,
    decode,
    dequantize_blocks,
    keep_first,
    scale_blocks,
    scale_groups,
    unpack,
)
from converters.packs.microsoft.repacking import repacked_product
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints

# The two code books of bitsandbytes, by `quant_type`: FP4 (a sign bit over eight sizes), and NF4.
_FP4_SIZES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_BNB4_LEVELS = {
    0: [*_FP4_SIZES, *-_FP4_SIZES],
    1: [
        *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
}


@decomposition(
    source="MatMulNBits",
    domain=ANY_DOMAIN,
    declines="weights prepacked for CUDA; `g_idx` with packed zero points or other than 4 bits",
)
def matmul_nbits(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # It permits a runtime to round the activations, and does not demand it.
    weight_prepacked: int = 0,
) -> Value:
    """MatMul with block-quantized weights of 2, 4 or 8 bits."""
    if weight_prepacked:
        raise Decline("its weights are prepacked for one CUDA kernel; export the model with weight_prepacked=0")
    if bits not in (2, 4, 8):
        raise Decline(f"bits is {bits}, and onnxruntime defines only 2, 4 and 8")
    _check_block_size(block_size)
    if g_idx is not None and bits != 4:
        raise Decline(f"onnxruntime misreads or refuses {bits}-bit weights with g_idx; quantize without reordering")
    if g_idx is not None and zero_points is not None and zero_points.dtype == np.uint8:
        raise Decline("with g_idx, onnxruntime's CPU kernel ignores packed zero points; store them as floats")

    sizes = {"K": K, "N": N, "block_size": block_size, "bits": bits}
    if b.shape is not None and 0 in b.shape:  # An empty B stands for a matrix of zeros.
        y = op.Expand(op.constant(0, np.float32), [op.dims(a, 0, -1), N])
    elif (
        g_idx is None
        and (product := repacked_product(op, a, b, scales, zero_points, accuracy_level, **sizes)) is not None
    ):
        return (product if bias is None else product + bias.to(product.dtype)).to(a.dtype)
    else:
        y = widen(a) @ op.Transpose(_nbits_weights(op, b, scales, zero_points, g_idx, **sizes), perm=[1, 0])
    return (y if bias is None else y + widen(bias)).to(a.dtype)


def _nbits_weights(
    op: Builder,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    g_idx: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Value:
    """B as float32 [N, K]."""
    blocks = ceil_div(K, block_size)
    width = blocks * block_size
    if b.shape is None or not all(isinstance(size, int) for size in b.shape):
        # B may arrive empty, with or without its parameters.
        scales = _fill_up(op, widen(scales), N * blocks) * (op.Size(b) > 0).to(np.float32)
        b = _fill_up(op, b, N * width * bits // 8)
        if zero_points is not None and zero_points.dtype == np.uint8:
            zero_points = _fill_up(op, zero_points, N * ceil_div(blocks * bits, 8))
        elif zero_points is not None:
            zero_points = _fill_up(op, widen(zero_points), N * blocks)
        g_idx = None if g_idx is None else _fill_up(op, g_idx, K)
    if g_idx is None:
        padded = dequantize_blocks(op, b, scales, zero_points, bits=bits, rows=N, width=width, block_size=block_size)
        return keep_first(op, padded, K)
    codes = keep_first(op, op.Reshape(unpack(op, b, bits), [N, width]), K)
    codes, offsets = (codes - 8, None) if zero_points is None else (codes, widen(zero_points))
    return scale_groups(op, codes, widen(scales), offsets, keep_first(op, g_idx, K), N)


@decomposition(source="MatMulBnb4", domain=ANY_DOMAIN, declines="`transB=0`")
def matmul_bnb4(
    op: Builder,
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # Only says whether the kernel may keep its tables between runs.
) -> Value:
    """MatMul with the FP4 or NF4 weights of bitsandbytes."""
    if not transB:
        raise Decline("onnxruntime's CPU kernel ignores transB=0, the form for backward passes; export for inference")
    if quant_type not in _BNB4_LEVELS:
        raise Decline(f"quant_type is {quant_type}, and only 0 (FP4) and 1 (NF4) are defined")
    _check_block_size(block_size)
    # The high half of a byte comes first, and blocks run on across the ends of rows.
    table = byte_table(np.array(_BNB4_LEVELS[quant_type], np.float32))[:, ::-1]
    blocks = ceil_div(N * K, block_size)
    values = decode(op, _fill_up(op, b, blocks * block_size // 2), table)
    scales = _fill_up(op, widen(absmax), blocks)
    weights = scale_blocks(op, values, scales, None, rows=1, width=blocks * block_size, block_size=block_size)
    return (widen(a) @ op.Transpose(op.Reshape(keep_first(op, weights, N * K), [N, K]), perm=[1, 0])).to(a.dtype)


def _check_block_size(block_size: int) -> None:
    if block_size < 16 or block_size & (block_size - 1):
        raise Decline(f"block_size is {block_size}, and must be a power of two from 16 up")


def _fill_up(op: Builder, x: Value, count: int) -> Value:
    """Flatten `x`, and pad it with zeros or cut it to `count` elements."""
    if x.shape == (count,):
        return x
    flat = op.Reshape(x, [-1])
    return op.Reshape(op.Pad(flat, [0, count - flat.dim(0)]), [count])


@hints(source="MatMulNBits", domain=ANY_DOMAIN, full_precision={"accuracy_level": 0}).inputs
def _nbits_inputs(
    rng: np.random.Generator,
    a: Feed,
    b: Feed,
    scales: Feed,
    zero_points: Feed | None,
    g_idx: Feed | None,
    bias: Feed | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> None:
    blocks = ceil_div(K, block_size)
    _resize_last(a, K)
    b.resize(N, blocks, block_size * bits // 8)
    b.between(0, 255)
    _resize_rows(scales, N, blocks)
    scales.between(0.01, 0.1)
    if zero_points is not None:
        is_packed = zero_points.dtype == np.uint8
        _resize_rows(zero_points, N, ceil_div(blocks * bits, 8) if is_packed else blocks)
        zero_points.between(0, 255 if is_packed else 2**bits - 1)
    if g_idx is not None:
        g_idx.resize(K)
        g_idx.between(0, blocks - 1)
    if bias is not None:
        bias.resize(N)


@hints(source="MatMulBnb4", domain=ANY_DOMAIN).inputs
def _bnb4_inputs(rng: np.random.Generator, a: Feed, b: Feed, absmax: Feed, *, K: int, N: int, block_size: int) -> None:
    _resize_last(a, K)
    b.resize(ceil_div(N * K, 2))
    b.between(0, 255)
    absmax.resize(ceil_div(N * K, block_size))
    absmax.between(0.1, 1)


def _resize_last(feed: Feed, size: int) -> None:
    if feed.shape:
        feed.resize(*[None] * (len(feed.shape) - 1), size)


def _resize_rows(feed: Feed, rows: int, columns: int) -> None:
    """Older files store these tables flat."""
    feed.resize(*((rows * columns,) if feed.shape is not None and len(feed.shape) == 1 else (rows, columns)))
