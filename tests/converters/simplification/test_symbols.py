"""Sizes are read once where they are equal on every input, and only there."""

import numpy as np
import pytest

from tests.converters.simplification.checks import simplified
from tests.models import parse

_WEIGHTS = """int64[1] second = {1}, int64[1] end = {99}, float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8},
    int64[1] last = {2}, int64[3] heads = {0, -1, 2}, int64[3] back = {0, -1, 4}, int64[3] mixed = {2, -1, 2},
    int64[6] wider = {0, 0, 0, 0, 0, 4}, int64[6] longer = {0, 1, 0, 0, 0, 0}"""


def _sizes_read(nodes, *shapes):
    """How many of the lengths of `x` and `t` are still read. `z` has the names of `x`, but not always its sizes."""
    model = parse(
        f"""(float[b, n, 4] x, float[b, n, 4] z) => (int64[2] y) <{_WEIGHTS}> {{
            {nodes}
            of_x = Shape<start=1, end=2>(x)  of_t = Shape<start=1, end=2>(t)  y = Concat<axis=0>(of_x, of_t)
        }}"""
    )
    trials = [{"x": np.ones((*x, 4), np.float32), "z": np.ones((*z, 4), np.float32)} for x, z in shapes]
    result = simplified(model, *trials)
    [joined] = [node for node in result.graph.node if node.output == ["y"]]
    return len(set(joined.input))


@pytest.mark.parametrize(
    "nodes",
    [
        "t = MatMul(x, w)",
        "t = Pad(x, wider)",
        "m = ReduceMean<axes=[2]>(x)  t = Div(x, m)",
        "u = Transpose<perm=[1, 0, 2]>(x)  v = Relu(u)  t = Transpose<perm=[1, 0, 2]>(v)",
        "u = Reshape(x, heads)  v = Softmax(u)  t = Reshape(v, back)",
        "u = Transpose<perm=[1, 0, 2]>(x)  s = Shape(x)  t = Reshape<allowzero=1>(u, s)",
    ],
)
def test_a_size_that_is_handed_on_is_read_once(nodes):
    assert _sizes_read(nodes, [(2, 3), (2, 3)], [(1, 5), (2, 1)]) == 1


@pytest.mark.parametrize(
    ("nodes", "x", "z"),
    [
        pytest.param("t = Relu(z)", (2, 3), (2, 5), id="one name for two sizes"),
        pytest.param("t = Add(x, z)", (2, 1), (2, 5), id="a broadcast"),
        pytest.param("t = PRelu(x, z)", (2, 1), (2, 5), id="a broadcast that onnx does not expect"),
        pytest.param('t = Einsum<equation="abc,abc->abc">(x, z)', (2, 1), (2, 5), id="the same in Einsum"),
        pytest.param("t = Slice(x, second, end, second)", (2, 3), (2, 3), id="a slice"),
        pytest.param("t = Pad(x, longer)", (2, 3), (2, 3), id="padding"),
        pytest.param("s = Shape(z)  p = Concat<axis=0>(s, s)  t = Pad(x, p)", (2, 3), (1, 1), id="computed padding"),
        pytest.param("t = Concat<axis=1>(x, x)", (2, 3), (2, 3), id="a concatenation"),
        pytest.param("t = Reshape(x, heads)", (2, 3), (2, 3), id="a multiple"),
        pytest.param("t = Reshape(x, mixed)", (3, 3), (2, 3), id="a product with another size"),
        pytest.param("s = Shape(x)  t = Reshape(z, s)", (2, 0), (2, 5), id="a 0 that copies a size"),
        pytest.param("e = Slice(x, end, end, last)  t = Concat<axis=2>(e, z)", (2, 3), (2, 5), id="an empty operand"),
    ],
)
def test_sizes_that_may_differ_stay_apart(nodes, x, z):
    assert _sizes_read(nodes, [x, z]) == 2


@pytest.mark.parametrize("length", ["n", 4])
def test_a_transform_has_the_length_that_it_is_given(length):
    model = parse(
        f"""(float[1, {length}, 1] x, int64 k) => (int64[2] y) {{
            t = DFT(x, k)  of_x = Shape<start=1, end=2>(x)  of_t = Shape<start=1, end=2>(t)
            y = Concat<axis=0>(of_x, of_t)
        }}""",
        20,
    )
    simplified(model, {"x": np.ones((1, 4, 1), np.float32), "k": np.array(8)})


def test_attention_takes_no_free_size_for_zero():
    model = parse(
        """(float[1, 2, width] x, float[1, 1, rows, 4] past) => (int64[15] y) {
            a, k, v, qk = Attention<q_num_heads=1, kv_num_heads=1>(x, x, x, "", past, past)
            of_a = Shape(a)  of_k = Shape(k)  of_v = Shape(v)  of_qk = Shape(qk)
            y = Concat<axis=0>(of_a, of_k, of_v, of_qk)
        }""",
        23,
    )
    simplified(model, {"x": np.ones((1, 2, 4), np.float32), "past": np.ones((1, 1, 3, 4), np.float32)})
