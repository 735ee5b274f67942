"""The vectorised innermost loops."""
