"""The attention family. Shapes are spelt with B (batch), S (queries), T (keys), N (heads) and H (head size)."""
