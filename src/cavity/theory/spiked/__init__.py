"""Theory of the spiked models, under each kind of noise."""
