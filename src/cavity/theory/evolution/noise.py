"""The Gaussian noise in the fields of particles."""

import math

import numpy as np

from cavity.numerics.rows import Rows
from cavity.numerics.types import Array

# Later steps add little new noise, and Sobol points gain little in more dimensions.
_SOBOL_DIMENSIONS = 16


class Normals:
    """Independent standard normal columns. If `spread_evenly`, the first are of Sobol points."""

    def __init__(self, size: int, rng: np.random.Generator, spread_evenly: bool = True) -> None:
        self._size, self._rng = size, rng
        self._columns: list[Array] = []
        if spread_evenly:
            from scipy.stats import qmc

            points = qmc.Sobol(_SOBOL_DIMENSIONS, rng=rng).random(size) + 2.0**-31
            # In their own order the points are far from their neighbours, which a denoiser may see.
            self._columns = list(points[rng.permutation(size)].T[::-1])

    def uniform(self) -> Array:
        return self._columns.pop() if self._columns else self._rng.random(self._size)

    def draw(self) -> Array:
        from scipy.special import ndtri

        column = ndtri(self.uniform())
        column -= column.mean()
        return np.asarray(column / column.std())


class FieldNoise:
    """Gaussian vectors whose covariances are the mean products of the inputs that ask for them."""

    def __init__(self, size: int, normals: Normals) -> None:
        self._size, self._normals = size, normals
        self._basis, self._draws = Rows(size), Rows(size)
        self._coordinates: list[Array] = []

    def reserve(self, count: int) -> Array:
        """The normal columns that the first `count` directions of input will get."""
        columns = np.empty((self._size, count))
        for index in range(count):
            columns[:, index] = self._normals.draw()
            self._draws.append(columns[:, index])
        return columns

    def __call__(self, inputs: Array) -> Array:
        noise = np.empty(inputs.shape)
        for index, column in enumerate(inputs.T):
            weights, unit = self._basis.expand(column)
            if unit is not None:
                self._basis.append(unit)
            if self._draws.count < self._basis.count:
                self._draws.append(self._normals.draw())
            self._coordinates.append(weights / math.sqrt(self._size))
            noise[:, index] = self._draws.combine(self._coordinates[-1])
        return noise

    def onsager_term(self, inputs: Array) -> Array:
        """The Onsager term of a symmetric matrix, in Stein's form, which needs no derivative."""
        weights = (self._draws.dot(column) / math.sqrt(self._size) for column in inputs.T)
        return np.stack([self._basis.combine(each) for each in weights], axis=1)

    def covariance(self, skipped: int = 0) -> Array:
        """Of all the columns drawn so far, but for the first `skipped`."""
        factor = np.zeros((len(self._coordinates), self._basis.count))
        for row, weights in zip(factor, self._coordinates, strict=True):
            row[: len(weights)] = weights
        return factor[skipped:] @ factor[skipped:].T
