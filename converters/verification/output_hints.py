"""What a node's hints state about one call of it: tolerances, and the parts of its outputs that have no meaning."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from converters.catalog import Catalog
from converters.verification.changes import Change
from converters.verification.oracles import Oracle, Values
from custom_op.errors import PluginError, definition_site, short_site
from onnx_plugin.hints import Tolerance, bound_hint, call_hint


@dataclass
class Statements:
    """By output name."""

    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    defined: dict[str, np.ndarray] = field(default_factory=dict)
    gaps: str | None = None  # why some elements are undefined

    @property
    def reason(self) -> str | None:
        """Why the outputs may differ by more than rounding."""
        return next((each.reason for each in self.tolerances.values()), self.gaps)


def ask_hints(catalog: Catalog, change: Change, oracle: Oracle, values: Values, expected: Values) -> Statements:
    hints = catalog.hints(change.origin_type)
    tolerance, defined = bound_hint(hints, "tolerance"), bound_hint(hints, "defined")
    stated = Statements()
    if tolerance is None and defined is None:
        return stated
    names = list(change.node.output)
    arguments = [expected.get(name) for name in names], change.before.arguments(change.node, values), oracle.attrs
    if tolerance is not None:
        answer = call_hint(tolerance, *arguments)
        per_output = answer if isinstance(answer, list | tuple) else [answer] * len(names)
        for name, each in zip(names, per_output, strict=False):
            if each is not None and not isinstance(each, Tolerance):
                raise _broken(tolerance, f"returned {type(each).__name__}, not a Tolerance")
            if each is not None and name in expected:
                _spread(tolerance, each.atol, expected[name])
                stated.tolerances[name] = each
    if defined is not None:
        answer = call_hint(defined, *arguments)
        for name, mask in zip(names, answer if isinstance(answer, list | tuple) else [answer], strict=False):
            if mask is not None and np.asarray(mask).dtype != bool:
                raise _broken(defined, f"returned a mask of {np.asarray(mask).dtype}, not bool")
            if mask is not None and name in expected and not np.all(mask):
                stated.defined[name] = _spread(defined, mask, expected[name])
                stated.gaps = (inspect.getdoc(defined) or "some elements are undefined").splitlines()[0].rstrip(".")
    return stated


def _spread(hint: Callable[..., Any], array: Any, output: Any) -> np.ndarray:
    shape = output.shape if isinstance(output, np.ndarray) else ()
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise _broken(hint, f"returned the shape {list(np.shape(array))} for an output of {list(shape)}") from None


def _broken(hint: Callable[..., Any], what: str) -> PluginError:
    return PluginError(f"the hint at {short_site(definition_site(hint))} {what}")
