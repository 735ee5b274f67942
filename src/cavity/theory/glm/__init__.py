"""Theory of generalised linear models."""
