"""What an op takes, as far as its functions or its schema say, and attribute values worth trying."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, formatannotation
from pathlib import Path
from typing import Any

import numpy as np

from converters.runtime.feeds import declared_dtype
from converters.runtime.marshalling import parse_type
from custom_op.dtypes import DataType
from custom_op.ir import CanonicalOp
from onnx_plugin.calling import ShortForm

_INT_LISTS = [[1], [1, 1], [2, 2], [0], [-1], [1, 0], [0, 2, 1], [0, 2, 3, 1], [1, 1, 1], [2, 2, 2], [0, 0, 0, 0]]
_AXIS = re.compile(r"axis|(^|_)dim$")
_COUNT = re.compile(r"group|head|num|size|count|stride|factor|scale|block|times|steps|repeat|power|^[kn]$")


@dataclass(frozen=True)
class Slot:
    name: str
    optional: bool = False
    variadic: bool = False
    dtypes: tuple[np.dtype[Any], ...] | None = None


@dataclass(frozen=True)
class Option:
    name: str
    required: bool
    values: Sequence[Any]
    """The likeliest first."""


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Slot]
    attrs: Sequence[Option]
    outputs: int = 1
    multiplies: bool = False
    """Whether the code holds a matrix product, so that a weight is more likely a matrix than a vector."""
    dynamic_outputs: Sequence[str] = ()
    fewest_outputs: int = 1
    is_custom: bool = False


class Code:
    """The source of the functions at some sites. What they compare an attribute with is a value that matters."""

    def __init__(self, sites: Sequence[str]) -> None:
        self._nodes = [node for site in sites for top in _definition_at(site) for node in ast.walk(top)]

    @property
    def multiplies(self) -> bool:
        products = ("matmul", "dot", "einsum", "MatMul", "Gemm")
        return any(isinstance(node, ast.MatMult) or getattr(node, "attr", "") in products for node in self._nodes)

    def looked_up(self) -> Iterator[tuple[str, bool, Any]]:
        """The name, whether it is required, and the default of each `attrs["name"]` and `attrs.get("name", 1)`."""
        for node in self._nodes:
            match node:
                case ast.Subscript(value=holder, slice=ast.Constant(value=str(name))) if _is_attrs(holder):
                    yield name, True, None
                case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(str(name)), *rest]) if _is_attrs(holder):
                    yield name, False, rest[0].value if rest and isinstance(rest[0], ast.Constant) else None

    def compared_with(self, name: str) -> list[Any]:
        found: list[ast.AST | None] = []
        for node in self._nodes:
            match node:
                case ast.Compare(left=ast.Name(id=left), ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
                    found += getattr(node.comparators[0], "elts", node.comparators) if left == name else []
                case ast.Subscript(value=ast.Dict(keys=keys), slice=ast.Name(id=key)) if key == name:
                    found += keys
                case ast.Match(subject=ast.Name(id=subject)) if subject == name:
                    found += [each.value for each in ast.walk(node) if isinstance(each, ast.MatchValue)]
        return [node.value for node in found if isinstance(node, ast.Constant) and node.value is not None]


def of_functions(forms: Sequence[ShortForm], code: Code) -> Signature:
    """The first function's parameters. A later one may require more."""
    first = forms[0]
    needed = max(sum(each.default is each.empty for each in form.inputs) for form in forms)
    ports = [each for each in first.inputs if each.default is None or each.default is each.empty]
    inputs = [
        Slot(each.name, index >= needed or (index > 0 and "None" in _annotation(each)))
        for index, each in enumerate(ports)
    ]
    if all(form.takes_more_inputs for form in forms):
        inputs.append(Slot("rest", variadic=True))
    options: dict[str, Option] = {}
    for form in forms:
        for each in [*form.attributes.values(), *form.inputs]:
            if each.kind is not each.KEYWORD_ONLY and (each.default is None or each.default is each.empty):
                continue
            default = None if each.default is each.empty else each.default
            kind = _annotation(each)
            if not kind or (default is not None and "|" in kind):  # of a union, the default tells the usual type
                kind = _kind_of(default)
            option = Option(each.name, each.default is each.empty, _worth_trying(each.name, kind, default, code))
            known = options.get(each.name)
            if known is None or (option.required and not known.required):
                options[each.name] = option if known is None else replace(known, required=True)
    if any(form.takes_any_attribute for form in forms):
        for name, required, default in code.looked_up():
            options.setdefault(name, Option(name, required, _worth_trying(name, _kind_of(default), default, code)))
    return Signature(inputs, list(options.values()), multiplies=code.multiplies)


def of_ir(ir: CanonicalOp, code: Code) -> Signature:
    inputs = [Slot(port.name, port.is_optional, port.is_dynamic, port.dtypes) for port in ir.inputs]
    options = [
        Option(attr.name, attr.is_required, _worth_trying(attr.name, attr.type, attr.default, code))
        for attr in ir.attrs
    ]
    dynamic = [port.name for port in ir.outputs if port.is_dynamic]
    return Signature(inputs, options, len(ir.outputs), code.multiplies, dynamic, is_custom=True)


def of_keyword(written: Option, binds: tuple[str, str, Any] | None) -> Option:
    """A pattern's keyword, given the name, type and default of what it binds. An instance always needs its value."""
    values = _worth_trying(*binds, Code([])) if binds else []
    return Option(written.name, True, values or written.values)


def of_schema(schema: Any, code: Code) -> Signature:
    inputs, constraints = [], {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    for port in schema.inputs:
        kind = port.type_str
        tensors = [text for text in constraints.get(kind, [kind]) if text.startswith("tensor(")]
        dtypes = tuple(dtype for text in sorted(tensors) if (dtype := declared_dtype(parse_type(text))) is not None)
        inputs.append(Slot(port.name, port.option.name == "Optional", port.option.name == "Variadic", dtypes))
    options = []
    for name, attr in sorted(schema.attributes.items()):
        kind = attr.type.name.lower()
        kind = f"list[{kind[:-1]}]" if kind.endswith("s") else kind
        options.append(Option(name, attr.required, _worth_trying(name, kind, None, code)))
    return Signature(inputs, options, len(schema.outputs), code.multiplies, fewest_outputs=max(schema.min_output, 1))


def merged(written: Signature | None, schema: Signature | None) -> Signature:
    """What the functions name, with the schema's word on dtypes, attribute types and what is optional."""
    if written is None or schema is None:
        return written or schema or Signature((), ())
    known = {option.name: option for option in schema.attrs}
    attrs = []
    for option in (option for option in written.attrs if option.name in known):
        typed = known[option.name]
        fitting = [value for value in option.values if not typed.values or type(value) is type(typed.values[0])]
        attrs.append(Option(option.name, option.required or typed.required, fitting or typed.values))
    is_open = any(slot.variadic for slot in written.inputs)
    return replace(schema, inputs=schema.inputs[: None if is_open else len(written.inputs)], attrs=attrs)


def _worth_trying(name: str, kind: str, default: Any, code: Code) -> list[Any]:
    """Values near what the author had in mind. A wild one would only show how two functions misuse it differently."""
    named = code.compared_with(name)
    if "Literal" in kind:
        return [ast.literal_eval(item) for item in re.findall(r"'[^']*'|-?\d+", kind)]
    kind = kind.lower()
    if "data_type" in kind:
        types = [DataType.DT_FLOAT, DataType.DT_FLOAT16, DataType.DT_INT32]
        return [[each] for each in types] if "list" in kind else types
    if re.search("list|tuple|sequence", kind):
        return _lists(kind, default, named)
    if re.search("tensor|array", kind):
        return [np.array([0.5], np.float32), np.array(2, np.float32)]
    if "float" in kind:
        return _floats(name, default) + [float(value) for value in named if isinstance(value, int | float)]
    if "bool" in kind:
        return [0, 1]
    if "int" in kind:
        return _ints(name, default) + [value for value in named if isinstance(value, int)]
    if "str" in kind or "graph" in kind:
        return [value for value in [default, *named] if isinstance(value, str)]
    if named:
        return named
    if _AXIS.search(name) or (_COUNT.search(name) and not re.search("scale|factor", name)):
        return [*_ints(name, None), *_INT_LISTS]
    return [*_floats(name, None), 2, 1, *_INT_LISTS]


def _floats(name: str, default: float | None) -> list[float]:
    if "eps" in name or (default and 0 < default < 1e-3):
        return [1e-3, 0.1]
    if not default:
        return [-0.5, -2.0] if re.search("min|^lo", name) else [0.5, 1.75]
    return [default / 2, default * 1.5] if abs(default) < 1e3 else [0.5 if default > 0 else -0.5]


def _ints(name: str, default: int | None) -> list[int]:
    if _AXIS.search(name):
        return [-1, 1, 0, 2, -2]
    if _COUNT.search(name) or (default or 0) > 1:
        return [2, 3, 1, 4]
    return [1, 0]


def _lists(kind: str, default: Any, named: list[Any]) -> list[Any]:
    if len(re.findall("list|tuple|sequence", kind)) > 1:
        return [[[0, 1], [1, 0]], [[1]]]
    if "str" in kind:
        return [[value] for value in named if isinstance(value, str)]
    if "bool" in kind:
        return [[1], [0], [1, 0]]
    if default and np.ndim(default) == 1 and np.asarray(default).dtype.kind in "if":
        return [list(default), [item + 1 for item in default]]
    return [[0.5, 1.75, 2.0, 0.25][:count] for count in (1, 2, 3, 4)] if "float" in kind else list(_INT_LISTS)


def _is_attrs(node: ast.AST) -> bool:
    return ast.unparse(node).endswith(("attrs", "kwargs"))


def _annotation(parameter: Parameter) -> str:
    annotation = parameter.annotation
    text = "" if annotation is parameter.empty else annotation
    text = text if isinstance(text, str) else formatannotation(text)
    return "" if text == "Any" else text.replace('"', "'").replace("Optional", "None")


def _kind_of(default: Any) -> str:
    if isinstance(default, list | tuple):
        return f"list[{_kind_of(default[0]) if default else 'int'}]"
    return "" if default is None else type(default).__name__


def _definition_at(site: str) -> Iterator[ast.AST]:
    path, _, line = site.rpartition(":")
    try:
        tree, number = ast.parse(Path(path).read_bytes()), int(line)
    except (OSError, SyntaxError, ValueError):
        return  # no source to learn from, as in a notebook
    yield from [node for node in tree.body if (node.end_lineno or 0) >= number][:1]
