"""What a pass of Graph Engine's sees of a match: ONNX nodes, under its names for ops and attributes."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from custom_op.dtypes import DataType
from custom_op.shapes import to_dims
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.tracing import Literal, Output, PatternNode, Term
from onnx_plugin.builder.values import Value
from onnx_plugin.ge_compat.graph_types import Tensor, TensorDesc
from onnx_plugin.ge_compat.ops import OPS
from onnx_plugin.ge_compat.pattern_ops import ATTRIBUTES
from onnx_plugin.patterns import Match, Producer
from onnx_plugin.semantics.facts import Facts

__all__ = ["MatchResult", "NodeIo", "Pattern", "capture_tensor", "create_pattern"]


class Pattern:
    def __init__(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"a pattern is made from the Graph that build_and_reset returns, not from {graph!r}")
        self.graph, self.captured = graph, list[Value]()

    def capture_tensor(self, source: Value, index: int | None = None) -> "Pattern":
        if not isinstance(source, Value):
            raise TypeError(f"capture_tensor takes a TensorHolder of the pattern, not {source!r}")
        self.captured.append(source)
        return self

    def is_valid(self) -> bool:
        return True


def create_pattern(graph: Graph) -> Pattern:
    return Pattern(graph)


def capture_tensor(source: Value, index: int | None = None) -> Value:
    """A TensorHolder says by itself which output it is."""
    return source


class MatchedNode:
    def __init__(self, producer: Producer, written: PatternNode | None) -> None:
        self._producer, self.name = producer, producer.name
        alias, self._keywords = (written.alias, written.keywords) if written else (None, {})
        self.type = alias or producer.op_type or ("Data" if producer.outputs[0].constant is None else "Const")

    def __repr__(self) -> str:
        return f"<Node {self.name!r} of type {self.type}>"

    def get_attr(self, name: str) -> Any:
        if self.type == "Const" and name == "value" and (array := self._producer.outputs[0].array()) is not None:
            return Tensor(array, data_type=DataType.from_numpy(array.dtype))
        attrs, known = self._producer.attrs, inspect.signature(OPS[self.type]).parameters if self.type in OPS else {}
        if (own := ATTRIBUTES.get(self.type, {}).get(name)) is not None:
            value, default = attrs[own], known[name].default
            if name == "dst_type":
                return DataType.from_onnx(value)
            return [value] if name == "axes" else bool(value) if isinstance(default, bool) else value
        if self._producer.op_type == "MatMul" and name in ("adj_x1", "adj_x2", "transpose_x1", "transpose_x2"):
            # It is each of Graph Engine's products at once.
            return any(self._keywords.get(f"{word}_{name[-2:]}") for word in ("adj", "transpose"))
        if name in self._keywords and name in known:
            return self._keywords[name]
        if name in known and known[name].kind is inspect.Parameter.KEYWORD_ONLY:
            if (default := known[name].default) is not inspect.Parameter.empty:
                return default
        elif attrs.get(name) is not None:
            return attrs[name]
        raise RuntimeError(f"node {self.name!r} of type {self.type} has no attribute {name!r}")

    def get_inputs_size(self) -> int:
        return len(self._producer.inputs)

    def get_outputs_size(self) -> int:
        return len(self._producer.outputs)

    def get_input_desc(self, index: int) -> TensorDesc:
        return self._desc(self._producer.inputs, index, "input")

    def get_output_desc(self, index: int) -> TensorDesc:
        return self._desc(self._producer.outputs, index, "output")

    def _desc(self, ports: Sequence[Facts | None], index: int, side: str) -> TensorDesc:
        if not 0 <= index < len(ports) or (facts := ports[index]) is None:
            raise RuntimeError(f"node {self.name!r} of type {self.type} has no {side} {index}")
        data_type = DataType.DT_UNDEFINED if facts.dtype is None else DataType.from_numpy(facts.dtype)
        return TensorDesc(list(map(int, to_dims(facts.shape))), data_type=data_type)


class NodeIo(NamedTuple):
    node: MatchedNode
    index: int  # type: ignore[assignment]


class MatchResult:
    def __init__(self, match: Match, name: str, captured: Sequence[Term]) -> None:
        self._match, self._name, self._captured = match, name, captured

    def get_pattern_graph_name(self) -> str:
        return self._name

    def get_matched_nodes(self) -> list[MatchedNode]:
        terms: list[Term] = []
        for node in self._match.pattern.nodes:
            terms += [
                each for each in (*node.inputs, *node.attrs.values()) if isinstance(each, Literal) and each.is_operand
            ]
            terms += [Output(node, 0)] * (node.alias != "")
        return [self._port(term).node for term in terms]

    def get_captured_tensor(self, index: int) -> NodeIo:
        if not 0 <= index < len(self._captured):
            raise RuntimeError(f"the pattern captures {len(self._captured)} tensor(s), so there is no number {index}")
        return self._port(self._captured[index])

    def _port(self, term: Term) -> NodeIo:
        producer = self._match.producer(term)
        return NodeIo(MatchedNode(producer, term.node if isinstance(term, Output) else None), producer.position)
