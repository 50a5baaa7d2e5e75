"""Mixtures of experts, with float or packed weights.

Every expert runs on every token, and a weight of zero drops those that the router did not choose. That costs more
arithmetic than the kernel does, but needs no loop and no shape that depends on the data.
"""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.packing import (
    byte_table,
    ceil_div,
    decode,
    dequantize_blocks,
    float_levels,
    scale_blocks,
    unpack,
    unpack_zero_points,
)
from converters.packs.steps import END, widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints

_GPU_FORMS = (
    "the sparse mixer, and what only CUDA runs: FC3, GEGLU, relu2, SwiGLU that is not interleaved or clips late"
)
_FP4_BLOCKS = {"fp4": 32, "nvfp4": 16}


@dataclass(frozen=True)
class _Experts:
    """The attributes that MoE and QMoE share."""

    k: int
    activation_type: str
    activation_alpha: float
    activation_beta: float
    swiglu_limit: float | None


def _experts(
    *fc3: Value | None,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    **others: Any,
) -> _Experts:
    if others:
        raise Decline(f"attribute {next(iter(others))!r} is not one that this pack knows")
    if use_sparse_mixer:
        raise Decline("onnxruntime's CPU kernel ignores use_sparse_mixer=1, so nothing says what the node should give")
    is_swiglu = activation_type == "swiglu"
    for is_present, form in (
        (any(each is not None for each in fc3), "a separate FC3"),
        (activation_type not in ("relu", "gelu", "silu", "identity", "swiglu"), f"activation {activation_type!r}"),
        (swiglu_fusion != is_swiglu, f"swiglu_fusion={swiglu_fusion} with activation {activation_type!r}"),
        (swiglu_limit_after_activation, "swiglu_limit_after_activation=1"),
    ):
        if is_present:
            raise Decline(f"onnxruntime has no CPU kernel for {form}; export the model for the CPU")
    return _Experts(k, activation_type, activation_alpha, activation_beta, swiglu_limit)


@decomposition(source="MoE", domain=ANY_DOMAIN, declines=_GPU_FORMS)
def moe(
    op: Builder,
    x: Value,
    router: Value,
    fc1: Value,
    fc1_bias: Value | None,
    fc2: Value,
    fc2_bias: Value | None = None,
    fc3: Value | None = None,
    fc3_bias: Value | None = None,
    *,
    normalize_routing_weights: int = 0,
    **attrs: Any,
) -> Value:
    """A mixture of two-layer experts, of which a router picks `k` for each token."""
    if attrs.get("activation_type") != "swiglu":
        attrs.pop("swiglu_fusion", None)
    experts = _experts(fc3, fc3_bias, **attrs)
    logits = widen(router)
    mix = _chosen(op, logits, op.Softmax(logits, axis=-1), experts.k, normalize_routing_weights, last_wins=True)
    # Older files state the shapes transposed, over the same bytes.
    fc1, fc2 = op.Reshape(widen(fc1), [0, -1, x.dim(-1)]), op.Reshape(widen(fc2), [0, x.dim(-1), -1])
    return _run(op, experts, x, mix, fc1, fc1_bias, fc2, fc2_bias)


@decomposition(
    source="QMoE",
    domain=ANY_DOMAIN,
    declines=f"{_GPU_FORMS}; FP8, mixed widths, CUDA's own weight layouts; weights of unknown size",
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
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,  # A minimum, which float32 always meets.
    **attrs: Any,
) -> Value:
    """MoE with weights of 2, 3, 4 or 8 bits, or in MXFP4 or NVFP4."""
    experts = _experts(fc3, fc3_scales, fc3_bias, fc3_zeros, **attrs)
    if {fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits} - {None, expert_weight_bits}:
        raise Decline("onnxruntime has no CPU kernel for projections of mixed widths; quantize them alike")
    if activation_scales:
        raise Decline("onnxruntime has no CPU kernel for activation scales; export the model for the CPU")
    storage = _Storage(quant_type, expert_weight_bits, _FP4_BLOCKS.get(quant_type, block_size), weights_prepacked)
    storage.check()
    w1 = storage.read(op, fc1, fc1_scales, fc1_zeros, fc1_global_scale)
    w2 = storage.read(op, fc2, fc2_scales, fc2_zeros, fc2_global_scale)

    # The attribute counts for router_weights in the ordinary kernel, which always normalizes its own softmax.
    # In the kernel for the layouts that CUDA shares, it counts for the softmax alone.
    logits = widen(router)
    if router_weights is None:
        weights, normalize = op.Softmax(logits, axis=-1), normalize_routing_weights or not storage.is_shared
    else:
        weights, normalize = widen(router_weights), normalize_routing_weights and not storage.is_shared
    mix = _chosen(op, logits, weights, experts.k, normalize, last_wins=not storage.is_shared)
    return _run(op, experts, x, mix, w1, fc1_bias, w2, fc2_bias)


def _chosen(op: Builder, logits: Value, weights: Value, k: int, normalize: int, last_wins: bool) -> Value:
    """`weights` at each token's `k` largest logits, and 0 elsewhere. `last_wins` settles ties, common in float16."""
    if last_wins:
        _, mirrored = op.TopK(op.Slice(logits, [-1], [-END], axes=[1], steps=[-1]), [k], axis=1)
        chosen = logits.dim(1) - 1 - mirrored
    else:
        _, chosen = op.TopK(logits, [k], axis=1)
    kept = op.GatherElements(weights, chosen, axis=1)
    if normalize:
        total = op.ReduceSum(kept, axes=[1])
        kept = op.Where(op.Equal(total, 0), 0, kept / total)
    return op.ScatterElements(op.Expand(op.constant(0, np.float32), op.Shape(logits)), chosen, kept, axis=1)


def _run(
    op: Builder, experts: _Experts, x: Value, mix: Value, w1: Value, b1: Value | None, w2: Value, b2: Value | None
) -> Value:
    # Tokens are columns, [experts, features, tokens], so that the large tensors need no transpose.
    def project(weights: Value, columns: Value, bias: Value | None) -> Value:
        return weights @ columns if bias is None else weights @ columns + op.Unsqueeze(widen(bias), axes=[-1])

    tokens = op.Transpose(op.Flatten(widen(x), axis=-1), perm=[1, 0])
    each = project(w2, _activate(op, experts, project(w1, tokens, b1)), b2)
    y = op.ReduceSum(each * op.Unsqueeze(op.Transpose(mix, perm=[1, 0]), axes=[1]), axes=[0], keepdims=0)
    return op.Reshape(op.Transpose(y, perm=[1, 0]), op.Shape(x)).to(x.dtype)


def _activate(op: Builder, experts: _Experts, h: Value) -> Value:
    match experts.activation_type:
        case "relu":
            return op.Relu(h)
        case "gelu":
            return op.Gelu(h, approximate="tanh")
        case "silu":
            return h * op.Sigmoid(h)
        case "identity":
            return h
    gate, up = (op.Slice(h, [start], [END], axes=[1], steps=[2]) for start in (0, 1))
    if (limit := experts.swiglu_limit) is not None and limit != math.inf:
        gate, up = op.Min(gate, limit), op.Clip(up, -limit, limit)
    return gate * op.Sigmoid(experts.activation_alpha * gate) * (up + experts.activation_beta)


@dataclass(frozen=True)
class _Storage:
    """How QMoE's weights are stored."""

    quant_type: str
    bits: int
    block_size: int
    prepacked: int

    @property
    def is_shared(self) -> bool:
        """Whether the layout is one that the CPU shares with CUDA. Those have a kernel of their own."""
        return self.bits == 3 or self.prepacked == 1

    def check(self) -> None:
        if self.quant_type == "int":
            is_known = (
                (self.bits, self.prepacked) in {(2, 1), (3, 0), (4, 1)} if self.is_shared else self.bits in (2, 4, 8)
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
        if (zeros is not None and self.is_shared) or (gain is not None and self.quant_type == "int"):
            raise Decline("onnxruntime's CPU kernel takes no zero points or global scales with weights of this layout")
        stated, (count, outputs, *per_row) = _static_shape(packed), _static_shape(scales)
        rows = count * outputs
        width = math.prod(stated) * 8 // self.bits // rows
        if stated[1] != outputs and self.bits < 8 and not self.is_shared:
            raise Decline("onnxruntime's CPU kernel misreads packed weights whose shape is [experts, inputs, outputs]")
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


def _fit_router(x: Feed, router: Feed, fc1: Feed) -> None:
    if x.shape and fc1.shape:
        router.resize(math.prod(x.shape[:-1]), fc1.shape[0])


hints(source="MoE", domain=ANY_DOMAIN).inputs(lambda rng, x, router, fc1: _fit_router(x, router, fc1))
_qmoe = hints(source="QMoE", domain=ANY_DOMAIN)


@_qmoe.inputs
def _qmoe_inputs(
    rng: np.random.Generator, x: Feed, router: Feed, *feeds: Feed | None, expert_weight_bits: int = 4
) -> None:
    for slot, feed in enumerate(feeds, start=2):
        if feed is None:
            continue
        if slot == 2:
            _fit_router(x, router, feed)
        if feed.dtype == np.uint8:
            feed.between(0, 255)
        elif slot in (3, 6):  # Block scales.
            feed.between(0.2 / 2**expert_weight_bits, 0.6 / 2**expert_weight_bits)
        elif slot == 14:  # Router weights, which pair with the logits.
            feed.between(0.1, 1)
            if router.shape:
                feed.resize(*router.shape)
        elif slot > 14:  # Global scales.
            feed.between(0.5, 1.5)


@_qmoe.tolerance
def _coarse_arithmetic(
    outputs: list[NDArray[Any]],
    *,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Tolerance | None:
    # Each of the two products is off by up to one rounding of its operands, relative to its largest value; and
    # SwiGLU, which multiplies two results of the first, doubles that. Four roundings bound the whole.
    if _Storage(quant_type, expert_weight_bits, block_size, weights_prepacked).is_shared:
        if outputs[0].dtype == np.float16:
            return Tolerance("onnxruntime rounds weights and activations to float16", rtol=4 * 2**-11)
        if outputs[0].dtype != np.float32 or quant_type in _FP4_BLOCKS:
            return Tolerance("onnxruntime rounds weights and activations to bfloat16", rtol=4 * 2**-8)
    elif block_size > 0 and (expert_weight_bits != 4 or accuracy_level == 4):
        return Tolerance("onnxruntime rounds the activations of both products to 8 bits", rtol=4 / 127)
    return None
