"""The rules that make a graph smaller and leave its values as they are.

`folding` and `branches` act while the legalizer infers, so that each fold sharpens the facts after it; `evaluation`
computes for them. `tidy` then walks the graph for `noops`, `chains`, `products`, equal nodes and dead ones. `names`
comes before them all, so that a value can move from one graph to another. `symbols` tells which sizes are equal, and
`sharing` is the little that is done for a model that is not simplified.
"""
