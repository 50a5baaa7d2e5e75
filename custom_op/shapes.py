"""Shapes and layouts as inference functions and kernels see them: -1 is an unknown size, [-2] an unknown rank."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np

from custom_op._lifetime import Lease, View
from custom_op.dtypes import Format

UNKNOWN_DIM = -1
UNKNOWN_RANK = -2
MAX_RANK = 64


class Unknown(int):
    """A -1 or -2 that keeps its symbolic name while it is passed on, and stays unknown in arithmetic."""

    name: str | None

    def __new__(cls, value: int = UNKNOWN_DIM, name: str | None = None) -> Self:
        unknown = super().__new__(cls, value)
        unknown.name = name
        return unknown

    def _absorb(self, other: object, _modulus: object = None) -> Any:
        return Unknown(int(self)) if isinstance(other, int | float | np.number) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _absorb
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb
    __lshift__ = __rshift__ = __and__ = __rand__ = __or__ = __ror__ = _absorb

    def __neg__(self) -> int:
        return Unknown(int(self))

    __abs__ = __neg__

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    __rdivmod__ = __divmod__


def to_dims(shape: Sequence[int | str | None] | None) -> list[int]:
    """From the shape of a `TensorType`."""
    if shape is None:
        return [Unknown(UNKNOWN_RANK)]
    return [Unknown(name=size) if size is None or isinstance(size, str) else int(size) for size in shape]


def from_dims(dims: Sequence[int]) -> tuple[int | str | None, ...] | None:
    """To the shape of a `TensorType`."""
    if UNKNOWN_RANK in dims:
        return None
    return tuple(size if size >= 0 else getattr(size, "name", None) for size in dims)


def _size(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"a dimension must be an integer, not {value!r}")
    return value if isinstance(value, Unknown) else int(value)


def _sizes(values: Iterable[int]) -> list[int]:
    sizes = [value if type(value) is int else _size(value) for value in values]
    if len(sizes) > MAX_RANK:
        raise ValueError(f"the maximum dimension count of a shape is {MAX_RANK}")
    return sizes


class Shape(View):
    def __init__(self, dims: Iterable[int] = ()) -> None:
        self._dims = dims.dims if isinstance(dims, Shape) else _sizes(dims)

    @property
    def dims(self) -> list[int]:
        self._check()
        return list(self._dims)

    @property
    def dim_num(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if it is unknown."""
        return Unknown() if any(size < 0 for size in self.dims) else math.prod(self._dims)

    def is_scalar(self) -> bool:
        return not self.dims

    def get_dim(self, index: int) -> int:
        return self.dims[self._valid(index)]

    def set_dim(self, index: int, value: int) -> None:
        self._check_writable()
        self._dims[self._valid(index)] = _size(value)

    def append_dim(self, value: int) -> Self:
        self._check_writable()
        self._dims = _sizes([*self._dims, value])
        return self

    def set_scalar(self) -> None:
        self._check_writable()
        self._dims.clear()

    def __iter__(self) -> Iterator[int]:
        return iter(self.dims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.dims == other.dims

    def _valid(self, index: int) -> int:
        if not 0 <= index < len(self._dims):
            raise ValueError(f"dimension index {index} is out of range for the shape {self._dims}")
        return index

    def _describe(self) -> str:
        return str(self._dims)


class StorageShape(View):
    """The shape of the mathematics (origin) and of the memory (storage). In ONNX they are the same."""

    def __init__(self, origin_shape: Iterable[int] = (), storage_shape: Iterable[int] | None = None) -> None:
        self._origin = Shape(origin_shape)
        self._storage = Shape(self._origin if storage_shape is None else storage_shape)

    @property
    def origin_shape(self) -> Shape:
        self._check()
        return self._origin

    @property
    def storage_shape(self) -> Shape:
        self._check()
        return self._storage

    @property
    def dims(self) -> list[int]:
        return self.origin_shape.dims

    def set_origin_shape(self, shape: Shape) -> None:
        self._check_writable()
        self._origin._dims = Shape(shape).dims

    def set_storage_shape(self, shape: Shape) -> None:
        self._check_writable()
        self._storage._dims = Shape(shape).dims

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageShape) and (self._origin, self._storage) == (other._origin, other._storage)

    def _copy(self, lease: Lease | None = None, *, read_only: bool = False) -> "StorageShape":
        copy = StorageShape(self.origin_shape, self.storage_shape)
        for view in (copy, copy._origin, copy._storage):
            view._lease, view._read_only = lease, read_only
        return copy

    def _describe(self) -> str:
        return f"{self._origin.dims}, {self._storage.dims}"


class ExpandDimsType(View):
    """Where a format inserts axes of size 1: a string such as "1001", or the same bits under an 8-bit length."""

    _MASK_BITS = 56

    def __init__(self, rule: str | int = 0) -> None:
        if isinstance(rule, str):
            if len(rule) > self._MASK_BITS or set(rule) - {"0", "1"}:
                raise ValueError(f"a rule has at most {self._MASK_BITS} zeros and ones, unlike {rule!r}")
            rule = len(rule) << self._MASK_BITS | int(rule[::-1] or "0", 2)
        if not isinstance(rule, int):
            raise TypeError(f"a rule must be a str or an int, not {rule!r}")
        self._rule = rule

    @property
    def full_size(self) -> int:
        self._check()
        return self._rule >> self._MASK_BITS

    def is_expand_index(self, index: int) -> bool:
        self._check()
        return bool(self._rule & self._bit(index))

    def set_expand_index(self, index: int) -> None:
        self._check_writable()
        self._rule |= self._bit(index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExpandDimsType) and self._rule == other._rule

    def _bit(self, index: int) -> int:
        if not 0 <= index < self._MASK_BITS:
            raise ValueError(f"expand index {index} is out of range")
        return 1 << index

    def _describe(self) -> str:
        return repr("".join(str(self._rule >> index & 1) for index in range(self.full_size)))


class StorageFormat(View):
    def __init__(
        self,
        origin_format: Format = Format.FORMAT_ND,
        storage_format: Format = Format.FORMAT_ND,
        expand_dims_type: ExpandDimsType | None = None,
    ) -> None:
        self.set_origin_format(origin_format)
        self.set_storage_format(storage_format)
        self.set_expand_dims_type(expand_dims_type or ExpandDimsType())

    @property
    def origin_format(self) -> Format:
        self._check()
        return self._origin

    @property
    def storage_format(self) -> Format:
        self._check()
        return self._storage

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        self._check()
        return self._expand

    def set_origin_format(self, origin_format: Format) -> None:
        self._check_writable()
        self._origin = Format(origin_format)

    def set_storage_format(self, storage_format: Format) -> None:
        self._check_writable()
        self._storage = Format(storage_format)

    def set_expand_dims_type(self, expand_dims_type: ExpandDimsType) -> None:
        self._check_writable()
        self._expand = ExpandDimsType(expand_dims_type._rule)
        self._expand._lease = self._lease

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageFormat) and repr(self) == repr(other)

    def _copy(self, lease: Lease | None = None) -> "StorageFormat":
        copy = StorageFormat(self.origin_format, self.storage_format, self.expand_dims_type)
        copy._lease = copy._expand._lease = lease
        return copy

    def _describe(self) -> str:
        return f"{self._origin!r}, {self._storage!r}, {self._expand!r}"


class TensorPlacement(IntEnum):
    ON_DEVICE_HBM = 0
    ON_HOST = 1
    FOLLOWING = 2
    ON_DEVICE_P2P = 3
    END = 4
