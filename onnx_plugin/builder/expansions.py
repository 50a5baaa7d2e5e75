"""Standard ops written in older ones, for the opsets that do not have them yet.

The common ones are written here, since they then come out lean and accumulate in float32. Any other op for which
ONNX defines a function body is expanded from that body.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, FunctionProto, helper

from custom_op.errors import BindingError
from onnx_plugin.builder import standard
from onnx_plugin.builder.facts import bits_of, is_float, type_to_proto
from onnx_plugin.builder.schemas import LOWEST_OPSET, fit, newest_op, versions
from onnx_plugin.builder.values import Value
from onnx_plugin.declining import NeedsOpset, UnknownType

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder


def expand(
    op: "Builder", op_type: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> list[Value]:
    since = versions(op_type)[0].since_version
    bound = newest_op(op_type).bind_attrs(attrs)
    try:
        if op_type not in _WRITTEN:
            return _from_function_body(op, op_type, inputs, attrs, count)
        results = _WRITTEN[op_type](op, *inputs, **bound)
    except UnknownType:
        raise NeedsOpset(since, f"{op_type} on a value of unknown type") from None
    return [results] if isinstance(results, Value) else list(results[:count])


def lowest_opset(op_type: str) -> int:
    """The lowest opset at which the builder can write the op in some form."""
    first: Any = next(iter(versions(op_type)), None)
    if first is None or op_type in _WRITTEN or first.has_function or first.has_context_dependent_function:
        return LOWEST_OPSET
    return max(LOWEST_OPSET, first.since_version)


def widen(x: Value) -> Value:
    """A float of 16 bits or fewer as float32, in which sums keep their digits."""
    if x.dtype is None:
        raise x._unknown("dtype")
    return x.to(np.float32) if is_float(x.dtype) and bits_of(x.dtype) < 32 else x


def _axes_from(x: Value, axis: int) -> list[int]:
    x.dim(axis)
    return list(range(axis if axis < 0 else axis - x.rank, 0))


def _cast_like(op: "Builder", x: Value, like: Value, **attrs: Any) -> Value:
    return x.to(like.dtype) if attrs.get("saturate", 1) else op.Cast(x, to=like.dtype, **attrs)


def _gelu(op: "Builder", x: Value, *, approximate: str) -> Value:
    wide = widen(x)
    if approximate == "none":
        curve = op.Erf(wide / math.sqrt(2))
    elif approximate == "tanh":
        curve = op.Tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        raise BindingError(f"attribute 'approximate' of Gelu is 'none' or 'tanh', not {approximate!r}")
    return (wide * (curve + 1) * 0.5).to(x.dtype)


def _layer_normalization(
    op: "Builder", x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, ...]:
    wide, axes = widen(x), _axes_from(x, axis)
    mean = op.ReduceMean(wide, axes=axes)
    centred = wide - mean
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes=axes) + epsilon)
    y = centred / deviation * widen(scale)
    y = y if bias is None else y + widen(bias)
    return y.to(x.dtype), mean.to(stash_type), op.Reciprocal(deviation).to(stash_type)


def _rms_normalization(op: "Builder", x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    wide, gain = widen(x), widen(scale)
    normalized = wide / op.Sqrt(op.ReduceMean(wide * wide, axes=_axes_from(x, axis)) + epsilon)
    return (normalized.to(gain.dtype) * gain).to(scale.dtype)


def _group_normalization(
    op: "Builder", x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int
) -> Value:
    groups = op.Reshape(widen(x), [0, num_groups, -1])
    centred = groups - op.ReduceMean(groups, axes=[-1])
    normalized = centred / op.Sqrt(op.ReduceMean(centred * centred, axes=[-1]) + epsilon)
    channels = op.Reshape(normalized, [0, x.dim(1), -1])
    y = channels * op.Unsqueeze(widen(scale), [1]) + op.Unsqueeze(widen(bias), [1])
    return op.Reshape(y, op.dims(x)).to(x.dtype)


def _rotary_embedding(
    op: "Builder",
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    if x.rank == 3 and num_heads <= 0:
        raise BindingError("RotaryEmbedding needs 'num_heads' for an input of rank 3")
    heads = widen(x) if x.rank == 4 else op.Reshape(widen(x), [0, 0, num_heads, x.dim(2) // num_heads])
    if positions is not None:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    cos, sin = (op.Unsqueeze(widen(table), [1 if x.rank == 4 else 2]) for table in (cos, sin))
    size = rotary_embedding_dim or heads.dim(3)
    if interleaved:
        a, b = (op.Slice(heads, [start], [size], [3], [2]) for start in (0, 1))
        pairs = op.Concat(op.Unsqueeze(a * cos - b * sin, [4]), op.Unsqueeze(a * sin + b * cos, [4]), axis=4)
        parts = [op.Reshape(pairs, [0, 0, 0, size])]
    else:
        a, b = op.Slice(heads, [0], [size // 2], [3]), op.Slice(heads, [size // 2], [size], [3])
        parts = [a * cos - b * sin, a * sin + b * cos]
    if rotary_embedding_dim and rotary_embedding_dim != (heads.shape or ())[3]:
        parts.append(op.Slice(heads, [size], [heads.dim(3)], [3]))
    y = op.Concat(*parts, axis=3) if len(parts) > 1 else parts[0]
    return (y if x.rank == 4 else op.Reshape(y, op.dims(x))).to(x.dtype)


def _trilu(op: "Builder", x: Value, k: Value | None = None, *, upper: int) -> Value:
    if x.dtype is not None and x.dtype not in (np.float16, np.float32, np.float64, np.int32, np.int64):
        op._require(14, f"Trilu on {x.dtype}")  # onnxruntime has no Where for the others
    rows, columns = op.Range(0, x.dim(-2), 1), op.Range(0, x.dim(-1), 1)
    diagonal = columns - op.Unsqueeze(rows, [1])
    offset = 0 if k is None else k
    return op.Where(diagonal >= offset if upper else diagonal <= offset, x, 0)


_WRITTEN: dict[str, Callable[..., Value | tuple[Value, ...]]] = {
    "CastLike": _cast_like,
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "RotaryEmbedding": _rotary_embedding,
    "Trilu": _trilu,
}


def _from_function_body(
    op: "Builder", op_type: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> list[Value]:
    schema: Any  # onnx's stubs lack the function bodies
    schema, _, attributes = fit(op_type, op.opset, [each if each is None else each._facts for each in inputs], attrs)
    present = [each for each in inputs if each is not None]
    body = None
    if schema.has_context_dependent_function and all(each._facts.is_typed for each in present):
        node = helper.make_node(op_type, ["" if each is None else "x" for each in inputs], ["y"] * count)
        node.attribute.extend(attributes)
        types = [b"" if each is None else type_to_proto(each._facts.type).SerializeToString() for each in inputs]
        body = FunctionProto.FromString(schema.get_context_dependent_function(node.SerializeToString(), types))
    elif schema.has_function:
        body = schema.function_body
    if body is None or not body.node or any(each.HasField("g") for step in body.node for each in step.attribute):
        raise NeedsOpset(schema.since_version, op_type)
    bound = newest_op(op_type).bind_attrs(attrs)
    values = dict(zip(body.input, inputs, strict=False))
    for step in body.node:
        given = {each.name: _body_attribute(each, bound) for each in step.attribute}
        results = standard.emit(op, step.op_type, [values.get(name) for name in step.input], given, len(step.output))
        values.update((name, value) for name, value in zip(step.output, results, strict=True) if name)
    return [value for name in body.output[:count] if (value := values.get(name)) is not None]


def _body_attribute(attribute: AttributeProto, bound: Mapping[str, Any]) -> Any:
    return bound.get(attribute.ref_attr_name) if attribute.ref_attr_name else helper.get_attribute_value(attribute)
