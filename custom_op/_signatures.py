"""What annotations mean in the signatures of inference functions and kernels."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from custom_op._ir_types import AttrType, InputType
from custom_op.dtypes import DataType
from custom_op.tensors import Tensor, TensorDesc

ATTR_ANNOTATIONS: dict[str, Any] = {
    AttrType.INT: int,
    AttrType.FLOAT: float,
    AttrType.BOOL: bool,
    AttrType.STRING: str,
    AttrType.DATA_TYPE: DataType,
    AttrType.TENSOR: Tensor,
    AttrType.LIST_INT: list[int],
    AttrType.LIST_FLOAT: list[float],
    AttrType.LIST_BOOL: list[bool],
    AttrType.LIST_STRING: list[str],
    AttrType.LIST_DATA_TYPE: list[DataType],
    AttrType.LIST_LIST_INT: list[list[int]],
}
EMPTY = inspect.Parameter.empty
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# A string annotation may name something that was imported inside a function, or only for type checkers.
_WELL_KNOWN = {
    **{kind.__name__: kind for kind in (DataType, Tensor, TensorDesc)},
    **{name: getattr(typing, name) for name in ("List", "Optional", "Tuple", "Union")},
}


def input_annotations(tensor: type) -> dict[InputType, Any]:
    listed = types.GenericAlias(list, tensor)
    return {InputType.REQUIRED: tensor, InputType.OPTIONAL: tensor | None, InputType.DYNAMIC: listed}


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """One spelling for each meaning: strings are evaluated, `List` is `list` and `Optional` is `| None`."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            value = eval(annotation, {**_WELL_KNOWN, **getattr(inspect.unwrap(function), "__globals__", {})})
        except Exception as error:
            raise TypeError(f"the annotation {annotation!r} cannot be resolved: {error}") from error
        return resolve(value, function)
    origin = typing.get_origin(annotation)
    if origin in (list, tuple) and hasattr(annotation, "__args__"):
        return types.GenericAlias(origin, tuple(resolve(item, function) for item in annotation.__args__))
    if origin in (typing.Union, types.UnionType):
        return typing.Union[tuple(resolve(item, function) for item in annotation.__args__)]  # noqa: UP007
    return type(None) if annotation is None else annotation


def spell(annotation: Any) -> str:
    return inspect.formatannotation(annotation).replace("custom_op.tensors.", "").replace("custom_op.dtypes.", "")


def is_legacy(method: Callable[..., Any]) -> bool:
    """`execute(self, ctx)`, given the bound method."""
    code = getattr(method, "__code__", None)
    if code is not None and "ctx" not in code.co_varnames and not hasattr(method, "__wrapped__"):
        return False  # asked on every call, and a signature is slow to build
    return [(p.name, p.kind in POSITIONAL) for p in inspect.signature(method).parameters.values()] == [("ctx", True)]


def check_execute(method: Callable[..., Any], ir_meta: Mapping[str, Any], descriptor_key: str) -> None:
    """Raise TypeError unless the bound `method` takes the op's inputs by position and its attributes by keyword."""

    def fail(expected: object, actual: object) -> typing.NoReturn:
        raise TypeError(
            f"invalid execute signature for {ir_meta['op_type']} ({descriptor_key}): "
            f"expected {expected}, actual {actual}"
        )

    def check_annotation(parameter: inspect.Parameter, what: str, expected: Any) -> None:
        if parameter.annotation is not EMPTY and resolve(parameter.annotation, method) != expected:
            fail(f"{what} annotation {spell(expected)}", spell(parameter.annotation))

    parameters = list(inspect.signature(method).parameters.values())
    positional = [p for p in parameters if p.kind in POSITIONAL]
    keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    inputs, attrs = ir_meta["inputs"], ir_meta["attrs"]
    if len(positional) + len(keywords) < len(parameters):
        fail("no variadic parameter", inspect.signature(method))
    if (len(positional), len(keywords)) != (len(inputs), len(attrs)):
        names = ", ".join(attr["name"] for attr in attrs)
        fail(f"{len(inputs)} positional and {len(attrs)} keyword-only parameters ({names})", inspect.signature(method))
    for index, (parameter, port) in enumerate(zip(positional, inputs, strict=True)):
        expected = input_annotations(Tensor)[InputType(port["kind"])]
        check_annotation(parameter, f"input parameter at index {index}", expected)
    for parameter, attr in zip(keywords, attrs, strict=True):
        if parameter.name != attr["name"]:
            fail(f"attr name {attr['name']}", f"attr name {parameter.name}")
        if attr["type"] not in ATTR_ANNOTATIONS:
            raise ValueError(f"attribute '{attr['name']}' has the type {attr['type']}, which a kernel cannot take")
        check_annotation(parameter, f"attr {parameter.name}", ATTR_ANNOTATIONS[attr["type"]])
