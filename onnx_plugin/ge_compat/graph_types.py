"""The value types of `ge.graph`, which are not their namesakes in `ge.runtime`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from custom_op.dtypes import DataType, Format, Placement
from onnx_plugin.builder.literals import exact_array


class DumpFormat(IntEnum):
    kOnnx = 0
    kTxt = 1
    kReadable = 2


class Shape(list[int]):
    def is_unknown_shape(self) -> bool:
        return any(size < 0 for size in self)

    def get_shape_size(self) -> int:
        return -1 if self.is_unknown_shape() else math.prod(self)


@dataclass
class TensorDesc:
    shape: Sequence[int] = field(default_factory=Shape)
    format: Format = Format.FORMAT_ND
    data_type: DataType = DataType.DT_FLOAT

    def __post_init__(self) -> None:
        self.shape = Shape(self.shape or ())

    def get_shape(self) -> Sequence[int]:
        return self.shape

    def get_format(self) -> Format:
        return self.format

    def get_data_type(self) -> DataType:
        return self.data_type

    get_origin_shape, get_origin_format = get_shape, get_format


class Tensor:
    """The value of a tensor attribute, from a (nested) list or from a file of raw elements."""

    def __init__(
        self,
        data: Any = None,
        file_path: str | None = None,
        data_type: DataType = DataType.DT_FLOAT,
        format: Format = Format.FORMAT_ND,
        shape: Sequence[int] | None = None,
        placement: Placement = Placement.PLACEMENT_HOST,
    ) -> None:
        if data is not None and file_path is not None:
            raise ValueError("a Tensor takes either data or file_path, not both")
        if placement != Placement.PLACEMENT_HOST:
            raise RuntimeError("a Tensor on the device needs an NPU")
        self.data_type, self.format, self.placement = DataType(data_type), Format(format), Placement(placement)
        dtype = self.data_type.to_numpy()
        if file_path is not None:
            array = np.fromfile(file_path, dtype)
        else:
            array = np.zeros(shape or (), dtype) if data is None else exact_array(data, dtype)
        self._array = array if shape is None else array.reshape(shape)

    @property
    def data(self) -> Any:
        return self._array.tolist()

    @property
    def shape(self) -> Shape:
        return Shape(self._array.shape)

    def get_data(self) -> Any:
        return self.data

    def get_shape(self) -> Shape:
        return self.shape

    def get_data_type(self) -> DataType:
        return self.data_type

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.data_type!r})"
