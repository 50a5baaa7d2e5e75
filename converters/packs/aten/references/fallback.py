"""One op type stands for every PyTorch operator. Its arguments, scalars too, are the node's inputs."""

from collections.abc import Callable

import numpy as np

from converters.packs.aten import DOMAINS
from converters.packs.aten.references.sampling import grid_sample
from converters.packs.numerics import Array
from onnx_plugin import Decline, reference


def _embedding(weight: Array, indices: Array, *_for_gradients: Array | None) -> Array:
    return np.asarray(weight[indices])


def _triu(x: Array, diagonal: Array | None = None) -> Array:
    return np.triu(x, 0 if diagonal is None else diagonal.item())


def _grid_sampler(x: Array, grid: Array, mode: Array, padding: Array, align_corners: Array) -> Array:
    return grid_sample(x, grid, mode.item(), padding.item(), align_corners.item())


_OPERATORS: dict[str, Callable[..., Array]] = {"embedding": _embedding, "triu": _triu, "grid_sampler": _grid_sampler}


@reference(source="ATen", domain=DOMAINS, checked_against="torch 2.13")
def aten(*arguments: Array | None, operator: str, overload_name: str = "", **attrs: object) -> Array:
    if operator not in _OPERATORS:
        raise Decline(f"ATen operator {operator!r} is not supported; {', '.join(_OPERATORS)} are")
    if overload_name:
        raise Decline(f"overload {overload_name!r} of ATen operator {operator!r} is not supported")
    if attrs:
        raise Decline(f"ATen operator {operator!r} takes its arguments as inputs, not as attribute {min(attrs)!r}")
    return _OPERATORS[operator](*arguments)
