"""An attribute that only permits rounding, and weights that are unpacked once for all trials."""

import numpy as np
import pytest

from converters import verify
from converters.runtime.runnable import Runnable
from onnx_plugin import decomposition, hints, reference
from tests.converters.verification.networks import with_weights
from tests.models import parse

pytestmark = pytest.mark.usefixtures("isolated_registry")

PRODUCT = "com.microsoft.MatMulNBits<K = 512, N = 512, block_size = 32, accuracy_level{}>"
COARSE = PRODUCT.format(" = 4")
PORTS = "(float[n, 512] x) => (float[n, 512] y)"
LAYER = f"""<domain: "acme", opset_import: ["": 21, "com.microsoft": 1]>
    Layer<level>(x, w, s) => (y) {{ t = {PRODUCT.format(": int = @level")}(x, w, s)  y = Tanh(t) }}"""


def quantized(body, functions=""):
    model, rng = parse(f"{PORTS} {{ {body} }}", 21, functions), np.random.default_rng(0)
    scales = rng.normal(0, 0.01, (512, 16)).astype(np.float32)
    with_weights(model, w=rng.integers(0, 256, (512, 16, 16), np.uint8), s=scales)
    return model


@pytest.mark.parametrize(("is_hinted", "status"), [(True, "passed"), (False, "failed")])
def test_the_hint_reaches_a_reference(check, is_hinted, status):
    claim = {"source": "Cube", "domain": "acme"}
    decomposition(**claim)(lambda op, x, *, fast=0: x * x * x)
    reference(**claim)(lambda x, *, fast=0: (x**3).astype(np.float16 if fast else x.dtype).astype(x.dtype))
    hints(**claim, full_precision={"fast": 0} if is_hinted else None)
    assert check(parse(f"{PORTS} {{ y = acme.Cube<fast = 1>(x) }}")).status == status


@pytest.mark.parametrize("settings", [["fast"], {"fast": "no"}, {0: 0}])
def test_the_hint_takes_only_integers_by_name(settings):
    with pytest.raises(TypeError, match="full_precision must map"):
        hints(source="Cube", domain="acme", full_precision=settings)


@pytest.mark.parametrize("simplify", [False, True])
@pytest.mark.parametrize("keep", [(), "com.microsoft::MatMulNBits"])
@pytest.mark.parametrize(
    "model",
    [
        quantized("y = acme.Layer<level = 4>(x, w, s)", LAYER),
        quantized(f"""total = ReduceSum<keepdims = 0>(x)  square = Mul(total, total)  c = Greater(square, total)
            y = If(c) <then_branch = a () => (float[n, 512] p) {{ p = {COARSE}(x, w, s) }},
                       else_branch = b () => (float[n, 512] q) {{ q = Neg(x) }}>"""),
    ],
    ids=["function", "branch"],
)
def test_nodes_at_any_depth_converted_or_kept(check, model, keep, simplify):
    found = check(model, {"keep": keep, "simplify": simplify})
    assert found.status == "passed", found.summary()
    assert found.end_to_end.error < 1e-5


def test_a_kept_node_runs_as_it_is_written(check):
    model = quantized(f"t = {COARSE}(x, w, s)  y = com.microsoft.Gelu(t)")
    found = check(model, {"keep": "com.microsoft::MatMulNBits"})
    assert (found.status, found.notes) == ("passed", [])


def test_a_permission_that_only_the_converted_model_gives_is_a_difference(runtime):
    exact, coarse = (quantized(f"y = {PRODUCT.format(f' = {level}')}(x, w, s)") for level in (0, 4))
    assert verify(exact, coarse, _runtime=runtime).status == "failed"


def test_all_trials_of_a_region_share_one_run(check, monkeypatch):
    fed, run = [], Runnable.run
    monkeypatch.setattr(Runnable, "run", lambda self, names, feeds: fed.append(len(feeds)) or run(self, names, feeds))
    found = check(quantized(f"y = {COARSE}(x, w, s)"))
    assert (found.status, len(found.trials), fed.count(4)) == ("passed", 4, 1)


def test_trials_that_share_a_run_keep_their_own_values(check):
    @decomposition(source="MatMulNBits", domain="com.microsoft")
    def _(op, x, w, s, **attrs):
        steps = op.reinterpret(w, "uint4", [512, 512])
        matrix = op.DequantizeLinear(steps.transposed(signed=True), s.transposed(), axis=0, block_size=32)
        return op.Min(x, 5) @ matrix

    model, small = quantized(f"y = {COARSE}(x, w, s)"), np.linspace(-1, 1, 1024, dtype=np.float32).reshape(2, 512)
    assert check(model, inputs=[{"x": small}, {"x": 2 * small[:1]}]).status == "passed"
    found = check(model, inputs=[{"x": small}, {"x": 6 * small[1:]}, {"x": 2 * small}])
    assert (found.status, found.first_mismatch.position[0], found.nodes[0].status) == ("failed", 0, "failed")
