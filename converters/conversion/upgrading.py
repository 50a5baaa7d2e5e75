"""Rewrites the standard nodes whose form or meaning changes between the model's opset and the output's.

onnx's own version converter works on whole models: it stops at vendor ops in the default domain, deletes local
functions and refuses sparse initializers. Here a node that stays the same is not touched, and one that does not is
emitted again through the builder. Where the specification leaves room, the meaning is what onnxruntime computes.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto
from onnx.defs import OpSchema

from converters.model import find_schema
from onnx_plugin import Builder, Decline, Value
from onnx_plugin.builder import standard

OLDEST_RAISED = 7


@dataclass
class OldNode:
    op_type: str
    inputs: list[Any]
    attrs: dict[str, Any]
    outputs: int
    version: int


Upgrade = Callable[[Builder, OldNode], Sequence[Value]]


def _again(op: Builder, node: OldNode) -> Sequence[Value]:
    """The builder moves an attribute into the input of the same name, and renames GridSample's modes."""
    return standard.emit(op, node.op_type, node.inputs, node.attrs, node.outputs)


def _like(op: Builder, number: float, x: Value) -> Value:
    with np.errstate(over="ignore"):  # a bound beyond float16's range is no bound
        return op.CastLike(number, x) if x.dtype is None else op.constant(np.array(number).astype(x.dtype))


def _batch_normalization(op: Builder, node: OldNode) -> Sequence[Value]:
    if any(op.used_outputs[1:]):
        raise Decline("its training outputs have changed")
    if node.attrs.pop("spatial", 1):
        return [op.BatchNormalization(*node.inputs, **node.attrs)]
    x, scale, bias, mean, variance = node.inputs
    return [(x - mean) / op.Sqrt(variance + node.attrs.get("epsilon", 1e-5)) * scale + bias]


def _clip(op: Builder, node: OldNode) -> Sequence[Value]:
    x = node.inputs[0]
    low, high = (_like(op, node.attrs[name], x) if name in node.attrs else None for name in ("min", "max"))
    return [op.Clip(x, low, high)]


def _dft(op: Builder, node: OldNode) -> Sequence[Value]:
    node.attrs.setdefault("axis", 1)
    return _again(op, node)


def _dropout(op: Builder, node: OldNode) -> Sequence[Value]:
    if any(op.used_outputs[1:]):
        raise Decline("its mask output has changed")
    return [op.Dropout(node.inputs[0])]


def _group_normalization(op: Builder, node: OldNode) -> Sequence[Value]:
    x, *per_group = node.inputs
    groups = node.attrs["num_groups"]
    spread = (op.Expand(op.Unsqueeze(each, [1]), [groups, x.dim(1) // groups]) for each in per_group)
    return [op.GroupNormalization(x, *(op.Reshape(each, [-1]) for each in spread), **node.attrs)]


def _pad(op: Builder, node: OldNode) -> Sequence[Value]:
    value = node.attrs.pop("value", 0.0)
    return [op.Pad(node.inputs[0], constant_value=_like(op, value, node.inputs[0]) if value else None, **node.attrs)]


def _resize(op: Builder, node: OldNode) -> Sequence[Value]:
    if node.version >= 11:
        if node.attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
            raise Decline("later versions lack the mode 'tf_half_pixel_for_nn'")
        inputs = [None if each is not None and each.shape == (0,) else each for each in node.inputs]
        return [op.Resize(*inputs, **node.attrs)]
    x, scales = node.inputs[0], node.inputs[1] if len(node.inputs) > 1 else op.constant(node.attrs["scales"])

    def resize(x: Value, **how: Any) -> Value:
        resized: Value = op.Resize(x, coordinate_transformation_mode="asymmetric", **how)
        return resized

    if node.attrs.get("mode", "nearest") != "nearest":
        return [resize(x, scales=scales, mode="linear")]
    if node.op_type == "Upsample" or (scales.constant is not None and (scales.constant >= 1).all()):
        return [resize(x, scales=scales, nearest_mode="floor")]
    # The old version rounds down along an axis that grows, and up along one that shrinks.
    shrunk = resize(x, scales=op.Min(scales, 1), nearest_mode="ceil")
    return [resize(shrunk, scales=op.Max(scales, 1), nearest_mode="floor")]


def _roi_align(op: Builder, node: OldNode) -> Sequence[Value]:
    return [op.RoiAlign(*node.inputs, coordinate_transformation_mode="output_half_pixel", **node.attrs)]


def _scan(op: Builder, node: OldNode) -> Sequence[Value]:
    raise Decline("later versions have no batch axis")


def _scatter(op: Builder, node: OldNode) -> Sequence[Value]:
    return [op.ScatterElements(*node.inputs, **node.attrs)]


def _softmax(op: Builder, node: OldNode) -> Sequence[Value]:
    """The old versions work on all axes from `axis` on, as one."""
    x, axis = node.inputs[0], node.attrs.get("axis", 1)
    apply = getattr(op, node.op_type)
    if axis == -1 or (x.shape is not None and axis == len(x.shape) - 1):
        return [apply(x, axis=-1)]
    if x.shape is not None and 0 in x.shape:
        return [x]
    # Opset 13 has no `allowzero`, so there a dynamic size that turns out to be 0 fails when the model runs.
    return [op.Reshape(apply(op.Flatten(x, axis=axis), axis=-1), op.dims(x), allowzero=op.opset >= 14)]


def _too_old(op: Builder, node: OldNode) -> Sequence[Value]:
    raise Decline(f"its form from before opset {OLDEST_RAISED} is not supported")


def _unknown_change(op: Builder, node: OldNode) -> Sequence[Value]:
    raise Decline("the op was removed, or lost an attribute that the node has")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opsets at which each op changed or is deprecated. Every other new version only accepts more than the one before.
_CHANGES: dict[str, tuple[Sequence[int], Upgrade]] = {
    "BatchNormalization": ((9, 14), _batch_normalization),
    "Clip": ((11,), _clip),
    "DFT": ((20,), _dft),
    "Dropout": ((12,), _dropout),
    "GridSample": ((20,), _again),
    "GroupNormalization": ((19, 20, 21), _group_normalization),
    "Pad": ((11,), _pad),
    "ReduceSum": ((13,), _again),
    "Resize": ((13,), _resize),
    "RoiAlign": ((16,), _roi_align),
    "Scan": ((9,), _scan),
    "Scatter": ((13,), _scatter),
    "Slice": ((10,), _again),
    "Split": ((13, 18), _again),
    "Squeeze": ((13,), _again),
    "TopK": ((10,), _again),
    "Unsqueeze": ((13,), _again),
    "Upsample": ((9, 10, 13), _resize),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), ((13,), _softmax)),
    **{f"Reduce{name}": ((18,), _again) for name in _REDUCTIONS},
}


def upgrade_for(node: NodeProto, schema: OpSchema, source: int, target: int) -> Upgrade | None:
    """How to rewrite a node for the target opset; None if it means the same there as it stands."""
    upgrade, lost = _changes(schema, source, target)
    if upgrade is _batch_normalization and source >= 9 and len(node.output) == 1:
        return None
    if upgrade is None and lost and not lost.isdisjoint(each.name for each in node.attribute):
        return _unknown_change
    return upgrade


@functools.cache
def _changes(schema: OpSchema, source: int, target: int) -> tuple[Upgrade | None, frozenset[str]]:
    if schema.domain or source >= target:
        return None, frozenset()
    oldest, new = find_schema(schema.name, max(source, OLDEST_RAISED)), find_schema(schema.name, target)
    if oldest is None or oldest.since_version != schema.since_version:
        return _too_old, frozenset()
    opsets, upgrade = _CHANGES.get(schema.name, ((), _unknown_change))
    if any(source < opset <= target for opset in opsets) or new is None or (new.deprecated and not schema.deprecated):
        return upgrade, frozenset()
    return None, frozenset(schema.attributes) - frozenset(new.attributes)
