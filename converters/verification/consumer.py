"""Runs the converted model on its target's own runtime, and finds the first node that this gets wrong.

The expected values are the converted model's own, on onnxruntime: the other checks have held those to the original.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from converters.catalog import Catalog
from converters.graph import GraphIndex
from converters.model import Model, Node, copy_of
from converters.model.nodes import QUANTIZERS
from converters.runtime.backend import OutOfMemory, Timeout
from converters.runtime.consumers.client import Consumer, NotInstalled, like
from converters.runtime.feeds import cast
from converters.runtime.partition import Context, Kernel, plain
from converters.runtime.plan import Plan
from converters.runtime.runnable import Runtime
from converters.verification.drift import jump_of
from converters.verification.noise import CANCELLATION, REPEATS, cancelling_terms, node_shakes
from converters.verification.observations import ConsumerFault, ConsumerRun, Trial, Values
from converters.verification.oracles import Runner
from converters.verification.region_check import lacks_kernel
from converters.verification.regions import Regions, is_random
from converters.verification.tolerances import PRECISIONS, Difference, Limits, arrays_in, coarsest, compare
from custom_op.errors import InputError, RunError
from onnx_plugin.semantics.facts import as_dtype, onnx_dtype

_SPREAD_MARGIN = 2
_GROWTHS = (50, 200)
_MOST_SHAKEN = 3000


def check_consumer(
    name: str, model: Model, trials: Sequence[Trial], runtime: Runtime, catalog: Catalog, limits: Limits
) -> ConsumerRun:
    try:
        consumer = Consumer(name)
    except (NotInstalled, RunError) as error:
        return ConsumerRun(name, obstacle=str(error))
    runtime.is_exact = True
    runner = Runner(Regions(model, model, (), ()), runtime, catalog)
    try:
        return _Check(consumer, runner, limits).run(trials)
    except Timeout:
        return ConsumerRun(name, consumer.version, obstacle=f"a run took longer than {runtime.timeout:g} s")
    finally:
        runtime.is_exact = False
        runner.release()
        consumer.close()


class _Check:
    def __init__(self, consumer: Consumer, runner: Runner, limits: Limits) -> None:
        self._consumer, self._runner, self._limits = consumer, runner, limits
        self._graph = graph = runner.regions.after
        self._nodes = tuple(graph.nodes)
        casts = (node.attribute("to").i for node in self._nodes if node.op_type == "Cast" and not node.domain)
        dtypes = [*map(as_dtype, filter(None, casts)), *(graph.facts(name).dtype for name in graph.inputs)]
        dtypes += [as_dtype(tensor.data_type) for tensor in graph.proto.initializer]
        self._precision = coarsest(filter(None, dtypes))
        self._rtol = self._precision.model
        self._random: set[str] = set()
        for node in self._nodes:
            if is_random(graph, [node]) or not self._random.isdisjoint(graph.reads(node)):
                self._random.update(node.outputs)

    def run(self, trials: Sequence[Trial]) -> ConsumerRun:
        found = ConsumerRun(self._consumer.name, self._consumer.version, obstacle="there were no inputs to run it on")
        self._consumer.use(self._graph.model)
        for trial in trials:
            feeds = self._feeds(trial)
            try:
                expected, obstacle = self._expected(self._nodes, self._graph.outputs, feeds), None
            except (RunError, InputError, OutOfMemory) as error:
                # Inputs that the model itself refuses say nothing. Otherwise the runtime at least has to take it.
                expected, obstacle = {}, f"nothing here can compute the expected values: {error}"
                if not lacks_kernel(error):
                    found = replace(found, obstacle=found.obstacle and obstacle)
                    continue
            output, difference = self._judge(self._nodes, feeds, expected)
            if difference.problem:
                node = self._first_at_fault(feeds, difference.relative, is_refused=output is None)
                size = None if output is None else difference.relative
                return replace(found, error=size, obstacle=None, fault=ConsumerFault(difference, trial, output, node))
            if self._random.issuperset(self._graph.outputs):
                obstacle = "all its outputs depend on random numbers, so no value was compared"
            if obstacle:
                return replace(found, obstacle=f"it takes the model, but {obstacle}")
            excuse = difference.excuse or found.excuse
            found = replace(found, error=max(found.error or 0, difference.relative), obstacle=None, excuse=excuse)
        return found

    def _feeds(self, trial: Trial) -> Values:
        """The target may have asked for narrower inputs than the original takes."""
        feeds = {name: trial.feeds[name] for name in self._graph.inputs if name in trial.feeds}
        dtypes = {name: self._graph.facts(name).dtype for name in feeds if isinstance(feeds[name], np.ndarray)}
        return feeds | {name: cast(name, feeds[name], dtype) for name, dtype in dtypes.items() if dtype is not None}

    def _expected(self, nodes: tuple[Node, ...], outputs: Sequence[str], feeds: Values) -> Values:
        try:
            results = self._runner.run(self._graph, nodes, tuple(outputs), feeds, trusts_shapes=True)
        finally:
            self._runner.release()
        return {name: plain(value) for name, value in results.items()}

    def _judge(self, nodes: tuple[Node, ...], feeds: Values, expected: Values) -> tuple[str | None, Difference]:
        """The worst output of the model in use; None if it did not run."""
        try:
            results = self._consumer.run(feeds, list(expected) or self._graph.outputs, self._runner.runtime.timeout)
        except RunError as error:
            return None, Difference(str(error))
        found = {
            name: self._compare(value, like(result, value))
            for (name, value), result in zip(expected.items(), results, strict=False)
            if name not in self._random
        }
        wrong = {name: each.error for name, each in found.items() if each.problem and each.error < np.inf}
        for name in self._explained(nodes, feeds, expected, wrong) if wrong and not self._limits.are_given else ():
            found[name] = replace(found[name], problem=None, excuse="rounding alone moves the outputs that far")
        for name, each in found.items():
            if self._limits.is_exceeded(each) and not each.problem:
                found[name] = replace(each, problem=f"its error is above --max-error {self._limits.max_error:g}")
        worst = max(found, key=lambda name: (found[name].problem is not None, found[name].relative), default="")
        return worst, found.get(worst, Difference())

    def _compare(self, expected: Any, actual: Any) -> Difference:
        own = coarsest(array.dtype for array in arrays_in([expected]))
        return compare(expected, actual, self._limits.allowance(own.model if own > self._precision else self._rtol))

    def _explained(
        self, nodes: tuple[Node, ...], feeds: Values, expected: Values, errors: dict[str, float]
    ) -> set[str]:
        """The outputs that move as far on onnxruntime, when each node's inputs move as another runtime's may."""
        graph, names = self._graph, list(errors)
        floor = PRECISIONS["float32"].node * CANCELLATION * cancelling_terms(arrays_in(feeds.values()))
        found = {name for name in names if errors[name] <= floor}

        def shaken(node: Node, inputs: list[Any]) -> list[Any]:
            given = dict(zip(node.inputs, inputs, strict=True))
            shake = ties if node.op_type in QUANTIZERS else rounded if jump_of(graph, node) else last_bit
            given |= shake({name: each for name, each in given.items() if graph.constant(name) is None})
            results = self._runner.run(graph, (node,), tuple(filter(None, node.outputs)), given)
            return [results.get(name) for name in node.outputs]

        def kernel_for(node: Node) -> Kernel | None:
            # In a long model only the roundings run by themselves, since each node that does costs a session.
            is_shaken = node in own and not graph.bodies(node) and (len(own) <= _MOST_SHAKEN or jump_of(graph, node))
            return partial(shaken, node) if is_shaken else self._runner.kernel_for(node)

        own = set(nodes)
        with closing(Plan(Context(graph, self._runner.runtime, kernel_for), nodes, names)) as plan:
            for seed in range(REPEATS):
                if len(found) == len(names):
                    break
                last_bit, rounded, ties = node_shakes(seed)
                with suppress(RunError, OutOfMemory):
                    for name, moved in zip(names, plan.run(feeds), strict=True):
                        if errors[name] <= _SPREAD_MARGIN * self._compare(expected[name], plain(moved)).error < np.inf:
                            found.add(name)
        self._runner.release()
        return found

    def _first_at_fault(self, feeds: Values, error: float, is_refused: bool) -> Node | None:
        """The fault starts where the error first stands out from rounding, long before it is this large."""
        first, tighter = (float(np.clip(error / each, 3 * self._precision.node, self._rtol)) for each in _GROWTHS)
        self._rtol = first
        bad = self._halve(len(self._nodes), feeds, is_refused)
        # A small error may drop below the bound for some nodes, and the halving may have landed behind those.
        self._rtol = tighter
        if tighter < first and not is_refused and bad > 1 and self._is_wrong(bad - 1, feeds, is_refused):
            bad = self._halve(bad - 1, feeds, is_refused)
        return self._nodes[bad - 1] if bad else None

    def _halve(self, bad: int, feeds: Values, is_refused: bool) -> int:
        """A count of nodes that the runtime gets wrong, while it gets one fewer right."""
        good = 0
        while bad - good > 1:
            middle = (good + bad) // 2
            # A cut shows values that the whole model hides, and a runtime may stumble over those. Another one serves.
            cuts = sorted(range(good + 1, bad), key=lambda count: abs(count - middle))[:8]
            verdicts = ((count, self._is_wrong(count, feeds, is_refused)) for count in cuts)
            count, is_wrong = next((each for each in verdicts if each[1] is not None), (middle, False))
            good, bad = (good, count) if is_wrong else (count, bad)
        return bad

    def _is_wrong(self, count: int, feeds: Values, is_refused: bool) -> bool | None:
        """Of the model's first nodes, with all that later ones read as outputs. None if this cut does not tell."""
        graph, nodes = self._graph, self._nodes[:count]
        later = {*graph.outputs, *(name for node in self._nodes[count:] for name in graph.reads(node))}
        try:
            values = self._expected(nodes, [name for node in nodes for name in node.outputs if name in later], feeds)
        except (RunError, InputError):
            return None
        if not (expected := {name: each for name, each in values.items() if isinstance(each, np.ndarray)}):
            return None
        part = _cut(graph, nodes, expected)
        self._consumer.use(part)
        fed = {value.name: feeds[value.name] for value in part.proto.graph.input if value.name in feeds}
        output, difference = self._judge(nodes, fed, expected)
        if is_refused:
            return output is None
        return None if output is None else difference.problem is not None


def _cut(graph: GraphIndex, nodes: Sequence[Node], outputs: Values) -> Model:
    proto, read = copy_of(graph.model.proto), {name for node in nodes for name in graph.reads(node)}
    made = {name for node in nodes for name in node.outputs} - outputs.keys()
    whole = graph.proto
    for field in ("node", "input", "output", "initializer", "value_info"):
        proto.graph.ClearField(field)
    proto.graph.node.extend(node.proto for node in nodes)
    proto.graph.input.extend(each for each in whole.input if each.name in read)
    proto.graph.initializer.extend(each for each in whole.initializer if each.name in read)
    proto.graph.value_info.extend(each for each in whole.value_info if each.name in made)
    for name, array in outputs.items():
        proto.graph.output.append(helper.make_tensor_value_info(name, onnx_dtype(array.dtype), [None] * array.ndim))
    return replace(graph.model, proto=proto, path=None)
