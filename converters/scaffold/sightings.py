"""How a model uses the ops that block it, as their plugins would see them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from converters.catalog import Location, Plugins
from converters.conversion import inspect_model
from converters.scaffold.literals import MOST_ELEMENTS
from custom_op._scope import current_registry, use_registry
from onnx_plugin import Builder, Decline, Value, decomposition
from onnx_plugin.origins import split_origin


@dataclass(frozen=True)
class Input:
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    is_weight: bool
    value: np.ndarray | None
    is_guess: bool = False


@dataclass(frozen=True)
class Sighting:
    inputs: list[Input | None]
    attrs: dict[str, Any]
    outputs: list[bool]


def sight(
    model: Location, origins: Sequence[str], plugins: Plugins, op_headers: Sequence[Location]
) -> dict[str, list[Sighting]]:
    """Every node of these origin types.

    Nothing is known of what comes after a blocker. A second pass guesses it, by taking each blocker for an Identity.
    """
    known, guessed = (_watch(model, origins, plugins, op_headers, guess) for guess in (False, True))
    for origin in origins:
        if len(known[origin]) == len(guessed[origin]):
            pairs = zip(known[origin], guessed[origin], strict=True)
            known[origin] = [replace(a, inputs=list(map(_completed, a.inputs, b.inputs))) for a, b in pairs]
    return known


def _watch(
    model: Location, origins: Sequence[str], plugins: Plugins, op_headers: Sequence[Location], guess: bool
) -> dict[str, list[Sighting]]:
    by_opset: dict[int, dict[str, list[Sighting]]] = {}

    def watcher(origin: str) -> Callable[..., Any]:
        def watch(op: Builder, /, *inputs: Value | None, **attrs: Any) -> Any:
            sighting = Sighting([None if x is None else _seen(x) for x in inputs], attrs, list(op.used_outputs))
            by_opset.setdefault(op.opset, {}).setdefault(origin, []).append(sighting)
            if not guess or not inputs or inputs[0] is None:
                raise Decline("it is only being looked at")
            return [inputs[0]] * len(op.used_outputs)

        return watch

    with use_registry(current_registry().copy()):
        for origin in origins:
            domain, version, op_type = split_origin(origin)
            decomposition(source=op_type, domain=domain, opsets=[int(version)])(watcher(origin))
        inspect_model(model, plugins=plugins, op_headers=op_headers)
    # A conversion starts again whenever it raises the opset; only its last pass is whole.
    last = by_opset[max(by_opset)] if by_opset else {}
    return {origin: last.get(origin, []) for origin in origins}


def _seen(value: Value) -> Input:
    is_weight, array = True, None
    with suppress(Decline):  # a weight on disk, which is not read
        array = value.constant
        is_weight = array is not None
    small = array is not None and array.size <= MOST_ELEMENTS
    return Input(value.dtype, value.shape, is_weight, array if small else None)


def _completed(known: Input | None, guessed: Input | None) -> Input | None:
    if known is None or guessed is None or (known.dtype is not None and known.shape is not None):
        return known
    dtype = guessed.dtype if known.dtype is None else known.dtype
    return replace(known, dtype=dtype, shape=guessed.shape if known.shape is None else known.shape, is_guess=True)
