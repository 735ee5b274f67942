"""Matrices in parts: in several files, on disk or on a cluster."""
