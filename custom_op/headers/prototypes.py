"""Finds the `REG_OP` blocks among a header's tokens, and reads their clauses."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from custom_op._attr_values import frozen
from custom_op._ir_types import AttrType, InputType, OutputType
from custom_op.dtypes import numpy_dtypes
from custom_op.headers.literals import read_default
from custom_op.headers.tokens import Token, Unreadable, spelled, split_commas
from custom_op.headers.types import read_types
from custom_op.ir import Attribute, CanonicalOp, Port

Warn = Callable[[int, str], None]

_END = "OP_END_FACTORY_REG"
_PORTS: dict[str, InputType | OutputType] = {
    "INPUT": InputType.REQUIRED,
    "OPTIONAL_INPUT": InputType.OPTIONAL,
    "DYNAMIC_INPUT": InputType.DYNAMIC,
    "OUTPUT": OutputType.REQUIRED,
    "DYNAMIC_OUTPUT": OutputType.DYNAMIC,
}
_ARITY = {**dict.fromkeys(_PORTS, 2), "ATTR": 2, "REQUIRED_ATTR": 2, "DATATYPE": 2, "GRAPH": 1, "DYNAMIC_GRAPH": 1}
_OBSOLETE = "INFER_SHAPE_AND_TYPE"
_SCALAR_KINDS = {
    "Int": AttrType.INT,
    "Float": AttrType.FLOAT,
    "Bool": AttrType.BOOL,
    "String": AttrType.STRING,
    "AscendString": AttrType.STRING,
    "Type": AttrType.DATA_TYPE,
    "Tensor": AttrType.TENSOR,
    "ListInt": AttrType.LIST_INT,
    "Bytes": "VT_BYTES",
    "NamedAttrs": "VT_NAMED_ATTRS",
}
_KINDS = {f"List{kind}": name.replace("VT_", "VT_LIST_") for kind, name in _SCALAR_KINDS.items()} | _SCALAR_KINDS
_KINDS = {kind.lower(): name for kind, name in _KINDS.items()}
_WITHOUT_LITERALS = ("TENSOR", "BYTES", "NAMED_ATTRS")


def blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    """The tokens from each `REG_OP(` up to the next."""
    starts = [i for i in range(len(tokens) - 1) if (tokens[i].text, tokens[i + 1].text) == ("REG_OP", "(")]
    return (tokens[start:end] for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False))


def read_prototype(block: list[Token], macros: Mapping[str, list[Token]], warn: Warn) -> CanonicalOp:
    """Raises Unreadable where a port or an attribute could be lost."""
    (_, arguments), *clauses = _clauses(block, warn)
    op_type = _name(arguments[0], block[0].line)
    ports: list[Port] = []
    attrs: list[Attribute] = []
    symbols: dict[str, list[Token]] = {}
    for (clause, line), arguments in clauses:
        if len(arguments) < _ARITY[clause]:
            raise Unreadable(line, f"{clause} needs {_ARITY[clause]} arguments, but has {len(arguments)}")
        name, rest = _name(arguments[0], line), [token for argument in arguments[1:] for token in argument]
        if clause in _PORTS:
            ports.append(_port(name, _PORTS[clause], rest, macros, warn))
        elif clause == "DATATYPE":
            symbols[name] = rest
        elif clause.endswith("GRAPH"):
            warn(line, f"{op_type} takes the graph '{name}', which a plugin cannot supply")
        else:
            attrs.append(_attribute(name, arguments[1:], clause == "REQUIRED_ATTR", line, macros, warn))
    for symbol, types in symbols.items():
        if all(token.text != "Promote" for token in types) and (accepted := read_types(types, macros, warn)):
            ports = [replace(port, dtypes=numpy_dtypes(accepted)) if port.symbol == symbol else port for port in ports]
    # The instances of a ListTensorType port may differ in dtype.
    lists = {symbol for symbol, types in symbols.items() if any(token.text == "ListTensorType" for token in types)}
    ports = [replace(port, symbol=None) if port.symbol in lists else port for port in ports]
    inputs = tuple(port for port in ports if isinstance(port.kind, InputType))
    outputs = tuple(port for port in ports if isinstance(port.kind, OutputType))
    for declared in (inputs, outputs, attrs):
        for name, count in Counter(each.name for each in declared).items():
            if count > 1:
                warn(block[0].line, f"{op_type} declares '{name}' {count} times; every branch of an #if is read")
    return CanonicalOp(op_type, "header", inputs, outputs, tuple(attrs))


def _clauses(block: list[Token], warn: Warn) -> list[tuple[Token, list[list[Token]]]]:
    """Each clause runs up to the next `.NAME(`, so that a stray bracket cannot swallow those after it."""
    starts = [0]
    for i in range(2, len(block) - 1):
        name = block[i].text
        chained = (block[i - 2].text, block[i - 1].text) == (")", ".")
        if block[i + 1].text == "(" and (name in _ARITY or name == _END or chained):
            starts.append(i)
            if name == _END:
                break
            if name not in (*_ARITY, _OBSOLETE):
                block[i] = _respelled(block[i], warn)
    else:
        raise Unreadable(block[0].line, f"{spelled(block[:4])} has no {_END}")
    clauses = []
    for start, end in zip(starts, starts[1:], strict=False):  # noqa: RUF007
        body = block[start + 2 : end]
        last = max((i for i, token in enumerate(body) if token.text == ")"), default=None)
        if last is None or any(token.text not in (".", ",", ";", "\\") for token in body[last + 1 :]):
            raise Unreadable(block[start].line, f"{spelled(block[start:end])} is not a clause")
        depth = 0
        for token in body[:last]:
            depth += (token.text == "(") - (token.text == ")")
            if depth < 0 and token.text.isidentifier():
                raise Unreadable(token.line, f"{token.text} after {block[start].text}(...) is not a clause")
        if depth:
            warn(block[start].line, f"the brackets of {block[start].text} do not match")
        clauses.append((block[start], split_commas(body[:last])))
    return [clause for clause in clauses if clause[0].text != _OBSOLETE]


def _respelled(clause: Token, warn: Warn) -> Token:
    """The known clause that a slip of the fingers stands for, such as ATRR for ATTR."""
    for known in _ARITY:
        if len(known) == len(clause.text) and set(known) == set(clause.text):
            warn(clause.line, f"{clause.text} is read as {known}")
            return clause._replace(text=known)
    raise Unreadable(clause.line, f"the clause {clause.text} is unknown")


def _name(tokens: list[Token], line: int) -> str:
    name = tokens[0].text.strip('"') if len(tokens) == 1 else ""
    if not name.isidentifier():
        raise Unreadable(line, f"'{spelled(tokens)}' is not a name")
    return name


def _port(
    name: str, kind: InputType | OutputType, types: list[Token], macros: Mapping[str, list[Token]], warn: Warn
) -> Port:
    if len(types) == 1 and types[0].text.startswith('"'):
        return Port(name, kind, symbol=types[0].text.strip('"'))
    accepted = read_types(types, macros, warn)
    return Port(name, kind, None if accepted is None else numpy_dtypes(accepted))


def _attribute(
    name: str, arguments: list[list[Token]], required: bool, line: int, macros: Mapping[str, list[Token]], warn: Warn
) -> Attribute:
    kind = spelled(arguments[0]).removeprefix("ge::")
    if kind.lower() not in _KINDS:
        raise Unreadable(line, f"attribute '{name}' has the unknown kind '{kind}'")
    attr_type = _KINDS[kind.lower()]
    if required or attr_type.endswith(_WITHOUT_LITERALS):
        return Attribute(name, attr_type, required)
    try:
        if len(arguments) != 2:
            raise ValueError(f"it has {len(arguments) - 1} values")
        return Attribute(name, attr_type, False, frozen(read_default(arguments[1], attr_type, macros)))
    except ValueError as error:
        warn(line, f"the default of '{name}' cannot be read ({error}), so a plugin must set this attribute")
        return Attribute(name, attr_type, True)
