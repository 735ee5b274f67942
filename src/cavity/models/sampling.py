"""What the samplers of spiked matrices share: noise, the spike and the result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.numerics import checks
from cavity.numerics.laws import classic, is_law
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.matrix_free import RectangularGaussian, SymmetricGaussian
from cavity.operators.protocol import Operator

Draw = Callable[[np.random.Generator, tuple[int, int]], Array]

_ROWS = 256
_NOISES: dict[str, Draw] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "rademacher": lambda rng, shape: 2.0 * rng.integers(0, 2, shape, dtype=np.int8) - 1,
    "uniform": lambda rng, shape: rng.uniform(-math.sqrt(3), math.sqrt(3), shape),
    "laplace": lambda rng, shape: rng.laplace(0, math.sqrt(0.5), shape),
    "exponential": lambda rng, shape: rng.standard_exponential(shape) - 1,
}


@dataclass(frozen=True, eq=False)
class Sample:
    """One draw of a model: what is observed, and the truth behind it."""

    data: Any
    signal: Any

    def __repr__(self) -> str:
        shape = getattr(self.data, "shape", None)
        return "Sample(data, signal)" if shape is None else f"Sample(data of shape {shape}, signal)"


@dataclass(frozen=True, eq=False)
class Spiked(Operator):
    """The matrix `left @ right.T + noise`."""

    left: Array
    right: Array
    noise: Operator

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.noise.shape)

    def matmat(self, block: Array) -> Array:
        return _add_product(self.noise.matmat(block), self.left, self.right.T @ block)

    def rmatmat(self, block: Array) -> Array:
        return _add_product(self.noise.rmatmat(block), self.right, self.left.T @ block)

    def __matmul__(self, block: Array) -> Array:
        return self.matmat(block)

    def __repr__(self) -> str:
        return f"Spiked(shape={self.shape}, never stored)"


def _add_product(total: Array, tall: Array, small: Array) -> Array:
    for span in spans(len(total)):
        total[span] += np.dot(tall[span], small)
    return total


def noise_sampler(noise: Any) -> Draw:
    """Entries of mean 0 and variance 1.

    `noise` is a name, a `scipy.stats` distribution (which is standardised), or a function
    `noise(rng, shape)`.
    """
    if noise is None or (isinstance(noise, str) and noise in _NOISES):
        return _NOISES[noise or "gaussian"]
    if is_law(noise):
        law = classic("noise", noise)
        mean, deviation = float(law.mean()), float(law.std())
        if not 0 < deviation < math.inf:
            raise ValueError(
                f"The noise has standard deviation {deviation}, but needs a finite one above 0. "
                "For heavier tails use a channel from cavity.channels."
            )
        return lambda rng, shape: (law.rvs(size=shape, random_state=rng) - mean) / deviation
    if not callable(noise):
        raise ValueError(
            f"noise is {noise!r}, but must be one of {', '.join(_NOISES)}, a scipy.stats "
            "distribution, or a function noise(rng, shape)."
        )

    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        entries = checks.finite_array("noise(rng, shape)", noise(rng, shape))
        if entries.shape != shape:
            raise ValueError(f"noise(rng, shape) has shape {entries.shape}, but must have {shape}.")
        return entries

    return draw


def other_size(n: int, alpha: float, what: str) -> int:
    """round(alpha · n), which counts the columns of a spiked matrix or the samples of a GLM."""
    if not 0.5 < alpha * n < math.inf:
        fault = f"no {what}. Raise n" if alpha < 1 else f"too many {what}s. Lower alpha"
        raise ValueError(f"n is {n} and alpha is {alpha}, which leave {fault}.")
    return round(alpha * n)


def check_size(n: int, p: int, matrix_free: bool, noise: Any) -> None:
    if not matrix_free:
        way_out = "Lower n, or sample with matrix_free=True, which never stores it."
        checks.fits_in_memory(f"A stored {n:,} × {p:,} matrix", 8 * n * p, way_out)
    elif noise_sampler(noise) is not _NOISES["gaussian"]:
        raise ValueError(
            f"noise is {noise!r}, but only Gaussian noise can be matrix-free. Drop one of the two."
        )


def spiked_matrix(
    u: Array, v: Array | None, snr: float, rng: np.random.Generator, matrix_free: bool, noise: Any
) -> Array | Spiked:
    """√(snr/n) u vᵀ + Z. Without `v` it is √(snr/n) u uᵀ + Z, with a symmetric Z."""
    n = len(u)
    left = math.sqrt(snr / n) * u.reshape(n, -1)
    right = u.reshape(n, -1) if v is None else v.reshape(len(v), -1)
    p = len(right)
    if matrix_free:
        gaussian = SymmetricGaussian(n, rng) if v is None else RectangularGaussian(n, p, rng)
        return Spiked(left, right, gaussian)
    draw = noise_sampler(noise)

    def entries(spike: Array) -> Array:
        values = draw(rng, spike.shape)
        spike += values
        if v is None:
            start = spike.shape[1] - len(spike)
            np.fill_diagonal(
                spike[:, start:],
                spike.diagonal(start) + (math.sqrt(2) - 1) * values.diagonal(start),
            )
        return spike

    return stored_matrix(left, right, entries, symmetric=v is None)


def stored_matrix(
    left: Array, right: Array, entries: Callable[[Array], Array], symmetric: bool
) -> Array:
    """`entries(left @ right.T)`, a few rows at a time, so that nothing else as large is held.

    In a symmetric matrix the rows are drawn only as far as the diagonal.
    """
    matrix = np.empty((len(left), len(right)))
    for start in range(0, len(left), _ROWS):
        stop = min(start + _ROWS, len(left))
        rows = matrix[start:stop, : stop if symmetric else None]
        rows[:] = entries(np.dot(left[start:stop], right[: rows.shape[1]].T))
        if symmetric:
            square = rows[:, start:]
            square[:] = np.where(np.tri(len(square), dtype=bool), square, square.T)
            matrix[:start, start:stop] = rows[:, :start].T
    return matrix
