"""A test of each marker for selection: are its loadings larger than drift makes those of others?

It is the statistic of pcadapt (Luu, Bazin and Blum 2017), on loadings that no prior has shrunk.
"""

import numpy as np

from cavity.denoising.loading_fields import LoadingFields
from cavity.numerics.tails import chi_square_cut, chi_square_tail
from cavity.numerics.types import Array

# Drift is far from Gaussian in rarer alleles, and its size depends a little on the frequency.
_RAREST, _MARKERS_IN_A_CLASS, _CLASSES = 0.05, 2000, 8
# The covariance under drift is that of this share of the markers, so that selection cannot hide.
_TRUSTED, _STEPS = 0.975, 8
_MARKERS_PER_COMPONENT = 20


def selection_p_values(fields: LoadingFields, frequencies: Array, explained: Array) -> Array:
    """NaN where a marker is rare or constant, or there are too few to compare it with.

    `explained` is the share of each marker's variance that the components explain.
    """
    p_values, k = np.full(len(frequencies), np.nan), fields.values.shape[1]
    minor = np.minimum(frequencies, 1 - frequencies)
    tested = np.flatnonzero((minor >= _RAREST) & (fields.variances > 0))
    if not k or len(tested) < _MARKERS_PER_COMPONENT * (k + 1):
        return p_values
    classes = min(max(len(tested) // _MARKERS_IN_A_CLASS, 1), _CLASSES)
    # A standardised marker's loadings are bounded. Their likelihood ratio, -log(1 - R²), is not.
    shares = explained.clip(1e-9, 0.999)
    stretch = -np.log1p(-shares) / shares
    values, variances = fields.values * np.sqrt(stretch)[:, None], fields.variances * stretch
    cut = chi_square_cut(k, 1 - _TRUSTED)
    for at in np.array_split(tested[np.argsort(minor[tested], kind="stable")], classes):
        p_values[at] = chi_square_tail(k, _distances(values[at], variances[at], fields.noise, cut))
    return p_values


def _distances(values: Array, variances: Array, noise: Array, cut: float) -> Array:
    """Squared Mahalanobis distances under drift and each marker's own noise."""
    values, k = values @ np.linalg.inv(np.linalg.cholesky(noise)).T, len(noise)
    held, lost, typical = np.ones(len(values), bool), 1.0, np.median(variances)
    kept = (1 - chi_square_tail(k + 2, np.array([cut]))[0]) / _TRUSTED
    for _ in range(_STEPS):
        trusted = values.compress(held, axis=0)
        spreads, axes = np.linalg.eigh(trusted.T @ trusted / len(trusted) / lost)
        drift = (spreads - typical).clip(0)
        distances = ((axes.T @ values.T) ** 2 / (drift[:, None] + variances)).sum(axis=0)
        held, lost = distances < cut, kept
    return np.asarray(distances)
