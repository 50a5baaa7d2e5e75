"""What all of torch_npu's exported nodes have in common."""

import ml_dtypes
import numpy as np

from converters.packs.numerics import Array
from onnx_plugin import Decline

_GE_DTYPES: dict[int, type] = {
    0: np.float32,
    1: np.float16,
    2: np.int8,
    3: np.int32,
    4: np.uint8,
    27: ml_dtypes.bfloat16,
}


def given(x: Array | None) -> Array | None:
    """The exporter fills an omitted input with an empty constant."""
    return None if x is None or x.shape == (0,) else x


def ge_dtype(attribute: str, number: int, allowed: tuple[int, ...]) -> np.dtype[np.generic]:
    """Dtype attributes hold the Graph Engine's numbers, not ONNX's."""
    if number not in allowed:
        choices = ", ".join(f"{each} ({np.dtype(_GE_DTYPES[each])})" for each in allowed)
        raise Decline(f"{attribute} is {number}; supported: {choices}")
    return np.dtype(_GE_DTYPES[number])
