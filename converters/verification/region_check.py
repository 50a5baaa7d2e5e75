"""Feeds each replacement the original's own values, so that drift upstream neither hides nor fakes a fault."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from onnx import NodeProto

from converters.model import Node, read_nodes
from converters.runtime.backend import NoKernel, OutOfMemory, PastLimit
from converters.runtime.kernels import MissingKernel
from converters.runtime.partition import plain
from converters.verification.observations import Oracle, Reason, RegionError, RegionRun, Trial, Values, Why
from converters.verification.oracles import NoOracle, Runner
from converters.verification.original import WINDOW_WEIGHTS
from converters.verification.region_error import Comparison
from converters.verification.regions import Kind, Region, is_random
from converters.verification.tolerances import Difference, Limits, arrays_in
from custom_op.errors import OnnxPluginError, RunError

# A region in a loop is compared in its first iterations, and then ever more rarely.
_EVERY_CALL_UP_TO = 64
_BATCH_REGIONS, _BATCH_VALUES = 100, 1 << 26
_COSTLY_WEIGHTS = 1 << 16


class _Call(NamedTuple):
    region: Region
    trial: Trial
    oracle: Oracle
    values: Values


class RegionChecker:
    """Observes the original. Calls wait until there are enough for many replacements to share one session."""

    def __init__(self, runner: Runner, limits: Limits) -> None:
        self.runs: list[RegionRun] = []
        self._runner, self._limits = runner, limits
        self._calls = Counter[tuple[Region, Trial]]()
        self._compared: set[tuple[Region, Oracle]] = set()
        self._waiting: list[_Call] = []
        self._side_by_side = lru_cache(maxsize=16)(_side_by_side)
        self._unpacks_weights = cache(_unpacks_weights)

    def saw(self, region: Region, trial: Trial, oracle: Oracle, values: Values) -> None:
        calls = self._calls[region, trial] = self._calls[region, trial] + 1
        is_due = calls <= _EVERY_CALL_UP_TO or calls.bit_count() == 1
        if region.compared and is_due and (region.varies or (region, oracle) not in self._compared):
            self._compared.add((region, oracle))
            self._waiting.append(_Call(region, trial, oracle, values))
        elif calls == 1:
            self.runs.append(RegionRun(region, trial, oracle))

    def missed(self, region: Region, trial: Trial, values: Values, why: NoOracle, failure: Exception | None) -> None:
        self._calls[region, trial] += 1
        if failure is not None and trial.recorded and not lacks_kernel(failure):
            # The record shows that the original runs on these inputs.
            self.runs.append(RegionRun(region, trial, Oracle.RECORDED, _broken(failure), values=values))
        elif failure is not None or self._calls[region, trial] == 1:
            text = f"{why}; its replacement did not run either: {failure}" if failure else str(why)
            self.runs.append(RegionRun(region, trial, None, obstacle=Reason(Why.NO_ORACLE, (text,))))

    def pause(self, is_last: bool) -> None:
        regions = {call.region for call in self._waiting}
        weights = sum(each.after.weight_bytes(node) for each in regions for node in each.replacement)
        values = sum(array.nbytes for call in self._waiting for array in arrays_in(map(plain, call.values.values())))
        if not is_last and len(regions) < _BATCH_REGIONS and weights < WINDOW_WEIGHTS and values < _BATCH_VALUES:
            return
        batches, waiting, self._waiting = defaultdict[object, list[_Call]](list), self._waiting, []
        for call in waiting:
            graph, nodes = call.region.after, call.region.replacement
            is_plain = nodes and all(graph.is_standard(node) and not graph.bodies(node) for node in nodes)
            trial = None if self._unpacks_weights(call.region) else call.trial
            batches[(trial, graph) if is_plain else id(call)].append(call)
        for calls in batches.values():
            # The calls of one region follow each other, so that what it makes of its weights is short-lived.
            places = {call.region: place for place, call in enumerate(calls)}
            calls.sort(key=lambda call: places[call.region])
            for call, actual in zip(calls, self._run_together(calls), strict=True):
                self.runs.append(self._check(call, actual))

    def _run_together(self, calls: Sequence[_Call]) -> Sequence[Values | None]:
        """None for a replacement that has to be run by itself, which is how the one at fault is found."""
        if len(calls) == 1:
            return [None]
        nodes, outputs = self._side_by_side(tuple(call.region for call in calls))
        values = {_tag(at, name): call.values[name] for at, call in enumerate(calls) for name in call.region.reads}
        try:
            results = self._runner.run(calls[0].region.after, nodes, outputs, values, kernels=False)
        except (RunError, OutOfMemory):
            return [None] * len(calls)
        return [{name: results[_tag(at, name)] for name in call.region.compared} for at, call in enumerate(calls)]

    def _check(self, call: _Call, actual: Values | None) -> RegionRun:
        region, trial, oracle, values = call
        last = region.nodes[-1]
        try:
            if actual is None:
                inputs = {name: values[name] for name in region.reads}
                actual = self._runner.run(region.after, region.replacement, region.compared, inputs)
        except PastLimit:
            raise
        except OnnxPluginError as failure:
            # A plugin that takes a node which onnxruntime ran, and gives standard ops that it cannot, broke the model.
            is_new = oracle is Oracle.ONNXRUNTIME and region.kind is Kind.CONVERTED
            is_new &= not isinstance(failure, MissingKernel | NoOracle)
            if lacks_kernel(failure) and not is_new:
                return RegionRun(region, trial, oracle, obstacle=Reason(Why.REPLACEMENT_CANNOT_RUN, (str(failure),)))
            error = _broken(failure)
        else:
            error = Comparison(self._runner, self._limits, region, oracle, values, actual).measure()
        return RegionRun(
            region,
            trial,
            oracle,
            error,
            other_name=None if region.before.is_standard(last) else self._runner.oracle(last).other_name,
            replaced_by_reference=self._runner.used_reference(region.replacement),
            shapes=tuple([getattr(values[name], "shape", None) for name in region.reads]),
            values=values if any(each.problem for each in error.differences.values()) else None,
        )


def lacks_kernel(error: BaseException) -> bool:
    """Whether a valid node merely has nothing here to run it."""
    return isinstance(error, NoKernel) or (isinstance(error, NoOracle) and not error.refused)


def _broken(failure: Exception) -> RegionError:
    return RegionError({None: Difference(f"its replacement fails to run: {failure}")})


def _on_weights_alone(region: Region) -> dict[str, Node]:
    """The values that a replacement computes from constants, and so alike in every call, with their nodes."""
    graph, made = region.after, dict[str, Node]()
    for node in region.replacement:
        is_fixed = all(name in made or graph.constant(name) for name in graph.reads(node))
        if is_fixed and set(node.outputs).isdisjoint(region.compared) and not is_random(graph, [node]):
            made.update(dict.fromkeys(filter(None, node.outputs), node))
    return made


def _unpacks_weights(region: Region) -> bool:
    """That takes far longer than the product after it, so all trials share one run, which does it once."""
    return sum(map(region.after.weight_bytes, set(_on_weights_alone(region).values()))) >= _COSTLY_WEIGHTS


def _side_by_side(regions: tuple[Region, ...]) -> tuple[tuple[Node, ...], tuple[str, ...]]:
    """Copies of the replacements, and all their outputs. Copies of one share what weights alone decide."""
    protos, firsts = [], dict[Region, int]()
    for at, region in enumerate(regions):
        first, shared = firsts.setdefault(region, at), _on_weights_alone(region)
        for node in region.replacement:
            if at == first or shared.keys().isdisjoint(node.outputs):
                inputs, outputs = (
                    [
                        name if not name or region.after.constant(name) else _tag(first if name in shared else at, name)
                        for name in names
                    ]
                    for names in (node.inputs, node.outputs)
                )
                proto = NodeProto(domain=node.domain, op_type=node.op_type, input=inputs, output=outputs)
                proto.attribute.extend(node.attributes)
                protos.append(proto)
    results = [_tag(at, name) for at, region in enumerate(regions) for name in region.compared]
    return tuple(read_nodes(protos)), tuple(results)


def _tag(number: int, name: str) -> str:
    return f"{number}\x1f{name}"
