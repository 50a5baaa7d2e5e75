"""Canonical IR from the `REG_OP` prototypes of CANN's C++ headers."""

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from custom_op._scope import Registry
from custom_op.errors import InputError
from custom_op.ir import CanonicalOp

_SUFFIXES = (".h", ".hh", ".hpp", ".inc")
_MAX_REMARKS = 20


class HeaderOp(NamedTuple):
    ir: CanonicalOp
    site: str


class HeaderTable:
    def __init__(self) -> None:
        self.by_type: dict[str, HeaderOp] = {}

    def absorb(self, other: Self) -> None:
        self.by_type = other.by_type | self.by_type


@dataclass
class _Reading:
    ops: list[HeaderOp] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def read_op_header(path: str | os.PathLike[str]) -> list[CanonicalOp]:
    """The canonical IR of each prototype, in the header's order.

    Junk that can be read past gives a warning. A prototype that cannot be read is a ValueError with its file and line.
    """
    reading = _read(Path(path))
    if reading.errors:
        raise InputError("\n".join(reading.errors))
    for message in reading.warnings:
        warnings.warn(message, stacklevel=2)
    return [op.ir for op in reading.ops]


def add_headers(path: str | os.PathLike[str], registry: Registry) -> list[str]:
    """Make the prototypes of a file, or of all headers below a folder, targets. Returns the warnings.

    In a folder, a prototype that cannot be read is only a warning. Of two with one name, the first counts.
    """
    root = Path(path).expanduser()
    files = (
        sorted(file for file in root.rglob("*") if file.suffix in _SUFFIXES and file.is_file())
        if root.is_dir()
        else [root]
    )
    table = registry.table(HeaderTable).by_type
    left_out: list[str] = []
    remarks: list[str] = []
    found = False
    for file in files:
        reading = _read(file)
        if reading.errors and file is root:
            raise InputError("\n".join(reading.errors))
        left_out += [f"{error}; this prototype is left out" for error in reading.errors]
        remarks += reading.warnings
        found |= bool(reading.ops)
        for op in reading.ops:
            if (first := table.setdefault(op.ir.op_type, op)).ir != op.ir:
                remarks.append(f"{op.site}: {op.ir.op_type} is declared differently at {first.site}, which counts")
    if not found:
        raise InputError("\n".join([f"{path} holds no readable REG_OP prototype", *left_out]))
    if (more := len(remarks) - _MAX_REMARKS) > 0:
        remarks[_MAX_REMARKS:] = [f"{path}: {more} more remarks of this kind, which custom_op.read_op_header shows"]
    return left_out + remarks


def _read(path: Path) -> _Reading:
    # Every command looks into the table of headers, but few have a header to parse.
    from custom_op.headers.prototypes import blocks, read_prototype
    from custom_op.headers.tokens import Unreadable, tokenize

    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"the op header {path} cannot be read: {error.strerror}") from error
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    tokens, macros = tokenize(data.decode(encoding, errors="replace"))
    reading = _Reading()

    def warn(line: int, message: str) -> None:
        if (located := f"{path}:{line}: {message}") not in reading.warnings[-8:]:
            reading.warnings.append(located)

    for block in blocks(tokens):
        try:
            reading.ops.append(HeaderOp(read_prototype(block, macros, warn), f"{path}:{block[0].line}"))
        except Unreadable as error:
            reading.errors.append(f"{path}:{error.line}: {error}")
    return reading
