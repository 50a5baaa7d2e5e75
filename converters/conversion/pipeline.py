"""`convert`: read a model, legalize it at the lowest opset that serves, and check the result."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from onnx import ModelProto, defs

from converters.catalog import Catalog, Location, Plugins, as_list
from converters.conversion.assembly import assemble, training_names
from converters.conversion.checker import check_result
from converters.conversion.interface import Shapes, adapt
from converters.conversion.legalize import Applied, Failed, Legalizer
from converters.conversion.report import BlockedError, ConversionError, PluginFailure, Report
from converters.conversion.result import Outcome, Result
from converters.conversion.rounds import first_walk, fuse_and_cure, share_steps, simplify_and_cure
from converters.conversion.summary import count_ops, summarize, warn_of_model
from converters.graph import GraphIndex
from converters.model import Model, Node, opset_versions, read_model, read_nodes, sort_nodes
from converters.rules.selection import Rules
from converters.runtime.backend import ONNXRUNTIME
from converters.runtime.feeds import check_shapes
from converters.simplification.evaluation import Evaluator
from converters.simplification.folding import MOST_NEEDED_BYTES
from converters.targets.files import load_target
from converters.targets.target import Target, parse_keep
from custom_op.errors import InputError
from custom_op.ir import DOMAIN
from onnx_plugin.semantics.schemas import LOWEST_OPSET, OLDEST_WRITTEN


def convert(
    model: str | os.PathLike[str] | ModelProto,
    *,
    plugins: Plugins = (),
    opset: int | None = None,
    keep: str | Iterable[str] = (),
    portable: bool = False,
    op_headers: Location | Iterable[Location] = (),
    target: Location | None = None,
    without: str | Iterable[str] = (),
    shapes: Shapes | None = None,
    static: bool = False,
    simplify: bool = False,
) -> Result:
    """Convert a model until the target accepts it. It does not verify, and leaves a ModelProto argument unchanged.

    `target` is a built-in one's name or a target file; by default it is standard ONNX and the registered custom ops.
    Raises an `OnnxPluginError`; when nodes stand in the way, its `report` lists them all.
    """
    wanted = _wanted(target, without, keep, static, simplify)
    return _convert(read_model(model), Catalog(plugins, op_headers), wanted, opset, shapes or {}, portable)


def inspect_model(
    model: Location,
    *,
    plugins: Plugins = (),
    op_headers: Iterable[Location] = (),
    keep: Iterable[str] = (),
    target: Location | None = None,
    without: Iterable[str] = (),
    opset: int | None = None,
    shapes: Shapes | None = None,
) -> Report:
    """The report of a conversion that reads no weights and writes nothing."""
    wanted, source = _wanted(target, without, keep), read_model(model, need_weights=False)
    source.weights.are_readable = False
    try:
        return _convert(source, Catalog(plugins, op_headers), wanted, opset, shapes or {}, False).report
    except ConversionError as error:
        return error.report


def _wanted(
    name: Location | None, without: Iterable[str], keep: Iterable[str], static: bool = False, simplify: bool = False
) -> Target:
    target = load_target(name, as_list(without))
    return replace(
        target,
        kept=parse_keep(as_list(keep)),
        static_shapes=static or target.static_shapes,
        simplifies=simplify or static or name is not None,
    )


def _convert(
    source: Model, catalog: Catalog, target: Target, pinned: int | None, shapes: Shapes, portable: bool
) -> Result:
    check_shapes(shapes, source.proto.graph)
    nodes, own = read_nodes(source.proto.graph.node), opset_versions(source.proto)[""]
    is_moved = sort_nodes(source.proto, nodes)
    report = Report(own, own, target=target.name)
    adapted = adapt(source, target, shapes, report)
    graph = _index(adapted, nodes if adapted is source and not is_moved else None)
    report.op_counts["before"] = count_ops(graph)
    target = _with_opset(target, own, pinned, report)
    target = replace(target, has_custom_op=catalog.custom_op)
    graph, outcome = _stage(graph, catalog, target, report, claims=True)
    if portable and any(_is_custom(node, each, catalog) for each in graph.walk() for node in each.nodes if node.op[0]):
        # A stage of its own leaves a model with the custom ops, whose kernels can judge their standard forms.
        further = Report(report.opset, report.opset)
        target = _portable(replace(target, opset=report.opset), graph, catalog)
        graph, last = _stage(_index(outcome.model), catalog, target, further, claims=False)
        outcome = replace(outcome, model=last.model, halfway=(outcome.model, last.patches))
        report.add_standard_forms(further)
    warn_of_model(report, source.proto, graph, catalog, target.kept)
    report.op_counts["after"] = count_ops(graph)
    if outcome.model.proto is not source.proto:
        check_result(source.proto, outcome.model.proto, graph, report)
    if target.static_shapes:
        shapes = {name: facts.shape for name in graph.inputs if (facts := graph.facts(name)).is_static}  # type: ignore[misc]
    return Result(report, replace(outcome, shapes=shapes))


def _is_custom(node: Node, graph: GraphIndex, catalog: Catalog) -> bool:
    return node.domain == DOMAIN or bool(graph.custom_op(node) or catalog.custom_op(node, graph))


def _portable(target: Target, graph: GraphIndex, catalog: Catalog) -> Target:
    """Standard ONNX in place of the custom ops. A chip that has them may lack what their standard forms are made of."""
    if target.name is None:
        return replace(target, has_custom_op=lambda node, graph: False)
    left = (node for each in graph.walk() for node in each.nodes if not _is_custom(node, each, catalog))
    ops = Target().ops | {(node.domain, node.op_type) for node in left}
    return replace(target, ops=ops, without=frozenset(), limits={}, runtime=None)


def _with_opset(target: Target, own: int, pinned: int | None, report: Report) -> Target:
    """The model keeps its opset, as far as the target allows, until a rule needs a higher one."""
    newest = max(own, defs.onnx_opset_version())
    if pinned is None:
        highest = min(max(own, min(ONNXRUNTIME.newest_opset, newest)), target.max_opset or newest)
        report.opset_reason = f"{target.name} takes no higher one" if own > highest else None
        return replace(target, opset=min(own, highest), highest_opset=highest)
    if isinstance(pinned, bool) or pinned not in range(OLDEST_WRITTEN, newest + 1):
        raise InputError(f"opset {pinned!r} is not possible: it must be from {OLDEST_WRITTEN} to {newest}")
    if pinned > (target.max_opset or pinned):
        raise InputError(f"opset {pinned} is not possible: {target.name} takes none above {target.max_opset}")
    report.opset_reason = "it was asked for" if pinned != own else None
    return replace(target, opset=int(pinned), highest_opset=int(pinned))


def _index(model: Model, nodes: list[Node] | None = None) -> GraphIndex:
    proto = model.proto
    read, trained = training_names(proto)
    # From IR version 4 on, an input overrides its initializer.
    graph = GraphIndex(model, [*trained, *(each.name for each in proto.graph.input if proto.ir_version >= 4)], nodes)
    graph.pin(read)
    return graph


def _stage(
    graph: GraphIndex, catalog: Catalog, target: Target, report: Report, claims: bool
) -> tuple[GraphIndex, Outcome]:
    with closing(Evaluator(graph.model.weights, MOST_NEEDED_BYTES)) as evaluator:
        rules_for = partial(Rules, catalog=catalog, target=target, claims=claims, evaluator=evaluator)
        run = _legalize(graph, target, rules_for, guesses_loops=True)
        if run.gave_up_sizes and any(isinstance(entry, Failed) and not entry.stays for entry in run.log):
            # A plugin may need a size that a loop keeps, although it declares it as free.
            run = _legalize(_index(graph.model), target, rules_for, guesses_loops=False)
    summarize(run, report)
    if report.blockers:
        bugs = (each.failure for each in run.log if isinstance(each, Failed) and each.failure and each.failure.is_bug)
        bug = next(bugs, None)
        raise (PluginFailure if bug else BlockedError)(report) from bug and bug.__cause__
    patches = [entry.patch for entry in run.log if isinstance(entry, Applied)]
    is_changed = patches or target.simplifies or report.opset != graph.versions[""]
    proto = assemble(run.graph, target, report) if is_changed else graph.model.proto
    return run.graph, Outcome(replace(graph.model, proto=proto), catalog, patches, target)


def _legalize(
    graph: GraphIndex, target: Target, rules_for: Callable[[GraphIndex], Rules], guesses_loops: bool
) -> Legalizer:
    """One walk; a second from the start if the opset rose, so that each plugin writes the best form for it."""
    run = Legalizer(graph, target, rules_for(graph), guesses_loops)
    examples = {node.op: node for each in graph.walk() for node in each.nodes}.values()
    is_open = target.opset == graph.versions[""] and not (target.is_narrow or target.simplifies or run.rules.fusions)
    if is_open and not any(run.rules.has_work(node, target) for node in examples):
        return run
    first_walk(run)
    if run.target.opset > max(target.opset, LOWEST_OPSET):  # no plugin is shown a lower opset than that
        graph, target, reason = _index(graph.model), run.target, run.opset_reason
        run = Legalizer(graph, target, rules_for(graph), guesses_loops)
        run.opset_reason = reason
        first_walk(run)
    if target.simplifies:
        simplify_and_cure(run)
    elif run.rules.fusions:
        fuse_and_cure(run)
    # Any further rise is met by raising the nodes that are there by now, which needs no plugin.
    while run.target.opset > target.opset:
        target = run.target
        run.walk()
    if not target.simplifies:
        share_steps(run)
    return run
