"""What the installed onnx and onnxruntime can do. The quick tests also run on the oldest supported releases."""

import onnx
import onnxruntime
import pytest


def _release(text):
    return tuple(map(int, text.split(".")[:2]))


def _loads(opset):
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
    try:
        onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    except Exception:
        return False
    return True


NEWEST_OPSET = next(filter(_loads, range(min(28, onnx.defs.onnx_opset_version()), 0, -1)))
"""The newest one that both know."""


def has_onnxruntime(release):
    return _release(onnxruntime.__version__) >= _release(release)


SHORTEST_MIRRORED_SIDE = 1 if has_onnxruntime("1.26") else 2
"""Before that, GridSample reads past its input when it reflects a side of 1 with aligned corners."""


def needs_onnxruntime(release, why):
    """A mark for a test whose oracle is a kernel that older releases lack, or in which they have a fault."""
    return pytest.mark.skipif(not has_onnxruntime(release), reason=f"{why} needs onnxruntime {release}")


def needs_onnx(release, why):
    return pytest.mark.skipif(_release(onnx.__version__) < _release(release), reason=f"{why} needs onnx {release}")
