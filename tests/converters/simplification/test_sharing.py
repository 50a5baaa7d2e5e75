import numpy as np
import pytest

from converters import convert, verify
from converters.testing import isolated_registry  # noqa: F401
from onnx_plugin import decomposition, reference
from tests.models import converted, op_types, parse, run

pytestmark = pytest.mark.usefixtures("isolated_registry")

MODEL = """(float[n] x, float[m] z) => (float[n] a, float[n] b, float[m] c, int64[1] s, int64[1] t) {
    a = acme.Ramp(x)  r = Relu(x)  b = acme.Ramp(r)  c = acme.Ramp(z)  s = Shape(x)  t = Shape(x)  unread = Neg(x)
}"""


def test_replacements_share_their_steps_and_the_models_own_nodes_stay():
    decomposition(source="Ramp", domain="acme")(lambda op, x: x * 2 + op.Range(0, x.dim(0), 1).to(x.dtype))
    reference(source="Ramp", domain="acme")(lambda x: x * 2 + np.arange(len(x), dtype=x.dtype))
    model = parse(MODEL)
    result = converted(model)
    assert [op_types(result).count(each) for each in ("Range", "Shape", "Neg")] == [2, 4, 1]
    a, b, c, *_ = run(result, {"x": np.float32([1, -1]), "z": np.float32([1, 1, 1])})
    assert [each.tolist() for each in (a, b, c)] == [[2, -1], [2, 1], [2, 3, 4]]
    assert verify(model, convert(model)).status == "passed"


def test_random_numbers_are_drawn_for_each_node():
    decomposition(source="Ramp", domain="acme")(lambda op, x: x + op.RandomUniformLike(op.Expand(0.0, op.dims(x))))
    result = converted(parse(MODEL))
    assert [op_types(result).count(each) for each in ("Expand", "RandomUniformLike")] == [2, 3]
