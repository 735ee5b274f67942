"""Rows that repeat others: duplicates in any matrix, and close relatives in genotypes.

A pair shares its noise, and so looks like a component. A few pairs are reported as such. Many would
crowd out the real components, so one of each is left out of the fit and then scored as a new row.
"""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.call_bits import CallBits
from cavity.denoising.table import Table
from cavity.numerics.types import Array

_FEW = 3
# Short rows agree by chance. Past the most rows, a pair is far too faint to reach the spectrum.
_MIN_COLUMNS, _MAX_ROWS = 200, 30_000
_PROBES = 128
# Markers are read to within this many entries for the probes, and operations for all pairs.
_PROBED_ENTRIES, _OPERATIONS, _MIN_PROBED_MARKERS, _MIN_MARKERS = 4e6, 2e10, 384, 1500
# Relatives of the third degree share an eighth of their noise, and the next half of that.
_MIN_SHARE = 0.09
# A row's eighth nearest stands for the nearest of the strangers.
_STRANGER = 8


@dataclass(frozen=True)
class Repeats:
    twins: Array
    """For each row, a row that it repeats and that stays in the fit, or else itself."""
    shares: Array
    """The share of its noise that each row has in common with its twin."""

    @staticmethod
    def none(n: int) -> "Repeats":
        return Repeats(np.arange(n), np.ones(n))

    @property
    def left_out(self) -> Array:
        return np.asarray(self.twins != np.arange(len(self.twins)))


def find(table: Table, hashes: Array, rng: np.random.Generator) -> Repeats:
    none, (n, p) = Repeats.none(len(hashes)), table.sizes
    _, first, groups = np.unique(hashes, return_index=True, return_inverse=True)
    # Where few rows are distinct they are groups without noise, which is signal.
    if p < _MIN_COLUMNS or n <= 2 * _STRANGER or len(first) < n / 4:
        return none
    twins, shares = np.where(table.active[0], first[groups], none.twins), np.ones(len(hashes))
    if table.are_markers and not table.are_counts and n <= _MAX_ROWS:
        rows = np.flatnonzero((twins == none.twins) & (table.counts[0] > 0.5 * p))
        few = max(_PROBED_ENTRIES / n, _MIN_PROBED_MARKERS)
        if _close_pairs(table, rows, rng.permutation(len(rows))[:_PROBES], few):
            many = max(min(_OPERATIONS / n**2, 4 * _PROBED_ENTRIES / n), _MIN_MARKERS)
            for later, earlier, share in _close_pairs(table, rows, np.arange(len(rows)), many):
                if earlier < later and twins[earlier] == earlier:
                    twins[later], shares[later] = earlier, share
    found = Repeats(twins[twins], shares * shares[twins])
    return found if found.left_out.sum() > _FEW else none


def _close_pairs(
    table: Table, rows: Array, probes: Array, width: float
) -> list[tuple[int, int, float]]:
    """Related pairs of `rows`, the first in `rows[probes]`, and the share of noise that they have.

    Strangers of one population differ by as much as they are heterozygous, whichever population it
    is (Manichaikul et al. 2010). So the members of a rare group do not pass for relatives.
    """
    # A rare allele that two people share says little about the rest of their genomes.
    common = np.flatnonzero(table.frequencies > 0.15)
    # A pair reaches the spectrum once it shares √(n / p) of its noise, and a family far sooner.
    harmless = max(_MIN_SHARE, 0.6 * table.sizes[0] / table.sizes[1])
    if len(common) < _MIN_COLUMNS or len(rows) <= 2 * _STRANGER or harmless > 1:
        return []
    calls = CallBits(table.data, rows, common[:: int(np.ceil(len(common) / width))])
    if calls.markers < _MIN_COLUMNS:
        return []
    mixed = calls.heterozygosity
    pairs: list[tuple[int, int, float]] = []
    for start in range(0, len(probes), 512):
        chosen = probes[start : start + 512]
        both, products = calls.compared(chosen)
        expected = mixed[chosen, None] + mixed
        shares = 2 - 2 * (1 - products / both.clip(1)) / expected.clip(1e-3)
        shares[np.arange(len(chosen)), chosen] = -np.inf
        # Chance gives a share of about 1.6 / √markers, or more under linkage, as strangers show.
        strangers = np.median(np.partition(shares, -_STRANGER, axis=1)[:, -_STRANGER])
        least = np.maximum(9 / np.sqrt(both.clip(1)), max(harmless, 2.5 * strangers))
        which, others = np.nonzero((shares > least) & (expected > 0.1))
        found = rows[chosen[which]], rows[others], shares[which, others].clip(max=1)
        pairs += zip(*(each.tolist() for each in found), strict=True)
    return pairs
