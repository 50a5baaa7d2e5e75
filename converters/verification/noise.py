"""How far a computation moves when only the last bits of its inputs change.

No implementation can be expected to come closer to the oracle than the oracle comes to itself. A softmax over large
logits or a norm of nearly equal values moves by far more than one rounding; a wrong formula does not show here.
"""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from converters.verification.tolerances import PRECISIONS, Allowance, compare, widened
from custom_op.errors import RunError

MARGIN = 8
_REPEATS = 4

Values = Mapping[str, Any]


def jittered(values: Values, rng: np.random.Generator) -> dict[str, Any]:
    """Each float moved by about one unit in its last place. Whole numbers stay: they may be a mask or an index."""
    return {name: _jitter(value, rng) for name, value in values.items()}


def measure_noise(
    run: Callable[[np.random.Generator], Values], settled: Values, defined: Values | None = None
) -> dict[str, float]:
    """The furthest that each output of `run`, which jitters with the generator it is given, strays from `settled`."""
    noise = dict.fromkeys(settled, 0.0)
    for seed in range(_REPEATS):
        try:
            moved = run(np.random.default_rng(seed))
        except RunError:
            continue
        for name in settled:
            error = compare(settled[name], moved[name], Allowance(0), (defined or {}).get(name)).error
            if error < np.inf:
                noise[name] = max(noise[name], error)
    return noise


def _jitter(value: Any, rng: np.random.Generator) -> Any:
    if isinstance(value, list):
        return [_jitter(item, rng) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype.name not in PRECISIONS:
        return value
    wide = widened(value)
    with np.errstate(all="ignore"):
        step = rng.integers(-1, 2, value.shape, np.int8) * wide.dtype.type(ml_dtypes.finfo(value.dtype).eps)
        return np.where(wide == np.round(wide), wide, wide + wide * step).astype(value.dtype)
