"""The node that is being replaced, as a builder needs to know it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnx_plugin.semantics.facts import Constant, Facts, array_facts
from onnx_plugin.semantics.schemas import LOWEST_OPSET

if TYPE_CHECKING:
    from custom_op.operators import CustomOp
    from onnx_plugin.builder.domains import VendorOp
    from onnx_plugin.builder.tracing import Trace


class UsedOutputs(tuple[bool, ...]):
    """One bool per output of the node. An output past the node's last is not used."""

    def __getitem__(self, index: Any) -> Any:
        return False if isinstance(index, int) and index >= len(self) else super().__getitem__(index)


@dataclass
class Site:
    node_name: str
    opset: int
    """It rises when the builder needs a higher one, and `opset_reason` then says what for."""
    inputs: Sequence[tuple[str, Facts] | None]
    used_outputs: UsedOutputs
    find_op: Callable[[str], "CustomOp | None"]
    find_vendor_op: Callable[[str, str], "VendorOp | None"] = field(default=lambda domain, op_type: None, kw_only=True)
    declared_dtype: Callable[[int], np.dtype[Any] | None] = lambda index: None
    named_outputs: tuple[bool, ...] = ()
    store: Callable[[NDArray[Any]], Facts] = array_facts
    """Makes a constant of an array, which a conversion may keep on disk."""
    read_by: Callable[[int], frozenset[str]] = lambda index: frozenset()
    lowest_opset: int = LOWEST_OPSET
    """Lower only for the rule that takes a node down in opset."""
    expansions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """By op type: the builder calls `expansion(op, *inputs, **attrs)` in place of emitting such a node."""
    opset_reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    taken: set[int] = field(default_factory=set)
    """The inputs that a builder has asked for."""
    trace: "Trace | None" = None
    """Set where a builder spells a pattern."""
    transpose: Callable[[Constant, int, np.dtype[Any]], Facts] | None = None
    """Transposes the first columns of a matrix into a constant of this dtype. Only a conversion can."""
    target_takes: Callable[[str, np.dtype[Any], int], bool] = lambda op_type, dtype, opset: True


_current: ContextVar[Site | None] = ContextVar("site", default=None)


def current_site() -> Site | None:
    return _current.get()


@contextmanager
def building_at(site: Site) -> Iterator[None]:
    token = _current.set(site)
    try:
        yield
    finally:
        _current.reset(token)
