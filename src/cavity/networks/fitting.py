"""Running the model from several guesses, and keeping the fit with the most evidence."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cavity.algorithms.loop import Progress, Schedule
from cavity.algorithms.networks.belief_propagation import Grouping, Observed, Propagation, overfit
from cavity.algorithms.networks.dense_blocks import dense_propagate
from cavity.algorithms.networks.messages import Messages
from cavity.graphs.networks import Network
from cavity.networks.guesses import Guess, entropy
from cavity.numerics import checks
from cavity.numerics.status import Status

BELIEF_PROPAGATION, AMP = "belief propagation", "AMP"

# Below this many multiplications a sweep, further starts are cheap enough to try.
CHEAP, VERY_CHEAP = 2e8, 3e7
# No real network is quite a block model, so one more group always adds a little evidence.
MIN_GAIN = 0.02
MIN_PENALTY = 4.0

_WORK, _MIN_SWEEPS, _MAX_SWEEPS, _TRIAL_SWEEPS = 4e9, 40, 500, 20
# Learning the affinities lags the messages by a sweep, which makes the groups' shares oscillate.
_DAMPING = 0.15
_LOOSE_TOLERANCE, _FEWER_SWEEPS = 2e-3, 150
# Closure also leaves squares. From them a nat of labels earns up to this share of its evidence.
_UNEXPLAINED = 0.006
# Another order of the edges would move the beliefs by far more than this.
_CLOSURE_TOLERANCE, _CLOSURE_TRIAL_SWEEPS = 1e-2, 8


def is_dense(network: Network) -> bool:
    """Whether a node has so many neighbours that its field is Gaussian."""
    return network.mean_degree >= 200 or (network.mean_degree >= 30 and network.density >= 0.15)


@dataclass(frozen=True)
class Trial:
    """A few sweeps from a guess, and a way to go on to the end."""

    grouping: Grouping
    finish: Callable[[], Grouping]
    discount: float = 0.0


@dataclass(frozen=True)
class Fitter:
    observed: Observed
    rng: np.random.Generator
    progress: Progress | None

    @property
    def network(self) -> Network:
        return self.observed.layers.network

    @cached_property
    def undivided(self) -> Grouping:
        return Grouping.undivided(self.observed)

    def best(self, starts: Iterable[Guess], groups: int) -> Grouping:
        """Give each start a few sweeps, and run the one that leads to the end."""
        if groups == 1:
            return self.undivided
        starts = list(starts)
        trials = (self.trial(guess, groups, len(starts) > 1) for guess in starts)
        return max(
            trials, key=lambda t: t.grouping.evidence - t.discount * abs(t.grouping.evidence)
        ).finish()

    def trial(self, guess: Guess, groups: int, is_short: bool = True) -> Trial:
        sweeps = min(max(int(_WORK / self.cost(groups)), _MIN_SWEEPS), _MAX_SWEEPS)
        tolerance, first = 3e-4 if sweeps > 2 * _MIN_SWEEPS else 2e-3, _TRIAL_SWEEPS
        if self.observed.layers.kinds is not None or self.observed.attributes is not None:
            tolerance, sweeps = _LOOSE_TOLERANCE, min(sweeps, _FEWER_SWEEPS)
        if self.observed.closure:
            tolerance, first = _CLOSURE_TOLERANCE, _CLOSURE_TRIAL_SWEEPS
            sweeps = min(sweeps, first + int(_WORK / 4 / self.cost(groups)))
        propagation = None
        if self.method(groups) != AMP:
            propagation = Propagation(self.observed, guess.labels, groups)

        def run(steps: int) -> Grouping:
            schedule = Schedule(steps, tolerance, _DAMPING, adaptive=True, bound=2.0)
            if propagation:
                return propagation.run(schedule, self.progress)
            return dense_propagate(self.network, guess.labels, groups, schedule, self.progress)

        def finish() -> Grouping:
            last = run(sweeps) if is_short and early.status is not Status.CONVERGED else early
            # The messages do not see that a clique is full, as the evidence does. So closure can
            # take over its triangles, and dissolve groups that were evident.
            if self.observed.closure and self.penalised(last) < 0 < self.penalised(early):
                return early
            return propagation.averaged() if propagation else last

        early = run(first if is_short else sweeps)
        return Trial(early, finish, guess.discount)

    def penalised(self, fit: Grouping) -> float:
        """The evidence, less the BIC penalty for each group's share and affinities."""
        layers, closure = self.observed.layers, self.observed.closure
        further = len(layers.parts) - 1 - (self.observed.sides is not None)
        penalty = self.penalty + further * math.log(1 + self.network.edges / (further + 1)) / 2
        evidence = fit.evidence - penalty * (fit.groups - 1)
        if closure and fit.groups > 1:
            left = closure.alone[1] * min(fit.rate / closure.alone[0], 1)
            evidence -= overfit(fit.pairs.sum(axis=0)) + _UNEXPLAINED * left * math.log(fit.groups)
            # The messages see one numbering of the groups. The others count when groups are tiny.
            evidence += math.lgamma(fit.groups + 1)
        return evidence

    def sharpness(self, fit: Grouping) -> float:
        """The evidence over the root of the labels' entropy.

        Where nodes have positions within their groups, any slice of a group adds evidence, but less
        for each nat that its labels cost than a border between groups does.
        """
        return self.penalised(fit) / math.sqrt(entropy(fit.beliefs.sum(axis=0)) + 1e-9)

    @property
    def penalty(self) -> float:
        return max(math.log(self.network.edges), MIN_PENALTY)

    def cost(self, groups: int) -> float:
        return self.network.edges * groups * (groups + 100)

    def method(self, groups: int) -> str:
        """AMP on a dense graph of one layer, or if the messages do not fit."""
        observed, size = self.observed, Messages.bytes_for(self.network, groups)
        if observed.layers.kinds is not None or observed.attributes is not None:
            checks.fits_in_memory(f"A fit of {groups:,} groups", size, "Ask for fewer groups.")
            return BELIEF_PROPAGATION
        fits = size <= checks.memory_limit() / 2
        return BELIEF_PROPAGATION if fits and not is_dense(self.network) else AMP
