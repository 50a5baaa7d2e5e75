"""Which nodes the consumer of a converted model accepts, and why it does not accept the others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from converters.graph import GraphIndex
from converters.model import Node, find_schema, plain_domain
from converters.targets.limits import Limit
from converters.targets.substitutes import INT32, INT64, SUBSTITUTES
from custom_op.errors import InputError
from custom_op.standard import standard_op
from onnx_plugin.semantics.changes import lost_type
from onnx_plugin.semantics.history import Step, holds_below, step_up
from onnx_plugin.semantics.schemas import versions

OpName = tuple[str, str]
"""A domain, empty for ONNX's own, and an op type or `*`."""

ANY_OP: OpName = ("*", "*")
# The default target takes every domain that ONNX defines.
_STANDARD = frozenset({("", "*"), ("ai.onnx.ml", "*"), ("ai.onnx.preview", "*"), ("ai.onnx.preview.training", "*")})


class Why(Enum):
    UNKNOWN_OP = auto()
    OLDER_FORM = auto()
    """The op changed between the node's opset and the target's."""
    NEWER_FORM = auto()
    LACKS_OP = auto()
    LIMIT = auto()


class Refusal(NamedTuple):
    why: Why
    reason: str = ""
    dtype: np.dtype[Any] | None = None
    """Set if another dtype would do."""
    opset: int = 0
    """The opset that would do, if that is known."""
    constant: str = ""


@dataclass(frozen=True)
class Target:
    """By default: standard ONNX, and the custom ops that `has_custom_op` knows. docs/targets.md has the fields."""

    name: str | None = None
    source: str = ""
    runtime: str | None = None
    max_opset: int | None = None
    static_shapes: bool = False
    value_info: bool = True
    ops: frozenset[OpName] = _STANDARD
    without: frozenset[OpName] = frozenset()
    limits: Mapping[OpName, Limit] = field(default_factory=dict)
    # The rest belongs to one conversion.
    opset: int = 0
    highest_opset: int = 0
    """How far `opset` may still be raised."""
    has_custom_op: Callable[[Node, GraphIndex], object] = lambda node, graph: False
    kept: frozenset[OpName] = frozenset()
    simplifies: bool = False

    @property
    def is_narrow(self) -> bool:
        """Whether it refuses anything that is standard at its opset."""
        return bool(self.without or self.limits) or ("", "*") not in self.ops

    @property
    def lacks_int64(self) -> bool:
        limit = self.limits.get(ANY_OP)
        return limit is not None and limit.takes(INT32) and not limit.takes(INT64)

    def keeps(self, node: Node) -> bool:
        """Whether the user asked for the node to stay."""
        return _is_among(node, self.kept)

    def leaves(self, node: Node) -> bool:
        """Whether a node that ONNX does not define is meant to stay: it is kept, or the target lists its op."""
        # `ai.onnx::*` means ONNX's ops, and not the vendors' that stand in its domain.
        is_listed = _is_among(node, self.ops) if node.domain else ("", node.op_type) in self.ops
        return self.keeps(node) or (is_listed and not _is_among(node, self.without))

    def takes(self, op_type: str, dtype: np.dtype[Any], opset: int) -> bool:
        """Whether it has a standard op for this dtype and allows this opset. A node may still break other limits."""
        names = {("", op_type), ("", "*")}
        is_listed = not names.isdisjoint(self.ops) and names.isdisjoint(self.without)
        limits = (self.limits[key] for key in (("", op_type), ANY_OP) if key in self.limits)
        return is_listed and opset <= (self.max_opset or opset) and all(limit.takes(dtype) for limit in limits)

    def refusal(self, node: Node, graph: GraphIndex) -> Refusal | None:
        """None for a node that is accepted. A call of a local function is judged by its nodes, not here."""
        domain = node.domain
        version = graph.versions[domain] if domain or not node.opset else node.opset
        if find_schema(node.op_type, version, domain) is None:
            is_custom = self.name is None and bool(domain and self.has_custom_op(node, graph))
            is_listed = self.leaves(node)
            if self.keeps(node) or ((is_custom or is_listed) and not self._narrowly(node, graph, version, is_custom)):
                return None
            return Refusal(Why.UNKNOWN_OP)
        if not domain and version > self.opset and (refusal := self._too_new(node, graph, version)):
            return refusal
        if not domain and version < self.opset and step_for(node, graph, self.opset):
            return Refusal(Why.OLDER_FORM)
        is_open = self.keeps(node) or not (domain or self.is_narrow)
        return None if is_open else self._narrowly(node, graph, version if domain else self.opset)

    def _narrowly(self, node: Node, graph: GraphIndex, version: int, is_listed: bool = False) -> Refusal | None:
        name = self.name or "the target"
        is_weight = node.op == ("", "Constant", "")
        if _is_among(node, self.without) or not (is_listed or is_weight or _is_among(node, self.ops)):
            return Refusal(Why.LACKS_OP, f"{name} lacks {node.op_type}")
        if is_weight:
            return None
        schema = find_schema(node.op_type, version, node.domain) if self.limits else None
        ir = None if schema is None else standard_op(schema)
        for key in ((node.domain, node.op_type), ANY_OP):
            for breach in self.limits[key].breaches(node, graph, ir) if key in self.limits else ():
                # A Cast is how another dtype is reached, so only a limit of its own holds it to the common ones.
                if not (key == ANY_OP and node.op_type == "Cast" and breach.dtype in SUBSTITUTES):
                    return Refusal(Why.LIMIT, f"{name} {breach.reason}", breach.dtype, constant=breach.constant)
        return None

    def _too_new(self, node: Node, graph: GraphIndex, version: int) -> Refusal | None:
        inputs, outputs = (
            [graph.facts(name) if name else None for name in side] for side in (node.inputs, node.outputs)
        )
        if lost := lost_type(node.op_type, version, self.opset, inputs, outputs):
            reason = f"{node.op_type} does not take {lost.dtype or 'sequences or optionals'} at opset {self.opset}"
            later = range(self.opset, version + 1)
            needed = next(each for each in later if not lost_type(node.op_type, version, each, inputs, outputs))
            return Refusal(Why.NEWER_FORM, reason, lost.dtype, needed)
        attributes = [each.name for each in node.attributes]
        if holds_below(node.op_type, version, self.opset, attributes, len(inputs), len(outputs)):
            return None
        first = next((each.since_version for each in versions(node.op_type)), version)
        if first > self.opset:
            return Refusal(Why.NEWER_FORM, f"{node.op_type} needs opset {first}, not {self.opset}", opset=first)
        return Refusal(Why.NEWER_FORM)


def _is_among(node: Node, ops: frozenset[OpName]) -> bool:
    return bool(ops) and not ops.isdisjoint({(node.domain, node.op_type), (node.domain, "*")})


def step_for(node: Node, graph: GraphIndex, opset: int) -> Step | None:
    """How a standard node has to be rewritten for a higher opset, if it has to be."""
    inputs = [graph.facts(name) if name else None for name in node.inputs]
    attributes = [each.name for each in node.attributes]
    return step_up(node.op_type, graph.opset_of(node), opset, attributes, inputs, len(node.outputs))


def parse_keep(patterns: Iterable[str]) -> frozenset[OpName]:
    """`DOMAIN::OP` or `DOMAIN::*`; an origin type, as reports print it, works too."""
    kept = set()
    for pattern in patterns:
        parts = [part.strip() for part in pattern.split("::")]
        if not parts[-1] or not (len(parts) == 2 or (len(parts) == 3 and parts[1].isdigit())):
            raise InputError(
                f"an op to keep is written DOMAIN::OP, such as acme::Gate or ai.onnx::Gate, not {pattern!r}"
            )
        kept.add((plain_domain(parts[0]), parts[-1]))
    return frozenset(kept)
