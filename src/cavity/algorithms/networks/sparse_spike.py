"""AMP with a Bernoulli prior, for a small set of nodes that are linked more often than the rest.

Chance links i and j with probability θ_i θ_j / Σθ, and members with δ more. Then
Y = Θ^(-1/2) (A - θθᵀ/Σθ) Θ^(-1/2) is δ ssᵀ plus noise of variance σ² = (1 - p)/Σθ, where s_i is
θ_i^(-1/2) for a member and 0 otherwise. Each column of the iterate assumes another size of set.
"""

import numpy as np

from cavity.algorithms import onsager
from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.algorithms.onsager import Denoised, Side
from cavity.graphs.networks import Network
from cavity.numerics.types import Array

_MAX_STEPS, _MIN_STEPS, _WORK = 60, 20, 1e9
_LOG_ODDS_REACH = 40


def membership_fields(
    network: Network, propensities: Array, sizes: Array, progress: Progress | None = None
) -> Array:
    """For each node and each of `sizes`, the log odds of membership, up to a constant a column."""
    total, density = propensities.sum(), network.density
    noise, scales = (1 - density) / total, propensities[:, None] ** -0.5
    # δ is unknown. Each column takes the δ at which an eigenvector would just see its set: AMP
    # tuned to that finds the weaker sets that it can, and any stronger one.
    deltas = np.minimum(np.sqrt(network.mean_degree * (1 - density)) / sizes, 1 - density)
    gains = scales * (deltas / noise)

    def product(estimate: Array) -> Array:
        beliefs = scales * estimate
        chance = np.outer(propensities, propensities @ beliefs / total)
        return np.asarray(scales * (network.product(beliefs) - chance))

    def denoise(field: Array, source: Side[Array], _: Side[Array]) -> Denoised[Array]:
        logs = gains * (field - scales * (deltas * (source.estimate**2).sum(axis=0) / 2))
        beliefs = _with_totals(logs, sizes)
        slopes = (scales * gains * beliefs * (1 - beliefs)).sum(axis=0)
        return Denoised(scales * beliefs, (np.diag(noise * slopes),), logs)

    def step(side: Side[Array], damping: float) -> tuple[Side[Array], None]:
        return onsager.advance(product, side, side, denoise, damping), None

    estimate = scales * sizes / network.size
    start = Side(estimate, Denoised(estimate, (), estimate), ())
    steps = min(max(int(_WORK / network.edges / len(sizes)), _MIN_STEPS), _MAX_STEPS)
    run = iterate(
        step, start, lambda s: (s.estimate,), Schedule(steps, 1e-3), progress, "Running AMP"
    )
    return run.state.denoised.detail


def _with_totals(logs: Array, sizes: Array) -> Array:
    """The posterior means under the Bernoulli priors that make each column add up to its size.

    With a fixed prior, a wrong δ would switch every node on, or every node off.
    """
    beliefs = np.empty(logs.shape[::-1], np.float32)
    for row, column, size in zip(beliefs, logs.T, sizes, strict=True):
        last_in = np.partition(column, -size)[-size]
        odds = np.exp(
            np.clip(column - last_in, -_LOG_ODDS_REACH, _LOG_ODDS_REACH), dtype=np.float32
        )
        for _ in range(20):
            np.divide(odds, 1 + odds, out=row)
            if abs((ratio := size / float(row.sum())) - 1) < 0.01:
                break
            odds *= ratio
    return beliefs.T
