"""Ascend's activations."""

import numpy as np

from converters.packs.ascend import DOMAINS
from converters.packs.numerics import Array, gelu, precise, sigmoid
from onnx_plugin import Decline, reference


@reference(source="NPUFastGelu", domain=DOMAINS)
def fast_gelu(x: Array) -> Array:
    return np.asarray(precise(x) * sigmoid(1.702 * precise(x))).astype(x.dtype)


@reference(source="NPUGeluV2", domain=DOMAINS)
def gelu_v2(x: Array, *, approximate: str = "none") -> Array:
    if approximate not in ("none", "tanh"):
        raise Decline(f"approximate is {approximate!r}; 'none' and 'tanh' exist")
    return gelu(precise(x), tanh=approximate == "tanh").astype(x.dtype)


@reference(source=("NPUGeGlu", "NPUGeglu"), domain=DOMAINS)
def geglu(x: Array, *, dim: int = -1, approximate: int = 1, activate_left: int = 0) -> tuple[Array, Array]:
    if approximate not in (0, 1):
        raise Decline(f"approximate is {approximate}; 0 (erf) and 1 (tanh) exist")
    left, right = np.split(precise(x), 2, axis=dim)
    gate = gelu(left if activate_left else right, tanh=approximate == 1)
    return ((right if activate_left else left) * gate).astype(x.dtype), gate.astype(x.dtype)


@reference(source="NPUMish", domain=DOMAINS)
def mish(x: Array) -> Array:
    return np.asarray(precise(x) * np.tanh(np.logaddexp(0, precise(x)))).astype(x.dtype)
