"""One graph of a model, indexed by value name, and small models cut out of it."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from converters.model import Model, node_reads
from converters.runtime.plan import Constant, constant_of
from onnx_plugin.node import dense_array

_SMALL = 1 << 16


class Scope:
    """Look-ups fall through to the graphs around a subgraph. An initializer that is `fed` is no constant."""

    def __init__(
        self, model: Model, graph: GraphProto, parent: "Scope | None" = None, fed: Collection[str] = ()
    ) -> None:
        self.model = model
        self.graph = graph
        self.parent = parent
        self._constants: dict[str, Constant] = {tensor.name: tensor for tensor in graph.initializer}
        self._constants.update((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
        inputs = [value.name for value in graph.input]
        for name in fed if parent is None else inputs:
            self._constants.pop(name, None)
        self.nodes: list[NodeProto] = []
        for node in graph.node:
            if (constant := constant_of(node)) is None:
                self.nodes.append(node)
            else:
                self._constants[node.output[0]] = constant
        self._producers = {name: node for node in self.nodes for name in node.output[:] if name}
        self._local = {*inputs, *self._constants, *self._producers}
        values = (*graph.value_info, *graph.output, *graph.input)
        self._declared = {value.name: value.type for value in values if value.type.WhichOneof("value")}

    def home(self, name: str) -> "Scope | None":
        """The scope that defines a value."""
        if name in self._local:
            return self
        return self.parent and self.parent.home(name)

    def constant(self, name: str) -> Constant | None:
        home = self.home(name)
        return None if home is None else home._constants.get(name)

    def producer(self, name: str) -> NodeProto | None:
        home = self.home(name)
        return None if home is None else home._producers.get(name)

    def declared(self, name: str) -> TypeProto | None:
        home = self.home(name)
        return None if home is None else home._declared.get(name)

    def array(self, name: str) -> np.ndarray | None:
        """The value of a constant."""
        constant, read = self.constant(name), self.model.weights.array
        if isinstance(constant, SparseTensorProto):
            return dense_array(constant, read)
        return None if constant is None else read(constant)

    def small_array(self, name: str) -> np.ndarray | None:
        """The value of a constant such as a scale, an axis or a shape, which costs nothing to read."""
        constant = self.constant(name)
        return self.array(name) if constant is not None and math.prod(constant.dims) <= _SMALL else None

    def arguments(self, node: NodeProto, values: dict[str, Any]) -> list[Any]:
        """A node's inputs by position, constants included."""
        return [values[name] if name in values else self.array(name) for name in node.input]

    def extract(self, nodes: Sequence[NodeProto], outputs: Iterable[str]) -> Model:
        """A model of just these nodes and their constants. Whatever else they read is an input without a type."""
        source = self.model.proto
        graph = GraphProto(name="part", node=nodes)
        made = {name for node in nodes for name in node.output}
        for name in outputs:
            graph.output.add(name=name)
        reads = [name for node in nodes for name in node_reads(node)] + [value.name for value in graph.output]
        for name in dict.fromkeys(name for name in reads if name not in made):
            constant = self.constant(name)
            if constant is None:
                graph.input.add(name=name)
            elif isinstance(constant, TensorProto):
                graph.initializer.append(constant)
                graph.initializer[-1].name = name
            else:
                graph.sparse_initializer.append(constant)
                graph.sparse_initializer[-1].values.name = name
        # An empty sequence does not tell its type, and some vendor ops infer none. Declared sizes may be stale.
        for name in sorted({*made, *(value.name for value in graph.input)}):
            if (kind := self.declared(name)) is not None:
                declared = graph.value_info.add(name=name, type=kind).type
                if declared.HasField("tensor_type"):
                    declared.tensor_type.ClearField("shape")
        part = ModelProto(
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
            metadata_props=source.metadata_props,
            graph=graph,
        )
        return Model(part, self.model.weights)


def ancestors(nodes: Sequence[NodeProto], names: Iterable[str]) -> set[str]:
    """These values, and all that they are computed from by the sorted `nodes`."""
    found = set(names)
    for node in reversed(nodes):
        if not found.isdisjoint(node.output[:]):
            found.update(node_reads(node))
    return found


def descendants(nodes: Sequence[NodeProto], names: Iterable[str]) -> set[str]:
    """These values, and all that the sorted `nodes` compute from them."""
    found = set(names)
    for node in nodes:
        if not found.isdisjoint(node_reads(node)):
            found.update(filter(None, node.output))
    return found
