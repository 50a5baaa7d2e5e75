"""Outputs recorded in a test_data_set folder, as an oracle."""

import numpy as np
import pytest

from converters import convert, verify
from onnx_plugin import reference
from tests.converters.verification.planting import GELU, TWICE, VALUES, X, plant, record, twice
from tests.models import parse


@pytest.mark.parametrize("oracle", [False, True])
@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.1, "failed")])
@pytest.mark.parametrize(("text", "after"), [(TWICE, np.tanh), (f"{X} {{ y = acme.Twice(x) }}", np.positive)])
def test_recorded_outputs_are_an_oracle(check, tmp_path, text, after, factor, status, oracle):
    twice(factor, oracle)
    found = check(parse(text), inputs=record(tmp_path, input=VALUES["x"], output=after(2 * VALUES["x"])))
    assert found.status == status
    assert found.oracle == "recorded" or (status, oracle) == ("failed", True)
    assert status == "passed" or (found.first_mismatch.node, found.nodes[0].status) == ("n0", "failed")


def test_recorded_outputs_outrank_a_reference_but_not_onnxruntime(check, tmp_path):
    twice(3.0)
    folder = record(tmp_path, input=VALUES["x"], output=np.tanh(3 * VALUES["x"]))
    assert (check(parse(TWICE), inputs=folder).status, check(parse(GELU), inputs=folder).status) == ("passed", "passed")


def test_the_reproducer_of_a_node_judged_by_a_record_brings_the_record_along(check, runtime, tmp_path):
    twice(factor=3.0, oracle=False)
    folder = record(tmp_path, input=VALUES["x"], output=VALUES["x"] * 2)
    first = check(parse(f"{X} {{ y = acme.Twice(x) }}"), inputs=folder, reproducer=tmp_path / "bad").first_mismatch
    again = verify(first.reproducer, convert(first.reproducer), inputs=first.reproducer_inputs, _runtime=runtime)
    assert (again.status, again.oracle, again.first_mismatch.error) == ("failed", "recorded", first.error)


@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.0002, "failed")])
def test_a_record_judges_a_shallow_model_closely(check, tmp_path, factor, status):
    twice(factor, oracle=False)
    folder = record(tmp_path, input=VALUES["x"], output=VALUES["x"] * 2)
    found = check(parse(f"{X} {{ a = Neg(x)  b = acme.Twice(a)  y = Neg(b) }}"), inputs=folder)
    assert (found.status, found.oracle) == (status, "recorded")


def records(folder, compute, *inputs):
    folders = [folder / f"test_data_set_{number}" for number in range(len(inputs))]
    for each, x in zip(folders, inputs, strict=True):
        each.mkdir()
        record(each, input=x, output=compute(x))
    return folders


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("oracle", [False, True])
@pytest.mark.parametrize(("last", "after"), [("Tanh", np.tanh), ("Round", np.round)])
@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda op, x: x * 2, "passed"),
        (lambda op, x: op.Abs(x) * 2, "failed"),
        (lambda op, x: op.Reshape(x * 2, [2, 8]), "failed"),
    ],
    ids=["right", "wrong below zero", "a fixed batch size"],
)
def test_one_record_that_matches_does_not_excuse_another(check, tmp_path, body, status, last, after, oracle, order):
    plant("Twice", body, "acme")
    if oracle:
        reference(source="Twice", domain="acme")(lambda x: 2 * x)
    inputs = records(tmp_path, lambda x: after(2 * x), abs(VALUES["x"]), VALUES["x"][:1])
    found = check(parse(f"{X} {{ t = acme.Twice(x)  y = {last}(t) }}"), inputs=inputs[::order])
    assert (found.status, len(found.trials)) == (status, 2)
    assert status == "passed" or (found.first_mismatch.node, found.first_mismatch.trial) == ("n0", str(inputs[1]))


def test_each_record_judges_a_shallow_model_closely(check, tmp_path):
    plant("Twice", lambda op, x: op.LeakyRelu(x, alpha=1.0001) * 2, "acme")
    inputs = records(tmp_path, lambda x: -2 * x, abs(VALUES["x"]), VALUES["x"])
    assert check(parse(f"{X} {{ t = acme.Twice(x)  y = Neg(t) }}"), inputs=inputs).status == "failed"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("body", "after"), [("y = acme.Twice(x)", np.positive), ("t = acme.Twice(x)  y = Round(t)", np.round)]
)
def test_a_record_does_not_outrank_a_reference_on_other_inputs(check, tmp_path, body, after, order):
    plant("Twice", lambda op, x: op.LeakyRelu(x, alpha=1.0001) * 2, "acme")
    reference(source="Twice", domain="acme")(lambda x: 2 * x)
    inputs = [*records(tmp_path, lambda x: after(2 * x), abs(VALUES["x"])), VALUES]
    found = check(parse(f"{X} {{ {body} }}"), inputs=inputs[::order])
    assert (found.status, found.oracle) == ("failed", "reference")
