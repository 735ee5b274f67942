"""Features that stand in for each other: the blocks that they are sampled in, and credible sets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cavity.files.saving import savable
from cavity.numerics.types import Array

COVERAGE = 0.95
# The least correlation between two members of a set, as in susieR.
_PURITY = 0.5
_LIKELY, _MAX_LEADS = 0.05, 200
_PARTNERS, _GROUP = 192, 384
_MIN_LEAD, _SAME = 0.01, 0.9


@savable
@dataclass(frozen=True, eq=False)
class CredibleSet:
    """Correlated features, of which at least one has an effect with this `probability`."""

    features: Array
    """Column positions, the likeliest first."""
    probability: float
    purity: float
    """The least absolute correlation between two of them."""


def linked_groups(
    products: Callable[[Array], Array], inclusion: Array, sizes: Array
) -> Iterator[tuple[Array, int]]:
    """Columns that gather large effects with their correlates, and the count of those effects.

    The correlates may lie anywhere, so neither the order of the columns nor a block's edge matters.
    `products` gives some rows of XᵀX.
    """
    p = len(sizes)
    leads = np.argsort(-sizes, kind="stable")[
        : min(_MAX_LEADS, int(inclusion.sum() * 3) + 1, 2**25 // p)
    ]
    leads = np.sort(leads[inclusion[leads] > _LIKELY])
    if not len(leads):
        return
    close = np.abs(products(leads))
    close /= close[np.arange(len(leads)), leads, None]
    found: dict[int, Array] = {}
    room = max(p // 2, 3 * _GROUP)
    for at in np.argsort(-sizes[leads], kind="stable"):
        partners = np.flatnonzero(close[at] > 0.8 * _PURITY)
        if len(partners) > 1 and room > 0 and not (close[list(found), leads[at]] > _SAME).any():
            found[at] = partners[np.argsort(-close[at, partners], kind="stable")[:_PARTNERS]]
            room -= len(found[at])
    group, count = np.empty(0, dtype=int), 0
    for at in sorted(found):
        if len(joined := np.union1d(group, found[at])) > _GROUP:
            yield group, count
            joined, count = np.sort(found[at]), 0
        group, count = joined, count + 1
    if count:
        yield group, count


def credible_sets(
    blocks: Iterable[tuple[Array, Array]], supports: Array, inclusion: Array
) -> list[CredibleSet]:
    """From the packed `supports` of the draws, and blocks as their columns and Gram matrices.

    A set grows around its likeliest feature, within the block that holds most of its correlates.
    """
    blocks, home, best = list(blocks), np.zeros(len(inclusion), int), np.zeros(len(inclusion))
    # Where effects are common, any long enough list of features would hold one.
    density = min(float(np.median(inclusion)), max(inclusion.sum() - 2, 0) / len(inclusion))
    longest, free = 1 / (density + 1e-12), np.ones(len(inclusion), dtype=bool)
    is_lead = inclusion > max(_MIN_LEAD, min(2 / longest, 0.5))
    for number, (columns, gram) in enumerate(blocks):
        own = np.flatnonzero(is_lead[columns])
        mass = (_correlations(gram, own) >= _PURITY) @ inclusion[columns]
        better = mass > best[columns[own]]
        home[columns[own[better]]], best[columns[own[better]]] = number, mass[better]
    sets, leads = [], np.flatnonzero(is_lead & (best >= COVERAGE - 0.05))
    for lead in leads[np.argsort(-inclusion[leads], kind="stable")]:
        columns, gram = blocks[home[lead]]
        first = int(np.searchsorted(columns, lead))
        if free[lead] and (found := _grown(columns, gram, first, supports, free, longest)):
            free[found.features] = False
            order = np.argsort(-inclusion[found.features], kind="stable")
            sets.append(CredibleSet(found.features[order], found.probability, found.purity))
    return sets


def disjoint(sets: Iterable[CredibleSet]) -> list[CredibleSet]:
    """Of sets that share a feature, and so may claim the same effect, only the first."""
    kept, seen = [], set[int]()
    for found in sets:
        if seen.isdisjoint(found.features.tolist()):
            kept.append(found)
        seen.update(found.features.tolist())
    return kept


def _correlations(gram: Array, rows: Array | int) -> Array:
    lengths = np.sqrt(np.abs(gram.diagonal())) + 1e-150
    return np.asarray(np.abs(gram[rows]) / lengths / lengths[rows, None])


def _grown(
    columns: Array, gram: Array, first: int, supports: Array, free: Array, longest: float
) -> CredibleSet | None:
    """Each step adds the feature with an effect in most of the draws that are not yet covered."""
    near = np.flatnonzero((_correlations(gram, first) >= _PURITY) & free[columns])
    missed = (supports[:, columns[near] // 8] >> (7 - columns[near] % 8).astype(np.uint8)) & 1
    members, closeness, purity = [], np.ones(len(near)), 1.0
    at, gains = int(np.searchsorted(near, first)), missed.sum(axis=0, dtype=int)
    while True:
        members.append(columns[near[at]])
        purity = min(purity, closeness[at])
        covered = missed[:, at] > 0
        gains, missed = gains - missed[covered].sum(axis=0, dtype=int), missed[~covered]
        # Members are chosen by the same draws that judge them, which flatters each by about one.
        probability = 1 - (len(missed) + min(len(members) - 1, len(supports) // 40)) / len(supports)
        if probability >= COVERAGE:
            return CredibleSet(np.array(members), probability, min(float(purity), 1.0))
        closeness = np.minimum(closeness, _correlations(gram, near[at])[near])
        gains *= closeness >= _PURITY
        at = int(gains.argmax())
        if len(members) >= longest or gains.sum() < len(missed) - (1 - COVERAGE) * len(supports):
            return None
        if gains[at] <= 0:
            return None
