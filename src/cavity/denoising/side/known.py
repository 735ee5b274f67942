"""Covariates and batches as a design, and the strata that its categories make."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cavity.files.dataset import RUN, Dataset
from cavity.files.messages import counted, listed, quoted
from cavity.files.saving import savable
from cavity.numerics import checks
from cavity.numerics.types import Array

# A covariate with this few values, each on a few rows, is a category whatever its type.
_MAX_VALUES, _MIN_ROWS = 12, 5
_MIN_NEW_ROWS = 10


class Known(NamedTuple):
    values: Array
    """A column of ones, the covariates, and a column for each batch."""
    covariates: tuple[str, ...]
    batches: tuple[str, ...]


def known_effects(dataset: Dataset, covariates: Any, labels: Array | None, rows: Array) -> Known:
    """For some `rows` of the dataset. `labels` are the batches of all."""
    values, names = np.ones((len(rows), 1)), tuple[str, ...]()
    if covariates is not None:
        from cavity.files.covariates import covariate_matrix

        matrix, names = covariate_matrix(covariates, dataset, numbered=True)
        values = np.hstack([values, matrix[rows]])
    known = Known(values, names, ())
    return known if labels is None else _with_batches(known, labels[rows])


def known_for_new_rows(
    dataset: Dataset,
    covariates: Any,
    labels: Array | None,
    rows: Array,
    fitted: tuple[tuple[str, ...], tuple[str, ...]],
) -> Array:
    """The columns of a fit with these covariates and batches, then one for each new batch."""
    from cavity.files.covariates import covariate_matrix

    names, levels = fitted
    values = np.insert(covariate_matrix(covariates, dataset, names)[0][rows], 0, 1, axis=1)
    if labels is None:
        if levels:
            raise ValueError(
                "The fit used batches, so new rows need theirs: pass batch= (--batch)."
            )
        return values
    if not levels:
        raise ValueError("The fit used no batches, so new rows cannot have any: leave them out.")
    known = _with_batches(Known(values, names, levels), labels[rows])
    sizes = known.values[:, values.shape[1] + len(levels) :].sum(axis=0).astype(int)
    for level, size in zip(known.batches[len(levels) :], sizes.tolist(), strict=True):
        if size < _MIN_NEW_ROWS:
            raise ValueError(
                f"The fit has not seen the batch {quoted(level)}, and its effect cannot be learnt "
                f"from {counted(size, 'sample')}. Give at least {_MIN_NEW_ROWS}, or one of the "
                f"fitted batches: {listed(levels)}."
            )
    return known.values


def batch_labels(batch: Any, dataset: Dataset) -> Array | None:
    """Without `batch`, each of several stacked files is one."""
    if batch is None:
        return dataset.sample_annotations.get(RUN)
    from cavity.files.covariates import sample_labels

    return sample_labels(batch, dataset)


def _with_batches(known: Known, labels: Array) -> Known:
    """With a column for each of its batches, and for each further one among `labels`."""
    found, codes = np.unique(labels, return_inverse=True)
    places = {
        level: at for at, level in enumerate(dict.fromkeys([*known.batches, *found.tolist()]))
    }
    checks.fits_in_memory(
        f"A design with {len(places):,} batches", 40 * len(places) * len(codes), "Merge some."
    )
    members = np.array([places[level] for level in found.tolist()])[codes, None] == range(
        len(places)
    )
    return Known(np.hstack([known.values, members]), known.covariates, tuple(places))


@savable
@dataclass(frozen=True, eq=False)
class Strata:
    """The combinations of categories that the fitted rows have."""

    columns: Array
    """The positions of the categories among the known effects."""
    patterns: Array
    centre: Array
    """The mean of those columns."""

    @staticmethod
    def of(known: Array, batches: int) -> "Strata | None":
        """The last few columns are `batches`."""
        counts = [len(np.unique(column)) for column in known.T[: known.shape[1] - batches]]
        most = min(_MAX_VALUES, max(len(known) // _MIN_ROWS, 2))
        columns = np.flatnonzero([1 < count <= most for count in counts] + [True] * batches)
        if not len(columns):
            return None
        return Strata(columns, _distinct(known[:, columns])[0], known[:, columns].mean(axis=0))

    def widened(self, columns: Array) -> "Strata":
        """With more columns, which are 0 in every fitted row."""
        more = 0, len(columns)
        patterns, centre = np.pad(self.patterns, ((0, 0), more)), np.pad(self.centre, more)
        return Strata(np.r_[self.columns, columns], patterns, centre)

    def numbers(self, known: Array) -> tuple[Array, Array]:
        """Each row's stratum, and the patterns of the new ones, whose numbers follow the fitted."""
        patterns, numbers = _distinct(np.vstack([self.patterns, known[:, self.columns]]))
        return numbers[len(self.patterns) :], patterns[len(self.patterns) :]


def _distinct(rows: Array) -> tuple[Array, Array]:
    """The distinct rows in order of appearance, and the number of each row among them."""
    whole = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}")[:, 0]
    _, firsts, codes = np.unique(whole, return_index=True, return_inverse=True)
    return rows[np.sort(firsts)], np.argsort(np.argsort(firsts))[codes]
