"""Passes over a matrix in memory that stores every entry."""
