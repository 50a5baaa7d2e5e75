"""Correct plugins and custom ops, as an author would write them. The tests plant bugs in copies of this file."""

import numpy as np

from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import Decline, decomposition, hints, onnx_plugin, reference


@decomposition(source="AddNorm", domain="acme", opsets=[1])
def add_norm(op, x, skip, gamma, beta=None, *, epsilon=1e-5):
    total = x + skip
    return op.LayerNormalization(total, gamma, beta, axis=-1, epsilon=epsilon), total


@reference(source="AddNorm", domain="acme")
def add_norm_reference(x, skip, gamma, beta=None, *, epsilon=1e-5):
    total = x + skip
    centred = total - total.mean(-1, keepdims=True)
    y = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + epsilon) * gamma
    return y if beta is None else y + beta, total


leak = onnx_plugin(source="Leak", domain="acme", opsets=[1, 2], target="LeakyRelu")


@leak.parse_node
def parse_leak(node, target):
    target.set_attr("alpha", node.attrs.get("slope", 0.2))


@reference(source="Leak", domain="acme")
def leak_reference(x, *, slope=0.2):
    return np.where(x > 0, x, x * slope)


@decomposition(source="Dense", domain="acme")
def dense(op, x, w, b=None, *, activation):
    y = x @ op.Transpose(w, perm=[1, 0])
    y = y if b is None else y + b
    if activation == "relu6":
        return op.Clip(y, 0, 6)
    if activation == "none":
        return y
    raise Decline(f"the activation {activation} is not known")


@reference(source="Dense", domain="acme")
def dense_reference(x, w, b=None, *, activation):
    y = x @ w.T + (0 if b is None else b)
    return {"relu6": np.clip(y, 0, 6), "none": y, "sign": np.sign(y)}[activation]


@decomposition(source="Shuffle", domain="acme")
def shuffle(op, x, *, groups: int):
    if x.rank != 4:
        raise Decline("it takes images")
    split = op.Reshape(x, [x.dim(0), groups, -1, x.dim(2), x.dim(3)])
    return op.Reshape(op.Transpose(split, perm=[0, 2, 1, 3, 4]), op.Shape(x))


@reference(source="Shuffle", domain="acme")
def shuffle_reference(x, *, groups: int):
    n, c, h, w = x.shape
    return x.reshape(n, groups, c // groups, h, w).swapaxes(1, 2).reshape(x.shape)


@decomposition(source="Lookup", domain="acme")
def lookup(op, table, which):
    return op.Sqrt(op.Gather(table, which, axis=0))


@reference(source="Lookup", domain="acme")
def lookup_reference(table, which):
    return np.sqrt(np.take(table, which.astype(np.int64, casting="equiv"), axis=0))


@decomposition(source="Corners", domain="acme")
def corners(op, boxes):
    centre, size, _ = op.Split(boxes, [2, 2, 13], axis=-1, outputs=3)
    return op.Concat(centre - size / 2, centre + size / 2, axis=-1)


@reference(source="Corners", domain="acme")
def corners_reference(boxes):
    assert boxes.shape[-1] == 17
    return np.concatenate([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1)


@hints(source="Corners", domain="acme").inputs
def corners_inputs(rng, boxes):
    boxes.resize(None, None, 17)


@decomposition(source="Blend", domain="acme")
def blend(op, *volumes, **attrs):
    if volumes[0].rank != 5:
        raise Decline("it takes volumes")
    return op.Sum(*volumes) * attrs.get("gain", 1.0)


@reference(source="Blend", domain="acme")
def blend_reference(*volumes, **attrs):
    return sum(volumes) * attrs.get("gain", 1.0)


@decomposition(source="QuickGelu", domain="com.microsoft")
def quick_gelu(op, x, *, alpha=1.702):
    return x * op.Sigmoid(x * alpha)


@register_op(op_type="ScaleShift")
def infer_scale_shift(x: TensorDesc, shift: TensorDesc | None, *, gain: float = 1.0) -> TensorDesc:
    return x


@numpy_kernel(op_type="ScaleShift")
def scale_shift(x, shift, *, gain):
    return x * gain + (0 if shift is None else shift)


@decomposition(source="ScaleShift", domain="custom_op")
def scale_shift_form(op, x, shift=None, *, gain):
    return x * gain if shift is None else x * gain + shift


@register_op(op_type="Twice")
def infer_twice(x: TensorDesc) -> TensorDesc:
    *outer, last = x.dims
    return TensorDesc([*outer, last if last < 0 else 2 * last], x.data_type)


@numpy_kernel(op_type="Twice")
def twice(x):
    return np.concatenate([x, x], -1)
