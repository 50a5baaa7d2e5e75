"""Evidence that a converted model computes what its original does, and the first node at which it does not.

`verifying` drives these steps:

1. `changes` pairs each node that differs with its replacement. `scope` and `same_weights` are its look-ups.
2. `inputs` reads or generates the trials.
3. `original` runs each trial, with a `node_check` in the place of each changed node. That takes the expected values
   from `oracles`, and `node_errors` decides whether the replacement is close enough, given the plugin's `output_hints`.
4. `end_to_end` runs the converted model whole. `drift` says whether its error can be judged.
5. `conclusion` turns the evidence into a `result`. `page` and `plot` draw it, and `reproducer` saves a wrong node.

Steps 3 and 4 share `tolerances` (the comparison), `noise` (what rounding explains) and `trivial_outputs`.
"""
