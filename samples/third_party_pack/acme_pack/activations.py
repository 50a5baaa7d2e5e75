"""An op in three parts: its standard form, its meaning in numpy, and what valid inputs look like."""

import numpy as np

from onnx_plugin import decomposition, hints, reference


@decomposition(source="Snake", domain="acme")
def snake(op, x, frequency, *, epsilon=1e-9):
    """x + sin(frequency * x) ** 2 / frequency, the periodic activation of audio models."""
    wave = op.Sin(frequency * x)
    return x + wave * wave / (frequency + epsilon)


@reference(source="Snake", domain="acme")
def snake_reference(x, frequency, *, epsilon=1e-9):
    x = x.astype(np.float64)
    return x + (1 - np.cos(2 * frequency * x)) / (2 * (frequency + epsilon))


@hints(source="Snake", domain="acme").inputs
def snake_inputs(rng, x, frequency):
    frequency.between(0.5, 2)
