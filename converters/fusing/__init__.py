"""Finding the patterns of fusions in a graph."""
