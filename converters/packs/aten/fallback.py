"""ATen nodes: one op type for every PyTorch operator, which an attribute names."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.packs.aten import DOMAINS
from converters.packs.sampling import ask_for_grid, image_tolerance, torch_grid_sample
from converters.packs.steps import scalar
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints


def _embedding(op: Builder, weight: Value, indices: Value, *training_options: Value | None) -> Value:
    """The padding index, the frequency scaling and the sparse flag only change gradients."""
    return op.Gather(weight, indices)


def _triu(op: Builder, x: Value, diagonal: Value | None = None) -> Value:
    return op.Trilu(x, None if diagonal is None else scalar(op, diagonal).to(np.int64))


def _grid_sampler(op: Builder, x: Value, grid: Value, *options: Value | None) -> Value:
    fixed = [None if each is None else each.constant for each in options]
    numbers = [int(each.item()) for each in fixed if each is not None and each.size == 1]
    if len(numbers) != 3:
        raise Decline("the interpolation mode, padding mode and align_corners of 'grid_sampler' must be constants")
    return torch_grid_sample(op, x, grid, *numbers)


# With the fewest and the most arguments of each.
_OPERATORS: dict[str, tuple[Callable[..., Value], int, int]] = {
    "embedding": (_embedding, 2, 5),
    "grid_sampler": (_grid_sampler, 5, 5),
    "triu": (_triu, 1, 2),
}


@decomposition(source="ATen", domain=DOMAINS, declines=f"operators other than {', '.join(_OPERATORS)}")
def aten(op: Builder, /, *arguments: Value | None, operator: str, overload_name: str = "", **attrs: object) -> Value:
    """PyTorch's embedding, grid_sampler and triu."""
    if operator not in _OPERATORS:
        raise Decline(f"the ATen operator {operator!r} is not supported; only {', '.join(_OPERATORS)} are")
    if overload_name:
        raise Decline(f"the overload {overload_name!r} of the ATen operator {operator!r} is not supported")
    if attrs:
        raise Decline(f"the ATen operator {operator!r} takes no attribute {min(attrs)!r}")
    build, fewest, most = _OPERATORS[operator]
    if len(arguments) > most or sum(each is not None for each in arguments[:fewest]) < fewest:
        raise Decline(f"the ATen operator {operator!r} takes {fewest} to {most} inputs, not {len(arguments)}")
    return build(op, *arguments)


_hints = hints(source="ATen", domain=DOMAINS)


@_hints.tolerance
def _tolerance(outputs: object, x: NDArray[Any], *, operator: str) -> Tolerance | None:
    return image_tolerance(outputs, x) if operator == "grid_sampler" else None


@_hints.inputs
def _inputs(rng: np.random.Generator, x: Feed, second: Feed | None, *, operator: str) -> None:
    if second is None:
        return
    if operator == "grid_sampler":
        ask_for_grid(rng, x, second)
    elif operator == "triu":
        second.between(-2, 2)
    elif x.shape:
        second.between(0, x.shape[0] - 1)
