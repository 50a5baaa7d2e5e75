"""Which rules there are for a node: a plugin's claim, the model's own function, or a step between opsets."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from onnx import NodeProto, defs
from onnx.defs import OpSchema

from converters.catalog import Catalog
from converters.graph import GraphIndex, Rule
from converters.model import Node, OpKey, find_schema, function_key, local_functions, origin_type, walk_nodes
from converters.model.functions import Inliner
from converters.rules.building import PatchBuilder
from converters.rules.expansions import expansions_of, in_dtype, is_cheap_to_expand
from converters.rules.inline import Inline
from converters.rules.loops import ScanAsLoop
from converters.rules.plugin import PluginRule
from converters.rules.standard import Expand, LowerOpset, RaiseOpset
from converters.simplification.evaluation import Evaluator
from converters.simplification.folding import Fold, Folder, FoldInput
from converters.targets.substitutes import substitutes
from converters.targets.target import Refusal, Target, Why
from custom_op import stored
from custom_op.operators import find_op
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin
from onnx_plugin.semantics.schemas import all_schemas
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

    @property
    def builtin(self) -> bool:
        return self.plugin is not None and self.plugin.claim.builtin


class Rules:
    """With `claims`, a plugin also takes the nodes that the target would accept."""

    def __init__(self, graph: GraphIndex, catalog: Catalog, target: Target, claims: bool, evaluator: Evaluator) -> None:
        self.catalog, self._graph, self._claims = catalog, graph, claims
        self.stored_ops = stored.read_ops(graph.model.proto)
        self.functions = local_functions(graph.model.proto)
        custom_op = functools.cache(lambda op_type: find_op(op_type, catalog.registry))
        self.builder = PatchBuilder(graph.model, custom_op, target)
        self.fold = Fold(Folder(self.builder, evaluator))
        self.op = functools.cache(self._op)
        self._expand = functools.cache(lambda op_type, expansion: Expand(op_type, expansion, self.builder))
        self._inliner = Inliner(graph.model.proto)
        self._holds_work: dict[OpKey, bool] = {}

    def for_node(self, node: Node, refusal: Refusal | None, target: Target) -> Iterator[Rule]:
        """In the order in which they are tried."""
        op, why, version = self.op(node.op), refusal and refusal.why, self._graph.opset_of(node)
        # A vendor's op that the target takes needs no built-in plugin.
        is_claimed = self._claims and not node.opset and not (op.builtin and node.domain != stored.DOMAIN)
        if op.plugin and not target.keeps(node) and (why in _UNWANTED or is_claimed):
            yield op.plugin
        if why is Why.OLDER_FORM:
            yield RaiseOpset(node.op_type, version, self.builder)
        elif refusal and why is not Why.UNKNOWN_OP and not node.domain:
            yield from self._cures(node, version, refusal, target)
        elif op.is_function and not node.opset:
            is_moved = target.opset != self._graph.versions[""] or (target.simplifies and not target.leaves(node))
            if is_moved or (not target.keeps(node) and self._function_holds_work(node, target)):
                yield Inline(node.op, self._inliner)

    def _cures(self, node: Node, version: int, refusal: Refusal, target: Target) -> Iterator[Rule]:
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
        domain, version, op_type = split_origin(self.op(node.op).origin_type)
        keep = f"or leave it in place with --keep {domain}::{op_type}"
        if domain == stored.DOMAIN and (op_type in self.stored_ops or node.opset):
            return f"this custom op has no standard form; pass a plugin for domain {domain!r} with --plugins, {keep}"
        facts, known = ["no plugin claims it"], {}
        for claim in self.catalog.all_claims():
            other, summary = claim.descriptor, summary_of(claim.descriptor)
            if (summary and summary.form is None) or other.domain == stored.DOMAIN:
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

    def _op(self, key: OpKey) -> Op:
        node = NodeProto(domain=key[0], op_type=key[1], overload=key[2])
        (domain, op_type, _), origin = function_key(node), origin_type(node, self._graph.versions)
        schema = find_schema(op_type, self._graph.versions[domain], domain)
        is_function = schema is None and function_key(node) in self.functions
        # ONNX's definition and the model's own are exact, so only the user may overrule them. The library's standard
        # forms are for the library's ops alone.
        packs = schema is None and not is_function
        if domain == stored.DOMAIN:
            custom = self.builder.find_op(op_type)
            ir = self.stored_ops.get(op_type) or (custom.ir if custom else None)
            packs &= ir is not None and ir.origin == "library"
        claim = None if schema and op_type == "Constant" else self.catalog.plugin(origin, builtin=packs)
        has_reference = claim is not None and self.catalog.reference(origin) is not None
        plugin = PluginRule(origin, claim, self.builder, self.stored_ops, has_reference) if claim else None
        return Op(origin, schema, is_function, plugin)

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
        return bool(refusal or next(self.for_node(node, refusal, target), None))
