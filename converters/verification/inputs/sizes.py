"""The size of each free axis of the model's inputs in one trial."""

import ast
import operator
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from converters.verification.inputs.guesses import STEP_APART, Guess
from onnx_plugin.semantics.sizes import NO_NAME

Dim = int | str | None
Key = str | tuple[str, int]  # a symbol, or the input and axis of a size without one

_ENCODER = "(?<![a-z])enc"  # not as in "sequence"
_CACHE_ROOM = 8
_MOST_APART = 4  # sizes of one kind that differ, so that a model with hundreds of names stays small
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Port:
    """A graph input that needs a value."""

    name: str
    dtype: np.dtype
    dims: tuple[Dim, ...] | None
    is_sequence: bool = False


class Sizes:
    """A size is fixed by the model or the user, asked for by a node that reads it, or else guessed from its name."""

    def __init__(self, ports: Sequence[Port], guess: Guess, fixed: Mapping[str, Sequence[int]], images: bool) -> None:
        self._guess = guess
        self._images = images
        self._fixed = fixed
        self._ranks = {port.name: len(port.dims) for port in ports if port.dims is not None}
        self._dims = {port.name: _named(port.dims) for port in ports if port.dims is not None}
        self._names = [port.name for port in ports]
        self._elsewhere = {dim for name, dims in self._dims.items() if "past" not in name.lower() for dim in dims}
        self._asked: dict[Key, int] = {}
        self._taken: set[Key] = set()
        self._of_kind: dict[int, dict[Hashable, int]] = {}
        self._past = next((key for key, place in self._free() if self._is_past(key, *place)), None)
        for name, dims in self._dims.items():
            # Exporters often give a decoder's mask the new tokens' length, though it spans the cache too.
            own = self._past is not None and "mask" in name.lower() and not re.search(_ENCODER, name.lower())
            if own and len(dims) == 2 and not isinstance(dims[1], int) and not guess.alike:
                dims[1] = dims[1] if _is_total(dims[1]) else f"total of {name}"
        self._places = dict(reversed(self._free()))
        self._pinned = {
            self._key(name, axis): int(size)
            for name, shape in fixed.items()
            for axis, size in enumerate(shape)
            if name in self._dims and not isinstance(self._dims[name][axis], int)
        }

    def shape(self, name: str) -> tuple[int, ...]:
        if name in self._fixed:
            return tuple(int(size) for size in self._fixed[name])
        dims = self._dims.get(name) or [None] * self._ranks.get(name, self._guess.rank)
        return tuple(dim if isinstance(dim, int) else self._size(dim or (name, axis)) for axis, dim in enumerate(dims))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: self.shape(name) for name in self._names}

    @property
    def past(self) -> int | None:
        """The length of the cache, if the model has one."""
        return None if self._past is None else self._size(self._past)

    def of_symbol(self, symbol: str) -> int | None:
        return self._size(symbol) if symbol in self._places else None

    def _is_free(self, name: str, axis: int) -> bool:
        declared = self._dims.get(name)
        return name not in self._fixed and (declared is None or not isinstance(declared[axis], int))

    def ask(self, name: str, sizes: Sequence[int | None]) -> None:
        if name not in self._dims and (name, -1) not in self._taken:
            self._taken.add((name, -1))
            self._ranks[name] = len(sizes)
        if len(sizes) != len(self.shape(name)):
            return
        for axis, size in enumerate(sizes):
            key = self._key(name, axis)
            if size is not None and size >= 0 and self._is_free(name, axis) and key not in self._taken:
                self._taken.add(key)
                self._asked[key] = int(size)

    def start_round(self) -> None:
        """The sizes stay, but each may be asked for anew."""
        self._taken.clear()

    def _key(self, name: str, axis: int) -> Key:
        dim = self._dims[name][axis] if name in self._dims else None
        return dim if isinstance(dim, str) else (name, axis)

    def _free(self) -> list[tuple[Key, tuple[str, int]]]:
        places = [(name, axis) for name, dims in self._dims.items() for axis in range(len(dims))]
        return [(self._key(*place), place) for place in places if not isinstance(self._dims[place[0]][place[1]], int)]

    def _size(self, key: Key) -> int:
        for chosen in (self._pinned, self._asked):
            if key in chosen:
                return chosen[key]
        name, axis = self._places[key] if isinstance(key, str) else key
        guess, rank = self._guess, self._ranks.get(name, self._guess.rank)
        words = key.lower() if isinstance(key, str) else ""
        if _is_total(words):
            return (self.past or 0) + self._new_tokens()
        if self._is_past(key, name, axis):
            return guess.past
        if (computed := self._computed(key)) is not None:
            return computed
        if not words and (twin := self._twin(rank, axis)) is not None:
            return twin
        if guess.alike:
            return guess.width
        if "max" in words:
            return guess.past + guess.sequence + _CACHE_ROOM
        size = self._by_kind(words, rank, axis)
        if not guess.apart:
            return size
        others = self._of_kind.setdefault(size, {})
        steps = others.setdefault(key if words else (rank, axis), len(others)) % _MOST_APART
        # A network that halves an image several times needs a multiple of its usual size.
        return size + steps * (size if size == guess.image else STEP_APART)

    def _by_kind(self, words: str, rank: int, axis: int) -> int:
        guess = self._guess
        if "batch" in words or (axis == 0 and rank > 1 and "seq" not in words):
            return guess.batch
        if self._images and rank >= 4 and axis >= 1 and not re.search("seq|len|chan", words):
            return guess.image
        if re.search(f"{_ENCODER}|kv|key|context", words):
            return guess.sequence + 2
        if re.search("seq|len", words) or (axis == 1 and not re.search("hidden|feat|dim|chan", words)):
            return 1 if guess.decodes and self._past is not None else guess.sequence
        return guess.width

    def _is_past(self, key: Key, name: str, axis: int) -> bool:
        words = key.lower() if isinstance(key, str) else ""
        if _is_total(words) or re.search(f"{_ENCODER}|max", words) or "encoder" in name:
            return False
        own = not words or key not in self._elsewhere
        return "past" in words or ("past" in name.lower() and axis == self._ranks.get(name, 0) - 2 > 0 and own)

    def _new_tokens(self) -> int:
        """The second axis of the first input that is neither a mask nor a cache, such as the token ids."""
        for name, dims in self._dims.items():
            if len(dims) > 1 and not re.search("mask|past|cache|encoder", name.lower()) and not _is_total(dims[1]):
                return dims[1] if isinstance(dims[1], int) else self._size(self._key(name, 1))
        return self._guess.sequence

    def _twin(self, rank: int, axis: int) -> int | None:
        """A nameless axis follows the same one of another input: token ids and their mask, say."""
        for key, size in (self._asked | self._pinned).items():
            if isinstance(key, tuple) and (self._ranks.get(key[0]), key[1]) == (rank, axis):
                return size
        return None

    def _computed(self, key: Key) -> int | None:
        """The value of a symbol such as `2*n + 1`."""

        def value(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                return node.value
            if isinstance(node, ast.Name) and node.id != key:
                return self._size(node.id)
            raise KeyError(node)

        if not isinstance(key, str) or not re.fullmatch(r"[\w\s+\-*/()]{1,200}", key) or key.isidentifier():
            return None
        try:
            return max(value(ast.parse(key.strip(), mode="eval").body), 0)
        except (SyntaxError, KeyError, ZeroDivisionError):
            return None


def _named(dims: Sequence[Dim]) -> list[Dim]:
    return [None if dim in NO_NAME else dim for dim in dims]


def _is_total(dim: Dim) -> bool:
    """`past_sequence_length + 1` is how a common exporter spells the length of the cache and the new tokens."""
    return isinstance(dim, str) and ("total" in dim.lower() or ("past" in dim.lower() and "+" in dim))
