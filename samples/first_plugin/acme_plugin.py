"""Two vendor ops: one that is a standard op under another name, and one that takes several."""

import numpy as np

from onnx_plugin import OnnxNode, Operator, decomposition, onnx_plugin, reference

leak = onnx_plugin(source="Leak", domain="acme", opsets=[1], target="LeakyRelu")


@leak.parse_node
def parse_leak(node: OnnxNode, target: Operator) -> None:
    target.set_attr("alpha", node.attrs.get("slope", 0.2))


@decomposition(source="AddNorm", domain="acme")
def add_norm(op, x, skip, gamma, beta=None, *, epsilon=1e-5):
    total = x + skip
    return op.LayerNormalization(total, gamma, beta, axis=-1, epsilon=epsilon), total


# onnxruntime cannot run acme's ops, so these say what they compute.
@reference(source="Leak", domain="acme")
def leak_reference(x, *, slope=0.2):
    return np.where(x > 0, x, slope * x)


@reference(source="AddNorm", domain="acme")
def add_norm_reference(x, skip, gamma, beta=None, *, epsilon=1e-5):
    total = x + skip
    normalized = (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + epsilon)
    return normalized * gamma + (0 if beta is None else beta), total
