"""Applies rules until the target accepts every node, and collects the nodes for which none serves."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from converters.conversion import propagation
from converters.graph import GraphIndex, Patch, RuleFailure
from converters.graph.patch import NeedsOpset
from converters.model import Node, function_key, node_label
from converters.model.functions import call_body
from converters.model.weights import WeightsNotRead
from converters.rules.expansions import is_cheap_to_expand
from converters.rules.selection import Op, Rules
from converters.simplification.branches import TakeBranch, is_decided
from converters.targets.target import Refusal, Target, Why
from custom_op.errors import BindingError, short_site
from custom_op.standard import standard_op
from onnx_plugin.semantics.facts import UNKNOWN, Type, facts_of
from onnx_plugin.semantics.inference import either_type
from onnx_plugin.semantics.schemas import check_inputs

_DEFERRED = (Why.NEWER_FORM, Why.LACKS_OP, Why.LIMIT)
_MOST_REASONS = 3


class Applied(NamedTuple):
    graph: GraphIndex
    patch: Patch
    cures: Refusal | None = None
    """What the target had against a standard node, unless that came with another cure."""


class Failed(NamedTuple):
    """A node of the model for which a rule gave no patch. If it `stays`, that does not stop the conversion."""

    node: Node
    failure: RuleFailure | None
    """None if there is no rule for it."""
    stays: bool = False
    refusal: Refusal | None = None


class Objection(NamedTuple):
    """onnx's inference refuses a node of the model."""

    node: Node
    error: BindingError


class Legalizer:
    """Walks a graph once in order, so that each rule sees the facts of its node's inputs.

    The target's opset rises when a patch needs it, and the nodes behind are then out of date until the next walk.
    With `guesses_loops`, a loop's declarations decide which sizes its body may count on.
    """

    def __init__(self, graph: GraphIndex, target: Target, rules: Rules, guesses_loops: bool = True) -> None:
        self.graph, self.target, self.rules = graph, target, rules
        self.log: list[Applied | Failed | Objection] = []
        self.opset_reason: str | None = None
        self.gave_up_sizes = False
        self.defers = False
        """Leave the standard nodes that the target refuses for a later walk, when they are simplified and fused."""
        self.has_deferred = False
        self.taken_for_granted: set[Node] = set()
        """In a dry run, the nodes that a fusion would replace if it could read their weights."""
        self._guesses_loops, self._is_narrow, self._depth = guesses_loops, target.is_narrow, 0
        self._loop_types: dict[tuple[str, ...], list[Type]] = {}
        self._declined: set[Node] = set()

    def walk(self, graph: GraphIndex | None = None) -> None:
        graph = graph or self.graph
        for node in graph.nodes:
            if graph.holds(node) and node not in self.taken_for_granted:
                self._visit(graph, node)

    def _visit(self, graph: GraphIndex, node: Node) -> None:
        """Raises a RuleFailure for a node of the patch that is being applied, since that patch is then of no use."""
        op = self.rules.op(node.op, node.opset)
        is_new = not node.opset and not any(map(graph.known.__contains__, node.outputs))
        simplifies = (
            self.target.simplifies
            and op.schema
            and (not op.plugin or self.rules.maps_last)
            and not self.target.keeps(node)
        )
        if node.attributes and graph.bodies(node):
            if simplifies and is_decided(node, graph):
                self._land(graph, TakeBranch().rewrite(node, graph, self.target.opset))
                return
            self._walk_bodies(graph, node, is_new)
        # A target may refuse a standard node for its outputs' types, so those come first.
        error = propagation.infer(graph, node, op.schema) if is_new and op.schema else None
        if simplifies and not error and node.outputs and self._fold(graph, node):
            return
        # Most nodes are standard, of the target's opset and nobody's business, and speed counts for them.
        is_plain = op.schema and not op.plugin and (node.opset or graph.versions[""]) == self.target.opset
        if (self._is_narrow or not is_plain or op.schema.domain) and self._rewrite(graph, node, op):  # type: ignore[union-attr]
            return
        if is_new and op.schema is None:
            self._infer_other(graph, node, op)
        elif error:
            self._note_objection(graph, node, op, error)

    def _fold(self, graph: GraphIndex, node: Node) -> bool:
        if node.opset:
            propagation.refine(graph, node)
        constants = self.rules.fold.folder.if_cheap(node, graph)
        if constants is None and self._lays_out_a_weight(graph, node):
            with suppress(RuleFailure):
                constants = self.rules.fold.folder.at_any_cost(node.outputs, graph)
        if constants is not None:
            self._land(graph, self.rules.fold.patch(node, graph, constants))
        return constants is not None

    def _lays_out_a_weight(self, graph: GraphIndex, node: Node) -> bool:
        """A chip needs its weights in the form that its mappings ask for, whatever room that takes."""
        if node.op[1] not in ("Cast", "Transpose") or not node.inputs or graph.constant(node.inputs[0]) is None:
            return False
        return self.rules.is_mapped(node) or any(each.mapped is not None for each in graph.lineage(node))

    def _rewrite(self, graph: GraphIndex, node: Node, op: Op) -> bool:
        """False if the node is still there."""
        if self.defers and self.rules.waits(node, op):
            self.has_deferred = True
            return False
        refusal = None if op.is_function and not node.opset else self.target.refusal(node, graph)
        if refusal and self.defers and refusal.why in _DEFERRED and not (op.plugin or node.domain):
            # A newer op would only be expanded, and then be recognized again for the fusions.
            is_awaited = bool(self.rules.fusions) and is_cheap_to_expand(node.op_type)
            if node.opset <= self.target.opset or is_awaited:
                refusal, self.has_deferred = None, True
        is_emitted, failures = bool(node.opset and self._depth), list[RuleFailure]()
        for rule in self.rules.for_node(node, graph, refusal, self.target):
            if graph.is_output_of(node, rule) or (rule is op.plugin and node in self._declined):
                continue
            is_cure = rule is not op.plugin and refusal is not None and refusal.why in _DEFERRED
            try:
                self.apply(
                    graph,
                    rule.rewrite(node, graph, self.target.opset),
                    refusal if is_cure and not self._depth else None,
                )
            except RuleFailure as failure:
                failures.append(failure)
                if is_cure and not failure.is_bug:
                    continue
                is_final = failure.blocks or (refusal is not None and refusal.why is Why.UNKNOWN_OP)
                if not is_emitted:
                    self._declined.add(node)
                    self.log.append(Failed(node, failure, stays=not is_final))
                elif is_final:
                    raise
                if is_final:
                    return False
            else:
                return True
        if refusal is None:
            return False
        needed = max([refusal.opset, *(each.needed for each in failures if isinstance(each, NeedsOpset))]) or node.opset
        if refusal.why is Why.NEWER_FORM and self.target.opset < needed <= self.target.highest_opset:
            self._require(needed, f"this use of {node.op_type}", graph, node)
        elif refusal.why is not Why.UNKNOWN_OP:
            incurable = self._incurable(graph, node, refusal, failures, is_emitted)
            # A dry run cannot tell what a cure that reads the weights would give.
            causes = (each.__cause__ for each in failures)
            incurable.__cause__ = next((each for each in causes if isinstance(each, WeightsNotRead)), None)
            if is_emitted:
                raise incurable
            self.log.append(Failed(node, incurable, refusal=refusal))
        elif is_emitted:
            raise RuleFailure(f"it emits {op.origin_type}: {self._dead_end(node, op)}")
        else:
            self.log.append(Failed(node, None))
        return False

    def _incurable(
        self, graph: GraphIndex, node: Node, refusal: Refusal, failures: list[RuleFailure], is_emitted: bool
    ) -> RuleFailure:
        reason, needed = refusal.reason, refusal.opset
        if refusal.why is Why.NEWER_FORM and not reason:
            lowering = failures.pop(0) if failures else None
            reason = f"{node.op_type} cannot be written at opset {self.target.opset}: {lowering}"
            if isinstance(lowering, NeedsOpset):
                reason, needed = str(lowering), lowering.needed
        if needed and needed <= (self.target.max_opset or needed):
            reason += f"; pass --opset {needed} or higher"
        tried = list(dict.fromkeys(filter(None, map(str, failures))))[-_MOST_REASONS:]
        if is_emitted:
            why = [each for each in tried[-1:] if reason not in each]
            return RuleFailure(f"it emits {node.op_type}, and {reason}" + "".join(f" ({each})" for each in why))
        origin = next((each.removed[-1] for each in reversed(graph.lineage(node))), node)
        reason += f". It was written for {self.rules.op(origin.op).origin_type}" if origin.op != node.op else ""
        return RuleFailure(reason + (f". No rule could replace it: {'; '.join(tried)}" if tried else ""))

    def _dead_end(self, node: Node, op: Op) -> str:
        return "its standard forms keep emitting each other" if op.plugin else self.rules.why_unclaimed(node)

    def apply(self, graph: GraphIndex, patch: Patch, cures: Refusal | None = None) -> None:
        """Apply a patch and legalize its nodes in turn, or leave everything as it was and raise a RuleFailure."""
        mark, target, reason, node = len(self.log), self.target, self.opset_reason, patch.removed[-1]
        self._depth += 1
        try:
            # A patch that needs more than the target allows may still do, once its nodes are taken down one by one.
            if patch.opset <= target.highest_opset:
                self._require(patch.opset, patch.opset_reason, graph, node)
            self._land(graph, patch, cures)
        except RuleFailure as failure:
            self._roll_back(mark)
            self.target, self.opset_reason = target, reason
            if failure.plugin is None and patch.site is not None:
                failure.plugin = short_site(patch.site)
            failure.blocks = True
            raise
        finally:
            self._depth -= 1

    def _land(self, graph: GraphIndex, patch: Patch, cures: Refusal | None = None) -> None:
        graph.apply(patch)
        self.log.append(Applied(graph, patch, cures))
        kept = [name for each in patch.removed for name in each.outputs if name in patch.facts]
        propagation.record(graph, kept, [graph.known[name] for name in kept])
        for added in patch.added:
            if graph.holds(added):
                self._visit(graph, added)

    def _require(self, opset: int, why: str | None, graph: GraphIndex, node: Node) -> None:
        target = self.target
        if opset <= target.opset:
            return
        source = next((patch.removed[-1] for patch in reversed(graph.lineage(node))), node)
        self.target = replace(target, opset=opset)
        self.opset_reason = f"{self.rules.op(source.op).origin_type}: {why} needs it"

    def _roll_back(self, mark: int) -> None:
        while len(self.log) > mark:
            if isinstance(entry := self.log.pop(), Applied):
                entry.graph.revert(entry.patch)

    def _walk_bodies(self, graph: GraphIndex, node: Node, is_new: bool) -> None:
        if not (is_new and propagation.is_loop(graph, node)):
            for body in graph.bodies(node):
                if is_new and self.target.simplifies:  # nothing checks the sizes that it declares
                    propagation.assume(body, [])
                self.walk(body)
            return
        key, initial = tuple(node.outputs), propagation.initial_types(graph, node)
        earlier = self._loop_types.get(key, [])
        types: list[Type] | None = [*map(either_type, initial, earlier), *initial[len(earlier) :]]
        if self._guesses_loops and not earlier:
            types = propagation.guess_types(graph, node, initial)
            self.gave_up_sizes |= types is not initial
        mark = len(self.log)
        while types is not None:
            self._roll_back(mark)
            self._loop_types[key] = types
            self.walk(body := propagation.enter_loop(graph, node, types))
            types = propagation.loosened(node, body, types)

    def _infer_other(self, graph: GraphIndex, node: Node, op: Op) -> None:
        """A node that ONNX does not define stays. Its function or its plugin still tells the types of its outputs."""
        inferred = [facts_of(UNKNOWN)] * len(node.outputs)
        if op.is_function and not self.target.keeps(node):
            # It holds nothing to convert, so a walk over a copy of its body only finds the types.
            proto = call_body(node.proto, self.rules.functions[function_key(node.proto)])
            body, mark = GraphIndex(graph.model, body=proto, parent=graph), len(self.log)
            self.walk(body)
            inferred = [facts_of(body.facts(name).type) for name in node.outputs]
            self._roll_back(mark)
            body.detach()
            propagation.record(graph, node.outputs, inferred)
            return
        if op.plugin and (self.target.leaves(node) or (self.defers and self.rules.waits(node, op))):
            told = op.plugin.output_facts(node, graph, self.target.highest_opset)[: len(inferred)]
            inferred[: len(told)] = [facts_of(UNKNOWN if each is None else each.type) for each in told]
        is_static = all(graph.facts(name).is_static for name in node.inputs if name)
        is_current = is_static or graph.custom_op(node) is not None
        propagation.record(graph, node.outputs, inferred, "all shapes" if is_current else "dynamic shapes")

    def _note_objection(self, graph: GraphIndex, node: Node, op: Op, error: BindingError) -> None:
        """A dtype that a replacement got wrong is the plugin's fault. Anything else may have come with the model."""
        assert op.schema is not None
        try:
            check_inputs(standard_op(op.schema), [graph.facts(name) if name else None for name in node.inputs])
        except BindingError as clash:
            for name in filter(None, reversed(node.inputs)):
                home, producer = graph.home(name), graph.producer(name)
                patch = home.lineage(producer)[-1:] if home and producer else []
                if patch and patch[0].site:
                    plugin = short_site(patch[0].site)
                    reason = f"the output of {plugin} does not fit node {node_label(node.proto)!r}: {clash}"
                    failure = RuleFailure(reason, plugin, is_bug=True)
                    failure.__cause__ = clash
                    self.log.append(Failed(patch[0].removed[-1], failure))
                    return
        self.log.append(Objection(node, error))
