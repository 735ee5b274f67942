"""Entries that are missing because they are low, as in mass spectrometry.

An entry x = μ + σε of feature j is seen with the chance (1 - ρ) Φ(limits[j] + slope · x), where ρ
is the share that is lost at random (a selection model; Heckman 1979). A missing entry then tells
of μ, and stands in the sums as a Gaussian observation with the same score and less weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cavity.files.saving import savable
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.indexing import positions
from cavity.operators.protocol import DataMatrix, LowRank

_BLOCK = 2**20
# In noise deviations. A sharper limit changes no estimate, and slows their convergence.
_MAX_SLOPE = 5.0
_MIN_LOST = 1e-4
_NEWTON_STEPS = 10
# The limits may follow the features' own levels, by this share of the slope unless the data insist.
_DRIFT = 0.02
_ROOT_TAU = np.sqrt(2 * np.pi)


class Sites(NamedTuple):
    """What stands for the entries of a block. Missing entries of unused lines have no weight."""

    weights: Array
    values: Array
    """Times the weights."""
    squares: Array
    """The expected squared residuals."""
    lost: Array
    """The chance that an entry is missing at random."""


@savable
@dataclass(frozen=True, eq=False)
class DetectionCurve:
    """In standardised units."""

    intercept: float
    slope: float
    drift: float
    levels: Array
    """The features' true means."""
    lost: float
    """ρ."""
    own: Array
    """What each feature adds to the common limit."""

    @property
    def limits(self) -> Array:
        return np.asarray(self.intercept + self.drift * self.levels + self.own)

    def sites(self, block: Array, means: Array, doubts: Array, noises: Array, lost: Array) -> Sites:
        """For rows with NaN where an entry is missing, given the `means` μ and their `doubts`.

        `noises` are variances, and 0 for the entries that play no part. `lost` is each row's ρ.
        """
        from scipy.special import log_ndtr

        seen = np.isfinite(block)
        values, at = np.where(seen, block, 0.0), np.nonzero(~seen & (noises > 0))
        sites = Sites(
            seen * 1.0, values, seen * ((values - means) ** 2 + doubts), np.zeros(block.shape)
        )
        centres, deviations, random = means[at], np.sqrt(noises[at]), lost[at[0]]
        width = np.hypot(1, self.slope * deviations)
        # Two points stand for the doubt in μ.
        shifted = centres + np.sqrt(doubts[at].clip(0)) * np.array([[-1], [1]])
        a, b = (self.limits[at[1]] + self.slope * shifted) / width, self.slope * deviations / width
        logs = log_ndtr(-a)
        hazard, low = np.exp(-(a * a + np.log(2 * np.pi)) / 2 - logs), (1 - random) * np.exp(logs)
        low /= low + random
        weights = (low * b * b * hazard * (hazard - a)).mean(axis=0)
        residuals = -(low * b * hazard).mean(axis=0) * deviations
        sites.weights[at], sites.values[at] = weights, weights * centres + residuals
        sites.squares[at] = (1 + (low * b * b * hazard * a).mean(axis=0)) * deviations**2
        sites.lost[at] = 1 - low.mean(axis=0)
        return sites

    def learnt(
        self, block: Array, means: Array, variances: Array, chosen: Array, early: bool
    ) -> "DetectionCurve":
        """By maximum likelihood on some rows of the `chosen` columns. x has those `variances`.

        At first the means are too high, and would let every entry pass for lost at random. So an
        `early` curve is kept steep, with hardly any loss.
        """
        from scipy.optimize import minimize
        from scipy.special import expit, log_ndtr, logit, ndtr

        seen = np.isfinite(block)
        levels, own = (
            np.broadcast_to(each[chosen], block.shape) for each in (self.levels, self.own)
        )
        unit, centre = float(np.median(variances)) ** 0.5, float(np.median(means[~seen]))
        values, seen_levels = (block[seen] - centre) / unit, (levels[seen] - centre) / unit
        means, levels = (means[~seen] - centre) / unit, (levels[~seen] - centre) / unit
        variances, seen_own, own = variances[~seen] / unit**2, own[seen], own[~seen]
        # Levels fitted to the same entries feign a drift, the more so the fewer the rows.
        price = 2 + 0.5 * block.shape[1] / len(block)
        # In this unit the penalty is as curved as the likelihood, and a few steps are enough.
        step = _DRIFT * np.sqrt(block.size / price) / 3

        def loss(parameters: Array) -> tuple[float, Array]:
            """And its gradient. Finite differences would magnify rounding by 1e8."""
            intercept, log_slope, drift, lost = parameters
            slope, kept, drift = np.exp(log_slope), expit(-lost), drift * step
            rise, gap_rise = (
                slope * (values + drift * seen_levels),
                slope * (means + drift * levels),
            )
            widths = np.sqrt(1 + slope**2 * variances)
            z, a = intercept + seen_own + rise, (intercept + own + gap_rise) / widths
            shown, hidden = log_ndtr(z), 1 - kept * ndtr(a)
            # The derivatives of the log likelihoods by the intercept.
            up = np.exp(-z * z / 2 - shown) / _ROOT_TAU
            down = -kept * np.exp(-a * a / 2) / (_ROOT_TAU * hidden * widths)
            gradient = [
                up.sum() + down.sum(),
                up @ rise + down @ (gap_rise - a * (widths - 1 / widths)),
                step * slope * (up @ seen_levels + down @ levels)
                - step * 2 * price * drift / (_DRIFT**2 + drift**2),
                (1 - kept) * (np.sum(1 / hidden - 1) - len(z)),
            ]
            total = shown.sum() + len(z) * np.log(kept) + np.log(hidden).sum()
            total -= price * np.log1p((drift / _DRIFT) ** 2)
            return -float(total) / block.size, -np.array(gradient) / block.size

        start = [
            self.intercept + (self.slope + self.drift) * centre,
            np.log(min(self.slope * unit, _MAX_SLOPE)),
            self.drift / self.slope / step,
            logit(self.lost),
        ]
        bounds = [
            (None, None),
            (-4, np.log(_MAX_SLOPE)),
            (-1.2 / step, 1 / step),
            (logit(_MIN_LOST), 3),
        ]
        if early:
            bounds[1], bounds[3] = (0.0, np.log(_MAX_SLOPE)), (logit(_MIN_LOST), logit(0.005))
        found = minimize(
            loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": 8}
        ).x
        found[2] *= step
        slope = float(np.exp(found[1]) / unit)
        intercept = float(found[0] - slope * (1 + found[2]) * centre)
        lost = float(expit(found[3]))
        return replace(self, intercept=intercept, slope=slope, drift=slope * found[2], lost=lost)

    def limit_terms(self, block: Array, means: Array, variances: Array, lost: Array) -> Array:
        """For each feature, the score of its limit in these rows and its information."""
        from scipy.special import ndtr

        width = np.sqrt(1 + self.slope**2 * variances)
        a, kept = (self.limits + self.slope * means) / width, 1 - lost[:, None]
        chances = (kept * ndtr(a)).clip(1e-6, 1 - 1e-6)
        slopes = kept * np.exp(-a * a / 2) / (_ROOT_TAU * width) * (variances > 0)
        terms = (
            np.array([np.isfinite(block) - chances, slopes]) * slopes / (chances * (1 - chances))
        )
        return np.asarray(terms.sum(axis=1))

    def with_own_limits(self, scores: Array, information: Array) -> "DetectionCurve":
        """One step for limits that are normal about the common one, with a variance by moments."""
        pulls = scores + information * self.own
        weights = 1 / (1 + information) ** 2
        spread = max(weights @ (pulls**2 - information) / (weights @ information**2 + 1e-9), 0)
        return replace(self, own=pulls * spread / (1 + information * spread))

    def fields(
        self, data: DataMatrix, offsets: LowRank, signal: Array, precisions: Array
    ) -> tuple[Array, Array]:
        """The coordinates of new rows and their covariances, without their prior N(0, I)."""
        (n, p), k = data.shape, signal.shape[1]
        fields, covariances, identity = np.empty((n, k)), np.empty((n, k, k)), np.eye(k)
        weighted, seconds = signal * precisions[:, None], products(signal) * precisions[:, None]
        for at, block in row_blocks(data):
            known, m = offsets.left[at] @ offsets.right.T, np.zeros((len(block), k))
            noises = np.isfinite(block).any(axis=1, keepdims=True) / precisions
            # At first, all that a row lacks is taken to be lost at random.
            lost = self.lost_by_row(np.isnan(block).sum(axis=1), p)
            for _ in range(_NEWTON_STEPS):
                sites = self.sites(block, known + m @ signal.T, 0 * known, noises, lost)
                grams = (sites.weights @ seconds).reshape(-1, k, k)
                pulls = ((sites.values - sites.weights * known) @ weighted)[..., None]
                m = np.linalg.solve(grams + identity, pulls)[..., 0]
                lost = self.lost_by_row(sites.lost.sum(axis=1), p)
            covariances[at] = np.linalg.inv(grams + 1e-9 * identity)
            fields[at] = (covariances[at] @ pulls)[..., 0]
        return fields, covariances

    def lost_by_row(self, sums: Array, features: int) -> Array:
        """Each row's ρ, from its sum of `Sites.lost`. Some features may not have been tried."""
        return np.asarray(
            ((sums + 20 * self.lost) / (features + 20)).clip(_MIN_LOST, 1 - _MIN_LOST)
        )


def row_blocks(data: DataMatrix) -> Iterator[tuple[slice, Array]]:
    n, p = data.shape
    for rows in spans(n, max(_BLOCK // p, 1)):
        yield rows, data.entries(positions(rows), np.arange(p))


def products(means: Array) -> Array:
    """Each row's outer product with itself, flattened."""
    return np.asarray((means[:, :, None] * means[:, None]).reshape(len(means), -1))
