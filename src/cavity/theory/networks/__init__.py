"""Theory of block models and planted subgraphs."""
