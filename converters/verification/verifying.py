"""`verify`: trials through the original with each changed node checked on the way, then the converted model whole."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from onnx import ModelProto, parser

from converters.catalog import Catalog, Location, Plugins, as_list
from converters.conversion.result import Outcome, Result, current_model, outcome_of
from converters.model import (
    NEWEST_RUNNABLE,
    Model,
    Progress,
    Weights,
    byte_size,
    opset_versions,
    read_model,
    walk_tensors,
)
from converters.runtime import Runtime
from converters.runtime.kernels import custom_kernels
from converters.verification.changes import Changes
from converters.verification.conclusion import conclude
from converters.verification.end_to_end import WholeCheck, interface_fault
from converters.verification.inputs import CannotGenerate, Generator, given_trials
from converters.verification.node_check import Trial
from converters.verification.oracles import Bench
from converters.verification.original import Original
from converters.verification.reproducer import save_reproducer
from converters.verification.result import Mismatch, NodeResult, Verification
from custom_op.errors import InputError, OnnxPluginError, RunError

Arrays = Mapping[str, Any]

_TRIALS = 4
# Below these, every session stays open from one trial to the next. Above, only one is open at a time.
_KEPT_BYTES, _KEPT_NODES = 1 << 27, 1000


def verify(
    original: Location | ModelProto | Model,
    converted: Location | ModelProto | Result,
    *,
    inputs: Location | Arrays | Sequence[Location | Arrays] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    plugins: Plugins = (),
    op_headers: Iterable[Location] = (),
    custom_op_libraries: Iterable[Location] = (),
    reproducer: Location | None = None,
    conversion: Result | None = None,
    progress: Progress | None = None,
    _runtime: Runtime | None = None,
) -> Verification:
    """Check that `converted` computes what `original` does, node by node and end to end.

    `inputs` is a dict of arrays, an .npz file, a folder of .npy files or a test_data_set folder, or a list of those
    for several trials. Without it inputs are generated, at the sizes that `shapes` gives by input name.
    `reproducer` is a path without a suffix, at which the first wrong node is saved with its inputs.
    `conversion` is the result that `converted` was saved from; it supplies the plugins and their names.
    `_runtime` lets this project's many small checks share one child process.
    """
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number of zero or more, not {value}")
    with ExitStack() as stack:
        # First, so that onnxruntime's process starts while the models are read.
        runtime = _runtime or stack.enter_context(Runtime(isolated=True, libraries=as_list(custom_op_libraries)))
        _check_libraries(runtime)
        old = original if isinstance(original, Model) else read_model(original)
        conversion = converted if isinstance(converted, Result) else conversion
        outcome = conversion and outcome_of(conversion)
        new = current_model(converted) if isinstance(converted, Result) else read_model(converted)
        plugins, op_headers = as_list(plugins), as_list(op_headers)
        catalog = outcome.catalog if outcome and not (plugins or op_headers) else Catalog(plugins, op_headers)
        given, notes = given_trials(inputs, shapes or {}, old)
        if fault := interface_fault(old, new):
            return Verification("failed", first_mismatch=Mismatch(fault))
        fed = {name for trial in given for name in trial.feeds}
        changes = Changes(old, new, outcome.nodes if outcome else (), fed)
        if (opset := max(opset_versions(each.proto)[""] for each in (old, new))) > NEWEST_RUNNABLE:
            return _unverified(changes, f"onnxruntime runs opsets up to {NEWEST_RUNNABLE}, and this model has {opset}")
        weights = sum(byte_size(tensor) or 0 for tensor in walk_tensors(old.proto))
        keep = weights <= _KEPT_BYTES and len(changes.all) <= _KEPT_NODES
        old_kernels, new_kernels = (custom_kernels(scope.model, catalog) for scope in (changes.before, changes.after))
        bench = Bench(runtime, catalog, old_kernels, new_kernels, rtol, atol, keep)
        runner = Original(changes, bench)
        stack.callback(runner.close)
        report = progress or (lambda label, done, total: None)
        generator = Generator(changes.before, catalog, shapes or {}, runner.peek)
        try:
            trials = _run_trials(runner, given or generator.trials(), len(given), report)
        except CannotGenerate as error:
            return _unverified(changes, f"{error}; give inputs with --inputs, or smaller sizes with --shape")
        if _needs_harder_trial(runner, catalog) and (harder := generator.harder_trial()):
            runner.run(harder, lambda index: None)
            trials += _accepted([harder])
        report("Verifying the whole model", 0, 1)
        whole = WholeCheck(new, changes, runner, bench)
        whole.check(trials)
        report("Verifying the whole model", 1, 1)
        verification = conclude(runner, whole, trials)
        verification.notes[:0] = notes + generator.notes
        if verification.status != "passed" and conversion and outcome and outcome.halfway:
            # A wrong standard form shows against its op's kernel, even where the source op has no oracle.
            halfway, forms = outcome.halfway
            second = Result(conversion.report, Outcome(new, catalog, forms))
            options: dict[str, Any] = {"inputs": inputs, "shapes": shapes, "rtol": rtol, "atol": atol}
            further = verify(halfway, second, reproducer=reproducer, progress=progress, _runtime=runtime, **options)
            if further.status == "failed":
                return further
        if reproducer is not None:
            _reproduce(verification, runner, reproducer)
        return verification


def _check_libraries(runtime: Runtime) -> None:
    """A library that does not load would otherwise look like a missing kernel, at every node."""
    if runtime.libraries:
        empty = parser.parse_model(
            '<ir_version: 8, opset_import: ["": 13]> empty (float x) => (float y) { y = Neg(x) }'
        )
        try:
            runtime.open(empty, Weights()).close()
        except RunError as error:
            raise InputError(f"cannot use the custom op library {', '.join(runtime.libraries)}: {error}") from error


def _run_trials(runner: Original, source: Iterable[Trial], given: int, report: Progress) -> list[Trial]:
    """The trials that count. Generated ones go on, past the usual number, while some node has shown nothing."""
    tried: list[Trial] = []
    count = len(runner.checks) + 1
    for trial in source:
        done = len(_accepted(tried))
        total = given or max(_TRIALS, done + 1)
        runner.run(trial, partial(_report_node, report, done * count, total * count))
        tried.append(trial)
        if not given and len(_accepted(tried)) >= _TRIALS and not _wants_more(runner, len(tried)):
            break
    report("Verifying nodes", 1, 1)
    return tried if given else _accepted(tried) or tried


def _report_node(report: Progress, start: int, total: int, index: int) -> None:
    report("Verifying nodes", start + index, total)


def _accepted(trials: Sequence[Trial]) -> list[Trial]:
    """Those in which each node was run by its best oracle."""
    return [
        trial
        for trial in trials
        if not trial.refused and all(name == (check.strongest or "") for check, name in trial.oracles.items())
    ]


def _wants_more(runner: Original, trials: int) -> bool:
    checks = [check for check in runner.checks if check.change.compared]
    if any(check.fault for check in checks):
        return False
    unreached = any(check.evidence is None and check.obstacle is None for check in checks)
    return unreached or bool(runner.trivial(trials))


def _needs_harder_trial(runner: Original, catalog: Catalog) -> bool:
    """Only a user's plugin that is right so far does: the packs have their own tests at such inputs."""
    claims = (catalog.plugin(check.change.origin_type) for check in runner.checks if check.evidence)
    return not any(check.fault for check in runner.checks) and any(claim and not claim.builtin for claim in claims)


def _unverified(changes: Changes, reason: str) -> Verification:
    nodes = [
        NodeResult(change.name, change.origin_type, change.plugin, "unchecked", reason=reason)
        for change in changes.all
        if change.compared
    ]
    return Verification("unverified", reasons=[reason], nodes=nodes)


def _reproduce(verification: Verification, runner: Original, stem: Location) -> None:
    for check in runner.checks:
        evidence = check.evidence
        if evidence and (mismatch := evidence.mismatch) and mismatch is verification.first_mismatch:
            try:
                model, inputs = save_reproducer(stem, check, evidence)
                mismatch.reproducer, mismatch.reproducer_inputs = str(model), str(inputs)
            except (OnnxPluginError, OSError) as error:
                verification.notes.append(f"the wrong node could not be saved: {error}")
