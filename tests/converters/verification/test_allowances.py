"""What an error may be excused by: the user, rounding noise, drift, and a plugin's hints."""

import numpy as np
import pytest

from custom_op.errors import InputError, PluginError
from onnx_plugin import Tolerance, hints, reference
from tests.converters.verification.networks import with_weights
from tests.converters.verification.planting import GELU, TWICE, VALUES, X, plant, tanh_for_erf
from tests.models import parse


@pytest.mark.parametrize(
    ("options", "status"),
    [({"rtol": 1e-3}, "passed"), ({"atol": 1e-3}, "passed"), ({"rtol": 1e-5}, "failed"), ({"atol": 1e-5}, "failed")],
)
def test_the_user_can_override_the_tolerance(check, options, status):
    tanh_for_erf()
    assert check(parse(GELU), inputs=VALUES, **options).status == status


def test_a_tolerance_of_zero_is_exact(check):
    plant("Gelu", lambda op, x: op.Gelu(x) * 1.000001)
    assert [check(parse(GELU), **options).status for options in ({}, {"rtol": 0, "atol": 0})] == ["passed", "failed"]
    with pytest.raises(InputError, match="rtol"):
        check(parse(GELU), rtol=float("nan"))


def test_a_formula_that_cancels_on_small_inputs_is_not_wrong(check):
    plant("Twice", lambda op, x: op.Exp(x) - 1, "acme")
    reference(source="Twice", domain="acme")(lambda x: np.expm1(x.astype(np.float64)))
    assert check(parse(TWICE)).status == "passed"


@pytest.mark.parametrize(("dtype", "status"), [("float32", "passed"), ("float16", "failed")])
def test_a_long_sum_may_round_but_not_in_a_narrower_type(check, dtype, status):
    plant("Power", lambda op, x: op.ReduceMean(x * x, axes=[0]).to(dtype).to(x.dtype), "acme")
    reference(source="Power", domain="acme")(lambda x: np.square(x, dtype=np.float64).mean(0, keepdims=True))
    assert check(parse("(float[50000, 8] x) => (float[1, 8] y) { y = acme.Power(x) }")).status == status


@pytest.mark.parametrize("offset", [30, 3000])
def test_an_ill_conditioned_node_is_allowed_its_oracles_noise(check, offset):
    """onnxruntime's kernel takes the variance as E[x²] - E[x]², and so loses digits that the conversion keeps."""
    model = with_weights(parse(f"{X} {{ y = com.microsoft.SkipLayerNormalization(x, x, g) }}"), g=(8,))
    feeds = {"x": np.random.default_rng(0).normal(offset, 1, (4, 8)).astype(np.float32)}
    assert check(model, inputs=[feeds, VALUES]).status == "passed"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("r = RandomNormalLike(x)  s = Add(x, r)  y = com.microsoft.Gelu(s)", "random"),
        ("g = com.microsoft.Gelu(x)  big = Constant<value_float = 1e7>()  s = Mul(g, big)  y = Round(s)", "rounds"),
        ("g = com.microsoft.Gelu(x)  big = Constant<value_float = 1e7>()  s = Mul(g, big)  y = Sin(s)", "last bits"),
    ],
)
def test_unbounded_drift_is_reported_and_not_judged(check, body, why):
    plant("Gelu", lambda op, x: op.Gelu(x) * 1.0000002)
    found = check(parse(f"{X} {{ {body} }}"))
    assert found.status == "passed"
    assert why in found.end_to_end.unjudged


def test_an_error_that_a_large_neighbour_hid_shows_end_to_end(check):
    plant("Gelu", lambda op, x: op.Gelu(x) + 1e-3)
    model = parse(f"{X} {{ wide = Concat<axis = 1>(x, large)  g = com.microsoft.Gelu(wide)  y = Slice(g, s, e, a) }}")
    model = with_weights(model, large=np.full((2, 1), 2000, np.float32), s=[0], e=[8], a=[1])
    first = check(model, inputs=VALUES).first_mismatch
    assert (first.node, first.output) == ("n1", "y")


def test_a_stated_tolerance_counts_and_is_reported(check):
    tanh_for_erf()
    hints(source="Gelu", domain="com.microsoft").tolerance(lambda outputs: Tolerance("the chip has no erf", atol=1e-3))
    found = check(parse(GELU))
    assert (found.status, found.nodes[0].reason) == ("passed", "the chip has no erf")
    assert "the chip has no erf" in found.end_to_end.unjudged


@pytest.mark.parametrize(("defined", "status"), [(lambda x: x > 0, "passed"), (lambda x: x > -1, "failed")])
def test_undefined_elements_are_not_compared(check, defined, status):
    plant("Twice", lambda op, x: op.Relu(x) * 2, "acme")
    reference(source="Twice", domain="acme")(lambda x: 2 * x)
    hints(source="Twice", domain="acme").defined(lambda outputs, x: defined(x))
    assert check(parse(TWICE)).status == status


@pytest.mark.parametrize(
    ("kind", "hint", "message"),
    [
        ("tolerance", lambda outputs: 0.1, "not a Tolerance"),
        ("tolerance", lambda outputs: 1 / 0, "ZeroDivisionError"),
        ("defined", lambda outputs: np.zeros(3, bool), r"shape \[3\]"),
        ("defined", lambda outputs: np.ones(8), "not bool"),
    ],
)
def test_a_broken_hint_is_named(check, kind, hint, message):
    getattr(hints(source="Gelu", domain="com.microsoft"), kind)(hint)
    with pytest.raises(PluginError, match=rf"test_allowances.py:\d+ .*{message}"):
        check(parse(GELU))


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda op, x: x * 0.5 * (op.Erf(x * 0.5**0.5) + 1), "passed"),
        (lambda op, x: x * op.Sigmoid(x * 1.702), "failed"),
        (lambda op, x: op.Gelu(x) * 1.01, "failed"),
    ],
    ids=["right", "sigmoid for erf", "1% too large"],
)
def test_plain_rounding_in_float16_excuses_no_wrong_formula(check, body, status):
    plant("Gelu", body)
    assert check(parse("(float16[b, s, 16] x) => (float16[b, s, 16] y) { y = com.microsoft.Gelu(x) }")).status == status
