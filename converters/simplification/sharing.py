"""Without simplifying, what several replacements work out alike is still written once. The model's own nodes stay."""

from collections.abc import Collection, Hashable

from converters.graph import GraphIndex, Patch
from converters.model import Node
from converters.model.nodes import draws_random_numbers
from converters.simplification.symbols import size_symbols


def share(graph: GraphIndex, own: Collection[str]) -> list[Patch]:
    """`own` has the model's own values that rules now compute."""
    written = [node for node in graph.nodes if node.opset and not node.domain]
    # Masks and positions start from sizes. Where those are not read twice, the walk is not worth its time.
    if sum(node.op_type == "Shape" for node in written) < 2:
        return []
    inner = [node for node in written if _is_inner(node, graph, own)]
    sizes, seen, patches = size_symbols(graph), dict[Hashable, Node](), []
    for node in inner:
        attributes = frozenset([each.SerializeToString() for each in node.attributes])
        spelling = node.op_type, node.opset, tuple(node.inputs), attributes, len(node.outputs)
        keys = spelling, sizes.get(node.outputs[0], spelling)
        twin = next((seen[key] for key in keys if key in seen), node)
        seen.update(dict.fromkeys(keys, twin))
        renames = dict(zip(node.outputs, twin.outputs, strict=True))
        if twin is not node and all(graph.can_rename(*pair) for pair in renames.items()):
            patches.append(Patch(None, [node], [], renames=renames))
            graph.apply(patches[-1])
    for node in reversed(inner):
        if graph.holds(node) and not any(map(graph.is_used, node.outputs)):
            patches.append(Patch(None, [node], []))
            graph.apply(patches[-1])
    return patches


def _is_inner(node: Node, graph: GraphIndex, own: Collection[str]) -> bool:
    """Whether it is a step within a replacement, whose values nobody knows by name."""
    is_plain = node.outputs and not graph.bodies(node) and not draws_random_numbers(node)
    return bool(is_plain) and all(name and name not in own and not graph.is_pinned(name) for name in node.outputs)
