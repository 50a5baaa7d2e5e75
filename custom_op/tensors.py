"""`TensorDesc` for inference, and the numpy-backed `Tensor` for kernels."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from custom_op._lifetime import Lease, View
from custom_op.dtypes import DataType, Format
from custom_op.shapes import ExpandDimsType, Shape, StorageFormat, StorageShape, TensorPlacement

_SUB_BYTE_BITS = {DataType.DT_INT4: 4, DataType.DT_FLOAT4_E2M1: 4, DataType.DT_INT2: 2, DataType.DT_UINT2: 2}


class TensorDesc(View):
    """A shape and a dtype. `shape` takes a `StorageShape`, a list of ints, or None for a scalar."""

    def __init__(self, shape: StorageShape | list[int] | None, data_type: DataType) -> None:
        self.shape = shape
        self.data_type = data_type

    @property
    def shape(self) -> StorageShape:
        return self._shape

    @shape.setter
    def shape(self, shape: StorageShape | list[int] | None) -> None:
        self._check_writable()
        try:
            if not isinstance(shape, StorageShape | list | None):
                raise TypeError
            self._shape = shape._copy() if isinstance(shape, StorageShape) else StorageShape(shape or ())
        except TypeError:
            raise TypeError(f"shape must be a StorageShape, list of integers, or None, not {shape!r}") from None

    @property
    def data_type(self) -> DataType:
        return self._data_type

    @data_type.setter
    def data_type(self, data_type: DataType) -> None:
        self._check_writable()
        if not isinstance(data_type, DataType):
            raise TypeError(f"data_type must be a DataType, not {data_type!r}; see DataType.from_numpy and from_onnx")
        if data_type is DataType.DT_MAX:
            raise ValueError("data_type must be less than DataType.DT_MAX")
        self._data_type = data_type

    @property
    def dims(self) -> list[int]:
        return self._shape.dims

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorDesc) and (self.shape, self.data_type) == (other.shape, other.data_type)

    def _frozen(self) -> "TensorDesc":
        copy = TensorDesc(None, self.data_type)
        copy._shape, copy._read_only = self._shape._copy(read_only=True), True
        return copy

    def _describe(self) -> str:
        return f"{self.dims}, {self.data_type!r}"


class Tensor(View):
    """Host memory with a shape and a dtype.

    The memory is the tensor's own: the array that it was made from is copied at the first access to the data, so
    nothing that a kernel writes, even through `addr`, reaches that array.
    """

    def __init__(self, array: ArrayLike) -> None:
        self._array = np.asarray(array)
        self._data_type = DataType.from_numpy(self._array.dtype)
        self._owned = False
        self._packed: _Packed | None = None

    @cached_property
    def _shape(self) -> StorageShape:
        return StorageShape(self._array.shape)

    @cached_property
    def _format(self) -> StorageFormat:
        return StorageFormat()

    @classmethod
    def _lent(cls, array: np.ndarray, lease: Lease, *, owned: bool = False) -> "Tensor":
        tensor = cls(array)
        tensor._lease, tensor._owned = lease, owned
        return tensor

    def numpy(self) -> np.ndarray:
        """A writable view of the memory."""
        self._check()
        return self._data().view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    @property
    def addr(self) -> int:
        """The address of the contiguous, row-major data. Elements under a byte are packed, lowest bits first."""
        if self.data_type is DataType.DT_STRING:
            raise RuntimeError("a string tensor has no address; use numpy()")
        data = self._data()
        if self._packed is None and self._data_type in _SUB_BYTE_BITS:
            self._packed = _Packed(data, _SUB_BYTE_BITS[self._data_type])
        return int((data if self._packed is None else self._packed.buffer).ctypes.data)

    @property
    def size(self) -> int:
        """In bytes."""
        return (self.shape_size * _SUB_BYTE_BITS.get(self._data_type, self._array.itemsize * 8) + 7) // 8

    @property
    def shape_size(self) -> int:
        self._check()
        return self._array.size

    @property
    def data_type(self) -> DataType:
        self._check()
        return self._data_type

    @property
    def shape(self) -> StorageShape:
        self._check()
        return self._shape._copy(self._lease)

    @property
    def dims(self) -> list[int]:
        return self.shape.dims

    @property
    def origin_shape(self) -> Shape:
        return self.shape.origin_shape

    @property
    def storage_shape(self) -> Shape:
        return self.shape.storage_shape

    @property
    def format(self) -> StorageFormat:
        self._check()
        return self._format._copy(self._lease)

    @property
    def origin_format(self) -> Format:
        return self.format.origin_format

    @property
    def storage_format(self) -> Format:
        return self.format.storage_format

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        return self.format.expand_dims_type

    @property
    def placement(self) -> TensorPlacement:
        self._check()
        return TensorPlacement.ON_HOST

    def _data(self) -> np.ndarray:
        if not self._owned:
            dtype: Any = self._data_type.to_numpy()
            self._array, self._owned = np.array(self._array, dtype=dtype, order="C"), True
        if self._packed is not None:
            self._packed.synchronize()
        return self._array

    def _describe(self) -> str:
        return f"{self.dims}, {self._data_type!r}"


class _Packed:
    """The packed twin of an array whose elements are under a byte; numpy gives each a whole one."""

    def __init__(self, array: np.ndarray, bits: int) -> None:
        self._elements = array.reshape(-1).view(np.uint8)
        self._shifts = np.arange(0, 8, bits, dtype=np.uint8)
        self._mask = (1 << bits) - 1
        self.buffer = np.zeros((array.size * bits + 7) // 8, np.uint8)
        self._seen = self.buffer.copy()
        self.synchronize()

    def synchronize(self) -> None:
        """Carry over what was written on either side since the last time."""
        if not np.array_equal(self.buffer, self._seen):
            unpacked = self.buffer[:, None] >> self._shifts & self._mask
            self._elements[:] = unpacked.reshape(-1)[: self._elements.size]
        padded = np.pad(self._elements & self._mask, (0, -self._elements.size % self._shifts.size))
        self.buffer[:] = self._seen = np.bitwise_or.reduce(padded.reshape(-1, self._shifts.size) << self._shifts, 1)
