"""How torch_npu's exporter writes absent inputs and dtypes."""

from collections.abc import Collection
from typing import Any

import numpy as np

from custom_op import DataType
from onnx_plugin import Decline, Value


def optional(x: Value | None) -> Value | None:
    """The exporter often writes an empty constant for an input that was left out."""
    return None if x is None or x.shape == (0,) else x


def numbered_dtype(attribute: str, number: int, accepted: Collection[DataType]) -> np.dtype[Any]:
    """Graph Engine numbers its dtypes differently from ONNX."""
    for dtype in accepted:
        if dtype.value == number:
            return dtype.to_numpy()
    choices = ", ".join(f"{dtype.value} ({dtype.to_numpy()})" for dtype in accepted)
    raise Decline(f"{attribute}={number} is not one of {choices}")
