"""The check of one changed node: its replacement is fed the original's own values, and compared with its oracle."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from converters.runtime import LoadError
from converters.runtime.kernels import MissingKernel
from converters.verification.changes import Change, Kind
from converters.verification.node_errors import Call
from converters.verification.oracles import (
    KERNEL,
    ONNXRUNTIME,
    RECORDED,
    REFERENCE,
    STRONGEST_FIRST,
    Bench,
    NoOracle,
    Oracle,
    Part,
    Values,
)
from converters.verification.output_hints import ask_hints
from converters.verification.result import Mismatch
from converters.verification.tolerances import Difference, arrays_in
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
    refused: bool = False  # the original did not accept these inputs
    carried_on: bool = False  # a node had no oracle, so later ones got its replacement's values
    oracles: dict["NodeCheck", str] = field(default_factory=dict)  # of each node that ran; "" where it had none


@dataclass
class Evidence:
    """All that one oracle has said about one node."""

    error: float = 0.0
    tolerance: float = 0.0
    excuse: str | None = None
    noisy: bool = False  # some call was allowed so much noise that it proves nothing
    inexact: set[str] = field(default_factory=set)  # the outputs that ever differed at all
    variety: Variety = field(default_factory=Variety)
    mismatch: Mismatch | None = None
    values: Values = field(default_factory=dict)  # the inputs that led to the mismatch
    expected: Values = field(default_factory=dict)  # and what the oracle made of them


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
    """Stands in for one changed node while the original runs, and gathers evidence over all trials."""

    def __init__(self, change: Change, bench: Bench) -> None:
        self.change = change
        self.oracle = Oracle(change, bench)
        self.obstacle: str | None = None  # why a call went unchecked
        self.lacks_oracle = False
        self.unbounded: str | None = None  # why its outputs may differ by more than rounding
        self.dtypes: set[np.dtype[Any]] = set()
        self.shapes: dict[str, list[int | None]] = {}  # of its inputs; None for a size that varies
        self._bench = bench
        self._by_oracle: dict[str, Evidence] = defaultdict(Evidence)
        self._ran_by: set[str] = set()
        self._undisputed_by: str | None = None  # a weak oracle that found a fault which no record can overrule
        self._replacement = Part(
            bench, lambda: change.after.extract(change.replacement, change.compared), bench.new_kernels
        )
        self._trial: Trial | None = None
        self._calls = 0

    @property
    def strongest(self) -> str | None:
        """The oracle that counts. Where onnxruntime ran the node at all, it was right to refuse other inputs."""
        best = next((name for name in STRONGEST_FIRST if name in self._ran_by), None)
        return self._undisputed_by if best == RECORDED and self._undisputed_by else best

    @property
    def evidence(self) -> Evidence | None:
        return self._by_oracle.get(self.strongest or "")

    @property
    def fault(self) -> Mismatch | None:
        return self.evidence.mismatch if self.evidence else None

    def run(self, values: Values, trial: Trial) -> Values:
        """The node's outputs, for the rest of the original to go on with."""
        self._calls = self._calls + 1 if trial is self._trial else 1
        self._trial = trial
        try:
            oracle, expected = self.oracle.run(values)
        except NoOracle as error:
            return self._carry_on(values, trial, error)
        self._ran_by.add(oracle)
        trial.oracles[self] = oracle
        due = self._calls <= _EVERY_CALL_UP_TO or self._calls.bit_count() == 1
        if self.change.compared and due and (self.change.varies or oracle not in self._by_oracle):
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

    def add_record(self, error: float, tolerance: float, variety: Variety) -> None:
        """The model's outputs, which this node leads to, matched the recorded ones."""
        self._ran_by.add(RECORDED)
        evidence = self._by_oracle[RECORDED]
        evidence.error, evidence.tolerance = max(evidence.error, error), max(evidence.tolerance, tolerance)
        evidence.variety = variety

    def close(self) -> None:
        self.oracle.close()
        self._replacement.close()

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
            if trial.recorded and not lacks_kernel(failure):
                # The record shows that the original runs on these inputs.
                self._ran_by.add(RECORDED)
                self._fail(RECORDED, values, {}, trial, None, Difference(f"its replacement fails to run: {failure}"))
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
                self._fail(oracle, values, expected, trial, None, Difference(f"its replacement fails to run: {error}"))
            return
        evidence = self._by_oracle[oracle]
        stated = ask_hints(self._bench.catalog, self.change, self.oracle, values, expected)
        self.unbounded = self.unbounded or stated.reason
        self.dtypes.update(array.dtype for array in arrays_in([*values.values(), *expected.values()]))
        judgement = Call(self.change, values, expected, actual, stated).judge(
            self._bench,
            None if oracle == RECORDED else lambda shake: self.oracle.run(shake(values), oracle)[1],
            lambda shake: self._replacement.run(shake(values)),
        )
        evidence.noisy |= not judgement.telling
        if judgement.telling:
            evidence.variety.add({name: expected[name] for name in self.change.compared}, stated.defined)
        evidence.tolerance = max(evidence.tolerance, judgement.tolerance)
        for name, difference in judgement.differences.items():
            evidence.error = max(evidence.error, difference.relative)
            evidence.excuse = difference.excuse or evidence.excuse or stated.gaps
            if difference.error:
                evidence.inexact.add(name)
            if difference.problem:
                self._fail(oracle, values, expected, trial, name, difference)

    def _note_shapes(self, values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                seen = self.shapes.get(name, list(value.shape))
                pairs = zip(value.shape, seen, strict=False)
                self.shapes[name] = [size if size == earlier else None for size, earlier in pairs]

    def _fail(
        self, oracle: str, values: Values, expected: Values, trial: Trial, output: str | None, difference: Difference
    ) -> None:
        evidence = self._by_oracle[oracle]
        # A record may show that a reference's values are wrong, but only on the record's own inputs.
        disputable = bool(trial.recorded) and output is not None
        if oracle in (REFERENCE, KERNEL) and not disputable and self._undisputed_by is None:
            self._undisputed_by = oracle
        elif evidence.mismatch is not None:
            return
        evidence.mismatch = mismatch_of(difference, output, trial, oracle, self.change)
        evidence.values, evidence.expected = values, expected


def mismatch_of(
    difference: Difference, output: str | None, trial: Trial, oracle: str | None, change: Change | None
) -> Mismatch:
    return Mismatch(
        difference.problem or "",
        node=change.name if change else None,
        origin_type=change.origin_type if change else None,
        plugin=change.plugin if change else None,
        output=output,
        error=None if output is None else difference.error,
        position=None if difference.position is None else list(difference.position),
        expected=difference.expected,
        actual=difference.actual,
        oracle=oracle,
        trial=trial.description,
    )
