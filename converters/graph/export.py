"""A patched index as protobuf messages again, without the leftovers of the nodes that were removed."""

from collections.abc import Callable
from typing import Any

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from converters.graph.index import GraphIndex
from converters.model import Node, subgraphs
from custom_op.ir import shapes_agree
from onnx_plugin.semantics.facts import complete, type_to_proto


def is_leftover(graph: GraphIndex, name: str) -> bool:
    """Whether a value is a constant that only removed nodes read."""
    return name in graph.released and not graph.is_used(name) and graph.constant(name) is not None


def export_node(graph: GraphIndex, node: Node) -> NodeProto:
    """A node with its values' names and its subgraphs as they are by now."""
    if not (node.is_rewired or graph.bodies(node)):
        return node.proto
    copy = NodeProto()
    copy.CopyFrom(node.proto)
    copy.input[:], copy.output[:] = node.inputs, node.outputs
    for body, into in zip(graph.bodies(node), subgraphs(copy), strict=True):
        export_graph(body, into)
    return copy


def export_graph(graph: GraphIndex, into: GraphProto) -> None:
    """`into` is a copy of the graph as it was read."""
    if graph.model.proto.ir_version < 4:
        # From version 4 on an input overrides its initializer, which must not happen to one that a plugin has read.
        # In a subgraph it would be one input more than its node passes.
        fixed = {name for name, facts in graph.known.items() if facts.constant and facts.constant.relied_on}
        _drop(into.input, lambda value: value.name not in graph.inputs if graph.parent else value.name in fixed)
    inputs = {value.name for value in into.input}
    unused = {name for name in graph.released - inputs if is_leftover(graph, name)}
    # onnx's checker lets no standard op read a sparse initializer, but a Constant node makes the same tensor dense.
    sparse = [each for each in graph.proto.sparse_initializer if each.values.name in graph.released - unused - inputs]
    nodes = [helper.make_node("Constant", [], [each.values.name], sparse_value=each) for each in sparse]
    nodes += [export_node(graph, node) for node in graph.nodes if not (node.outputs and node.outputs[0] in unused)]
    del into.node[:]
    into.node.extend(nodes)
    if unused:
        _drop(into.initializer, lambda tensor: tensor.name in unused)
    _drop(into.sparse_initializer, lambda each: each.values.name in graph.released - inputs)
    for name, tensor in graph.new_constants.items():
        if graph.is_used(name):
            into.initializer.append(tensor)
            into.initializer[-1].name = name
    _rename_repeats(graph, into)
    gone = {name for name in graph.released if graph.home(name) is not graph}
    _declare(graph, into, unused | gone | graph.new_constants.keys())


def _drop(items: Any, is_dropped: Callable[[Any], bool]) -> None:
    kept = [item for item in items if not is_dropped(item)]
    if len(kept) < len(items):
        del items[:]
        items.extend(kept)


def _rename_repeats(graph: GraphIndex, into: GraphProto) -> None:
    """onnxruntime refuses a graph in which two nodes have one name."""
    names = [name for node in graph.nodes if (name := node.proto.name)]
    seen: set[str] = set()
    for index, node in enumerate(into.node if len(set(names)) < len(names) else ()):
        if node.name in seen:
            node.name = graph.fresh_name(f"{node.name}_{index}")
        elif node.name:
            seen.add(node.name)


def _declare(graph: GraphIndex, into: GraphProto, gone: set[str]) -> None:
    """Correct the shapes that contradict inference: a vendor op hides them from onnx's checker, a standard one not."""
    ports = {value.name for value in (*graph.proto.input, *graph.proto.output)}
    listed = ports | {value.name for value in into.value_info}
    into.value_info.extend(value for name, value in graph.declarations.items() if name not in listed)
    _drop(into.value_info, lambda value: value.name in gone)
    # No other tool can infer a custom op's outputs, so the file states them.
    emitted = (node for node in graph.nodes if node.opset and not graph.is_onnx_op(node))
    custom = {name: None for node in emitted for name in node.outputs if name}
    typed = [name for name in custom if graph.facts(name).dtype is not None and name not in ports]
    into.value_info.extend(ValueInfoProto(name=name) for name in typed if name not in graph.declarations)
    for value in (*into.value_info, *into.output):
        facts = graph.known.get(value.name)
        if facts is not None and facts.dtype is not None and value.name not in graph.inputs:
            stated = graph.stated(value.name)
            if not shapes_agree(stated.shape, facts.shape) or (value.name in custom and value.name not in ports):
                value.type.CopyFrom(type_to_proto(complete(facts.type, stated.type)))
