"""The order in which legalizing, tidying and fusing take turns.

The vendors' ops go first, and constants are folded on the way. The target's objections to standard nodes wait until the
graph has been tidied and fused, since many of those nodes are gone by then. So do the user's plugins for standard ops.
"""

from converters.conversion.fuse import fuse
from converters.conversion.legalize import Applied, Legalizer
from converters.model import Node
from converters.model.nodes import QUANTIZERS
from converters.simplification.sharing import share
from converters.simplification.tidy import Tidy, drop_dead
from onnx_plugin.hints import bound_hint

_MOST_ROUNDS = 4  # real models settle in two


def first_walk(run: Legalizer) -> None:
    if run.target.simplifies:
        run.log += [Applied(run.graph, patch) for patch in drop_dead(run.graph)]
    run.defers = run.target.simplifies or bool(run.rules.fusions)
    run.walk()
    run.defers = False


def fuse_and_cure(run: Legalizer) -> None:
    fuse(run)
    if run.has_deferred:
        run.walk()


def simplify_and_cure(run: Legalizer) -> None:
    """A walk of the legalizer comes last, so that the target has seen every node as it is written."""
    is_checked = not (run.target.is_narrow or run.rules.maps_last) and run.target.opset >= run.graph.versions[""]
    for number in range(_MOST_ROUNDS):
        # The user's patterns and plugins are written for the MatMul that the model has.
        is_mapped = run.rules.fusions or (run.rules.maps_last and run.rules.op(("", "MatMul", "")).plugin)
        tidy = Tidy(run.target, *_converted_values(run), makes_gemm=not is_mapped)
        tidy.walk(run.graph)
        run.log += [Applied(run.graph, patch) for patch in tidy.patches]
        mark = len(run.log)
        if number == 0:
            fuse(run)
        if is_checked and not tidy.patches and len(run.log) == mark:
            return
        run.walk()
        if not any(isinstance(entry, Applied) for entry in run.log[mark:]):
            return
        is_checked = True
    run.log += [Applied(run.graph, patch) for patch in drop_dead(run.graph)]


def share_steps(run: Legalizer) -> None:
    own = {name for node in _converted_nodes(run) for name in node.outputs}
    run.log += [Applied(graph, patch) for graph in run.graph.walk() for patch in share(graph, own)]


def _converted_nodes(run: Legalizer) -> list[Node]:
    return [node for each in run.log if isinstance(each, Applied) for node in each.patch.removed if not node.opset]


def _converted_values(run: Legalizer) -> tuple[set[str], set[str]]:
    """The model's own values that rules now compute, and those among them that have a tolerance of their own."""
    nodes, lenient = _converted_nodes(run), set()
    for key in {node.op for node in nodes}:
        hints = run.rules.catalog.hints(run.rules.op(key).origin_type)
        is_hinted = hints and (hints.quantizes or bound_hint(hints, "tolerance") or bound_hint(hints, "defined"))
        if is_hinted or key[1] in QUANTIZERS:
            lenient.add(key)
    own = {name for node in nodes for name in node.outputs}
    return own, {name for node in nodes if node.op in lenient for name in node.outputs}
