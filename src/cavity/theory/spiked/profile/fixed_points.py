"""Limits with a variance profile, whose fixed points solve q_a = Q(snr Σ_b c_b q_b/Δ_ab).

The map preserves order, so a faint start ends at the least stable fixed point and the truth as a
start ends at the greatest. Starts that know only the first or last blocks look for those between.
"""

import numpy as np

from cavity.models.profile import VarianceProfile
from cavity.numerics.types import Array
from cavity.priors.channel import scalar_channel
from cavity.theory.limits import FixedPoint, Limits, best_of, limits_from
from cavity.theory.spiked.matrix_overlaps import descent
from cavity.theory.spiked.profile.couplings import Couplings
from cavity.theory.spiked.sides import check_strength

_MAX_BLOCKS = 128
_FAINT = 1e-7
_SPLITS = 8


def profile_limits(profile: VarianceProfile) -> Limits:
    """Overlaps and errors are averages over all rows."""
    prior, snr, shares = profile.model.prior, profile.model.snr, profile.fractions
    if len(shares) > _MAX_BLOCKS:
        raise ValueError(
            f"The profile has {len(shares):,} blocks, but limits are computed for at most "
            f"{_MAX_BLOCKS}. Merge blocks of like variances."
        )
    couplings = Couplings(profile)
    coupling = snr * couplings.coupling
    check_strength(snr, prior.power**2 * couplings.coupling.sum(axis=1).max())
    points, informations = [], []
    for q, stable in _fixed_points(couplings):
        at = scalar_channel(prior, coupling @ q)
        psi, total = shares @ (at.log_partition - q * (coupling @ q) / 4), float(shares @ q)
        error = float(shares @ at.mmse)
        points.append(FixedPoint(total, stable, float(psi), error, error * (prior.power + total)))
        informations.append(float(shares @ (at.information + at.mmse * (coupling @ at.mmse) / 4)))
    best = best_of(points)
    return limits_from(points, best, informations[best])


def _fixed_points(couplings: Couplings) -> list[tuple[Array, bool]]:
    prior, snr = couplings.model.prior, couplings.model.snr
    count, coupling = len(couplings.fractions), snr * couplings.coupling
    known = np.full(count, prior.mean**2)
    found: list[tuple[Array, bool]] = []
    if not prior.variance:
        return [(known, True)]

    def step(q: Array) -> tuple[Array, Array]:
        at = scalar_channel(prior, coupling @ q)
        return at.overlap, at.slope[:, None] * coupling

    def add(informed: Array) -> None:
        spread = np.full(count, prior.variance)
        start = known + spread * np.maximum(informed, _FAINT)
        *_, q = descent(step, start, known, spread, 1e-11 * prior.variance)
        others = (other for other, stable in found if stable)
        if all(np.abs(q - other).max() > 1e-4 * prior.variance for other in others):
            found.append((q, True))

    if prior.is_centred:
        found.append((known, snr <= couplings.threshold * (1 + 1e-14)))
    if not (found and found[0][1]):
        add(np.zeros(count))
    least = len(found)
    add(np.ones(count))
    if len(found) > least:
        for cut in np.unique(np.linspace(1, count - 1, _SPLITS).round()) if count > 1 else ():
            add(1.0 * (np.arange(count) < cut))
            add(1.0 * (np.arange(count) >= cut))
    return sorted(found, key=lambda point: couplings.fractions @ point[0])
