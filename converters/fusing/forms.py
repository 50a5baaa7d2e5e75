"""A node in its normal form, which hides how an exporter happened to spell it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import defs

from converters.graph import GraphIndex
from converters.model import Node
from custom_op import stored
from custom_op._attr_values import thawed
from custom_op.errors import OnnxPluginError
from custom_op.ir import CanonicalOp
from onnx_plugin.builder.core import Builder, node_inputs
from onnx_plugin.builder.site import Site, UsedOutputs
from onnx_plugin.builder.tracing import Input, Literal, Trace
from onnx_plugin.node import read_attributes
from onnx_plugin.semantics.history import StandardNode, Step, step_up
from onnx_plugin.semantics.schemas import newest_op, versions

Given = str | np.ndarray | None
"""An input: a value's name, the numbers of what was an attribute in an older opset, or none."""

_COUNTS_OUTPUT_AXES = ("OneHot", "Unsqueeze")


class Form(NamedTuple):
    """The op's newest form."""

    inputs: Sequence[Given]
    attrs: Mapping[str, Any]
    defaults: Mapping[str, Any]
    """What an attribute or an input, by its name, means when it is left out."""
    ir: CanonicalOp | None

    def port(self, at: int) -> str:
        return self.ir.inputs[min(at, len(self.ir.inputs) - 1)].name if self.ir and self.ir.inputs else str(at)


def normal_form(node: Node, graph: GraphIndex, vendors: Callable[[Node], CanonicalOp | None]) -> Form | None:
    """None for an old node that means something which the newest form cannot say in one node."""
    load = graph.model.weights.array
    inputs: Sequence[Given] | None = [name or None for name in node.inputs]
    try:
        if (ir := graph.custom_op(node) if node.op[0] else None) is not None:
            attrs = stored.decode_node(ir, node.proto, load)[0]
        else:
            attrs = read_attributes(node.proto, load) if node.attributes else {}
        if not (graph.is_onnx_op(node) and versions(node.op_type)):
            ir = ir or vendors(node)
            return Form(inputs or (), attrs, _defaults(ir) if ir else {}, ir)
        if step := _step(node.op_type, graph.opset_of(node), tuple(attrs), len(node.outputs)):
            inputs, attrs = _raised(node, graph, attrs, step)
    except (OnnxPluginError, ValueError, LookupError):
        return None
    ir, defaults = _newest(node.op_type)
    return None if inputs is None else Form(inputs, attrs, _with_implied(node, graph, inputs, attrs, defaults), ir)


def plain_axes(node: Node, graph: GraphIndex, axes: Any) -> Any:
    """Counted from the front if the rank is known, and sorted where their order means nothing."""
    name = node.outputs[0] if node.op_type in _COUNTS_OUTPUT_AXES else node.inputs[0]
    array, shape = np.asarray(axes), graph.facts(name).shape
    if array.dtype.kind != "i":
        return axes
    array = array if shape is None else np.where(array < 0, array + len(shape), array)
    is_set = array.ndim == 1 and node.op_type.startswith(("Reduce", "Squeeze", "Unsqueeze"))
    return (np.sort(array) if is_set else array).tolist()


@functools.cache
def _step(op_type: str, opset: int, attributes: tuple[str, ...], outputs: int) -> Step | None:
    return step_up(op_type, opset, max(opset, defs.onnx_opset_version()), attributes, [], outputs)


@functools.cache
def _newest(op_type: str) -> tuple[CanonicalOp, dict[str, Any]]:
    return newest_op(op_type), _defaults(newest_op(op_type))


def _defaults(ir: CanonicalOp) -> dict[str, Any]:
    return {each.name: thawed(each.default) for each in ir.attrs}


def _raised(node: Node, graph: GraphIndex, attrs: dict[str, Any], step: Step) -> tuple[list[Given] | None, Any]:
    """The step that raises the node's opset is traced, as a pattern is."""
    given = [(name, graph.facts(name)) if name else None for name in node.inputs]
    used, trace = UsedOutputs(map(graph.is_used, node.outputs)), Trace()
    op = Builder(Site(node.op_type, defs.onnx_opset_version(), given, used, lambda name: None, trace=trace))
    step(op, StandardNode(node.op_type, node_inputs(op), attrs, len(node.outputs), graph.opset_of(node)))
    if [each.op_type for each in trace.nodes] != [node.op_type]:
        return None, None
    [new], inputs = trace.nodes, list[Given]()
    for term in new.inputs:
        literal = np.asarray(term.value) if isinstance(term, Literal) else None
        inputs.append(node.inputs[term.position] if isinstance(term, Input) else literal)
    return inputs, {name: term.value for name, term in new.attrs.items() if isinstance(term, Literal)}


def _with_implied(
    node: Node, graph: GraphIndex, inputs: Sequence[Given], attrs: Mapping[str, Any], defaults: dict[str, Any]
) -> Mapping[str, Any]:
    """The defaults that no schema can state, since they depend on a rank. Exporters often write them out."""

    def shape(at: int) -> Sequence[Any] | None:
        given = inputs[at] if at < len(inputs) else None
        return graph.facts(given).shape if isinstance(given, str) else None if given is None else given.shape

    def like(at: int, numbers: Any) -> np.ndarray:
        given = inputs[at]
        return np.asarray(numbers, graph.facts(given).dtype if isinstance(given, str) else None)

    op_type, implied = node.op_type, dict[str, Any]()
    if "kernel_shape" in defaults:
        weight = shape(3 if op_type == "QLinearConv" else 1) if "Conv" in op_type else None
        kernel = attrs.get("kernel_shape") or list((weight or ())[2:])
        implied = {"kernel_shape": kernel} if "Conv" in op_type else {}
        each_axis = {"strides": [1], "dilations": [1], "output_padding": [0]}
        each_axis |= {"pads": [0, 0]} if attrs.get("auto_pad", "NOTSET") == "NOTSET" else {}
        implied = implied | {name: value * len(kernel) for name, value in each_axis.items()} if kernel else {}
    elif op_type == "Transpose" and (sizes := shape(0)) is not None:
        implied = {"perm": list(reversed(range(len(sizes))))}
    elif op_type.startswith("Reduce") and not attrs.get("noop_with_empty_axes") and (sizes := shape(0)):
        implied = {"axes": list(range(len(sizes)))}
    elif op_type == "Slice" and (sizes := shape(1)) and isinstance(sizes[0], int):
        implied = {"axes": like(1, range(sizes[0])), "steps": like(1, [1] * sizes[0])}
    elif op_type == "Split":
        count, sizes = len(node.outputs), shape(0)
        size = sizes[attrs.get("axis", 0) % len(sizes)] if sizes else None
        implied = {"num_outputs": count} if shape(1) is None else {}
        implied |= {"split": [size // count] * count} if type(size) is int and count and not size % count else {}
    elif op_type == "Pad":
        implied = {"constant_value": like(0, 0)}
    return defaults | implied if implied else defaults
