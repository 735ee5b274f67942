"""A spiked model with noise whose variance differs from block to block."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.models.layout import Layout
from cavity.models.rectangular import SpikedRectangular
from cavity.models.sampling import Sample, Spiked
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed
from cavity.operators.matrix_free import BlockWeighted


@dataclass(frozen=True, eq=False)
class VarianceProfile:
    """Y = √(snr/n) θθᵀ + Z, where Z_ij has variance `variances[a, b]` for i in block a, j in b.

    Blocks are consecutive, and take `fractions` of the rows, equal by default. So an n × n array
    gives each entry its own variance. An infinite variance marks a block that is missing.

    With a `SpikedRectangular` model, `variances` has a row for each block of rows and a column for
    each block of columns, and `fractions` is a pair.

    Bayes AMP takes any number of blocks, and alone takes `damping` or a rectangular model. Another
    `denoiser` or `start`, or `side`, takes up to 32 blocks, and the denoiser is called on each with
    that block's `state`. `limits` and `thresholds` take up to 128, and average overlaps over the
    rows. They assume that the Bayes-optimal fixed point is the least or the greatest stable one, or
    is reached from a start that is informed on the first or last blocks. A prior of mean zero needs
    an snr above the prediction's `spectral_threshold`.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> profile = cavity.VarianceProfile(model, [[0.5, 2], [2, 1]], fractions=[0.4, 0.6])
    >>> profile.labels(5)
    array([0, 0, 1, 1, 1])
    """

    model: SpikedWigner | SpikedRectangular
    variances: Array
    fractions: Any = None

    def __post_init__(self) -> None:
        is_spiked = isinstance(self.model, SpikedWigner | SpikedRectangular)
        if not is_spiked or (layout := Layout.of(self.model)).is_vector:
            raise ValueError(
                f"model is {self.model!r}, but this noise needs SpikedWigner or SpikedRectangular, "
                "with a scalar prior."
            )
        variances = _checked_variances(self.variances, len(layout.axes) == 1)
        given = layout.split("fractions", self.fractions)
        fractions = tuple(map(_checked_fractions, given, variances.shape))
        object.__setattr__(self, "variances", variances)
        object.__setattr__(self, "fractions", fractions if len(fractions) > 1 else fractions[0])

    def labels(self, n: int, axis: int = 0) -> Array:
        """The block of each of n rows, or with `axis` 1 of n columns."""
        fractions = Layout.of(self.model).split("fractions", self.fractions)[axis]
        sizes = np.diff(np.round(n * np.append(0, np.cumsum(fractions)))).astype(int)
        if sizes.min() == 0:
            raise ValueError(
                f"n is {n}, which leaves block {sizes.argmin()} of the profile without a "
                f"{('row', 'column')[axis]}. Raise n, or merge blocks."
            )
        return np.repeat(np.arange(len(sizes)), sizes)

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw Y (`.data`) and θ, or (u, v) (`.signal`). A missing block is stored as NaN."""
        noise = replace(self.model, snr=0.0).sample(n, checks.generator(seed), matrix_free)
        sides = noise.signal if isinstance(noise.signal, tuple) else (noise.signal,)
        labels = [self.labels(len(side), axis) for axis, side in enumerate(sides)]
        scale = math.sqrt(self.model.snr / len(sides[0]))
        deviations = np.where(np.isinf(self.variances), np.nan, np.sqrt(self.variances))
        if matrix_free:
            weights = np.nan_to_num(deviations)
            weighted = BlockWeighted(noise.data.noise, weights, labels[0], labels[-1])
            return Sample(
                Spiked(scale * sides[0][:, None], sides[-1][:, None], weighted), noise.signal
            )
        for row, label, value in zip(noise.data, labels[0], sides[0], strict=True):
            row *= deviations[label, labels[-1]]
            row += scale * (value * sides[-1])
        return noise

    def __repr__(self) -> str:
        counts = self.variances.shape[: len(Layout.of(self.model).axes)]
        return f"VarianceProfile({self.model}, {' × '.join(map(str, counts))} blocks)"


def _checked_fractions(given: Any, count: int) -> Array:
    fractions = checks.finite_array(
        "fractions", np.full(count, 1 / count) if given is None else given
    )
    if fractions.shape != (count,) or fractions.min() <= 0 or abs(fractions.sum() - 1) > 1e-6:
        raise ValueError(
            f"fractions is {fractions}, but must be {count} numbers above 0 that sum to 1, one "
            "for each block."
        )
    return np.asarray(fractions / fractions.sum())


def _checked_variances(variances: Any, symmetric: bool) -> Array:
    try:
        array = np.array(variances, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"variances must be an array of numbers: {error}.") from None
    if array.ndim != 2 or (symmetric and array.shape[0] != array.shape[1]) or not array.size:
        kind = "square matrix" if symmetric else "matrix"
        raise ValueError(f"variances has shape {array.shape}, but must be a {kind}.")
    for bad, rule in (
        (~(array > 0), "above 0, or infinite for a missing block"),
        (~np.isclose(array, array.T if symmetric else array, atol=0), "equal to its mirror image"),
    ):
        if bad.any():
            a, b = np.argwhere(bad)[0]
            raise ValueError(f"variances[{a}, {b}] is {array[a, b]}, but must be {rule}.")
    return array
