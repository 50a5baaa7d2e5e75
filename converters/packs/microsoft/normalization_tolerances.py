"""Where onnxruntime's normalization kernels are themselves further from the exact result than verification allows.

Each allowance is worked out from the node's inputs, and ordinary inputs get none.
"""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from onnx_plugin import Tolerance, hints

Arrays = list[np.ndarray | None]

_EPS = float(np.finfo(np.float32).eps)
_NOTICEABLE_OFFSET = 1e-3  # Verification finds and allows smaller effects of ill conditioning by itself.
_NOTICEABLE_LOSS = 3e-6


def _large_mean(x: np.ndarray, scale: np.ndarray, axis: int, epsilon: float) -> Tolerance | None:
    """A float32 mean of n values is off by about sqrt(n) roundings, which are then divided by the deviation."""
    if x.dtype == np.float64 or not x.size:
        return None
    axes, x = tuple(range(axis % x.ndim, x.ndim)), x.astype(np.float64)
    with np.errstate(all="ignore"):
        offset = np.abs(x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    error = offset * np.sqrt(x.size / offset.size) * _EPS
    swamped = np.isfinite(error) & (error > _NOTICEABLE_OFFSET)
    if not swamped.any():
        return None
    reason = "a row's mean is so much larger than its deviation that rounding the mean shows in the result"
    return Tolerance(reason, atol=np.where(swamped, error, 0) * np.nan_to_num(np.abs(scale.astype(np.float64))))


def _lost_squares(rows: np.ndarray) -> Tolerance | None:
    """Language models have features thousands of times larger than the rest, beside which small squares vanish."""
    if rows.dtype != np.float32 or not rows.size:
        return None
    with np.errstate(all="ignore"):
        squares = rows * rows
        loss = np.abs(np.cumsum(squares, -1)[..., -1] / squares.sum(-1, dtype=np.float64) - 1)
    worst = float(np.max(loss, initial=0, where=np.isfinite(loss)))
    reason = "onnxruntime adds a row's squares one by one in float32, and loses the small ones beside a large one"
    return Tolerance(reason, rtol=worst) if worst > _NOTICEABLE_LOSS else None


def _total(x: np.ndarray, skip: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    return np.asarray(x + np.resize(skip, x.shape) + (0 if bias is None else bias), x.dtype)


@hints(source="LayerNormalization", domain=ANY_DOMAIN, opsets=range(1, 17)).tolerance
def _layer_norm(
    outputs: Arrays, x: np.ndarray, scale: np.ndarray, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Tolerance | None]:
    return [_large_mean(x, scale, axis, epsilon), None, None][: len(outputs)]


@hints(source="SkipLayerNormalization", domain=ANY_DOMAIN).tolerance
def _skip_layer_norm(
    outputs: Arrays,
    x: np.ndarray,
    skip: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray | None,
    bias: np.ndarray | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tolerance | None]:
    total = _total(x, skip, bias)
    lost = _lost_squares(total - total.mean(-1, keepdims=True))
    return [_large_mean(total, gamma, -1, epsilon) or lost, None, lost, None][: len(outputs)]


@hints(source="SkipSimplifiedLayerNormalization", domain=ANY_DOMAIN).tolerance
def _skip_rms_norm(
    outputs: Arrays, x: np.ndarray, skip: np.ndarray, gamma: np.ndarray, bias: np.ndarray | None
) -> list[Tolerance | None]:
    lost = _lost_squares(_total(x, skip, bias))
    return [lost, None, lost, None][: len(outputs)]


@hints(source="GatedRMSNorm", domain=ANY_DOMAIN).tolerance
def _gated_rms_norm(outputs: Arrays, x: np.ndarray, scale: np.ndarray) -> Tolerance | None:
    return _lost_squares(x.reshape(-1, scale.size))


@hints(source="BranchwiseRMSNorm", domain=ANY_DOMAIN).tolerance
def _branchwise_rms_norm(outputs: Arrays, x: np.ndarray, *, num_branches: int = 0) -> Tolerance | None:
    return _lost_squares(x.reshape(-1, x.shape[-1] // (num_branches or 1)))
