"""Rows that look noisy only because they share a component that has not been found yet.

Scaling such a row down to the others' variance would hide the component for good. Noise adds to a
row's own sum of squares alone, while a component adds as much to its products with its fellows.
"""

from collections.abc import Callable

import numpy as np

from cavity.denoising.table import Pair, Table
from cavity.denoising.whitening import partners
from cavity.denoising.whitening.vecchia import Linkage
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

# Scaling away a smaller excess of variance costs a component no more than that share.
_MIN_EXCESS = 1.15
# The noisiest rows are compared, on the features of most weight: within this many entries.
_MAX_ROWS, _MAX_COLUMNS, _MAX_ENTRIES = 1000, 8000, 1e6


def shared(
    table: Table,
    residuals_of: Callable[[Array], DataMatrix],
    linkage: Linkage | None,
    weights: Pair,
    variances: Array,
) -> Array:
    """The share of each row's variance that it has in common with other noisy rows."""
    shares, (rows, columns) = np.zeros(len(variances)), map(np.flatnonzero, table.active)
    # Three deviations of a variance that is measured on these many entries.
    by_chance = 1 + 3 * np.sqrt(2 / table.counts[0][rows])
    excess = variances[rows] / max(np.median(variances[rows]), 1e-300)
    is_noisy = excess > np.maximum(by_chance, _MIN_EXCESS)
    if is_noisy.sum() < 2:
        return shares
    columns = np.sort(columns[np.argsort(-weights[1][columns], kind="stable")[:_MAX_COLUMNS]])
    room = int(min(_MAX_ROWS, _MAX_ENTRIES / len(columns), is_noisy.sum()))
    noisy = np.sort(rows[np.argsort(-excess * is_noisy, kind="stable")[:room]])
    pivots = rows[:: -(-len(rows) // partners.PIVOTS)]
    read = np.union1d(noisy, pivots)
    needed = columns if linkage is None else linkage.filter.with_parents(columns)
    block = np.nan_to_num(residuals_of(read).entries(np.arange(len(read)), needed), copy=False)
    if linkage is not None:
        block = linkage.filter.among(needed)[0].times(block.T).T[:, needed.searchsorted(columns)]
    units = partners.unit_lines(block, np.sqrt(weights[1][columns]))[0]
    lines = partners.UnitLines.of(
        units[read.searchsorted(noisy)], units[read.searchsorted(pivots)], len(columns)
    )
    prices = np.array([partners.price(len(noisy) ** 2 / 2)])
    found, sizes, _ = partners.earlier_partners(lines, noisy, prices)
    later, slots = np.nonzero(found >= 0)
    ends, sizes = noisy[np.r_[later, found[later, slots]]], np.tile(sizes[later, slots], 2)
    counts = np.bincount(ends, minlength=len(shares))
    return np.asarray(np.bincount(ends, sizes, len(shares)) / counts.clip(1))
