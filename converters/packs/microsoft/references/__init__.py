"""What an op means, in numpy: the oracle where onnxruntime has no CPU kernel for it."""
