"""Steps that the ops of several vendors share."""

import numpy as np

from onnx_plugin import Builder, Value

END = 2**63 - 1
"""The open end of a Slice."""


def widen(x: Value) -> Value:
    """A 16-bit float as float32, in which sums keep their digits. Any other dtype stays."""
    return x.to(np.float32 if x.dtype is not None and x.dtype.name in ("float16", "bfloat16") else x.dtype)


def scalar(op: Builder, x: Value) -> Value:
    """A single element of any rank, at rank 0."""
    return x if x.shape == () else op.Reshape(x, [])
