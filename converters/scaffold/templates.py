"""The text of a skeleton.

A name from the model appears in three ways only: through `repr` as a string, through `ascii` in a comment, or as a
parameter when it is a plain ASCII identifier.
"""

import keyword
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from converters.conversion.report import Finding
from converters.scaffold.literals import MOST_ELEMENTS, source_of
from converters.scaffold.sightings import Input, Sighting
from custom_op.ir import DOMAIN
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin
from onnx_plugin.semantics.facts import is_float

_MOST_CASES = 3
_MOST_EXAMPLES = 4
_LONGEST_PARAMETER_LINE = 90
_UNKNOWN_SHAPE = (2, 3)


def plugin_text(name: str, blocker: Finding, sightings: Sequence[Sighting]) -> str:
    domain, version, op_type = split_origin(blocker.origin_type)
    claim = f"source={op_type!r}, domain={domain!r}, opsets=[{int(version)}]"
    nodes = "1 such node," if len(sightings) == 1 else f"{len(sightings)} such nodes, one"
    seen = [f"# The model has {nodes} named {blocker.example!a}."]
    if blocker.plugin is not None:
        seen.append(f"# This file replaces a plugin that refused: {blocker.reason!a}")
    seen += [f"#   {line}" for line in _observations(sightings)]
    count = max(len(each.outputs) for each in sightings)
    returns = "the output" if count == 1 else f"a tuple of the {count} outputs"
    imports = "Decline, decomposition" + ("" if domain == DOMAIN else ", reference")
    text = f'''\
"""A plugin to fill in. Check it with pytest or `onnx-plugin test`, and pass it to `convert` with --plugins."""

import numpy as np

from onnx_plugin import {imports}

{chr(10).join(seen)}


@decomposition({claim})
def {name}({_parameters(sightings, ["op"])}):
    # Build standard ops, as in `op.Relu(x0) * 2`, and return {returns}.
    # For a form that you do not cover, raise Decline("why").
    raise NotImplementedError("write the decomposition")
'''
    if domain == DOMAIN:  # its kernel is the oracle
        return text
    return f"""{text}

@reference({claim})
def {name}_reference({_parameters(sightings, [])}):
    # What the op computes, in numpy and from the vendor's description: the decomposition is checked against it.
    # Delete this function if onnxruntime runs the op.
    raise NotImplementedError("write the reference")
"""


def test_text(name: str, file: str, blocker: Finding, sightings: Sequence[Sighting], plugins: Sequence[str]) -> str:
    forms = dict.fromkeys(_case(blocker.origin_type, each) for each in sightings)
    cases = "".join(list(forms)[:_MOST_CASES])
    weight = "Weight, " * any(x is not None and x.is_weight for each in sightings for x in each.inputs)
    return f'''\
"""Checks the plugin beside this file on nodes like the model's. Run it with pytest."""

from pathlib import Path

import numpy as np

PLUGINS = [{", ".join([f"Path(__file__).with_name({file!r})", *map(repr, plugins)])}]


def test_{name}():
    # Imported here because --plugins runs every file of a folder, and converting must not need the test tools.
    from converters.testing import NodeCase, {weight}check_plugin

    rng = np.random.default_rng(0)
    cases = [
{cases}    ]
    for case in cases:
        check_plugin(case, plugins=PLUGINS)
'''


def _parameters(sightings: Sequence[Sighting], leading: list[str]) -> str:
    always = min(next((i for i, x in enumerate(each.inputs) if x is None), len(each.inputs)) for each in sightings)
    names = [*leading, *(f"x{index}" for index in range(max(len(each.inputs) for each in sightings)))]
    positional = [name + "=None" * (index >= always + len(leading)) for index, name in enumerate(names)]
    keywords, odd = [], False
    for name, values in _attributes(sightings).items():
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name) or _is_taken(name):
            odd = True
        elif len(values) < len(sightings):
            # The op's own default is in no model.
            keywords.append(f"{name}: {_type_name(values[0])} | None = None")
        else:
            keywords.append(f"{name}: {_type_name(values[0])}")
    positional += ["/"] * (odd and bool(positional))
    parts = [*positional, *(["*", *keywords] if keywords else []), *["**attrs"] * odd]
    line = ", ".join(parts)
    return line if len(line) <= _LONGEST_PARAMETER_LINE else "".join(f"\n    {part}," for part in parts) + "\n"


def _is_taken(name: str) -> bool:
    return re.fullmatch(r"op|np|attrs|Decline|NotImplementedError|x\d+", name) is not None


def _attributes(sightings: Sequence[Sighting]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for each in sightings:
        for name, value in each.attrs.items():
            values.setdefault(name, []).append(value)
    return values


def _type_name(value: Any) -> str:
    if isinstance(value, list):
        return f"list[{_type_name(value[0])}]" if value else "list"
    if isinstance(value, np.ndarray):
        return "np.ndarray"
    return type(value).__name__ if isinstance(value, int | float | str) else "object"


def _observations(sightings: Sequence[Sighting]) -> Iterator[str]:
    def examples(texts: Iterator[str]) -> str:
        distinct = list(dict.fromkeys(texts))
        shown = [text if len(text) <= 100 else f"{text[:100]}..." for text in distinct[:_MOST_EXAMPLES]]
        return ascii(" or ".join(shown) + " or others" * (len(distinct) > _MOST_EXAMPLES))[1:-1]

    for index in range(max(len(each.inputs) for each in sightings)):
        inputs = (each.inputs[index] if index < len(each.inputs) else None for each in sightings)
        yield f"input x{index}: {examples(map(_described, inputs))}"
    for name, values in _attributes(sightings).items():
        yield f"attribute {name!a}: {examples(map(_attribute, values))}"


def _described(given: Input | None) -> str:
    if given is None:
        return "absent"
    shape = (
        "of unknown rank"
        if given.shape is None
        else f"[{', '.join(str('?' if n is None else n) for n in given.shape)}]"
    )
    value = f" = {given.value.tolist()}" if given.value is not None and given.value.size <= 4 else ""
    dtype = "a tensor" if given.dtype is None else given.dtype
    return f"{dtype} {shape}{' weight' * given.is_weight}{value}{' (a guess)' * given.is_guess}"


def _attribute(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float):
        return source_of(float(str(np.float32(value))))
    if isinstance(value, np.ndarray):
        return source_of(value) if value.size <= MOST_ELEMENTS else _random(value.dtype, value.shape)
    # A graph has no literal, so the author has to supply it.
    return repr(value) if isinstance(value, int | str) else "None"


def _case(origin_type: str, sighting: Sighting) -> str:
    domain, version, op_type = split_origin(origin_type)
    sizes: dict[str | None, int] = {}
    inputs = "".join(f"                {_input(each, sizes)}\n" for each in sighting.inputs)
    attrs = ", ".join(f"{name!r}: {_attribute(value)}" for name, value in sighting.attrs.items())
    return f"""\
        NodeCase(
            {op_type!r},
            inputs=[
{inputs}            ],
            attrs={{{attrs}}},
            outputs={len(sighting.outputs) if all(sighting.outputs) else sighting.outputs},
            domain={"" if domain == STANDARD_DOMAIN else domain!r},
            version={int(version)},
        ),
"""


def _input(given: Input | None, sizes: dict[str | None, int]) -> str:
    if given is None:
        return "None,"
    if given.value is not None and (given.value.size <= 4 or not is_float(given.value.dtype)):
        text = source_of(given.value)
    else:
        shape = _UNKNOWN_SHAPE if given.shape is None else given.shape
        fixed = tuple(n if isinstance(n, int) else sizes.setdefault(n, 2 + len(sizes)) for n in shape)
        positive = given.value is not None and bool((given.value > 0).all())
        text = _random(np.dtype(np.float32) if given.dtype is None else given.dtype, fixed, positive)
    guess = given.is_guess or given.dtype is None or given.shape is None
    return (f"Weight({text})," if given.is_weight else f"{text},") + "  # a guess: the model does not say" * guess


def _random(dtype: np.dtype[Any], shape: tuple[int, ...], positive: bool = False) -> str:
    if is_float(dtype):
        values = f"rng.uniform(0.5, 2, {shape})" if positive else f"rng.standard_normal({shape})"
    elif dtype.kind == "O":
        values = f"rng.choice(['a', 'b'], {shape})"
    else:
        # Wide integers are mostly indices or masks, for which 0 and 1 are safe.
        values = f"rng.integers(0, {128 if dtype.kind in 'iu' and dtype.itemsize == 1 else 2}, {shape})"
    return f"{values}.astype({dtype.name!r})"
