"""One graph while it is rewritten: what is known of its values, and what is added to it."""

import functools
from collections.abc import Hashable, Sequence
from typing import Literal

from onnx import GraphProto, TensorProto, ValueInfoProto

from converters.conversion.survey import Survey
from converters.model import NodeView
from custom_op.errors import BindingError
from custom_op.ir import CanonicalOp, TensorType
from onnx_plugin.builder.facts import (
    UNKNOWN,
    Constant,
    Facts,
    Shape,
    Type,
    as_dtype,
    constant_facts,
    facts_of,
    type_from_proto,
    type_to_proto,
)
from onnx_plugin.builder.inference import rank_only
from onnx_plugin.declining import Decline
from onnx_plugin.node import TensorReader

Trusted = Literal["ranks", "dynamic shapes", "all shapes"]
"""How much of a declared shape to believe. Static sizes go stale when someone makes a model's inputs dynamic."""


class Known(dict[str, Facts | None]):
    """Facts by value name, falling back on the enclosing graph's. The empty name is an absent input."""

    def __init__(self, outer: "Known | None") -> None:
        super().__init__({"": None})
        self._outer = outer

    def __missing__(self, name: str) -> Facts | None:
        return facts_of(UNKNOWN) if self._outer is None else self._outer[name]


class Scope:
    def __init__(
        self,
        graph: GraphProto,
        survey: Survey,
        load: TensorReader,
        *,
        outer: "Scope | None" = None,
        passed: Sequence[Type] = (),
        inputs_override: bool = True,
    ) -> None:
        """`passed` has the types that a body is given. Before IR version 4 no input overrides an initializer."""
        self.graph, self._survey = graph, survey
        self.known: Known = Known(None if outer is None else outer.known)
        self._declared = {value.name: value for value in (*graph.value_info, *graph.output) if value.HasField("type")}
        self.nodes: list[NodeView] = []
        self.is_changed = False
        self.custom_ops: list[CanonicalOp] = []
        self._initializers: list[TensorProto] = []
        self._constant_names: dict[Hashable, str] = {}
        self._restated: dict[str, Type | None] = {}
        self._load = load
        for sparse in graph.sparse_initializer:
            self.known[sparse.values.name] = facts_of(TensorType(as_dtype(sparse.values.data_type), tuple(sparse.dims)))
        for tensor in graph.initializer:
            self.learn([name := tensor.name], [self.constant(name, tensor)])
        for value, given in zip(graph.input, [*passed, *[UNKNOWN] * len(graph.input)], strict=False):
            default = self.known.get(value.name)
            if default is None or inputs_override:
                stated = type_from_proto(value.type)
                fallback = UNKNOWN if default is None else TensorType(default.dtype, None)
                self.known[value.name] = facts_of(
                    _complete(given, rank_only(stated)) if passed else _complete(stated, fallback)
                )

    def constant(self, name: str, tensor: TensorProto) -> Facts:
        constant = Constant(tensor, self._load, object())
        constant.is_shared = functools.partial(self._survey.is_shared, name)
        return constant_facts(constant)

    def stated(self, name: str) -> Facts:
        """What the model itself declares of a value."""
        return facts_of(type_from_proto(self._declared[name].type) if name in self._declared else UNKNOWN)

    def learn(self, names: Sequence[str], inferred: Sequence[Facts], trusted: Trusted = "ranks") -> None:
        """Record a node's outputs. The model's own declarations fill in what inference left open."""
        for name, facts in zip(names, inferred, strict=False):
            if name:
                self.known[name] = self._with_declaration(name, facts, trusted) if name in self._declared else facts

    def _with_declaration(self, name: str, facts: Facts, trusted: Trusted) -> Facts:
        stated = self.stated(name)
        if facts.shape is None or facts.dtype is None:
            is_dynamic = any(not isinstance(size, int) for size in stated.shape or ())
            is_current = trusted == "all shapes" or (trusted == "dynamic shapes" and is_dynamic)
            return facts_of(_complete(facts.type, stated.type if is_current else rank_only(stated.type)))
        if _disagree(stated.shape, facts.shape):
            self._restated[name] = facts.type
        return facts

    def contradiction(self, name: str, facts: Facts, layout_counts: bool) -> str | None:
        """Compare a replacement's output with its declaration. Another dtype raises; another shape is described.

        With `layout_counts` so does another rank, unless axes of size 1 explain it or the declaration is a bare `[]`.
        """
        stated = self.stated(name)
        if stated.dtype is not None and facts.dtype is not None and stated.dtype != facts.dtype:
            raise BindingError(f"output {name!r} comes out as {facts.dtype}, but the model declares {stated.dtype}")
        if stated.shape is None or facts.shape is None or not _disagree(stated.shape, facts.shape):
            return None
        declared, found = (sum(size != 1 for size in shape) for shape in (stated.shape, facts.shape))
        if layout_counts and stated.shape and len(stated.shape) != len(facts.shape) and declared != found:
            raise Decline(
                f"it gives {name!r} the shape {list(facts.shape)}, but the model was built on {list(stated.shape)}; "
                "write a plugin for that layout, or correct the declaration"
            )
        return f"gives {name!r} the shape {list(facts.shape)}, but the model declared {list(stated.shape)}"

    def forget(self, name: str) -> None:
        self._restated[name] = None

    def fresh_name(self, stem: str) -> str:
        return self._survey.fresh_name(stem)

    def constant_name(self, constant: Constant, stem: str) -> str:
        if constant.identity not in self._constant_names:
            tensor = TensorProto()
            tensor.CopyFrom(constant.tensor)
            tensor.name = self._constant_names[constant.identity] = self.fresh_name(stem)
            self._initializers.append(tensor)
        return self._constant_names[constant.identity]

    def note_value(self, name: str, facts: Facts, custom: CanonicalOp) -> None:
        # No other tool can infer a custom op's outputs, so the file states them.
        self.custom_ops.append(custom)
        if facts.dtype is not None:
            self._restated[name] = _complete(facts.type, self.stated(name).type)

    def output_types(self) -> list[Type]:
        return [(self.known[value.name] or facts_of(UNKNOWN)).type for value in self.graph.output]

    def apply(self) -> None:
        """Write the new nodes, initializers and declarations into the graph."""
        graph = self.graph
        if self.is_changed:
            del graph.node[:]
            graph.node.extend([node.proto for node in self.nodes])
            graph.initializer.extend(self._initializers)
        if self._restated:
            outputs = {value.name for value in graph.output}
            for value in graph.output:
                kind = self._restated.get(value.name)
                if kind is not None and _disagree(self.stated(value.name).shape, facts_of(kind).shape):
                    value.type.CopyFrom(type_to_proto(kind))
            infos = [value for value in graph.value_info if value.name not in self._restated]
            stated = ((name, kind) for name, kind in self._restated.items() if kind is not None and name not in outputs)
            infos += [ValueInfoProto(name=name, type=type_to_proto(kind)) for name, kind in stated]
            del graph.value_info[:]
            graph.value_info.extend(infos)

    def complete_outputs(self) -> None:
        """onnx's checker wants a dtype and a rank on each output of a model, and many exporters leave them out."""
        for value, inferred in zip(self.graph.output, self.output_types(), strict=True):
            stated = type_from_proto(value.type)
            if (completed := _complete(stated, inferred)) is not stated and facts_of(completed).is_typed:
                value.type.CopyFrom(type_to_proto(completed))


def _disagree(stated: Shape | None, inferred: Shape | None) -> bool:
    """A vendor op hides such a declaration from onnx's checker; its standard form would not."""
    if stated is None or inferred is None:
        return False
    sizes = zip(stated, inferred, strict=False)
    return len(stated) != len(inferred) or any(type(a) is type(b) is int and a != b for a, b in sizes)


def _complete(kind: Type, fallback: Type) -> Type:
    if isinstance(kind, bytes) or (kind.dtype is not None and kind.shape is not None):
        return kind
    if isinstance(fallback, bytes):
        return fallback if kind.dtype is None else kind
    return TensorType(
        fallback.dtype if kind.dtype is None else kind.dtype, fallback.shape if kind.shape is None else kind.shape
    )
