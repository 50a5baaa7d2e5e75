"""Inlining of local functions."""

from collections.abc import Callable, Iterator, Mapping

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from converters.model.calls import check_expansion, check_growth, drop_uncalled, function_key, local_functions
from converters.model.limits import check_nesting
from converters.model.names import node_label
from converters.model.opsets import opset_versions, plain_domain
from converters.model.scopes import all_names, local_names, subgraphs, walk_nodes
from custom_op.errors import InputError
from onnx_plugin.builder.schemas import find_schema


def inline_functions(proto: ModelProto, wanted: Callable[[NodeProto], bool] = lambda call: True) -> None:
    """Replaces the `wanted` calls with their functions' nodes, in place, and drops the functions left uncalled.

    `wanted` is also asked about the calls that inlining brings to light. A function's value `t` becomes `y/t`, where
    `y` is the call's first output, so two models that are inlined apart agree on their names.
    """
    if proto.functions:
        check_expansion(proto)
        _Inliner(proto, wanted).graph(proto.graph, 0)
        drop_uncalled(proto)


def call_body(call: NodeProto, function: FunctionProto) -> GraphProto:
    """The nodes that one call stands for, as a graph that reads and writes the caller's values."""
    return _Call(call, function, set(call.input)).body()


class _Inliner:
    def __init__(self, proto: ModelProto, wanted: Callable[[NodeProto], bool]) -> None:
        self._proto = proto
        self._wanted = wanted
        self._functions = local_functions(proto)
        self._unimported = set(self._functions)
        self._taken = all_names(proto.graph)
        self._nodes = self._size = 0

    def graph(self, graph: GraphProto, depth: int) -> None:
        check_nesting(depth)
        if any(function_key(node) in self._functions for node in graph.node):
            nodes = [expanded for node in graph.node for expanded in self._expand(node, graph, 1)]
            del graph.node[:]
            graph.node.extend(nodes)
        # Subgraphs come last, so that what happens in them cannot change a name out here.
        for node in graph.node:
            for subgraph in subgraphs(node):
                self.graph(subgraph, depth + 1)

    def _expand(self, node: NodeProto, graph: GraphProto, depth: int) -> Iterator[NodeProto]:
        key = function_key(node)
        if key not in self._functions or not self._wanted(node):
            yield node
            return
        function = self._functions[key]
        if key in self._unimported:
            self._unimported.remove(key)
            self._import_opsets(function)
        body = _Call(node, function, self._taken).body()
        # Graphs passed as attributes can multiply in ways that check_expansion does not foresee.
        self._nodes += sum(function_key(inner) not in self._functions for inner in walk_nodes(body)) or 1
        self._size += body.ByteSize()
        check_growth(self._nodes, self._size, depth)
        graph.value_info.extend(body.value_info)
        for inner in body.node:
            yield from self._expand(inner, graph, depth + 1)

    def _import_opsets(self, function: FunctionProto) -> None:
        """Gives the model the imports that the function's nodes need; they must keep their meaning under its own."""
        theirs, ours = opset_versions(function), dict(opset_versions(self._proto))
        for node in walk_nodes(function):
            domain = plain_domain(node.domain)
            if domain not in ours:
                ours[domain] = theirs[domain]
                self._proto.opset_import.add(domain=domain, version=theirs[domain])
            differs = theirs.get(domain, ours[domain]) != ours[domain] and function_key(node) not in self._functions
            if differs and not _same_op(node.op_type, domain, theirs[domain], ours[domain]):
                raise InputError(
                    f"function '{function.name}' uses {node.op_type} of {domain or 'ai.onnx'} version "
                    f"{theirs[domain]}, but the model imports version {ours[domain]}, where it may differ; "
                    "export both at one opset"
                )


def _same_op(op_type: str, domain: str, first: int, second: int) -> bool:
    """Versions of a standard op with the same ports, attributes and defaults differ only in the dtypes they take."""
    one, other = find_schema(op_type, first, domain), find_schema(op_type, second, domain)
    if one is None or other is None:
        return one is other and not domain
    return _signature(one) == _signature(other)


def _signature(schema: onnx.defs.OpSchema) -> object:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return [port.name for port in schema.inputs], [port.name for port in schema.outputs], defaults


class _Call:
    """One call of a function: its nodes with the caller's values and attributes in place."""

    def __init__(self, call: NodeProto, function: FunctionProto, taken: set[str]) -> None:
        if any(call.input[len(function.input) :]) or any(call.output[len(function.output) :]):
            raise InputError(f"node '{node_label(call)}' has more inputs or outputs than function '{function.name}'")
        self._call = call
        self._function = function
        self._taken = taken
        self._prefix = next(filter(None, call.output), call.op_type)
        self._passed = {attribute.name: attribute for attribute in call.attribute}
        self._defaults = {attribute.name: attribute for attribute in function.attribute_proto}

    def body(self) -> GraphProto:
        call, function = self._call, self._function
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input, strict=False))
        copies = []
        for formal, actual in zip(function.output, call.output, strict=False):
            # An output that is also an input, or is returned twice, has no node of its own to give it the name.
            if actual and names.setdefault(formal, actual) != actual:
                copies.append(NodeProto(op_type="Identity", input=[names[formal]], output=[actual]))
        body = GraphProto(node=function.node, value_info=[v for v in function.value_info if v.name not in names])
        for value in body.value_info:
            # A symbol of the function may stand for another size in each call.
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")
        self._rename(body, names | self._fresh(local_names(body) - names.keys()))
        body.node.extend(copies)
        return body

    def _fresh(self, names: set[str]) -> dict[str, str]:
        fresh = {}
        for name in sorted(names):
            candidate, count = f"{self._prefix}/{name}", 0
            while candidate in self._taken:
                count += 1
                candidate = f"{self._prefix}/{name}_{count}"
            self._taken.add(candidate)
            fresh[name] = candidate
        return fresh

    def _rename(self, graph: GraphProto, names: Mapping[str, str]) -> None:
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
            tensor.name = names.get(tensor.name, tensor.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            if node.name:
                node.name = f"{self._call.name or self._prefix}/{node.name}"
            for index in reversed(range(len(node.attribute))):
                if not self._bind(node.attribute[index], names):
                    del node.attribute[index]

    def _bind(self, attribute: AttributeProto, names: Mapping[str, str]) -> bool:
        """Resolves an attribute in place. False if it refers to one that neither the call nor a default gives."""
        if reference := attribute.ref_attr_name:
            value = self._passed.get(reference, self._defaults.get(reference))
            if value is None:
                return False
            name = attribute.name
            attribute.CopyFrom(value)
            attribute.name = name
            if reference in self._passed:
                return True  # A graph from the caller already speaks of the caller's values.
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            self._rename(graph, {**names, **self._fresh(local_names(graph))})
        return True
