"""Incremental AMP, which nearly maximises x·Ax on {±1}ⁿ when A is pure noise (Montanari 2019).

Each entry's field follows the diffusion of the Parisi formula, dx = γ m dt + dB with m = Φ_x(t, x).
The step of B is the product of A with the last step of m, which is what gathers the energy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.algorithms.run import own_generator, own_threads
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix
from cavity.models.layout import Layout
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.rows import Rows
from cavity.numerics.types import Array, Seed
from cavity.priors.named import Rademacher
from cavity.theory.parisi import FIELDS, HeatStep, parisi

_MAX_STEPS = 2000


@dataclass(frozen=True, eq=False)
class Optimum:
    """Energies are x·Ax / 2n. Entry k of the last three is after k steps."""

    spins: Array
    energy: float
    """Of `spins`."""
    times: Array
    """The mean square that the magnetisations should have."""
    energies: Array
    """Of the magnetisations, which lie between -1 and 1."""
    predicted: Array
    """The same for large n and many steps. It ends at the ground state."""

    def __repr__(self) -> str:
        return f"Optimum(energy={self.energy:.4f}, of {self.predicted[-1]:.4f} as n grows)"


def incremental_amp(
    data: Any, steps: int = 200, *, seed: Seed = 0, progress: Progress | None = None
) -> Optimum:
    """Find spins of nearly the largest energy in the Sherrington-Kirkpatrick model.

    Parameters
    ----------
    data
        A symmetric matrix of independent noise, with variance 1 off its diagonal, such as a sample
        of `SpikedWigner` at snr 0. A is `data` / √n.
    steps
        The number of products. It is cut to a quarter of n.
    seed, progress
        As in `cavity.amp`.

    Returns
    -------
    Optimum
        It has the `spins`, their `energy`, and the `energies` on the way beside the `predicted`.

    Examples
    --------
    >>> import cavity
    >>> noise = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=0).sample(2000).data
    >>> cavity.incremental_amp(noise).energy > 0.72
    True
    """
    matrix = ScaledMatrix.of(data, Layout.of(SpikedWigner(Rademacher(), 0)))
    n = matrix.size(0)
    steps = min(checks.whole_number("steps", steps, 1, _MAX_STEPS), max(n // 4, 1))
    ends = 1 - np.linspace(1, 0, steps + 1) ** 1.5
    gammas, slopes, predicted = _schedule(ends)
    basis, images = Rows(n), Rows(n)
    field, magnetisations = np.zeros(n), np.zeros(n)
    kick, energies = own_generator(seed).standard_normal(n), [0.0]
    with own_threads(data):
        for step, duration in enumerate(np.diff(ends)):
            field += gammas[step] * duration * magnetisations + math.sqrt(duration) * kick
            magnetisations = np.sign(field) * np.interp(np.abs(field), FIELDS, slopes[step])
            # Projecting off the earlier directions takes the place of the Onsager terms.
            weights, direction = basis.expand(magnetisations)
            if direction is not None:
                basis.append(direction)
                images.append(image := matrix.product(0, direction[:, None])[:, 0])
                fresh = image - basis.combine(basis.dot(image))
                kick = fresh * math.sqrt(n) / max(np.linalg.norm(fresh), 1e-300)
            energies.append(float(magnetisations @ images.combine(weights)) / (2 * n))
            if progress is not None:
                progress("Passing messages", step + 1, steps)
        spins = np.where(field < 0, -1.0, 1.0)
        energy = float(spins @ matrix.product(0, spins[:, None])[:, 0]) / (2 * n)
    return Optimum(spins, energy, ends, np.array(energies), predicted)


def _schedule(ends: Array) -> tuple[Array, list[Array], Array]:
    """For each step its γ and the Φ_x at its end; and the energy at each time, ∫ E Φ_xx dt."""
    solution = parisi()
    totals = np.r_[0, np.cumsum(solution.order_parameter * np.diff(solution.overlaps))]
    durations, integrals = np.diff(ends), np.interp(ends, solution.overlaps, totals)
    gammas, phi, slopes = np.diff(integrals) / durations, FIELDS, []
    for duration, gamma in zip(durations[::-1], gammas[::-1], strict=True):
        slopes.append(np.r_[0, np.gradient(phi, FIELDS)[1:]].clip(0, 1))
        phi = HeatStep(duration)(phi, gamma)[0]
    # At the minimum E Φ_xx² is 1, so E Φ_xx falls at the rate γ.
    near = FIELDS.searchsorted(0.02)
    curvatures = 2 * (phi[near] - phi[0]) / FIELDS[near] ** 2 - integrals
    return (
        gammas,
        slopes[::-1],
        np.r_[0, np.cumsum(durations * (curvatures[1:] + curvatures[:-1]) / 2)],
    )
