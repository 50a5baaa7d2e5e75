"""Every way in which a pattern fits the nodes that end at one root, and how near the best attempt came."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import numpy as np

from converters.fusing.forms import Form, Given, normal_form, plain_axes
from converters.graph import GraphIndex
from converters.model import Node, node_label
from converters.model.nodes import draws_random_numbers
from custom_op.ir import CanonicalOp
from onnx_plugin.builder.tracing import Input, Keyword, Literal, Output, PatternNode, Term
from onnx_plugin.patterns import Pattern
from onnx_plugin.semantics.facts import is_float

Bound = dict[Any, Any]
"""What each term stands for. The matched nodes are keys too, each after those that it reads."""

_COMMUTATIVE = frozenset("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor".split())  # noqa: SIM905
_BROADCASTING = _COMMUTATIVE | set("Div Greater GreaterOrEqual Less LessOrEqual Mod Pow PRelu Sub Where".split())  # noqa: SIM905
_MOST_STEPS, _MOST_READERS = 20_000, 256  # docs/fusions.md states these
_LAST_BITS = 2.4e-7  # two of float32's, by which 1.4142135 and the square root of 2 may differ


@dataclass
class Nearest:
    """The miss of the attempt that had bound the most."""

    progress: float = -1
    miss: tuple[str | None, str, str] | None = None
    """The node where it stopped, what was expected there, and what was found."""

    def note(self, progress: float, node: Node | None, words: Callable[[], tuple[str, str]]) -> None:
        if progress > self.progress:
            self.progress, self.miss = progress, (node_label(node.proto) if node else None, *words())


def matched_nodes(bound: Bound) -> list[Node]:
    return [key for key in bound if type(key) is Node]


def spelt(node: Node | PatternNode) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


class Matcher:
    """For one graph."""

    def __init__(self, graph: GraphIndex, vendors: Callable[[Node], CanonicalOp | None]) -> None:
        self.graph = graph
        self.form = functools.cache(lambda node: normal_form(node, graph, vendors))
        self._steps = 0

    def matches(self, pattern: Pattern, root: Node, nearest: Nearest) -> Iterator[Bound]:
        """The operands of a commutative op are tried as they stand first."""
        self._pattern, self._nearest, self._steps = pattern, nearest, 0
        found = self._node(pattern.ends[0][0], root, {})
        return found if len(pattern.ends) == 1 else (whole for bound in found for whole in self._ends(1, bound))

    def has_ops(self, wanted: PatternNode, node: Node, depth: int = 3) -> bool:
        """A quick test that most roots fail: whether the pattern's last ops lead to the node at all."""
        for before in wanted.producers:
            for name in node.inputs:
                found = self.graph.own_producer(name)
                if (
                    found is not None
                    and found.op[1] == before.op_type
                    and (not depth or self.has_ops(before, found, depth - 1))
                ):
                    break
            else:
                return False
        return True

    def describe(self, given: Given) -> str:
        graph = self.graph
        if given is None:
            return "nothing"
        if (array := self._array(given)) is not None:
            return reprlib.repr(array.tolist())
        assert isinstance(given, str)
        if (node := graph.producer(given)) is None or graph.constant(given) is not None:
            return f"the {'input' if graph.constant(given) is None else 'constant'} {given!r}"
        patch = graph.made_by(node)
        by = f", which the fusion {name} made" if (name := getattr(patch and patch.rule, "name", None)) else ""
        where = "" if graph.home(given) is graph else " outside this subgraph"
        return f"{spelt(node)} {node_label(node.proto)!r}{where}{by}"

    def _miss(self, bound: Bound, node: Node, words: Callable[[], tuple[str, str]]) -> None:
        if len(bound) > self._nearest.progress:
            self._nearest.note(len(bound), node, words)

    def _ends(self, at: int, bound: Bound) -> Iterator[Bound]:
        """A further output is found forwards, from a value that it shares with the others."""
        if at == len(self._pattern.ends):
            yield bound
            return
        end, ways = self._pattern.ends[at]
        starts = [(bound[term], way) for term, way in ways if isinstance(bound[term], str)]
        start, way = min(starts, key=lambda each: len(self.graph.consumers(each[0])), default=(None, []))
        nodes = (node for node in self._after(start, way) if node not in bound) if start else iter(())
        self._miss(
            bound, matched_nodes(bound)[-1], lambda: (f"a further {spelt(end)} after {self.describe(start)}", "none")
        )
        for node in nodes:
            for more in self._node(end, node, bound) if self.has_ops(end, node) else ():
                yield from self._ends(at + 1, more)

    def _after(self, name: str, way: Sequence[PatternNode]) -> Iterator[Node]:
        for node in list(islice(self.graph.consumers(name), _MOST_READERS)):
            if _is_op(node, way[0]) and node.outputs and self.graph.own_producer(node.outputs[0]) is node:
                yield from (end for each in node.outputs for end in self._after(each, way[1:])) if way[1:] else [node]

    def _node(self, wanted: PatternNode, node: Node, bound: Bound) -> Iterator[Bound]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            self._nearest.note(
                math.inf, node, lambda: (f"a match within {_MOST_STEPS:,} steps", "too many ways to try")
            )
            return
        if (form := self.form(node)) is None:
            self._miss(bound, node, lambda: (spelt(wanted), "an older form of it, which means something else here"))
            return
        if len(node.outputs) < wanted.outputs or (node.op_type == "Split" and len(node.outputs) != wanted.outputs):
            self._miss(bound, node, lambda: (f"{wanted.outputs} outputs", str(len(node.outputs))))
            return
        extra = len(form.inputs) - len(wanted.inputs)
        terms, given = [*wanted.inputs, *[None] * extra], [*form.inputs, *[None] * -extra]
        order = [*wanted.input_order, *range(len(wanted.inputs), len(terms))]
        orders = [[(terms[at], given[at], at) for at in order]]
        if len(given) == 2 and node.op_type in _COMMUTATIVE and not node.op[0] and node.inputs[0] != node.inputs[-1]:
            orders.append([(terms[at], given[1 - at], 1 - at) for at in order])
        for pairs in orders:
            for inner in self._inputs(node, form, pairs, bound):
                if (more := self._attributes(wanted, node, form, inner)) is not None:
                    outputs = {Output(wanted, at): node.outputs[at] for at in range(wanted.outputs)}
                    yield outputs | more | {node: wanted}

    def _inputs(
        self, node: Node, form: Form, pairs: Sequence[tuple[Term | None, Given, int]], bound: Bound
    ) -> Iterator[Bound]:
        if not pairs:
            yield bound
            return
        (term, given, at), rest = pairs[0], pairs[1:]
        if type(term) is Output:
            for more in self._output(term, given, node, form.port(at), bound):
                yield from self._inputs(node, form, rest, more)
        elif (further := self._leaf(term, given, node, form, at, bound)) is not None:
            yield from self._inputs(node, form, rest, further)

    def _output(self, term: Output, given: Given, reader: Node, port: str, bound: Bound) -> Iterator[Bound]:
        graph = self.graph
        if isinstance(given, str) and bound.get(term) == given:
            yield bound
            return
        node = graph.own_producer(given) if isinstance(given, str) else None
        # An inner value may be computed twice, as older exporters do.
        is_free = term not in bound or (term not in self._pattern.outputs and self._are_twins(bound[term], node))
        if node and is_free and _is_op(node, term.node) and node.outputs[term.position : term.position + 1] == [given]:
            yield from self._node(term.node, node, bound)
        else:
            self._miss(bound, reader, lambda: (f"input {port} from {spelt(term.node)}", self.describe(given)))

    def _are_twins(self, name: str, other: Node | None) -> bool:
        """Whether two nodes compute the same if their inputs do. The pattern itself compares those that vary."""
        first = self.graph.own_producer(name)
        if first is None or other is None or draws_random_numbers(first) or len(first.inputs) != len(other.inputs):
            return False
        pairs = (pair for pair in zip(first.inputs, other.inputs, strict=True) if any(map(self.graph.constant, pair)))
        return list(first.attributes) == list(other.attributes) and all(self._is_same_value(*pair) for pair in pairs)

    def _leaf(self, term: Term | None, given: Given, node: Node, form: Form, at: int, bound: Bound) -> Bound | None:
        if type(term) is Input and isinstance(given, str) and term not in bound:
            return {**bound, term: given}
        port = form.port(at)
        default = form.defaults.get(port)
        if type(term) is Input:
            is_optional = term.position in self._pattern.optional
            given = np.asarray(default) if given is None and default is not None and not is_optional else given
            if term not in bound and (given is not None or is_optional):
                return {**bound, term: given}
            if term in bound and self._is_same_value(bound[term], given):
                return bound
            wanted = f"{self.describe(bound[term])} again" if term in bound else "a value"
            self._miss(bound, node, lambda: (f"input {port} to be {wanted}", self.describe(given)))
            return None
        is_constant = given is not None and (not isinstance(given, str) or self.graph.constant(given) is not None)
        if is_constant and self._is_any_constant(term):
            return {**bound, term: given}
        if given is not None and (not is_constant or (term is None and default is None)):
            wanted = "nothing" if term is None else reprlib.repr(term.value) if type(term) is Literal else "a constant"
            self._miss(bound, node, lambda: (f"input {port} to be {wanted}", self.describe(given)))
            return None
        value = default if given is None else self._array(given)
        if value is None and given is not None:
            self._miss(bound, node, lambda: (f"input {port} to be a small constant", self.describe(given)))
            return None
        if isinstance(value, np.ndarray) and value.size == 1 and self._changes_no_shape(value, node):
            value = value.reshape(())
        more = self._number(term, value, default, node, f"input {port}", bound)
        return {**more, term: given} if more is not None and type(term) is Literal else more

    def _attributes(self, wanted: PatternNode, node: Node, form: Form, bound: Bound) -> Bound | None:
        for name in {**wanted.attrs, **form.attrs}:
            term, default = wanted.attrs.get(name), form.defaults.get(name)
            value, more = form.attrs.get(name, default), cast(Bound | None, bound)
            if (name not in wanted.free or type(term) is Input) and not self._is_any_constant(term):
                more = self._number(term, value, default, node, f"attribute {name}", bound)
            if more is None:
                return None
            bound = {**more, term: self._as_input(value, node)} if type(term) is Literal and term.is_operand else more
        return bound

    def _number(self, term: Term | None, value: Any, default: Any, node: Node, what: str, bound: Bound) -> Bound | None:
        """An attribute, or a constant input. If the pattern does not mention it, it must have its default."""
        is_axes = what.endswith((" axis", " axes")) and not node.op[0] and bool(node.inputs)

        def plain(numbers: Any) -> Any:
            return plain_axes(node, self.graph, numbers) if is_axes else numbers

        if isinstance(term, Input | Keyword) and term not in bound:
            is_listed = isinstance(value, np.ndarray) and what.startswith("input")
            value = plain(value.tolist() if is_listed else value)
            return {**bound, term: self._as_input(value, node) if type(term) is Input else value}
        wanted = default if term is None else term.value if type(term) is Literal else bound.get(term)
        if _agree(plain(wanted), plain(value), is_stored=what.startswith("input")):
            return bound
        shown = [reprlib.repr(each.tolist() if isinstance(each, np.ndarray) else each) for each in (wanted, value)]
        shown[1] += f", which is {plain(value)}" * (is_axes and not np.array_equal(plain(value), value))
        shown[0] += " (its default, since the pattern does not name it)" * (term is None)
        if is_axes and self.graph.facts(node.inputs[0]).shape is None:
            shown[1] += " on a value of unknown rank"
        self._nearest.note(len(bound) + 1.5, node, lambda: (f"{what} to be {shown[0]}", shown[1]))
        return None

    def _as_input(self, attribute: Any, node: Node) -> np.ndarray:
        return np.asarray(attribute, self.graph.facts(node.inputs[0]).dtype if isinstance(attribute, float) else None)

    def _is_any_constant(self, term: Term | None) -> bool:
        return self._pattern.any_constant and type(term) is Literal and term.is_operand

    def _array(self, given: Given) -> np.ndarray | None:
        return self.graph.small_array(given) if isinstance(given, str) else given

    def _is_same_value(self, first: Given, second: Given) -> bool:
        if first is second or (isinstance(first, str) and isinstance(second, str) and first == second):
            return True
        one, other = self._array(first), self._array(second)
        return one is not None and other is not None and one.dtype == other.dtype and np.array_equal(one, other)

    def _changes_no_shape(self, single: np.ndarray, node: Node) -> bool:
        """Whether an array of one element does in this node what a scalar would."""
        shapes = (self.graph.facts(name).shape for name in node.inputs if self.graph.constant(name) is None)
        return node.op_type in _BROADCASTING and any(len(shape or ()) >= single.ndim for shape in shapes)


def _is_op(node: Node, wanted: PatternNode) -> bool:
    return node.op[1] == wanted.op_type and node.domain == wanted.domain


def _agree(wanted: Any, found: Any, is_stored: bool) -> bool:
    """A float attribute is a float32. A constant has the number as its own dtype rounds it."""
    if wanted is None or found is None:
        return wanted is found
    one, other = np.asarray(wanted), np.asarray(found)
    if one.shape != other.shape or not is_float(other.dtype) or one.dtype.kind in "OSU":
        return bool(np.array_equal(one, other))
    dtype = other.dtype if is_stored else np.dtype(np.float32)
    with np.errstate(all="ignore"):
        rounded, exact = (each.astype(dtype).astype(np.float64) for each in (one, other))
        # A number such as 1, which float32 holds exactly, has no other spelling.
        slack = np.where(one.astype(np.float32) == one, 0, 1e-15 if dtype == np.float64 else _LAST_BITS)
    # A number that the dtype cannot hold must not pass for the zero or the infinity that it turns into.
    is_held = np.array_equal(rounded == 0, one == 0) and np.array_equal(np.isinf(rounded), np.isinf(one))
    return is_held and bool(np.isclose(exact, rounded, rtol=slack, atol=0, equal_nan=True).all())
