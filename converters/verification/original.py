"""Runs the original, with a check in the place of each changed node."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from onnx import NodeProto

from converters.runtime import Executor, Kernel, LoadError, RuntimeCrash
from converters.verification.changes import PROBE_DOMAIN, Changes, Kind
from converters.verification.node_check import NodeCheck, Stuck, Trial
from converters.verification.noise import Shake
from converters.verification.oracles import Bench, Values
from converters.verification.scope import ancestors, descendants
from custom_op.errors import OnnxPluginError, RunError

Step = Callable[[NodeCheck, Values], Values]


class Original:
    def __init__(self, changes: Changes, bench: Bench) -> None:
        self.checks = [NodeCheck(change, bench) for change in changes.all]
        self.outputs = list(dict.fromkeys(value.name for value in changes.before.graph.output))
        self.failure: str | None = None  # why the last trial that broke off did so
        self._bench = bench
        self._nodes = changes.before.nodes
        self._executor = Executor(changes.probed, self._kernel_for, bench.runtime, keep_sessions=bench.keep_sessions)
        self._step: Step = lambda check, values: check.oracle.run(values)[1]
        # Only what is asked for runs, so a changed node that no output depends on is asked for by name.
        live = ancestors(self._nodes, self.outputs)
        self._dead_ends = [c for c in self.checks if c.change.compared and live.isdisjoint(c.change.root.output)]

    def run(self, trial: Trial, on_node: Callable[[int], None]) -> None:
        """Check every changed node that these inputs reach."""
        order = {check: index for index, check in enumerate(self.checks)}

        def step(check: NodeCheck, values: Values) -> Values:
            on_node(order[check])
            return check.run(values, trial)

        self._bench.recorded = trial.recorded
        wanted = [*self.outputs, *_values_of(self._dead_ends)]
        blocked: set[str] = set()
        while wanted:
            try:
                results = self._run(wanted, trial.feeds, step)
            except Stuck as stuck:
                self.failure = str(stuck)
                blocked = descendants(self._nodes, [*blocked, *filter(None, stuck.check.change.root.output)])
                others = [check for check in self.checks if check.change.compared and check not in trial.oracles]
                wanted = [name for name in _values_of(others) if name not in blocked]
            except RunError as error:
                self.failure = str(error)
                trial.refused |= not isinstance(error, LoadError | RuntimeCrash)
                return
            else:
                if not blocked and not trial.carried_on:
                    trial.expected = {name: results[name] for name in self.outputs}
                return

    def trivial(self, trials: int) -> set[NodeCheck]:
        """The converted nodes that matched, but on outputs that show nothing.

        One node may be constant by its nature, as a saturated one is, if its plugin has been seen at work on another.
        A standard op in a new form is exempt: it often handles only sizes.
        """
        seen = {c: c.evidence.variety for c in self.checks if c.evidence and c.change.kind is Kind.CONVERTED}
        proven = {(c.change.origin_type, c.change.plugin) for c, variety in seen.items() if variety.shown(trials)}
        return {
            check
            for check, variety in seen.items()
            if check.change.varies
            and not (variety.numbers and (check.change.origin_type, check.change.plugin) in proven)
        }

    def peek(self, names: Sequence[str], feeds: Values) -> Values:
        """Some of the original's values, without any check; empty if they cannot be had."""
        with suppress(OnnxPluginError):
            return self._run(names, feeds, lambda check, values: check.run_unchecked(values))
        return {}

    def run_shaken(self, trial: Trial, shake: Shake) -> Values:
        """The outputs if each changed node got inputs that differ in their last bits."""
        self._bench.recorded = trial.recorded
        return self._run(self.outputs, trial.feeds, lambda check, values: check.oracle.run(shake(values))[1])

    def close(self) -> None:
        self._executor.close()
        for check in self.checks:
            check.close()

    def _run(self, names: Sequence[str], feeds: Values, step: Step) -> Values:
        self._step = step
        names = list(dict.fromkeys(names))
        return dict(zip(names, self._executor.run(names, feeds), strict=True))

    def _kernel_for(self, probe: NodeProto) -> Kernel | None:
        if probe.domain != PROBE_DOMAIN:
            return None
        check = self.checks[int(probe.op_type)]

        def kernel(inputs: list[Any]) -> list[Any]:
            try:
                outputs = self._step(check, dict(zip(check.change.reads, inputs, strict=True)))
            finally:
                if not self._bench.keep_sessions:
                    check.close()
            return [outputs[name] for name in check.change.outputs]

        return kernel


def _values_of(checks: Sequence[NodeCheck]) -> list[str]:
    """A value of the main graph for each check, which makes it run."""
    changes = (check.change for check in checks)
    return [each.outputs[0] if each.root is each.node else next(filter(None, each.root.output)) for each in changes]
