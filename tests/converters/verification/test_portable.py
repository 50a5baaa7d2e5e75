"""`portable` makes two passes, and a fault belongs to the one that made it."""

import pytest

from converters import convert, verify
from converters.testing import isolated_registry  # noqa: F401
from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import decomposition, reference
from tests.models import parse

pytestmark = pytest.mark.usefixtures("isolated_registry")


@pytest.mark.parametrize(
    ("has_reference", "factor", "status"),
    [(False, 2.01, "failed"), (True, 2.01, "failed"), (False, 2, "unverified"), (True, 2, "passed")],
)
def test_a_standard_form_is_held_against_its_kernel(has_reference, factor, status):
    @register_op(op_type="Twice")
    def _(x: TensorDesc) -> TensorDesc:
        return x

    numpy_kernel(op_type="Twice")(lambda x: x + x)
    decomposition(source="Double", domain="acme")(lambda op, x: op.custom.Twice(x))
    form = decomposition(source="Twice", domain="custom_op")(lambda op, x: x * factor)
    if has_reference:
        reference(source="Double", domain="acme")(lambda x: 2 * x)
    model = parse("(float[N,4] x) => (float[N,4] y) { y = acme.Double(x) }")
    verification = verify(model, convert(model, portable=True))
    assert verification.status == status
    if status == "failed":
        assert verification.oracle == "kernel"
        assert verification.first_mismatch.plugin == f"test_portable.py:{form.__code__.co_firstlineno}"
