"""Which sizes are equal on every input, such as the sequence length that each layer of a decoder reads for itself.

The model's names for sizes prove nothing, since exporters give one name to several. So every free size of an input
gets a symbol of its own, as does every size that inference cannot trace to an earlier one.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence

from converters.graph import GraphIndex
from converters.model import Node, find_schema
from custom_op.errors import BindingError
from custom_op.ir import TensorType
from onnx_plugin.declining import Decline
from onnx_plugin.semantics.facts import Dim, Facts, Shape, facts_of
from onnx_plugin.semantics.inference import infer_node


def size_symbols(graph: GraphIndex) -> dict[str, Hashable]:
    """For each value that holds nothing but sizes, a key that only values with the same contents have."""
    readers = [node for node in graph.nodes if node.op_type == "Shape"]
    if len(readers) < 2:
        return {}
    symbols, found = _Symbols(graph), dict[str, Hashable]()
    for node in graph.nodes:
        symbols.note(node)
        if len(node.outputs) == 1 and (facts := symbols.of(node.outputs[0])).items and None not in facts.items:
            found[node.outputs[0]] = facts.type, facts.items
    return found


class _Symbols:
    def __init__(self, graph: GraphIndex) -> None:
        self._graph, self._facts, self._fresh = graph, dict[str, Facts](), map(str, itertools.count())

    def of(self, name: str) -> Facts:
        if name not in self._facts:
            self._facts[name] = self._completed(name, None, None)
        return self._facts[name]

    def note(self, node: Node) -> None:
        graph = self._graph
        is_open = not all(graph.facts(name).is_static and not graph.facts(name).items for name in node.outputs)
        if not is_open or not graph.is_onnx_op(node) or graph.bodies(node):
            return
        if (schema := find_schema(node.op_type, graph.opset_of(node))) is None:
            return
        # Numbered anew for each node, so that inference can remember its answers from one layer to the next.
        local: dict[str, str] = {}
        given = [self.of(name) if name else None for name in node.inputs]
        inputs = [each and _renamed(each, lambda size: local.setdefault(size, str(len(local)))) for each in given]
        try:
            results = infer_node(schema, node.op_type, node.attributes, inputs, len(node.outputs))
        except (BindingError, Decline):
            return
        back = {short: size for size, short in local.items()}
        for name, result in zip(node.outputs, results, strict=False):
            facts = _renamed(result, back.get)
            if name:
                self._facts[name] = self._completed(name, _certain(node, given, facts.shape), facts.items)

    def _completed(self, name: str, traced: Shape | None, items: Shape | None) -> Facts:
        """The index has the rank and the fixed sizes."""
        known = self._graph.facts(name)
        if known.constant is not None:
            return known
        if known.shape is None:
            return facts_of(known.type)
        if traced is None or len(traced) != len(known.shape):
            traced, items = (None,) * len(known.shape), None
        pairs = zip(known.shape, traced, strict=True)
        shape = tuple(a if isinstance(a, int) else next(self._fresh) if b is None else b for a, b in pairs)
        return facts_of(TensorType(known.dtype, shape), items)


def _renamed(facts: Facts, rename: Callable[[str], Dim]) -> Facts:
    if facts.constant is not None or facts.shape is None:
        return facts

    def sizes(old: Shape) -> Shape:
        return tuple([rename(size) if isinstance(size, str) else size for size in old])

    return facts_of(TensorType(facts.dtype, sizes(facts.shape)), facts.items and sizes(facts.items))


def _certain(node: Node, inputs: Sequence[Facts | None], shape: Shape | None) -> Shape | None:
    """Where a Reshape is given a size that turns out to be 0, it takes its input's size instead."""
    if node.op_type != "Reshape" or node.attribute("allowzero").i or shape is None:
        return shape
    before = (*((inputs[0] and inputs[0].shape) or ()), *[None] * len(shape))
    return tuple(
        size if isinstance(size, int) or size == old else None for size, old in zip(shape, before, strict=False)
    )
