"""Protobuf's wire format: just enough to step over fields and to replace some."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

_WINDOW = 1 << 16
_LONGEST_HEADER = 20
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class WireError(Exception):
    """The bytes are no protobuf message."""


class TruncatedError(WireError):
    """A field runs past the end of its message."""


class UnusualError(WireError):
    """The message may be legal, but is better left to protobuf's parser: it has a group, or very many fields."""


class Field(NamedTuple):
    """A field whose header begins at `head`, and whose payload lies from `start` to `end`."""

    number: int
    head: int
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def field_header(number: int, length: int) -> bytes:
    """The tag and length that come before a length-delimited payload."""
    header = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value > 127:
            header.append(value & 127 | 128)
            value >>= 7
        header.append(value)
    return bytes(header)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise WireError("a number of more than ten bytes")


class Wire:
    """Bytes that are read through a small window, so that what is stepped over is never loaded."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._base = 0
        self._window = b""

    def slice(self, start: int, end: int) -> bytes:
        if self._base <= start and end <= self._base + len(self._window):
            return self._window[start - self._base : end - self._base]
        return self._read(start, end - start)

    def fields(self, start: int, end: int, at_least: int = 0, most_fields: int = sys.maxsize) -> Iterator[Field]:
        """The fields of the message between two offsets whose payload has `at_least` so many bytes."""
        base, window = self._base, self._window
        head = start
        for _ in range(most_fields + 1):
            if head >= end:
                return
            at = head - base
            if at < 0 or at + _LONGEST_HEADER > len(window):
                base, window, at = head, self._read(head, _WINDOW), 0
                self._base, self._window = base, window
            try:
                tag, size = window[at], window[at + 1]
                if tag & 135 == _DELIMITED and size < 128:  # One byte of tag and one of length, as most nodes have.
                    at += 2
                else:
                    tag, at = _varint(window, at)
                    at, size = _payload(tag & 7, window, at)
            except IndexError:
                raise TruncatedError from None
            if tag < 8:
                raise WireError("a field numbered zero")
            following = base + at + size
            if following > end:
                raise TruncatedError
            if size >= at_least:
                yield Field(tag >> 3, head, base + at, following)
            head = following
        raise UnusualError

    def is_plain(self, field: Field) -> bool:
        """Whether a field is length-delimited with the shortest header, so that writing that anew hides no fault."""
        return self.slice(field.head, field.start) == field_header(field.number, field.size)


def _payload(wire_type: int, window: bytes, at: int) -> tuple[int, int]:
    if wire_type == _DELIMITED:
        size, at = _varint(window, at)
        return at, size
    if wire_type == _VARINT:
        return at, _varint(window, at)[1] - at
    if wire_type in (_FIXED32, _FIXED64):
        return at, 4 if wire_type == _FIXED32 else 8
    raise UnusualError if wire_type == 3 else WireError(f"wire type {wire_type}")
