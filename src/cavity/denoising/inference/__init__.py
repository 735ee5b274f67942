"""Estimating the signal by message passing."""
