"""`verify`: trials through the original with each region checked on the way, then the converted model whole."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from onnx import ModelProto, parser

from converters.catalog import Catalog, Location, Plugins, as_list
from converters.conversion.interface import with_int64_ports
from converters.conversion.result import Result, current_model, outcome_of
from converters.graph import Patch
from converters.model import Model, Progress, Weights, byte_size, read_model, walk_nodes, walk_tensors
from converters.runtime.backend import OutOfMemory, Timeout, UnknownOpset
from converters.runtime.runnable import Runtime
from converters.runtime.saturation import may_saturate
from converters.verification.blame import narrow_blame
from converters.verification.consumer import check_consumer
from converters.verification.end_to_end import EndToEnd, interface_fault
from converters.verification.full_precision import at_full_precision
from converters.verification.inputs import CannotGenerate, Generator, given_trials
from converters.verification.observations import ConsumerRun, Observations, Reason, Trial, Why
from converters.verification.oracles import Runner
from converters.verification.original import Original
from converters.verification.region_check import RegionChecker
from converters.verification.regions import Regions
from converters.verification.reproducer import save_reproducer
from converters.verification.result import Mismatch, Verification
from converters.verification.tolerances import Limits
from converters.verification.verdict import Verdict, accepted_trials, judge, judge_regions, trivial_regions
from converters.verification.wording import add_consumer, to_verification
from custom_op.errors import InputError, OnnxPluginError, RunError

Arrays = Mapping[str, Any]

# docs/verification.md states these.
_TIMEOUT = 600.0
_MOST_BYTES, _BYTES_PER_WEIGHT = 1 << 29, 8  # a packed weight takes eight times its size as floats


def verify(
    original: Location | ModelProto,
    converted: Location | ModelProto | Result,
    *,
    inputs: Location | Arrays | Sequence[Location | Arrays] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_error: float | None = None,
    timeout: float | None = None,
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
    for name, value in (("rtol", rtol), ("atol", atol), ("max_error", max_error), ("timeout", timeout)):
        if value is not None and not (0 <= value < math.inf and (value or name != "timeout")):
            least = "above zero" if name == "timeout" else "of zero or more"
            raise InputError(f"{name} must be a finite number {least}, not {value}")
    with ExitStack() as stack:
        # First, so that onnxruntime's process starts while the models are read.
        runtime = _runtime or stack.enter_context(Runtime(isolated=True, libraries=as_list(custom_op_libraries)))
        _check_libraries(runtime)
        old = read_model(original)
        conversion = converted if isinstance(converted, Result) else conversion
        outcome = conversion and outcome_of(conversion)
        new = current_model(converted) if isinstance(converted, Result) else read_model(converted)
        plugins, op_headers = as_list(plugins), as_list(op_headers)
        catalog = outcome.catalog if outcome and not (plugins or op_headers) else Catalog(plugins, op_headers)
        shapes = {**(outcome.shapes if outcome else {}), **(shapes or {})}
        given, notes = given_trials(inputs, shapes, old)
        written, new = new, with_int64_ports(new, old) if outcome and outcome.target.lacks_int64 else new
        if fault := interface_fault(old, new):
            return Verification("failed", first_mismatch=Mismatch(fault))
        runtime.timeout = min(timeout or _TIMEOUT, 1e9)  # the system's clock takes no more
        limits, report = Limits(rtol, atol, max_error), progress or (lambda label, done, total: None)
        check = partial(judge_models, new, runtime, catalog, given, shapes, limits, report, notes)
        verdict = check(old, outcome.patches if outcome else ())
        # A wrong standard form shows against its op's kernel, even where the source op has no oracle.
        is_open = verdict.fault or verdict.doubts or any(each.doubt for each in verdict.regions)
        if is_open and outcome and outcome.halfway and (further := check(*outcome.halfway)).fault:
            verdict = further
        verification = to_verification(verdict)
        consumer = outcome.target.runtime if outcome else None
        if consumer and verdict.fault:
            add_consumer(verification, ConsumerRun(consumer, obstacle="the model differs on onnxruntime already"))
        elif consumer:
            report(f"Running on {consumer}", 0, 1)
            add_consumer(verification, check_consumer(consumer, written, verdict.trials, runtime, catalog, limits))
            report(f"Running on {consumer}", 1, 1)
    verification.notes[:0] = dict.fromkeys(notes)
    if reproducer is not None and verdict.fault and verdict.fault.run and verification.first_mismatch:
        try:
            paths = save_reproducer(reproducer, verdict.fault.run, verdict.regions)
            verification.first_mismatch.reproducer, verification.first_mismatch.reproducer_inputs = map(str, paths)
        except (OnnxPluginError, OSError) as error:
            verification.notes.append(f"the wrong node could not be saved: {error}")
    return verification


def judge_models(
    new: Model,
    runtime: Runtime,
    catalog: Catalog,
    given: Sequence[Trial],
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
    report: Progress,
    notes: list[str],
    old: Model,
    patches: Sequence[Patch],
) -> Verdict:
    """Adds to `notes` what it has to say about the inputs and the oracle."""
    old, new = at_full_precision(old, new, catalog, notes)
    regions = Regions(old, new, patches, {name for trial in given for name in trial.feeds})
    weights = sum(byte_size(tensor) or 0 for tensor in walk_tensors(old.proto))
    runtime.most_bytes = _MOST_BYTES + _BYTES_PER_WEIGHT * weights
    # Where floats stand in for an integer product, a saturating kernel would make the original look different.
    saturates = partial(may_saturate, backend=runtime.backend)
    is_gone = saturates(walk_nodes(old.proto.graph)) and not saturates(walk_nodes(new.proto.graph))
    runtime.is_exact = is_gone or any(saturates(patch.removed) and not saturates(patch.added) for patch in patches)
    runner = Runner(regions, runtime, catalog)
    original, checker = Original(runner, partial(report, "Verifying nodes")), RegionChecker(runner, limits)
    generator, seen = Generator(regions.before, catalog, shapes, original.peek, notes), Observations(regions, limits)
    whole, stopped = None, None
    try:
        trials = given or generator.first_trials()
        while trials:
            seen = replace(seen, trials=(*seen.trials, *original.run(trials, checker)))
            seen = replace(seen, runs=tuple(checker.runs))
            trials = [] if given else _next_trials(seen, generator, catalog)
        (whole := EndToEnd((old, new), runner, original, seen)).check(partial(report, "Verifying the whole model"))
    except CannotGenerate as error:
        stopped = Reason(Why.CANNOT_GENERATE, (str(error),))
    except UnknownOpset as error:
        stopped = Reason(Why.UNKNOWN_OPSET, (str(error),))
    except Timeout:
        stopped = Reason(Why.TIMEOUT, (runtime.timeout,))
    except (OutOfMemory, MemoryError):
        stopped = Reason(Why.OUT_OF_MEMORY, (runtime.most_bytes >> 20,))
    finally:
        runner.release()
    if whole is not None:
        seen = replace(seen, outputs=tuple(whole.outputs), failures=tuple(whole.failures))
    return narrow_blame(judge(replace(seen, runs=tuple(checker.runs), stopped=stopped)), runner, limits)


def _next_trials(seen: Observations, generator: Generator, catalog: Catalog) -> list[Trial]:
    """Generated trials go on, past the usual number, while some region has shown nothing."""
    verdicts = judge_regions(seen)
    compared = [each for each in verdicts.values() if each.region.compared]
    is_wrong = any(each.fault for each in compared)
    is_unreached = any(each.error is None and not any(run.obstacle for run in each.runs) for each in compared)
    wants_more = not is_wrong and (is_unreached or bool(trivial_regions(compared, len(seen.trials))))
    refused = {run.trial for run in seen.trials if run.refused}
    if trials := generator.next_trials(refused, len(accepted_trials(seen, verdicts)), wants_more):
        return trials
    # Only a user's plugin that is right so far gets a harder one: the packs have their own tests at such inputs.
    claims = map(catalog.plugin, {each.region.origin_type for each in compared if each.error is not None})
    is_mapped = any(each.region.mappings for each in compared)
    is_users = is_mapped or any(claim and not claim.builtin for claim in claims)
    return generator.harder_trials(refused, also_large=is_mapped) if is_users and not is_wrong else []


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
