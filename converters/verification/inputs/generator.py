"""Makes up trials, learning from which of them the original refuses."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from converters.catalog import Catalog
from converters.graph import GraphIndex
from converters.model import Node, origin_type
from converters.runtime.backend import PastLimit
from converters.runtime.feeds import declared_dtype, declared_shape, required_inputs
from converters.verification.inputs.draft import CannotGenerate, Draft, Peek
from converters.verification.inputs.feeds import TracedFeed
from converters.verification.inputs.guesses import (
    APART,
    FALLBACKS,
    FIRST,
    LONG_SEQUENCE,
    PAST_BOUNDS,
    STYLES,
    WITH_ZEROS,
    Guess,
    Style,
)
from converters.verification.inputs.sizes import Port, Sizes
from converters.verification.inputs.standard import STANDARD_HINTS
from converters.verification.inputs.tracing import Source, trace
from converters.verification.observations import Trial, Values
from custom_op.errors import PluginError
from onnx_plugin.hints import bound_hint, call_hint
from onnx_plugin.node import read_attributes

_TRIALS, _MORE_TRIALS = 4, 2
_MAX_ROUNDS = 5
_ENOUGH_GUESSES = 2
_DESCRIBED = 3


@dataclass
class _Reader:
    """A node that reads a graph input, and has something to say about it."""

    graph: GraphIndex
    node: Node
    hint: Callable[..., Any]
    sources: list[Source | None]
    attrs: dict[str, Any]


class Generator:
    def __init__(
        self, graph: GraphIndex, catalog: Catalog, shapes: Mapping[str, Sequence[int]], peek: Peek, notes: list[str]
    ) -> None:
        self._notes = notes
        self._graph = graph
        self._catalog = catalog
        self._shapes = shapes
        self._peek = peek
        self._ports: dict[str, Port] = {}
        self._readers: list[_Reader] = []
        self._made: dict[Trial, tuple[Guess, int]] = {}
        """Each trial's guess, and the number of its style."""
        self._fallbacks = iter(FALLBACKS)
        self._too_large: CannotGenerate | None = None
        self._is_done = False
        self._images = any("conv" in node.op_type.lower() for node in graph.nodes)

    def first_trials(self) -> list[Trial]:
        self._ports = {value.name: _port(value) for value in required_inputs(self._graph.proto)}
        self._readers = list(self._find_readers(self._graph))
        plans = list(zip(FIRST, itertools.count()))
        if self._sizes(APART).shapes() != self._sizes(replace(APART, apart=False)).shapes():
            plans.append((APART, 0))
        trials = self._make(plans) or self.next_trials((), 0, False)
        if not trials and self._too_large:
            raise self._too_large
        return trials

    def next_trials(self, refused: Collection[Trial], counted: int, wants_more: bool) -> list[Trial]:
        """Other guesses while the original has accepted too few, then the styles that are left, as far as needed."""
        accepted = [made for trial, made in self._made.items() if trial not in refused]
        styles = sorted(set(range(len(STYLES))) - {number for _, number in accepted})
        if self._is_done or (counted >= _TRIALS and not wants_more):
            return []
        for guess in self._fallbacks if len(accepted) < _ENOUGH_GUESSES else ():
            if trials := self._make([(guess, styles[0])]):
                return trials
        # A style that the original has refused under a guess which it accepted is not tried again.
        guesses = list(dict.fromkeys(guess for guess, _ in accepted))
        styles = [number for number in styles if not any((guess, number) in self._made.values() for guess in guesses)]
        return self._make(
            zip(itertools.cycle(guesses), styles[: _TRIALS - counted if counted < _TRIALS else _MORE_TRIALS])
        )

    def harder_trials(self, refused: Collection[Trial], *, also_large: bool) -> list[Trial]:
        """The last: with long sequences and exact zeros, in the manner of the first that the original accepted."""
        guesses = [guess for trial, (guess, _) in self._made.items() if trial not in refused and not self._is_done][:1]
        self._is_done = True
        long = self._make([(replace(guess, sequence=LONG_SEQUENCE, decodes=False), 0) for guess in guesses], WITH_ZEROS)
        return long + self._make([(guess, 0) for guess in guesses if also_large], PAST_BOUNDS)

    def _make(self, plans: Iterable[tuple[Guess, int]], style: Style | None = None) -> list[Trial]:
        trials = []
        for guess, number in plans:
            try:
                trials.append(self._trial(guess, number, len(self._made), style))
            except CannotGenerate as error:
                self._too_large = error
            else:
                self._made[trials[-1]] = guess, number
        return trials

    def _find_readers(self, graph: GraphIndex) -> Iterator[_Reader]:
        for node in graph.nodes:
            if hint := self._hint_for(node):
                sources = [trace(graph, name, self._ports) if name else None for name in node.inputs]
                if any(sources):
                    attrs = read_attributes(node.proto, graph.model.weights.array)
                    yield _Reader(graph, node, hint, sources, attrs)
            for body in graph.bodies(node):
                yield from self._find_readers(body)

    def _hint_for(self, node: Node) -> Callable[..., Any] | None:
        if not node.domain and self._graph.is_standard(node):
            return STANDARD_HINTS.get(node.op_type)
        return bound_hint(self._catalog.hints(origin_type(node.proto, self._graph.versions)), "inputs")

    def _sizes(self, guess: Guess) -> Sizes:
        return Sizes(list(self._ports.values()), guess, self._shapes, self._images)

    def _trial(self, guess: Guess, number: int, seed: int, style: Style | None = None) -> Trial:
        sizes = self._sizes(guess)
        draft = Draft(self._ports, sizes, guess, number, seed, self._peek)
        draft.style = style or draft.style
        for _ in range(_MAX_ROUNDS):
            before = sizes.shapes()
            draft.start_round()
            for index, reader in enumerate(self._readers):
                self._consult(reader, draft, np.random.default_rng([seed, index]))
            if sizes.shapes() == before:
                break
        feeds = draft.arrays()
        return Trial(feeds, _describe(feeds, draft.style), generated=True)

    def _consult(self, reader: _Reader, draft: Draft, rng: np.random.Generator) -> None:
        pairs = zip(reader.node.inputs, reader.sources, strict=True)
        feeds = [TracedFeed(reader.graph, reader.node, name, source, draft) if name else None for name, source in pairs]
        try:
            call_hint(reader.hint, rng, feeds, reader.attrs)
        except PluginError as error:
            if isinstance(error.__cause__, CannotGenerate | PastLimit):
                raise error.__cause__ from None
            # The trial goes on without it: whether the inputs are valid is for the original to say.
            self._notes.append(f"{error}; inputs were generated without it")


def _port(value: ValueInfoProto) -> Port:
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    is_sequence = kind.HasField("sequence_type")
    kind = kind.sequence_type.elem_type if is_sequence else kind
    if (dtype := declared_dtype(kind)) is None:
        raise CannotGenerate(f"no values can be generated for the input {value.name!r}, which is no typed tensor")
    dims = declared_shape(kind)
    return Port(value.name, dtype, None if dims is None else tuple(dims), is_sequence)


def _describe(feeds: Values, style: Style) -> str:
    arrays = {name: value[0] if isinstance(value, list) else value for name, value in feeds.items()}
    parts = [f"{name} {list(array.shape)}" for name, array in itertools.islice(arrays.items(), _DESCRIBED)]
    parts += [f"{len(arrays) - _DESCRIBED} more"] if len(arrays) > _DESCRIBED else []
    has_floats = any(array.dtype.kind in "fV" for array in arrays.values())
    floats = f"; floats around {style.mean:g} ± {style.spread:g}" if has_floats else ""
    return f"generated: {', '.join(parts) or 'none needed'}{floats}"
