"""What a builder has emitted, and its way into protobuf nodes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto

from custom_op.ir import CanonicalOp
from onnx_plugin.builder.site import Site
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import Facts, type_to_proto


class Step(NamedTuple):
    op_type: str
    opset: int
    """The opset whose form of the op it is written in."""
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: Sequence[AttributeProto]
    bodies: Mapping[str, "Block"] = {}
    custom: CanonicalOp | None = None
    domain: str = ""


@dataclass(eq=False)
class Block:
    """The steps of the replacement itself, or of one body within it."""

    steps: list[Step] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    shared: dict[Hashable, Value] = field(default_factory=dict)


class Destination(Protocol):
    """The graph that a replacement is written into."""

    def fresh_name(self, stem: str) -> str: ...

    def add_constant(self, facts: Facts, stem: str) -> str: ...


class Node(NamedTuple):
    name: str
    type: str


class Graph:
    """What replaces a node. `GraphBuilder.build_and_reset` makes it."""

    def __init__(self, name: str, block: Block, inputs: Mapping[int, Value], outputs: Sequence[Value | None]) -> None:
        self.name = name
        self._inputs = inputs
        self._block = block
        self._outputs = tuple(outputs)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} with {len(self._outputs)} output(s)>"

    def get_all_nodes(self) -> list[Node]:
        return [Node(f"{step.op_type}_{index}", step.op_type) for index, step in enumerate(self._block.steps)]

    get_direct_nodes = get_all_nodes


def output_facts(graph: Graph) -> list[Facts | None]:
    """None for an output that the graph does not give."""
    return [each if each is None else each._facts for each in graph._outputs]


def was_built_at(graph: Graph, site: Site) -> bool:
    return all(each is None or each._op._site is site for each in graph._outputs)


@dataclass
class Written:
    """A graph as protobuf nodes, with what is known of each value that they compute, in their bodies too."""

    nodes: list[NodeProto] = field(default_factory=list)
    facts: dict[str, Facts] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)
    """Each node's opset, by its first output."""
    custom: dict[str, CanonicalOp] = field(default_factory=dict)
    """The outputs of custom ops, each with its op."""


def write_graph(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], into: Destination) -> Written:
    """The nodes that compute the outputs which have a name."""
    wanted = [(value, name) for value, name in zip(graph._outputs, outputs, strict=False) if name and value is not None]
    sources = {id(value): inputs[index] for index, value in graph._inputs.items() if index < len(inputs)}
    writer = _Writer(into, wanted[0][1] if wanted else "", sources)
    writer.written.nodes = writer.write(graph._block, wanted)
    return writer.written


class _Writer:
    """Values are keyed by `id`, since their `==` emits a node."""

    def __init__(self, into: Destination, stem: str, names: dict[int, str]) -> None:
        self.written = Written()
        self._into, self._stem, self._names = into, stem, names
        self._count = 0

    def write(self, block: Block, outputs: Sequence[tuple[Value, str]]) -> list[NodeProto]:
        copies = []
        for value, name in outputs:
            is_computed = value._source is None and not value.is_constant
            if is_computed and value._block is block and id(value) not in self._names:
                self._names[id(value)] = name
            else:
                copies.append((value, name))
        nodes = [self._node(step) for step in _live_steps(block, {id(value) for value, _ in outputs})]
        for value, name in copies:
            self.written.facts[name] = value._facts
            nodes.append(
                NodeProto(op_type="Identity", input=[self._name(value)], output=[name], name=self._fresh("Identity"))
            )
        return nodes

    def _fresh(self, label: str) -> str:
        self._count += 1
        return self._into.fresh_name(f"{self._stem}/{label}_{self._count}")

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value._source is None and value._facts.constant is not None:
            return self._into.add_constant(value._facts, f"{self._stem}/constant")
        return self._names[id(value)]

    def _node(self, step: Step) -> NodeProto:
        name = self._fresh(step.op_type)
        outputs = [
            self._names.get(id(value)) or (self._into.fresh_name(f"{name}_{index}") if index else name)
            for index, value in enumerate(step.outputs)
        ]
        self._names.update(zip(map(id, step.outputs), outputs, strict=True))
        inputs = [self._name(value) for value in step.inputs]
        node = NodeProto(op_type=step.op_type, input=inputs, output=outputs, name=name, attribute=step.attributes)
        for attribute, body in step.bodies.items():
            node.attribute.add(name=attribute, type=AttributeProto.GRAPH, g=self._body(attribute, body))
        self.written.opsets[outputs[0]] = step.opset
        self.written.facts.update(zip(outputs, [value._facts for value in step.outputs], strict=True))
        if step.domain:
            node.domain = step.domain
        if step.custom is not None:
            self.written.custom.update(dict.fromkeys(outputs, step.custom))
        return node

    def _body(self, attribute: str, block: Block) -> GraphProto:
        inputs = [(value, self._fresh("input")) for value in block.inputs]
        outputs = [(value, self._fresh("output")) for value in block.outputs]
        self._names.update((id(value), name) for value, name in inputs)
        declared: list[Any] = [
            [ValueInfoProto(name=name, type=type_to_proto(value._facts.type)) for value, name in side]
            for side in (inputs, outputs)
        ]
        return GraphProto(
            name=self._fresh(attribute), node=self.write(block, outputs), input=declared[0], output=declared[1]
        )


def _live_steps(block: Block, live: set[int]) -> list[Step]:
    """The steps that the values in `live` depend on. Adds what those steps read to `live`."""
    steps = []
    for step in reversed(block.steps):
        if not live.isdisjoint(map(id, step.outputs)):
            steps.append(step)
            live.update(map(id, step.inputs))
            for body in step.bodies.values():
                live.update(map(id, body.outputs))
                _live_steps(body, live)
    return steps[::-1]
