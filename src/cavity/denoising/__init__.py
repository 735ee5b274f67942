"""Empirical-Bayes AMP on a real matrix: the steps of `cavity.denoise`."""
