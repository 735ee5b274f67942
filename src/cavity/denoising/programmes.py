"""The components, turned so that each has few features, and how sure each loading's sign is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.denoising.components import fixed_signs
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.varimax import varimax
from cavity.files.messages import counted
from cavity.numerics.compiled import lean_kernel
from cavity.numerics.factors import row_squares
from cavity.numerics.tails import normal_cdf
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.priors.learning import learner, search
from cavity.priors.learning.noisy import NoisyMixture, joint_posterior

_OBLIQUE_ROUNDS, _OBLIQUE_STEPS, _SWEEPS = 2, 25, 60
_STILL, _GRID = 3e-3, 501
# In deviations of the noise. A smaller loading cannot be told from 0, and counts as 0.
_NULL = 0.7


@dataclass(frozen=True, repr=False, eq=False)
class Programmes:
    """k programmes, strongest first. The signal is about `scores @ loadings.T`."""

    scores: Array
    """n × k. They span what the components' scores do, and may be correlated."""
    loadings: Array
    """p × k posterior means, with columns of length 1. The largest entry of each is positive."""
    false_sign_rate: Array
    """p × k chances that the true loading is 0 or has the other sign (Stephens 2017)."""
    selection: Array | None = None
    """For genotypes, each marker's p-value under drift alone. NaN for rare and constant ones."""

    def __repr__(self) -> str:
        (n, k), p = self.scores.shape, len(self.loadings)
        sizes = counted(k, "programme"), counted(n, "sample"), counted(p, "feature")
        return f"Programmes({', '.join(sizes)})"


class Rotation(NamedTuple):
    onto: Array
    """From the components' scores to the programmes'."""
    loadings: Array
    false_sign_rate: Array


def sparse_rotation(
    scores: Array, loadings: Array, detected: int, fields: Sequence[LoadingFields]
) -> Rotation:
    """`fields` are of the first `detected` columns, for the features of each assay in turn.

    The other columns stay as they are. Without `fields` this is varimax, and the rates are NaN.
    """
    onto, at = np.eye(loadings.shape[1]), slice(detected)
    loadings, rates = loadings.copy(), np.full(loadings.shape, 1.0 if fields else np.nan)
    if not detected:
        return Rotation(onto, loadings, rates)
    turn = _sparsest(fields) if fields else varimax(loadings[:, at])
    turned = loadings[:, at] @ turn
    if fields:
        parts = zip(*(_posterior(each.times(turn).centred()) for each in fields), strict=True)
        means, rates[:, at] = map(np.vstack, parts)
        turned = np.where(means.any(axis=0), means, turned)
    factors = np.linalg.norm(turned, axis=0) * fixed_signs(turned)
    onto[at, at], loadings[:, at] = np.linalg.inv(turn).T * factors, turned / factors
    order = np.arange(len(onto))
    order[at] = np.argsort(-np.linalg.norm(scores @ onto[:, at], axis=0), kind="stable")
    return Rotation(onto[:, order], loadings[:, order], rates[:, order])


def _sparsest(fields: Sequence[LoadingFields]) -> Array:
    """Varimax, and then the oblique turn under which the learnt sparse priors are likeliest.

    Programmes share features and go together, so neither loadings nor scores need be orthogonal.
    """
    turn = np.eye(len(fields[0].noise))
    for stage in range(2 + _OBLIQUE_ROUNDS):
        rows, noise = _stacked([each.times(turn).centred() for each in fields])
        kept, counts = _chosen(rows)
        if stage < 2:
            step = _whitened_varimax(rows[kept], counts, noise)
        else:
            step = _oblique(rows[kept], counts, noise, stage == 2)
        turn = turn @ (step / np.sqrt(np.diag(step.T @ noise @ step)))
    return turn


def _stacked(fields: list[LoadingFields]) -> tuple[Array, Array]:
    """The rows in use, scaled to equal noise, and its covariance."""
    size = np.mean([np.trace(each.noise) for each in fields])
    rows, noise = [], 0.0
    for each in fields:
        used, level = each.variances > 0, max(np.trace(each.noise) / size, 1e-300)
        rows.append(each.values[used] / np.sqrt(each.variances[used, None] * level))
        noise += each.noise / level * used.sum()
    return (stacked := np.vstack(rows)), np.asarray(noise) / len(stacked)


def _whitened_varimax(rows: Array, counts: Array, noise: Array) -> Array:
    """With Kaiser's normalisation, which spares the rows that are mere noise."""
    squares = np.sum(rows @ np.linalg.pinv(noise, hermitian=True) * rows, axis=1, keepdims=True)
    rows = rows / np.sqrt(squares + 4 * len(noise))
    values, vectors = np.linalg.eigh((rows.T * counts) @ rows)
    whitener = (vectors / np.sqrt(values.clip(1e-24 * values[-1]))) @ vectors.T
    return np.asarray(whitener @ varimax(rows @ whitener * counts[:, None] ** 0.25))


def _oblique(rows: Array, counts: Array, noise: Array, first: bool) -> Array:
    """Newton steps that take out of each column's nulls what the other programmes explain.

    This is independent component analysis. Stein's lemma removes what correlated noise would add.
    """
    turn = np.diag(np.diag(noise) ** -0.5)
    learn = _heavy_tailed if first else _prior
    priors = tuple(parallel_map(lambda z: learn(z, counts), [*(rows @ turn).T]))
    # A table of the posteriors serves every step.
    reach = (2 * np.abs(rows @ turn).max() + 9) ** 0.25 - 1
    places = np.linspace(-reach, reach, _GRID)
    grid = np.sign(places) * ((1 + np.abs(places)) ** 4 - 1)
    given = np.tile(grid[:, None], len(turn)), np.ones(_GRID), np.eye(len(turn))
    table = joint_posterior(priors, *given)
    lines = np.array((table.means.T - table.variances.T * grid, table.variances.T), order="C")
    columns, roots = np.array(rows.T, order="C"), np.sqrt(counts)
    for _ in range(_OBLIQUE_STEPS):
        means, rests, slopes = parts = np.empty((3, *columns.shape))
        _look_up(np.matmul(turn.T, columns, out=rests), lines, reach, roots, parts)
        passed = slopes @ roots
        pulls = means @ rests.T - (turn.T @ noise @ turn) * (passed[:, None] - slopes @ slopes.T)
        curvatures = np.outer(row_squares(means) + 1, (1 - passed / counts.sum()).clip(1e-9))
        step = pulls / curvatures * (1 - np.eye(len(turn)))
        # Two dense programmes would each make the whole correction.
        turn = turn - turn @ step / max(2, 4 * np.linalg.norm(step, 2))
        turn /= np.sqrt(np.diag(turn.T @ noise @ turn))
        if np.abs(step).max() < _STILL:
            break
    return turn


@lean_kernel
def _look_up(z: Array, lines: Array, reach: float, weights: Array, out: Array) -> None:
    """The posterior mean of z, what it leaves of z, and its slope, each times `weights`.

    `lines` has the intercept and the slope of each column's tangent at each place of the grid.
    """
    middle = (_GRID - 1) / 2
    for c in range(len(z)):
        for i in range(len(weights)):
            value = z[c, i]
            place = min((np.sqrt(np.sqrt(1 + abs(value))) - 1) / reach, 1.0)
            cell = np.uint32(middle * (1 + np.copysign(place if place > 0 else 0.0, value)) + 0.5)
            mean = lines[0, c, cell] + lines[1, c, cell] * value
            out[0, c, i], out[1, c, i] = mean * weights[i], (value - mean) * weights[i]
            out[2, c, i] = lines[1, c, cell] * weights[i]


def _chosen(rows: Array) -> tuple[Array, Array]:
    typical = np.median(np.abs(rows.T, order="C"), axis=1).clip(1e-150)
    return learner.choose_rows(rows / typical, np.random.default_rng(0).random(len(rows)))


def _heavy_tailed(z: Array, counts: Array) -> NoisyMixture:
    """A prior to start with. A learnt one would explain what leaks from other programmes."""
    top = max(float(np.sqrt(np.average(z**4, weights=counts))), 1.0)
    spreads, ones = top * np.array([0, 0.01, 0.1, 1]), np.ones(4)
    return NoisyMixture(ones / 4, np.zeros((4, 1)), np.ones((4, 1, 1)), spreads[:, None], ones)


def _prior(z: Array, counts: Array) -> NoisyMixture:
    kept, more = learner.choose_rows(z[:, None], np.random.default_rng(1).random(len(z)))
    counts = counts[kept] * more
    sample = learner.gather(z[kept, None], np.ones(len(kept)), counts / counts.mean())
    return search.refine(sample, learner.fit(sample), _SWEEPS).mixture


def _posterior(fields: LoadingFields) -> tuple[Array, Array]:
    """Means and false sign rates, under a prior for each column."""
    deviations = fields.deviations
    means, rates = np.zeros(deviations.shape), np.ones(deviations.shape)
    used = np.flatnonzero(fields.variances > 0)

    def fill(column: int) -> None:
        if len(used) > 1 and (sd := deviations[used, column]).all():
            found, rates[used, column] = _signed(fields.values[used, column] / sd)
            means[used, column] = found * sd

    parallel_map(fill, range(len(fields.noise)))
    return means, rates


def _signed(z: Array) -> tuple[Array, Array]:
    prior = _prior(z, np.ones(len(z)))
    shares, spreads = prior.assign(np.array(z[None]), np.ones(len(z)))[0], prior.spreads
    # A Gaussian that has lost its spread would give all its features the same loading.
    passed = np.maximum(spreads / (1 + spreads), 0.01)
    own = prior.means + passed * (z - prior.means)
    means = (shares * own).sum(axis=0)
    is_null = (np.abs(prior.means) < _NULL) & (spreads < _NULL**2)
    wrong = normal_cdf((_NULL * is_null.any() - np.sign(means) * own) / np.sqrt(passed))
    return means, (shares * np.maximum(wrong, is_null)).sum(axis=0).clip(0, 1)
