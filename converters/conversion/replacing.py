"""What happens to one node that cannot simply stay, and how it is accounted for in the report."""

import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnx import NodeProto

from converters.conversion.binding import Binding, Target, resolve_target
from converters.conversion.matching import Match, Matcher
from converters.conversion.report import ConvertedNode, Finding, PluginUse, Report
from converters.conversion.reuse import Reuse
from converters.conversion.scope import Scope
from converters.conversion.survey import Survey
from converters.conversion.upgrading import OldNode, Upgrade
from converters.model import NEWEST_RUNNABLE, node_label, views_of
from custom_op import stored
from custom_op.errors import BindingError, InputError, OnnxPluginError, describe, short_site
from custom_op.operators import find_op
from onnx_plugin.builder.core import Builder, finish_graph, node_inputs
from onnx_plugin.builder.facts import UNKNOWN, Facts, facts_of
from onnx_plugin.builder.graph import Graph, output_facts, write_graph
from onnx_plugin.builder.site import Site, UsedOutputs
from onnx_plugin.declining import Decline, NeedsOpset, SignatureMismatch, UnknownType
from onnx_plugin.node import NodeHandle, TensorReader, read_attributes

Inputs = Sequence[Facts | None]


class WeightsNotRead(UnknownType):
    """Raised in place of reading a weight, where a pass must read none."""


class Replacer:
    def __init__(self, matcher: Matcher, survey: Survey, report: Report, load: TensorReader, is_pinned: bool) -> None:
        self.nodes: list[ConvertedNode] = []
        self.errors: list[BaseException] = []
        self.released: set[str] = set()
        """The values that replaced nodes used to read."""
        self._matcher, self._survey, self._report, self._load = matcher, survey, report, load
        self._highest = report.opset if is_pinned else NEWEST_RUNNABLE
        self._find_op = functools.cache(lambda op_type: find_op(op_type, matcher.catalog.registry))
        self._has_reference = functools.cache(lambda origin: matcher.catalog.reference(origin) is not None)
        self._targets: dict[str, Target] = {}
        self._findings: dict[tuple[str, str], Finding] = {}
        self._reuse = Reuse()
        self._unnamed = itertools.count()

    def convert(self, node: NodeProto, match: Match, inputs: Inputs, scope: Scope) -> bool:
        """False if the node is still there. `NeedsOpset` passes through, unless the opset cannot be raised."""
        report, origin = self._report, match.origin_type
        if match.claim is None:
            self._find(report.blockers, node, match, None, None)
            return False
        plugin = short_site(match.claim.site)
        site = self._site(node, inputs, scope, report.opset)
        binding = None
        try:
            target = self._target(match)
            built = None
            if match.claim.builtin:
                built = self._reuse.find(
                    node, origin, site, lambda at: self._binding(node, match, at).replacement(target)
                )
            if built is None:
                binding = self._binding(node, match, site)
                built = binding.replacement(target)
            # A reference shares its plugin's reading of the op, so only the model can show that reading to be wrong.
            layout_counts = self._has_reference(origin)
            remarks = built.warnings + self._splice(built.graph, node, site.used_outputs, scope, layout_counts)
        except NeedsOpset as need:
            if need.opset <= self._highest:
                raise NeedsOpset(need.opset, f"{origin}: {need.why} needs it") from None
            reason = f"{need.why} needs opset {need.opset}, not {report.opset}; pass --opset {need.opset} or higher"
            self._find(report.blockers, node, match, reason, plugin)
        except InputError:
            raise
        except Decline as decline:
            stays = (match.schema is not None or match.is_function) and not isinstance(decline, SignatureMismatch)
            # After a blocker, unknown types are its consequence; they say nothing about this node.
            if isinstance(decline, WeightsNotRead) or (isinstance(decline, UnknownType) and report.blockers):
                report.converted[origin] += 1
            else:
                if stays and match.is_function:
                    self._matcher.lessons.note_declined(node)
                findings = report.declined if stays else report.blockers
                self._find(findings, node, match, f"{plugin} declined: {decline}", plugin)
        except (Exception, SystemExit) as error:
            where = plugin if binding is None else short_site(binding.blame(error))
            self.errors.append(error)
            self._find(report.blockers, node, match, f"the plugin failed at {where}: {describe(error)}", where)
        else:
            report.converted[origin] += 1
            self.nodes.append(ConvertedNode(node_label(node), origin, match.claim.site, tuple(node.output[:])))
            for remark in remarks:
                report.warn(f"{plugin}, the plugin for {origin}, {remark}")
            return True
        return False

    def leave(self, node: NodeProto, match: Match, inputs: Inputs, scope: Scope) -> None:
        """A node that ONNX does not define stays. Its plugin, if it has one, still tells the types of its outputs."""
        inferred = [facts_of(UNKNOWN)] * len(node.output)
        if match.is_kept:
            self._report.kept[match.origin_type] += 1
        if match.is_kept and match.claim is not None:
            site = self._site(node, inputs, scope, max(self._report.opset, NEWEST_RUNNABLE))
            with suppress(Exception, NeedsOpset):
                target = resolve_target(match.claim.descriptor.target, self._find_op)
                outputs = output_facts(self._binding(node, match, site).replacement(target).graph)
                inferred[: len(outputs)] = [facts_of(UNKNOWN if each is None else each.type) for each in outputs]
        shapes = [each.shape for each in inputs if each is not None]
        is_static = all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)
        scope.learn(node.output, inferred, "all shapes" if is_static or match.stored_op else "dynamic shapes")

    def upgrade(self, node: NodeProto, match: Match, inputs: Inputs, scope: Scope, upgrade: Upgrade) -> bool:
        opset = self._report.opset
        site = self._site(node, inputs, scope, opset)
        op = Builder(site)
        old = OldNode(
            node.op_type,
            node_inputs(op),
            read_attributes(node, self._load),
            len(node.output),
            self._matcher.versions[""],
        )
        try:
            outputs = upgrade(op, old)
            kept = [bool(name) and index < len(outputs) for index, name in enumerate(node.output)]
            self._splice(finish_graph(op, site.node_name, outputs), node, kept, scope)
        except NeedsOpset as need:
            if need.opset <= self._highest:
                raise
            self._find(self._report.blockers, node, match, f"it needs opset {need.opset}, not {opset}", None)
        except InputError:
            raise
        except (OnnxPluginError, LookupError, TypeError) as error:
            if not isinstance(error, WeightsNotRead):
                self._find(self._report.blockers, node, match, f"it cannot be raised to opset {opset}: {error}", None)
        else:
            return True
        return False

    def blame_producer(self, consumer: NodeProto, error: BindingError) -> bool:
        """Record that a replacement feeds `consumer` a dtype that it refuses; False if none feeds it."""
        producer = next((each for each in reversed(self.nodes) if set(each.outputs) & set(consumer.input) - {""}), None)
        if producer is not None:
            plugin = short_site(producer.site)
            reason = f"the output of {plugin} does not fit node {node_label(consumer)!r}: {error}"
            self.errors.append(error)
            self._report.blockers.append(Finding(producer.origin_type, reason, producer.name, plugin))
        return producer is not None

    def _site(self, node: NodeProto, inputs: Inputs, scope: Scope, opset: int) -> Site:
        used = [name in self._survey.read for name in node.output[:]]
        if not any(used) and any(node.output):  # a dead node is converted like any other
            used[next(index for index, name in enumerate(node.output) if name)] = True
        named = [None if each is None else (name, each) for name, each in zip(node.input[:], inputs, strict=True)]
        name = node.name or f"{node.op_type}_{next(self._unnamed)}"
        return Site(
            name,
            opset,
            named,
            UsedOutputs(used),
            self._find_op,
            lambda at: scope.stated(node.output[at]).dtype,
            tuple(map(bool, node.output[:])),
        )

    def _binding(self, node: NodeProto, match: Match, site: Site) -> Binding:
        def attributes() -> dict[str, Any]:
            if match.stored_op is None:
                return read_attributes(node, self._load)
            return stored.decode_node(match.stored_op, node, self._load)[0]

        assert match.claim is not None
        handle = NodeHandle(
            node, site.node_name, match.origin_type, [each and each[1] for each in site.inputs], attributes
        )
        return Binding(match.claim, handle, site, self._load)

    def _target(self, match: Match) -> Target:
        origin, claim = match.origin_type, match.claim
        assert claim is not None
        if origin not in self._targets:
            target = self._targets[origin] = resolve_target(claim.descriptor.target, self._find_op)
            rivals = self._matcher.catalog.claims(origin, builtin=match.schema is None)
            beaten = next((short_site(each.site) for each in rivals if each.registry is not claim.registry), None)
            self._report.plugins[origin] = PluginUse(
                short_site(claim.site), target.name, target.origin, claim.builtin, beaten
            )
        return self._targets[origin]

    def _splice(
        self, graph: Graph, node: NodeProto, wanted: Sequence[bool], scope: Scope, layout_counts: bool = False
    ) -> list[str]:
        """Put the graph in the node's place. Returns where it contradicts the declared shapes."""
        names = [name if is_wanted else "" for name, is_wanted in zip(node.output[:], wanted, strict=True)]
        results = {
            name: facts for name, facts in zip(names, output_facts(graph), strict=False) if name and facts is not None
        }
        remarks = [
            remark for name, facts in results.items() if (remark := scope.contradiction(name, facts, layout_counts))
        ]
        if results:
            scope.nodes += views_of(write_graph(graph, names, node, scope))
        scope.is_changed = True
        scope.learn(list(results), list(results.values()))
        for name in node.output[:]:
            if name and name not in results:
                scope.forget(name)
        self.released.update(node.input[:])
        return remarks

    def _find(
        self, findings: list[Finding], node: NodeProto, match: Match, reason: str | None, plugin: str | None
    ) -> None:
        """Without a reason, the node is unclaimed."""
        key = (match.origin_type, reason or "")
        if key in self._findings:
            self._findings[key].count += 1
        else:
            self._findings[key] = Finding(
                match.origin_type, reason or self._matcher.way_out(match), node_label(node), plugin
            )
            findings.append(self._findings[key])
