"""Markov chains over the coefficients and their prior: one for each response, side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.algorithms.glm.sampling.moves import BACKGROUND, EFFECT, NOISE, SLAB, SPREAD, visit
from cavity.algorithms.glm.sampling.parameters import Bounds, first_parameters, redraw
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array

_TOGETHER, _TOGETHER_EVERY = 200, 6
_SETTLING_ROUNDS, _MAX_SETTLING = 15, 60
_BATCH, _MIN_BATCHES, _MIN_INDEPENDENT = 15, 4, 20
# What sampling may add to the squared error of standardised coefficients, as shares.
_OF_POSTERIOR, _OF_TEST_ERROR = 0.01, 0.002


class Block(NamedTuple):
    """Features that move together in some `chains`, with one Gram matrix or one for each chain."""

    columns: Array
    grams: Array
    chains: slice
    jumps: int
    spreads: bool = True
    """Whether the background moves here. It does in just one block for each feature.
    The other blocks only speed up mixing, and are visited in every second round."""


def mean_diagonal(blocks: list[Block], chains: int) -> Array:
    diagonals = np.hstack([block.grams.diagonal(axis1=1, axis2=2) for block in blocks])
    return np.asarray(np.zeros(chains) + diagonals.mean(axis=1))


class Likelihood(ABC):
    """What the data say of each block, given the coefficients. Blocks may overlap."""

    blocks: list[Block]
    information: Array
    """For each chain, the mean of the diagonal of XᵀX."""

    @abstractmethod
    def fields(self, number: int) -> Array:
        """Xᵀ(y - Xβ) in that block: a row for each of its chains."""

    @abstractmethod
    def absorb(self, number: int, changes: Array) -> None:
        """That block's coefficients have moved by `changes[0]`. Its background is `changes[1]`."""

    @abstractmethod
    def sums(self, states: Array) -> Array:
        """For the residual r and the background u, the rows rᵀr, rᵀXu, |Xu|² and |Xβ|²."""

    @abstractmethod
    def stretch(self, factors: Array) -> None:
        """Since `sums`, each background has been multiplied by its factor."""


@dataclass(frozen=True)
class Draws:
    """What a run of the chains saw. The last axis is that of the features, or else the chains."""

    inclusion: Array
    mean: Array
    variance: Array
    """These average each coefficient's law given the others, which beats counting draws."""
    effect: Array
    effect_variance: Array
    """The coefficient's mean and variance if it has an effect."""
    centre: Array
    """The plain mean of the draws."""
    noise: Array
    background: Array
    explained: Array
    """Rounds × chains: the variances of the noise and of the background, and |Xβ|²."""
    supports: Array
    """Rounds × chains × packed bits: where the effects were."""
    kept: Array
    kept_noise: Array
    """The coefficients and the noise in some rounds, evenly spaced."""


class Chains:
    latest: Draws
    """Of the last run."""

    def __init__(
        self, likelihood: Likelihood, features: int, bounds: Bounds, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.bounds, self.rng = likelihood, bounds, rng
        self.states = np.zeros((len(likelihood.information), 3, features))
        self.parameters = first_parameters(likelihood.information, features, bounds)
        self._stream = rng.integers(2**63, size=1).astype(np.uint64)
        self._linkage = _mean_ld_score(likelihood.blocks, bounds.freedom)
        self.spread_every = 1
        """The background and the parameters, which cost most, move once in so many rounds."""
        self._explained: Array = np.zeros(len(self.states))
        self.on_round: Callable[[], None] = lambda: None

    @property
    def coef(self) -> Array:
        """The present draw."""
        return np.asarray(self.states[:, EFFECT] + self.states[:, SPREAD])

    def settle(self) -> bool:
        """Run until the noise has stopped falling in every chain. False if it never does."""
        least, stalls = np.full(len(self.states), np.inf), np.zeros(len(self.states))
        margin = 1 - min(self.bounds.freedom**-0.5, 0.1)
        for _ in range(_MAX_SETTLING):
            noise = self.run(_SETTLING_ROUNDS).noise.mean(axis=0)
            stalls = np.where(noise < margin * least, 0, stalls + 1)
            least = np.minimum(least, noise)
            if stalls.min() >= 2:
                return True
        return False

    # A panel is too small to share between the threads of BLAS.
    @serial_blas()
    def run(self, rounds: int, keep: int = 0, may_stop: bool = False) -> Draws:
        """So many rounds of all the blocks. The coefficients of about `keep` of them are kept.

        If it `may_stop`, it ends as soon as more rounds would hardly change the means.
        """
        states, (count, _, features) = self.states, self.states.shape
        totals, centre = np.zeros((count, features, 6)), np.zeros((count, features))
        noise, background, explained = np.empty((3, rounds, count))
        supports = np.empty((rounds, count, (features + 7) // 8), np.uint8)
        kept: dict[int, Array] = {}
        stride, batches = 1, _BatchMeans()
        for at in range(rounds):
            explained[at] = self._round(totals, at)
            noise[at], background[at] = self.parameters[:, NOISE], self.parameters[:, BACKGROUND]
            centre += self.coef
            supports[at] = np.packbits(states[:, SLAB] > 0, axis=1)
            if keep and at % stride == 0:
                kept[at] = self.coef.astype(np.float32)
                if len(kept) > 1.3 * keep:
                    kept, stride = dict(list(kept.items())[::2]), 2 * stride
            self.on_round()
            if may_stop and (at + 1) % _BATCH == 0 and batches.suffice(totals, noise[: at + 1]):
                rounds = at + 1
                break
        inclusion, first, second, rest, rest_square = np.moveaxis(
            totals[..., 1:] / totals[..., :1], 2, 0
        )
        mean, square = first + rest, second + rest_square
        effect, effect_square = first / (inclusion + 1e-300), second / (inclusion + 1e-300)
        self.latest = Draws(
            *(inclusion, mean, np.maximum(square - mean**2, 0)),
            *(effect, np.maximum(effect_square - effect**2, 0), centre / rounds),
            *(noise[:rounds], background[:rounds], explained[:rounds], supports[:rounds]),
            *(np.array(list(kept.values())), noise[list(kept)]),
        )
        return self.latest

    def _round(self, totals: Array, at: int) -> Array:
        data, states, parameters = self.likelihood, self.states, self.parameters
        together, is_full = _TOGETHER * (at % _TOGETHER_EVERY == 0), at % self.spread_every == 0
        for number, (columns, grams, chains, jumps, spreads) in enumerate(data.blocks):
            if spreads or at % 2 == 0:
                own = data.fields(number), states[chains], parameters[chains], totals[chains]
                moves = jumps, together, spreads and is_full
                data.absorb(number, visit(grams, columns, *own, *moves, self._stream))
        if is_full:
            sums, scales = data.sums(states), (data.information, self._linkage)
            data.stretch(redraw(states, parameters, sums, *scales, self.bounds, self.rng))
            self._explained = sums[3]
        return self._explained


class _BatchMeans:
    """The Monte Carlo error of the coefficients' means, from their spread between batches."""

    def __init__(self) -> None:
        self._count = 0
        self._visits = self._sums = self._squares = np.zeros(1)

    def suffice(self, totals: Array, noise: Array) -> bool:
        """After one more batch, whether that error is negligible in every chain."""
        visits, sums = totals[..., 0].copy(), totals[..., 2] + totals[..., 4]
        self._squares = self._squares + ((sums - self._sums) / (visits - self._visits)) ** 2
        self._count, self._visits, self._sums = self._count + 1, visits, sums
        if self._count < _MIN_BATCHES:
            return False
        squared_mean = (sums / visits) ** 2
        between = np.sum(self._squares / self._count - squared_mean, axis=1) / (self._count - 1)
        posterior = np.sum((totals[..., 3] + totals[..., 5]) / visits - squared_mean, axis=1)
        most = np.minimum(_OF_POSTERIOR * posterior, _OF_TEST_ERROR * (posterior + noise[-1]))
        return bool((between < most).all()) and _has_mixed(noise)


def _has_mixed(noise: Array) -> bool:
    """Whether the chains' draws of the noise are worth many independent ones.

    The noise follows the prior's parameters, which move more slowly than any one coefficient.
    """
    noise = noise - noise[0]
    means = noise.reshape(-1, _BATCH, noise.shape[1]).mean(axis=1)
    between = np.mean(means.var(axis=0, ddof=1) / (noise.var(axis=0) + 1e-300))
    return bool(_MIN_INDEPENDENT * between <= len(means))


def _mean_ld_score(blocks: list[Block], samples: float) -> float:
    """Within the blocks, less what chance adds."""
    grams = [block.grams[0] for block in blocks]
    squares = sum(np.vdot(gram, gram) - np.trace(gram) ** 2 / samples for gram in grams)
    return max(float(squares / (sum(np.sum(gram.diagonal() ** 2) for gram in grams) + 1e-300)), 1.0)
