"""What a plugin can tell verification about its op: a tolerance, undefined outputs, and valid inputs.

    qadd = hints(source="QAdd", domain="acme")

    @qadd.tolerance
    def _(outputs, *inputs):
        return Tolerance("ties round either way", atol=1, share=0.05)

    @qadd.inputs
    def _(rng, a, a_scale):
        a_scale.between(0.01, 0.1)

Callbacks take the node's inputs by position (an absent one is None) and its attributes by keyword. Unlike a
decomposition, a hint names only what it needs: further inputs and attributes are left out of the call.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from custom_op._scope import current_registry
from custom_op.errors import PluginError, definition_site, describe, failure_site, short_site
from onnx_plugin.calling import ShortForm
from onnx_plugin.origins import OriginTable, origin_patterns

F = TypeVar("F", bound=Callable[..., Any])

_NO_DEFAULT = (None, inspect.Parameter.empty)


@dataclass(frozen=True, eq=False)
class Tolerance:
    """How far an output may differ from the oracle's, beyond the rounding error of its dtype, and why.

    An element may be off by a further `atol + rtol * magnitude`, where the magnitude is that of the output's largest
    values. `atol` may be an array that broadcasts to the output. Integer outputs are otherwise compared exactly.
    At most `share` of the elements (and always two) may need the allowance: ties that round the other way are few,
    while a wrong zero point moves every element by the same one step.
    """

    reason: str
    rtol: float = 0.0
    atol: float | NDArray[Any] = 0.0
    share: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise ValueError("a Tolerance needs its reason, as text")
        if not (0 <= self.rtol < np.inf and np.all(np.asarray(self.atol) >= 0) and 0 <= self.share <= 1):
            raise ValueError("a Tolerance needs rtol >= 0, atol >= 0 and a share from 0 to 1")


class Feed(Protocol):
    """One input of a node while a trial's inputs are being made up.

    The methods are requests. Each is followed back to the graph input that the value comes from, through casts,
    reshapes, constant offsets, `Shape` with `Gather`, and the sum of a mask. One that cannot be met (a weight, a fixed
    size, a value computed otherwise) does nothing, so a hint need not check first. Of two requests that contradict
    each other, the one from the earlier node wins.
    """

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The element type, or None if it is not known."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes in this trial, with every `resize` so far applied, or None if they are not known."""

    @property
    def constant(self) -> NDArray[Any] | None:
        """The value, if it is a weight or a constant."""

    def resize(self, *sizes: int | None) -> None:
        """Ask for a shape, one size per axis; None leaves that axis alone. Axes of the same name follow."""

    def between(self, low: float, high: float) -> None:
        """Ask for random values from `low` to `high`, both included. Several ranges are intersected."""

    def mask(self, padding: Literal["either", "left", "right"] = "either") -> None:
        """Ask for ones with some zeros at one end of the last axis. Every row keeps a one."""

    def fill(self, values: ArrayLike) -> None:
        """Ask for exactly these values. They are reshaped to the input if the count fits, and broadcast otherwise."""


class Hints:
    """The hints for one op. `hints()` makes it; each of the three decorators is optional."""

    def __init__(self, site: str, quantizes: bool = False, full_precision: Mapping[str, int] | None = None) -> None:
        self.site = site
        self.quantizes = quantizes
        self.full_precision = dict(full_precision or {})
        self._callbacks: dict[str, Callable[..., Any]] = {}

    def tolerance(self, callback: F) -> F:
        """Bind `f(outputs, *inputs, **attrs)`, which returns a `Tolerance`, None, or one of those per output.

        The inputs are arrays. `outputs` is a list of the oracle's arrays, with None for one that the node omits.
        An allowance that is used also widens the bound on the model's outputs, by as much as it moves them.
        """
        return self._bind("tolerance", callback)

    def defined(self, callback: F) -> F:
        """Bind `f(outputs, *inputs, **attrs)`, which says what elements of each output have a meaning.

        It returns None (all do), one bool mask (for the first output), or a mask or None per output. A mask
        broadcasts to its output; elements where it is False are not compared. The report gives the first line of the
        callback's docstring as the reason.
        """
        return self._bind("defined", callback)

    def inputs(self, callback: F) -> F:
        """Bind `f(rng, *inputs, **attrs)`, which steers generated inputs to ones that the op accepts.

        Each input is a `Feed` or None, and `rng` is a seeded `numpy.random.Generator`. Without requests, free axes
        get small sizes, floats are normal and integers small. The callback runs again, with the same random numbers,
        until the sizes have settled; the values asked for in the last run count.
        """
        return self._bind("inputs", callback)

    def _bind(self, kind: str, callback: F) -> F:
        if not inspect.isfunction(callback):
            raise TypeError(f"the {kind} hint must be a function")
        if kind in self._callbacks:
            raise ValueError(f"a {kind} hint is already bound, at {definition_site(self._callbacks[kind])}")
        self._callbacks[kind] = callback
        return callback


class HintTable(OriginTable[Hints]):
    """The hints of one registry, by origin type."""


def hints(
    *,
    source: str | Collection[str],
    domain: str | Collection[str],
    opsets: Collection[int] | None = None,
    quantizes: bool = False,
    full_precision: Mapping[str, int] | None = None,
) -> Hints:
    """Register hints for one or several ops; `opsets` may be left out for all versions.

    `quantizes` declares that the op rounds floats to its narrow outputs, so that a few elements may be one step off.
    `full_precision` is for integer attributes that permit a runtime to compute more coarsely, and do not demand it. It
    gives the values that withdraw the permission, and with those a node of the op is run as its replacement's oracle.
    """
    settings = {} if full_precision is None else full_precision
    if not isinstance(settings, Mapping) or not all(isinstance(k, str) and type(v) is int for k, v in settings.items()):
        raise TypeError(f"full_precision must map names of attributes to integers, and is {full_precision!r}")
    caller = sys._getframe(1)
    entry = Hints(f"{caller.f_code.co_filename}:{caller.f_lineno}", quantizes, settings)
    table = current_registry().table(HintTable)
    for pattern in origin_patterns(source, domain, opsets):
        table.add(pattern, entry, entry.site)
    return entry


def bound_hint(entry: Hints | None, kind: str) -> Callable[..., Any] | None:
    return None if entry is None else entry._callbacks.get(kind)


def call_hint(callback: Callable[..., Any], first: Any, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Call a hint with as many of the inputs and attributes as it names."""
    form = ShortForm(callback, leading=1)
    given = inputs if form.takes_more_inputs else inputs[: len(form.inputs)]
    named = {*form.attributes, *(slot.name for slot in form.inputs[len(given) :] if slot.default not in _NO_DEFAULT)}
    try:
        return form.call([first], given, {k: v for k, v in attrs.items() if k in named or form.takes_any_attribute})
    except Exception as error:
        site = short_site(failure_site(error, definition_site(callback)))
        raise PluginError(f"the hint at {site} raised {describe(error)}") from error
