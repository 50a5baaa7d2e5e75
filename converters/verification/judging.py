"""Judges one call of a node: by its dtype first, and where that fails, by what these very inputs explain."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from converters.runtime.fitting import is_float
from converters.verification.changes import Change
from converters.verification.noise import MARGIN, Run, measure_jitter, measure_roughness
from converters.verification.oracles import Bench, Values
from converters.verification.statements import Statements
from converters.verification.tolerances import (
    Allowance,
    Difference,
    Precision,
    arrays_in,
    coarsest,
    compare,
    largest,
    one_step,
)

# `1 + erf(x)` and its like lose an absolute amount, however small the result is.
_CANCELLATION, _CANCELLING_UP_TO = 0.1, 8.0
_NOISY = "on these inputs, rounding alone moves the result that far"
_TELLING = 0.02  # a tolerance above this part of the magnitude could hide a fault


@dataclass
class Judgement:
    tolerance: float  # as a part of the magnitude
    differences: dict[str, Difference] = field(default_factory=dict)
    telling: bool = True


@dataclass
class Call:
    change: Change
    values: Values
    expected: Values
    actual: Values
    stated: Statements

    def judge(self, bench: Bench, rerun: Run, settled: Values) -> Judgement:
        """`rerun` gives the outputs for shaken inputs, which are `settled` for the true ones."""
        inputs = arrays_in(self.values.values())
        precision = coarsest(array.dtype for array in (*inputs, *arrays_in(self.expected.values())))
        rtol = precision.model if self.change.spans_more else precision.node
        judgement = Judgement(rtol if bench.rtol is None else bench.rtol)
        doubtful = {}
        for name in self.change.compared:
            stated = [each for each in (self.stated.tolerances.get(name), self._step(name, inputs)) if each]
            allowance = Allowance(rtol, stated=stated).overridden(bench.rtol, bench.atol)
            found = judgement.differences[name] = self._compare(name, allowance)
            has_floats = any(is_float(array.dtype) for array in arrays_in([self.expected[name]]))
            if found.problem and found.error < np.inf and has_floats and bench.rtol is None:
                doubtful[name] = allowance
        if doubtful:
            for name, slack in self._slack(rerun, {name: settled[name] for name in doubtful}, precision).items():
                allowance = replace(doubtful[name], atol=doubtful[name].atol + slack)
                found = judgement.differences[name] = self._compare(name, allowance)
                if not (found.problem or found.excuse):
                    judgement.differences[name] = replace(found, excuse=_NOISY)
                share = float(np.median(slack)) / (found.magnitude or np.finfo(float).tiny)
                judgement.telling &= share <= max(_TELLING, 2 * precision.ceiling)
                needed = min(share, precision.ceiling) if found.problem else found.relative
                judgement.tolerance = max(judgement.tolerance, rtol + needed)
        return judgement

    def _compare(self, name: str, allowance: Allowance) -> Difference:
        return compare(self.expected[name], self.actual[name], allowance, self.stated.defined.get(name))

    def _slack(self, rerun: Run, settled: Values, precision: Precision) -> dict[str, Any]:
        jitter, roughness = measure_jitter(rerun, settled), measure_roughness(rerun, settled)
        given = max((largest(each) for each in arrays_in(self.values.values()) if is_float(each.dtype)), default=0.0)
        cancelled = precision.node * _CANCELLATION * min(given, _CANCELLING_UP_TO)
        slack = {}
        for name, value in settled.items():
            ceiling = precision.ceiling * max([min(given, _CANCELLING_UP_TO), *map(largest, arrays_in([value]))])
            moved = np.where(self.stated.defined.get(name, True), jitter[name], 0)
            anywhere = np.clip(MARGIN * np.maximum(moved.max(), roughness[name]), cancelled, ceiling)
            # One element that jumps, as at a tie, must not excuse all the others. It does excuse its own row.
            slack[name] = np.maximum(anywhere, MARGIN * (moved.max(-1, keepdims=True) if moved.ndim else moved))
        return slack

    def _step(self, name: str, inputs: list[np.ndarray]) -> Any:
        """A narrow output is a quantized one if a float, such as a scale, goes into it."""
        expected = self.expected[name]
        if not isinstance(expected, np.ndarray) or (step := one_step(expected)) is None:
            return None
        small = (self.change.before.small_array(each) for each in self.change.node.input)
        return step if any(each is not None and is_float(each.dtype) for each in (*inputs, *small)) else None
