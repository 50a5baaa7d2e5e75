"""The short forms' calling convention: inputs by position, attributes by keyword, outputs returned."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from typing import Any

from custom_op.errors import definition_site, short_site
from onnx_plugin.declining import SignatureMismatch


class ShortForm:
    """A function that takes `leading` arguments of its own, then a node's inputs and attributes."""

    def __init__(self, function: Callable[..., Any], leading: int = 0) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"the decorator expects a Python function, not {function!r}")
        self.function = function
        self.site = definition_site(function)
        self._leading = leading

    @cached_property
    def _parameters(self) -> list[Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def inputs(self) -> list[Parameter]:
        return [each for each in self._parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD][self._leading :]

    @cached_property
    def attributes(self) -> dict[str, Parameter]:
        return {each.name: each for each in self._parameters if each.kind is Parameter.KEYWORD_ONLY}

    @cached_property
    def takes_more_inputs(self) -> bool:
        return any(each.kind is Parameter.VAR_POSITIONAL for each in self._parameters)

    @cached_property
    def takes_any_attribute(self) -> bool:
        return any(each.kind is Parameter.VAR_KEYWORD for each in self._parameters)

    def call(self, leading: Sequence[Any], inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """Call the function. What it does not name is a `SignatureMismatch`: nothing is ever dropped."""
        where = short_site(self.site)
        arguments, keywords = list(inputs), dict(attrs)
        while arguments and arguments[-1] is None:
            arguments.pop()
        if len(arguments) > len(self.inputs) and not self.takes_more_inputs:
            raise SignatureMismatch(
                f"input {len(arguments) - 1} is connected, but {where} takes only {len(self.inputs)} "
                "input(s); add it as a positional parameter"
            )
        for each in self.inputs[len(arguments) :]:
            # `def f(op, x, alpha=1.0)` lacks the `*`, but plainly means an attribute.
            has_value = each.default is not None and each.default is not Parameter.empty
            arguments.append(keywords.pop(each.name, each.default) if has_value else None)
        for name in keywords:
            if name not in self.attributes and not self.takes_any_attribute:
                raise SignatureMismatch(
                    f"attribute {name!r} is not accepted by {where}; add it as a keyword parameter, after the `*`"
                )
        for name, each in self.attributes.items():
            if each.default is Parameter.empty and name not in keywords:
                raise SignatureMismatch(f"attribute {name!r} is required by {where}, but the node does not have it")
        return self.function(*leading, *arguments, **keywords)


def as_outputs(returned: Any) -> tuple[Any, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)
