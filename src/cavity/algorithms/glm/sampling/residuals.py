"""The likelihood from the samples themselves, which a round reads once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cavity.algorithms.glm.sampling.chains import Block, Likelihood, mean_diagonal
from cavity.numerics.compiled import inlined, kernel, lean_kernel
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY

# Added to a Gram matrix's diagonal, as a share, so that rounding cannot make it indefinite.
JITTER = 1e-12
# For so few vectors, BLAS spends longer in packing the matrix than in the product.
_MAX_FEW = 2


class Panel(Protocol):
    """Some columns of the design. Vectors are rows here."""

    def grams(self, weighting: "Weighting | None", chains: slice) -> Array:
        """XᵀX, or with a weighting one such matrix for each of the `chains`."""

    def project(self, vectors: Array) -> Array:
        """`vectors` @ X."""

    def absorb(self, changes: Array, residuals: Array, spread: Array) -> None:
        """Take `changes[0]` @ Xᵀ from the residuals, and add any `changes[1]` @ Xᵀ to `spread`."""


@dataclass(frozen=True)
class StoredPanel:
    rows: Array

    def grams(self, weighting: "Weighting | None", chains: slice) -> Array:
        # In double precision, since those of near-identical columns almost cancel.
        rows = self.rows.astype(float)
        grams = (rows @ rows.T)[None] if weighting is None else weighting.grams(rows, chains)
        np.einsum("kjj->kj", grams)[:] *= 1 + JITTER
        return grams if weighting is None else less_taken(grams, weighting.taken[chains] @ rows.T)

    def project(self, vectors: Array) -> Array:
        if len(vectors) > _MAX_FEW:
            return np.asarray(vectors.astype(self.rows.dtype) @ self.rows.T, float)
        return _project(vectors, self.rows)

    def absorb(self, changes: Array, residuals: Array, spread: Array) -> None:
        if len(residuals) > _MAX_FEW:
            flat = changes.reshape(-1, len(self.rows)).astype(self.rows.dtype)
            absorb_products(flat @ self.rows, residuals, spread)
        else:
            _absorb(changes, self.rows, residuals, spread)


def absorb_products(moved: Array, residuals: Array, spread: Array) -> None:
    residuals -= moved[: len(residuals)]
    if len(moved) > len(residuals):
        spread += moved[len(residuals) :]


@kernel
def _project(vectors: Array, rows: Array) -> Array:
    """Eight rows at a time keep enough reads from memory in flight."""
    fields, last = np.empty((len(vectors), len(rows))), len(rows) - 1
    for chain in range(len(vectors)):
        vector = vectors[chain].astype(rows.dtype)
        for j in range(0, len(rows), 8):
            sums = _eight_dots(rows, j, last, vector)
            for k in range(min(8, len(rows) - j)):
                fields[chain, j + k] = sums[k]
    return fields


@lean_kernel
def _eight_dots(rows: Array, j: int, last: int, vector: Array) -> tuple[float, ...]:
    a, b, c, d = _four(rows, j, last)
    e, f, g, h = _four(rows, j + 4, last)
    s = t = u = v = w = x = y = z = vector[0] - vector[0]
    for i in range(len(vector)):
        own = vector[i]
        s, t, u, v = s + a[i] * own, t + b[i] * own, u + c[i] * own, v + d[i] * own
        w, x, y, z = w + e[i] * own, x + f[i] * own, y + g[i] * own, z + h[i] * own
    return s, t, u, v, w, x, y, z


@inlined
def _four(rows: Array, j: int, last: int) -> tuple[Array, Array, Array, Array]:
    """From row j on. The `last` stands in for those beyond it."""
    return (
        rows[min(j, last)],
        rows[min(j + 1, last)],
        rows[min(j + 2, last)],
        rows[min(j + 3, last)],
    )


@kernel
def _absorb(changes: Array, rows: Array, residuals: Array, spread: Array) -> None:
    """It reads each row that has moved once. Four at a time spare most of the stores."""
    coef, last = np.zeros((2, len(rows) + 3), rows.dtype), len(rows) - 1
    for chain in range(len(residuals)):
        first, second = np.zeros(rows.shape[1], rows.dtype), np.zeros(rows.shape[1], rows.dtype)
        for kind in range(len(changes)):
            for j in range(len(rows)):
                coef[kind, j] = changes[kind, chain, j]
        if len(changes) == 2:
            for j in range(0, len(rows), 4):
                _add_four(coef, rows, j, last, first, second)
        else:
            for moved in np.flatnonzero(coef[0]):
                for i in range(len(first)):
                    first[i] += coef[0, moved] * rows[moved, i]
        for i in range(len(first)):
            residuals[chain, i] -= first[i]
            spread[chain, i] += second[i]


@lean_kernel
def _add_four(coef: Array, rows: Array, j: int, last: int, first: Array, second: Array) -> None:
    a, b, c, d = _four(rows, j, last)
    u = coef[0, j], coef[0, j + 1], coef[0, j + 2], coef[0, j + 3]
    v = coef[1, j], coef[1, j + 1], coef[1, j + 2], coef[1, j + 3]
    for i in range(len(first)):
        e, f, g, h = a[i], b[i], c[i], d[i]
        first[i] += u[0] * e + u[1] * f + u[2] * g + u[3] * h
        second[i] += v[0] * e + v[1] * f + v[2] * g + v[3] * h


@dataclass(frozen=True)
class Weighting:
    """For each chain the precision W - UUᵀ of the samples, with the unshrunk columns summed out."""

    weights: Array
    """Chains × samples."""
    taken: Array
    """Chains × unshrunk columns × samples: Uᵀ."""

    def apply(self, vectors: Array, chains: slice = EVERY) -> Array:
        return _weighted(np.ascontiguousarray(vectors), self.weights[chains], self.taken[chains])

    def grams(self, rows: Array, chains: slice, samples: slice = EVERY) -> Array:
        """XᵀWX for each chain, from the columns `rows` of some `samples`."""
        roots = np.sqrt(self.weights[chains, samples])
        return np.array([(scaled := rows * root) @ scaled.T for root in roots])


@kernel
def _weighted(vectors: Array, weights: Array, taken: Array) -> Array:
    images = vectors * weights
    for chain in range(len(images)):
        vector, image = vectors[chain % len(vectors)], images[chain]
        for k in range(taken.shape[1]):
            column, along = taken[chain, k], 0.0
            for i in range(len(image)):
                along += column[i] * vector[i]
            for i in range(len(image)):
                image[i] -= along * column[i]
    return np.asarray(images)


def less_taken(grams: Array, overlaps: Array) -> Array:
    """XᵀWX less what the unshrunk columns take, given UᵀX for each chain."""
    return np.asarray(grams - overlaps.swapaxes(1, 2) @ overlaps)


def sums_of(residuals: Array, fitted: Array, spread: Array, weighting: Weighting | None) -> Array:
    """What `Likelihood.sums` gives, from r, Xβ and Xu."""
    r, u = (each if weighting is None else weighting.apply(each) for each in (residuals, spread))
    pairs = (residuals, r), (spread, r), (spread, u), (fitted, fitted)
    return np.array([np.vecdot(*pair) for pair in pairs])


class Residuals(Likelihood):
    """`y`, and `fitted`, which is Xβ, have a row for each chain."""

    def __init__(
        self,
        y: Array,
        fitted: Array,
        weighting: Weighting | None,
        blocks: list[Block],
        panels: list[Panel],
    ) -> None:
        self.y, self.weighting, self._residuals = y, weighting, np.ascontiguousarray(y - fitted)
        # Xu is summed afresh in each round, since stretching would magnify old rounding errors.
        self._spread = np.zeros_like(y)
        self.blocks, self._panels = list(blocks), list(panels)
        self.information = mean_diagonal(blocks, len(y))

    def add(self, block: Block, panel: Panel) -> None:
        self.blocks.append(block)
        self._panels.append(panel)

    def fields(self, number: int) -> Array:
        chains = self.blocks[number].chains
        residuals = self._residuals[chains]
        if self.weighting is not None:
            residuals = self.weighting.apply(residuals, chains)
        return self._panels[number].project(residuals)

    def absorb(self, number: int, changes: Array) -> None:
        _, _, chains, _, spreads = self.blocks[number]
        sums = self._residuals[chains], self._spread[chains]
        self._panels[number].absorb(changes[: 1 + spreads], *sums)

    def sums(self, states: Array) -> Array:
        return sums_of(self._residuals, self.y - self._residuals, self._spread, self.weighting)

    def stretch(self, factors: Array) -> None:
        self._residuals -= (factors[:, None] - 1) * self._spread
        self._spread[:] = 0
