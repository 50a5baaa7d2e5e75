"""Steps that the ops of several vendors share."""

import numpy as np

from onnx_plugin import Value


def widen(x: Value) -> Value:
    """A 16-bit float as float32, in which sums keep their digits. Any other dtype stays."""
    return x.to(np.float32 if x.dtype is not None and x.dtype.name in ("float16", "bfloat16") else x.dtype)
