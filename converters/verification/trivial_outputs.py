"""Whether outputs showed anything. Two models that both give NaN, or one value throughout, agree by accident."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from converters.verification.tolerances import arrays_in, widened


class Variety:
    def __init__(self) -> None:
        self.varied = False
        self.numbers = False  # something other than NaN came out
        self.single_number = False  # the outputs were lone numbers, which cannot vary within one trial
        self._first: dict[str, Any] = {}

    def add(self, outputs: Mapping[str, Any], defined: Mapping[str, np.ndarray] | None = None) -> None:
        if self.varied:
            return
        self.numbers |= all(np.any(array == array) for array in arrays_in(outputs.values()))
        meaningful = {}
        for name, value in outputs.items():
            arrays = [value[defined[name]]] if defined and name in defined else arrays_in([value])
            if arrays := [array.ravel() for array in arrays if array.size]:
                flat = np.concatenate(arrays)
                meaningful[name] = flat if flat.dtype.kind in "OSU" else flat[np.isfinite(widened(flat))]
        # Counts and indices beside an output that is all NaN prove nothing.
        if not meaningful or not all(flat.size for flat in meaningful.values()):
            return
        self.single_number = all(sum(array.size for array in arrays_in([value])) <= 1 for value in outputs.values())
        self.varied = any(np.any(flat != self._first.setdefault(name, flat[0])) for name, flat in meaningful.items())

    def shown(self, trials: int) -> bool:
        return self.varied or (self.single_number and trials == 1)
