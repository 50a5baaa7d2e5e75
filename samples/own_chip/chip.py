"""An invented NPU: its ops, and how a model gets onto them. docs/own-chip.md walks through it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import Builder, Decline, Value, decomposition, fusion

NPU = "acme.npu"
Array = NDArray[Any]


# Each op has a prototype, a kernel that says what the chip computes, and a standard form for the way back.


@register_op(op_type="Linear", domain=NPU)
def infer_linear(x: TensorDesc, rows: TensorDesc, bias: TensorDesc) -> TensorDesc:
    """The matrix unit reads a weight row by row, one row for each output."""
    return TensorDesc([*x.dims[:-1], rows.dims[0]], x.data_type)


@numpy_kernel(op_type="Linear", domain=NPU)
def linear_kernel(x: Array, rows: Array, bias: Array) -> Any:
    return np.inner(x, rows) + bias.reshape(len(rows))


@decomposition(source="Linear", domain=NPU)
def linear_form(op: Builder, x: Value, rows: Value, bias: Value) -> Value:
    return x @ op.Transpose(rows, perm=[1, 0]) + bias


@register_op(op_type="Product", domain=NPU)
def infer_product(a: TensorDesc, b: TensorDesc) -> TensorDesc:
    """Two stacks of matrices, with the same leading axes."""
    return TensorDesc([*a.dims[:-1], b.dims[-1]], a.data_type)


@numpy_kernel(op_type="Product", domain=NPU)
def product_kernel(a: Array, b: Array) -> Any:
    return np.einsum("...ij,...jk->...ik", a, b.reshape(*a.shape[:-2], *b.shape[-2:]))


@decomposition(source="Product", domain=NPU)
def product_form(op: Builder, a: Value, b: Value) -> Value:
    return a @ b


@register_op(op_type="AddNorm", domain=NPU)
def infer_add_norm(
    x: TensorDesc, skip: TensorDesc, gamma: TensorDesc, beta: TensorDesc, *, epsilon: float = 1e-5
) -> TensorDesc:
    return x


@numpy_kernel(op_type="AddNorm", domain=NPU)
def add_norm_kernel(x: Array, skip: Array, gamma: Array, beta: Array, *, epsilon: float) -> Any:
    total = x + np.broadcast_to(skip, x.shape)
    return (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + epsilon) * gamma + beta


@decomposition(source="AddNorm", domain=NPU)
def add_norm_form(op: Builder, x: Value, skip: Value, gamma: Value, beta: Value, *, epsilon: float) -> Value:
    return op.LayerNormalization(x + skip, gamma, beta, epsilon=epsilon)


@register_op(op_type="Gelu", domain=NPU)
@register_op(op_type="Softmax", domain=NPU)
def infer_same(x: TensorDesc) -> TensorDesc:
    return x


@numpy_kernel(op_type="Gelu", domain=NPU)
def gelu_kernel(x: Array) -> Any:
    return x / 2 * (1 + np.vectorize(math.erf, otypes=[x.dtype])(x / math.sqrt(2)))


@decomposition(source="Gelu", domain=NPU)
def gelu_form(op: Builder, x: Value) -> Value:
    return op.Gelu(x)


@numpy_kernel(op_type="Softmax", domain=NPU)
def softmax_kernel(x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@decomposition(source="Softmax", domain=NPU)
def softmax_form(op: Builder, x: Value) -> Value:
    return op.Softmax(x, axis=-1)


# Fusions run in this order. A pattern fits however the exporter spelt its ops.


@fusion
def linear(op: Builder, x: Value, weight: Value, bias: Value) -> Value:
    return x @ weight + bias


@linear.replacement
def _(op: Builder, x: Value, weight: Value, bias: Value) -> Value:
    if not weight.is_constant or weight.rank != 2 or bias.shape != (weight.dim(1),):
        raise Decline("it is no linear layer")
    return op.domain(NPU).Linear(x, op.Transpose(weight), bias)  # the Transpose is folded into the weight


@fusion
def add_norm(op: Builder, x: Value, skip: Value, gamma: Value, beta: Value, *, epsilon: float) -> Value:
    return op.LayerNormalization(x + skip, gamma, beta, axis=-1, epsilon=epsilon)


@add_norm.replacement
def _(op: Builder, x: Value, skip: Value, gamma: Value, beta: Value, *, epsilon: float) -> Value:
    if x.shape != (x + skip).shape:
        raise Decline("only the second summand is broadcast")  # the other order is tried next
    return op.domain(NPU).AddNorm(x, skip, gamma, beta, epsilon=epsilon)


@fusion
def gelu(op: Builder, x: Value) -> Value:
    return op.Gelu(x)


@gelu.replacement
def _(op: Builder, x: Value) -> Value:
    return op.domain(NPU).Gelu(x)


@fusion
def softmax(op: Builder, x: Value) -> Value:
    return op.Softmax(x, axis=-1)


@softmax.replacement
def _(op: Builder, x: Value) -> Value:
    return op.domain(NPU).Softmax(x)


# A plugin for a standard op gets the nodes that are left, also those that the built-in plugins wrote.


@decomposition(source="MatMul", domain="ai.onnx")
def matmul(op: Builder, a: Value, b: Value) -> Value:
    if a.rank < 2 or b.rank < 2 or (a.shape or ())[:-2] != (b.shape or ())[:-2]:
        raise Decline("the matrix unit does not broadcast")
    return op.domain(NPU).Product(a, b)
