"""Makes up one trial after another, learning from which of them the original refuses."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto

from converters.catalog import Catalog
from converters.model import is_standard, opset_versions, origin_type, plain_domain, subgraphs
from converters.runtime.fitting import declared_dtype, declared_shape, required_inputs
from converters.verification.inputs.draft import CannotGenerate, Draft, Peek
from converters.verification.inputs.feeds import TracedFeed
from converters.verification.inputs.guesses import FALLBACKS, FIRST, LONG_SEQUENCE, STYLES, WITH_ZEROS, Guess, Style
from converters.verification.inputs.sizes import Port, Sizes
from converters.verification.inputs.standard import STANDARD_HINTS
from converters.verification.inputs.tracing import Source, trace
from converters.verification.node_check import Trial
from converters.verification.oracles import Values
from converters.verification.scope import Scope
from custom_op.errors import PluginError
from onnx_plugin.hints import bound_hint, call_hint
from onnx_plugin.node import read_attributes

_MAX_ROUNDS = 5
_ENOUGH_GUESSES = 2
_DESCRIBED = 3


@dataclass
class _Reader:
    """A node that reads a graph input, and has something to say about it."""

    scope: Scope
    node: NodeProto
    hint: Callable[..., Any]
    sources: list[Source | None]
    attrs: dict[str, Any]


class Generator:
    def __init__(self, scope: Scope, catalog: Catalog, shapes: Mapping[str, Sequence[int]], peek: Peek) -> None:
        self.notes: list[str] = []
        self._scope = scope
        self._catalog = catalog
        self._shapes = shapes
        self._peek = peek
        self._versions = opset_versions(scope.model.proto)
        self._ports: dict[str, Port] = {}
        self._readers: list[_Reader] = []
        self._accepted: list[Guess] = []
        self._images = any("conv" in node.op_type.lower() for node in scope.nodes)

    def trials(self) -> Iterator[Trial]:
        """The caller runs each trial before it asks for the next."""
        self._ports = {value.name: _port(value) for value in required_inputs(self._scope.graph)}
        self._readers = list(self._find_readers(self._scope))
        accepted = self._accepted = []
        too_large: CannotGenerate | None = None
        made = 0
        for guess in (*FIRST, *FALLBACKS):
            if guess not in FIRST and len(accepted) >= _ENOUGH_GUESSES:
                break
            try:
                trial = self._trial(guess, len(accepted), seed=made)
            except CannotGenerate as error:
                too_large = error
                continue
            made += 1
            yield trial
            accepted += [] if trial.refused else [guess]
        if too_large and not made:
            raise too_large
        for number, guess in zip(range(len(accepted), len(STYLES)), itertools.cycle(accepted)):
            yield self._trial(guess, number, seed=made + number)

    def harder_trial(self) -> Trial | None:
        """A trial with long sequences and exact zeros, in the manner of the first that the original accepted."""
        if not self._accepted:
            return None
        guess = replace(self._accepted[0], sequence=LONG_SEQUENCE, decodes=False)
        try:
            return self._trial(guess, 0, seed=len(STYLES), style=WITH_ZEROS)
        except CannotGenerate:
            return None

    def _find_readers(self, scope: Scope) -> Iterator[_Reader]:
        for node in scope.nodes:
            if hint := self._hint_for(node):
                sources = [trace(scope, name, self._ports) if name else None for name in node.input]
                if any(sources):
                    attrs = read_attributes(node, scope.model.weights.array)
                    yield _Reader(scope, node, hint, sources, attrs)
            for graph in subgraphs(node):
                yield from self._find_readers(Scope(scope.model, graph, scope))

    def _hint_for(self, node: NodeProto) -> Callable[..., Any] | None:
        if not plain_domain(node.domain) and is_standard(node, self._versions):
            return STANDARD_HINTS.get(node.op_type)
        return bound_hint(self._catalog.hints(origin_type(node, self._versions)), "inputs")

    def _trial(self, guess: Guess, number: int, seed: int, style: Style | None = None) -> Trial:
        sizes = Sizes(list(self._ports.values()), guess, self._shapes, self._images)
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
        pairs = zip(reader.node.input, reader.sources, strict=True)
        feeds = [TracedFeed(reader.scope, reader.node, name, source, draft) if name else None for name, source in pairs]
        try:
            call_hint(reader.hint, rng, feeds, reader.attrs)
        except PluginError as error:
            if isinstance(error.__cause__, CannotGenerate):
                raise error.__cause__ from None
            # The trial goes on without it: whether the inputs are valid is for the original to say.
            if (note := f"{error}; inputs were generated without it") not in self.notes:
                self.notes.append(note)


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
