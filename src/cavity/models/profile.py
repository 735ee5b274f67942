"""The symmetric spiked model with noise whose variance differs from block to block."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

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

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> profile = cavity.VarianceProfile(model, [[0.5, 2], [2, 1]], fractions=[0.4, 0.6])
    >>> profile.labels(5)
    array([0, 0, 1, 1, 1])
    """

    model: SpikedWigner
    variances: Array
    fractions: Any = None

    def __post_init__(self) -> None:
        require_rank_one(self.model)
        variances = _checked_variances(self.variances)
        count = len(variances)
        given = np.full(count, 1 / count) if self.fractions is None else self.fractions
        fractions = checks.finite_array("fractions", given)
        if fractions.shape != (count,) or fractions.min() <= 0 or abs(fractions.sum() - 1) > 1e-6:
            raise ValueError(
                f"fractions is {fractions}, but must be {count} numbers above 0 that sum to 1, one "
                "for each row of variances."
            )
        object.__setattr__(self, "variances", variances)
        object.__setattr__(self, "fractions", fractions / fractions.sum())

    def labels(self, n: int) -> Array:
        """The block of each of n rows."""
        sizes = np.diff(np.round(n * np.append(0, np.cumsum(self.fractions)))).astype(int)
        if sizes.min() == 0:
            raise ValueError(
                f"n is {n}, which leaves block {sizes.argmin()} of the profile without a row. "
                "Raise n, or merge blocks."
            )
        return np.repeat(np.arange(len(sizes)), sizes)

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw Y (`.data`) and θ (`.signal`). A missing block is stored as NaN."""
        rng = checks.generator(seed)
        noise = SpikedWigner(self.model.prior, 0).sample(n, rng, matrix_free)
        signal, labels = noise.signal, self.labels(len(noise.signal))
        left = math.sqrt(self.model.snr / len(signal)) * signal
        deviations = np.where(np.isinf(self.variances), np.nan, np.sqrt(self.variances))
        if matrix_free:
            weighted = BlockWeighted(noise.data.noise, np.nan_to_num(deviations), labels)
            return Sample(Spiked(left[:, None], signal[:, None], weighted), signal)
        scale = math.sqrt(self.model.snr / len(signal))
        for row, label, value in zip(noise.data, labels, signal, strict=True):
            row *= deviations[label, labels]
            row += scale * (value * signal)
        return noise

    def __repr__(self) -> str:
        return f"VarianceProfile({self.model}, {len(self.variances)} blocks)"


def require_rank_one(model: object) -> None:
    if not isinstance(model, SpikedWigner) or model.prior.is_vector:
        raise ValueError(
            f"model is {model!r}, but this noise needs SpikedWigner with a scalar prior."
        )


def _checked_variances(variances: Any) -> Array:
    try:
        array = np.array(variances, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"variances must be a square array of numbers: {error}.") from None
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(f"variances has shape {array.shape}, but must be a square matrix.")
    for bad, rule in (
        (~(array > 0), "above 0, or infinite for a missing block"),
        (~np.isclose(array, array.T, atol=0), "equal to its mirror image"),
    ):
        if bad.any():
            a, b = np.argwhere(bad)[0]
            raise ValueError(f"variances[{a}, {b}] is {array[a, b]}, but must be {rule}.")
    return array
