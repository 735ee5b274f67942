"""The noise of a table, as measured from the residuals of a low-rank fit."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from cavity.denoising.bulk import Bulk, Profile
from cavity.denoising.outliers import RowNoise
from cavity.denoising.table import Pair, Table, reciprocal, roots
from cavity.denoising.whitening import missing, noise_law, rare_groups, sinkhorn
from cavity.denoising.whitening.rank import Residue
from cavity.denoising.whitening.vecchia import Linkage
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, DataMatrix, Index, LowRank

# A feature gets half weight if it is seen in this many rows, or in a small study this share.
_HALF_WEIGHT_ROWS, _HALF_WEIGHT_SHARE = 200, 0.05
# An innovation of this share of a feature's variance is no larger than its rounding to 8 bits.
_ROUNDING = 0.005
_MIN_COMMON = 30


@dataclass(frozen=True)
class Noise:
    """A fit in standardised units, and the sizes and law of what it leaves."""

    table: Table
    offsets: Array
    """p × c coefficients of the table's design."""
    components: LowRank
    fitted: sinkhorn.Leverages
    law: noise_law.Law | None
    robust: Pair
    """Precisions under which the residuals share `law`. They are ones without it."""
    precisions: Pair
    """Of the residuals, or with a law of their scores, up to the factor `level`."""
    row_variances: Array
    """As last measured, before any was drawn towards the others."""
    energy: float = 0.0
    moved: bool = True
    """Whether the last measurement changed the precisions."""
    linkage: Linkage | None = None
    """With it, the columns' precisions are those of the innovations."""

    @staticmethod
    def before_any_component(table: Table) -> "Noise":
        (n, p), c = table.data.shape, table.design.shape[1]
        offsets = missing.observed_offsets(table) if c > 1 else np.zeros((p, c))
        nothing, fitted = (
            LowRank(np.zeros((n, 0)), np.zeros((p, 0))),
            sinkhorn.Leverages.none(table),
        )
        start = sinkhorn.first_precisions(table)
        return Noise(table, offsets, nothing, fitted, None, table.ones, start, start[0]).measured()

    @property
    def fit(self) -> LowRank:
        return self._fit_of(EVERY)

    def _fit_of(self, rows: Index) -> LowRank:
        parts = LowRank(self.table.design, self.offsets), self.table.bias, self.components
        used = [part for part in parts if part.right.any()] or parts[:1]
        return reduce(LowRank.plus, (part.select(rows, EVERY) for part in used))

    @cached_property
    def entry_factors(self) -> Pair:
        """Their product scales an observed residual, or its score, to the variance `level`."""
        rows, columns = (self.precisions[axis] * self.robust[axis] for axis in (0, 1))
        return roots((rows, columns))

    @property
    def rarity(self) -> Array:
        """1 / the share of rows that a feature is seen in, if too few for sums to be Gaussian.

        It is 0 for the other features.
        """
        table = self.table
        if table.is_continuous or table.symmetric:
            return np.zeros(len(table.scale))
        shares = table.frequencies * self.innovations
        # A mixture needs some features to be learnt from.
        commonest = np.sort(shares)[-min(_MIN_COMMON, table.sizes[1])]
        return reciprocal(shares * (shares < min(_HALF_WEIGHT_ROWS / table.sizes[0], commonest)))

    @property
    def innovations(self) -> Array | float:
        return 1.0 if self.linkage is None else self.linkage.innovations

    @cached_property
    def relevance(self) -> tuple[Array, Bulk]:
        """Each feature's signal variance over its noise's, up to a factor; and the bulk under them.

        A feature tells of the signal only in the rows where it differs from its usual value. Its
        Wiener weight levels off once those pin its loading down. Nor can so few rows show that its
        noise is far below that of the others.
        """
        table, bulk, active = self.table, self.table.bulk, self.table.active[1]
        doubt = _ROUNDING / self.innovations * table.ones[1]
        if not (table.is_continuous or table.symmetric):
            typical = np.median((self.precisions[1] * self.innovations)[active])
            half = min(_HALF_WEIGHT_SHARE, _HALF_WEIGHT_ROWS / table.sizes[0])
            # In sparse counts, a cell with several tells as much as several cells with one.
            seen = (table.scale / np.log(2)) ** 2 if table.are_counts else 0
            doubt += (
                half
                * reciprocal(np.maximum(table.frequencies, seen))
                * self.precisions[1]
                / typical
            )
        weights = 1 / (1 + doubt)
        if weights[active].var() < 1e-3 * weights[active].mean() ** 2:
            return np.ones(len(active)), bulk
        profile = Profile.of(bulk.n, weights[active])
        even = Bulk(bulk.n, max(profile.effective_columns - (table.sizes[1] - bulk.p), 1))
        weights *= (even.n**0.5 + even.p**0.5) ** 2 / profile.edge
        return weights, replace(
            even, energy=float(weights[active].sum() / profile.effective_columns)
        )

    @cached_property
    def bulk(self) -> Bulk:
        return replace(self.relevance[1], leftover=self.linkage.leftover if self.linkage else 0)

    @cached_property
    def factors(self) -> Pair:
        """Their product makes the matrix that is searched out of `residuals`."""
        rows, columns = sinkhorn.weights(self.table, self.precisions)
        return roots((rows, columns * self.relevance[0]))

    @cached_property
    def gains(self) -> Pair:
        """Their product is what multiplies the signal, once missing entries count as zeros."""
        rows, columns = roots((self.table.coverage[0], self.table.coverage[1] * self.relevance[0]))
        return self.entry_factors[0] * rows, self.entry_factors[1] * columns

    @cached_property
    def residue(self) -> Residue:
        floor = sinkhorn.NOISE_FLOOR * (self.gains[0] ** 2).mean() * (self.gains[1] ** 2).mean()
        return Residue(self.energy, self.fitted.rank, float(floor))

    @property
    def level(self) -> float:
        return self.residue.level(self.bulk)

    @property
    def share(self) -> float:
        """Of a typical column's variance that is noise."""
        rows, columns = (
            np.median(each[at])
            for each, at in zip(self.entry_factors, self.table.active, strict=True)
        )
        return float(self.level / (rows * columns) ** 2)

    @cached_property
    def sample(self) -> Array:
        """Scaled residuals at the table's patches."""
        rows, columns = self.entry_factors
        columns = columns * np.sqrt(self.innovations)
        return self._sample_residuals((rows, columns)) / math.sqrt(self.level)

    @cached_property
    def _shape(self) -> tuple[float, float, int]:
        return noise_law.shape(self.sample)

    def _sample_residuals(self, factors: Pair) -> Array:
        return self.table.sample_residuals(self._fit_of(self.table.patches[0]), factors)

    @property
    def has_noisy_rows(self) -> bool:
        """Whether some are noisy enough to have moved the plain means that a fit starts from."""
        rows = self.precisions[0][self.table.active[0]]
        return bool(rows.min() * len(rows) < np.median(rows))

    def residuals(self, rows: Array | None = None) -> DataMatrix:
        """The residuals of all rows or of some, in standardised units, or their scores."""
        data, at = (self.table.data, EVERY) if rows is None else (self.table.data.rows(rows), rows)
        factors = roots((self.robust[0][at], self.robust[1]))
        return data.residual(self._fit_of(at), *factors, self.law.score if self.law else None)

    def measured(self, imputing: bool = False, slack: float = 1.0) -> "Noise":
        """With precisions and energy that match the present fit.

        While `imputing`, as long as the residuals fall fast, they are the fit's own error. Weights
        that followed it would make the next fit worse.
        """
        plain = self.law is None
        view = self.table.data if plain else self.residuals()
        fit = self.fit if plain else None
        fit = fit if fit and fit.right.any() else None

        def agreement(precisions: Pair, variances: Array) -> Array:
            rows, columns = sinkhorn.weights(self.table, precisions)
            weights = rows, columns * self.relevance[0]
            return rare_groups.shared(self.table, self.residuals, self.linkage, weights, variances)

        even = sinkhorn.scale(
            self.table,
            lambda precisions: self._squares(view, fit, precisions, self.linkage),
            self.precisions,
            self.fitted,
            agreement=None if self.table.symmetric else agreement,
            own_units=plain,
            slack=slack,
            least_energy=0.7 * self.energy if imputing else 0.0,
        )
        new = replace(self, precisions=even.precisions)
        energy = float(even.column_sums @ new.relevance[0])
        return replace(new, energy=energy, moved=even.moved, row_variances=even.row_variances)

    def of_rows(self) -> RowNoise:
        table, found = self.table, [self.row_variances]
        if self.linkage is not None:
            precisions = self.precisions[0], self.precisions[1] * self.innovations
            sums = self._squares(self.residuals(), None, precisions, None)[0]
            variances = sinkhorn.measured_variances(table, 0, sums, self.fitted)
            found.insert(0, variances * reciprocal(precisions[0]))
        found = [each * reciprocal(self.robust[0]) * table.active[0] for each in found]
        found = [each / np.exp(np.log(each[table.active[0]].clip(1e-300)).mean()) for each in found]
        freedom = table.counts[0] * self.bulk.p / table.sizes[1]
        if table.symmetric and not table.is_continuous:
            # The variance of a node in a sparse graph is measured on its edges alone.
            freedom *= min(2 * np.mean(np.abs(table.sample - np.nanmedian(table.sample)) > 1e-4), 1)
        # A new row meets means, variances and loadings that are each off by about 1 / rows.
        spent = self._shape[1] + 3 + self.fitted.rank + table.design.shape[1]
        optimism = spent / (table.sizes[0] * table.observed_share)
        return RowNoise(found[0], freedom.clip(1), found[1] if self.linkage else None, optimism)

    def with_linkage(self, linkage: Linkage) -> "Noise":
        precisions = self.precisions[0], self.precisions[1] * self.innovations / linkage.innovations
        return replace(self, linkage=linkage, precisions=precisions).measured()

    def looks_white(self) -> bool:
        """Variances that differ between groups of rows would show as heavy tails in the sample."""
        if self.law is not None or self.table.observed_share < 1 or self.table.sizes[0] < 100:
            return False
        skew, excess, _ = self._shape
        if max(abs(skew), abs(excess)) > 0.1 or self.linkage:
            return False
        return self.table.is_continuous

    def might_gain_from_a_law(self) -> bool:
        if self.level <= 10 * self.residue.floor:
            return False
        return self.table.is_continuous and noise_law.has_heavy_tails(self.sample)

    def with_learnt_law(self) -> "Noise":
        """With centres and scales that wild entries cannot move, and the law that is left."""
        table, offsets = self.table, self.offsets.copy()
        if not table.symmetric:
            offsets[:, 0] += noise_law.stray_offsets(table, self.fit) / table.design[:, 0].max()
        centred = replace(self, offsets=offsets)
        fit = centred.fit

        def to_unit(precisions: Pair) -> Pair:
            deviation = noise_law.robust_deviation(centred._sample_residuals(roots(precisions)))
            return precisions[0] / deviation, precisions[1] / deviation

        def squares(precisions: Pair) -> Pair:
            view = table.data.residual(fit, *roots(to_unit(precisions)), noise_law.CLIP)
            return self._squares(view, None, table.ones, None)

        start = (
            self.robust if self.law else (self.precisions[0], self.precisions[1] * self.innovations)
        )
        even = sinkhorn.scale(table, squares, start, self.fitted, elasticity=noise_law.ELASTICITY)
        robust = to_unit(even.precisions)
        law = noise_law.learn_law(
            centred._sample_residuals(roots(robust)), noise_law.is_positive(table)
        )
        if law is None:
            learnt = replace(self, law=None, robust=table.ones, precisions=start)
        else:
            learnt = replace(self, offsets=offsets, law=law, robust=robust, precisions=table.ones)
        # The filter was learnt on other residuals.
        return replace(learnt, linkage=None).measured()

    def _squares(
        self, view: DataMatrix, fit: LowRank | None, precisions: Pair, linkage: Linkage | None
    ) -> Pair:
        """Of each row and column. Only in the rows' sums does a column count by its relevance."""
        table, shares = self.table, self.table.coverage
        even = sinkhorn.weights(table, precisions)
        weights = even[0], even[1] * self.relevance[0]
        if linkage is None:
            rows, columns = view.squares(fit, *weights)
        else:
            view = view if fit is None else view.residual(fit, *table.ones, None)
            rows, columns = view.filtered_squares(linkage.filter, *weights)
        if table.symmetric:
            fitted = 0 if fit is None else np.einsum("ij,ij->i", fit.left, fit.right)
            apart = rows - weights[0] * np.nan_to_num(view.diagonal() - fitted) ** 2
            rows = columns = apart.clip(0) * table.sizes[0] / max(table.sizes[0] - 1, 1)
        # With the floor, residuals that are only rounding error look even, and set no weights.
        rows = rows + sinkhorn.NOISE_FLOOR * shares[0] * (weights[1] @ shares[1])
        columns = columns + sinkhorn.NOISE_FLOOR * shares[1] * (weights[0] @ shares[0])
        return rows * even[0], columns * even[1]
