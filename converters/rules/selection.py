"""Which rules there are for a node: a plugin's claim, the model's own function, or a step between opsets."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from onnx import NodeProto, defs
from onnx.defs import OpSchema

from converters.catalog import Catalog
from converters.graph import GraphIndex, NodeRule
from converters.model import Node, OpKey, find_schema, function_key, local_functions, origin_type, walk_nodes
from converters.model.functions import Inliner
from converters.packs.standard.recognitions import RECOGNITIONS
from converters.rules.building import PatchBuilder
from converters.rules.expansions import expansions_of, in_dtype, is_cheap_to_expand
from converters.rules.fusion import FusionRule
from converters.rules.inline import Inline
from converters.rules.loops import ScanAsLoop
from converters.rules.plugin import PluginRule
from converters.rules.standard import Expand, LowerOpset, RaiseOpset
from converters.rules.vendor_ops import TargetOps
from converters.simplification.evaluation import Evaluator
from converters.simplification.folding import Fold, Folder, FoldInput
from converters.targets.substitutes import substitutes
from converters.targets.target import Refusal, Target, Why
from custom_op.ir import DOMAIN, CanonicalOp, op_name
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin
from onnx_plugin.semantics.changes import has_same_signature
from onnx_plugin.semantics.history import HISTORY, History
from onnx_plugin.semantics.schemas import all_schemas, versions
from onnx_plugin.short_forms import summary_of

_UNWANTED = (Why.UNKNOWN_OP, Why.LACKS_OP, Why.LIMIT)


@dataclass(frozen=True)
class Op:
    """What a domain and an op type mean in one model."""

    origin_type: str
    schema: OpSchema | None
    """Set for an op that is standard at the model's opset."""
    is_function: bool
    plugin: PluginRule | None
    custom: CanonicalOp | None = None

    @property
    def builtin(self) -> bool:
        return self.plugin is not None and self.plugin.claim.builtin


class Rules:
    """With `claims`, a plugin also takes the nodes that the target would accept."""

    def __init__(self, graph: GraphIndex, catalog: Catalog, target: Target, claims: bool, evaluator: Evaluator) -> None:
        self.catalog, self._graph, self._claims = catalog, graph, claims
        self.functions = local_functions(graph.model.proto)
        self._target_ops = TargetOps(catalog, graph)
        self.builder = PatchBuilder(graph.model, self._target_ops, target)
        self.fold = Fold(Folder(self.builder, evaluator))
        self.op = functools.cache(self._op)
        self.fusions = [FusionRule(each, self.builder, catalog.registry) for each in catalog.fusions if claims]
        nodes = (node for rule in self.fusions for pattern in rule.patterns for node in pattern.nodes)
        self._awaited = {(node.domain, node.op_type) for node in nodes}
        self.maps_last = claims and (target.name is not None or bool(self.fusions))
        """The user's plugins for standard ops wait for folding and fusing, and claim what other rules emit too."""
        self._expand = functools.cache(lambda op_type, expansion: Expand(op_type, expansion, self.builder))
        self._inliner = Inliner(graph.model.proto)
        self._holds_work: dict[OpKey, bool] = {}

    def for_node(self, node: Node, graph: GraphIndex, refusal: Refusal | None, target: Target) -> Iterator[NodeRule]:
        """In the order in which they are tried."""
        op, why, version = self.op(node.op, node.opset), refusal and refusal.why, self._graph.opset_of(node)
        if op.plugin and not target.keeps(node) and (why in _UNWANTED or self._is_claimed(node, graph, op, target)):
            yield op.plugin
        if why is Why.OLDER_FORM:
            yield RaiseOpset(node.op_type, version, self.builder)
        elif refusal and why is not Why.UNKNOWN_OP and not node.domain:
            yield from self._cures(node, version, refusal, target)
        elif op.is_function and not node.opset:
            is_opened = (target.simplifies or bool(self.fusions)) and not target.leaves(node)
            is_moved = target.opset != self._graph.versions[""] or is_opened
            if is_moved or (not target.keeps(node) and self._function_holds_work(node, target)):
                yield Inline(node.op, self._inliner)

    def _is_claimed(self, node: Node, graph: GraphIndex, op: Op, target: Target) -> bool:
        """Whether its plugin gets a node that the target accepts."""
        if node.opset:
            return self.maps_last and op.schema is not None and not self.is_on_its_way_back(node, graph)
        if op.custom is not None and target.leaves(node):
            return False
        return self._claims and (not op.builtin or (op.custom is not None and op.custom.origin == "library"))

    def is_on_its_way_back(self, node: Node, graph: GraphIndex) -> bool:
        """Whether it is part of the standard form of one of the model's custom ops, which must not be mapped again."""
        first = graph.lineage(node)[-1:] if self._graph.stored_ops else []
        return any(isinstance(each.rule, PluginRule) and graph.custom_op(each.removed[-1]) for each in first)

    def is_mapped(self, node: Node) -> bool:
        """Whether it is a standard node for which the user's plugin is waiting."""
        op = self.op(node.op, node.opset)
        return self.maps_last and op.schema is not None and op.plugin is not None

    def waits(self, node: Node, op: Op) -> bool:
        """Whether its plugin lets the fusions go first."""
        return (node.domain, node.op_type) in self._awaited if op.schema is None else self.is_mapped(node)

    def recognitions(self, target: Target) -> list[FusionRule]:
        """The built-in fusions whose op a user's rule may read, or a target that is simplified for has."""

        def is_wanted(op_type: str) -> bool:
            since = versions(op_type)[0].since_version
            has_op = target.simplifies and since <= target.opset and target.takes(op_type, np.dtype("f4"), since)
            return bool(self.fusions) or has_op or (self.maps_last and bool(self.op(("", op_type, ""), since).plugin))

        if not (self._claims and (self.fusions or target.simplifies)):
            return []
        return [FusionRule(each._functions, self.builder) for op_type, each in RECOGNITIONS if is_wanted(op_type)]

    def vendor_ir(self, node: Node) -> CanonicalOp | None:
        known = self.catalog.custom_op(node, self._graph) or self._target_ops.vendor_op(node.domain, node.op_type)
        return known.ir if known else None

    def _cures(self, node: Node, version: int, refusal: Refusal, target: Target) -> Iterator[NodeRule]:
        op_type, is_too_new = node.op_type, refusal.why is Why.NEWER_FORM
        if (is_too_new and not refusal.reason) or op_type == "Constant":  # the builder makes an initializer of that
            yield LowerOpset(op_type, version, self.builder)
        if is_too_new and version <= target.highest_opset and not is_cheap_to_expand(op_type):
            return
        if refusal.constant:
            yield FoldInput(refusal.constant, self.fold.folder)
        if refusal.dtype is not None:
            for other in substitutes(op_type, refusal.dtype, may_narrow=not is_too_new):
                yield self._expand(op_type, in_dtype(op_type, refusal.dtype, other))
        yield from (self._expand(op_type, each) for each in expansions_of(op_type))
        if op_type == "Scan" and not is_too_new:
            yield ScanAsLoop()
        yield self.fold

    def why_unclaimed(self, node: Node) -> str:
        """Why no rule takes a node, and what to do about it."""
        op = self.op(node.op, node.opset)
        domain, version, op_type = split_origin(op.origin_type)
        keep = f"or leave it in place with --keep {domain}::{op_type}"
        if op.custom is not None:
            return f"this custom op has no standard form; pass a plugin for domain {domain!r} with --plugins, {keep}"
        facts, known = ["no plugin claims it"], {}
        for claim in self.catalog.all_claims():
            other, summary = claim.descriptor, summary_of(claim.descriptor)
            if (summary and summary.form is None) or other.domain == DOMAIN:
                continue
            if other.domain == domain or other.source.lower() not in known:
                known[other.source.lower()] = f"{other.domain}::{other.source}"
            if other.source == op_type:
                opsets = ", ".join(map(str, other.opsets)) or "any"
                differs = f"opset {opsets}, not {version}" if other.domain == domain else f"domain {other.domain!r}"
                facts.append(f"a plugin for {op_type} exists for {differs}")
        if defs.has(op_type):
            since = min(each.since_version for each in all_schemas("")[op_type])
            where = f"only from opset {since}" if domain == STANDARD_DOMAIN else f"in domain {STANDARD_DOMAIN!r}"
            facts.append(f"ONNX has an op of this name {where}")
        hint = ""
        if len(facts) == 1:
            known |= {name.lower(): f"{STANDARD_DOMAIN}::{name}" for name in all_schemas("")}
            nearest = get_close_matches(op_type[:100].lower(), known, 1)
            hint = "".join(f". The nearest known op is {known[name]}" for name in nearest)
        write = "write one (`onnx-plugin new MODEL -o DIR` starts it) and pass it with --plugins"
        return f"{'; '.join(dict.fromkeys(facts))}{hint}. Either {write}, {keep}"

    def _op(self, key: OpKey, opset: int = 0) -> Op:
        """`opset` is that of a node which a rule wrote."""
        node = NodeProto(domain=key[0], op_type=key[1], overload=key[2])
        (domain, op_type, _), origin = function_key(node), origin_type(node, self._graph.versions)
        if opset and not domain and (schema := find_schema(op_type, opset)) is not None:
            return Op(f"{STANDARD_DOMAIN}::{opset}::{op_type}", schema, False, self._plugin_of_form(op_type, opset))
        schema = find_schema(op_type, self._graph.versions[domain], domain)
        is_function = schema is None and function_key(node) in self.functions
        name = op_name(domain, op_type)
        custom = (self.builder.find_op if opset else self.catalog.find_op)(name) if domain else None
        ir = self._graph.stored_ops.get(name) or (custom.ir if custom else None)
        # ONNX's definition and the model's own are exact, so only the user may overrule them. The library's standard
        # forms are for the library's ops alone.
        packs = schema is None and not is_function and (domain != DOMAIN or (ir is not None and ir.origin == "library"))
        claim = None if schema and op_type == "Constant" else self.catalog.plugin(origin, builtin=packs)
        claim = claim or (self.catalog.standard_form(ir) if ir else None)
        has_reference = claim is not None and self.catalog.reference(origin) is not None
        plugin = PluginRule(origin, claim, self.builder, has_reference, schema is not None) if claim else None
        return Op(origin, schema, is_function, plugin, ir)

    def _plugin_of_form(self, op_type: str, opset: int) -> PluginRule | None:
        """A plugin for another opset serves too, if the op has the same form there."""
        changes = HISTORY.get(op_type, History()).changed_at
        for other in sorted(range(1, defs.onnx_opset_version() + 1), key=lambda each: abs(each - opset)):
            claim = self.catalog.plugin(origin := f"{STANDARD_DOMAIN}::{other}::{op_type}", builtin=False)
            is_changed = any(min(other, opset) < each <= max(other, opset) for each in changes)
            if claim and not is_changed and has_same_signature(op_type, "", other, opset):
                return PluginRule(origin, claim, self.builder, has_reference=False, is_mapping=True)
        return None

    def _function_holds_work(self, call: Node, target: Target) -> bool:
        if call.op not in self._holds_work:
            self._holds_work[call.op] = any(
                self.has_work(Node(each, (each.domain, each.op_type, each.overload), [], [], ()), target)
                for each in walk_nodes(self.functions[function_key(call.proto)])
            )
        return self._holds_work[call.op]

    def has_work(self, node: Node, target: Target) -> bool:
        """Whether a node of this op would be rewritten or refused, at the model's own opset."""
        refusal = None if self.op(node.op).is_function else target.refusal(node, self._graph)
        return bool(refusal or next(self.for_node(node, self._graph, refusal, target), None))
