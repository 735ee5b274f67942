"""A built-in problem whose truth is known, to measure `denoise` and PCA against."""

from dataclasses import dataclass

import numpy as np

from cavity.files.dataset import Dataset, strings
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed
from cavity.operators.convert import as_matrix

_SAMPLES, _FEATURES = 1200, 2000
_CENTRES = np.array([[1.5, 0.0], [-0.7, 1.1], [-0.7, -1.1]])
_MARKER_SHARE = 0.1
# Each component's singular value, over the least that PCA can detect.
_STRENGTH = 1.7


@dataclass(frozen=True)
class Planted:
    """Three groups of samples that differ faintly in a tenth of the features."""

    dataset: Dataset
    groups: Array
    truth: Array

    @classmethod
    def sample(cls, seed: Seed = 0) -> "Planted":
        rng = checks.generator(seed)
        groups = rng.integers(len(_CENTRES), size=_SAMPLES)
        truth = _CENTRES[groups] - _CENTRES[groups].mean(axis=0)
        loadings = rng.standard_normal((_FEATURES, 2)) * (
            rng.random((_FEATURES, 1)) < _MARKER_SHARE
        )
        loadings /= np.linalg.norm(loadings, axis=0) * np.sqrt((truth**2).sum() / 2)
        x = rng.standard_normal((_SAMPLES, _FEATURES))
        x += _STRENGTH * (_SAMPLES * _FEATURES) ** 0.25 * truth @ loadings.T
        return cls(Dataset(as_matrix(x)), strings("ABC")[groups], truth)

    def error(self, scores: Array) -> Array:
        """The squared sine from each column of `scores` to the true subspace."""
        inside = np.linalg.qr(self.truth)[0].T @ scores
        return np.asarray(1 - (inside**2).sum(axis=0) / (scores**2).sum(axis=0))
