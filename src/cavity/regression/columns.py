"""The user's features and covariates, and the way from them to standard units and back."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from cavity.files.dataset import Dataset
from cavity.files.messages import listed, quoted
from cavity.files.missing_codes import refuse_unseen_code
from cavity.files.objects import as_dataset
from cavity.numerics import checks
from cavity.numerics.factors import row_squares
from cavity.numerics.optional import is_instance
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.convert import as_matrix, as_operator
from cavity.operators.protocol import DataMatrix, LowRank, Operator
from cavity.operators.views import PlusLowRank, Scaled
from cavity.regression.design import Design
from cavity.regression.rare_features import largest_shares

_MAX_COPIED = 2**27
_MAX_SCANNED = 2**28
_MAX_ENTRY = 6.0
_PROBED, _PROBED_ENTRIES = 128, 2**24
# Up to this share of entries that are not 0, sparse products are the faster.
_MAX_THIN = 0.08


def is_operator(x: Any) -> bool:
    """Whether x is known only through products."""
    if isinstance(x, Operator):
        return not isinstance(x, DataMatrix)
    return is_instance(x, "scipy.sparse.linalg", "LinearOperator")


def as_features(x: Any) -> Dataset | Operator:
    """A `Dataset`, unless x is known only through products and is too large to write out."""
    if not is_operator(x):
        return as_dataset(x)
    operator = as_operator(x)
    n, p = operator.shape
    if n * p > _MAX_COPIED:
        return operator
    side = int(p <= n)
    stored = operator.product(np.eye(min(n, p)), side)
    return _written_out(stored if side else stored.T)


def _written_out(products: Array) -> Dataset:
    return Dataset(as_matrix(checks.finite_array("x", products)))


def standardized(source: Dataset | Operator, means: Array, factors: Array) -> Operator:
    if isinstance(source, Dataset):
        return source.matrix.standardized(means, factors)
    ones = np.ones(source.shape[0])
    return Scaled(PlusLowRank(source, LowRank(-ones[:, None], means[:, None])), ones, factors)


def covariate_values(
    covariates: Any, dataset: Dataset | None, rows: int, names: tuple[str, ...] | None = None
) -> tuple[Array, tuple[str, ...]]:
    """Covariates as numbers, with categories coded. `names` are those of a fit, to be matched."""
    if covariates is None and not names:
        return np.empty((rows, 0)), ()
    from cavity.files.covariates import covariate_matrix

    dataset = dataset or Dataset(as_matrix(np.empty((rows, 1))))
    return covariate_matrix(covariates, dataset, names)


@dataclass(frozen=True)
class Columns:
    design: Design
    mean: Array
    factors: Array
    """What each centred feature is multiplied by; 0 for one that is not in the design."""
    unshrunk: Array
    """Positions of the features that are among the free columns, after the covariates."""
    known_mean: Array
    to_known: Array
    """From coefficients of the free columns but the first, to those of the known ones."""
    notes: tuple[str, ...]
    shares: Array
    """Of each column of the design, the share of its squares in one entry, where that is large."""

    @property
    def kept(self) -> Array:
        return np.flatnonzero(self.factors)

    def for_all_features(self, values: Array) -> Array:
        """Values for the design's columns, as values for all features."""
        every = np.zeros((len(self.mean), values.shape[1]))
        every[self.kept] = values[: len(self.kept)]
        return every

    def in_user_units(self, coef: Array, free: Array) -> tuple[Array, Array, Array]:
        """The coefficients of the features, those of the covariates, and the intercept."""
        free = free - self.design.overlap @ coef
        features, known = (
            self.for_all_features(coef) * self.factors[:, None],
            self.to_known @ free[1:],
        )
        intercept = free[0] / math.sqrt(self.design.shape[0])
        intercept = intercept - self.mean @ features - self.known_mean @ known
        count = len(known) - len(self.unshrunk)
        features[self.unshrunk] = known[count:]
        return features, known[:count], intercept


def prepare(
    source: Dataset | Operator,
    covariates: Array,
    unshrunk: Any,
    cap_entries: bool,
) -> Columns:
    """With `cap_entries`, a column with extreme entries is scaled below unit variance."""
    n, p = source.shape
    mean, deviation, reach, missing = _moments(source)
    notes = []
    if missing:
        notes.append(f"Missing entries count as their feature's mean: {missing:,} of them.")
    varies = deviation > 4e-15 * np.abs(mean)
    factors = np.divide(1, deviation, out=np.zeros(p), where=varies)
    chosen, known = _positions(unshrunk, source), covariates
    if len(chosen):
        picks = np.zeros((p, len(chosen)))
        picks[chosen, np.arange(len(chosen))] = 1
        centred = standardized(source, mean, varies * 1.0).matmat(picks)
        known = np.hstack([covariates, centred + mean[chosen]])
    free, known_mean, to_known = _free_basis(known)
    if n <= free.shape[1]:
        raise ValueError(
            f"There are {n:,} sample(s), but the intercept and what is left unshrunk have "
            f"{free.shape[1]:,} coefficient(s). More samples than that are needed."
        )
    factors[chosen] = 0
    design = Design(standardized(source, mean, factors), free, not missing)
    explained = row_squares(design.overlap.T) > n * (1 - 1e-5)
    if constant := np.count_nonzero(~varies):
        notes.append(f"Constant features get the coefficient 0: {constant:,} of {p:,}.")
    if explained.any():
        notes.append(f"The covariates determine {explained.sum():,} feature(s), which get 0.")
    factors[explained] = 0
    if cap_entries and isinstance(source, Dataset) and n * p <= _MAX_SCANNED:
        # A column that few samples set is free to fit them, and would give a new sample with a
        # larger entry a confident and wild prediction.
        factors /= np.maximum(design.largest_entries() / _MAX_ENTRY, 1)
        design = Design(standardized(source, mean, factors), free, design.is_complete)
    if not factors.all():
        kept = np.flatnonzero(factors) if factors.any() else np.zeros(1, dtype=int)
        view = (
            source.matrix.select(columns=kept).standardized(mean[kept], factors[kept])
            if isinstance(source, Dataset)
            else Design(standardized(source, mean, factors), free, True).view(kept, False)
        )
        design = Design(view, free, design.is_complete)
    if isinstance(source, Dataset):
        design = replace(design, thin=_thin(source.matrix, mean, factors))
    shares = largest_shares(design, (reach * factors)[factors > 0])
    return Columns(design, mean, factors, chosen, known_mean, to_known, tuple(notes), shares)


def _thin(matrix: DataMatrix, mean: Array, factors: Array) -> sparse.csr_array | None:
    """The scaled columns that are in the design, as rows, if x is a matrix of few entries."""
    (n, p), kept = matrix.shape, np.flatnonzero(factors)
    stored = matrix.stored() if matrix.is_sparse else None
    if stored is None or not len(kept) or stored.nnz > _MAX_THIN * n * p:
        return None
    rows = sparse.csr_array(stored.T, dtype=float)[kept]
    columns = np.repeat(kept, np.diff(rows.indptr))
    rows.data = np.where(np.isnan(rows.data), mean[columns], rows.data) * factors[columns]
    return rows


def _moments(source: Dataset | Operator) -> tuple[Array, Array, Array, int]:
    """Each column's mean and deviation after mean imputation, and the count of missing entries.

    Before that count comes a bound on the entries' distances from the mean.
    """
    n, p = source.shape
    if isinstance(source, Dataset):
        summary = source.matrix.summary()
        refuse_unseen_code(source, summary.minimum)
        largest = max(summary.maximum, -summary.minimum)
        if not np.isfinite(summary.variances).all() or 0 < largest < 1e-150:
            raise ValueError(f"x reaches {largest:g}, which cannot be squared. Rescale it.")
        missing = n * p - int(summary.column_counts.sum())
        reach = np.maximum(summary.maximum - summary.means, summary.means - summary.minimum)
        return summary.means, np.sqrt(summary.variances * summary.column_counts / n), reach, missing
    # A product for each column, which is about a third of what the sampler will take.
    moments = np.empty((3, p))
    for part in spans(p, min(_PROBED_ENTRIES // max(n, p) + 1, _PROBED)):
        block = source.matmat(np.eye(p, part.stop - part.start, -part.start))
        moments[:, part] = _moments(_written_out(block))[:3]
    return moments[0], moments[1], moments[2], 0


def _positions(unshrunk: Any, source: Dataset | Operator) -> Array:
    items = [] if unshrunk is None else np.atleast_1d(np.asarray(unshrunk, dtype=object)).tolist()
    if len(items) == source.shape[1] and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items)
    names = getattr(source, "feature_names", None)
    places = []
    for item in items:
        if not isinstance(item, str):
            p = source.shape[1]
            places.append(checks.whole_number("A position in unshrunk", item, -p, p - 1) % p)
        elif names is None or item not in names:
            known = "no names: give positions" if names is None else listed(names)
            raise ValueError(f"unshrunk names {quoted(item)}, but the features have {known}.")
        else:
            places.extend(np.flatnonzero(names == item))
    return np.unique(np.array(places, dtype=int))


def _free_basis(known: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis of the constant and `known`, and what leads back from it to `known`."""
    n, mean = len(known), known.mean(axis=0)
    if not known.shape[1]:
        return np.full((n, 1), n**-0.5), mean, np.empty((0, 0))
    centred = (known - mean) * (np.ptp(known, axis=0) > 0)
    sizes = np.maximum(np.abs(centred).max(axis=0), 1e-300)
    basis, lengths, rotation = np.linalg.svd(centred / sizes, full_matrices=False)
    real = lengths > 1e-9 * math.sqrt(n)
    free = np.column_stack([np.full(n, n**-0.5), basis[:, real]])
    return free, mean, rotation[real].T / lengths[real] * (sizes > 1e-300)[:, None] / sizes[:, None]
