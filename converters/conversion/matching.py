"""Who deals with a node: a plugin, ONNX itself, the model's own function, or nobody."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from onnx import ModelProto, NodeProto, defs
from onnx.defs import OpSchema

from converters.catalog import Catalog, Claim
from converters.conversion.lessons import Lessons
from converters.model import (
    OpKey,
    find_schema,
    function_key,
    local_functions,
    opset_versions,
    origin_type,
    plain_domain,
    walk_nodes,
)
from custom_op import stored
from custom_op.errors import InputError
from custom_op.ir import CanonicalOp
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin
from onnx_plugin.short_forms import summary_of


@dataclass(frozen=True)
class Match:
    origin_type: str
    schema: OpSchema | None
    """Set for a node that is standard at the model's opset."""
    stored_op: CanonicalOp | None
    claim: Claim | None
    is_kept: bool
    is_function: bool

    @functools.cached_property
    def needs_work(self) -> bool:
        return not self.is_kept and (self.claim is not None or not (self.schema or self.is_function))


def parse_keep(patterns: Iterable[str]) -> set[tuple[str, str]]:
    """`DOMAIN::OP` or `DOMAIN::*`; an origin type, as reports print it, works too."""
    kept = set()
    for pattern in patterns:
        parts = [part.strip() for part in pattern.split("::")]
        if not parts[-1] or not (len(parts) == 2 or (len(parts) == 3 and parts[1].isdigit())):
            raise InputError(
                f"an op to keep is written DOMAIN::OP, such as acme::Gate or ai.onnx::Gate, not {pattern!r}"
            )
        kept.add((plain_domain(parts[0]), parts[-1]))
    return kept


class Matcher:
    def __init__(
        self, proto: ModelProto, catalog: Catalog, keep: set[tuple[str, str]], only_custom: bool, lessons: Lessons
    ) -> None:
        """With `only_custom`, every node outside the domain of custom ops stays."""
        self.versions: Mapping[str, int] = opset_versions(proto)
        self.stored_ops = stored.read_ops(proto)
        self.catalog, self.lessons = catalog, lessons
        self.functions = local_functions(proto)
        self._keep, self._only_custom = keep, only_custom
        self.match_op = functools.cache(self._match)
        self._holds_work: dict[object, bool] = {}

    def match(self, node: NodeProto) -> Match:
        return self.match_op((node.domain, node.op_type, node.overload))

    def _match(self, op: OpKey) -> Match:
        node = NodeProto(domain=op[0], op_type=op[1], overload=op[2])
        domain, origin = plain_domain(node.domain), origin_type(node, self.versions)
        schema = find_schema(node.op_type, self.versions[domain], domain)
        stored_op = self.stored_ops.get(node.op_type) if domain == stored.DOMAIN else None
        is_function = schema is None and function_key(node) in self.functions
        is_kept = not self._keep.isdisjoint({(domain, node.op_type), (domain, "*")})
        is_kept |= self._only_custom and domain != stored.DOMAIN
        # ONNX's definition and the model's own are exact, so only the user may overrule them. The library's standard
        # forms are for the library's ops alone.
        packs = schema is None and not is_function
        packs &= domain != stored.DOMAIN or (stored_op is not None and stored_op.origin == "library")
        is_builtin = schema is not None and node.op_type == "Constant"
        claim = None if is_builtin else self.catalog.plugin(origin, builtin=packs)
        return Match(origin, schema, stored_op, claim, is_kept, is_function)

    def must_inline(self, call: NodeProto, opset_changes: bool) -> bool:
        match = self.match(call)
        if not match.is_function or (match.needs_work and not self.lessons.was_declined(call)):
            return False
        return opset_changes or (not match.is_kept and self._function_holds_work(call))

    def _function_holds_work(self, call: NodeProto) -> bool:
        key = function_key(call)
        if key not in self._holds_work:
            self._holds_work[key] = False
            matches = [(node, self.match(node)) for node in walk_nodes(self.functions[key])]
            self._holds_work[key] = any(
                match.needs_work or (match.is_function and self._function_holds_work(node)) for node, match in matches
            )
        return self._holds_work[key]

    def way_out(self, match: Match) -> str:
        """Why nobody claims a node, and what to do about it."""
        domain, version, op_type = split_origin(match.origin_type)
        keep = f"or leave it in place with --keep {domain}::{op_type}"
        if match.stored_op is not None:
            return f"this custom op has no standard form; pass a plugin for domain {domain!r} with --plugins, {keep}"
        facts = ["no plugin claims it"]
        for claim in self.catalog.all_claims():
            other, summary = claim.descriptor, summary_of(claim.descriptor)
            if other.source == op_type and not (summary and summary.form is None) and other.domain != stored.DOMAIN:
                opsets = ", ".join(map(str, other.opsets)) or "any"
                differs = f"opset {opsets}, not {version}" if other.domain == domain else f"domain {other.domain!r}"
                facts.append(f"a plugin for {op_type} exists for {differs}")
        if domain == STANDARD_DOMAIN and defs.has(op_type):
            since = min(each.since_version for each in defs.get_all_schemas_with_history() if each.name == op_type)
            facts.append(f"ONNX has an op of this name only from opset {since}")
        write = "write one (`onnx-plugin new MODEL -o DIR` starts it) and pass it with --plugins"
        return f"{'; '.join(dict.fromkeys(facts))}. Either {write}, {keep}"
