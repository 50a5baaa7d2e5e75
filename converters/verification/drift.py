"""Whether the small errors of correct nodes can grow without bound on their way to the model's outputs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from converters.model import is_standard, node_label, node_reads, subgraphs, walk_nodes

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_ROUNDING = {"Ceil", "DynamicQuantizeLinear", "Floor", "Mod", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Round"}
_SELECTING = {
    *("ArgMax", "ArgMin", "Hardmax", "MaxUnpool", "NonMaxSuppression", "NonZero", "Shrink", "Sign", "TopK", "Unique"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ThresholdedRelu"),
}
_BLIND = {"Shape", "Size"}
_FLOATS = {TensorProto.BFLOAT16, TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16}


def is_random(node: NodeProto) -> bool:
    """Whether a node, or one in its subgraphs, draws random numbers. Dropout does if it is told to train."""
    nodes = (node, *(each for graph in subgraphs(node) for each in walk_nodes(graph)))
    return any(each.op_type in _RANDOM or (each.op_type == "Dropout" and any(each.input[2:])) for each in nodes)


class Drift:
    """Follows the `inexact` values through the converted model."""

    def __init__(self, graph: GraphProto, versions: Mapping[str, int], inexact: Collection[str]) -> None:
        self.unbounded: str | None = None
        self.dtypes: set[np.dtype[Any]] = set()  # the float types that drifting values are cast to
        self._versions = versions
        self._drifting = set(inexact)
        self._follow(graph)

    def _follow(self, graph: GraphProto) -> None:
        for node in graph.node:
            drifts = not self._drifting.isdisjoint(node_reads(node)) and node.op_type not in _BLIND
            for body in subgraphs(node):
                # A loop's state comes round again, so what drifts anywhere in a body may reach all of it.
                drifts |= any(not self._drifting.isdisjoint(each.output) for each in walk_nodes(body))
                if drifts:
                    self._drifting.update(value.name for value in body.input)
                    self._follow(body)
            if drifts:
                self._drifting.update(filter(None, node.output))
                if self.unbounded is None and (what := self._jumps(node)):
                    self.unbounded = f"node {node_label(node)!r} ({node.op_type}) {what}"

    def _jumps(self, node: NodeProto) -> str | None:
        if not is_standard(node, self._versions):
            return "is no standard op, and may enlarge small errors"
        if node.op_type == "Cast":
            to = next((attribute.i for attribute in node.attribute if attribute.name == "to"), 0)
            if to not in _FLOATS:
                return "rounds values"
            self.dtypes.add(np.dtype(helper.tensor_dtype_to_np_dtype(to)))
        if node.op_type in _ROUNDING:
            return "rounds values"
        return "selects by value" if node.op_type in _SELECTING else None
