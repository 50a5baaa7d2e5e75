"""The files in format_1 are the samples' models, as the release at commit 5a67f46 converted them."""

import json
import runpy
import sys
from pathlib import Path

import onnx
import pytest

from converters import Session, convert, verify
from converters.testing import isolated_registry  # noqa: F401
from custom_op import stored
from tests.models import assert_same, random_feeds, run
from tests.samples.story import SAMPLES

pytestmark = pytest.mark.usefixtures("isolated_registry")


def metadata(model):
    return next(each.value for each in model.metadata_props if each.key == "custom_op.ir")


@pytest.mark.parametrize("sample", ["own_op", "fused_mul_add", "average_pool_3d"])
def test_a_version_1_file_opens_and_is_still_written(sample, tmp_path, monkeypatch):
    path, plugin = Path(__file__).with_name("format_1") / f"{sample}.pb", SAMPLES / sample / "plugin.py"
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "source.onnx")])
    runpy.run_path(str(SAMPLES / sample / "make_model.py"))
    old = onnx.load(path)
    feeds = random_feeds(old)
    back = convert(path, plugins=plugin, portable=True)
    assert verify(path, back).status == "passed"
    assert_same(Session(path, plugins=plugin).run(None, feeds), run(back.model, feeds))
    assert metadata(convert(tmp_path / "source.onnx", plugins=plugin).model) == metadata(old)
    stored.write_ops(again := onnx.ModelProto(), stored.read_ops(old).values())
    assert (metadata(again), json.loads(metadata(old))["format_version"]) == (metadata(old), 1)
