"""`convert`: passes over a model until one gets through, at the lowest opset that serves."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, defs

from converters.catalog import Catalog, Location, Plugins, as_list
from converters.conversion.finishing import check_result, finish, refuse_namesakes
from converters.conversion.lessons import Lessons
from converters.conversion.matching import Matcher, parse_keep
from converters.conversion.remarks import add_remarks
from converters.conversion.replacing import Replacer, WeightsNotRead
from converters.conversion.report import BlockedError, ConversionError, ConvertedNode, PluginFailure, Report
from converters.conversion.result import Outcome, Result
from converters.conversion.rewriting import Rewriter
from converters.conversion.survey import Survey
from converters.model import (
    Model,
    NodeView,
    copy_of,
    inline_functions,
    is_reference,
    opset_versions,
    plain_domain,
    read_model,
    sort_nodes,
    views_of,
    walk_nodes,
)
from custom_op import stored
from custom_op.errors import InputError, PluginError
from onnx_plugin.builder.schemas import LOWEST_OPSET
from onnx_plugin.declining import NeedsOpset
from onnx_plugin.node import TensorReader

_MOST_PORTABLE_PASSES = 8
_Pass = tuple[ModelProto, Report, list[ConvertedNode], Survey]


def convert(
    model: str | os.PathLike[str] | ModelProto,
    *,
    plugins: Plugins = (),
    opset: int | None = None,
    keep: str | Iterable[str] = (),
    portable: bool = False,
    op_headers: Location | Iterable[Location] = (),
) -> Result:
    """Convert a model through its plugins. It does not verify, and leaves a ModelProto argument unchanged.

    Raises an `OnnxPluginError`; when nodes stand in the way, its `report` lists them all.
    """
    kept = parse_keep(as_list(keep))
    source = read_model(model)
    return _Conversion(source, Catalog(plugins, op_headers), source.weights.array, opset, kept).run(portable)


def inspect_model(
    model: Location, *, plugins: Plugins = (), op_headers: Iterable[Location] = (), keep: Iterable[str] = ()
) -> Report:
    """The report of a conversion that reads no weights and writes nothing."""
    source = read_model(model, need_weights=False)

    def load(tensor: TensorProto) -> NDArray[Any]:
        if is_reference(tensor):
            raise WeightsNotRead(tensor.name)
        return source.weights.array(tensor)

    try:
        return _Conversion(source, Catalog(plugins, op_headers), load, None, parse_keep(keep)).run(False).report
    except ConversionError as error:
        return error.report


@dataclass
class _Conversion:
    source: Model
    catalog: Catalog
    load: TensorReader
    pinned: int | None
    keep: set[tuple[str, str]]

    def run(self, portable: bool) -> Result:
        original = self.source.proto
        views = views_of(original.graph.node)
        if sort_nodes(original, views):
            views = views_of(original.graph.node)
        self._check_pin(original)
        proto, report, nodes, after = self._convert(original, views, only_custom=False)
        halfway = None
        for passes in range(_MOST_PORTABLE_PASSES + 1):
            if not portable or not self._custom_ops_left(after):
                break
            if passes == _MOST_PORTABLE_PASSES:
                raise PluginError(
                    f"the standard forms of {', '.join(self._custom_ops_left(after))} keep emitting custom ops"
                )
            before = replace(self.source, proto=proto)
            proto, further, forms, after = self._convert(proto, views_of(proto.graph.node), only_custom=True)
            halfway = halfway or (before, forms)
            _add_further(report, further)
        add_remarks(report, original, after, self.catalog, self.keep)
        report.op_counts["after"] = after.op_counts()
        if proto is not original:
            check_result(original, proto, after, report)
        return Result(report, Outcome(replace(self.source, proto=proto), self.catalog, nodes, halfway))

    def _check_pin(self, proto: ModelProto) -> None:
        own = opset_versions(proto)[""]
        pinned, newest = self.pinned, max(own, defs.onnx_opset_version())
        if pinned is None:
            return
        if "" not in opset_versions(proto) and not proto.functions:
            # The assumed version binds only the nodes that are read at it.
            own = own if any(not plain_domain(node.domain) for node in walk_nodes(proto.graph)) else LOWEST_OPSET
        if isinstance(pinned, bool) or pinned not in range(max(LOWEST_OPSET, own), newest + 1):
            raise InputError(
                f"opset {pinned!r} is not possible: it must be at least {LOWEST_OPSET}, not below the model's own "
                f"({own}), and at most {newest}"
            )

    def _custom_ops_left(self, survey: Survey) -> list[str]:
        custom = (op for domain, op in survey.ops if domain == stored.DOMAIN)
        return [op for op in custom if self.keep.isdisjoint({(stored.DOMAIN, op), (stored.DOMAIN, "*")})]

    def _convert(self, source: ModelProto, views: list[NodeView], only_custom: bool) -> _Pass:
        own = opset_versions(source)[""]
        opset, why = (own, None) if self.pinned is None else (int(self.pinned), "it was asked for")
        lessons = Lessons()
        while True:
            report = Report(opset, own, opset_reason=why if opset != own else None)
            lessons.are_new = False
            try:
                if (outcome := self._pass(source, views, report, only_custom, lessons)) is not None:
                    return outcome
            except NeedsOpset as need:
                opset, why = need.opset, need.why

    def _pass(
        self, source: ModelProto, views: list[NodeView], report: Report, only_custom: bool, lessons: Lessons
    ) -> _Pass | None:
        """None if the pass went on an assumption that turned out wrong."""
        is_raised = report.opset != report.source_opset
        proto = copy_of(source)
        survey = Survey(proto.graph, views)
        report.op_counts["before"] = survey.op_counts()
        matcher = Matcher(proto, self.catalog, self.keep, only_custom, lessons)
        if proto.functions:
            calls = [node for graph in survey.graphs for node in graph.node]
            if any(matcher.must_inline(call, is_raised) for call in calls):
                _import_for_functions(proto)
                matcher = Matcher(proto, self.catalog, self.keep, only_custom, lessons)
                inline_functions(proto, lambda call: matcher.must_inline(call, is_raised))
                survey = Survey(proto.graph)
        replacer = Replacer(matcher, survey, report, self.load, self.pinned is not None)
        matches = [matcher.match(node) for node in survey.examples()]
        if not is_raised and not source.functions and all(each.schema and not each.needs_work for each in matches):
            return source, report, [], survey
        root = Rewriter(matcher, survey, replacer, report, self.load).rewrite(proto.graph, proto.ir_version)
        if lessons.are_new:
            return None
        if report.blockers:
            raise (PluginFailure if replacer.errors else BlockedError)(report) from next(iter(replacer.errors), None)
        if not root.is_changed and not is_raised:
            return source, report, [], Survey(source.graph, views)
        refuse_namesakes([m.stored_op for m in matches if m.stored_op and m.is_kept], root.custom_ops)
        return proto, report, replacer.nodes, finish(proto, root, survey, replacer.released, report.opset)


def _import_for_functions(proto: ModelProto) -> None:
    """A function's nodes are matched at the function's version of a domain that the model itself does not import."""
    for function in proto.functions:
        imported = opset_versions(proto)
        proto.opset_import.extend(each for each in function.opset_import if plain_domain(each.domain) not in imported)


def _add_further(report: Report, further: Report) -> None:
    report.standard_forms += further.converted
    report.plugins = further.plugins | report.plugins
    report.opset, report.opset_reason = further.opset, further.opset_reason or report.opset_reason
    for warning in further.warnings:
        report.warn(warning)
