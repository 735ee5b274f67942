"""Matrices that store only some entries."""
