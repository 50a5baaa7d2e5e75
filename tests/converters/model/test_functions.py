import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.parser import parse_model

from converters.model import inline_functions, read_model, sort_nodes, walk_nodes
from custom_op.errors import InputError

HEAD = '<ir_version: 10, opset_import: ["" : 17, "l" : 1]> g (float[3] x) => (float[3] y)'
DEF = '<domain: "l", opset_import: ["" : 17, "l" : 1]>'
X = np.array([-2, 0.5, 3], np.float32)
TRUE = "c = Constant <value = bool {1}> ()"

CASES = {
    "nested, and called twice": (
        f"""{{ t = l.F(x)  y = l.F(t) }}
        {DEF} F (p) => (q) {{ t = l.G(p)  q = Add(t, p) }}
        {DEF} G (p) => (q) {{ t = Neg(p)  q = Mul(t, t) }}""",
        (X * X + X) ** 2 + X * X + X,
    ),
    "attributes: passed on, by default, absent": (
        f"""{{ a = l.F <s = 0.5> (x)  b = l.F(x)  c = l.H(x)  y = Sum(a, b, c) }}
        {DEF} F <s> (p) => (q) {{ q = l.G <k: float = @s> (p) }}
        {DEF} G <k: float = 0.25> (p) => (q) {{ q = LeakyRelu <alpha: float = @k> (p) }}
        {DEF} H <k> (p) => (q) {{ q = LeakyRelu <alpha: float = @k> (p) }}""",
        np.where(X < 0, X * (0.5 + 0.25 + 0.01), 3 * X),
    ),
    "omitted inputs and outputs": (
        f"""{{ one = Constant <value = float {{1}}> ()  "", a = l.F(x, , one)  b = l.F(x)  y = Add(a, b) }}
        {DEF} F (p, low, high) => (q, r) {{ q = Clip(p, low, high)  r = Neg(q) }}""",
        X - np.minimum(X, 1),
    ),
    "an output that is an input, or repeated": (
        f"{{ a, b, c = l.F(x)  y = Sum(a, b, c) }} {DEF} F (p) => (p, q, q) {{ q = Relu(p) }}",
        X + 2 * np.maximum(X, 0),
    ),
    "names that are taken": (
        f'{{ "y/t" = Neg(x)  t = Abs(x)  y = l.F("y/t", t) }} {DEF} F (t0, x) => (q) {{ t = Relu(t0)  q = Add(t, x) }}',
        np.maximum(-X, 0) + abs(X),
    ),
    "a call in a branch, and a branch in a function": (
        f"""{{ {TRUE}  y = If(c) <then_branch = a () => (float[3] r) {{ r = l.F(x, c) }},
                                else_branch = b () => (float[3] s) {{ s = l.F(x, c) }}> }}
        {DEF} F (p, c) => (q) {{ t = Neg(p)
            q = If(c) <then_branch = a () => (float[3] x) <float[1] r = {{2}}> {{ x = Mul(t, r) }},
                       else_branch = b () => (float[3] x) {{ x = Abs(p) }}> }}""",
        -2 * X,
    ),
    "a loop input that hides a function input": (
        f"""{{ y = l.F(x) }}
        {DEF} F (p) => (q) {{ n = Constant <value = int64 {{3}}> ()  {TRUE}
            q = Loop(n, c, p) <body = b (int64 i, bool go, float[3] p) => (bool on, float[3] r) {{
                on = Identity(go)  r = Add(p, p) }}> }}""",
        8 * X,
    ),
    "a graph as attribute": (
        f"""{{ t = Abs(x)  y = l.F <g = a () => (float[3] r) {{ r = Neg(t) }}> (x) }}
        {DEF} F <g> (p) => (q) {{ {TRUE}  t = Relu(p)
            u = If(c) <then_branch: graph = @g, else_branch = b () => (float[3] r) {{ r = Neg(t) }}>
            q = Add(u, t) }}""",
        np.maximum(X, 0) - abs(X),
    ),
    "overloads, and an import that only a function has": (
        """{ a = l.F:one(x)  y = l.F:two(a) }
        <domain: "l", overload: "one", opset_import: ["" : 13]> F (p) => (q) { q = Relu(p) }
        <domain: "l", overload: "two", opset_import: ["ai.onnx.ml" : 1]>
        F (p) => (q) { q = ai.onnx.ml.Binarizer <threshold = 1.0> (p) }""",
        X > 1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_inlining_keeps_the_meaning(name):
    text, expected = CASES[name]
    model = parse_model(HEAD + text)
    inline_functions(model)
    assert not model.functions and not sort_nodes(model)
    onnx.checker.check_model(model, full_check=True)
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_inlining_in_steps_gives_the_same_names():
    at_once, in_steps = (parse_model(HEAD + CASES["nested, and called twice"][0]) for _ in range(2))
    inline_functions(at_once)
    inline_functions(in_steps, lambda call: call.output == ["y"])
    assert [node.op_type for node in walk_nodes(in_steps.graph)] == ["F", "G", "Add"]
    inline_functions(in_steps, lambda call: call.op_type == "F")
    assert [function.name for function in in_steps.functions] == ["G"]
    inline_functions(in_steps)
    assert in_steps == at_once


def _chain(length, body):
    functions = [f"{DEF} F{level} (p) => (q) {{ {body.format(f'l.F{level + 1}')} }}" for level in range(length)]
    return f"{{ y = l.F0(x) }} {' '.join(functions)} {DEF} F{length} (p) => (q) {{ q = Neg(p) }}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{{ y = l.F(x) }} {DEF} F (p) => (q) {{ q = l.G(p) }} {DEF} G (p) => (q) {{ q = l.F(p) }}", "recursive"),
        (_chain(60, "t = {0}(p)  q = {0}(t)"), "2,000,000 nodes"),
        (_chain(1000, "q = {0}(p)"), "limit is 100 levels"),
        (f"{{ y = l.F(x) }} {DEF} F (p) => (q) {{ q = Neg(p) }} {DEF} F (p) => (q) {{ q = Abs(p) }}", "defined twice"),
    ],
    ids=["recursion", "doubling", "depth", "twins"],
)
def test_reading_refuses_what_cannot_be_expanded(text, cause):
    with pytest.raises(InputError, match=cause):
        read_model(parse_model(HEAD + text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{{ y = l.F(x, x) }} {DEF} F (p) => (q) {{ q = Neg(p) }}", "more inputs"),
        ('{ y = l.F(x) } <domain: "l", opset_import: ["" : 11]> F (p) => (q) { q = Softmax(p) }', "version 11"),
        (_chain(40, "q = If(p) <then_branch = a () => (float r) {{ r = {0}(p) }}>"), "limit is 31"),
    ],
    ids=["arity", "opset", "nesting"],
)
def test_calls_that_cannot_be_inlined(text, cause):
    with pytest.raises(InputError, match=cause):
        inline_functions(parse_model(HEAD + text))
