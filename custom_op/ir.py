"""Canonical IR: an op's ordered ports and typed attributes, and the checks that bind a node to them."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from custom_op._attr_values import coerce
from custom_op._ir_types import InputType, OutputType
from custom_op.errors import BindingError

Origin = Literal["user", "library", "header", "standard"]
T = TypeVar("T")

DOMAIN = "custom_op"
"""Of a custom op that has none of its own."""


def op_name(domain: str, op_type: str) -> str:
    """What a custom op is looked up by: its type, with its domain if it has its own."""
    return op_type if domain == DOMAIN else f"{domain}::{op_type}"


def split_name(name: str) -> tuple[str, str]:
    domain, separator, op_type = name.rpartition("::")
    return domain if separator else DOMAIN, op_type


def checked_op_name(caller: str, op_type: Any, domain: Any) -> str:
    for field, value in (("op_type", op_type), ("domain", domain)):
        if not isinstance(value, str) or not value:
            raise TypeError(f"{caller} {field} must be a non-empty string, not {value!r}")
    if "::" in op_type:
        parts = op_type.split("::")
        meant = f"op_type={parts[-1]!r}, domain={parts[0]!r}"
        raise ValueError(f"{caller} op_type {op_type!r} must not contain '::'; write {meant}")
    if "::" in domain or domain.split() != [domain] or f"{domain}.".startswith("ai.onnx."):
        raise ValueError(f"{caller} domain must be a name of your own, such as 'acme.npu', not {domain!r}")
    return op_name(domain, op_type)


class TensorType(NamedTuple):
    """None stands for an unknown dtype, rank or dimension; a str is a dimension's symbolic name."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    def admits(self, array: np.ndarray) -> bool:
        return (self.dtype is None or self.dtype == array.dtype) and shapes_agree(self.shape, array.shape)


def shapes_agree(one: Sequence[int | str | None] | None, other: Sequence[int | str | None] | None) -> bool:
    """Whether one array could have both shapes."""
    if one is None or other is None:
        return True
    sizes = zip(one, other, strict=False)
    return len(one) == len(other) and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


@dataclass(frozen=True)
class Port:
    name: str
    kind: InputType | OutputType
    dtypes: tuple[np.dtype[Any], ...] | None = None
    """What the port accepts; None for anything."""
    symbol: str | None = None
    """Ports with the same symbol have the same dtype."""

    @property
    def is_dynamic(self) -> bool:
        return self.kind is InputType.DYNAMIC or self.kind is OutputType.DYNAMIC

    @property
    def is_optional(self) -> bool:
        return self.kind is InputType.OPTIONAL

    def accepts(self, dtype: np.dtype[Any] | None) -> bool:
        return dtype is None or self.dtypes is None or dtype in self.dtypes


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    is_required: bool
    default: Any = None
    """None when it is required, or simply absent unless set."""


class Layout(NamedTuple):
    """How many slots each port takes in a node's flat lists. A port that is not dynamic takes one, even if absent."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def by_port(flat: Sequence[T], counts: Sequence[int]) -> list[list[T | None]]:
    """Cut a flat list into one list per port. Slots past its end are None."""
    items = iter(flat)
    return [[next(items, None) for _ in range(count)] for count in counts]


def slots(ports: Sequence[Port], counts: Sequence[int]) -> Iterator[tuple[Port, int]]:
    """The port, and the index within it, of each slot of a flat list."""
    return ((port, index) for port, count in zip(ports, counts, strict=True) for index in range(count))


def slot_name(port: Port, index: int) -> str:
    return f"'{port.name}'[{index}]" if port.is_dynamic else f"'{port.name}'"


@dataclass(frozen=True)
class CanonicalOp:
    op_type: str
    origin: Origin
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attrs: tuple[Attribute, ...]
    domain: str = DOMAIN

    @property
    def name(self) -> str:
        return op_name(self.domain, self.op_type)

    def bind_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The checked values, laid over the defaults, in declared order. Tensors come back as arrays."""
        names = [attr.name for attr in self.attrs]
        for name in attrs:
            if name not in names:
                hint = "".join(f"did you mean '{close}'? " for close in get_close_matches(name, names, 1))
                known = f"its attributes are {', '.join(names)}" if names else "it takes none"
                raise BindingError(f"{self.op_type} has no attribute '{name}'; {hint}{known}")
        bound = {}
        for attr in self.attrs:
            if attr.name in attrs or attr.default is not None:
                bound[attr.name] = self._coerce(attr, attrs.get(attr.name, attr.default))
            elif attr.is_required:
                raise BindingError(
                    f"{self.op_type} requires the attribute '{attr.name}' ({attr.type}), which is not set"
                )
        return bound

    def layout(self, n_inputs: int, n_outputs: int, counts: Mapping[str, int] = MappingProxyType({})) -> Layout:
        """Share a node's slots among the ports. One dynamic port that `counts` does not name takes the rest."""
        dynamic = [port.name for port in self.inputs + self.outputs if port.is_dynamic]
        for name in counts:
            if name not in dynamic:
                known = f"its dynamic ports are {', '.join(dynamic)}" if dynamic else "it has none"
                raise BindingError(f"{self.op_type} has no dynamic port '{name}'; {known}")
        inputs = self._share(self.inputs, n_inputs, counts, "input")
        in_place = {port.name: n for port, n in zip(self.inputs, inputs, strict=True) if port.is_dynamic}
        return Layout(inputs, self._share(self.outputs, n_outputs, {**in_place, **counts}, "output"))

    def check_inputs(self, inputs: Sequence[TensorType | None], layout: Layout) -> dict[str, np.dtype[Any]]:
        """Required ports are connected, dtypes accepted and shared symbols agree. Returns each symbol's dtype."""
        if any(value is not None for value in inputs[sum(layout.inputs) :]):
            raise self._too_many(self.inputs, len(inputs), sum(layout.inputs), "input")
        first: dict[str, tuple[str, np.dtype[Any]]] = {}
        for position, (port, index) in enumerate(slots(self.inputs, layout.inputs)):
            value = inputs[position] if position < len(inputs) else None
            name = slot_name(port, index)
            if value is None and not port.is_optional:
                raise BindingError(f"{self.op_type} requires the input {name}, which is not connected")
            if value is None or value.dtype is None:
                continue
            if not port.accepts(value.dtype):
                accepted = ", ".join(map(str, port.dtypes or ())) or "no dtype that ONNX has"
                raise BindingError(f"input {name} of {self.op_type} is {value.dtype}, but it accepts {accepted}")
            if port.symbol is not None:
                other, dtype = first.setdefault(port.symbol, (name, value.dtype))
                if dtype != value.dtype:
                    raise BindingError(
                        f"inputs {other} and {name} of {self.op_type} must have the same dtype, "
                        f"but are {dtype} and {value.dtype}"
                    )
        return {symbol: dtype for symbol, (_, dtype) in first.items()}

    def _coerce(self, attr: Attribute, value: Any) -> Any:
        try:
            return coerce(value, attr.type, standard=self.origin == "standard")
        except (TypeError, ValueError) as error:
            expected = attr.type.removeprefix("VT_").lower().replace("list_", "list of ").replace("_", " ")
            raise BindingError(
                f"attribute '{attr.name}' of {self.op_type} must be {expected} ({attr.type}), "
                f"but is {type(value).__name__} {reprlib.repr(value)}" + (f": {error}" if error.args else "")
            ) from None

    def _share(self, ports: Sequence[Port], total: int, counts: Mapping[str, int], side: str) -> tuple[int, ...]:
        shares = [counts.get(port.name) if port.is_dynamic else 1 for port in ports]
        rest = max(0, total - sum(share or 0 for share in shares))
        uncounted = [port.name for port, share in zip(ports, shares, strict=True) if share is None]
        if rest and not uncounted:
            raise self._too_many(ports, total, total - rest, side)
        if rest and len(uncounted) > 1:
            raise BindingError(
                f"{self.op_type} has several dynamic {side}s ({', '.join(uncounted)}); "
                f"say how many each takes, as with register_dynamic_{side}(name, count)"
            )
        return tuple(rest if share is None else share for share in shares)

    def _too_many(self, ports: Sequence[Port], given: int, room: int, side: str) -> BindingError:
        names = ", ".join(port.name for port in ports)
        return BindingError(f"{self.op_type} has ports for {room} {side}(s) ({names}), but the node has {given}")
