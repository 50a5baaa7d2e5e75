"""Nodes with their fields read once. Each read from a protobuf message costs as much as the work that follows it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnx import AttributeProto, NodeProto

OpKey = tuple[str, str, str]
"""Domain, op type and overload."""


class NodeView(NamedTuple):
    proto: NodeProto
    op: OpKey
    inputs: list[str]
    outputs: list[str]
    attributes: Sequence[AttributeProto]


def views_of(nodes: Iterable[NodeProto]) -> list[NodeView]:
    # Slicing a protobuf list is several times faster than iterating over it.
    ops: dict[OpKey, OpKey] = {}
    return [
        NodeView(
            node,
            ops.setdefault(op := (node.domain, node.op_type, node.overload), op),
            node.input[:],
            node.output[:],
            node.attribute[:] or (),
        )
        for node in nodes
    ]
