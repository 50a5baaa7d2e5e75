"""Reads an op's ports and attributes from the signature of its inference function."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from custom_op._attr_values import frozen
from custom_op._ir_types import AttrType, InputType, OutputType, item_type
from custom_op._signatures import ATTR_ANNOTATIONS, EMPTY, POSITIONAL, input_annotations, resolve, spell
from custom_op.dtypes import DataType, numpy_dtypes
from custom_op.tensors import TensorDesc


@dataclass(frozen=True)
class OpInput:
    name: str
    index: int
    kind: InputType


@dataclass(frozen=True)
class OpOutput:
    name: str
    index: int
    kind: OutputType


@dataclass(frozen=True)
class OpAttr:
    name: str
    index: int
    type: str
    is_required: bool
    default: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "default", frozen(self.default))


class DtypeRule(typing.NamedTuple):
    """Ports are named by position, since outputs may be renamed after registration."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    accepted: tuple[np.dtype[Any], ...]
    symbol: str | None


def read_parameters(function: Callable[..., Any]) -> tuple[list[OpInput], list[OpAttr]]:
    inputs: list[OpInput] = []
    attrs: list[OpAttr] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in POSITIONAL:
            kind = _meaning(parameter, "input", input_annotations(TensorDesc), function)
            if parameter.default is not EMPTY:
                raise TypeError(f"input '{name}' must not have a default value; an optional one is `TensorDesc | None`")
            inputs.append(OpInput(name, len(inputs), kind))
        elif parameter.kind is parameter.KEYWORD_ONLY:
            attr_type = _meaning(parameter, "attr", ATTR_ANNOTATIONS, function)
            required = parameter.default is EMPTY
            if not required:
                _check_default(name, attr_type, parameter.default)
            attrs.append(OpAttr(name, len(attrs), attr_type, required, None if required else parameter.default))
        else:
            raise TypeError(f"a prototype does not support variadic parameter '{name}'; use `list[TensorDesc]`")
    return inputs, attrs


def read_outputs(
    function: Callable[..., Any], inputs: Sequence[OpInput], mutates_args: Any, output_names: Any
) -> list[OpOutput]:
    kinds = _output_kinds(function)
    taken = [port.name for port in inputs]
    names = _in_place(mutates_args, taken, len(kinds))
    if output_names is not None:
        if names:
            raise ValueError("give either output_names or mutates_args, not both")
        names = dict(enumerate(_checked_names(output_names, len(kinds))))
    for index in range(len(kinds)):
        name, suffix = f"output{index}", 0
        while name in taken:
            suffix += 1
            name = f"output{index}_{suffix}"
        names.setdefault(index, name)
    return [OpOutput(names[index], index, kind) for index, kind in enumerate(kinds)]


def read_dtypes(dtypes: Any, inputs: Sequence[OpInput], outputs: Sequence[OpOutput]) -> list[DtypeRule]:
    if not isinstance(dtypes, Mapping):
        raise TypeError(f"dtypes must map port names to lists of dtypes, but is {dtypes!r}")
    known = list(dict.fromkeys([port.name for port in inputs] + [port.name for port in outputs]))
    rules: list[DtypeRule] = []
    seen: set[str] = set()
    for key, listed in dtypes.items():
        names = key if isinstance(key, tuple) else (key,)
        for name in names:
            if name not in known or name in seen:
                raise ValueError(f"dtypes must name each port ({', '.join(known)}) at most once, but has {name!r}")
            seen.add(name)
        if isinstance(listed, str) or not isinstance(listed, Iterable):
            raise TypeError(f"dtypes[{key!r}] must be a list of dtypes, but is {listed!r}")
        accepted = numpy_dtypes([_data_type(item) for item in listed])
        if not accepted:
            raise ValueError(f"dtypes[{key!r}] accepts no dtype that an ONNX tensor can have")
        of_inputs = tuple(port.index for port in inputs if port.name in names)
        of_outputs = tuple(port.index for port in outputs if port.name in names)
        symbol = f"T{len(rules)}" if isinstance(key, tuple) else None
        rules.append(DtypeRule(of_inputs, of_outputs, accepted, symbol))
    return rules


def _data_type(item: Any) -> DataType:
    if item is None:
        raise TypeError("dtypes must hold DataType members or numpy dtypes, not None")
    return item if isinstance(item, DataType) else DataType.from_numpy(item)


def _meaning(parameter: inspect.Parameter, role: str, table: Mapping[Any, Any], function: Callable[..., Any]) -> Any:
    choices = ", ".join(map(spell, table.values()))
    if parameter.annotation is EMPTY:
        raise TypeError(f"{role} '{parameter.name}' must have a type annotation, one of {choices}")
    annotation = resolve(parameter.annotation, function)
    for meaning, candidate in table.items():
        if annotation == candidate:
            return meaning
    raise TypeError(f"unsupported {role} annotation for '{parameter.name}': {spell(annotation)}; use one of {choices}")


def _check_default(name: str, attr_type: str, default: Any) -> None:
    def fits(value: Any, attr_type: str) -> bool:
        if item := item_type(attr_type):
            return type(value) is list and all(fits(entry, item) for entry in value)
        return type(value) is ATTR_ANNOTATIONS[attr_type] and value is not DataType.DT_MAX

    if attr_type == AttrType.TENSOR:
        raise TypeError(f"Tensor attr '{name}' does not support a default")
    if not fits(default, attr_type):
        expected = spell(ATTR_ANNOTATIONS[attr_type])
        raise TypeError(f"the default value for attr '{name}' must be exactly a valid {expected}, but is {default!r}")


def _output_kinds(function: Callable[..., Any]) -> list[OutputType]:
    choices = "None, TensorDesc, list[TensorDesc] or a fixed-length tuple of the last two"
    annotation = inspect.signature(function).return_annotation
    if annotation is EMPTY:
        raise TypeError(f"a return type annotation is required: {choices}")
    annotation = resolve(annotation, function)
    if annotation is type(None):
        return []
    items = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else ()
    kinds = []
    for index, item in enumerate(items or (annotation,)):
        if item not in (TensorDesc, list[TensorDesc]):
            raise TypeError(f"unsupported return annotation {spell(item)} at output index {index}; use {choices}")
        kinds.append(OutputType.REQUIRED if item is TensorDesc else OutputType.DYNAMIC)
    return kinds


def _in_place(mutates_args: Any, inputs: Sequence[str], n_outputs: int) -> dict[int, str]:
    def is_pair(item: Any) -> bool:
        return isinstance(item, list | tuple) and [type(part) for part in item] == [str, int]

    listed = isinstance(mutates_args, list | tuple)
    if listed and all(isinstance(item, str) for item in mutates_args):
        mutates_args = [(name, index) for index, name in enumerate(mutates_args)]
    elif not listed or not all(map(is_pair, mutates_args)):
        raise TypeError(
            f"mutates_args must be a list of input names or of (input name, output index) pairs, not {mutates_args!r}"
        )
    names: dict[int, str] = {}
    for name, index in mutates_args:
        if name not in inputs:
            raise ValueError(f"mutates_args names '{name}', which is not an input")
        if not 0 <= index < n_outputs:
            raise ValueError(f"mutates_args binds '{name}' to output {index}, but there are {n_outputs} outputs")
        if index in names or name in names.values():
            raise ValueError(f"mutates_args binds input '{name}' or output {index} twice")
        names[index] = name
    return names


def _checked_names(names: Any, n_outputs: int) -> Sequence[str]:
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n and "\0" not in n for n in names):
        raise TypeError(f"output_names must be a list of non-empty strings, not {names!r}")
    if len(names) != n_outputs or len(set(names)) != n_outputs:
        raise ValueError(f"output_names must hold {n_outputs} different names, but is {names!r}")
    return names
