"""Guesses at an op's inputs: ranks, dtypes and how the axes of different inputs go together.

Nothing states these, so they are searched for. The judge is the op's oracle, which must run and give numbers.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from converters.testing.signatures import Signature, Slot

Axes = tuple[str, ...]
"""An axis is a letter, a number, or a number times a letter."""

Recipe = dict[tuple[str, Any], Any]
"""A choice for each of `("axes", input)`, `("kind", input)`, `("attr", name)` and `("size", letter)`."""

# The first input's axes, by rank: batch, channel or sequence, spatial ones, and the last.
MAIN_AXES: dict[int, Axes] = {1: ("z",), 2: ("a", "z"), 3: ("a", "b", "z"), 4: ("a", "b", "c", "z"), 5: (*"abcd", "z")}
# All different, so that axes cannot be confused. Those that ops like to split have many divisors.
_SIZES = {"a": [2], "b": [6, 3, 4], "c": [5, 8, 12], "d": [4], "z": [12, 4, 3, 2, 16], "n": [7], "k": [3, 1]}
_KINDS = ["float32", "positive", "int64", "bool", "int32", "uint8", "int8", "float16"]
_KIND_BY_NAME = {"positive": "var|scale", "bool": "^cond", "int64": "ind[ei]|idx|(^|_)ids?$|position|length|shape"}
_VECTOR = re.compile(r"gamma|gain|beta|bias|scale|weight|shift|slope|mean|var|offset|alpha|zero|^[wg]$")
_NEAR_STEPS, _STEPS, _STEPS_PER_WALK = 100, 300, 100


@dataclass(frozen=True)
class Kind:
    dtype: np.dtype[Any]
    positive: bool = False


def expanded(signature: Signature) -> list[Slot]:
    """One slot per input of the node. A variadic port gets three, of which the last may go."""
    slots = []
    for slot in signature.inputs:
        copies = (False, False, True) if slot.variadic else (slot.optional,)
        slots += [Slot(slot.name, optional, slot.variadic, slot.dtypes) for optional in copies]
    return slots


def choices(signature: Signature, rank: int) -> dict[tuple[str, Any], list[Any]]:
    """What each part of a recipe may be, the likeliest first. None is an absent input or attribute."""
    main = MAIN_AXES[rank]
    table: dict[tuple[str, Any], list[Any]] = {}
    for index, slot in enumerate(expanded(signature)):
        table["axes", index] = _axes(slot, main, signature.multiplies) if index else [main]
        table["kind", index] = _kinds(slot)
    for option in signature.attrs:
        table["attr", option.name] = list(option.values or [""]) if option.required else [None, *option.values]
    return table | {("size", letter): sizes for letter, sizes in _SIZES.items()}


def search(table: Mapping[tuple[str, Any], list[Any]], score: Callable[[Recipe], float]) -> Iterator[Recipe]:
    """Recipes that score infinity, the plainest first. A lower score says how far the oracle got."""
    scores: dict[tuple[int, ...], float] = {}
    keys = list(table)

    def recipe(picks: tuple[int, ...]) -> Recipe:
        return {key: table[key][pick] for key, pick in zip(keys, picks, strict=True)}

    def scored(picks: tuple[int, ...]) -> float:
        if picks not in scores:
            scores[picks] = score(recipe(picks))
        return scores[picks]

    def changed(picks: tuple[int, ...], place: int, pick: int) -> tuple[int, ...]:
        return (*picks[:place], pick, *picks[place + 1 :])

    def plainest(picks: tuple[int, ...]) -> tuple[int, ...]:
        for place in range(len(keys)):
            simpler = (changed(picks, place, pick) for pick in range(picks[place]))
            picks = next((each for each in simpler if each not in given and scored(each) == np.inf), picks)
        return picks

    rng, start = random.Random(0), (0,) * len(keys)
    moves = sorted(
        ((place, pick) for place, key in enumerate(keys) for pick in range(1, len(table[key]))), key=itemgetter(1)
    )
    given: set[tuple[int, ...]] = set()
    # Many optional inputs are hard to guess at once. `plainest` adds them one by one to a recipe that has none.
    bare = tuple(len(table[key]) - 1 if key[0] == "axes" and table[key][-1] is None else 0 for key in keys)
    near = [start, *(changed(start, *move) for move in moves[:_NEAR_STEPS]), bare]
    current = start

    def candidates() -> Iterator[tuple[tuple[int, ...], bool]]:
        """Those near the start, and then a walk from the best so far; each with whether the walk begins anew."""
        yield from ((picks, False) for picks in near)
        for step in range(_STEPS):
            is_anew = step % _STEPS_PER_WALK == 0
            picks = bare if is_anew else current
            for place in rng.sample(range(len(keys)), rng.choice([1, 1, 2, 3])):
                picks = changed(picks, place, int(len(table[keys[place]]) * rng.random() ** 2))
            yield picks, is_anew

    for candidate, is_anew in candidates():
        if scored(candidate) == np.inf:
            if candidate not in given and (candidate := plainest(candidate)) not in given:
                given.add(candidate)
                yield recipe(candidate)
        elif is_anew or scored(current) == np.inf or scored(candidate) >= scored(current):
            current = candidate


def _axes(slot: Slot, main: Axes, multiplies: bool) -> list[Axes | None]:
    channel = main[min(1, len(main) - 1)]
    vectors: list[Axes] = [("z",), (channel,), ("n",)]
    matrices: list[Axes] = [("z", "n"), ("n", "z"), ("n", channel, *"k" * (len(main) - 2))]
    others: list[Axes] = [main[:-1], (*main[:-1], "n"), (*main[:-2], "z", "n"), ("a",), ("a", channel), (channel, "z")]
    others += [(), ("1",), (*main[:-1], "1"), ("2z",), ("z", "z"), ("z", "3z"), ("3z",), (str(len(main)),)]
    name = slot.name.lower()
    if multiplies and name.startswith("w"):
        order = [*matrices, main, *vectors]
    elif _VECTOR.search(name) and not slot.variadic:
        order = [*(vectors[::-1] if multiplies and "bias" in name else vectors), (), main, *matrices]
    else:
        order = [main, *matrices, *vectors] if multiplies else [main, *vectors, *matrices]
    return [*dict.fromkeys(order + others), *([None] if slot.optional else [])]


def _kinds(slot: Slot) -> list[Kind]:
    name = slot.name.lower()
    first = next((kind for kind, pattern in _KIND_BY_NAME.items() if re.search(pattern, name)), "float32")
    order = dict.fromkeys([first, *_KINDS])
    kinds = [Kind(np.dtype("float32"), True) if each == "positive" else Kind(np.dtype(each)) for each in order]
    if not slot.dtypes:
        return kinds[:-1]
    return [kind for kind in kinds if kind.dtype in slot.dtypes] or [Kind(dtype) for dtype in slot.dtypes]
