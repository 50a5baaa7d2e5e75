"""The check of one changed node: its replacement is fed the original's own values, and compared with its oracle."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from converters.runtime import LoadError
from converters.runtime.kernels import MissingKernel
from converters.verification.changes import Change, Kind
from converters.verification.node_errors import Call
from converters.verification.oracles import (
    ONNXRUNTIME,
    RECORDED,
    STRONGEST_FIRST,
    Bench,
    NoOracle,
    Oracle,
    Part,
    Values,
)
from converters.verification.output_hints import ask_hints
from converters.verification.result import Mismatch
from converters.verification.tolerances import (
    Difference,
    arrays_in,
)
from converters.verification.trivial_outputs import Variety
from custom_op.errors import OnnxPluginError, RunError

# A node in a loop is compared in its first iterations, and then ever more rarely.
_EVERY_CALL_UP_TO = 64


@dataclass(eq=False)
class Trial:
    """One set of inputs, and what became of it."""

    feeds: Values
    description: str
    recorded: Values = field(default_factory=dict)
    generated: bool = False
    expected: Values | None = None  # the original's outputs, if an oracle ran every node on the way
    refused: bool = False
    carried_on: bool = False
    oracles: dict["NodeCheck", str] = field(default_factory=dict)


@dataclass
class Evidence:
    """All that one oracle has said about one node."""

    error: float = 0.0
    tolerance: float = 0.0
    excuse: str | None = None
    inexact: set[str] = field(default_factory=set)  # the outputs that ever differed at all
    variety: Variety = field(default_factory=Variety)
    mismatch: Mismatch | None = None
    values: Values | None = None  # the inputs that led to the mismatch
    expected: Values | None = None  # and what the oracle made of them


class Stuck(RunError):
    """Neither an oracle nor the replacement ran a node, so the trial cannot go past it."""

    def __init__(self, check: "NodeCheck") -> None:
        super().__init__(f"node {check.change.name!r} did not run: {check.obstacle}")
        self.check = check


def lacks_kernel(error: BaseException) -> bool:
    """Whether a valid node merely has nothing here to run it."""
    unknown = ("Could not find an implementation", "Failed to find kernel", "is not a registered function/op")
    return isinstance(error, MissingKernel) or (isinstance(error, LoadError) and any(t in str(error) for t in unknown))


class NodeCheck:
    def __init__(self, change: Change, bench: Bench) -> None:
        self.change = change
        self.oracle = Oracle(change, bench)
        self.evidence: dict[str, Evidence] = {}
        self.ran_by: set[str] = set()
        self.obstacle: str | None = None  # why a call went unchecked
        self.lacks_oracle = False
        self.unbounded: str | None = None  # why its outputs may differ by more than rounding
        self.dtypes: set[np.dtype[Any]] = set()
        self.shapes: dict[str, list[int | None]] = {}  # of its inputs; None for a size that varies
        self._bench = bench
        self._replacement = Part(
            bench, lambda: change.after.extract(change.replacement, change.compared), bench.new_kernels
        )
        self._trial: Trial | None = None
        self._calls = 0

    @property
    def strongest(self) -> str | None:
        """A weaker oracle counts only if the better one never ran: else that one was right to refuse the inputs."""
        return next((name for name in STRONGEST_FIRST if name in self.ran_by), None)

    @property
    def verdict(self) -> Evidence | None:
        return self.evidence.get(self.strongest or "")

    def run(self, values: Values, trial: Trial) -> Values:
        """The node's outputs, for the rest of the original to go on with."""
        self._calls = self._calls + 1 if trial is self._trial else 1
        self._trial = trial
        try:
            oracle, expected = self.oracle.run(values)
        except NoOracle as error:
            return self._carry_on(values, trial, error)
        self.ran_by.add(oracle)
        trial.oracles[self] = oracle
        due = self._calls <= _EVERY_CALL_UP_TO or self._calls.bit_count() == 1
        if self.change.compared and due and (self.change.varies or oracle not in self.evidence):
            if not self._bench.keep_sessions:
                self.oracle.close()
            self._check(oracle, values, expected, trial)
        return expected

    def run_unchecked(self, values: Values) -> Values:
        try:
            return self.oracle.run(values)[1]
        except NoOracle:
            if self.change.compared != self.change.outputs:
                raise
            return self._replacement.run(values)

    def close(self) -> None:
        self.oracle.close()
        self._replacement.close()

    def mismatch(self, problem: str, trial: Trial, oracle: str | None) -> Mismatch:
        change = self.change
        return Mismatch(problem, change.name, change.origin_type, change.plugin, oracle=oracle, trial=trial.description)

    def _carry_on(self, values: Values, trial: Trial, error: NoOracle) -> Values:
        """With the replacement's values, later nodes can still be checked."""
        trial.refused |= error.refused
        trial.carried_on = True
        self.obstacle, self.lacks_oracle = str(error), True
        if self.change.compared != self.change.outputs:
            raise Stuck(self)
        try:
            outputs = self._replacement.run(values)
        except OnnxPluginError as failure:
            trial.refused |= not isinstance(failure, LoadError | MissingKernel)
            self.obstacle += f"; its replacement did not run either: {failure}"
            raise Stuck(self) from failure
        trial.oracles[self] = ""
        self.dtypes.update(array.dtype for array in arrays_in(outputs.values()))
        return outputs

    def _check(self, oracle: str, values: Values, expected: Values, trial: Trial) -> None:
        self._note_shapes(values)
        try:
            actual = self._replacement.run(values)
        except OnnxPluginError as error:
            # A plugin that takes a node which onnxruntime ran, and gives standard ops that it cannot, broke the model.
            broke = oracle == ONNXRUNTIME and self.change.kind is Kind.CONVERTED and isinstance(error, LoadError)
            if lacks_kernel(error) and not broke:
                self.obstacle, self.lacks_oracle = f"its replacement cannot run here: {error}", False
            else:
                self._fail(
                    oracle, values, expected, self.mismatch(f"its replacement fails to run: {error}", trial, oracle)
                )
            return
        evidence = self.evidence.setdefault(oracle, Evidence())
        stated = ask_hints(self._bench.catalog, self.change, self.oracle, values, expected)
        self.unbounded = self.unbounded or stated.reason
        self.dtypes.update(array.dtype for array in arrays_in([*values.values(), *expected.values()]))
        judgement = Call(self.change, values, expected, actual, stated).judge(
            self._bench,
            None if oracle == RECORDED else lambda shake: self.oracle.run(shake(values), oracle)[1],
            lambda shake: self._replacement.run(shake(values)),
        )
        if judgement.telling:
            evidence.variety.add({name: expected[name] for name in self.change.compared}, stated.defined)
        evidence.tolerance = max(evidence.tolerance, judgement.tolerance)
        for name, difference in judgement.differences.items():
            evidence.error = max(evidence.error, difference.relative)
            evidence.excuse = difference.excuse or evidence.excuse or stated.gaps
            if difference.error:
                evidence.inexact.add(name)
            if difference.problem:
                self._fail(oracle, values, expected, described(self.mismatch("", trial, oracle), name, difference))

    def _note_shapes(self, values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                seen = self.shapes.get(name, list(value.shape))
                pairs = zip(value.shape, seen, strict=False)
                self.shapes[name] = [size if size == earlier else None for size, earlier in pairs]

    def _fail(self, oracle: str, values: Values, expected: Values, mismatch: Mismatch) -> None:
        evidence = self.evidence.setdefault(oracle, Evidence())
        if evidence.mismatch is None:
            evidence.mismatch, evidence.values, evidence.expected = mismatch, values, expected


def described(mismatch: Mismatch, output: str, difference: Difference) -> Mismatch:
    return replace(
        mismatch,
        problem=difference.problem or "",
        output=output,
        error=difference.error,
        position=None if difference.position is None else list(difference.position),
        expected=difference.expected,
        actual=difference.actual,
    )
