"""How nodes are named in messages and reports."""

from onnx import NodeProto


def node_label(node: NodeProto) -> str:
    """The node's name, or for a nameless one its op type and first output."""
    return node.name or f"{node.op_type}_{next(filter(None, node.output), '')}"
