"""Ten patterns, each with its replacement, in the spelling that our builder and onnxscript's rewriter share.

As a plugin it registers them. `ten_fusions.py MODEL OUT` applies them with the rewriter, and no clean-up pass.
"""

import sys

PAIRS = [
    (lambda op, x, b: op.Relu(op.Add(x, b)), lambda op, x, b: op.Relu(op.Sum(x, b))),
    (lambda op, x, b: op.Add(op.Neg(x), b), lambda op, x, b: op.Sub(b, x)),
    (lambda op, x, b: op.Mul(op.Reciprocal(x), b), lambda op, x, b: op.Div(b, x)),
    (lambda op, x, b: op.Neg(op.Sub(x, b)), lambda op, x, b: op.Sub(b, x)),
    (lambda op, x, b: op.Add(op.Add(x, b), b), lambda op, x, b: op.Sum(x, b, b)),
    (lambda op, x: op.Div(op.Sinh(x), op.Cosh(x)), lambda op, x: op.Tanh(x)),
    (lambda op, x: op.Max(x, op.Neg(x)), lambda op, x: op.Abs(x)),
    (lambda op, x: op.Mul(x, op.Tanh(op.Softplus(x))), lambda op, x: op.Mish(x)),
    (lambda op, x: op.Log(op.Softmax(x, axis=1)), lambda op, x: op.LogSoftmax(x, axis=1)),
    (lambda op, x: op.Relu(op.Abs(x)), lambda op, x: op.Abs(x)),
]

if __name__ == "__main__":
    import onnx_ir
    from onnxscript.rewriter import pattern

    model = onnx_ir.load(sys.argv[1])
    count = len(model.graph) // 10
    if pattern.RewriteRuleSet([pattern.RewriteRule(*pair) for pair in PAIRS]).apply_to_model(model) != count:
        sys.exit("not every tenth node was rewritten")
    onnx_ir.save(model, sys.argv[2])
else:
    from onnx_plugin import fusion

    for spelt, replacement in PAIRS:
        fusion(spelt).replacement(replacement)
