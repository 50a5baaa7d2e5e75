"""The numpy steps that the references share. No decomposition may use them, or it would be checked against itself."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def precise(x: Array) -> Array:
    """For smooth arithmetic, where the oracle should be closer to the truth than what it checks."""
    return x.astype(np.float64)


def single(x: Array) -> Array:
    """For arithmetic that ends in a rounding or a comparison, which must fall as it does in the vendor's float32."""
    return x if x.dtype == np.float64 else x.astype(np.float32)


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def gelu(x: Array, *, tanh: bool = False) -> Array:
    if tanh:
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)))


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def softmax(x: Array) -> Array:
    return np.asarray(np.exp(log_softmax(x)))


def standardize(x: Array, trailing: int, epsilon: float) -> tuple[Array, Array, Array]:
    """`x` at zero mean and unit variance over its last `trailing` axes, then the mean and the inverse deviation."""
    axes = tuple(range(-trailing, 0))
    mean = x.mean(axis=axes, keepdims=True)
    rstd = 1 / np.sqrt(x.var(axis=axes, keepdims=True) + epsilon)
    return (x - mean) * rstd, mean, rstd


def along(values: Array, axis: int, rank: int) -> Array:
    """`values` laid along one axis of a tensor of this rank."""
    shape = [1] * rank
    shape[axis] = values.size
    return values.reshape(shape)


def group_norm(x: Array, gamma: Array, beta: Array, groups: int, epsilon: float) -> tuple[Array, Array, Array]:
    """The result in float64, then the mean and the inverse deviation, each [N, groups]."""
    grouped = precise(x).reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    y, mean, rstd = standardize(grouped, 1, epsilon)
    y = y.reshape(x.shape) * along(precise(gamma), 1, x.ndim) + along(precise(beta), 1, x.ndim)
    return y, mean[..., 0], rstd[..., 0]
