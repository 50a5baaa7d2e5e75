"""The default of an attribute: a C++ literal, simple arithmetic on literals, or a braced list of them."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from custom_op._attr_values import coerce
from custom_op._ir_types import AttrType, item_type
from custom_op.headers.tokens import Token
from custom_op.headers.types import data_type_named

_MAX_DEPTH = 32
_MAX_STEPS = 20_000
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"', "'": "'"}
_QUALIFIERS = {"ge", "std", "DataType", "::"}
_CONSTANTS: dict[str, Any] = {
    "true": True,
    "false": False,
    "True": True,
    "False": False,
    "UNKNOWN_SHAPE": [-1],
    "UNKNOWN_RANK": [-2],
    "INT_MAX": 2**31 - 1,
    "INT32_MAX": 2**31 - 1,
    "INT_MIN": -(2**31),
    "INT32_MIN": -(2**31),
    "INT64_MAX": 2**63 - 1,
    "INT64_MIN": -(2**63),
    "FLT_MAX": 3.4028234663852886e38,
    "INFINITY": math.inf,
}


def _divide(left: Any, right: Any) -> Any:
    return int(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


def _shift(left: int, right: int) -> int:
    return left << min(right, 64)


_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"<<": _shift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide},
]


def read_default(tokens: list[Token], attr_type: str, macros: Mapping[str, list[Token]]) -> Any:
    """Raises ValueError for what it does not understand."""
    try:
        parser = _Parser(tokens, macros)
        value = parser.expression(0)
        if parser.peek():
            raise ValueError(f"unexpected {parser.peek()}")
        return coerce(_convert(value, attr_type), attr_type)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(f"it is no {attr_type}") from error


def _convert(value: Any, attr_type: str) -> Any:
    """What C++ converts without a word."""
    if item := item_type(attr_type):
        if not isinstance(value, list):
            raise TypeError
        return [_convert(entry, item) for entry in value]
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else "" if attr_type == AttrType.STRING else 0
    casts = {AttrType.INT: int, AttrType.FLOAT: float, AttrType.BOOL: bool}
    return casts[attr_type](value) if attr_type in casts and isinstance(value, int | float) else value


class _Parser:
    def __init__(self, tokens: list[Token], macros: Mapping[str, list[Token]]) -> None:
        self._pending = [token.text for token in reversed(tokens)]
        self._macros = macros
        self._steps = 0

    def peek(self) -> str:
        while self._pending and (self._pending[-1] in self._macros or self._pending[-1] in _QUALIFIERS):
            body = self._macros.get(self._pending.pop(), [])
            self._pending += [token.text for token in reversed(body)]
            self._steps += len(body) + 1
            if self._steps > _MAX_STEPS:
                raise ValueError("its macros do not end")
        return self._pending[-1] if self._pending else ""

    def take(self, *expected: str) -> str:
        if not self.peek() or (expected and self.peek() not in expected):
            raise ValueError(f"unexpected {self.peek() or 'end'}")
        return self._pending.pop()

    def expression(self, depth: int, level: int = 0) -> Any:
        if level == len(_LEVELS):
            return self._operand(depth)
        value = self.expression(depth, level + 1)
        while self.peek() in _LEVELS[level]:
            apply, right = _LEVELS[level][self.take()], self.expression(depth, level + 1)
            if not all(isinstance(side, int | float) and abs(side) < 1e300 for side in (value, right)):
                raise TypeError
            value = apply(value, right)
        return value

    def _operand(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        text = self.take()
        if text in ("+", "-"):
            value = self._operand(depth + 1)
            return -value if text == "-" else +value
        if text == "(":
            value = self.expression(depth + 1)
            self.take(")")
            return value
        if text == "{":
            items = []
            while self.peek() != "}":
                items.append(self.expression(depth + 1))
                if self.peek() != "}":
                    self.take(",")
            self.take("}")
            return items
        if text.startswith(('"', "'")) and text[1:].endswith(text[0]):
            string = re.sub(r"\\(\d+|.)", _unescaped, text[1:-1])
            return string + self._operand(depth + 1) if self.peek().startswith('"') else string
        return _scalar(text)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] not in _ESCAPES:
        raise ValueError(f"the escape {escape[0]} is not read")
    return _ESCAPES[escape[1]]


def _scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if (data_type := data_type_named(text)) is not None:
        return data_type
    if match := _INTEGER.fullmatch(text):
        return int(match[1], 8 if match[1].isdigit() and match[1].startswith("0") else 0)
    if text.lstrip(".")[:1].isdigit():
        return float(text.rstrip("fFlL"))
    raise ValueError(f"{text} is not a literal")
