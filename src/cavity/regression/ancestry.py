"""Choosing the people of a panel who share the study's ancestry.

People of another ancestry weaken the panel's linkage and add distant correlations. The z-scores
then look like those of more effects than there are, and contradict the panel little. But they are
far likelier under the correlations of the right people than under those of all.
"""

from dataclasses import replace

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY
from cavity.regression.mismatch import Probes, peaks
from cavity.regression.reference import Reference

_MARKERS, _AXES, _MAX_CUTS, _MIN_PEOPLE = 500, 2, 4, 50
# In nats. Part of a panel of one ancestry is less likely than the whole of it.
_EVIDENT = 15.0
# Distant markers whose mean r² is within this factor of chance show that there is one ancestry.
_UNMIXED = 1.25


def matching_people(reference: Reference, z: Array) -> Array:
    """The panel is cut along a principal component while one side fits the z-scores better."""
    assert reference.people is not None
    people = np.arange(reference.people)
    if reference.distant() < _UNMIXED * reference.chance():
        return people
    # Markers without a z-score show ancestry too.
    spread = np.linspace(0, reference.matrix.shape[1] - 1, _MARKERS).astype(int)
    genome = replace(reference, markers=np.unique(spread))

    def likelihood(kept: Array) -> float:
        return Probes(replace(reference, kept=kept), peaks(z)).fitted(z)[1]

    best = likelihood(people)
    for _ in range(_MAX_CUTS):
        calls = replace(genome, kept=people).unit_rows(EVERY)
        axes = np.linalg.eigh(calls @ calls.T)[1][:, -_AXES:]
        sides = [people[side] for scores in axes.T @ calls for side in _two_means(scores)]
        sides = [side for side in sides if len(side) >= _MIN_PEOPLE]
        scores = list(map(likelihood, sides))
        if max(scores, default=best) < best + _EVIDENT:
            break
        best, people = max(scores), sides[int(np.argmax(scores))]
    return people


def _two_means(scores: Array) -> tuple[Array, Array]:
    """Who lies on each side of the best cut of scores with mean 0."""
    ordered, below = np.sort(scores), np.arange(1, len(scores))
    between = np.cumsum(ordered)[:-1] ** 2 / (below * below[::-1])
    is_low = scores <= ordered[between.argmax()]
    return is_low, ~is_low
