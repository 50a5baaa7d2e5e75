"""`numpy_kernel`: a kernel as a function from arrays to arrays."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from custom_op._signatures import POSITIONAL
from custom_op.context import get_execute_ctx
from custom_op.dtypes import DataType
from custom_op.ir import DOMAIN
from custom_op.registry import register_op_impl
from custom_op.shapes import StorageFormat, StorageShape
from custom_op.tensors import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def numpy_kernel(*, op_type: str, domain: str = DOMAIN) -> Callable[[F], F]:
    """Inputs come by position (None if absent, a dynamic port as `*xs` or a list) and attributes by keyword.

    The function returns its output, or a tuple of them.
    """
    register = register_op_impl(op_type=op_type, domain=domain)

    def decorate(function: F) -> F:
        if not inspect.isfunction(function):
            raise TypeError(f"numpy_kernel expects a Python function, not {function!r}")
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        named, is_variadic = sum(kind in POSITIONAL for kind in kinds), inspect.Parameter.VAR_POSITIONAL in kinds

        def execute(self: object, /, *ports: Any, **attrs: Any) -> None:
            inputs = _arguments([_arrays(port) for port in ports], named, is_variadic)
            result = function(*inputs, **{name: _arrays(value) for name, value in attrs.items()})
            for index, output in enumerate(_flat(result)):
                if output is not None:
                    _store(index, np.asarray(output), list(_flat(ports)))

        members = {"execute": execute, "__module__": function.__module__, "__numpy_kernel__": staticmethod(function)}
        cls = register(type(function.__name__, (), members))
        vars(function)["__ge_op_impl_descriptor__"] = vars(cls)["__ge_op_impl_descriptor__"]
        return function

    return decorate


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_arrays(item) for item in value]
    return value.numpy() if isinstance(value, Tensor) else value


def _arguments(ports: Sequence[Any], named: int, is_variadic: bool) -> list[Any]:
    """A dynamic port stays a list where it has a parameter of its own, and is spread otherwise."""
    if is_variadic:
        whole = min(named, len(ports[:-1]))  # the last port may begin in named parameters, as in `x, *rest`
        return [*ports[:whole], *_flat(ports[whole:])]
    whole = named if named <= len(ports) else 0  # more parameters than ports: one for each tensor
    arguments = [*ports[:whole], *_flat(ports[whole:])]
    while len(arguments) > named and arguments[-1] is None:
        arguments.pop()
    return arguments


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    else:
        yield value


def _store(index: int, array: np.ndarray, ports: Sequence[Tensor | None]) -> None:
    """The result is copied, since the function may reuse its buffer; but an input that it changed in place is ours."""
    for position, tensor in enumerate(each for each in ports if each is not None):
        given = tensor.numpy()
        if given.dtype == array.dtype and given.__array_interface__ == array.__array_interface__:
            get_execute_ctx().make_output_ref_input(index, position)
            return
    shape, data_type = StorageShape(array.shape), DataType.from_numpy(array.dtype)
    get_execute_ctx().malloc_output_tensor(index, shape, StorageFormat(), data_type).numpy()[...] = array
