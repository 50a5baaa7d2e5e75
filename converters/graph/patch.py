"""A change to a graph as a value, and the rules that make such changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from onnx import ValueInfoProto

from converters.model import Node
from custom_op.errors import OnnxPluginError
from custom_op.ir import CanonicalOp
from onnx_plugin.semantics.facts import Facts

if TYPE_CHECKING:
    from converters.graph.index import GraphIndex


class Rule(Protocol):
    """What makes patches. Rules that compare equal are one rule, and a rule is never applied to its own output."""

    @property
    def site(self) -> str | None:
        """`path:line` of a plugin, for reports and blame; None for a rule of the engine."""


class NodeRule(Rule, Protocol):
    def rewrite(self, node: Node, graph: "GraphIndex", opset: int) -> "Patch":
        """A patch that removes `node`. Raises `RuleFailure`, and changes nothing itself."""


class RuleFailure(OnnxPluginError):
    """A rule gave no patch. Unless it `blocks`, the node may stay as it is. `is_bug` means that the rule broke."""

    def __init__(self, reason: str, plugin: str | None = None, *, blocks: bool = True, is_bug: bool = False) -> None:
        super().__init__(reason)
        self.plugin, self.blocks, self.is_bug = plugin, blocks, is_bug


class NeedsOpset(RuleFailure):
    def __init__(self, what: str | None, needed: int, opset: int) -> None:
        super().__init__(f"{what} needs opset {needed}, not {opset}", blocks=False)
        self.needed = needed


@dataclass(frozen=True, eq=False, slots=True)
class Patch:
    """Each value of the removed nodes that is still read is computed by an added one, made constant or renamed."""

    rule: Rule | None
    """None for tidying, which is a walk of its own."""
    removed: Sequence[Node]
    """Each after those that it reads."""
    added: Sequence[Node]
    opset: int = 0
    """The opset that the added nodes were written for; 0 if they are the model's own, as a function's are."""
    opset_reason: str | None = None
    opsets: Mapping[str, int] = field(default_factory=dict)
    """The opset of each added node, in bodies too, by its first output."""
    facts: Mapping[str, Facts] = field(default_factory=dict)
    custom_ops: Mapping[str, CanonicalOp] = field(default_factory=dict)
    """By the values that they compute."""
    declarations: Sequence[ValueInfoProto] = ()
    warnings: Sequence[str] = ()
    constants: Mapping[str, Facts] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    """Every mention of a key becomes its value. One of the two is an output of a removed node."""
    mapped: Mapping[str, Facts] | None = None
    """Set for a user's fusion, or plugin for a standard op: the constants that the removed and added nodes read."""

    @property
    def site(self) -> str | None:
        return None if self.rule is None else self.rule.site
