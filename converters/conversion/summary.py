"""Fills in a report: from a legalizer's log, and with what the user should know about the model as a whole."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from onnx import ModelProto

from converters.catalog import Catalog
from converters.conversion.legalize import Applied, Failed, Legalizer, Objection
from converters.conversion.report import Finding, FusionUse, Miss, PluginUse, Report
from converters.graph import GraphIndex
from converters.graph.export import is_leftover
from converters.model import Node, find_schema, node_label, opset_versions, plain_domain, walk_nodes
from converters.model.weights import WeightsNotRead
from converters.rules.fusion import FusionRule
from converters.rules.plugin import PluginRule
from converters.rules.standard import Expand
from converters.targets.target import Refusal
from custom_op.errors import BindingError
from custom_op.operators import CustomOp
from onnx_plugin.declining import UnknownType
from onnx_plugin.ge_compat.meanings import KnownOp
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin

_MOST_OBJECTIONS = 3


def summarize(run: Legalizer, report: Report) -> None:
    report.opset, report.opset_reason = run.target.opset, run.opset_reason or report.opset_reason
    findings: dict[tuple[str, str, bool], Finding] = {}
    cures: dict[tuple[str, str], Finding] = {}
    objected: set[str] = set()
    gone = {node for each in run.log if isinstance(each, Applied) for node in each.patch.removed}
    failed: set[tuple[Node, bool]] = set()
    for entry in run.log:
        if isinstance(entry, Applied):
            for warning in entry.patch.warnings if isinstance(entry.patch.rule, Expand) else ():
                report.warn(f"the rewritten {entry.patch.removed[-1].op_type} {warning}")
            if entry.cures:
                _note_cure(report, run, entry.patch.removed[-1], entry.cures, cures)
            if isinstance(rule := entry.patch.rule, PluginRule):
                report.converted[rule.origin_type] += 1
                _note_plugin(report, run, rule)
                for warning in entry.patch.warnings:
                    report.warn(f"{rule.claim.label}, the plugin for {rule.origin_type}, {warning}")
            continue
        op, name = (
            run.rules.op(entry.node.op, entry.node.opset if run.rules.is_mapped(entry.node) else 0),
            node_label(entry.node.proto),
        )
        if isinstance(entry, Objection):
            if op.origin_type not in objected and len(objected) < _MOST_OBJECTIONS:
                objected.add(op.origin_type)
                report.warn(f"onnx's inference objects to node {name!r}, which stays as it is: {entry.error}")
            continue
        # Each walk finds a node again, and a later one may have done away with it.
        is_settled = entry.node in gone and not (entry.stays or (entry.failure and entry.failure.is_bug))
        if is_settled or (entry.node, entry.stays) in failed:
            continue
        failed.add((entry.node, entry.stays))
        if op.plugin and not run.target.keeps(entry.node):
            _note_plugin(report, run, op.plugin)
        cause = entry.failure and entry.failure.__cause__
        # After a blocker, unknown types are its consequence; they say nothing about this node.
        if isinstance(cause, WeightsNotRead) or (isinstance(cause, UnknownType) and report.blockers):
            if op.plugin:
                report.converted[op.origin_type] += 1
            elif entry.refusal:
                _note_cure(report, run, entry.node, entry.refusal, cures)
        elif (key := (op.origin_type, str(entry.failure), entry.stays)) in findings:
            findings[key].count += 1
        else:
            findings[key] = _finding(run, entry, op.origin_type, name)
            (report.declined if entry.stays else report.blockers).append(findings[key])
    _note_fusions(report, run)
    if run.target.kept or run.target.name:
        kept = (
            node for graph in run.graph.walk() for node in graph.nodes if not node.opset and run.target.leaves(node)
        )
        report.kept.update(op.origin_type for node in kept if (op := run.rules.op(node.op)).schema is None)


def _note_fusions(report: Report, run: Legalizer) -> None:
    patches = [each.patch for each in run.log if isinstance(each, Applied)]
    undone = {each.removed[-1] for each in patches if isinstance(each.rule, PluginRule) and not each.rule.is_mapping}
    uses = {rule: FusionUse(rule.name, rule.label, False, rule.unread) for rule in run.rules.fusions}
    recognized: dict[str, FusionUse] = {}
    for patch in patches:
        if not isinstance(rule := patch.rule, FusionRule):
            continue
        use = uses.get(rule) or recognized.setdefault(rule.name, FusionUse(rule.name, rule.label, True))
        use.matches += 1
        for warning in patch.warnings:
            report.warn(f"{rule.label}, the fusion {rule.name}, {warning}")
        for node in undone.intersection(patch.added):
            name = f"{node.domain or STANDARD_DOMAIN}::{node.op_type}"
            report.warn(
                f"the fusion {rule.name} writes {name}, which the target does not accept, so it was converted again; "
                f"list it in a target file, or pass --keep {name}"
            )
    for rule, use in uses.items():
        if not use.matches:
            use.nearest_miss = Miss(*rule.nearest.miss) if rule.nearest.miss else None
    report.fusions = [*recognized.values(), *uses.values()]


def _note_cure(
    report: Report, run: Legalizer, node: Node, refusal: Refusal, findings: dict[tuple[str, str], Finding]
) -> None:
    origin, reason = run.rules.op(node.op).origin_type, refusal.reason or f"opset {report.opset} has another form"
    if (origin, reason) in findings:
        findings[origin, reason].count += 1
    else:
        findings[origin, reason] = Finding(origin, reason, node_label(node.proto))
        report.rewritten.append(findings[origin, reason])


def _finding(run: Legalizer, entry: Failed, origin_type: str, name: str) -> Finding:
    if entry.failure is None:
        return Finding(origin_type, run.rules.why_unclaimed(entry.node), name)
    return Finding(origin_type, str(entry.failure), name, entry.failure.plugin)


def _note_plugin(report: Report, run: Legalizer, rule: PluginRule) -> None:
    if rule.origin_type in report.plugins:
        return
    try:
        target = rule.target
    except BindingError:  # its nodes are blockers, with this as their reason
        return
    domain, version, op_type = split_origin(rule.origin_type)
    is_standard = find_schema(op_type, int(version), plain_domain(domain)) is not None
    rivals = run.rules.catalog.claims(rule.origin_type, builtin=not is_standard)
    beaten = next((each.label for each in rivals if each.registry is not rule.claim.registry), None)
    report.plugins[rule.origin_type] = PluginUse(
        rule.claim.label, target.name, target.origin, rule.claim.builtin, beaten, rule.claim.pack
    )


def count_ops(graph: GraphIndex) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for each in graph.walk():
        # A Constant node that only replaced nodes read is not written.
        nodes = (
            node
            for node in each.nodes
            if node.op[1] != "Constant" or not any(map(partial(is_leftover, each), node.outputs))
        )
        for (domain, op_type, _), count in Counter([node.op for node in nodes]).items():
            counts[f"{domain}::{op_type}" if plain_domain(domain) else op_type] += count
    return dict(counts.most_common())


def warn_of_model(
    report: Report, source: ModelProto, after: GraphIndex, catalog: Catalog, keep: frozenset[tuple[str, str]]
) -> None:
    report.warnings[:0] = catalog.warnings
    for domain, count in Counter(plain_domain(each.domain) or STANDARD_DOMAIN for each in source.opset_import).items():
        if count > 1:
            report.warn(f"the model imports domain {domain!r} {count} times; the last one counts")
    if "" not in opset_versions(source) and any(not plain_domain(node.domain) for node in walk_nodes(source.graph)):
        report.warn(f"the model imports no default opset, so its standard nodes are read at {report.source_opset}")
    ops = {node.op: (node, graph) for graph in after.walk() for node in graph.nodes}
    present = {(plain_domain(domain), name) for domain, op_type, _ in ops for name in (op_type, "*")}
    for domain, op_type in sorted(keep - present):
        report.warn(f"there is no {domain or STANDARD_DOMAIN}::{op_type} to keep")
    for domain, version, op_type in map(split_origin, report.kept):
        if domain == STANDARD_DOMAIN and find_schema(op_type, report.opset) and not find_schema(op_type, int(version)):
            report.warn(f"ONNX has its own {op_type} at opset {report.opset}, and the kept nodes will be run as that")
    _warn_of_custom_ops(report, filter(None, (catalog.custom_op(*each) for key, each in ops.items() if key[0])))


def _warn_of_custom_ops(report: Report, ops: Iterable[CustomOp]) -> None:
    """One warning for each kind of gap, however many ops have it."""
    gaps: dict[str, list[str]] = {}
    for op in ops:
        is_known = isinstance(op, KnownOp)
        if not op.has_inference and not is_known:
            gaps.setdefault("no shape rule, so the shapes of {its} outputs are unknown", []).append(op.ir.name)
        if not op.has_kernel:
            checked = "{its} ports, attributes and dtypes are checked, but {its} results stay unverified"
            meant = "{its} nodes are run and verified as Graph Engine defines the op, which tests no chip's kernel"
            gaps.setdefault(f"no kernel: {meant if is_known else checked}", []).append(op.ir.name)
    for gap, names in gaps.items():
        subject, its = ("op {} has", "its") if len(names) == 1 else ("ops {} have", "their")
        report.warn(f"custom {subject.format(', '.join(sorted(names)))} {gap.format(its=its)}")
