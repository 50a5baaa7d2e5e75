"""Keeps a backend's products of bytes exact on a CPU where its uint8 x int8 kernels saturate."""

from collections.abc import Iterable

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from converters.model import Node, all_names, plain_domain, subgraphs, walk_nodes
from converters.runtime.backend import Backend


def may_saturate(nodes: Iterable[Node | NodeProto], backend: Backend) -> bool:
    return any((plain_domain(node.domain), node.op_type) in backend.saturating for node in nodes)


def unsign_weights(graph: GraphProto, backend: Backend) -> bool:
    """Add 128 to the int8 weights of those products and to their zero points. False if there are none."""
    scopes = [graph, *(body for node in walk_nodes(graph) for body in subgraphs(node))]
    stem, taken = "unsigned", all_names(graph)
    while any(name.startswith(stem) for name in taken):
        stem += "_"
    return sum(_unsign_own(scope, f"{stem}{at}", backend) for at, scope in enumerate(scopes)) > 0


def _unsign_own(graph: GraphProto, stem: str, backend: Backend) -> bool:
    """The weights of this graph, wherever they are read."""
    signed = {each.name for each in graph.initializer if each.data_type == TensorProto.INT8}
    signed |= {each.name for each in graph.input if each.type.tensor_type.elem_type == TensorProto.INT8}
    steps = {}
    for node in walk_nodes(graph) if signed else ():
        for places in backend.saturating.get((plain_domain(node.domain), node.op_type), ()):
            if node.input[places[0]] not in signed or node.input[0] in signed:
                continue
            node.input.extend([""] * (max(places) + 1 - len(node.input)))
            for place in places:
                name = node.input[place] or f"{stem}/zero"
                wide, moved, node.input[place] = (f"{stem}/{step}/{name}" for step in ("wide", "moved", "byte"))
                steps[name] = [
                    helper.make_node("Cast", [name], [wide], to=TensorProto.INT32),
                    helper.make_node("Add", [wide, f"{stem}/offset"], [moved]),
                    helper.make_node("Cast", [moved], [node.input[place]], to=TensorProto.UINT8),
                ]
    if steps:
        constants: dict[str, np.ndarray] = {"zero": np.array(0, np.int8), "offset": np.array(128, np.int32)}
        graph.initializer.extend(numpy_helper.from_array(value, f"{stem}/{key}") for key, value in constants.items())
        for step in reversed([step for each in steps.values() for step in each]):
            graph.node.insert(0, step)
    return bool(steps)
