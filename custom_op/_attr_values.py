"""Brings an attribute's value to the one Python form of its declared type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from custom_op._ir_types import AttrType, item_type
from custom_op.dtypes import DataType


def coerce(value: Any, attr_type: str, *, standard: bool = False) -> Any:
    """Raises TypeError or ValueError, with the reason if there is more to say than the type.

    ONNX's own ops spell flags and element types as ints, so for them (`standard`) a bool or a dtype is an int.
    """
    if item := item_type(attr_type):
        if isinstance(value, np.ndarray) and value.ndim > 0:
            value = list(value)
        if not isinstance(value, list | tuple):
            raise TypeError
        return [coerce(entry, item, standard=standard) for entry in value]
    if attr_type == AttrType.TENSOR:
        return _tensor(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if standard and attr_type == AttrType.INT:
        if isinstance(value, DataType | np.dtype):
            return _data_type(value).to_onnx()
        if isinstance(value, bool):
            return int(value)
    if attr_type in _SCALARS:
        return _SCALARS[attr_type](value)
    if standard:
        return value
    raise ValueError("a node cannot store this type")


def _int(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit 64 bits")
    return int(value)


def _float(value: Any) -> float:
    if isinstance(value, bool | DataType) or not isinstance(value, int | float):
        raise TypeError
    # A file keeps 32 bits. Rounding now lets inference and the kernel see the same number.
    try:
        with np.errstate(over="raise"):
            return float(np.float32(value))
    except ArithmeticError:
        raise ValueError("it does not fit float32") from None


def _bool(value: Any) -> bool:
    if not isinstance(value, int) or isinstance(value, DataType) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _string(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if not isinstance(value, str):
        raise TypeError
    return str(value)


def _data_type(value: Any) -> DataType:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return DataType.from_numpy(value)
    if _int(value) == DataType.DT_MAX:
        raise ValueError("DT_MAX is not a type")
    return DataType(value)


def _tensor(value: Any) -> np.ndarray:
    if not hasattr(value, "__array__"):
        raise TypeError
    return np.asarray(value)


_SCALARS: dict[str, Callable[[Any], Any]] = {
    AttrType.INT: _int,
    AttrType.FLOAT: _float,
    AttrType.BOOL: _bool,
    AttrType.STRING: _string,
    AttrType.DATA_TYPE: _data_type,
}


def frozen(value: Any) -> Any:
    """Lists become tuples at every depth."""
    return tuple(frozen(item) for item in value) if isinstance(value, list | tuple) else value


def thawed(value: Any) -> Any:
    """Tuples become fresh lists at every depth."""
    return [thawed(item) for item in value] if isinstance(value, list | tuple) else value
