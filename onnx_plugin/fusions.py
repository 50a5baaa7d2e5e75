"""`@fusion`: many nodes become few, wherever a pattern matches."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, Self, TypeVar

from custom_op._scope import current_registry
from custom_op.errors import BindingError
from onnx_plugin.builder.core import Builder, finish_graph, node_inputs
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.site import Site
from onnx_plugin.builder.tracing import Input, Keyword, Trace
from onnx_plugin.calling import ShortForm, as_outputs
from onnx_plugin.patterns import Match, Pattern
from onnx_plugin.short_forms import returned_values

F = TypeVar("F", bound=Callable[..., Any])


class Rewrite(Protocol):
    """What a conversion needs of a fusion, however it was written."""

    @property
    def name(self) -> str: ...

    @property
    def site(self) -> str: ...

    @property
    def stage(self) -> int:
        """Lower ones run first."""

    def patterns(self, site: Site) -> list[Pattern]:
        """`site` knows the ops."""

    def build(self, site: Site, match: Match) -> Graph:
        """The inputs of `site` are the values that the pattern bound. Raises `Decline` to leave the match."""


class FusionTable:
    def __init__(self) -> None:
        self.entries: list[Rewrite] = []

    def absorb(self, other: Self) -> None:
        self.entries += [each for each in other.entries if each not in self.entries]


class Functions:
    """A fusion that is written as functions."""

    stage = 0

    def __init__(self, first: ShortForm) -> None:
        self.name, self.site = first.function.__name__, first.site
        self.forms = [first]
        self.replacement: ShortForm | None = None

    def patterns(self, site: Site) -> list[Pattern]:
        if self.replacement is None:
            raise BindingError(f"it has no replacement; bind one with @{self.name}.replacement")
        return [_traced(form, site) for form in self.forms]

    def build(self, site: Site, match: Match) -> Graph:
        assert self.replacement is not None
        op, form = Builder(site), match.pattern.source
        keywords = {each.name: match.keywords.get(each.name, each.default) for each in _parameters(form)[1]}
        returned = self.replacement.call((op,), node_inputs(op), keywords)
        return finish_graph(op, site.node_name, returned_values(op, returned))


def _parameters(form: ShortForm) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """Those that bind values, and those that bind attributes."""
    values, attributes = list[inspect.Parameter](), list[inspect.Parameter]()
    for each in form.inputs:
        (values if each.default is None or each.default is each.empty else attributes).append(each)
    return values, [*attributes, *form.attributes.values()]


def _traced(form: ShortForm, site: Site) -> Pattern:
    if form.takes_more_inputs or form.takes_any_attribute:
        raise BindingError("a pattern names each value and attribute that it binds, so it takes no *inputs or **attrs")
    (values, attributes), trace = _parameters(form), Trace()
    op, keywords = Builder(replace(site, trace=trace)), {each.name: Keyword(each.name) for each in attributes}
    returned = form.function(op, *map(op._input, range(len(values))), **keywords)
    optional = [at for at, each in enumerate(values) if each.default is None]
    pattern = Pattern([trace.term(each) for each in as_outputs(returned)], optional, source=form)
    for parameter, term in zip(
        [*values, *attributes], [*map(Input, range(len(values))), *keywords.values()], strict=True
    ):
        if term not in pattern.terms and parameter.default is parameter.empty:
            raise BindingError(f"the pattern never uses {parameter.name!r}, so nothing would bind it")
    return pattern


class Fusion:
    """What `@fusion` makes of a pattern."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def pattern(self, function: F) -> F:
        """Bind one more spelling for the same replacement."""
        self._functions.forms.append(ShortForm(function, leading=1))
        return function

    def replacement(self, function: F) -> F:
        """Bind `function(op, *values, **attrs)`, which returns a Value for each output, or raises `Decline`."""
        if (known := self._functions.replacement) is not None:
            raise ValueError(f"the fusion {self._functions.name} already has a replacement, at {known.site}")
        self._functions.replacement = ShortForm(function, leading=1)
        return function


def fusion(pattern: Callable[..., Any]) -> Fusion:
    """Register `pattern(op, *values, **attrs)`, which spells with the builder what is to be replaced."""
    functions = Functions(ShortForm(pattern, leading=1))
    registry = current_registry()
    with registry.lock:
        registry.table(FusionTable).entries.append(functions)
    return Fusion(functions)
