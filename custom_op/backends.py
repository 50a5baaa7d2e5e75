"""`register_kernel`: one class with an `execute` for each backend."""

import inspect
import sys
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

F = TypeVar("F")
_RECORDED = "__op_kernels__"


class OpBackend(StrEnum):
    DEVICE = "device"
    HOST = "host"


def register_kernel(*, backend: OpBackend) -> Callable[[F], F]:
    """Mark an `execute` method. A class body may define one for each backend, all under that same name."""
    if not isinstance(backend, OpBackend):
        raise TypeError(f"register_kernel backend must be an OpBackend, not {backend!r}")

    def record(method: F) -> F:
        function = getattr(method, "__func__", method)
        if not inspect.isfunction(function) or function.__name__ != "execute":
            raise TypeError(f"register_kernel only decorates a method named execute, not {method!r}")
        # The next `def execute` will hide this one, so it is kept in the namespace of the class being built.
        frame = sys._getframe(1)
        namespace = frame.f_locals
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED or "__qualname__" not in namespace:
            raise TypeError("register_kernel must be used inside a class body")
        kernels = namespace.setdefault(_RECORDED, {})
        _check_marked(namespace)
        if backend in kernels:
            raise TypeError(f"{namespace['__qualname__']} has a duplicate execute for the backend {backend.name}")
        kernels[backend] = method
        return method

    return record


def kernels_of(cls: type) -> dict[OpBackend, Any]:
    """The unbound `execute` of each backend. An undecorated one is DEVICE; an override hides all inherited ones."""
    owner = next((vars(base) for base in cls.__mro__ if "execute" in vars(base)), None)
    if owner is None:
        return {}
    if _RECORDED not in owner:
        return {OpBackend.DEVICE: owner["execute"]} if callable(getattr(cls, "execute")) else {}  # noqa: B009
    _check_marked(owner)
    return dict(owner[_RECORDED])


def bound_execute(instance: Any, backend: OpBackend | None) -> Callable[..., Any]:
    """With no backend, the one that a CPU prefers."""
    cls = type(instance)
    kernels = kernels_of(cls)
    backend = backend or (OpBackend.HOST if OpBackend.HOST in kernels else OpBackend.DEVICE)
    if backend not in kernels:
        raise KeyError(f"{cls.__name__} has no execute for the backend '{backend}'")
    is_hidden = kernels[backend] is not inspect.getattr_static(cls, "execute")
    method: Callable[..., Any] = kernels[backend].__get__(instance, cls) if is_hidden else instance.execute
    return method


def _check_marked(namespace: Mapping[str, Any]) -> None:
    if "execute" in namespace and not any(namespace["execute"] is kernel for kernel in namespace[_RECORDED].values()):
        raise TypeError(
            "a class cannot mix decorated and undecorated execute methods, "
            "and register_kernel must be the outermost decorator, above staticmethod or classmethod"
        )
