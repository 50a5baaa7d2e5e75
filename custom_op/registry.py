"""`register_op_impl`, and the table of the kernels that it registers."""

import inspect
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

from custom_op._scope import current_registry
from custom_op._signatures import check_execute, is_legacy
from custom_op.backends import OpBackend, kernels_of
from custom_op.errors import definition_site
from custom_op.ir import DOMAIN, checked_op_name, op_name

C = TypeVar("C", bound=type)

_KERNEL_INTERFACES = {OpBackend.DEVICE: "eager_execute", OpBackend.HOST: "host_cpu_execute"}
_NPU_INTERFACES = {"compile": "compilable", "declare_launch_args": "annotated_args"}


class BaseCustomOp(ABC):  # noqa: B024
    """An optional base of kernel classes."""


class EagerExecuteOp(BaseCustomOp):
    """An optional base of kernel classes that makes `execute` mandatory."""

    if TYPE_CHECKING:
        execute: Callable[..., Any]
    else:

        @abstractmethod
        def execute(self, *inputs, **attrs):
            """Takes the op's inputs by position and its attributes by keyword, and allocates the outputs."""


@dataclass(frozen=True)
class OpImplDescriptor:
    descriptor_key: str
    op_type: str
    module_name: str
    class_name: str
    interfaces: list[str]
    cls: type = field(compare=False, repr=False)
    domain: str = DOMAIN

    def to_bridge_dict(self) -> dict[str, Any]:
        return {
            "descriptor_key": self.descriptor_key,
            "op_type": self.op_type,
            "module_name": self.module_name,
            "class_name": self.class_name,
            "interfaces": list(self.interfaces),
        }

    @property
    def site(self) -> str:
        """Of the kernel that a CPU runs."""
        kernels = kernels_of(self.cls)
        kernel = kernels.get(OpBackend.HOST, kernels.get(OpBackend.DEVICE, self.cls))
        return definition_site(getattr(self.cls, "__numpy_kernel__", getattr(kernel, "__func__", kernel)))

    def validate(self, ir_meta: Mapping[str, Any] | None) -> None:
        """Check each `execute` against the op's canonical IR, without creating an instance."""
        for kernel in kernels_of(self.cls).values():
            method = kernel.__get__(None, self.cls) if hasattr(kernel, "__get__") else kernel
            if inspect.isfunction(kernel):
                method = types.MethodType(kernel, self.cls)
            if is_legacy(method):
                continue
            if ir_meta is None:
                raise RuntimeError(f"canonical IR not found for schema-bound execute: {self.op_type}")
            if not hasattr(self.cls, "__numpy_kernel__"):
                check_execute(method, {"op_type": self.op_type, **ir_meta}, self.descriptor_key)


class ImplTable:
    def __init__(self) -> None:
        self.by_type: dict[str, OpImplDescriptor] = {}

    def add(self, descriptor: OpImplDescriptor) -> None:
        known = self.by_type.setdefault(op_name(descriptor.domain, descriptor.op_type), descriptor)
        if known is not descriptor:
            same_key = known.descriptor_key == descriptor.descriptor_key
            raise ValueError(
                (f"op impl descriptor_key already exists: {known.descriptor_key}, and " if same_key else "")
                + f"op impl type already exists: {known.op_type} has kernels at {known.site} and at {descriptor.site}"
            )

    def absorb(self, other: Self) -> None:
        for descriptor in other.by_type.values():
            self.add(descriptor)


def register_op_impl(*, op_type: str, domain: str = DOMAIN) -> Callable[[C], C]:
    """Make a class the kernel of an op. It is constructed without arguments, and may serve several nodes."""
    op = checked_op_name("register_op_impl", op_type, domain)

    def register(cls: C) -> C:
        if not inspect.isclass(cls):
            raise TypeError(f"register_op_impl expects a class, not {cls!r}; for a function use numpy_kernel")
        if inspect.isabstract(cls):
            raise TypeError(f"register_op_impl expects a concrete class, but {cls.__name__} has abstract methods")
        kernels = kernels_of(cls)
        interfaces = [name for backend, name in _KERNEL_INTERFACES.items() if backend in kernels]
        interfaces += [name for method, name in _NPU_INTERFACES.items() if callable(getattr(cls, method, None))]
        if not interfaces:
            methods = ", ".join(("execute", *_NPU_INTERFACES))
            raise TypeError(f"class '{cls.__name__}' must implement at least one supported method: {methods}")
        key = f"{cls.__module__}:{cls.__name__}:{op}"
        descriptor = OpImplDescriptor(key, op_type, cls.__module__, cls.__name__, interfaces, cls, domain)
        registry = current_registry()
        with registry.lock:
            registry.table(ImplTable).add(descriptor)
        setattr(cls, "__ge_op_impl_descriptor__", descriptor)  # noqa: B010
        return cls

    return register


def get_registered_op_impls() -> list[OpImplDescriptor]:
    return list(current_registry().table(ImplTable).by_type.values())


def get_registered_op_impl_dicts() -> list[dict[str, Any]]:
    return [descriptor.to_bridge_dict() for descriptor in get_registered_op_impls()]


def get_registered_op_impl_by_descriptor_key(descriptor_key: str) -> OpImplDescriptor | None:
    return next((found for found in get_registered_op_impls() if found.descriptor_key == descriptor_key), None)


def clear_registered_op_impls() -> None:
    current_registry().table(ImplTable).by_type.clear()
