"""The converted model as a whole: its interface, and its outputs against the original's or the recorded ones."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import NodeProto

from converters.model import Model, opset_versions, subgraphs, walk_nodes
from converters.runtime import Executor, Kernel, Runnable
from converters.runtime.crossing import spell_type
from converters.runtime.fitting import declared_dtype, listed, required_inputs
from converters.verification.changes import Changes, Kind
from converters.verification.drift import Drift, is_random
from converters.verification.node_check import NodeCheck, Trial, lacks_kernel, mismatch_of
from converters.verification.noise import MARGIN, Shake, measure_jitter
from converters.verification.oracles import ONNXRUNTIME, RECORDED, REFERENCE, Bench, Values
from converters.verification.original import Original
from converters.verification.result import EndToEnd, Mismatch
from converters.verification.scope import ancestors
from converters.verification.tolerances import Allowance, Difference, Precision, arrays_in, coarsest, compare, worst
from converters.verification.trivial_outputs import Variety
from custom_op.errors import OnnxPluginError, RunError
from onnx_plugin.builder.facts import is_float

_TRIALS_OF_LARGE = 2  # every node of a large model has been through all trials by itself
_ROOM_PER_NODE = 4  # in node tolerances: a record may come from other hardware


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


@dataclass
class WholeCheck:
    """Runs the converted model on each trial. Recorded outputs become evidence for the nodes that lead to them."""

    converted: Model
    changes: Changes
    original: Original
    bench: Bench
    result: EndToEnd | None = None
    mismatch: Mismatch | None = None
    obstacle: str | None = None  # why it cannot run here, through no fault of its own
    variety: Variety = field(default_factory=Variety)
    compared: list[Trial] = field(default_factory=list)
    only_labels: bool = True  # no output holds floats
    notes: list[str] = field(default_factory=list)
    _vouched: set[NodeCheck] = field(default_factory=set)  # the nodes that matched an oracle by themselves

    def check(self, trials: Sequence[Trial]) -> None:
        self.original.close()  # one model at a time
        trials = [trial for trial in trials if trial.expected is not None or trial.recorded]
        if not self.bench.keep_sessions:
            trials = [trial for number, trial in enumerate(trials) if number < _TRIALS_OF_LARGE or not trial.generated]
        results = self._run(trials)
        checks = self.original.checks
        self._vouched = {check for check in checks if check.evidence and not check.fault}
        inexact = [name for c in checks for name in (c.evidence.inexact if c.evidence else c.change.compared)]
        drift = Drift(self.changes.after.graph, opset_versions(self.changes.after.model.proto), inexact)
        random = any(map(is_random, self.changes.after.nodes))
        stated = next((f"{c.change.name!r}: {c.unbounded}" for c in checks if c.unbounded), None)
        unjudged = "the model draws random numbers" if random else stated or drift.unbounded
        # Records first, since they may overrule what a reference said of a node.
        for trial in sorted(results, key=lambda trial: not trial.recorded):
            actual = results[trial]
            dtypes = [each.dtype for each in arrays_in(actual.values())]
            precision = coarsest([*dtypes, *drift.dtypes, *(dtype for check in checks for dtype in check.dtypes)])
            allowance = Allowance(precision.model).overridden(self.bench.rtol, self.bench.atol)
            if trial.recorded and not random:
                tight = self._record_allowance(trial, actual, allowance, precision)
                if self._against_record(trial, actual, tight, unjudged):
                    continue
            if trial.expected is not None:
                self._against_original(trial, trial.expected, actual, allowance, unjudged)

    def _run(self, trials: Sequence[Trial]) -> dict[Trial, Values]:
        """The outputs for each trial that the converted model runs."""
        if not trials:
            return {}
        try:
            model = self._open()
        except OnnxPluginError as error:
            self._failed(trials[0], error)
            return {}
        results = {}
        names = [value.name for value in self.converted.proto.graph.output]
        with closing(model):
            for trial in trials:
                try:
                    results[trial] = dict(zip(names, model.run(names, trial.feeds), strict=True))
                except OnnxPluginError as error:
                    self._failed(trial, error)
                    if self.mismatch or lacks_kernel(error):
                        break
        return results

    def _failed(self, trial: Trial, error: OnnxPluginError) -> None:
        if lacks_kernel(error) or trial.expected is None:
            self.obstacle = str(error)
        else:
            self.mismatch = Mismatch(f"the converted model fails to run: {error}", trial=trial.description)

    def _open(self) -> Executor | Runnable:
        kept = [c for c in self.original.checks if c.change.kind is Kind.KEPT and c.strongest == REFERENCE]
        references = {(c.change.node.op_type, *c.change.node.output): c.oracle.python_kernel for c in kept}

        def kernel_for(node: NodeProto) -> Kernel | None:
            return self.bench.new_kernels(node) or references.get((node.op_type, *node.output))

        if any(map(kernel_for, walk_nodes(self.changes.after.graph))):
            return Executor(self.changes.after.model, kernel_for, self.bench.runtime)
        return self.bench.runtime.open(self.converted.proto, self.converted.weights)

    def _against_original(
        self, trial: Trial, expected: Values, actual: Values, allowance: Allowance, unjudged: str | None
    ) -> None:
        found = {name: compare(value, actual[name], allowance) for name, value in expected.items()}
        wrong = [name for name, difference in found.items() if difference.problem]
        at_fault = any(check.fault for check in self.original.checks)
        if wrong and not (unjudged or at_fault or self.mismatch):
            if self.bench.rtol is None and self._is_noise(trial, expected, found, wrong):
                unjudged = "the original's outputs move as far when only the last bits of its values change"
            else:
                self.mismatch = self._blame(trial, wrong[0], found[wrong[0]], self.original.checks, None)
        self._note(trial, expected, found, allowance, unjudged)

    def _is_noise(self, trial: Trial, expected: Values, found: dict[str, Difference], wrong: list[str]) -> bool:
        noise = measure_jitter(partial(self.original.run_shaken, trial), {name: expected[name] for name in wrong})
        return all(found[name].error <= 2 * MARGIN * noise[name].max() for name in wrong)

    def _record_allowance(self, trial: Trial, actual: Values, allowance: Allowance, precision: Precision) -> Allowance:
        """Where the record is all that judges a node, a shallow model does not get the room of a deep one."""
        nodes = self.changes.before.nodes
        upstream = ancestors(nodes, trial.recorded)
        path = [node for node in nodes if not upstream.isdisjoint(node.output)]
        rtol = _ROOM_PER_NODE * precision.node * len(path)
        unproven = any(check not in self._vouched and check.change.compared for check in trial.oracles)
        if not unproven or self.bench.rtol is not None or rtol >= allowance.rtol or any(map(subgraphs, path)):
            return allowance
        tight = replace(allowance, rtol=rtol)
        found = {name: compare(value, actual[name], tight) for name, value in trial.recorded.items()}
        wrong = {name: actual[name] for name, difference in found.items() if difference.problem}
        noise = measure_jitter(partial(self._run_shaken, trial), wrong) if wrong else {}
        return tight if any(found[name].error > 2 * MARGIN * noise[name].max() for name in wrong) else allowance

    def _run_shaken(self, trial: Trial, shake: Shake) -> Values:
        """Run by a copy, which keeps a failure on these inputs out of the verdict."""
        shaken = Trial(shake(trial.feeds), trial.description)
        if results := replace(self)._run([shaken]):
            return results[shaken]
        raise RunError("the converted model refuses the moved inputs")

    def _against_record(self, trial: Trial, actual: Values, allowance: Allowance, unjudged: str | None) -> bool:
        """False if the record has no say, since onnxruntime ran every node."""
        found = {name: compare(value, actual[name], allowance) for name, value in trial.recorded.items()}
        wrong = [name for name, difference in found.items() if difference.problem]
        upstream = ancestors(self.changes.before.nodes, found)
        checks = [c for c, name in trial.oracles.items() if name != ONNXRUNTIME and _leads_to(c, upstream)]
        if not checks:
            if wrong and not unjudged:
                self.notes.append(f"the recorded output {listed(wrong)} differs too; onnxruntime's result counts")
            return False
        self._note(trial, trial.recorded, found, allowance, unjudged if wrong else None)
        checks = [check for check in checks if trial.oracles[check] != RECORDED and check.change.compared]
        unproven = [check for check in checks if check not in self._vouched]
        if not wrong:
            for check in checks:
                check.add_record(worst(found.values()).relative, allowance.rtol, self.variety)
        elif unjudged and not unproven:
            # Where drift is unbounded a record cannot convict, unless nothing else vouches for the nodes.
            if not any(check.fault for check in self.original.checks):
                self.notes.append(f"the recorded output {listed(wrong)} differs, which drift can explain")
        elif self.mismatch is None:
            self.mismatch = self._blame(trial, wrong[0], found[wrong[0]], unproven or checks, RECORDED)
        return True

    def _blame(
        self, trial: Trial, output: str, difference: Difference, suspects: Sequence[NodeCheck], oracle: str | None
    ) -> Mismatch:
        """No node is wrong by itself, so name the likeliest on the way to the output: the first, or the least exact."""
        upstream = ancestors(self.changes.before.nodes, [output])
        suspects = [check for check in suspects if check.change.compared and _leads_to(check, upstream)]
        if not suspects:
            return mismatch_of(difference, output, trial, oracle, None)
        suspect = max(suspects, key=lambda check: check.evidence.error if check.evidence else 0)
        mismatch = mismatch_of(difference, output, trial, oracle or suspect.strongest, suspect.change)
        if len(suspects) > 1 or output not in suspect.change.compared:
            mismatch.problem += f" at the end of the model; this is the likeliest of {len(suspects)} changed node(s)"
        return mismatch

    def _note(
        self, trial: Trial, expected: Values, found: dict[str, Difference], allowance: Allowance, unjudged: str | None
    ) -> None:
        self.compared.append(trial)
        self.only_labels &= not any(is_float(array.dtype) for array in arrays_in(expected.values()))
        for name, value in expected.items():
            self.variety.add({name: value})
        output = max(found, key=lambda name: found[name].relative, default=None)
        error = 0.0 if output is None else found[output].relative
        if self.result is None or error > self.result.error:
            self.result = EndToEnd(error, output, allowance.rtol, unjudged)


def _leads_to(check: NodeCheck, upstream: set[str]) -> bool:
    return not upstream.isdisjoint(check.change.root.output)
