"""The converted model as a whole: its interface, and its outputs against the original's or the recorded ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from converters.model import Model
from converters.runtime.backend import LoadError, NoKernel, PastLimit
from converters.runtime.feeds import declared_dtype, listed, required_inputs
from converters.runtime.marshalling import spell_type
from converters.runtime.partition import plain
from converters.verification.drift import Drift
from converters.verification.noise import MARGIN, Shake, last_bit_shakes, measure_jitter
from converters.verification.observations import (
    Observations,
    Oracle,
    OutputRun,
    Reason,
    Trial,
    Values,
    WholeFailure,
    Why,
)
from converters.verification.oracles import NoOracle, Runner
from converters.verification.original import Original
from converters.verification.region_check import lacks_kernel
from converters.verification.regions import Region
from converters.verification.tolerances import PRECISIONS, Allowance, Precision, arrays_in, coarsest, compare, widened
from converters.verification.variety import sample_of
from custom_op.errors import OnnxPluginError, RunError
from custom_op.ir import shapes_agree
from onnx_plugin.semantics.facts import is_float

_ROOM_PER_NODE = 4  # in node tolerances: a record may come from other hardware
_REPLAY_MARGIN = 2


def interface_fault(original: Model, converted: Model) -> str | None:
    old, new = original.proto.graph, converted.proto.graph
    accepted = {value.name: value.type for value in new.input}
    required = {value.name: value.type for value in required_inputs(old)}
    if missing := [name for name in required if name not in accepted]:
        return f"the converted model lacks the input {listed(missing)}"
    if added := [value.name for value in required_inputs(new) if value.name not in required]:
        return f"the converted model needs the input {listed(added)}, which the original does not"
    for name, kind in required.items():
        if declared_dtype(kind) is not None and spell_type(kind) != spell_type(accepted[name]):
            return f"the input {name!r} is {spell_type(accepted[name])}, where the original takes {spell_type(kind)}"
    before, after = ([value.name for value in graph.output] for graph in (old, new))
    if missing := [name for name in before if name not in after]:
        return f"the converted model lacks the output {listed(missing)}"
    if before != after:
        return f"the converted model's outputs are {listed(after)}, where the original's are {listed(before)}"
    return None


class EndToEnd:
    """Runs the converted model on the trials that `seen` has expected or recorded outputs for."""

    def __init__(self, models: tuple[Model, Model], runner: Runner, original: Original, seen: Observations) -> None:
        self.outputs: list[OutputRun] = []
        self.failures: list[WholeFailure] = []
        self._models, self._runner, self._original, self._seen = models, runner, original, seen
        self._expected = {run.trial: run.outputs for run in seen.trials if run.outputs is not None}
        self._lenient: set[Region] = set()
        inexact: dict[str, Precision] = {}
        lenient: dict[str, Reason] = {}
        for run in seen.runs:
            region, error = run.region, run.error
            precision = (error and error.precision) or PRECISIONS["float32"]
            for name, difference in (
                error.differences.items() if error else dict.fromkeys(region.compared * (not run.oracle)).items()
            ):
                names = [name] if name and region.root is region.nodes[-1] else list(filter(None, region.root.outputs))
                # In 16 bits even an exact region differs in the whole model, where onnxruntime rounds less often.
                if difference is None or difference.error or precision > PRECISIONS["float32"]:
                    inexact.update({each: max(precision, inexact.get(each, precision)) for each in names})
                if error and difference and (excuse := difference.excuse or error.gaps):
                    self._lenient.add(region)
                    lenient.update(dict.fromkeys(names, Reason(Why.LENIENT, (region.name, excuse))))
        self._drift = Drift(seen.regions.after, inexact, lenient)

    def check(self, report: Callable[[int, int], None]) -> None:
        trials = [run.trial for run in self._seen.trials if run.outputs is not None or run.trial.recorded]
        total = max(1, len(trials))
        report(0, total)
        results = self._run_converted(trials, lambda done: report(done, total))
        report(total, total)
        found = {
            trial: list(self._compare(trial, self._expected[trial], results[trial]))
            for trial in results
            if trial in self._expected
        }
        if suspects := [trial for trial, runs in found.items() if any(map(self._is_beyond, runs))]:
            # The original was run in windows, and where one ends onnxruntime rounds float16 that it otherwise does not.
            with suppress(RunError):
                for trial, outputs in zip(suspects, self._run_whole(self._models[0], suspects), strict=True):
                    pairs = zip(found[trial], self._compare(trial, outputs, results[trial]), strict=True)
                    found[trial] = [min(pair, key=lambda run: run.difference.error) for pair in pairs]
        if not self._seen.limits.are_given and not any(run.fault for run in self._seen.runs):
            self._measure_spread(found)
        for trial, actual in results.items():
            self.outputs += [self._closely(run, actual) for run in self._compare(trial, trial.recorded, actual, True)]
            self.outputs += found.get(trial, [])

    def _run_whole(self, model: Model, trials: Sequence[Trial]) -> Iterator[Values]:
        names = self._seen.regions.after.outputs
        with closing(self._runner.runtime.open(model.proto, model.weights)) as loaded:
            for trial in trials:
                yield dict(zip(names, loaded.run(names, trial.feeds), strict=True))

    def _run_with_kernels(self, feeds: Values) -> Values:
        graph = self._seen.regions.after
        results = self._runner.run(graph, tuple(graph.nodes), tuple(graph.outputs), feeds, trusts_shapes=True)
        return {name: plain(value) for name, value in results.items()}

    def _run_converted(self, trials: list[Trial], report: Callable[[int], None]) -> dict[Trial, Values]:
        """Whole on onnxruntime, as its users will run it, unless it needs a kernel or a reference."""
        graph, results = self._seen.regions.after, {}
        nodes = [node for each in graph.walk() for node in each.nodes]
        in_python = any(map(self._runner.custom_kernels[graph], nodes))
        while trials:
            try:
                runs = (
                    (self._run_with_kernels(each.feeds) for each in trials[:])
                    if in_python
                    else self._run_whole(self._models[1], trials[:])
                )
                for outputs in runs:
                    results[trials.pop(0)] = outputs
                    report(len(results))
            except PastLimit:
                raise
            except OnnxPluginError as error:
                if isinstance(error, NoKernel) and not in_python and any(map(self._runner.kernel_for, nodes)):
                    in_python = True
                    continue
                self.failures.append(self._failure(trials.pop(0), error))
                if isinstance(error, LoadError | NoOracle) or self.failures[-1].excuse is None:
                    break
        self._runner.release()
        return results

    def _failure(self, trial: Trial, error: OnnxPluginError) -> WholeFailure:
        if lacks_kernel(error) or trial not in self._expected:
            return WholeFailure(trial, str(error), Why.CONVERTED_CANNOT_RUN)
        # Its nodes ran one window at a time, which does not show that onnxruntime accepts all that the file declares.
        graph = self._seen.regions.before
        for name in (each.name for each in graph.proto.input if graph.constant(each.name) is not None):
            if not shapes_agree(graph.stated(name).shape, graph.facts(name).shape):
                return WholeFailure(
                    trial, f"its initializer {name!r} contradicts the input's shape", Why.ORIGINAL_IS_INVALID
                )
        try:
            list(self._run_whole(self._models[0], [trial]))
        except RunError as own:
            if not lacks_kernel(own) and type(own) is type(error):
                return WholeFailure(trial, str(own), Why.ORIGINAL_IS_INVALID)
        return WholeFailure(trial, str(error))

    def _compare(self, trial: Trial, expected: Values, actual: Values, is_record: bool = False) -> Iterator[OutputRun]:
        for name, value in expected.items():
            allowance = self._seen.limits.allowance(self._precision(name, actual).model)
            declared, rank = self._seen.regions.before.stated(name).shape, getattr(actual[name], "ndim", None)
            yield OutputRun(
                trial,
                name,
                is_record,
                compare(value, actual[name], allowance),
                allowance.rtol,
                sample_of({name: value}),
                any(is_float(array.dtype) for array in arrays_in([value])),
                None if declared is None or rank in (None, len(declared)) else (len(declared), rank or 0),
                self._drift.reasons.get(name),
            )

    def _precision(self, name: str, actual: Values) -> Precision:
        own = coarsest(array.dtype for array in arrays_in([actual[name]]))
        return max(own, self._drift.precisions.get(name, own))

    def _is_beyond(self, run: OutputRun) -> bool:
        return bool(run.difference.problem) or self._seen.limits.is_exceeded(run.difference)

    def _measure_spread(self, found: dict[Trial, list[OutputRun]]) -> None:
        """How far the original itself moves: with the errors that its regions were allowed, then with its last bits."""

        def unexplained(trial: Trial) -> list[OutputRun]:
            wrong = (run for run in found[trial] if run.difference.problem and run.difference.error > run.spread)
            return [run for run in wrong if run.drift is None or run.drift.why is not Why.RANDOM]

        def widen(trial: Trial, outputs: Values | None, margin: float) -> None:
            for run in unexplained(trial) if outputs else ():
                moved = compare(self._expected[trial][run.output], (outputs or {})[run.output], Allowance(0)).error
                if run.drift is not None or moved < np.inf:
                    found[trial][found[trial].index(run)] = replace(run, spread=max(run.spread, margin * moved))

        if trials := [trial for trial in found if any(run.drift for run in unexplained(trial))]:
            replay = _Replay(self._runner, self._lenient, self._seen.regions.after.ancestors(self._drift.before_jumps))
            for run in self._original.run(trials, replay, [None] * len(trials)):
                widen(run.trial, run.outputs, _REPLAY_MARGIN)
        shaken = [(trial, shake) for trial in found if unexplained(trial) for shake in last_bit_shakes()]
        for run in (
            self._original.run([each[0] for each in shaken], None, [each[1] for each in shaken]) if shaken else ()
        ):
            widen(run.trial, run.outputs, 2 * MARGIN)

    def _closely(self, run: OutputRun, actual: Values) -> OutputRun:
        """Where a record is all that judges a node, a shallow model does not get the room of a deep one."""
        graph, trial, name = self._seen.regions.before, run.trial, run.output
        path = graph.cone(filter(None, map(graph.producer, trial.recorded)))
        rtol = _ROOM_PER_NODE * self._precision(name, actual).node * len(path)
        if self._seen.limits.are_given or rtol >= run.tolerance or any(map(graph.bodies, path)):
            return run
        found = compare(trial.recorded[name], actual[name], Allowance(rtol))
        if found.problem and not run.difference.problem:

            def run_shaken(shake: Shake) -> Values:
                return self._run_with_kernels(shake(trial.feeds))

            if found.error <= 2 * MARGIN * measure_jitter(run_shaken, {name: actual[name]})[name].max():
                return run
        return replace(run, closely=(found, rtol))


class _Replay:
    """Observes the original, and moves each region's result to where its replacement puts it.

    Before a rounding or a selection the smallest error counts. Elsewhere only what a lenient region needed beyond the
    tolerance for rounding is moved, so that a fault which hid within that tolerance still shows.
    """

    def __init__(self, runner: Runner, lenient: set[Region], before_jumps: set[str]) -> None:
        self._runner, self._lenient, self._before_jumps = runner, lenient, before_jumps

    def saw(self, region: Region, trial: Trial, oracle: Oracle, values: Values) -> Values | None:
        moves_all = not self._before_jumps.isdisjoint((*region.compared, *region.root.outputs))
        if not region.compared or not (moves_all or region in self._lenient):
            return None
        inputs = {name: values[name] for name in region.reads}
        actual = self._runner.run(region.after, region.replacement, region.compared, inputs)
        return actual if moves_all else {name: _excess(values[name], value) for name, value in actual.items()}

    def missed(self, region: Region, trial: Trial, values: Values, why: NoOracle, failure: Exception | None) -> None:
        """The trial then has no outputs, and explains nothing."""

    def pause(self, is_last: bool) -> None:
        """Nothing waits."""


def _excess(expected: Any, actual: Any) -> Any:
    if not isinstance(expected, np.ndarray) or not is_float(expected.dtype) or expected.shape != np.shape(actual):
        return actual
    bound = coarsest([expected.dtype]).node * compare(expected, actual, Allowance(0)).magnitude
    with np.errstate(all="ignore"):
        return np.where(np.abs(widened(actual) - widened(expected)) <= bound, expected, actual)
