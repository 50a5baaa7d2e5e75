"""The `op` that decompositions are written with: typed values, checked nodes, and one spelling for every opset."""
