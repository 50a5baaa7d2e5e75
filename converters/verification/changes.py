"""Which nodes of the original the converted model computes differently, and by which nodes of its own.

Nothing here trusts the converter: the two graphs are compared by value name, so two files serve as well as a result.
"""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from onnx import AttributeProto, GraphProto, NodeProto

from converters.conversion import ConvertedNode
from converters.model import (
    Model,
    copy_of,
    inline_functions,
    is_standard,
    node_label,
    node_reads,
    opset_versions,
    origin_type,
    plain_domain,
    sort_nodes,
    subgraphs,
    walk_nodes,
)
from converters.verification.same_weights import same_values
from converters.verification.scope import Scope
from custom_op.errors import short_site

PROBE_DOMAIN = "onnx_plugin.probe"

# The opsets at which a standard op changed its meaning while a node of it may read just as before.
_REDEFINED = {
    "DFT": 20,
    "GroupNormalization": 21,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Resize": 11,
    "RoiAlign": 16,
    "Softmax": 13,
}

Known = ChainMap[str, bool]  # the values that the original has by now, and whether each depends on its inputs


class Kind(Enum):
    CONVERTED = "converted"
    REWRITTEN = "rewritten"  # a standard op in another form, as after raising the opset
    KEPT = "kept"  # a vendor node with nothing to compare: it only has to run, for the sake of later nodes


@dataclass(eq=False)
class Change:
    """A node of the original, and the nodes of the converted model that stand for it."""

    node: NodeProto
    kind: Kind
    name: str
    origin_type: str
    plugin: str | None
    before: Scope
    after: Scope
    root: NodeProto  # the node itself, or the node of the main graph whose subgraph holds it
    outputs: list[str]  # those that the original uses
    compared: list[str]  # those of them that the converted model has too
    reads: list[str]  # the values, other than constants, that the node or its replacement needs
    replacement: list[NodeProto] = field(default_factory=list)
    varies: bool = True  # False if weights alone decide its outputs
    spans_more: bool = False  # the replacement also stands for earlier nodes, whose values it does not name
    altered_weights: list[str] = field(default_factory=list)
    # The name and origin type of converted nodes in subgraphs that Python cannot drive.
    enclosed: list[tuple[str, str]] = field(default_factory=list)


class Changes:
    """The changes in graph order, and `probed`: the original with a probe node in the place of each."""

    def __init__(
        self, original: Model, converted: Model, labels: Iterable[ConvertedNode], fed: Collection[str]
    ) -> None:
        self._labels = {(each.origin_type, name): each for each in labels for name in each.outputs if name}
        claimed = {origin for origin, _ in self._labels}
        original, converted = _flattened(original, claimed), _flattened(converted, set())
        self._old, self._new = opset_versions(original.proto), opset_versions(converted.proto)
        self._same_weights: dict[tuple[Scope | None, str], bool] = {}
        self.before = Scope(original, original.proto.graph, fed=fed)
        self.after = Scope(converted, converted.proto.graph, fed=fed)
        self.all: list[Change] = []
        proto = copy_of(original.proto)
        self._pair(self.before, self.after, proto.graph, ChainMap(), None)
        self.probed = Model(proto, original.weights)

    def altered_outputs(self) -> list[str]:
        """The model's outputs that are weights, and differ. No node stands for them."""
        weights = (value.name for value in self.before.graph.output if self.before.constant(value.name) is not None)
        return [name for name in weights if not self._same_weight(name, self.before, self.after)]

    def _pair(self, before: Scope, after: Scope, probed: GraphProto, outer: Known, root: NodeProto | None) -> None:
        graph = before.graph
        used = {name for node in before.nodes for name in node_reads(node)} | {value.name for value in graph.output}
        known = outer.new_child({v.name: True for v in graph.input if before.constant(v.name) is None})
        for node, probe in zip(graph.node, probed.node, strict=True):
            named = [name for name in node.output[:] if name]
            if not named or before.constant(named[0]) is not None:
                continue
            outputs = [name for name in named if name in used] or named[:1]
            twin = after.producer(outputs[0]) if after.home(outputs[0]) is after else None
            label = self._labels.get((origin_type(node, self._old), outputs[0])) if self._labels else None
            standard = is_standard(node, self._old)
            same = twin is not None and label is None and self._same(node, twin, before, after)
            if same and standard and twin is not None:
                for old, new, copy in zip(_bodies(node), _bodies(twin), _bodies(probe), strict=True):
                    inner = Scope(before.model, old, before), Scope(after.model, new, after)
                    self._pair(*inner, copy, known, root or node)
            else:
                compared = [] if same else [name for name in outputs if after.home(name) is not None]
                if compared or not standard:
                    change = self._change(node, before, after, root or node, outputs, compared, label)
                    self._slice(change, known)
                    self._place(change, probe)
            known.update(dict.fromkeys(outputs, bool(subgraphs(node)) or any(map(known.get, node.input[:]))))

    def _change(
        self,
        node: NodeProto,
        before: Scope,
        after: Scope,
        root: NodeProto,
        outputs: list[str],
        compared: list[str],
        label: ConvertedNode | None,
    ) -> Change:
        kind = Kind.CONVERTED if compared else Kind.KEPT
        name, plugin = (label.name, short_site(label.site)) if label else (node_label(node), None)
        reads = [name for name in node_reads(node) if before.constant(name) is None]
        return Change(
            node, kind, name, origin_type(node, self._old), plugin, before, after, root, outputs, compared, reads
        )

    def _slice(self, change: Change, known: Known) -> None:
        """Walk back from the outputs to values that the original has computed by then."""
        pending, seen, boundary = list(change.compared), set(change.compared), []
        while pending:
            name = pending.pop()
            if change.after.constant(name) is not None:
                was_weight = change.before.constant(name) is not None
                if was_weight and not self._same_weight(name, change.before, change.after):
                    change.altered_weights.append(name)
            elif name in known or (producer := change.after.producer(name)) is None:
                boundary.append(name)
            else:
                change.replacement.append(producer)
                pending = [each for each in pending if each not in producer.output]
                seen.update(producer.output)
                pending += [each for each in node_reads(producer) if each not in seen]
                seen.update(pending)
        further = [name for name in boundary if name not in change.reads and name in known]
        change.reads += further
        change.spans_more = bool(further)
        change.varies = any(map(known.get, change.reads))
        node = change.node
        rewritten = any((new.op_type, new.domain) == (node.op_type, node.domain) for new in change.replacement)
        if rewritten and change.plugin is None and is_standard(node, self._old):
            change.kind = Kind.REWRITTEN
        if change.compared and subgraphs(node):
            left = {(each.op_type, *each.output) for new in change.replacement for each in _inside(new)}
            change.enclosed = [
                (node_label(each), origin_type(each, self._old))
                for each in _inside(node)
                if not is_standard(each, self._old) and (each.op_type, *each.output) not in left
            ]

    def _place(self, change: Change, probe: NodeProto) -> None:
        probe.CopyFrom(NodeProto(name=change.name, domain=PROBE_DOMAIN, input=change.reads, output=change.outputs))
        probe.op_type = str(len(self.all))
        self.all.append(change)

    def _same(self, old: NodeProto, new: NodeProto, before: Scope, after: Scope) -> bool:
        """Whether two nodes compute the same from the same values. The bodies of If and its kin are paired apart."""
        domain = plain_domain(old.domain)
        if (old.op_type, domain) != (new.op_type, plain_domain(new.domain)):
            return False
        if _trimmed(old.input) != _trimmed(new.input) or _trimmed(old.output) != _trimmed(new.output):
            return False
        standard = is_standard(old, self._old)
        low, high = sorted((self._old[domain], self._new[domain]))
        if low != high:
            redefined = low < _REDEFINED.get(old.op_type, 0) <= high
            if domain or redefined or standard != is_standard(new, self._new):
                return False
        if len(old.attribute) != len(new.attribute):
            return False
        if not all(self._same_attribute(*pair, before, after, standard) for pair in _attribute_pairs(old, new)):
            return False
        reads = filter(None, old.input) if standard else node_reads(old)
        return all(before.constant(name) is None or self._same_weight(name, before, after) for name in reads)

    def _same_attribute(
        self, old: AttributeProto, new: AttributeProto, before: Scope, after: Scope, standard: bool
    ) -> bool:
        if old.name != new.name:
            return False
        if old.HasField("t") and new.HasField("t"):
            return same_values(old.t, before.model, new.t, after.model)
        if not (old.HasField("g") and new.HasField("g")):
            return old == new
        if _ports(old.g) != _ports(new.g):
            return False
        before, after = Scope(before.model, old.g, before), Scope(after.model, new.g, after)
        # No node of the original stands for an output that is a constant, so no probe would see it differ.
        returned = (value.name for value in old.g.output if before.constant(value.name) is not None)
        if not all(self._same_weight(name, before, after) for name in returned):
            return False
        if standard:
            return True
        return len(before.nodes) == len(after.nodes) and all(
            self._same(first, second, before, after) and self._same_bodies(first, second, before, after)
            for first, second in zip(before.nodes, after.nodes, strict=True)
        )

    def _same_bodies(self, old: NodeProto, new: NodeProto, before: Scope, after: Scope) -> bool:
        return all(self._same_attribute(*pair, before, after, False) for pair in _attribute_pairs(old, new))

    def _same_weight(self, name: str, before: Scope, after: Scope) -> bool:
        key = before.home(name), name
        if key not in self._same_weights:
            old, new = before.constant(name), after.constant(name)
            same = old is not None and new is not None and same_values(old, before.model, new, after.model)
            self._same_weights[key] = same
        return self._same_weights[key]


def _flattened(model: Model, claimed: Collection[str]) -> Model:
    """A sorted copy with its functions inlined, but for the calls that a plugin converted as a whole."""
    proto = copy_of(model.proto)
    versions = opset_versions(proto)
    inline_functions(proto, lambda call: origin_type(call, versions) not in claimed)
    sort_nodes(proto)
    return Model(proto, model.weights, model.path)


def _sorted_attributes(node: NodeProto) -> list[AttributeProto]:
    return sorted(node.attribute[:], key=lambda attribute: attribute.name)


def _attribute_pairs(old: NodeProto, new: NodeProto) -> Iterator[tuple[AttributeProto, AttributeProto]]:
    return zip(_sorted_attributes(old), _sorted_attributes(new), strict=True)


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in _sorted_attributes(node) if attribute.HasField("g")]


def _inside(node: NodeProto) -> Iterator[NodeProto]:
    return (each for graph in subgraphs(node) for each in walk_nodes(graph))


def _ports(graph: GraphProto) -> tuple[list[str], list[str]]:
    return [value.name for value in graph.input], [value.name for value in graph.output]


def _trimmed(names: Iterable[str]) -> list[str]:
    listed = list(names)
    while listed and not listed[-1]:
        listed.pop()
    return listed
