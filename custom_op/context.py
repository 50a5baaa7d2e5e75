"""What a kernel can ask about its node, and how it allocates outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from custom_op._attr_values import thawed
from custom_op._ir_types import AttrType, InputType
from custom_op._lifetime import Ambient, Lease
from custom_op.dtypes import DataType
from custom_op.ir import CanonicalOp, Layout, by_port, slots
from custom_op.shapes import StorageFormat, StorageShape
from custom_op.tensors import Tensor

T = TypeVar("T")

executing = Ambient("get_execute_ctx() is only available inside schema-bound execute")


def get_execute_ctx() -> "EagerOpExecutionContext":
    """The context of the `execute` that is running."""
    context: EagerOpExecutionContext = executing.get()
    return context


def _at(items: Sequence[T], index: int, what: str) -> T:
    if not isinstance(index, int | np.integer) or not 0 <= index < len(items):
        raise RuntimeError(f"there is no {what} {index!r}; the node has {len(items)}")
    return items[index]


def _getter(attr_type: str) -> Callable[["RuntimeAttrs", int], Any]:
    def get(self: "RuntimeAttrs", index: int) -> Any:
        self._lease.check()
        name, declared, value = _at(self._attrs, index, "attribute")
        if declared != attr_type:
            raise RuntimeError(f"attribute {index} ('{name}') is {declared}, not {attr_type}")
        return Tensor._lent(value, self._lease) if isinstance(value, np.ndarray) else thawed(value)

    return get


class RuntimeAttrs:
    """A node's attributes, by their index in the prototype."""

    def __init__(self, ir: CanonicalOp, values: Mapping[str, Any], lease: Lease) -> None:
        self._attrs = [(attr.name, attr.type, values.get(attr.name)) for attr in ir.attrs]
        self._lease = lease

    def get_attr_num(self) -> int:
        self._lease.check()
        return len(self._attrs)

    get_int = _getter(AttrType.INT)
    get_float = _getter(AttrType.FLOAT)
    get_bool = _getter(AttrType.BOOL)
    get_str = _getter(AttrType.STRING)
    get_data_type = _getter(AttrType.DATA_TYPE)
    get_tensor = _getter(AttrType.TENSOR)
    get_list_int = _getter(AttrType.LIST_INT)
    get_list_float = _getter(AttrType.LIST_FLOAT)
    get_list_bool = _getter(AttrType.LIST_BOOL)
    get_list_str = _getter(AttrType.LIST_STRING)
    get_list_data_type = _getter(AttrType.LIST_DATA_TYPE)
    get_list_list_int = _getter(AttrType.LIST_LIST_INT)


class NodeContext(Generic[T]):
    """The getters that inference and execution share. `ir_index` counts the prototype's ports."""

    def __init__(
        self, ir: CanonicalOp, inputs: Sequence[T | None], attrs: Mapping[str, Any], layout: Layout, lease: Lease
    ) -> None:
        self._ir = ir
        self._layout = layout
        self._lease = lease
        self._ports = by_port(inputs, layout.inputs)
        self._attrs = RuntimeAttrs(ir, attrs, lease)

    def get_required_input_tensor(self, ir_index: int) -> T:
        return _at(self._port(ir_index, InputType.REQUIRED), 0, f"tensor at input port {ir_index}, index")

    def get_optional_input_tensor(self, ir_index: int) -> T | None:
        return next(iter(self._port(ir_index, InputType.OPTIONAL)), None)

    def get_dynamic_input_num(self, ir_index: int) -> int:
        return len(self._port(ir_index, InputType.DYNAMIC))

    def get_dynamic_input_tensor(self, ir_index: int, relative_index: int) -> T:
        return _at(self._port(ir_index, InputType.DYNAMIC), relative_index, f"tensor at input port {ir_index}, index")

    def get_attrs(self) -> RuntimeAttrs:
        self._lease.check()
        return self._attrs

    def _port(self, ir_index: int, kind: InputType) -> list[T]:
        self._lease.check()
        port = _at(self._ir.inputs, ir_index, "input port")
        if port.is_dynamic != (kind is InputType.DYNAMIC):
            raise RuntimeError(f"input port {ir_index} ('{port.name}') is {port.kind.name}, not {kind.name}")
        return [tensor for tensor in self._ports[ir_index] if tensor is not None]

    def _invalidate(self) -> None:
        self._lease.alive = False


class HostCpuOpExecutionContext(NodeContext[Tensor]):
    """`index` counts the tensors that the node really has."""

    def __init__(
        self, ir: CanonicalOp, inputs: Sequence[np.ndarray | None], attrs: Mapping[str, Any], layout: Layout
    ) -> None:
        lease = Lease()
        tensors = [None if array is None else Tensor._lent(array, lease) for array in inputs]
        super().__init__(ir, tensors, attrs, layout, lease)
        self._inputs = [tensor for tensor in tensors if tensor is not None]
        self._workspaces: list[np.ndarray] = []
        # An output named like an input is that input, changed in place, unless the kernel allocates another.
        named = {port.name: group for port, group in zip(ir.inputs, self._ports, strict=True)}
        self._outputs = [
            next(iter(named.get(port.name, ())[index:]), None) for port, index in slots(ir.outputs, layout.outputs)
        ]

    def get_input_num(self) -> int:
        self._lease.check()
        return len(self._inputs)

    def get_input_tensor(self, index: int) -> Tensor:
        self._lease.check()
        return _at(self._inputs, index, "input")

    def get_output_tensor(self, index: int) -> Tensor:
        if (tensor := self._output(index)) is None:
            raise RuntimeError(f"output {index} has not been allocated; call malloc_output_tensor first")
        return tensor

    def malloc_output_tensor(
        self, index: int, shape: StorageShape | Sequence[int], format: StorageFormat, dtype: DataType
    ) -> Tensor:
        """Zeroed memory for an output."""
        self._output(index)
        if not isinstance(dtype, DataType) or not isinstance(format, StorageFormat):
            raise TypeError(f"malloc_output_tensor takes a StorageFormat and a DataType, not {format!r} and {dtype!r}")
        shape = shape._copy() if isinstance(shape, StorageShape) else StorageShape(shape)
        reordered = format.origin_format != format.storage_format and shape.origin_shape != shape.storage_shape
        if reordered or shape.origin_shape.size != shape.storage_shape.size:
            raise RuntimeError(f"output {index} cannot be {shape!r}: an ONNX tensor is stored in its origin shape")
        try:
            array = np.zeros(shape.dims, dtype.to_numpy())
        except (ValueError, MemoryError) as error:
            raise RuntimeError(f"output {index} cannot be allocated as {shape.dims} {dtype.name}: {error}") from error
        if dtype is DataType.DT_STRING:
            array.fill("")
        tensor = self._outputs[index] = Tensor._lent(array, self._lease, owned=True)
        tensor._shape, tensor._format = shape, format._copy()
        self._workspaces.append(array)  # its address stays valid if the output is allocated again
        return tensor

    def make_output_ref_input(self, output_index: int, input_index: int) -> Tensor:
        """Let an output share an input's memory, which is the kernel's own copy."""
        self._output(output_index)
        tensor = self._outputs[output_index] = self.get_input_tensor(input_index)
        return tensor

    def _output(self, index: int) -> Tensor | None:
        self._lease.check()
        return _at(self._outputs, index, "output")

    def _results(self) -> list[np.ndarray | None]:
        return [None if tensor is None else tensor._data() for tensor in self._outputs]


class EagerOpExecutionContext(HostCpuOpExecutionContext):
    """What a DEVICE kernel gets. Its memory is on the host too."""

    def malloc_workspace(self, size: int) -> int:
        """The address of `size` bytes that live for the call."""
        self._lease.check()
        try:
            self._workspaces.append(np.zeros(size, np.uint8))
        except (ValueError, MemoryError) as error:
            raise RuntimeError(f"a workspace of {size} bytes cannot be allocated: {error}") from error
        return int(self._workspaces[-1].ctypes.data)

    def get_stream(self) -> int:
        self._lease.check()
        raise RuntimeError("get_stream() needs an NPU; add an execute under @register_kernel(backend=OpBackend.HOST)")

    def request_attached_stream(self, key: str, flags: int = 0) -> int | None:
        """Always None, which stands for unsupported."""
        self._lease.check()
        if not key:
            raise ValueError("the key of an attached stream must not be empty")
        return None
