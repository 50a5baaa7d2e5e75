"""Runs trials through the original, and shows an observer the values around each region.

All trials go through one window of nodes before the next is loaded. So each session is opened once, few are open at a
time, and neither time nor memory depends on how the model's size compares with some threshold.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from converters.model import Node, OpKey
from converters.runtime.backend import LoadError, OutOfMemory, PastLimit, RuntimeCrash
from converters.runtime.control_flow import DRIVERS, branch_for
from converters.runtime.partition import plain
from converters.runtime.plan import bind_inputs
from converters.verification.noise import Shake
from converters.verification.observations import Oracle, Trial, TrialRun, Values
from converters.verification.oracles import NoOracle, Runner
from converters.verification.regions import Region, Schedule
from custom_op.errors import OnnxPluginError, RunError

_WINDOW_NODES = 500
WINDOW_WEIGHTS = 1 << 25
"""A window ends once its weights take this many bytes."""
_WEIGHTS_PER_NODE = 1 << 16  # these take about as long as a node does


class Observer(Protocol):
    def saw(self, region: Region, trial: Trial, oracle: Oracle, values: Values) -> Values | None:
        """`values` has what the region read and computed. What comes back takes the place of its outputs."""

    def missed(self, region: Region, trial: Trial, values: Values, why: NoOracle, failure: Exception | None) -> None:
        """No oracle ran it. With a `failure` its replacement did not run either."""

    def pause(self, is_last: bool) -> None:
        """A trial is through a window, or all are through a graph."""


@dataclass(eq=False)
class _Progress:
    """How one trial fares."""

    trial: Trial
    shake: Shake | None = None
    oracles: dict[Node, Oracle | None] = field(default_factory=dict)
    refused: bool = False
    failure: str | None = None
    is_over: bool = False


@dataclass(eq=False)
class _Frame:
    """One trial's values in one graph. A value is missing if nothing ran a node on the way to it."""

    progress: _Progress
    values: MutableMapping[str, Any]


class _Stuck(Exception):
    """A loop cannot go on."""


class Original:
    def __init__(self, runner: Runner, report: Callable[[int, int], None]) -> None:
        self._runner, self._report = runner, report
        self._native: set[OpKey] = set()
        """The vendor ops that onnxruntime has been seen to run, and which may therefore share a window."""
        self._too_wide: set[tuple[Node, ...]] = set()
        self._lifetimes: dict[int, _Lifetimes] = {}
        self._first_values: Values = {}
        self._observer: Observer | None = None
        self._isolates = False
        self._loops = 0

    def run(
        self, trials: Sequence[Trial], observer: Observer | None, shakes: Sequence[Shake | None] | None = None
    ) -> list[TrialRun]:
        """With `shakes`, one per trial, each region runs by itself on inputs that they have moved."""
        schedule = self._runner.regions.schedule
        self._observer, self._isolates = observer, shakes is not None
        frames = [
            _Frame(_Progress(*pair), dict(pair[0].feeds))
            for pair in zip(trials, shakes or [None] * len(trials), strict=True)
        ]
        self._run_graph(schedule, frames)
        runs = []
        for frame in frames:
            progress, outputs = frame.progress, self._outputs(schedule, frame)
            is_sound = outputs is not None and all(progress.oracles.values())
            named = dict(zip(schedule.graph.outputs, map(plain, outputs or ()), strict=False))
            runs.append(TrialRun(progress.trial, named if is_sound else None, progress.refused, progress.failure))
        return runs

    def peek(self, names: Sequence[str], feeds: Values) -> Values:
        """Some values of the main graph, without any check; empty if they cannot be had."""
        whole, frame = self._runner.regions.schedule, _Frame(_Progress(Trial(feeds, "")), dict(feeds))
        needed = set(whole.graph.cone(filter(None, map(whole.graph.producer, names))))
        part = Schedule(
            whole.graph, [node for node in whole.nodes if node in needed], whole.fixed, whole.regions, whole.bodies
        )
        self._observer, self._isolates = None, False
        self._run_graph(part, [frame], _Lifetimes(part, names))
        return {name: plain(frame.values[name]) for name in names if name in frame.values}

    def _run_graph(self, schedule: Schedule, frames: list[_Frame], lifetimes: "_Lifetimes | None" = None) -> None:
        if lifetimes is None:
            if id(schedule) not in self._lifetimes:
                self._lifetimes[id(schedule)] = _Lifetimes(schedule, schedule.graph.outputs)
            lifetimes = self._lifetimes[id(schedule)]
        is_shown, done = self._observer is not None and schedule.graph.parent is None, 0
        total = _work(schedule, schedule.nodes) if is_shown else 0
        for window in self._windows(schedule):
            work = _work(schedule, window) if is_shown else 0
            if window[0] in schedule.bodies:
                self._drive(schedule, window[0], [each for each in frames if _can_run(schedule, window[0], each)])
            for number, frame in enumerate(frames):
                if not frame.progress.is_over and window[0] not in schedule.bodies:
                    self._guarded(frame, partial(self._run_window, schedule, lifetimes, window, frame))
                for node in window:
                    for name in lifetimes.ending_at.get(node, ()):
                        frame.values.pop(name, None)
                if is_shown:  # the other half is the observer's
                    self._report(done + work * (number + 1) // (2 * len(frames)), total)
            self._first_values.clear()
            self._pause(is_last=False)
            if is_shown:
                self._report(done := done + work, total)
        self._pause(is_last=True)

    def _pause(self, is_last: bool) -> None:
        """A loop keeps its sessions for the next iteration."""
        if not self._loops:
            self._runner.release()
        if self._observer:
            self._observer.pause(is_last)
        if not self._loops:
            self._runner.release()

    def _guarded(self, frame: _Frame, step: Callable[[], None]) -> None:
        try:
            step()
        except _Stuck:
            pass
        except RunError as error:
            frame.progress.failure, frame.progress.is_over = str(error), True
            frame.progress.refused |= not isinstance(error, LoadError | RuntimeCrash)

    def _windows(self, schedule: Schedule) -> Iterator[tuple[Node, ...]]:
        graph, window, size = schedule.graph, list[Node](), 0
        for node in schedule.nodes:
            is_apart = node in schedule.bodies or (self._isolates and node in schedule.regions)
            if is_apart or not (node.op in self._native or graph.is_standard(node)):
                yield from filter(None, (tuple(window), (node,)))
                window, size = [], 0
                continue
            window.append(node)
            size += graph.weight_bytes(node)
            if node not in schedule.fixed and (len(window) >= _WINDOW_NODES or size >= WINDOW_WEIGHTS):
                yield tuple(window)
                window, size = [], 0
        yield from filter(None, [tuple(window)])

    def _run_window(self, schedule: Schedule, lifetimes: "_Lifetimes", window: tuple[Node, ...], frame: _Frame) -> None:
        graph, values, shake = schedule.graph, frame.values, frame.progress.shake
        if frame.progress.failure is not None and not (window := _runnable(schedule, window, frame)):
            return
        if len(window) == 1 and shake and window[0] in schedule.regions:
            values = shake({name: values[name] for name in graph.reads(window[0]) if name in values})
        if len(window) == 1 and not graph.is_standard(window[0]):
            self._run_vendor_node(schedule.regions[window[0]], values, frame)
            return
        if window not in self._too_wide:
            try:
                wanted = lifetimes.wanted(window, for_regions=self._observer is not None)
                results = self._runner.run(graph, window, wanted, values, kernels=False, trusts_shapes=True)
            except (RunError, OutOfMemory) as error:
                is_standard = all(map(graph.is_standard, window))
                if len(window) == 1 or (is_standard and not isinstance(error, OutOfMemory)):
                    raise
                if isinstance(error, LoadError | RuntimeCrash | OutOfMemory):
                    self._too_wide.add(window)
            else:
                frame.values.update(results)
                for node in filter(schedule.fixed.__contains__, window):
                    frame.values.update(
                        {name: self._one_copy(name, results[name]) for name in node.outputs if name in results}
                    )
                for region in filter(None, map(schedule.regions.get, window)):
                    self._show(region, frame)
                return
        # A vendor node may have another oracle, and fewer nodes hand back fewer values.
        for half in (window[: len(window) // 2], window[len(window) // 2 :]):
            self._run_window(schedule, lifetimes, half, frame)

    def _one_copy(self, name: str, value: Any) -> Any:
        """What weights alone decide, such as a reshaped table, is large, and the trials can share it."""
        first: Any = self._first_values.setdefault(name, value)
        is_large = isinstance(first, np.ndarray) and first.nbytes >= _WEIGHTS_PER_NODE
        return first if is_large and first is not value and np.array_equal(first, value) else value

    def _run_vendor_node(self, region: Region, values: MutableMapping[str, Any], frame: _Frame) -> None:
        node, progress = region.nodes[-1], frame.progress
        oracle = self._runner.oracle(node)
        try:
            frame.values.update(oracle.run(values, progress.trial.recorded))
        except NoOracle as why:
            progress.oracles[node] = None
            progress.refused |= why.refused
            self._carry_on(region, frame, why)
            return
        progress.oracles[node] = oracle.latest
        if oracle.latest is Oracle.ONNXRUNTIME and oracle.other_name is None:
            self._native.add(node.op)
        self._show(region, frame)

    def _carry_on(self, region: Region, frame: _Frame, why: NoOracle) -> None:
        """With the replacement's values, later nodes can still be checked."""
        progress, failure = frame.progress, None
        try:
            if region.compared == region.outputs:
                frame.values.update(self._runner.run(region.after, region.replacement, region.compared, frame.values))
        except PastLimit:
            raise
        except OnnxPluginError as error:
            failure = error
            progress.refused |= not isinstance(error, LoadError)
        if failure or region.compared != region.outputs:
            progress.failure = f"node {region.name!r} did not run: {why}"
        if self._observer:
            values = {name: frame.values[name] for name in region.reads if name in frame.values}
            self._observer.missed(region, progress.trial, values, why, failure)

    def _show(self, region: Region, frame: _Frame) -> None:
        names, progress = (*region.reads, *region.outputs), frame.progress
        oracles = [progress.oracles.get(node, Oracle.ONNXRUNTIME) for node in region.nodes]
        if self._observer and None not in oracles and all(name in frame.values for name in names):
            weakest = next(each for each in reversed(Oracle) if each in oracles)
            values = {name: frame.values[name] for name in names}
            frame.values.update(self._observer.saw(region, progress.trial, weakest, values) or {})

    def _drive(self, schedule: Schedule, node: Node, frames: list[_Frame]) -> None:
        """Run control flow from Python, since its bodies hold regions."""
        bodies, graph = schedule.bodies[node], schedule.graph
        branches: dict[str, dict[_Frame, _Frame]] = {name: {} for name in bodies}

        def start(frame: _Frame) -> None:
            inputs = [frame.values[name] if name in frame.values else graph.array(name) for name in node.inputs]
            if node.op_type == "If":  # the trials that take one branch go through it together
                branches[branch_for(inputs[0])][frame] = _Frame(frame.progress, ChainMap({}, frame.values))
                return
            calls = {name: partial(self._iterate, body, frame) for name, body in bodies.items()}
            with self._runner.runtime.timed():
                frame.values.update(zip(node.outputs, DRIVERS[node.op_type](node.proto, inputs, calls), strict=False))

        self._loops += 1
        try:
            for frame in frames:
                self._guarded(frame, partial(start, frame))
        finally:
            self._loops -= 1
        for name, taken in branches.items():
            if taken:
                self._run_graph(bodies[name], list(taken.values()))
            for frame, inner in taken.items():
                frame.values.update(zip(node.outputs, self._outputs(bodies[name], inner) or (), strict=False))
        for frame in frames:
            frame.values.pop("", None)

    def _iterate(self, body: Schedule, outer: _Frame, inputs: Sequence[Any]) -> list[Any]:
        self._runner.runtime.seconds_left()
        frame = _Frame(outer.progress, ChainMap(bind_inputs(body.graph, inputs), outer.values))
        self._run_graph(body, [frame])
        if (outputs := self._outputs(body, frame)) is None:
            raise _Stuck
        return outputs

    def _outputs(self, schedule: Schedule, frame: _Frame) -> list[Any] | None:
        graph = schedule.graph
        if frame.progress.is_over or not all(name in frame.values or graph.constant(name) for name in graph.outputs):
            return None
        return [frame.values[name] if name in frame.values else graph.array(name) for name in graph.outputs]


def _work(schedule: Schedule, nodes: Sequence[Node]) -> int:
    return len(nodes) + sum(schedule.graph.weight_bytes(node) // _WEIGHTS_PER_NODE for node in nodes)


def _can_run(schedule: Schedule, node: Node, frame: _Frame) -> bool:
    return not frame.progress.is_over and bool(_runnable(schedule, (node,), frame))


def _runnable(schedule: Schedule, window: Sequence[Node], frame: _Frame) -> tuple[Node, ...]:
    graph, made, nodes = schedule.graph, set[str](), []
    for node in window:
        if all(name in made or name in frame.values or graph.constant(name) for name in graph.reads(node)):
            made.update(node.outputs)
            nodes.append(node)
    return tuple(nodes)


class _Lifetimes:
    """Until which node each value of a graph is needed. The `kept` ones outlive it."""

    def __init__(self, schedule: Schedule, kept: Sequence[str]) -> None:
        self.places = {node: place for place, node in enumerate(schedule.nodes)}
        self._around_regions = {name for each in schedule.regions.values() for name in (*each.reads, *each.outputs)}
        last = {name: node for node in schedule.nodes for name in (*node.outputs, *_needs(schedule, node))}
        self._last_place: dict[str, float] = {name: self.places[node] for name, node in last.items()}
        self._last_place.update(dict.fromkeys(kept, math.inf))
        self.ending_at: dict[Node, list[str]] = {}
        for name, node in last.items():
            if self._last_place[name] < math.inf and schedule.graph.home(name) is schedule.graph:
                self.ending_at.setdefault(node, []).append(name)

    def wanted(self, window: Sequence[Node], for_regions: bool) -> tuple[str, ...]:
        end, shown = self.places[window[-1]], self._around_regions if for_regions else ()
        made = (name for node in window for name in node.outputs if name)
        return tuple(name for name in made if self._last_place[name] > end or name in shown)


def _needs(schedule: Schedule, node: Node) -> Iterator[str]:
    yield from schedule.graph.reads(node)
    if (region := schedule.regions.get(node)) is not None:
        yield from (*region.reads, *region.outputs)
    for body in schedule.bodies.get(node, {}).values():
        yield from (name for inner in body.nodes for name in _needs(body, inner))
