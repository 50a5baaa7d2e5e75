"""Runs a model in which some nodes are Python functions, and onnxruntime does the rest."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from converters.model import Model, copy_of, inline_functions, sort_nodes
from converters.runtime.backend import Runtime
from converters.runtime.plan import Graph, KernelFor, Plan, read_only
from converters.runtime.stretch import Context, Stretch, plain


class Executor:
    """`kernel_for` is asked about each node, in subgraphs and functions too; onnxruntime runs those without a kernel.

    Any top-level value can be fetched or fed, and only the nodes in between run. Each choice of names gets sessions
    of its own. Without `keep_sessions`, a session is closed as soon as it has run.

    onnxruntime computes many float16 ops in float32 and rounds only what leaves the session, so a value that is
    fetched, or passed to a kernel, can change the last bits of later ones.
    """

    def __init__(self, model: Model, kernel_for: KernelFor, runtime: Runtime, *, keep_sessions: bool = True) -> None:
        proto = copy_of(model.proto)
        if proto.functions:
            inline_functions(proto, lambda node: kernel_for(node) is None)
        sort_nodes(proto)
        self._model = Model(proto, model.weights, model.path)
        self._runtime = runtime
        self._keep_sessions = keep_sessions
        self._graph = Graph(proto.graph, kernel_for, model.weights)
        self._plans: dict[tuple[tuple[str, ...], frozenset[str]], Plan] = {}

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        values = {name: read_only(value) for name, value in feeds.items()}
        results = self._plan(output_names, feeds).run(values, release=not self._keep_sessions)
        return [_owned(plain(result)) for result in results]

    def load(self, fed: Collection[str]) -> None:
        """Open the sessions that need no values, so that what onnxruntime refuses shows before the first run."""
        for step in self._plan(None, fed).steps:
            if isinstance(step, Stretch):
                step.load()

    def close(self) -> None:
        while self._plans:
            self._plans.popitem()[1].release()

    def _plan(self, output_names: Sequence[str] | None, fed: Collection[str]) -> Plan:
        wanted = tuple(output_names or (output.name for output in self._graph.proto.output))
        key = wanted, frozenset(fed)
        if key not in self._plans:
            graph = self._graph
            constants = {name: tensor for name, tensor in graph.constants.items() if name not in fed}
            context = Context(self._model, self._runtime, constants, graph.input_types, graph.declared_types)
            self._plans[key] = Plan(graph, context, wanted, fed)
        return self._plans[key]


def _owned(value: Any) -> Any:
    """What is read-only here is a feed, a weight or a view of one, which the caller must not get back."""
    if isinstance(value, list):
        return [_owned(item) for item in value]
    return np.array(value) if isinstance(value, np.ndarray) and not value.flags.writeable else value
