"""Splits a C++ header into tokens. Nothing is included, evaluated or run."""

import re
from bisect import bisect_right
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<blank> [^\S\n]+ | //[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<newline> \n )
    | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.){1,4}'
    | \.?\d (?:[eE][+-]|[\w.])*
    | \w+ | :: | << | >> | .
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    text: str
    line: int


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def tokenize(source: str) -> tuple[list[Token], dict[str, list[Token]]]:
    """The tokens outside comments, directives and `#if 0`, and the macros that take no arguments.

    A macro with two meanings is left out, since either could be the one that a prototype sees.
    """
    tokens: list[Token] = []
    macros: dict[str, list[Token]] = {}
    ambiguous: set[str] = set()
    skipping = 0  # the depth of conditionals from the enclosing `#if 0`
    for line, call_like in _logical_lines(source):
        if line[0].text != "#":
            tokens += [] if skipping else line
            continue
        directive, *words = _texts(line[1:]) or [""]
        if skipping:
            if directive in ("if", "ifdef", "ifndef"):
                skipping += 1
            elif directive == "endif" or (skipping == 1 and directive in ("else", "elif")):
                skipping -= 1
        elif directive == "if" and words == ["0"]:
            skipping = 1
        elif directive == "define" and words and not call_like:
            name, *body = words
            if _texts(macros.setdefault(name, line[3:])) != body:
                ambiguous.add(name)
    return tokens, {name: body for name, body in macros.items() if name not in ambiguous}


def _texts(tokens: list[Token]) -> list[str]:
    return [token.text for token in tokens]


def _logical_lines(source: str) -> list[tuple[list[Token], bool]]:
    """Each line's tokens, and whether a `(` directly follows the third, as in `#define F(x)`."""
    starts = []
    pieces, length = [], 0
    for physical in re.split(r"\r\n|\r|\n", source):
        starts.append(length)
        stripped = physical.rstrip()
        pieces.append(stripped[:-1] if stripped.endswith("\\") else physical + "\n")
        length += len(pieces[-1])
    text = "".join(pieces) + "\n"
    lines: list[tuple[list[Token], bool]] = []
    line: list[Token] = []
    call_like = False
    for match in _TOKEN.finditer(text):
        if match.lastgroup is None:
            line.append(Token(match.group(), bisect_right(starts, match.start())))
            call_like |= len(line) == 3 and text.startswith("(", match.end())
        elif match.lastgroup == "newline" and line:
            lines.append((line, call_like))
            line, call_like = [], False
    return [*lines, (line, call_like)] if line else lines


def split_commas(tokens: list[Token]) -> list[list[Token]]:
    """Split at the commas outside any bracket."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text in ("(", "{")) - (token.text in (")", "}"))
        if token.text == "," and depth <= 0:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def spelled(tokens: list[Token]) -> str:
    return "".join(_texts(tokens))[:80]
