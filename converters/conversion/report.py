"""What a conversion did, and what stood in its way."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from custom_op.errors import OnnxPluginError, PluginError


@dataclass
class PluginUse:
    plugin: str
    """`file.py:line`."""
    target: str
    """As it was resolved: `PartitionedCall`, `ai.onnx::Name` or `custom_op::Name`."""
    target_from: str
    """`decomposition`, `standard`, or where the custom op is defined: `user`, `header` or `library`."""
    builtin: bool
    overrides: str | None = None
    """The pack's plugin that this one won over."""
    pack: str | None = None
    """The installed pack that it comes from."""


@dataclass
class Finding:
    """Nodes of one origin type that were not converted, for one reason."""

    origin_type: str
    reason: str
    example: str
    plugin: str | None = None
    count: int = 1

    def __str__(self) -> str:
        nodes = "1 node:" if self.count == 1 else f"{self.count} nodes, such as"
        return f"{self.origin_type} ({nodes} {self.example!r}): {self.reason}".replace("\n", "\\n")


@dataclass
class Miss:
    """How near a pattern came to matching."""

    node: str | None
    """Where matching stopped. None if the model has nothing like the pattern."""
    expected: str
    found: str

    def __str__(self) -> str:
        return f"{'' if self.node is None else f'at node {self.node!r}, '}expected {self.expected}; found {self.found}"


@dataclass
class FusionUse:
    name: str
    plugin: str
    builtin: bool
    matches: int = 0
    nearest_miss: Miss | None = None
    """Set if it has no match."""

    def __str__(self) -> str:
        if self.builtin:
            return f"{self.matches} x {self.name}: recognized where it was spelt out"
        outcome = f"{self.matches} match{'es' * (self.matches != 1)}" if self.matches else "no match"
        return f"fusion {self.name} ({self.plugin}): {outcome}" + f"; {self.nearest_miss}" * bool(self.nearest_miss)


@dataclass
class Report:
    opset: int
    source_opset: int
    converted: Counter[str] = field(default_factory=Counter)
    standard_forms: Counter[str] = field(default_factory=Counter)
    """The custom ops that `portable` took on to standard ONNX."""
    kept: Counter[str] = field(default_factory=Counter)
    plugins: dict[str, PluginUse] = field(default_factory=dict)
    blockers: list[Finding] = field(default_factory=list)
    declined: list[Finding] = field(default_factory=list)
    """Standard nodes that stayed as they were."""
    opset_reason: str | None = None
    op_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    target: str | None = None
    rewritten: list[Finding] = field(default_factory=list)
    """Standard nodes that the target refused, and that were written in another way."""
    fusions: list[FusionUse] = field(default_factory=list)
    """All of the user's, and the built-in ones that matched."""

    @property
    def unsupported(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for blocker in self.blockers:
            counts[blocker.origin_type] += blocker.count
        return dict(counts)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def add_standard_forms(self, further: "Report") -> None:
        """Take in the report of the stage that converted the custom ops."""
        self.standard_forms += further.converted
        self.plugins = further.plugins | self.plugins
        self.opset, self.opset_reason = further.opset, further.opset_reason or self.opset_reason
        self.rewritten += further.rewritten
        for warning in further.warnings:
            self.warn(warning)

    def to_dict(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "opset": self.opset,
            "source_opset": self.source_opset,
            "opset_reason": self.opset_reason,
            "converted": dict(self.converted),
            "standard_forms": dict(self.standard_forms),
            "kept": dict(self.kept),
            "unsupported": self.unsupported,
            "blockers": [asdict(each) for each in self.blockers],
            "declined": [asdict(each) for each in self.declined],
            "rewritten": [asdict(each) for each in self.rewritten],
            "fusions": [asdict(each) for each in self.fusions],
            "plugins": {origin: asdict(use) for origin, use in self.plugins.items()},
            "op_counts": self.op_counts,
            "warnings": list(self.warnings),
        }


class ConversionError(OnnxPluginError):
    """Some nodes could not be converted. The message and `report.blockers` name them all."""

    def __init__(self, report: Report) -> None:
        count = sum(report.unsupported.values())
        lines = [f"{count} node{'s' * (count != 1)} cannot be converted:", *(f"  {each}" for each in report.blockers)]
        super().__init__("\n".join(lines))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


class BlockedError(ConversionError):
    """No plugin claims them, or their plugins declined."""


class PluginFailure(ConversionError, PluginError):
    """At least one plugin raised or broke its contract."""
