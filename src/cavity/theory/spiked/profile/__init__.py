"""Theory of the spiked model with a variance profile."""
