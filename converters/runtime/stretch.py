"""Nodes that onnxruntime runs in one go, between two Python kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from converters.model import Model
from converters.runtime.backend import LoadError, Runnable, Runtime
from converters.runtime.crossing import element_type
from custom_op.errors import RunError

_INITIALIZERS_NEED_NO_INPUT = 4  # from this IR version on


@dataclass
class Typed:
    """A sequence, map or optional with its type, which an empty list or None does not tell."""

    value: Any
    type: TypeProto


def plain(value: Any) -> Any:
    return value.value if isinstance(value, Typed) else value


@dataclass
class Context:
    """What all the steps of one graph share."""

    model: Model
    runtime: Runtime
    constants: Mapping[str, TensorProto]
    fixed_types: Mapping[str, TypeProto]  # of inputs whose declaration counts for more than their value
    declared_types: Mapping[str, TypeProto]


class Stretch:
    """Its inputs' types are known only when their values arrive, so it holds a session for each set of types seen."""

    def __init__(self, context: Context, nodes: Sequence[NodeProto], reads: Sequence[str], writes: list[str]) -> None:
        self._context = context
        self._nodes = nodes
        self._constants = [name for name in reads if name in context.constants]
        self.reads = [name for name in reads if name not in context.constants]
        self.writes = writes
        self._sessions: dict[tuple[Any, ...], Runnable] = {}

    def run(self, values: Mapping[str, Any]) -> list[Any]:
        session = self._session(values)
        results = session.run(None, {name: plain(values[name]) for name in self.reads})
        return [
            result if (kind := session.output_types[name]).HasField("tensor_type") else Typed(result, kind)
            for name, result in zip(self.writes, results, strict=True)
        ]

    def load(self) -> None:
        """Open the session now, if no value is needed for that."""
        if all(name in self._context.fixed_types for name in self.reads):
            self._session({})

    def release(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def _session(self, values: Mapping[str, Any]) -> Runnable:
        fixed = self._context.fixed_types
        key = tuple(self._signature(name, values[name]) for name in self.reads if name not in fixed)
        if key in self._sessions:
            return self._sessions[key]
        arrays = {
            name: values[name] for name in self.reads if name not in fixed and isinstance(values[name], np.ndarray)
        }
        sized_key = key, tuple(array.shape for array in arrays.values())
        if (session := self._sessions.get(sized_key)) is not None:
            return session
        types = {name: fixed[name] if name in fixed else self._type(name, values[name]) for name in self.reads}
        try:
            session = self._open(types)
        except LoadError as error:
            if not arrays or "InferenceError" not in str(error):
                raise
            # A rank without sizes can upset onnxruntime's inference where the whole model does not. It checks the
            # branch that this rank never takes, and for some ops it insists on sizes.
            try:
                session = self._open(types | {name: _tensor_type(array, None) for name, array in arrays.items()})
            except LoadError:
                session = self._open(types | {name: _tensor_type(array, array.shape) for name, array in arrays.items()})
                self._sessions, key = {}, sized_key  # one at a time, since sizes have no end
        self._sessions[key] = session
        return session

    def _open(self, input_types: Mapping[str, TypeProto]) -> Runnable:
        return self._context.runtime.open(self._model(input_types), self._context.model.weights)

    def _signature(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind not in "SU":
            return value.dtype, value.ndim
        return self._type(name, value).SerializeToString()

    def _type(self, name: str, value: Any) -> TypeProto:
        if isinstance(value, Typed):
            return value.type
        if isinstance(value, np.ndarray | np.generic):
            return _tensor_type(np.asarray(value), [None] * value.ndim)
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return helper.make_sequence_type_proto(_tensor_type(value[0], None))
        if name in self._context.declared_types:
            return self._context.declared_types[name]
        raise RunError(f"the type of {name!r} is not declared, and its value, a {type(value).__name__}, does not tell")

    def _model(self, input_types: Mapping[str, TypeProto]) -> ModelProto:
        source, declared = self._context.model.proto, self._context.declared_types
        model = ModelProto(
            ir_version=max(source.ir_version, _INITIALIZERS_NEED_NO_INPUT),
            opset_import=source.opset_import,
            functions=source.functions,
            graph=GraphProto(name="stretch", node=self._nodes),
        )
        graph = model.graph
        for name, kind in input_types.items():
            graph.input.add(name=name, type=kind)
        for name in self._constants:
            tensor = graph.initializer.add()
            tensor.CopyFrom(self._context.constants[name])
            tensor.name = name
        for name in self.writes:
            graph.output.add(name=name, type=declared.get(name))
        # Some vendor ops have no type inference, and rely on what the file declares.
        written = set(self.writes)
        for name in (name for node in self._nodes for name in node.output):
            if name in declared and name not in written:
                graph.value_info.add(name=name, type=declared[name])
        return model


def _tensor_type(array: np.ndarray, shape: Sequence[int | None] | None) -> TypeProto:
    return helper.make_tensor_type_proto(element_type(array), shape)
