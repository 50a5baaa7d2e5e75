"""Writes a model for the Graph Engine plugin files in plugins/, which only the environment names.

export ASCEND_CUSTOM_OPP_PATH=$PWD/plugins
python make_model.py model.onnx
onnx-plugin convert model.onnx -o target.onnx
python -c "import numpy as np; x = np.ones((1, 6), 'float32'); np.savez('in.npz', x=x, score=x)"
onnx-plugin run target.onnx --inputs in.npz -o out.npz
"""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17, "demo": 1]>
demo (float[batch, 6] x, float[batch, 6] score) => (float[batch, 6] y) {
    soft = demo.SoftFloor <depth = 0.5> (x)
    kept = demo.Gate <cut = 0.25> (soft, score)
    y = demo.RunningSum <decay = 0.75> (kept)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
