"""`GraphBuilder`: the builder as a plain `decompose(source)` callback uses it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs

from custom_op._scope import current_registry
from custom_op.dtypes import DataType
from custom_op.ir import TensorType
from custom_op.operators import find_op
from onnx_plugin.builder.core import Builder, finish_graph
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.literals import exact_array
from onnx_plugin.builder.site import Site, UsedOutputs, current_site
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import as_dtype, facts_of


class TensorHolder(Value):
    """A `Value` with Graph Engine's methods. Inference knows the real types, so the setters change nothing."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return self._source or f"value_{id(self):x}"

    def get_owner_builder(self) -> Builder:
        return self._op

    def set_data_type(self, data_type: object) -> "TensorHolder":
        return self

    set_format = set_shape = set_data_type
    add, sub, mul, div = Value.__add__, Value.__sub__, Value.__mul__, Value.__truediv__


def _constant_maker(dtype: type) -> Any:
    def create(self: "GraphBuilder", value: Any, shape: Sequence[int] | None = None) -> Value:
        array = exact_array(value, np.dtype(dtype))
        if shape is not None:
            array = np.full(shape, array.item(), dtype) if array.size == 1 else array.reshape(shape)
        return self.constant(array)

    return create


def _ignored(self: "GraphBuilder", *args: object) -> None:
    """Such attributes and control edges steer Graph Engine's scheduler, and change no value."""


class GraphBuilder(Builder):
    """Input i is the node's input i, and output j replaces its output j. It has all that `op` has."""

    _value_class = TensorHolder

    def __init__(self, name: str | None = None) -> None:
        site = current_site()
        self._is_detached = site is None
        self.name = name or "graph"
        self._outputs: dict[int, Value] = {}
        find = functools.partial(find_op, registry=current_registry(), by_header=True)
        super().__init__(site or Site(self.name, defs.onnx_opset_version(), [], UsedOutputs(), find))

    def create_input(
        self,
        index: int,
        *,
        name: str | None = None,
        type_str: object = None,
        data_type: DataType = DataType.DT_FLOAT,
        format: object = None,
        shape: Sequence[int] | None = None,
    ) -> Value:
        """In a conversion the node's real input decides the name, dtype and shape."""
        if type(index) is not int or index < 0:
            raise TypeError(f"index must be an int from 0 up, not {index!r}")
        if self._is_detached:
            dims = None if shape is None or list(shape) == [-2] else tuple(None if d < 0 else d for d in shape)
            return self._value(facts_of(TensorType(as_dtype(data_type), dims)), self._root, name or f"input_{index}")
        return self._input(index)

    def create_inputs(self, num: int, start_index: int = 0) -> list[Value]:
        return [self.create_input(start_index + offset) for offset in range(num)]

    create_const_float = create_scalar_float = _constant_maker(np.float32)
    create_const_int32 = create_scalar_int32 = _constant_maker(np.int32)
    create_const_int64 = create_scalar_int64 = create_vector_int64 = _constant_maker(np.int64)
    create_const_uint32 = create_scalar_uint32 = _constant_maker(np.uint32)
    create_const_uint64 = create_scalar_uint64 = _constant_maker(np.uint64)

    set_graph_attr_int64 = set_graph_attr_string = set_graph_attr_bool = _ignored
    set_node_attr_int64 = set_node_attr_string = set_node_attr_bool = _ignored
    set_tensor_attr_int64 = set_tensor_attr_string = set_tensor_attr_bool = _ignored
    add_control_dependency = _ignored

    def create_variable(self, index: int, name: str) -> Value:
        raise RuntimeError(f"variable {name!r} would keep state between runs, which an ONNX model cannot")

    def set_graph_output(self, tensor: Value, output_index: int) -> None:
        if not isinstance(tensor, Value) or type(output_index) is not int or output_index < 0:
            raise TypeError("set_graph_output takes a TensorHolder and its index")
        self._outputs[output_index] = tensor

    def build_and_reset(self, outputs: list[Value] | None = None) -> Graph:
        if outputs is not None and not (isinstance(outputs, list) and all(isinstance(each, Value) for each in outputs)):
            raise TypeError(f"outputs must be a list of TensorHolder, not {outputs!r}")
        self._outputs.update(enumerate(outputs or ()))
        return finish_graph(
            self, self.name, [self._outputs.get(index) for index in range(max(self._outputs, default=-1) + 1)]
        )
