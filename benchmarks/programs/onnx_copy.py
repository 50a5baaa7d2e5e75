"""onnx_copy.py MODEL OUT"""

import sys

import onnx

onnx.save(onnx.load(sys.argv[1]), sys.argv[2])
