"""Small matrices with a known signal, under many kinds of noise. The tests use them too."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri


def spread(rng, shape):
    """Deviations over a ninefold range, with a mean square of 1."""
    deviations = 3 ** rng.uniform(-1, 1, shape)
    return deviations / np.sqrt(np.mean(deviations**2))


def linked(rng, n, p, correlation=0.6):
    """Each column is correlated with the one before it."""
    shocks = rng.standard_normal((n, p + 50))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[:, 50:]


def linked_genotypes(rng, n, p):
    cuts = ndtri(rng.uniform(0.05, 0.5, p))
    return sum((linked(rng, n, p, 0.8) < cuts).astype(np.int8) for _ in range(2))


def linked_blocks(rng, n, p, width):
    """Genotypes in blocks of `width` markers that share most of their variance."""

    def haplotypes():
        shared = np.repeat(rng.standard_normal((n, -(-p // width))), width, axis=1)[:, :p]
        return 0.8**0.5 * shared + 0.2**0.5 * rng.standard_normal((n, p)) < cuts

    cuts = ndtri(rng.uniform(0.1, 0.5, p))
    return haplotypes().astype(np.int8) + haplotypes()


def drifted(rng, populations, markers, fst):
    """Allele frequencies of populations with a common ancestor (Balding and Nichols)."""
    common, size = rng.uniform(0.1, 0.9, markers), 1 / fst - 1
    return rng.beta(size * common, size * (1 - common), (populations, markers))


def with_gaps(rng, x, share):
    return np.where(rng.random(x.shape) < share, np.nan, x)


def mirrored(x):
    return np.triu(x) + np.triu(x, 1).T


NOISES = {
    "Gaussian": lambda rng, n, p: rng.standard_normal((n, p)),
    "uneven columns": lambda rng, n, p: rng.standard_normal((n, p)) * spread(rng, p),
    "uneven rows and columns": lambda rng, n, p: (
        rng.standard_normal((n, p)) * spread(rng, p) * spread(rng, (n, 1))
    ),
    "Student, 3 degrees": lambda rng, n, p: rng.standard_t(3, (n, p)) / np.sqrt(3),
    "Poisson": lambda rng, n, p: rng.poisson(rng.lognormal(0, 0.7, p), (n, p)),
    "linked": linked,
    "linked genotypes": linked_genotypes,
    "30% missing": lambda rng, n, p: with_gaps(rng, rng.standard_normal((n, p)), 0.3),
    "rows up to 95% missing": lambda rng, n, p: with_gaps(
        rng, rng.standard_normal((n, p)), 0.95 * rng.random((n, 1)) ** 3
    ),
}


def sparse(rng, size, rank=1):
    return rng.standard_normal((size, rank)) * (rng.random((size, rank)) < 0.05)


def signal(scores, loadings, strengths):
    """A strength of 1 is the spectral threshold under noise of variance 1."""
    u, v = (part / np.linalg.norm(part, axis=0) for part in (scores, loadings))
    return (u * np.asarray(strengths) * (len(u) * len(v)) ** 0.25) @ v.T


def planted(seed, n, p, strengths, noise="Gaussian", scores=None, loadings=None):
    """A matrix and its centred true scores. `scores` and `loadings` are `f(rng, size, rank)`."""
    rng, rank = np.random.default_rng(seed), len(strengths)
    u = scores(rng, n, rank) if scores else rng.standard_normal((n, rank))
    v = loadings(rng, p, rank) if loadings else rng.standard_normal((p, rank))
    u = u - u.mean(axis=0)
    return signal(u, v, strengths) + NOISES[noise](rng, n, p), u


def clusters(rng, size, rank):
    """rank + 1 groups at the corners of a regular simplex."""
    corners = np.linalg.svd(np.eye(rank + 1) - 1 / (rank + 1))[0][:, :rank]
    return corners[rng.integers(rank + 1, size=size)]


def images(rng, n, side=16):
    """Five spots in each, placed by one of eight kinds."""
    centres = rng.uniform(0.2, 0.8, (8, 5, 2))[rng.integers(8, size=n)]
    centres = centres + rng.normal(0, 0.05, (n, 5, 2)) + rng.normal(0, 0.05, (n, 1, 2))
    profiles = np.exp(-((centres[..., None] - np.linspace(0, 1, side)) ** 2) / 0.01)
    return np.einsum("isa,isb->iab", profiles[:, :, 0], profiles[:, :, 1]).reshape(n, -1)


def spectra(rng, n, p=300, peaks=20):
    """Peaks whose heights vary, and whose places shift a little."""
    heights = rng.lognormal(0, 0.6, peaks) * rng.lognormal(0, 0.4, (n, peaks))
    apart = (rng.random(peaks) + rng.normal(0, 0.002, (n, peaks)))[..., None] - np.linspace(0, 1, p)
    widths = rng.uniform(0.005, 0.03, (peaks, 1))
    return (heights[..., None] * np.exp(-((apart / widths) ** 2) / 2)).sum(axis=1)


def time_courses(rng, n, p=120):
    """Curves whose power falls as 1 / frequency."""
    frequencies = np.arange(1, p // 3)[:, None]
    waves = np.cos(np.pi * frequencies * np.linspace(0, 1, p)) / np.sqrt(frequencies)
    return rng.standard_normal((n, len(waves))) @ waves


CONTINUA = {
    "images": images,
    "images, shuffled": lambda rng, n: rng.permutation(images(rng, n), axis=1),
    "spectra": spectra,
    "time courses": time_courses,
    "random walks": lambda rng, n: rng.standard_normal((n, 200)).cumsum(axis=1),
}
"""Signals of ever weaker components, as `f(rng, samples)`."""


def best_truncation(x, clean):
    """The least squared error from `clean` that PCA of x reaches, at any rank."""
    mean = x.mean(axis=0)
    u, s, v = np.linalg.svd(x - mean, full_matrices=False)
    along = np.einsum("ik,ik->k", u, (clean - mean) @ v.T)
    return float(((clean - mean) ** 2).sum() + np.cumsum(s**2 - 2 * s * along).min())


def error(truth, estimate):
    """The mean squared sine from the estimate's columns to the span of the truth."""
    basis = np.linalg.qr(truth - truth.mean(axis=0))[0]
    return float(1 - np.mean(((basis.T @ estimate) ** 2).sum(axis=0) / (estimate**2).sum(axis=0)))


def pca(x, rank):
    """Scores of PCA on the centred columns, with gaps filled by the mean."""
    u, s, _ = np.linalg.svd(np.nan_to_num(x - np.nanmean(x, axis=0)), full_matrices=False)
    return u[:, :rank] * s[:rank]
