"""Whether outputs showed anything. Two models that both give NaN, or one value throughout, agree by accident."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from converters.verification.tolerances import arrays_in, widened


class Sample(NamedTuple):
    """What the outputs of one run held."""

    has_numbers: bool
    """Something other than NaN came out."""
    varies: bool = False
    values: tuple[tuple[str, Any], ...] = ()
    """Where it does not vary, each output's one value."""
    is_single: bool = False
    """The outputs were lone numbers, which cannot vary within one run."""


def sample_of(outputs: Mapping[str, Any], defined: Mapping[str, np.ndarray] | None = None) -> Sample:
    meaningful = {}
    for name, value in outputs.items():
        arrays = [value[defined[name]]] if defined and name in defined else arrays_in([value])
        if arrays := [array.ravel() for array in arrays if array.size]:
            flat = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            meaningful[name] = flat if flat.dtype.kind in "OSUbiu" else flat[np.isfinite(widened(flat))]
    # Counts and indices beside an output that is all NaN prove nothing.
    if not meaningful or not all(flat.size for flat in meaningful.values()):
        return Sample(all(np.any(array == array) for array in arrays_in(outputs.values())))
    if any((flat != flat[0]).any() for flat in meaningful.values()):
        return Sample(True, varies=True)
    is_single = all(sum(array.size for array in arrays_in([value])) <= 1 for value in outputs.values())
    return Sample(True, False, tuple((name, flat[0]) for name, flat in meaningful.items()), is_single)


def show_variety(samples: Iterable[Sample], trials: int) -> bool:
    first: dict[str, Any] = {}
    return any(
        each.varies
        or (each.is_single and trials == 1)
        or any(first.setdefault(*pair) != pair[1] for pair in each.values)
        for each in samples
    )
