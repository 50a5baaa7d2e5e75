"""Producers, consumers and facts of every value of a graph and its subgraphs, kept true as patches land."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, SparseTensorProto, TensorProto, TypeProto

from converters.graph.patch import Patch, Rule
from converters.model import (
    Model,
    Node,
    Tensor,
    byte_size,
    constant_of,
    find_schema,
    opset_versions,
    plain_domain,
    read_nodes,
    subgraphs,
)
from converters.model.weights import WeightsNotRead
from custom_op.ir import CanonicalOp, TensorType, op_name
from custom_op.stored import read_ops
from onnx_plugin.node import dense_array
from onnx_plugin.semantics.facts import UNKNOWN, Constant, Facts, complete, constant_facts, facts_of, type_from_proto

_SMALL = 1 << 16


class GraphIndex:
    """One graph. Look-ups fall through to the graphs around it, and the protobuf message is never changed.

    An initializer in `variable` counts as an input. `nodes` are the graph's, where the caller has read them already.
    """

    def __init__(
        self,
        model: Model,
        variable: Collection[str] = (),
        nodes: list[Node] | None = None,
        *,
        body: GraphProto | None = None,
        parent: "GraphIndex | None" = None,
        owner: Node | None = None,
    ) -> None:
        self.model, self.parent, self.owner = model, parent, owner
        self.root: GraphIndex = self if parent is None else parent.root
        self.proto = proto = model.proto.graph if body is None else body
        self.versions: Any = opset_versions(model.proto) if parent is None else parent.versions
        self._is_standard = functools.cache(
            lambda op: find_schema(op[1], self.versions[domain := plain_domain(op[0])], domain) is not None
        )
        self.outputs = [value.name for value in proto.output]
        self.known: dict[str, Facts] = {}
        """What has been worked out so far. `facts` also answers for inputs and constants."""
        self.declarations = {value.name: value for value in (*proto.value_info, *proto.output, *proto.input)}
        self.new_constants: dict[str, TensorProto] = {}
        self.released: set[str] = set()
        """The values that removed nodes read or computed."""
        self._constants: dict[str, Tensor] = {tensor.name: tensor for tensor in proto.initializer}
        self._constants.update((sparse.values.name, sparse) for sparse in proto.sparse_initializer)
        # Below IR version 4 every initializer is listed as an input, but is none.
        if parent is not None and model.proto.ir_version >= 4:
            variable = [value.name for value in proto.input]
        self._defaults = {name: self._constants.pop(name) for name in variable if name in self._constants}
        self.inputs = dict.fromkeys(value.name for value in proto.input if value.name not in self._constants)
        self._producers: dict[str, Node] = {}
        self.own_producer = self._producers.get
        """The node that computes a value, if it is one of this graph's."""
        self._consumers: dict[str, dict[Node, GraphIndex]] = {}
        self._pinned = set(self.outputs)
        self._bodies: dict[Node, list[GraphIndex]] = {}
        self._removed_bodies: dict[Node, list[GraphIndex]] = {}
        self._made_by: dict[Node, Patch] = {}
        self._removed_by: dict[Node, Patch] = {}
        self._constant_names: dict[object, str] = {}
        self._shared: dict[str, bool] = {}
        self._is_unsorted = False
        self._first_nodes = read_nodes(proto.node) if nodes is None else nodes
        self._nodes: list[Node] | None = self._first_nodes
        self._link(self._first_nodes, parent.made_by(owner) if parent and owner else None)

    @property
    def nodes(self) -> list[Node]:
        """In an order in which they can run."""
        if self._nodes is None:
            self._nodes = list(self._patched(self._first_nodes))
            if self._is_unsorted:
                self._nodes = self.cone(sorted(self._nodes, key=lambda node: node.op_type != "Constant"))
        return self._nodes

    def walk(self) -> Iterator["GraphIndex"]:
        """This graph and all below it."""
        yield self
        for bodies in self._bodies.values():
            for body in bodies:
                yield from body.walk()

    def bodies(self, node: Node) -> Sequence["GraphIndex"]:
        """Of a node of this graph, or of one around it."""
        return self._bodies.get(node) or (self.parent.bodies(node) if self.parent and node.attributes else ())

    def home(self, name: str) -> "GraphIndex | None":
        """The graph that defines a value."""
        if name in self._producers or name in self._constants or name in self.inputs or name in self._defaults:
            return self
        return self.parent and self.parent.home(name)

    def producer(self, name: str) -> Node | None:
        return (self.home(name) or self)._producers.get(name)

    def consumers(self, name: str) -> Collection[Node]:
        """The nodes that read a value, in subgraphs too."""
        return (self.home(name) or self)._consumers.get(name, {}).keys()

    def readers(self, name: str) -> list[Node]:
        """The nodes of this graph that read one of its values, themselves or in their subgraphs."""
        found: list[Node | None] = []
        for node, graph in self._consumers.get(name, {}).items():
            found.append(node)
            while graph is not self and graph.parent is not None:
                found[-1], graph = graph.owner, graph.parent
        return list(filter(None, found))

    def is_used(self, name: str, beyond: Collection[Node] = ()) -> bool:
        """Whether a value of this graph is one of its outputs, or is read by a node other than those given."""
        return name in self._pinned or any(node not in beyond for node in self._consumers.get(name, ()))

    def is_pinned(self, name: str) -> bool:
        return name in self._pinned

    def can_rename(self, old: str, new: str) -> bool:
        """Not if a subgraph that reads this graph's `old` has a value of its own that is called `new`."""
        readers = set(self._consumers.get(old, {}).values()) - {self}
        return old not in self._pinned and all(each.home(new) is self.home(new) for each in readers)

    def pin(self, names: Iterable[str]) -> None:
        """Count these values as used, as the graph's outputs are."""
        self._pinned.update(names)

    def release_unused(self) -> None:
        """Let go of the constants that nothing reads."""
        self.released.update(name for name in self._constants if not self.is_used(name))

    def holds(self, node: Node) -> bool:
        return node not in self._removed_by

    def removed_by(self, node: Node) -> Patch | None:
        return self._removed_by.get(node)

    def made_by(self, node: Node) -> Patch | None:
        """The patch that added a node, or the node around it."""
        return self._made_by.get(node) or (self.parent.made_by(self.owner) if self.parent and self.owner else None)

    def lineage(self, node: Node) -> list[Patch]:
        """The patches that led from a node of the model to this one, the latest first."""
        patches: list[Patch] = []
        while node.opset and node in self._made_by:
            patches.append(self._made_by[node])
            node = patches[-1].removed[-1]
        return patches + (self.parent.lineage(self.owner) if node.opset and self.parent and self.owner else [])

    def is_output_of(self, node: Node, rule: Rule) -> bool:
        return any(patch.rule == rule for patch in self.lineage(node))

    def constants_read(self, nodes: Iterable[Node]) -> dict[str, Facts]:
        return {name: self.facts(name) for node in nodes for name in node.inputs if self.constant(name) is not None}

    def reads(self, node: Node) -> list[str]:
        """The values that a node needs, each once: its connected inputs, then what its subgraphs take from outside."""
        reads = dict.fromkeys(node.inputs)
        for body in self.bodies(node):
            inner = [*(name for each in body.nodes for name in body.reads(each)), *body.outputs]
            reads.update(dict.fromkeys(name for name in inner if body.home(name) is not body))
        reads.pop("", None)
        return list(reads)

    def cone(self, ends: Iterable[Node], stop: Callable[[str], bool] | None = None) -> list[Node]:
        """These nodes, each after those that it needs: back to where `stop` says, or else to this graph's inputs."""
        ordered: dict[Node, None] = {}
        for pending in ([node] for node in ends):
            while pending:
                names = [name for name in self.reads(pending[-1]) if self.constant(name) is None]
                if stop is None:
                    needed = [self._producers.get(name) for name in names]
                else:
                    needed = [self.producer(name) for name in names if not stop(name)]
                if missing := [each for each in needed if each is not None and each not in ordered]:
                    pending += reversed(missing)
                else:
                    ordered[pending.pop()] = None
        return list(ordered)

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """These values of this graph, and all that they are computed from."""
        found = set(names)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.outputs):
                found.update(self.reads(node))
        return found

    def is_standard(self, node: Node) -> bool:
        """Whether ONNX itself defines the node's op at the imported version."""
        return self.root._is_standard(node.op)

    def is_onnx_op(self, node: Node) -> bool:
        """Whether it is a standard op of the default domain: the model's own, or one that a rule wrote."""
        return not node.domain and bool(find_schema(node.op_type, node.opset) if node.opset else self.is_standard(node))

    def custom_op(self, node: Node) -> CanonicalOp | None:
        """The canonical IR that a rule wrote a node by, or that the model stores for it."""
        patch = self.made_by(node) if node.opset and node.outputs else None
        emitted = patch and patch.custom_ops.get(node.outputs[0])
        return emitted or self.root.stored_ops.get(op_name(node.domain, node.op_type))

    @functools.cached_property
    def stored_ops(self) -> dict[str, CanonicalOp]:
        return read_ops(self.model.proto)

    def opset_of(self, node: Node) -> int:
        """The opset whose form of a standard op the node has."""
        return node.opset or self.versions[""]

    def weight_bytes(self, node: Node) -> int:
        constants = (self.constant(name) for name in self.reads(node))
        return sum(byte_size(each) or 0 for each in constants if isinstance(each, TensorProto))

    def constant(self, name: str) -> Tensor | None:
        return (self.home(name) or self)._constants.get(name)

    def array(self, name: str) -> np.ndarray | None:
        """The value of a constant."""
        constant, read = self.constant(name), self.model.weights.array
        if isinstance(constant, SparseTensorProto):
            return dense_array(constant, read)
        return None if constant is None else read(constant)

    def small_array(self, name: str) -> np.ndarray | None:
        """The value of a constant such as a scale, an axis or a shape. A dry run has none of those on disk."""
        constant = self.constant(name)
        try:
            return self.array(name) if constant is not None and math.prod(constant.dims) <= _SMALL else None
        except WeightsNotRead:
            return None

    def declared(self, name: str) -> TypeProto | None:
        """The type that the model itself states."""
        value = (self.home(name) or self).declarations.get(name)
        return value.type if value is not None and value.type.WhichOneof("value") else None

    def stated(self, name: str) -> Facts:
        kind = self.declared(name)
        return facts_of(UNKNOWN if kind is None else type_from_proto(kind))

    def facts(self, name: str) -> Facts:
        if name in self.known:
            return self.known[name]
        if (home := self.home(name)) is not self:
            return facts_of(UNKNOWN) if home is None else home.facts(name)
        if name in self._constants:
            self.known[name] = self._constant_facts(name, self._constants[name])
        elif name not in self._producers:
            default = self._constant_facts(name, self._defaults[name]).dtype if name in self._defaults else None
            self.known[name] = facts_of(complete(self.stated(name).type, TensorType(default, None)))
        return self.known.get(name) or facts_of(UNKNOWN)

    def fresh_name(self, stem: str) -> str:
        """A name that no value or node has, at any depth."""
        name, count, taken = stem, 0, self.root.names
        while name in taken:
            count += 1
            name = f"{stem}_{count}"
        taken.add(name)
        return name

    @functools.cached_property
    def names(self) -> set[str]:
        names: set[str] = set()
        for graph in self.walk():
            names.update(graph._producers, graph._constants, graph._defaults, graph.declarations)
            names.update([node.proto.name for node in graph.nodes])
        return names

    def add_constant(self, facts: Facts, stem: str) -> str:
        """Name a constant that a patch is going to read. If none does, it is not written."""
        assert facts.constant is not None
        if facts.constant.identity not in self._constant_names:
            name = self._constant_names[facts.constant.identity] = self.fresh_name(stem)
            self._constants[name] = self.new_constants[name] = facts.constant.tensor
            self.known[name] = facts
        return self._constant_names[facts.constant.identity]

    def apply(self, patch: Patch) -> None:
        self._unlink(patch.removed)
        if len(patch.removed) > 1:
            # The new nodes stand where the last one did, so an earlier output's reader may come before them.
            self._is_unsorted |= any(self.is_used(name) for node in patch.removed[:-1] for name in node.outputs)
        self._removed_by.update(dict.fromkeys(patch.removed, patch))
        self._made_by.update(dict.fromkeys(patch.added, patch))
        self.declarations.update((value.name, value) for value in patch.declarations)
        for name, facts in patch.constants.items():
            assert facts.constant is not None
            self._constants[name] = self.new_constants[name] = facts.constant.tensor
            self.known[name] = facts
        self._link(patch.added, patch)
        for old, new in patch.renames.items():
            self._rename(old, new)
        self._nodes = None

    def revert(self, patch: Patch) -> None:
        """Take back the latest patch."""
        assert not patch.renames
        self._unlink(patch.added)
        for name in patch.constants:
            del self._constants[name], self.new_constants[name]
            self.known[name] = facts_of(self.known[name].type)
        restored = {name for node in patch.removed for name in node.outputs}
        for name in (name for node in patch.added for name in node.outputs if name not in restored):
            self.known.pop(name, None)
        for node in patch.removed:
            del self._removed_by[node]
        self._link(patch.removed, None)
        self._nodes = None

    def reset_bodies(self, node: Node) -> None:
        """Forget what has been worked out of a node's subgraphs."""
        self._unlink([node])
        self._removed_bodies.pop(node, None)
        self._link([node], self.made_by(node))

    def detach(self) -> None:
        """Stop counting this subgraph's nodes as consumers of the values around it."""
        self._unlink(self.nodes)

    def _rename(self, old: str, new: str) -> None:
        if (producer := self._producers.pop(old, None)) is not None:
            producer.outputs[producer.outputs.index(old)], producer.is_rewired = new, True
            self._producers[new], self.known[new] = producer, self.facts(old)
            self.released.add(old)
        readers = self._consumers.pop(old, {})
        for node in readers:
            node.is_rewired = True
            for _ in range(node.inputs.count(old)):
                node.inputs[node.inputs.index(old)] = new
        (self.home(new) or self)._consumers.setdefault(new, {}).update(readers)

    def _patched(self, nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            if (patch := self._removed_by.get(node)) is None:
                yield node
            elif node is patch.removed[-1]:
                yield from self._patched(patch.added)

    def _link(self, nodes: Sequence[Node], patch: Patch | None) -> None:
        self._producers.update({name: node for node in nodes for name in node.outputs if name})
        for node in nodes:
            if patch is not None:
                node.opset = patch.opsets.get(node.outputs[0], patch.opset) if node.outputs else patch.opset
                for name in node.outputs:
                    # A node that is rewritten again has been inferred already, and better than from its parts.
                    new, old = patch.facts.get(name), self.known.get(name)
                    if new is not None and (old is None or (old.shape is None and new.is_typed)):
                        self.known[name] = new
            for name in filter(None, node.inputs):
                home = self if self.parent is None else self.home(name) or self.root
                home._consumers.setdefault(name, {})[node] = self
            if not node.attributes:
                continue
            if (constant := constant_of(node)) is not None:
                self._constants[node.outputs[0]] = constant
            elif graphs := subgraphs(node.proto):
                patched = self._removed_bodies.pop(node, [])  # a node that comes back has them as they were
                for body in patched:
                    body._link(body.nodes, None)
                fresh = (GraphIndex(self.model, body=each, parent=self, owner=node) for each in graphs)
                self._bodies[node] = patched or list(fresh)
                for body in self._bodies[node]:
                    for name in body.outputs:
                        (body.home(name) or body).pin([name])
                    if patch is not None:
                        body.known.update({name: patch.facts[name] for name in body.inputs if name in patch.facts})

    def _unlink(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self._bodies:
                self._removed_bodies[node] = self._bodies.pop(node)
                for body in self._removed_bodies[node]:
                    body.detach()
            for name in filter(None, node.inputs):
                home = self.home(name) or self.root
                home._consumers.get(name, {}).pop(node, None)
                home.released.add(name)
        for name in (name for node in nodes for name in node.outputs if name):
            del self._producers[name]
            self._constants.pop(name, None)
            self.released.add(name)

    def _constant_facts(self, name: str, tensor: Tensor) -> Facts:
        if isinstance(tensor, TensorProto):
            constant = Constant(tensor, self.model.weights.array, object())
        else:
            dense = TensorProto(data_type=tensor.values.data_type, dims=tensor.dims)
            constant = Constant(dense, lambda _: dense_array(tensor, self.model.weights.array), object())
        constant.is_shared = functools.partial(self._is_shared, name)
        return constant_facts(constant)

    def _is_shared(self, name: str) -> bool:
        """Whether a value would still be needed with all the nodes of one op gone."""
        if name not in self._shared:
            ops = {""} if name in self._pinned else set()
            for node, graph in self._consumers.get(name, {}).items():
                while (patch := graph._made_by.get(node)) is not None and patch.opset:
                    node = patch.removed[-1]
                ops.add(node.op_type)
            self._shared[name] = len(ops) > 1 or "Identity" in ops
        return self._shared[name]
