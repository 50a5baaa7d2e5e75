"""Cuts a graph into stretches for onnxruntime and calls of Python kernels, and runs them in turn."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto, numpy_helper

from converters.model import Weights, free_names, node_label, node_reads, plain_domain, subgraphs
from converters.runtime.control_flow import DRIVERS
from converters.runtime.stretch import Context, Stretch, plain
from custom_op.errors import InputError, RunError
from onnx_plugin.node import dense_array

Kernel = Callable[[list[Any]], Sequence[Any]]
"""From a node's inputs, None where absent, to its outputs. The input arrays are read-only."""

KernelFor = Callable[[NodeProto], Kernel | None]
Constant = TensorProto | SparseTensorProto


class _Node:
    def __init__(self, proto: NodeProto, kernel_for: KernelFor, weights: Weights) -> None:
        self.proto = proto
        self.reads = node_reads(proto)
        self.kernel = kernel_for(proto)
        self.bodies: dict[str, Graph] = {}
        if self.kernel is None and subgraphs(proto):
            bodies = {a.name: Graph(a.g, kernel_for, weights) for a in proto.attribute if a.HasField("g")}
            if any(node.in_python for body in bodies.values() for node in body.nodes):
                self.bodies = bodies
        self.in_python: bool = self.kernel is not None or bool(self.bodies)


class Graph:
    def __init__(self, proto: GraphProto, kernel_for: KernelFor, weights: Weights) -> None:
        self.proto = proto
        self.constants = {tensor.name: tensor for tensor in proto.initializer}
        self.constants.update((sparse.values.name, _dense(sparse, weights)) for sparse in proto.sparse_initializer)
        self.nodes: list[_Node] = []
        for node in (_Node(node, kernel_for, weights) for node in proto.node):
            # A Constant node counts as an initializer, so that every stretch that reads it gets it as one.
            if not node.in_python and (constant := constant_of(node.proto)) is not None:
                self.constants[node.proto.output[0]] = _dense(constant, weights)
            else:
                self.nodes.append(node)
        self.input_types = {value.name: value.type for value in proto.input if _complete(value.type)}
        values = (*proto.value_info, *proto.output, *proto.input)
        self.declared_types = {value.name: value.type for value in values if _complete(value.type)}


class Plan:
    """The steps that lead from the fed values to the wanted ones."""

    def __init__(self, graph: Graph, context: Context, wanted: Sequence[str], fed: Collection[str]) -> None:
        self._wanted = wanted
        self._constants = _ConstantArrays(context)
        self.steps: list[Stretch | _Call] = []
        self._dead_after: list[list[str]] = []
        # Walking backwards puts each node in the last stretch that can hold it. Dequantized weights and the like
        # then stay inside the session that uses them.
        needed = dict.fromkeys(wanted, 0)  # value -> how many Python steps come after its first reader
        calls: list[_Node] = []
        stretches: list[list[_Node]] = [[]]
        for node in reversed(graph.nodes):
            readers = [needed[name] for name in node.proto.output if name in needed and name not in fed]
            if not readers:
                continue
            place = max(readers)
            if node.in_python:
                calls.append(node)
                stretches.append([])
                place = len(calls)
            else:
                stretches[place].append(node)
            for name in node.reads:
                needed[name] = max(place, needed.get(name, 0))

        live = set(wanted)
        for place, nodes in enumerate(stretches):
            if nodes:
                nodes.reverse()
                self._prepend(_stretch(context, nodes, live, fed), live)
            if place < len(calls):
                node = calls[place]
                writes = [name if name in live and name not in fed else "" for name in node.proto.output]
                self._prepend(_Call(node, context, writes, self._constants), live)
        self.steps.reverse()
        self._dead_after.reverse()
        if missing := sorted(name for name in live if name not in fed and name not in context.constants):
            inputs = {value.name for value in graph.proto.input}
            cause = "no value was given for the input" if missing[0] in inputs else "the model has no value named"
            raise InputError(f"{cause} {missing[0]!r}")

    def _prepend(self, step: "Stretch | _Call", live: set[str]) -> None:
        self.steps.append(step)
        self._dead_after.append([name for name in step.reads if name not in live])
        live.difference_update(step.writes)
        live.update(step.reads)

    def run(self, values: dict[str, Any], release: bool = False) -> list[Any]:
        for step, dead in zip(self.steps, self._dead_after, strict=True):
            try:
                values.update(zip(step.writes, step.run(values), strict=True))
            finally:
                if release:
                    step.release()
            for name in dead:
                del values[name]
        return [values[name] if name in values else self._constants.array(name) for name in self._wanted]

    def release(self) -> None:
        for step in self.steps:
            step.release()


def _stretch(context: Context, nodes: list[_Node], live: set[str], fed: Collection[str]) -> Stretch:
    made = dict.fromkeys(name for node in nodes for name in node.proto.output if name)
    reads = dict.fromkeys(name for node in nodes for name in node.reads)
    if shared := [name for name in made if name in fed and name in reads]:
        raise InputError(f"{shared[0]!r} cannot be fed without the other outputs of its node")
    writes = [name for name in made if name in live and name not in fed]
    return Stretch(context, [node.proto for node in nodes], [name for name in reads if name not in made], writes)


class _Call:
    """A node that Python runs: a kernel, or control flow around one."""

    def __init__(self, node: _Node, context: Context, writes: list[str], constants: "_ConstantArrays") -> None:
        self._node = node
        self._constants = constants
        self.reads = [name for name in node.reads if name not in context.constants]
        self.writes = writes
        self._label = f"node {node_label(node.proto)!r} ({node.proto.op_type})"
        if node.bodies and (plain_domain(node.proto.domain) or node.proto.op_type not in DRIVERS):
            raise RunError(f"{self._label} holds a Python kernel in a subgraph; only {', '.join(DRIVERS)} can")
        self._bodies = {name: _Body(graph, context) for name, graph in node.bodies.items()}

    def run(self, values: Mapping[str, Any]) -> Sequence[Any]:
        node = self._node.proto
        inputs = [
            None if not name else values[name] if name in values else self._constants.array(name) for name in node.input
        ]
        if self._node.kernel is not None:
            results = list(self._node.kernel([read_only(plain(value)) for value in inputs]))
        else:
            bodies = {name: partial(body.run, values) for name, body in self._bodies.items()}
            results = DRIVERS[node.op_type](node, inputs, bodies)
        results += [None] * (len(self.writes) - len(results))
        for name, result in zip(self.writes, results, strict=False):
            if name and result is None:
                raise RunError(f"{self._label} gave no value for its output {name!r}")
        return [np.asarray(item) if isinstance(item, np.generic) else item for item in results[: len(self.writes)]]

    def release(self) -> None:
        self._constants.forget()
        for body in self._bodies.values():
            body.plan.release()


class _Body:
    def __init__(self, graph: Graph, outer: Context) -> None:
        free = free_names(graph.proto)
        self._inputs = [value.name for value in graph.proto.input]
        self._captured = [name for name in free if name not in outer.constants]
        own = {name: tensor for name, tensor in graph.constants.items() if name not in self._inputs}
        inherited = {name: outer.constants[name] for name in free if name in outer.constants}
        # A carried tensor may outgrow its declared shape, but only the declaration says that a value is optional.
        fixed = {name: kind for name, kind in graph.input_types.items() if not kind.HasField("tensor_type")}
        fixed.update((name, outer.fixed_types[name]) for name in self._captured if name in outer.fixed_types)
        context = Context(outer.model, outer.runtime, ChainMap(own, inherited), fixed, graph.declared_types)
        outputs = [value.name for value in graph.proto.output]
        self.plan = Plan(graph, context, outputs, {*self._inputs, *self._captured})

    def run(self, outer: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise RunError(f"a subgraph with {len(self._inputs)} inputs is given {len(inputs)}")
        return self.plan.run(
            {name: outer[name] for name in self._captured} | dict(zip(self._inputs, inputs, strict=True))
        )


class _ConstantArrays:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._arrays: dict[str, np.ndarray] = {}

    def array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = read_only(self._context.model.weights.array(self._context.constants[name]))
        return self._arrays[name]

    def forget(self) -> None:
        self._arrays.clear()


def _complete(kind: TypeProto) -> bool:
    which = kind.WhichOneof("value")
    return which is not None and bool(getattr(getattr(kind, which), "elem_type", True))


def constant_of(node: NodeProto) -> Constant | None:
    """What a Constant node holds, unless that is bare text."""
    if node.op_type != "Constant" or plain_domain(node.domain) or not len(node.attribute) == len(node.output) == 1:
        return None
    attribute = node.attribute[0]
    match attribute.name:
        case "value":
            return attribute.t
        case "sparse_value":
            return attribute.sparse_tensor
        case "value_int":
            return numpy_helper.from_array(np.array(attribute.i, np.int64))
        case "value_ints":
            return numpy_helper.from_array(np.array(attribute.ints, np.int64))
        case "value_float":
            return numpy_helper.from_array(np.array(attribute.f, np.float32))
        case "value_floats":
            return numpy_helper.from_array(np.array(attribute.floats, np.float32))
    return None


def _dense(constant: Constant, weights: Weights) -> TensorProto:
    if isinstance(constant, TensorProto):
        return constant
    return numpy_helper.from_array(dense_array(constant, weights.array))


def read_only(value: Any) -> Any:
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return value
