"""The pass that applies fusions: the built-in ones that recognize spelt-out ops, and then the user's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from converters.conversion.legalize import Applied, Failed, Legalizer
from converters.fusing.cycles import Ranks
from converters.fusing.matching import Bound, Matcher, Nearest, matched_nodes, spelt
from converters.graph import GraphIndex, Patch, RuleFailure
from converters.model import Node, node_label
from converters.model.weights import WeightsNotRead
from converters.rules.fusion import FusionRule
from onnx_plugin.builder.tracing import Input, Output, PatternNode
from onnx_plugin.patterns import Pattern

Filter = Callable[[list[Node]], bool]

_COMPLETE = 1e6  # the progress of a match that fits, but is not taken
_MOST_DECLINES = 16


def fuse(run: Legalizer) -> None:
    """What the target has against the new nodes waits for the next walk, so that a later fusion can read them."""
    rules = run.rules
    recognitions = rules.recognitions(run.target)
    if not (recognitions or rules.fusions):
        return
    run.defers = True
    for graph in list(run.graph.walk()):
        _Fusing(run, graph).fuse(recognitions, rules.fusions)
    run.defers = False


class _Fusing:
    """In one graph. Patterns take turns in the order of their definition, and each goes through the graph in order."""

    def __init__(self, run: Legalizer, graph: GraphIndex) -> None:
        self._run, self._graph = run, graph
        self._matcher = Matcher(graph, run.rules.vendor_ir)
        self._by_op: dict[tuple[str, str], dict[Node, None]] = defaultdict(dict)
        self._ranks: Ranks | None = None
        self._enter(graph.nodes)

    def fuse(self, recognitions: list[FusionRule], fusions: list[FusionRule]) -> None:
        recognized = self._recognize(recognitions)
        # A user's pattern may itself spell out such an op, and then it goes first.
        spellings = {frozenset(node.op_type for node in patch.removed) for patch in recognized}
        ops = [{node.op_type for node in pattern.nodes} for rule in fusions for pattern in rule.patterns]
        if any(spelling <= each for spelling in spellings for each in ops):
            regions = {patch.removed[-1]: set(patch.removed) for patch in recognized}
            self._restore(recognized, lambda patch: True)
            self._apply(fusions, lambda nodes: any(regions[each] <= set(nodes) for each in nodes if each in regions))
            recognized = self._recognize(recognitions)
        self._apply(fusions)
        if restored := self._restore(recognized, self._is_unwanted):
            self._apply(fusions, lambda nodes: not restored.isdisjoint(nodes))
            recognized = [patch for patch in recognized if patch.removed[-1] not in restored]
        self._run.has_deferred |= bool(recognized)
        self._run.log[self._mark : self._mark] = [Applied(self._graph, patch) for patch in recognized]

    def _recognize(self, rules: list[FusionRule]) -> list[Patch]:
        """These patches stay out of the log, and raise no opset, until it is known that they are of use."""
        self._mark, patches = len(self._run.log), list[Patch]()
        for rule in rules:
            for pattern in rule.patterns:
                if all(self._by_op[node.domain, node.op_type] for node in pattern.nodes):
                    patches += self._each(rule, pattern, self._graph.apply, None)
        return patches

    def _is_unwanted(self, patch: Patch) -> bool:
        run, graph = self._run, self._graph
        return any(run.target.refusal(node, graph) and not run.rules.is_mapped(node) for node in patch.added)

    def _restore(self, patches: list[Patch], is_due: Callable[[Patch], bool]) -> set[Node]:
        restored: set[Node] = set()
        for patch in reversed(patches):
            if all(map(self._graph.holds, patch.added)) and is_due(patch):
                self._graph.revert(patch)
                for node in patch.added:
                    del self._by_op[node.domain, node.op_type][node]
                self._enter(patch.removed)
                restored.update(patch.removed)
        return restored

    def _apply(self, rules: list[FusionRule], is_wanted: Filter | None = None) -> None:
        for rule in rules:
            for pattern in rule.patterns:
                for _ in self._each(rule, pattern, self._land, is_wanted):
                    pass
                if is_wanted is None and rule.nearest.progress < _COMPLETE:
                    self._explain(rule, pattern)

    def _land(self, patch: Patch) -> None:
        mark = len(self._run.log)
        self._run.apply(self._graph, patch)
        for entry in self._run.log[mark + 1 :]:
            if isinstance(entry, Applied) and entry.graph is self._graph:
                self._enter(entry.patch.added)

    def _enter(self, nodes: Iterable[Node]) -> None:
        for node in (nodes := list(nodes)):
            domain, op_type, _ = node.op
            self._by_op[domain and node.domain, op_type][node] = None
        if self._ranks is not None:
            self._ranks.add(nodes)

    def _each(
        self, rule: FusionRule, pattern: Pattern, land: Callable[[Patch], None], is_wanted: Filter | None
    ) -> Iterator[Patch]:
        graph, run, last = self._graph, self._run, pattern.ends[0][0]
        for root in self._roots(last):
            if not (self._matcher.has_ops(last, root) and graph.holds(root)):
                continue
            declines = 0
            for bound in self._matcher.matches(pattern, root, rule.nearest):
                nodes = matched_nodes(bound)
                if is_wanted and not is_wanted(nodes):
                    continue
                if obstacle := self._obstacle(rule, pattern, bound, nodes):
                    rule.nearest.note(_COMPLETE, obstacle[0], lambda: obstacle[1:])
                    continue
                try:
                    land(patch := rule.patch(pattern, bound, self._matcher, run.target.opset))
                except RuleFailure as failure:
                    declines += 1
                    if self._is_final(rule, nodes, failure) or declines == _MOST_DECLINES:
                        break
                else:
                    self._enter(patch.added)
                    rule.nearest.progress = math.inf
                    yield patch
                    break

    def _roots(self, last: PatternNode) -> list[Node]:
        """The nodes at which a match may end, in order. An op before the end that is rarer narrows them down."""
        roots = self._by_op[last.domain, last.op_type]
        rarest = min((self._by_op[each.domain, each.op_type] for each in last.producers), key=len, default=roots)
        if 2 * len(rarest) > len(roots):
            return list(roots)
        readers = {reader for node in rarest for name in node.outputs for reader in self._graph.consumers(name)}
        return [root for root in roots if root in readers]

    def _is_final(self, rule: FusionRule, nodes: list[Node], failure: RuleFailure) -> bool:
        """After a decline, the pattern may still fit in another way."""
        if isinstance(failure.__cause__, WeightsNotRead):
            rule.unread += 1
            self._run.taken_for_granted.update(nodes)
            return True
        if failure.is_bug:
            self._run.log.append(Failed(nodes[-1], failure))
        rule.nearest.note(_COMPLETE + 1, nodes[-1], lambda: ("its replacement to serve", str(failure)))
        return failure.is_bug

    def _obstacle(
        self, rule: FusionRule, pattern: Pattern, bound: Bound, nodes: list[Node]
    ) -> tuple[Node, str, str] | None:
        """Why nodes that fit the pattern cannot be replaced: the node, what was expected, and what was found."""
        graph, run = self._graph, self._run
        outputs = {bound[term] for term in pattern.outputs}
        if len(outputs) < len(pattern.outputs):
            return nodes[-1], "a node of its own for each output", "one that fits several"
        inputs = {value for term, value in bound.items() if type(term) is Input and isinstance(value, str)}
        for node in nodes:
            if run.target.keeps(node) or node in run.taken_for_granted or graph.bodies(node):
                return node, "a node that may be replaced", "one that is kept"
            if node.opset and (run.rules.is_on_its_way_back(node, graph) or graph.is_output_of(node, rule)):
                return node, "a node of the model", "what this fusion, or a custom op's standard form, wrote"
            for name in filter(None, node.outputs):
                if name in inputs:
                    return node, "the pattern's inputs to come from outside it", f"{name!r} among them"
                if name not in outputs and graph.is_used(name, nodes):
                    other = next((each for each in graph.consumers(name) if each not in nodes), None)
                    found = f"{spelt(other)} {node_label(other.proto)!r} reading it" if other else "a graph output"
                    return node, f"nothing else to read {name!r}, or the pattern to return it", found
        if len(outputs) > 1:
            self._ranks = self._ranks or Ranks(graph)
            if (between := self._ranks.way_back(set(nodes))) is not None:
                return between, "no path out of the match and back into it", "this node on one, which would be a cycle"
        return None

    def _explain(self, rule: FusionRule, pattern: Pattern) -> None:
        """No root had all that the pattern needs, so see how far each gets, or the nodes before the pattern's last."""
        last, matcher = pattern.ends[0][0], self._matcher
        for root in filter(self._graph.holds, self._by_op[last.domain, last.op_type]):
            next(matcher.matches(pattern, root, rule.nearest), None)
        for term in (each for each in last.inputs if type(each) is Output):
            part = Pattern([term], pattern.optional, pattern.any_constant)
            for root in filter(self._graph.holds, self._by_op[term.node.domain, term.node.op_type]):
                if (bound := next(matcher.matches(part, root, Nearest()), None)) is not None:
                    reader = next(iter(self._graph.readers(bound[term])), None)
                    if reader is not None and spelt(reader) == spelt(last):
                        continue
                    found = matcher.describe(reader.outputs[0]) if reader else "the end of the graph"
                    words = f"{spelt(last)} after {spelt(root)}", found
                    rule.nearest.note(len(bound), reader or root, lambda: words)  # noqa: B023
                    return
        for gone in self._by_op[last.domain, last.op_type]:
            if (taker := getattr(self._graph.removed_by(gone), "rule", None)) and isinstance(taker, FusionRule):
                whole = f"a recognized {taker.name} (--without {taker.name} leaves it spelt out)"
                found = f"it taken by {whole if taker.site is None else f'the fusion {taker.name}'}"
                rule.nearest.note(0.5, gone, lambda: (spelt(last), found))  # noqa: B023
                break
        rule.nearest.note(-0.5, None, lambda: (spelt(last), "no such node in the model"))
