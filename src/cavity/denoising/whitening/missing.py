"""What missing entries would pass for: a component, or noise that hides the components."""

import numpy as np

from cavity.algorithms import krylov
from cavity.algorithms.loop import Schedule, iterate
from cavity.denoising.table import Table, reciprocal
from cavity.denoising.whitening import spectrum
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank
from cavity.operators.views import PlusLowRank, Scaled

_STEPS = 4
_MAX_PASSES = 10
# The variance that an error in the offsets may add to a standardised entry.
_NEGLIGIBLE = 1e-6
_LEADING, _ROWS = 12, 2**15
_FAINT_PATTERN, _MANY_COLUMNS = 1e-3, 100
# The prior bounds the error in a direction that a row has no entry for.
_PRIOR = 0.05


def pattern_share(table: Table, rng: np.random.Generator) -> float:
    """The share of a signal that missing entries could turn into one false component.

    It is the largest squared singular value, over np, of the mask less its row and column effects.
    Entries missing at random give 0: they only add noise.
    """
    if table.observed_share == 1:
        return 0.0
    expected = LowRank(-table.coverage[0][:, None], table.coverage[1][:, None]).scaled(*table.ones)
    mask = PlusLowRank(Scaled(table.data.mask(), *table.ones), expected)
    start = mask.hold(rng.standard_normal((min(mask.shape), 1)))
    largest = krylov.grow(spectrum.gram(mask), start, lambda _: False, _STEPS, rng).values[0]
    missing = [
        (table.counts[axis] * (1 - table.counts[axis] / table.sizes[1 - axis])).max()
        for axis in (0, 1)
    ]
    by_chance = (np.sqrt(missing[0]) + np.sqrt(missing[1])) ** 2
    return float(largest / (table.sizes[0] * table.sizes[1])) if largest > 1.2 * by_chance else 0.0


def row_inflations(table: Table, loadings: Array) -> Array:
    """How much noisier each row's field is than its number of entries implies: tr(G⁻¹) / k.

    G is the Gram matrix of the orthonormal, whitened `loadings` over the row's observed entries,
    each divided by its chance to be observed. It is the identity if they are many and at random.
    """
    n, loadings = table.data.shape[0], loadings[:, :_LEADING]
    inflations, k = np.ones(n), loadings.shape[1]
    is_even = table.missing_pattern < _FAINT_PATTERN and table.sizes[1] > _MANY_COLUMNS
    if table.observed_share == 1 or table.symmetric or is_even or not k:
        return inflations
    weighted, active = loadings / table.coverage[1][:, None], np.flatnonzero(table.active[0])
    for span in spans(len(active), _ROWS):
        mask = table.data.rows(at := active[span]).mask()
        grams = np.stack([mask.matmat(w[:, None] * loadings) for w in weighted.T], axis=1)
        values = np.linalg.eigvalsh(grams).clip(0) / table.coverage[0][at, None]
        inflations[at] = ((1 + _PRIOR) / (values + _PRIOR)).mean(axis=1)
    return inflations


def observed_offsets(table: Table) -> Array:
    """Each column's regression on the design over its observed entries, by conjugate gradients.

    With missing entries as zeros, a share of each known effect would stay behind as noise.
    """
    design, n = table.design, table.sizes[0]
    pulls = table.data.rmatmat(design)

    def dots(a: Array, b: Array) -> Array:
        return np.asarray(np.einsum("ja,ja->j", a, b)[:, None])

    def is_small(errors: Array) -> bool:
        return bool(dots(errors, errors).mean() < _NEGLIGIBLE * n)

    def step(state: tuple[Array, ...], _: float) -> tuple[tuple[Array, ...], None]:
        offsets, rest, direction = state
        unit = direction * reciprocal(np.sqrt(dots(direction, direction)))
        view = table.data.residual(LowRank(design, unit * n**0.5), *table.ones, None)
        image = (pulls - view.rmatmat(design)) / n**0.5
        # A column with no entry in some batch says nothing about that batch's offset.
        length = dots(unit, rest) / dots(unit, image).clip(1e-3)
        after = rest - length * image
        turn = dots(after, after) * reciprocal(dots(rest, rest))
        return (offsets + length * unit, after, after + turn * direction), None

    if is_small(pulls * (1 - table.counts[1] / n)[:, None]):
        return pulls
    start: tuple[Array, ...] = np.zeros_like(pulls), pulls, pulls
    schedule = Schedule(_MAX_PASSES)
    return iterate(step, start, lambda _: (), schedule, until=lambda s: is_small(s[1])).state[0]
