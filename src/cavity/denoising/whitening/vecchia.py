"""A sparse precision matrix over the features, in Vecchia's form.

Each feature is regressed on the few earlier ones that explain its residual. What the regressions
leave, the innovations, is uncorrelated.
"""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.whitening import partners
from cavity.denoising.whitening.parents import forward_selection
from cavity.denoising.whitening.partners import UnitLines, price, unit_lines
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.operators.filters import Filter
from cavity.operators.protocol import DataMatrix

# Neighbours in the order given are always candidates. Linkage seldom spans more markers, and where
# it does, nearer ones carry it.
_REACH = 256
# The best parents need not be partners: a marker can be the difference of two others. So where
# linkage is dense, this many lines before a linked one are all candidates, or twice as many in a
# tall table, whose bulk is narrow. Where a line has under `_DENSE` partners nearby, the parents
# chosen by chance would cost more than the others gain.
_WINDOW, _DENSE = 64, 0.5
# Among fewer lines even shuffled partners are mostly near, and in any order this share of the lines
# may have one next to them.
_MIN_ORDERED, _ADJACENT = 1000, 0.1
# Features are compared all with all in buckets of this size, which keeps the cost linear in p.
_BUCKET, _HASHINGS, _HASHED_PARTNERS = 6144, 3, 12
# A thousand rows show a correlation of 0.15, and leave an error of a thousandth in the variance
# for each parent. A narrow table has a thinner bulk, and affords more.
_MIN_ROWS, _SAMPLED_ENTRIES = 1000, 8e6
# What dense links leave must be small beside the bulk's width, p / n. That takes this many rows
# times n / p, as far as the entries of a bucket allow.
_ROWS_PER_ASPECT, _BUCKET_ENTRIES = 2000, 6e7
# The many links of a dense region that are each too weak for a parent add up to a spike of under
# one marker's variance. It can stand out of the bulk only where samples outnumber markers.
_LEFTOVER = 1.0
# Among √(40 p) random features, 20 pairs are linked if each feature has one partner.
_SCREENED, _RESCREENS = 40, 3
_MIN_CARRIERS = 5
_MIN_SCREENED_ROWS, _SCREENED_ENTRIES = 500, 250_000


@dataclass(frozen=True)
class Linkage:
    filter: Filter
    innovations: Array
    """The share of each feature's noise variance that its parents leave."""
    optimism: float
    """What the regressions gain in log-likelihood a row by fitting the sample's accidents."""
    leftover: float
    """As in `Bulk`."""


@dataclass(frozen=True)
class ResidualSample:
    """The lines on `axis` of the residuals, at some `places` whose variances `factors` even out."""

    residuals: DataMatrix
    axis: int
    places: Array
    factors: Array

    @staticmethod
    def of(
        residuals: DataMatrix, axis: int, weights: Array, count: int, rng: np.random.Generator
    ) -> "ResidualSample":
        places = np.sort(rng.permutation(np.flatnonzero(weights))[:count])
        return ResidualSample(residuals, axis, places, np.sqrt(weights[places]))

    def read(self, lines: Array) -> tuple[Array, Array]:
        if self.axis:
            return unit_lines(self.residuals.rough_entries(self.places, lines).T, self.factors)
        return unit_lines(self.residuals.rough_entries(lines, self.places), self.factors)


@dataclass(frozen=True)
class LinkRates:
    """A screen's estimate of a line's earlier partners: next to it, within `_REACH`, and beyond."""

    adjacent: float
    near: float
    distant: float
    is_dense: bool = False
    """Whether the lines are in order, and most have partners nearby."""

    @property
    def total(self) -> float:
        return self.adjacent + self.near + self.distant


def _linkable(frequencies: Array, rows: int) -> Array:
    """A feature that is hardly seen in a sample leaves only the fit there, which all such share."""
    return np.flatnonzero(frequencies * rows >= _MIN_CARRIERS)


def _screened_pairs(features: int) -> int:
    return int(np.sqrt(_SCREENED * features) / 2) + 32


def screened_rows(features: int) -> int:
    return max(_SCREENED_ENTRIES // (2 * _screened_pairs(features)), _MIN_SCREENED_ROWS)


def screen(
    residuals: DataMatrix,
    weights: Array,
    frequencies: Array,
    rng: np.random.Generator,
    axis: int = 1,
) -> LinkRates:
    """Look for linked pairs at the cost of a thin product on some rows.

    `weights` are the precisions along the lines, and `frequencies` as in `Table`, or 0.
    """
    rows = min(screened_rows(int(np.count_nonzero(frequencies))), int(np.count_nonzero(weights)))
    if len(lines := _linkable(frequencies, rows)) < 2:
        return LinkRates(0, 0, 0)
    # Runs of two, so that the order given is tried as well as any other.
    firsts = rng.permutation(len(lines))[: _screened_pairs(len(lines))]
    places = np.unique(np.r_[firsts, firsts + 1].clip(max=len(lines) - 1))
    prices = np.array([price(len(places)) + 4, price(len(places) ** 2 / 2) + 4])
    units = ResidualSample.of(residuals, axis, weights, rows, rng).read(lines[places])[0]
    pivots = units[rng.permutation(len(places))[: partners.PIVOTS]]
    found = partners.earlier_partners(UnitLines.of(units, pivots, rows), places, prices)[0]
    # A line counts once, so that one group of lines does not speak for all.
    apart = np.where(found >= 0, places[:, None] - places[found], np.inf).min(axis=1)
    adjacent = np.count_nonzero(apart == 1) / max(int((np.diff(places) == 1).sum()), 1)
    others = np.array([(apart > 1) & (apart <= _REACH), (apart > _REACH) & np.isfinite(apart)])
    near, distant = others.mean(axis=1) * len(lines) / len(places)
    is_dense = len(lines) > _MIN_ORDERED and adjacent > _ADJACENT and adjacent + near > _DENSE
    return LinkRates(float(adjacent), float(near), float(distant), bool(is_dense))


def learn(
    residuals: DataMatrix,
    weights: Array,
    frequencies: Array,
    links: LinkRates,
    rng: np.random.Generator,
    has_signal: bool,
) -> Linkage:
    """The regressions, in rows with the precisions `weights`.

    `has_signal` says that no component has been taken out of the residuals yet.
    """
    p = residuals.shape[1]
    wanted = min(_ROWS_PER_ASPECT * len(weights) / p, _BUCKET_ENTRIES / min(p, _BUCKET))
    rows = max(_MIN_ROWS, _SAMPLED_ENTRIES / p, wanted * links.is_dense)
    sample = ResidualSample.of(residuals, 1, weights, int(rows), rng)
    columns = _linkable(frequencies, len(sample.places))
    pivots = sample.read(np.sort(rng.permutation(columns)[: partners.PIVOTS]))[0]
    # A neighbour d places back is one of d² candidates, until that is all of them.
    prices = np.minimum([price(d * d) for d in range(1, _REACH + 1)], price(len(columns)))
    prices[-1] = price(len(columns))
    blocks = np.array_split(np.arange(len(columns)), -(-len(columns) // _BUCKET))
    distant = np.full((len(columns), 0), -1)
    # The search costs several fits, so a further screen must confirm the first.
    again = (screen(residuals, weights, frequencies, rng).distant for _ in range(_RESCREENS))
    if links.distant and len(blocks) > 1 and any(again):
        distant = _distant_candidates(sample, columns, blocks, pivots, prices, rng)
    reach = _REACH if len(blocks) > 1 or (links.is_dense and not links.distant) else None
    window = links.is_dense * (2 * _WINDOW if len(weights) > p else _WINDOW)

    def regress(block: Array) -> tuple[Array, ...]:
        run = np.arange(max(block[0] - _REACH, 0), block[-1] + 1)
        far = distant[block]
        needed = np.r_[np.unique(far[(far >= 0) & (far < run[0])]), run]
        units, lengths = sample.read(columns[needed])
        first = len(needed) - len(run)
        lines = UnitLines.of(units[first:], pivots, len(sample.places))
        near, _, band = partners.earlier_partners(lines, run, prices, reach, window)
        near = (_within_reach(near) if has_signal else near)[-len(block) :]
        candidates = np.hstack(
            [np.where(near < 0, -1, near + first), np.where(far < 0, -1, needed.searchsorted(far))]
        )
        parents, slopes, left = forward_selection(
            units, len(sample.places), band, candidates, window
        )
        children, slots = np.nonzero(parents >= 0)
        chosen, own = parents[children, slots], children + len(needed) - len(block)
        slopes = slopes[children, slots] * lengths[own] / lengths[chosen]
        return columns[needed[own]], columns[needed[chosen]], slopes, left

    children, parents, slopes, left = map(
        np.concatenate, zip(*parallel_map(regress, blocks), strict=True)
    )
    innovations = np.ones(p)
    innovations[columns] = left
    # Akaike's 1 for each parent, and as much again for having chosen it.
    optimism = len(parents) * (1 / len(sample.places) + 1 / np.count_nonzero(weights))
    return Linkage(
        Filter.of(children, parents, slopes, p), innovations, optimism, _LEFTOVER * links.is_dense
    )


def _within_reach(found: Array) -> Array:
    """Where the order means something, only the partners at distances at which linkage shows.

    What features share however far apart they are is then taken for a component.
    """
    count, is_found = len(found), found >= 0
    octaves = np.log2(np.arange(1, max(count, 2))).astype(int)
    places = octaves[((np.arange(count)[:, None] - found) - 1).clip(0, len(octaves) - 1)]
    pairs = np.bincount(octaves, count - np.arange(1, len(octaves) + 1))
    links = np.bincount(places[is_found], minlength=len(pairs))
    far = slice(max(len(pairs) - 3, 1), None)
    expected = 3 * (links[far].sum() + 1) / max(pairs[far].sum(), 1) * pairs
    shows = links > expected + 3 * np.sqrt(expected)
    return np.where(is_found & shows[places], found, -1) if shows[0] else found


def _distant_candidates(
    sample: ResidualSample,
    columns: Array,
    blocks: list[Array],
    pivots: Array,
    prices: Array,
    rng: np.random.Generator,
) -> Array:
    """Partners anywhere, by locality-sensitive hashing.

    A feature's hash is the nearest of some random directions, which linked ones tend to share.
    """
    directions = rng.standard_normal((len(sample.places), _HASHINGS * len(blocks)), np.float32)
    directions /= np.linalg.norm(directions, axis=0)

    def hashes(block: Array) -> Array:
        sizes = np.abs(sample.read(columns[block])[0][:, : len(directions)] @ directions)
        return np.asarray(sizes.reshape(len(block), _HASHINGS, -1).argmax(axis=2))

    def search(bucket: Array) -> tuple[Array, Array]:
        lines = UnitLines.of(sample.read(columns[bucket])[0], pivots, len(sample.places))
        found = partners.earlier_partners(lines, bucket, prices)[0][:, :_HASHED_PARTNERS]
        return bucket, np.where(found < 0, -1, bucket[found])

    candidates = np.full((len(columns), _HASHINGS, _HASHED_PARTNERS), -1, np.int32)
    for at, keys in enumerate(np.vstack(parallel_map(hashes, blocks)).T):
        order = np.argsort(keys, kind="stable")
        for bucket, found in parallel_map(search, [np.sort(order[block]) for block in blocks]):
            candidates[bucket, at] = found
    return candidates.reshape(len(columns), -1)
