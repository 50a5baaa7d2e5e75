"""Which nodes of the original the converted model computes differently, and by which nodes of its own.

A conversion's patches say which nodes form a region, and whose work it is. The replacement is always read from the
converted model, and a difference that no patch explains is a region too, so that two files serve as well as a result.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
from onnx import AttributeProto, TensorProto

from converters.graph import GraphIndex, Patch
from converters.model import Model, Node, copy_of, inline_functions, node_label, origin_type, read_nodes, sort_nodes
from converters.model.nodes import draws_random_numbers
from converters.runtime.control_flow import DRIVERS, named_bodies
from converters.simplification.names import with_unique_names
from converters.targets.target import step_for
from converters.verification.same_weights import same_values
from custom_op.errors import short_site
from onnx_plugin.semantics.facts import as_dtype

_INTEGERS = (TensorProto.INT32, TensorProto.INT64)

Known = ChainMap[str, bool]
"""The values that the original has computed by now, and whether each depends on its inputs."""


class Kind(Enum):
    CONVERTED = auto()
    REWRITTEN = auto()
    """A standard op in another form, as after raising the opset."""
    KEPT = auto()
    """A vendor node with nothing to compare: it only has to run, for the sake of later nodes."""


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    """Nodes of the original, and those of the converted model that stand for them."""

    nodes: tuple[Node, ...]
    replacement: tuple[Node, ...]
    kind: Kind
    plugin: str | None
    before: GraphIndex
    after: GraphIndex
    root: Node
    """Its last node, or the node of the main graph whose subgraph holds that."""
    outputs: tuple[str, ...]
    """Those that the original uses."""
    compared: tuple[str, ...]
    """Those of them that the converted model has too."""
    reads: tuple[str, ...]
    """The values, other than constants, that either side needs."""
    varies: bool
    """False if weights alone decide its outputs."""
    altered_weights: tuple[str, ...]
    subject: Node
    """The node whose name it goes by: the last that a plugin converted, or else the last."""
    mappings: tuple[Patch, ...] = ()
    """The user's fusions and plugins for standard ops that had a part in the replacement, in their order."""
    converted_at: str | None = None
    """The site of the rule that the subject went through first."""

    @property
    def name(self) -> str:
        return node_label(self.subject.proto)

    @property
    def origin_type(self) -> str:
        return origin_type(self.subject.proto, self.before.versions)

    def enclosed(self) -> list[Node]:
        """The converted nodes in its subgraphs, which can only be compared along with it."""
        left = {(each.op_type, *each.outputs) for each in _inside(self.after, self.replacement)}
        inner = (each for each in _inside(self.before, self.nodes) if not self.before.is_standard(each))
        return [each for each in inner if (each.op_type, *each.outputs) not in left]


@dataclass
class Schedule:
    """One graph of the original, in the order in which it is run."""

    graph: GraphIndex
    nodes: list[Node]
    fixed: set[Node]
    """The nodes that only read weights. Each stands just before its first reader, to keep its result short-lived."""
    regions: dict[Node, Region] = field(default_factory=dict)
    """By their last nodes."""
    bodies: dict[Node, dict[str, "Schedule"]] = field(default_factory=dict)
    """Of the control flow that holds a region."""


class Regions:
    def __init__(self, original: Model, converted: Model, patches: Sequence[Patch], fed: Collection[str]) -> None:
        self._simplified = any(patch.rule is None or patch.constants for patch in patches)
        # A function's nodes are inlined on both sides, and what a rule emitted is part of the first patch's region.
        self._patches = {
            (node.op, name): patch
            for patch in patches
            for node in patch.removed
            for name in node.outputs
            if name and patch.opset and not node.opset
        }
        self._mappings = _mappings_by_origin(patches)
        if (renamed := with_unique_names(original)) is not original and with_unique_names(converted) is converted:
            original = renamed  # as the conversion began
        self.before = _index(original, {op for op, _ in self._patches}, fed)
        self.after = _index(converted, set(), fed)
        self._same_weights: dict[tuple[GraphIndex | None, str], bool] = {}
        self.all: list[Region] = []
        self.schedule = self._pair(self.before, self.after, ChainMap(), None)
        weights = (name for name in self.before.outputs if self.before.constant(name) is not None)
        self.altered_outputs = [name for name in weights if not self._same_output(name)]

    def _pair(self, before: GraphIndex, after: GraphIndex, outer: Known, root: Node | None) -> Schedule:
        known = outer.new_child(dict.fromkeys(before.inputs, True))
        schedule, done = _schedule(before, known), set[Node]()
        for node in schedule.nodes:
            done.add(node)
            first = used_outputs(before, [node])[0]
            patch, twin = (
                self._patches.get((node.op, first)),
                after.producer(first) if after.home(first) is after else None,
            )
            is_whole = patch is not None and not any(old.opset for old in patch.removed)
            others = [before.producer(_first(old)) for old in patch.removed] if patch and is_whole else []
            nodes = [*(each for each in others if each is not None and each is not node), node]
            is_same = patch is None and twin is not None and self._same(node, twin, before, after)
            is_due = not is_same and done.issuperset(nodes)
            compared = [name for name in used_outputs(before, nodes) if after.home(name)] if is_due else []
            if is_same and twin is not None and _is_driven(before, node):
                twins = named_bodies(after, twin)
                inner = {
                    k: self._pair(old, twins[k], known, root or node) for k, old in named_bodies(before, node).items()
                }
                if any(each.regions or each.bodies for each in inner.values()):
                    schedule.bodies[node] = inner
            elif compared or not before.is_standard(node):
                region = self._region(nodes if compared else [node], compared, patch, before, after, known, root)
                self.all.append(schedule.regions.setdefault(node, region))
            known.update(dict.fromkeys(filter(None, node.outputs), node not in schedule.fixed))
        return schedule

    def _region(
        self,
        nodes: list[Node],
        compared: list[str],
        patch: Patch | None,
        before: GraphIndex,
        after: GraphIndex,
        known: Known,
        root: Node | None,
    ) -> Region:
        """Both sides reach back to values that they share, and that the original has computed by then."""
        last, outputs = nodes[-1], used_outputs(before, nodes)
        own = {name for node in nodes for name in node.outputs}
        if compared:
            nodes = before.cone(nodes, lambda name: name not in own and after.home(name) is not None)
        ends = [each for name in compared if after.constant(name) is None and (each := after.producer(name))]
        replacement = after.cone(ends, lambda name: name in known and name not in own)
        new_reads = [*(name for node in replacement for name in after.reads(node)), *compared]
        weights = [name for name in new_reads if after.constant(name) is not None and before.constant(name) is not None]
        altered = tuple(name for name in weights if not self._same_weight(name, before, after))
        made = {name for node in replacement for name in node.outputs}
        further = (name for name in new_reads if name in known and name not in made and after.constant(name) is None)
        old_reads = (name for node in nodes for name in before.reads(node) if before.constant(name) is None)
        reads = tuple(dict.fromkeys([*old_reads, *further]))
        # Simplifying may have taken away the value at which a plugin's nodes ended.
        patches = [*((node, self._patches.get((node.op, _first(node)))) for node in nodes), (last, patch)]
        subject, site = next(((node, each.site) for node, each in patches[::-1] if each and each.site), (last, None))
        found = {each for node in nodes for name in node.outputs for each in self._mappings.get(name, ())}
        mappings = tuple(each for _, each in sorted(found, key=lambda each: each[0]))
        first, site = site, mappings[-1].site if mappings else site
        plugin, kind = site and short_site(site), Kind.CONVERTED if compared else Kind.KEPT
        is_respelt = self._simplified or patch or any(each.op == last.op for each in replacement)
        if plugin is None and before.is_standard(last) and is_respelt:
            kind = Kind.REWRITTEN
        varies = any(map(known.get, reads))
        return Region(
            tuple(nodes), tuple(replacement), kind, plugin, before, after, root or last,
            tuple(outputs), tuple(compared), reads, varies, altered, subject, mappings, first,
        )  # fmt: skip

    def _same(self, old: Node, new: Node, before: GraphIndex, after: GraphIndex, deeply: bool = False) -> bool:
        """Whether two nodes compute the same from the same values. Unless `deeply`, If and its kin need only fit."""
        if (old.op_type, old.domain, len(old.attributes)) != (new.op_type, new.domain, len(new.attributes)):
            return False
        if _trimmed(old.inputs) != _trimmed(new.inputs) or _trimmed(old.outputs) != _trimmed(new.outputs):
            return False
        first, second = before.versions[old.domain], after.versions[old.domain]
        if first != second:
            if old.domain or before.is_standard(old) != after.is_standard(new):
                return False
            older = (old, before, second) if first < second else (new, after, first)
            if before.is_standard(old) and step_for(*older) is not None:
                return False
        twins = {each.name: each for each in new.attributes}
        if not all(each.name in twins and self._same_attribute(each, twins[each.name]) for each in old.attributes):
            return False
        deeply = deeply or not _is_driven(before, old)
        if before.bodies(old):
            bodies = named_bodies(after, new)
            if not all(self._same_body(each, bodies[k], deeply) for k, each in named_bodies(before, old).items()):
                return False
        reads = before.reads(old) if deeply else filter(None, old.inputs)
        return all(before.constant(name) is None or self._same_weight(name, before, after) for name in reads)

    def _same_attribute(self, old: AttributeProto, new: AttributeProto) -> bool:
        if old.HasField("t") and new.HasField("t"):
            return same_values(old.t, self.before.model, new.t, self.after.model)
        return (old.HasField("g") and new.HasField("g")) or old == new

    def _same_body(self, before: GraphIndex, after: GraphIndex, deeply: bool) -> bool:
        if (list(before.inputs), before.outputs) != (list(after.inputs), after.outputs):
            return False
        # No node of the original stands for an output that is a constant, so no region would show it to differ.
        if not all(self._same_weight(name, before, after) for name in before.outputs if before.constant(name)):
            return False
        old, new = _computing(before), _computing(after)
        pairs = zip(old, new, strict=False)
        return not deeply or (len(old) == len(new) and all(self._same(a, b, before, after, True) for a, b in pairs))

    def _same_output(self, name: str) -> bool:
        """A weight that is an output may now be copied there, or be cast from the int32 that a target has for it."""
        source, dtypes = name, list[int]()
        while self.after.constant(source) is None:
            node = self.after.producer(source)
            if node is None or node.domain or node.op_type not in ("Cast", "Identity") or not node.inputs:
                return False
            source, dtypes = node.inputs[0], [node.attribute("to").i] * (node.op_type == "Cast") + dtypes
        if not dtypes:
            old, new = self.before.constant(name), self.after.constant(source)
            return old is not None and new is not None and same_values(old, self.before.model, new, self.after.model)
        values = self.after.array(source)
        steps = [np.asarray(values).astype(as_dtype(each)) for each in dtypes if each in _INTEGERS]
        wanted = np.asarray(self.before.array(name))
        return len(steps) == len(dtypes) and all(np.array_equal(each, wanted) for each in steps)

    def _same_weight(self, name: str, before: GraphIndex, after: GraphIndex) -> bool:
        key = before.home(name), name
        if key not in self._same_weights:
            old, new = before.constant(name), after.constant(name)
            same = old is not None and new is not None and same_values(old, before.model, new, after.model)
            self._same_weights[key] = same
        return self._same_weights[key]


def _mappings_by_origin(patches: Sequence[Patch]) -> dict[str, list[tuple[int, Patch]]]:
    """The user's fusions and mappings, numbered, by the original's values on whose way they lie."""
    found, origins = defaultdict[str, list[tuple[int, Patch]]](list), dict[Node, Collection[str]]()
    for number, patch in enumerate(patches if any(each.mapped is not None for each in patches) else ()):
        made = {name for node in patch.added for name in node.proto.output}
        ends = (node for node in patch.removed if node is patch.removed[-1] or not made.isdisjoint(node.outputs))
        names = {name for node in ends for name in origins.get(node, node.outputs) if name}
        origins.update(dict.fromkeys(patch.added, names))
        for name in names if patch.mapped is not None else ():
            found[name].append((number, patch))
    return found


def used_outputs(graph: GraphIndex, nodes: Sequence[Node]) -> list[str]:
    """Those that anything else reads. Of dead nodes, one output stands for all."""
    return [name for node in nodes for name in node.outputs if graph.is_used(name, nodes)] or [_first(nodes[-1])]


def is_random(graph: GraphIndex, nodes: Sequence[Node]) -> bool:
    """Whether a node, or one in its subgraphs, draws random numbers."""
    return any(map(draws_random_numbers, (*nodes, *_inside(graph, nodes))))


def _index(model: Model, claimed: Collection[tuple[str, str, str]], fed: Collection[str]) -> GraphIndex:
    """Sorted, with its functions inlined but for the calls that a plugin converted as a whole."""
    if model.proto.functions:
        model = Model(copy_of(model.proto), model.weights, model.path)
        inline_functions(model.proto, lambda call: (call.domain, call.op_type, call.overload) not in claimed)
    nodes = read_nodes(model.proto.graph.node)
    return GraphIndex(model, fed, None if sort_nodes(model.proto, nodes) else nodes)


def _schedule(graph: GraphIndex, known: Known) -> Schedule:
    nodes, fixed, varying = _computing(graph), set(), set[str]()
    for node in nodes:
        if (
            any(name in varying or known.get(name) for name in node.inputs)
            or graph.bodies(node)
            or is_random(graph, [node])
        ):
            varying.update(filter(None, node.outputs))
        else:
            fixed.add(node)
    return Schedule(graph, graph.cone(sorted(nodes, key=fixed.__contains__)) if fixed else nodes, fixed)


def _computing(graph: GraphIndex) -> list[Node]:
    return [node for node in graph.nodes if any(node.outputs) and graph.constant(node.outputs[0]) is None]


def _is_driven(graph: GraphIndex, node: Node) -> bool:
    return node.op_type in DRIVERS and not node.domain and bool(graph.bodies(node))


def _inside(graph: GraphIndex, nodes: Iterable[Node]) -> Iterator[Node]:
    return (each for node in nodes for body in graph.bodies(node) for inner in body.walk() for each in inner.nodes)


def _first(node: Node) -> str:
    return next(filter(None, node.outputs), "")


def _trimmed(names: list[str]) -> list[str]:
    while names and not names[-1]:
        names = names[:-1]
    return names
