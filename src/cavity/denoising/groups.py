"""Groups of samples: the parts of the prior that a dip in its density separates."""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.dividing import divide
from cavity.denoising.samples import JointEvidence
from cavity.files.messages import counted
from cavity.numerics.spans import scattered, spans
from cavity.numerics.types import Array
from cavity.priors.learning import conditional, learner
from cavity.priors.learning.conditional import Conditional
from cavity.priors.learning.noisy import NoisyMixture, NoisyRows

_FEWEST_COMPLETE, _GUIDED_ROWS, _GUIDED_SWEEPS, _CHUNK = 50, 20_000, 6, 16_384
# This share of the samples is believed to be in a group that their neighbours say nothing of.
_OUT_OF_PLACE = 0.03


@dataclass(frozen=True, repr=False, eq=False)
class Groups:
    """n samples in g groups, which are numbered from 0, the largest in the fit first."""

    labels: Array
    """The likeliest group of each sample."""
    probabilities: Array
    """n × g chances that each sample belongs to each group."""

    def __repr__(self) -> str:
        n, g = self.probabilities.shape
        return f"Groups({counted(n, 'sample')}, {counted(g, 'group')})"


@dataclass(frozen=True)
class Grouping:
    """The rule that gives a sample its group."""

    columns: Array
    """The whitened fields that the mixtures are for."""
    alone: tuple[NoisyMixture, Array] | None = None
    """A mixture and the group of each of its Gaussians, as a matrix. None if there is one group."""
    guided: tuple[Conditional, Array] | None = None
    """The same for samples that have neighbours."""

    @staticmethod
    def learn(evidence: JointEvidence) -> "Grouping":
        places, columns = _complete(evidence.rows.seen)
        rows = evidence.rows.values[np.ix_(places, columns)]
        precisions, guide = evidence.rows.precisions[places], evidence.guide[places]
        if (found := divide(rows, precisions, guide)) is None:
            return Grouping(columns)
        alone, guided = (found[0], found[1][:, None] == np.unique(found[1])), None
        if len(at := np.flatnonzero(guide.any(axis=1))):
            at = at[scattered(len(at), _GUIDED_ROWS)]
            sample = learner.gather(rows[at], precisions[at], np.ones(len(at)))
            guided = _given_guide(*alone, sample, guide[at])
        grouping = Grouping(columns, alone, guided)
        sizes = np.bincount(grouping.assign(evidence).labels)
        return grouping._keeping(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)])

    def _keeping(self, order: Array) -> "Grouping":
        """With only these groups, in this order."""
        alone = self.alone and (self.alone[0], self.alone[1][:, order])
        guided = self.guided and (self.guided[0], self.guided[1][:, order])
        return Grouping(self.columns, alone, guided) if len(order) > 1 else Grouping(self.columns)

    def assign(self, evidence: JointEvidence) -> Groups:
        n = len(evidence.guide)
        if self.alone is None:
            return Groups(np.zeros(n, int), np.ones((n, 1)))
        chances = np.empty((n, self.alone[1].shape[1]))
        for at in spans(n, _CHUNK):
            rows, guide = evidence.rows.select(at, self.columns), evidence.guide[at]
            chances[at] = rows.assign(self.alone[0])[0].T @ self.alone[1]
            if self.guided is not None and len(linked := np.flatnonzero(guide.any(axis=1))):
                prior, members = self.guided
                tilt = prior.tilt(guide[linked], _OUT_OF_PLACE)
                shares = rows.select(linked, slice(None)).assign(prior.mixture, tilt)[0]
                chances[at][linked] = shares.T @ members
        # A group that no fitted sample is in was dropped, and its share goes to the others.
        chances += 1e-300
        chances /= chances.sum(axis=1, keepdims=True)
        return Groups(chances.argmax(axis=1), chances)


def _given_guide(
    mixture: NoisyMixture, members: Array, sample: NoisyRows, guide: Array
) -> tuple[Conditional, Array]:
    """The prior given the guide, whose Gaussians join the groups that their rows are in."""
    prior, shares, _ = conditional.learn(sample, guide, mixture, _GUIDED_SWEEPS)
    chances = mixture.assign(sample.values, sample.precisions)[0].T @ members
    return prior, np.eye(members.shape[1])[(shares @ chances).argmax(axis=1)]


def _complete(seen: Array) -> tuple[Array, Array]:
    """The rows that have every column. If too few do, the assay that the most rows have."""
    columns = np.ones(seen.shape[1], bool)
    if np.count_nonzero(seen.all(axis=1)) < min(_FEWEST_COMPLETE, seen.any(axis=1).sum() / 2):
        columns &= seen[seen[:, seen.sum(axis=0).argmax()]].all(axis=0)
    return np.flatnonzero(seen[:, columns].all(axis=1)), np.flatnonzero(columns)
