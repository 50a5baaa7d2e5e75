"""Registries as values, and which one a registration lands in.

A `Registry` holds one table per kind of thing that can be registered. Decorators write to `current_registry()`,
which is the process's own unless a package has reserved one, or a caller has swapped one in.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Protocol, Self, TypeVar, cast


class Table(Protocol):
    """The registrations of one kind. Constructed without arguments."""

    def absorb(self, other: Self) -> None:
        """Add the other table's entries. One that is already here is skipped; a clash is a ValueError."""


T = TypeVar("T", bound=Table)


class Registry:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._tables: dict[type[Table], Table] = {}
        self._absorbed: set[Registry] = set()

    def table(self, kind: type[T]) -> T:
        with self.lock:
            if kind not in self._tables:
                self._tables[kind] = kind()
            return cast(T, self._tables[kind])

    def absorb(self, other: "Registry", leave: tuple[type, ...] = ()) -> None:
        """Take over what `other` holds, once, but for its tables of the kinds in `leave`."""
        with self.lock:
            if other in self._absorbed:
                return
            for kind, table in list(other._tables.items()):
                if not any(issubclass(kind, left) for left in leave):
                    self.table(kind).absorb(table)
            self._absorbed.add(other)

    def copy(self) -> "Registry":
        copied = Registry()
        with self.lock:
            copied.absorb(self)
        return copied


_process = Registry()
_reserved: dict[str, Registry] = {}
_active: ContextVar[Registry | Callable[[str], Registry]] = ContextVar("registry", default=_process)


def current_registry() -> Registry:
    module = executing_module()
    for package, registry in _reserved.items():
        if module == package or module.startswith(package + "."):
            return registry
    active = _active.get()
    return active if isinstance(active, Registry) else active(module)


@contextmanager
def use_registry(registry: Registry | Callable[[str], Registry]) -> Iterator[None]:
    """Swap in a registry, or a function that gives one for the name of the module being imported."""
    token = _active.set(registry)
    try:
        yield
    finally:
        _active.reset(token)


def reserve_package(package: str) -> Registry:
    """Give a package a registry of its own, so that importing its modules shows in nobody else's."""
    return _reserved.setdefault(package, Registry())


def executing_module() -> str:
    """The module whose top-level code is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return "" if frame is None else str(frame.f_globals.get("__name__", ""))
