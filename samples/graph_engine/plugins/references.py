"""What the demo ops mean, for verification. This is the one file here that Graph Engine would not load."""

import numpy as np

from onnx_plugin import reference


@reference(source="SoftFloor", domain="demo")
def soft_floor(x, *, depth):
    return np.where(x > 0, x, depth * np.expm1(np.minimum(x, 0)))


@reference(source="Gate", domain="demo")
def gate(value, score, *, cut=0.0):
    return np.where(score > cut, value, 0)


@reference(source="RunningSum", domain="demo")
def running_sum(x, *, decay=1.0):
    steps = np.arange(x.shape[-1])
    return x @ np.triu(decay ** abs(steps - steps[:, None])).astype(x.dtype)
