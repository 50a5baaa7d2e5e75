"""Which sizes are equal on every input, such as the sequence length that each layer of a decoder reads for itself.

The model's names for sizes prove nothing, since exporters give one name to several. So every free size of an input
gets a symbol of its own, as does every size that inference cannot trace to an earlier one.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from converters.graph import GraphIndex
from converters.model import Node, find_schema
from custom_op.errors import BindingError
from custom_op.ir import TensorType
from onnx_plugin.declining import Decline
from onnx_plugin.semantics.facts import Dim, Facts, Shape, facts_of
from onnx_plugin.semantics.inference import infer_node

_TRACED = frozenset(
    """Abs Add And Attention Cast CastLike Clip Concat ConstantOfShape Cos CumSum DequantizeLinear Div Dropout
    DynamicQuantizeLinear Equal Erf Exp Expand Flatten Gather Gelu Gemm Greater GreaterOrEqual Identity
    LayerNormalization Less LessOrEqual Log MatMul MatMulInteger Max Min Mul Neg Not Or Pad Pow QuantizeLinear
    Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape RMSNormalization RotaryEmbedding Round Shape
    Sigmoid Sin Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Swish Tanh Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
"""The ops of transformers. For some others, such as PRelu and DFT, onnx hands a symbol on to a size that may differ."""


def size_symbols(graph: GraphIndex) -> dict[str, Hashable]:
    """For each value that holds nothing but sizes, a key that only values with the same contents have."""
    readers = [node for node in graph.nodes if node.op[1] == "Shape"]
    if len(readers) < 2:
        return {}
    symbols, found = _Symbols(graph), dict[str, Hashable]()
    for node in graph.nodes:
        for name, facts in symbols.trace(node):
            if len(node.outputs) == 1 and facts.items and None not in facts.items:
                found[name] = facts.type, facts.items
    return found


class _Symbols:
    """Facts in which a free size is a symbol, or a product such as `8*s1*s4` with its symbols in order."""

    def __init__(self, graph: GraphIndex) -> None:
        self._graph, self._facts = graph, dict[str, Facts]()
        self._fresh = (f"s{number}" for number in itertools.count())

    def trace(self, node: Node) -> list[tuple[str, Facts]]:
        """The outputs on which inference has something to say."""
        graph = self._graph
        is_fixed = all(each.is_static and not each.items for each in map(graph.facts, node.outputs))
        if is_fixed or not graph.is_onnx_op(node) or node.op[1] not in _TRACED:
            return []
        if (schema := find_schema(node.op_type, graph.opset_of(node))) is None:
            return []
        # Numbered anew for each node, so that inference can remember its answers from one layer to the next.
        local: dict[str, str] = {}
        given = [self._of(name) if name else None for name in node.inputs]
        inputs = [each and _renamed(each, lambda size: local.setdefault(size, str(len(local)))) for each in given]
        try:
            results = infer_node(schema, node.op_type, node.attributes, inputs, len(node.outputs))
        except (BindingError, Decline):
            return []
        back, traced = {short: size for size, short in local.items()}, []
        for name, result in zip(node.outputs, results, strict=False):
            facts = _renamed(result, back.get)
            shape = _reshaped(node, given, facts.shape) if node.op[1] == "Reshape" else facts.shape
            shape = _joined(given, shape) if node.op[1] == "Concat" else shape
            if name:
                traced.append((name, self._completed(name, shape, facts.items)))
        self._facts.update(traced)
        return traced

    def _of(self, name: str) -> Facts:
        if name not in self._facts:
            self._facts[name] = self._completed(name, None, None)
        return self._facts[name]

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


def _joined(inputs: Sequence[Facts | None], shape: Shape | None) -> Shape | None:
    """onnxruntime lets an empty operand have any sizes, so a symbol holds only if all operands have it."""
    shapes = [each.shape or () for each in inputs if each is not None]
    return shape and tuple(
        size if isinstance(size, int) or all(each[at : at + 1] == (size,) for each in shapes) else None
        for at, size in enumerate(shape)
    )


def _reshaped(node: Node, inputs: Sequence[Facts | None], shape: Shape | None) -> Shape | None:
    before = inputs[0].shape if inputs and inputs[0] is not None else None
    if shape is None:
        return None
    if not node.attribute("allowzero").i:  # A size that turns out to be 0 then stands for the input's.
        pairs = zip(shape, itertools.chain(before or (), itertools.repeat(None)), strict=False)
        shape = tuple(size if isinstance(size, int) or size == old else None for size, old in pairs)
    wanted = inputs[-1].for_inference()[0].items if inputs[-1] is not None else None
    if before is None or wanted is None or -1 not in wanted or len(wanted) != len(shape):
        return shape
    axis = wanted.index(-1)
    return (*shape[:axis], _quotient(before, shape[:axis] + shape[axis + 1 :]), *shape[axis + 1 :])


def _quotient(whole: Shape, parts: Shape) -> Dim:
    """The size that is left for a -1."""
    if None in whole or None in parts:
        return None
    (count, symbols), (divisor, taken) = _factors(whole), _factors(parts)
    if not count or not divisor or count % divisor or taken - symbols:
        return None
    number, left = count // divisor, sorted((symbols - taken).elements())
    return "*".join([str(number)] * (number != 1) + left) if left else number


def _factors(sizes: Shape) -> tuple[int, Counter[str]]:
    factors = [factor for size in sizes for factor in str(size).split("*")]
    numbers = [int(each) for each in factors if each.isdigit()]
    return math.prod(numbers), Counter(each for each in factors if not each.isdigit())
