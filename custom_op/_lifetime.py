"""Things that are lent to a callback, and stop working when it returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Lease:
    """Shared by a context and every view taken from it."""

    def __init__(self) -> None:
        self.alive = True

    def check(self) -> None:
        if not self.alive:
            raise RuntimeError("this handle has expired: it is only valid inside the call that received it")


class View:
    """The base of what can be lent. One made directly has no lease, and lives like any object."""

    _lease: Lease | None = None
    _read_only = False

    @property
    def _expired(self) -> bool:
        return self._lease is not None and not self._lease.alive

    def _check(self) -> None:
        if self._lease is not None:
            self._lease.check()

    def _check_writable(self) -> None:
        self._check()
        if self._read_only:
            raise RuntimeError(f"this {type(self).__name__} describes an input and is read-only; make a copy of it")

    def _describe(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'expired' if self._expired else self._describe()})"


class Ambient:
    """A context that a running callback can ask for. Calls nest."""

    def __init__(self, unavailable: str) -> None:
        self._unavailable = unavailable
        self._slot: ContextVar[list[Any]] = ContextVar(unavailable)

    def get(self) -> Any:
        if not (slot := self._slot.get([])):
            raise RuntimeError(self._unavailable)
        return slot[0]

    @contextmanager
    def holding(self, *context: Any) -> Iterator[None]:
        """With no argument, hides the context of an outer call."""
        slot = list(context)
        token = self._slot.set(slot)
        try:
            yield
        finally:
            slot.clear()  # a copied contextvars context shares the list, so it ends too
            self._slot.reset(token)
