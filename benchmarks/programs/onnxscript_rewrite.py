"""onnxscript_rewrite.py MODEL OUT: one rule and none of the clean-up passes, which is the rewriter at its fastest."""

import sys

import onnx_ir
from onnxscript.rewriter import pattern


def fused(op, x, bias):
    return op.BiasGelu(x, bias, _domain="com.microsoft")


def standard(op, x, bias):
    return op.Gelu(op.Add(x, bias))


model = onnx_ir.load(sys.argv[1])
if not pattern.RewriteRuleSet([pattern.RewriteRule(fused, standard)]).apply_to_model(model):
    sys.exit("nothing was rewritten")
onnx_ir.save(model, sys.argv[2])
