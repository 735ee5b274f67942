"""Theory of the spiked model with rotationally invariant noise."""
