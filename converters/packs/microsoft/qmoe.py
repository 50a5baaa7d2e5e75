"""Mixtures of experts whose weights are packed."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.moe import GPU_FORMS, choose, fit_router, read_experts, run_experts
from converters.packs.microsoft.packed_weights import (
    byte_table,
    ceil_div,
    decode,
    dequantize_blocks,
    float_levels,
    scale_blocks,
    unpack,
    unpack_zero_points,
)
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints

_FP4_BLOCKS = {"fp4": 32, "nvfp4": 16}


@decomposition(
    source="QMoE",
    domain=ANY_DOMAIN,
    declines=f"{GPU_FORMS}; FP8, mixed widths, CUDA's own weight layouts; weights of unknown size; float16 forms on "
    "which the CPU and CUDA kernels disagree; 4-bit rows with zero points for only one projection",
)
def qmoe(
    op: Builder,
    x: Value,
    router: Value,
    fc1: Value,
    fc1_scales: Value | None,
    fc1_bias: Value | None,
    fc2: Value,
    fc2_scales: Value | None = None,
    fc2_bias: Value | None = None,
    fc3: Value | None = None,
    fc3_scales: Value | None = None,
    fc3_bias: Value | None = None,
    fc1_zeros: Value | None = None,
    fc2_zeros: Value | None = None,
    fc3_zeros: Value | None = None,
    router_weights: Value | None = None,
    fc1_global_scale: Value | None = None,
    fc2_global_scale: Value | None = None,
    *activation_scales: Value | None,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,  # It permits a runtime to round the activations, and does not demand it.
    **attrs: Any,
) -> Value:
    """MoE with weights of 2, 3, 4 or 8 bits, or in MXFP4 or NVFP4."""
    experts = read_experts(fc3, fc3_scales, fc3_bias, fc3_zeros, **attrs)
    if {fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits} - {None, expert_weight_bits}:
        raise Decline("onnxruntime has no CPU kernel for projections of mixed widths; quantize them alike")
    if activation_scales:
        raise Decline("onnxruntime has no CPU kernel for activation scales; export the model for the CPU")
    storage = _Storage(quant_type, expert_weight_bits, _FP4_BLOCKS.get(quant_type, block_size), weights_prepacked)
    storage.check()
    w1 = storage.read(op, fc1, fc1_scales, fc1_zeros, fc1_global_scale)
    w2 = storage.read(op, fc2, fc2_scales, fc2_zeros, fc2_global_scale)
    is_in_whole_blocks = block_size > 0 and not any(_static_shape(each)[2] % block_size for each in (w1, w2))
    if storage.bits == 4 and (fc1_zeros is None) != (fc2_zeros is None) and not is_in_whole_blocks:
        raise Decline(
            "with zero points for only one projection, onnxruntime's CPU kernel is some percent off its own formula; "
            "give the other one zero points of 8"
        )
    if weights_prepacked == -1 and x.dtype != np.float32:
        _check_unstated_layout(op, x, w1, w2)

    # normalize_routing_weights counts for router_weights in the ordinary kernel.
    # In the kernel for the layouts that CUDA shares, it counts for the softmax alone.
    logits = widen(router)
    if router_weights is None:
        weights, normalize = op.Softmax(logits, axis=-1), experts.normalize
        if not (normalize or storage.is_cuda_layout or experts.k == w1.dim(0)):
            normalize = _normalizes_unasked(op, x)
    else:
        weights, normalize = widen(router_weights), experts.normalize and not storage.is_cuda_layout
    mix = choose(op, logits, weights, experts.k, normalize, last_wins=not storage.is_cuda_layout)
    parts = (fc1, fc1_scales, fc1_zeros, fc2, fc2_scales, fc2_zeros)
    is_fixed = all(each is None or each.is_constant for each in parts)
    # For 8-bit blocks the only kernel rounds the activations, at every accuracy_level.
    is_int8 = storage.bits == 8 and is_fixed and block_size <= 256 and not storage.is_cuda_layout
    return run_experts(op, experts, x, mix, w1, fc1_bias, w2, fc2_bias, int8_block=block_size if is_int8 else 0)


def _check_unstated_layout(op: Builder, x: Value, w1: Value, w2: Value) -> None:
    """Without weights_prepacked each device assumes its own order of bytes, and both run 16-bit floats."""
    doubt = "without weights_prepacked, the CPU kernel reads the weights row by row and the CUDA kernel in tiles"
    way_out = "Set weights_prepacked to 0 if the model was made for the CPU, and to 1 if for CUDA"
    if x.dtype == ml_dtypes.bfloat16:
        raise Decline(f"{doubt}, and only CUDA runs this form in bfloat16. {way_out}")
    if all(weights.dim(1) == weights.dim(2) for weights in (w1, w2)):
        raise Decline(f"{doubt}; square weights do not even show which axis is the input. {way_out}")
    op.warn(f"{doubt}. The conversion follows the CPU, and is wrong for a CUDA model. {way_out}")


def _normalizes_unasked(op: Builder, x: Value) -> bool:
    """The ordinary CPU kernel normalizes the softmax whatever the node says. It has no bfloat16, CUDA no float32."""
    if x.dtype == ml_dtypes.bfloat16:
        return False
    doubt = "onnxruntime's CPU kernel normalizes the routing weights although normalize_routing_weights is not 1"
    if x.dtype != np.float32:
        raise Decline(f"{doubt}, and its CUDA kernel does not. If the model was made for the CPU, set it to 1")
    op.warn(f"{doubt}. So does the conversion, since only the CPU runs QMoE in float32")
    return True


@dataclass(frozen=True)
class _Storage:
    """How QMoE's weights are stored."""

    quant_type: str
    bits: int
    block_size: int
    prepacked: int

    @property
    def is_cuda_layout(self) -> bool:
        """Whether the layout is one that the CPU shares with CUDA. Those have a kernel of their own."""
        return self.bits == 3 or self.prepacked == 1

    def check(self) -> None:
        if self.quant_type == "int":
            is_known = (
                (self.bits, self.prepacked) in {(2, 1), (3, 0), (4, 1)}
                if self.is_cuda_layout
                else self.bits in (2, 4, 8)
            )
        else:
            is_known = self.quant_type in _FP4_BLOCKS and (self.bits, self.prepacked) == (4, 1)
        if not is_known:
            raise Decline(
                f"onnxruntime's CPU kernel does not read {self.bits}-bit {self.quant_type!r} weights with "
                f"weights_prepacked={self.prepacked}; export the model for the CPU"
            )

    def read(self, op: Builder, packed: Value, scales: Value | None, zeros: Value | None, gain: Value | None) -> Value:
        """One projection as float32 [experts, outputs, inputs]."""
        if scales is None:
            raise Decline("a projection has no scales")
        if (zeros is not None and self.is_cuda_layout) or (gain is not None and self.quant_type == "int"):
            raise Decline("onnxruntime's CPU kernel takes no zero points or global scales with weights of this layout")
        stated, (count, outputs, *per_row) = _static_shape(packed), _static_shape(scales)
        rows = count * outputs
        width = math.prod(stated) * 8 // self.bits // rows
        if stated[1] != outputs and not self.is_cuda_layout:
            raise Decline(
                "its weights have CUDA's shape [experts, inputs, outputs], which onnxruntime's CPU kernel misreads; "
                "export the model for the CPU"
            )
        block_size = self.block_size if per_row and self.block_size > 0 else width
        if per_row not in ([], [ceil_div(width, block_size)]):
            raise Decline(f"block_size {self.block_size} does not fit {per_row[0]} scales for {width} weights")
        sizes = {"rows": rows, "width": width, "block_size": block_size}

        if self.quant_type in _FP4_BLOCKS:
            values = decode(op, packed, byte_table(float_levels(ml_dtypes.float4_e2m1fn, 4)))
            scales = _float8_scales(op, scales)
            if gain is not None:
                scales = scales * op.Reshape(gain, [-1, 1, 1])
            weights = scale_blocks(op, values, scales, None, **sizes)
        elif self.prepacked == 1:
            # The SM80 layout interleaves a few rows in tiles of 64 columns, and shuffles the columns of a tile.
            group = 16 // self.bits
            tiles = op.Reshape(unpack(op, packed, self.bits), [-1, width // 64, group, 8 // group, 8, group])
            values = op.Transpose(tiles, perm=[0, 2, 1, 3, 5, 4]) - 2 ** (self.bits - 1)
            weights = scale_blocks(op, values, widen(scales), None, **sizes)
        else:
            if zeros is not None and not per_row:
                # With one block to a row, they are packed across the rows of an expert.
                zeros = unpack_zero_points(op, zeros, self.bits, count, outputs)
            weights = dequantize_blocks(op, packed, scales, zeros, bits=self.bits, **sizes)
        return op.Reshape(weights, [count, outputs, width])


def _static_shape(x: Value) -> list[int]:
    sizes = [size for size in x.shape or () if isinstance(size, int)]
    if len(sizes) != x.rank or len(sizes) < 2:
        raise Decline("the shapes of its weights and scales must be known, with an axis for experts and one for rows")
    return sizes


def _float8_scales(op: Builder, scales: Value) -> Value:
    if scales.is_constant:
        return decode(op, op.reinterpret(scales, np.uint8, _static_shape(scales)), float_levels(scales.dtype, 8))
    op.require_opset(24 if scales.dtype == ml_dtypes.float8_e8m0fnu else 19)
    return scales.to(np.float32)


_qmoe = hints(source="QMoE", domain=ANY_DOMAIN, full_precision={"accuracy_level": 0})


@_qmoe.inputs
def _qmoe_inputs(
    rng: np.random.Generator,
    x: Feed,
    router: Feed,
    fc1: Feed,
    fc1_scales: Feed | None,
    fc1_bias: Feed | None,
    fc2: Feed,
    fc2_scales: Feed | None,
    fc2_bias: Feed | None,
    fc3: Feed | None,
    fc3_scales: Feed | None,
    fc3_bias: Feed | None,
    fc1_zeros: Feed | None,
    fc2_zeros: Feed | None,
    fc3_zeros: Feed | None,
    router_weights: Feed | None,
    *global_scales: Feed | None,
    expert_weight_bits: int = 4,
) -> None:
    fit_router(x, router, fc1)
    for codes in filter(None, (fc1, fc2, fc1_zeros, fc2_zeros)):
        codes.between(0, 255)
    for scales in filter(None, (fc1_scales, fc2_scales)):
        scales.between(0.2 / 2**expert_weight_bits, 0.6 / 2**expert_weight_bits)
    for gain in filter(None, global_scales):
        gain.between(0.5, 1.5)
    if router_weights is not None:
        router_weights.between(0.1, 1)
        if router.shape:
            router_weights.resize(*router.shape)


@_qmoe.tolerance
def _coarse_arithmetic(
    outputs: list[NDArray[Any]],
    *,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    block_size: int = 0,
    weights_prepacked: int = -1,
) -> Tolerance | None:
    # Each of the two products is off by up to one rounding of its operands, relative to its largest value; and
    # SwiGLU, which multiplies two results of the first, doubles that. Four roundings bound the whole.
    if _Storage(quant_type, expert_weight_bits, block_size, weights_prepacked).is_cuda_layout:
        if outputs[0].dtype == np.float16:
            return Tolerance("onnxruntime rounds weights and activations to float16", rtol=4 * 2**-11)
        if outputs[0].dtype != np.float32 or quant_type in _FP4_BLOCKS:
            return Tolerance("onnxruntime rounds weights and activations to bfloat16", rtol=4 * 2**-8)
    elif block_size > 0 and expert_weight_bits != 4:
        return Tolerance("each CPU rounds the activations of both products to 8 bits in its own way", rtol=4 / 127)
    return None
