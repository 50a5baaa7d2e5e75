"""The builder's calls written down as a pattern, in place of nodes. Nothing is known of a pattern's values."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from onnx import TensorProto, numpy_helper

from custom_op.dtypes import DataType
from custom_op.errors import BindingError
from custom_op.ir import CanonicalOp
from onnx_plugin.builder.literals import is_vector_port
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import UNKNOWN, facts_of, onnx_dtype
from onnx_plugin.semantics.schemas import versions

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder


class Input(NamedTuple):
    """Binds any value, and is the replacement's input at this position."""

    position: int


@dataclass(frozen=True, eq=False)
class Keyword:
    """Binds an attribute, or the contents of a constant."""

    name: str

    def _is_unknown(self, *others: object) -> NoReturn:
        raise BindingError(f"{self.name!r} has no value until a match binds it; use it in the replacement")

    __bool__ = __float__ = __index__ = __iter__ = __neg__ = __lt__ = __gt__ = __eq__ = _is_unknown
    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class Literal:
    value: Any
    is_operand: bool = False
    """Whether the pattern's author gave it as an input of an op."""


class Output(NamedTuple):
    node: "PatternNode"
    position: int


Term: TypeAlias = Input | Keyword | Literal | Output


@dataclass(eq=False)
class PatternNode:
    """In the op's newest form."""

    domain: str
    op_type: str
    inputs: Sequence[Term | None]
    attrs: Mapping[str, Term]
    outputs: int
    free: Collection[str] = ()
    """Attributes that may have any value. One that the pattern does not name must otherwise have its default."""
    alias: str | None = None
    """What the pattern's author calls the op, if that is another name."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """The attributes that the author gave it under that name."""

    @functools.cached_property
    def input_order(self) -> list[int]:
        """Structure is matched first, so that a wrong number in the right place is the nearest miss."""
        return sorted(range(len(self.inputs)), key=lambda at: type(self.inputs[at]) is not Output)

    @functools.cached_property
    def producers(self) -> list["PatternNode"]:
        return [term.node for term in self.inputs if isinstance(term, Output)]


@dataclass
class Trace:
    nodes: list[PatternNode] = field(default_factory=list)
    is_inside_op: bool = False
    """Set while one of the author's ops is spelt in several."""
    _outputs: dict[int, tuple[Value, Output]] = field(default_factory=dict)

    def call(
        self, op: "Builder", domain: str, op_type: str, ir: CanonicalOp | None, /, *args: Any, **given: Any
    ) -> Any:
        """Without `ir`, every keyword is an attribute."""
        count, ports = given.pop("outputs", None), ir.inputs if ir else ()
        inputs = [item for each in args for item in (each if _holds_values(each) else [each])]
        if len(inputs) != len(args) and ir is not None and not any(port.is_dynamic for port in ports):
            raise BindingError("in a pattern, a list cannot hold Values; bind the whole input, or spell out its Concat")
        attrs, names = {}, [each.name for each in ir.attrs] if ir else []
        for name, value in ((name, value) for name, value in given.items() if value is not None):
            slot = next((at for at, port in enumerate(ports) if port.name.lower() == name.lower()), None)
            if slot is not None and name not in names:
                inputs += [None] * (slot + 1 - len(inputs))
                inputs[slot] = value
                continue
            if ir is not None and name not in names:
                ir.bind_attrs({name: value})
            is_dtype = isinstance(value, np.dtype | DataType | type) and (ir is None or ir.origin == "standard")
            attrs[name] = self.term(onnx_dtype(value) if is_dtype else value)
        if op_type == "Constant" and not domain:
            return op.constant(next(iter(given.values())))
        for at, port in enumerate(ports[: len(inputs)]):
            if isinstance(inputs[at], int) and is_vector_port(op_type, port):
                inputs[at] = [inputs[at]]
        fewest = 1 if ir is None or ir.origin == "standard" else len(ir.outputs)
        fewest = max(versions(op_type)[-1].min_output, 1) if not domain and versions(op_type) else fewest
        terms = [None if each is None else self.term(each, not self.is_inside_op) for each in inputs]
        node = PatternNode(domain, op_type, terms, attrs, count or given.get("num_outputs") or fewest)
        self.nodes.append(node)
        values = [op._value(facts_of(UNKNOWN), op._root) for _ in range(node.outputs)]
        self._outputs.update((id(value), (value, Output(node, at))) for at, value in enumerate(values))
        return values[0] if count is None and len(values) == 1 and op_type != "Split" else tuple(values)

    def term(self, given: Any, is_operand: bool = False) -> Term:
        if isinstance(given, Keyword):
            return given
        if callable(given):
            raise BindingError("a pattern cannot hold a subgraph")
        if not isinstance(given, Value):
            if isinstance(given, list | tuple) and any(isinstance(each, Keyword) for each in given):
                raise BindingError("in a pattern, a keyword binds a whole list, and cannot stand inside one")
            return Literal(numpy_helper.to_array(given) if isinstance(given, TensorProto) else given, is_operand)
        if id(given) in self._outputs:
            return self._outputs[id(given)][1]
        position = next((at for at, value in given._op._inputs.items() if value is given), None)
        return Literal(given.constant, True) if position is None else Input(position)


def _holds_values(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(isinstance(each, Value) for each in given)
