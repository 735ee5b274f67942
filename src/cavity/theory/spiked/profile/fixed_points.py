"""Limits with a variance profile, whose fixed points solve q_a = Q(snr Σ_b c_b q_b/Δ_ab).

The map preserves order, so a faint start ends at the least stable fixed point and the truth as a
start ends at the greatest. Starts that know only the first or last blocks look for those between.
"""

import numpy as np

from cavity.models.profile import VarianceProfile
from cavity.numerics.types import Array
from cavity.priors.channel import scalar_channel
from cavity.theory.limits import FixedPoint, Limits, best_of, limits_from
from cavity.theory.spiked.matrix_overlaps import with_stable_points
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
    if not prior.variance:
        return [(known, True)]

    def step(q: Array) -> tuple[Array, Array]:
        at = scalar_channel(prior, coupling @ q)
        return at.overlap, at.slope[:, None] * coupling

    spread, variance = np.full(count, prior.variance), prior.variance
    cuts = np.unique(np.linspace(1, count - 1, _SPLITS).round()) if count > 1 else ()
    informed: list[Array] = [np.zeros(count), np.ones(count)]
    informed += [part for cut in cuts for part in (np.arange(count) < cut, np.arange(count) >= cut)]
    starts = (known + spread * np.maximum(blocks, _FAINT) for blocks in informed)
    found = [(known, snr <= couplings.threshold * (1 + 1e-14))] if prior.is_centred else []
    found = with_stable_points(
        found, step, starts, known, spread, 1e-11 * variance, 1e-4 * variance
    )
    return sorted(found, key=lambda point: couplings.fractions @ point[0])
