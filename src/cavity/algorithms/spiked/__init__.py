"""AMP for the spiked models, under each kind of noise."""
