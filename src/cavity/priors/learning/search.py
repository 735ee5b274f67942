"""Choosing a mixture's size: split a component wherever the penalised likelihood gains."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.priors.learning import maximisation
from cavity.priors.learning.noisy import NoisyMixture, NoisyRows

_MAX_COMPONENTS = 40
_FEW_COMPONENTS = 4
# A cut that gains this much log-likelihood a row is taken without trying the others.
_DECISIVE = 0.1
_MIN_COMPONENT = 1.5
_MIN_TO_SPLIT = 12
# Log-likelihood for each coordinate of a mean. A sweep that gains less hardly moves the posterior.
_SETTLED = 0.1


class Trial(NamedTuple):
    mixture: NoisyMixture
    shares: Array
    likelihood: float


class Split(NamedTuple):
    halves: NoisyMixture
    gain: float


def single(rows: NoisyRows) -> Trial:
    """The best one Gaussian."""
    return _sweep(rows, np.ones((1, len(rows.counts))), np.ones(1))


def refine(rows: NoisyRows, mixture: NoisyMixture, sweeps: int) -> Trial:
    """Improve a mixture that was learnt from similar rows."""
    return _polish(rows, _scored(rows, mixture), sweeps)


def grow(rows: NoisyRows, trial: Trial, rounds: int) -> Trial:
    """Split components for up to `rounds` rounds, each of which may double their number."""
    tried = np.zeros(len(trial.shares), bool)
    for _ in range(rounds):
        untried = np.flatnonzero(~tried).tolist()
        splits = dict(
            zip(untried, parallel_map(partial(_split, rows, trial), untried), strict=True)
        )
        ranked = sorted(splits, key=lambda c: -splits[c].gain)[: _MAX_COMPONENTS - len(tried)]
        chosen = {c: splits[c] for c in ranked if splits[c].gain > 0}
        if chosen:
            grown = _with_splits(rows, trial, chosen, 10)
        elif ranked and 1 < len(tried) <= _FEW_COMPONENTS and splits[ranked[0]].gain > -np.inf:
            # Some splits pay only once the neighbours move too, as when a wide component that
            # overlaps a central one is really two groups on either side of it.
            chosen = {ranked[0]: splits[ranked[0]]}
            trial, grown = _polish(rows, trial, 20), _with_splits(rows, trial, chosen, 20)
            if _gain(grown, trial, 1, len(rows.counts)) <= 0:
                break
        else:
            break
        fresh = np.isin(np.arange(len(tried)), list(chosen))
        tried, trial = np.repeat(~fresh, 1 + fresh), grown
        if len(tried) != len(trial.shares):
            tried = np.zeros(len(trial.shares), bool)
    return trial


def _with_splits(rows: NoisyRows, trial: Trial, splits: dict[int, Split], sweeps: int) -> Trial:
    pieces = [
        share * splits[c].halves.assign(rows.values, rows.precisions)[0] if c in splits else [share]
        for c, share in enumerate(trial.shares)
    ]
    typical = np.repeat(trial.mixture.spreads.mean(axis=1), [len(piece) for piece in pieces])
    return _polish(rows, _sweep(rows, np.vstack(pieces), typical), sweeps)


def _scored(rows: NoisyRows, mixture: NoisyMixture) -> Trial:
    shares, densities = mixture.assign(rows.values, rows.precisions)
    return Trial(mixture, shares, float(rows.counts @ densities))


def _sweep(rows: NoisyRows, shares: Array, typical: Array) -> Trial:
    return _scored(rows, NoisyMixture(*maximisation.estimate(*rows, shares, typical)))


def _polish(rows: NoisyRows, trial: Trial, sweeps: int) -> Trial:
    for _ in range(sweeps):
        shares, spreads = trial.shares, trial.mixture.spreads
        typical = spreads.sum(axis=1) / spreads.shape[1]
        kept = shares @ rows.counts >= _MIN_COMPONENT
        if 0 < np.count_nonzero(kept) < len(kept):
            shares, typical = shares[kept], typical[kept]
        before, trial = trial.likelihood, _sweep(rows, shares, typical)
        if len(shares) == 1 or abs(trial.likelihood - before) < _SETTLED * trial.mixture.means.size:
            break
    return trial


def _gain(larger: Trial, smaller: Trial, evidence: float, n: int) -> float:
    """The log-likelihood that one more component gains, less the price of its parameters.

    The aim is a good posterior and not the true size, so the price does not grow with n as BIC's
    does. It falls: a false split does the more harm, the fewer rows there are.
    """
    k = larger.mixture.means.shape[1]
    added = maximisation.parameters(larger.mixture.spreads) - maximisation.parameters(
        smaller.mixture.spreads
    )
    price = (2 + 300 / n) * max(added, k + 1) - 1
    return (larger.likelihood - smaller.likelihood) * evidence - price


def _split(rows: NoisyRows, trial: Trial, c: int) -> Split:
    """The best two components in place of component c, judged on its own rows."""
    parent, share = trial.mixture.select(np.array([c])), trial.shares[c]
    if share.sum() < _MIN_TO_SPLIT or not parent.spreads.any():
        return Split(parent, -np.inf)
    held = np.flatnonzero(share > 1e-3)
    local = rows.take(held)
    # Rows that stand for many bring no more evidence than one.
    evidence = float(share[held].sum() / (share[held] @ local.counts))
    local = local._replace(counts=local.counts * share[held])
    whole, typical = single(local), np.full(2, parent.spreads.mean() / 2)

    def gain(halves: Trial) -> float:
        whole_pair = len(halves.shares) == 2
        return _gain(halves, whole, evidence, len(rows.counts)) if whole_pair else -np.inf

    best = whole
    for side in _cuts(local, whole.mixture):
        if side.any() and not side.all():
            halves = _polish(local, _sweep(local, np.array([side, ~side], float), typical), 1)
            best = max(best, halves, key=gain)
            if gain(best) > _DECISIVE * share.sum():
                break
    best = _polish(local, best, 10)
    return Split(best.mixture, gain(best))


def _cuts(rows: NoisyRows, whole: NoisyMixture) -> Iterator[Array]:
    """Ways to cut a cloud in two, one for each way in which it may fail to be Gaussian."""
    z = np.dot(whole.frames[0], rows.values - whole.means[0, :, None])
    z /= np.sqrt(whole.spreads[0, :, None] + 1 / rows.precisions)
    z = z[whole.spreads[0] > 0] if whole.spreads.any() else z
    radius = (z * z).sum(axis=0)
    yield z[-1] > 0
    yield radius > len(z) + np.sqrt(2 * len(z))
    # Two groups of like size flatten the fourth moment along their axis. A small group sharpens it.
    flattest, sharpest = np.linalg.eigh((z * (rows.counts * radius)) @ z.T)[1].T[[0, -1]]
    if len(z) > 1:
        yield flattest @ z > 0
    along = sharpest @ z
    yield along * np.sign(rows.counts @ (along * along * along)) > 1.8
    if radius.max() > len(z) + 6 * np.sqrt(2 * len(z)) + 8:
        yield z[:, radius.argmax()] @ z > 0.65 * radius.max()
