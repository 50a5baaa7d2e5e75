"""From a recipe to a node with arrays, and the variations of one that works."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from hypothesis import strategies as st
from numpy.typing import ArrayLike

from converters.testing.cases import NodeCase, Weight, stored_attrs
from converters.testing.recipes import Kind, Recipe, expanded
from converters.testing.signatures import Signature
from converters.testing.strategies import random_array
from onnx_plugin.hints import Hints, bound_hint, call_hint
from onnx_plugin.semantics.facts import is_float

_HINT_ROUNDS = 3


@dataclass(frozen=True)
class Form:
    recipe: Recipe
    outputs: int
    weights: bool = False
    """Whether the inputs after the first are initializers."""
    dynamic: bool = False
    scale: float = 1
    seed: int = 0

    @property
    def rank(self) -> int:
        return len(self.recipe.get(("axes", 0), ()))


@st.composite
def variations(draw: st.DrawFn, forms: Sequence[Form], signature: Signature) -> Form:
    """Other sizes, values and attributes for a form that works, and optional inputs left out. Ranks and dtypes stay."""
    form = draw(st.sampled_from(sorted(forms, key=lambda each: each.rank)))
    # What each part may be, the simplest first, since that is what hypothesis shrinks towards.
    table: dict[Any, list[Any]] = {"outputs": [1, form.outputs], "weights": [form.weights, True]}
    table |= {"dynamic": [False, True], "scale": [form.scale, 4, 0.1]}
    for index, slot in enumerate(expanded(signature)):
        if slot.optional:
            table["axes", index] = [None, form.recipe["axes", index]]
    for option in signature.attrs:
        working = form.recipe["attr", option.name]
        others = [each for each in option.values if working is None or type(each) is type(working)]
        table["attr", option.name] = [*([] if option.required else [None]), working, *others]
    used = "".join(axis for (part, _), axes in form.recipe.items() if part == "axes" for axis in axes or ())
    for (part, letter), size in form.recipe.items():
        if part == "size" and letter in used:
            # Many ops take few sizes, so the one that works comes up often.
            table[part, letter] = sorted([1, 2, 3, 4, 6, 8, *[size] * 4])
    for key, values in table.items():
        form = _with(form, key, values[draw(st.integers(0, len(values) - 1))])
    return replace(form, seed=draw(st.integers(0, 999)))


def _with(form: Form, key: Any, value: Any) -> Form:
    return replace(form, **{key: value}) if isinstance(key, str) else replace(form, recipe={**form.recipe, key: value})


def build(form: Form, node: NodeCase, signature: Signature, hints: Hints | None) -> NodeCase:
    """`node` with the form's inputs, attributes and outputs, after the op's hint has had its say."""
    node = replace(node, attrs={name: value for (part, name), value in form.recipe.items() if part == "attr"})
    inputs, counts = [], dict[str, int]()
    for slot, draft in zip(expanded(signature), _drafts(form.recipe), strict=True):
        if draft is not None or not slot.variadic:
            inputs.append(draft)
        if slot.variadic and signature.is_custom:
            counts[slot.name] = counts.get(slot.name, 0) + (draft is not None)
    counts |= {name: counts.get(name, max(counts.values(), default=2)) for name in signature.dynamic_outputs}
    outputs = max(form.outputs, signature.fewest_outputs)
    if signature.is_custom:
        outputs = signature.outputs + sum(counts[name] - 1 for name in signature.dynamic_outputs)
    if (hint := bound_hint(hints, "inputs")) is not None:
        for _ in range(_HINT_ROUNDS):
            call_hint(hint, np.random.default_rng(form.seed), inputs, stored_attrs(node))
    rng = np.random.default_rng(form.seed)
    largest_index = min(inputs[0].shape if inputs and inputs[0] else (), default=2) - 1
    arrays = [draft and draft.array(rng, form.scale, largest_index) for draft in inputs]
    given = [Weight(x) if form.weights and index and x is not None else x for index, x in enumerate(arrays)]
    return replace(node, inputs=given, outputs=outputs, counts=counts)


class Draft:
    """One input on its way to being an array. It is the `Feed` that an op's hints get."""

    constant = None

    def __init__(self, shape: tuple[int, ...], kind: Kind) -> None:
        self.shape, self.dtype = shape, kind.dtype
        self._is_positive = kind.positive
        self._range: tuple[float, float] | None = None
        self._padding: str | None = None
        self._values: np.ndarray | None = None

    def resize(self, *sizes: int | None) -> None:
        old = ((self.shape or (2,)) * len(sizes))[: len(sizes)]  # the hint knows the rank better than our guess
        self.shape = tuple(kept if size is None else int(size) for kept, size in zip(old, sizes, strict=True))

    def between(self, low: float, high: float) -> None:
        first, last = self._range or (low, high)
        if max(first, low) <= min(last, high):  # of two requests that contradict each other, the first wins
            self._range = max(first, low), min(last, high)

    def mask(self, padding: Literal["either", "left", "right"] = "either") -> None:
        self._padding = padding

    def fill(self, values: ArrayLike) -> None:
        self._values = np.asarray(values)

    def array(self, rng: np.random.Generator, scale: float, largest_index: int) -> np.ndarray:
        if (values := self._values) is not None:
            fits = values.size == np.prod(self.shape)
            return (values.reshape(self.shape) if fits else np.broadcast_to(values, self.shape)).astype(self.dtype)
        if self._padding is not None and self.shape:
            ones = np.arange(self.shape[-1]) < rng.integers(1, self.shape[-1] + 1, (*self.shape[:-1], 1))
            left = self._padding == "left" or (self._padding == "either" and rng.random() < 0.5)
            return (ones[..., ::-1] if left else ones).astype(self.dtype)
        if self._range is not None or self._is_positive:
            return random_array(rng, self.shape, self.dtype, *(self._range or (0.5, 2)))
        if is_float(self.dtype):
            return np.asarray(random_array(rng, self.shape, self.dtype) * scale, self.dtype)
        return random_array(rng, self.shape, self.dtype, *((0, largest_index) if self.dtype.itemsize > 1 else ()))


def _drafts(recipe: Recipe) -> list[Draft | None]:
    def size(axis: str) -> int:
        factor, letter = axis.rstrip("abcdznk"), axis.lstrip("0123456789")
        return int(factor or 1) * int(recipe["size", letter] if letter else 1)

    shapes = [axes for (part, _), axes in recipe.items() if part == "axes"]
    return [
        None if axes is None else Draft(tuple(map(size, axes)), recipe["kind", index])
        for index, axes in enumerate(shapes)
    ]
