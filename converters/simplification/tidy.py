"""A walk that drops no-ops and dead nodes, shortens chains, and merges equal nodes."""

from collections.abc import Collection, Hashable, Mapping
from enum import IntEnum, auto

from onnx import NodeProto

from converters.graph import GraphIndex, Patch
from converters.model import Node, find_schema, read_nodes
from converters.model.nodes import draws_random_numbers
from converters.simplification.chains import SHORTCUTS
from converters.simplification.noops import passed_on
from converters.simplification.products import as_gemm
from converters.simplification.symbols import size_symbols
from converters.targets.target import Target, Why
from onnx_plugin.semantics.facts import Facts


class _Worth(IntEnum):
    """Of two names for one value, the worthier stays. Verification pairs the two models' values by name."""

    NEW = auto()
    OWN = auto()
    LENIENT = auto()
    OUTPUT = auto()


class Tidy:
    """`own` has the model's own values that rules now compute, and `lenient` those whose op may differ by a tolerance.

    The latter are never skipped, since a tolerance is stated for an op's output and for nothing after it.
    """

    def __init__(self, target: Target, own: Collection[str], lenient: Collection[str], makes_gemm: bool) -> None:
        self._target, self._own, self._lenient, self._makes_gemm = target, own, lenient, makes_gemm
        self._contents: dict[str, Hashable] = {}
        """What a value goes by when nodes are compared, if not by its name."""
        self._sizes: Mapping[str, Hashable] = {}
        self.patches: list[Patch] = []

    def walk(self, graph: GraphIndex) -> None:
        seen: dict[Hashable, Node] = {}
        self._sizes = size_symbols(graph)
        for node in graph.nodes:
            for body in graph.bodies(node) if node.attributes else ():
                inner = Tidy(self._target, self._own, self._lenient, self._makes_gemm)
                inner.walk(body)
                self.patches += inner.patches
            if not node.op[0] and node.outputs and (node.opset or graph.is_standard(node)) and not graph.bodies(node):
                self._visit(graph, node, seen)
        self.patches += drop_dead(graph)

    def _visit(self, graph: GraphIndex, node: Node, seen: dict[Hashable, Node]) -> None:
        if self._target.keeps(node) or node.op[1] == "Constant":
            return
        if (source := passed_on(node, graph)) and self._replace(graph, node, {node.outputs[0]: source}):
            return
        if (sizes := self._sizes.get(node.outputs[0])) is not None:
            twin = seen.setdefault(sizes, node)
            if (
                twin is not node
                and graph.holds(twin)
                and self._replace(graph, node, {node.outputs[0]: twin.outputs[0]})
            ):
                return
        if added := self._shorten(graph, node) if node.op[1] in SHORTCUTS else self._fuse_bias(graph, node):
            for each in added:
                self._visit(graph, each, seen)
            return
        attributes = frozenset([each.SerializeToString() for each in node.attributes]) if node.attributes else None
        inputs = tuple([self._key(graph, name) for name in node.inputs])
        twin = seen.setdefault((node.op[1], inputs, attributes, tuple(map(bool, node.outputs))), node)
        if twin is not node and _version(twin, graph) == _version(node, graph) and not draws_random_numbers(node):
            self._replace(graph, node, {old: new for old, new in zip(node.outputs, twin.outputs, strict=True) if old})

    def _key(self, graph: GraphIndex, name: str) -> Hashable:
        if name not in self._contents:
            facts = graph.facts(name)
            array = graph.small_array(name) if facts.constant and facts.is_short else None
            is_numeric = array is not None and array.dtype.kind != "O"
            self._contents[name] = (facts.type, array.tobytes()) if array is not None and is_numeric else name
        return self._contents[name]

    def _shorten(self, graph: GraphIndex, node: Node) -> list[Node]:
        if not any(node.inputs[:1]):
            return []
        if (proto := SHORTCUTS[node.op_type](node, self._skippable(graph, node.inputs[0]), graph)) is None:
            return []
        proto.name, proto.output[:] = node.proto.name, node.outputs
        return self._put(graph, node, [proto], {})

    def _fuse_bias(self, graph: GraphIndex, node: Node) -> list[Node]:
        for name in node.inputs if node.op[1] == "Add" and self._makes_gemm and not node.attributes else ():
            if (before := self._skippable(graph, name)) and (found := as_gemm(node, before, graph)):
                return self._put(graph, node, *found)
        return []

    def _skippable(self, graph: GraphIndex, name: str) -> Node | None:
        """The standard node of this graph that computes a value, if its readers may do without that value."""
        node = graph.producer(name) if graph.home(name) is graph and name not in self._lenient else None
        return node if node and graph.is_onnx_op(node) and node.inputs and not self._target.keeps(node) else None

    def _put(self, graph: GraphIndex, node: Node, protos: list[NodeProto], facts: dict[str, Facts]) -> list[Node]:
        """Replace a node, unless the target takes it and would not take the new ones."""
        for proto in protos:
            proto.device_configurations.extend(node.proto.device_configurations)
        added, was_refused = read_nodes(protos), self._is_refused(node, graph)
        graph.apply(patch := Patch(None, [node], added, graph.opset_of(node), facts=facts))
        if not was_refused and any(self._is_refused(each, graph) for each in added):
            graph.revert(patch)
            return []
        self.patches.append(patch)
        return added

    def _is_refused(self, node: Node, graph: GraphIndex) -> bool:
        refusal = self._target.refusal(node, graph)
        return refusal is not None and refusal.why in (Why.LACKS_OP, Why.LIMIT)

    def _replace(self, graph: GraphIndex, node: Node, sources: Mapping[str, str]) -> bool:
        """Remove a node whose outputs are there already, under other names."""
        renames = {}
        for output, source in sources.items():
            producer = graph.producer(source) if graph.home(source) is graph else None
            is_renamable = producer and not producer.domain and graph.constant(source) is None
            worth = self._worth(graph, source) if is_renamable else _Worth.OUTPUT
            if worth < min(self._worth(graph, output), _Worth.LENIENT) and graph.can_rename(source, output):
                renames[source] = output
            elif graph.can_rename(output, source):
                renames[output] = source
            else:
                return False
        for output, source in sources.items():
            self._contents[output] = self._key(graph, source)
        self.patches.append(patch := Patch(None, [node], [], renames=renames))
        graph.apply(patch)
        return True

    def _worth(self, graph: GraphIndex, name: str) -> _Worth:
        if graph.is_pinned(name) or name in self._lenient:
            return _Worth.OUTPUT if graph.is_pinned(name) else _Worth.LENIENT
        producer = graph.producer(name)
        return _Worth.NEW if producer and producer.opset and name not in self._own else _Worth.OWN


def _version(node: Node, graph: GraphIndex) -> int:
    """Two versions of an op may give one spelling two meanings."""
    schema = find_schema(node.op_type, graph.opset_of(node))
    return schema.since_version if schema else 0


def drop_dead(graph: GraphIndex) -> list[Patch]:
    """Remove the nodes and constants that lead to no output, in subgraphs too."""
    patches = []
    for node in reversed(graph.nodes):
        if not any(map(graph.is_used, node.outputs)):
            patches.append(Patch(None, [node], []))
            graph.apply(patches[-1])
        elif node.attributes:
            patches += [patch for body in graph.bodies(node) for patch in drop_dead(body)]
    graph.release_unused()
    return patches
