"""`regress`: from what the user holds to a `Regression`."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.files.dataset import Dataset
from cavity.files.selection import select
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array, Seed
from cavity.operators.protocol import Operator
from cavity.regression import intervals
from cavity.regression.candidates import RegressionTask
from cavity.regression.columns import Columns, as_features, covariate_values, prepare
from cavity.regression.copies import find_copies
from cavity.regression.fit import Regression
from cavity.regression.inclusion import Inclusion, inclusion_of
from cavity.regression.methods import fit_candidates, fit_free_columns
from cavity.regression.response import Response, as_response
from cavity.regression.ridge import predictable
from cavity.regression.stacking import StackedFit, losses, stack

_ROUNDING = 1e-14
_SMALL_SIDE = 700
_SMALL_COST = 2e9
_FAR_WORSE = 1.5


@dataclass(frozen=True)
class _Standardised:
    """y = free @ known + unit * target. For numbers, the target has variance 1."""

    target: Array
    known: Array
    unit: float


def regress(
    x: Any,
    y: Any,
    family: str = "gaussian",
    *,
    covariates: Any = None,
    unshrunk: Any = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Regression:
    """Predict y from the columns of x, learning the prior of the coefficients and the noise.

    Parameters
    ----------
    x
        Samples in rows: an array, sparse matrix, DataFrame, AnnData, path or SciPy
        `LinearOperator`. NaN is missing. The units of the columns do not matter.
    y
        One number or label for each sample. A Series with the samples' names is matched by them.
    family
        "gaussian", "binomial", "multinomial" or "poisson".
    covariates
        More columns, numbers or categories, whose coefficients are not shrunk.
    unshrunk
        Positions or names of columns of x whose coefficients are not shrunk.
    seed
        For the Gibbs sampler, and the random probes of a large design.
    progress
        Called with the name of a stage, the steps done and the most that it may take.

    Returns
    -------
    Regression
        The coefficients, their inclusion probabilities and the expected error on new samples.

    Examples
    --------
    >>> import numpy as np
    >>> import cavity
    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal((300, 20))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.standard_normal(300)
    >>> fit = cavity.regress(x, y)
    >>> np.flatnonzero(fit.inclusion > 0.9).tolist()
    [0, 1]
    """
    source, rng = as_features(x), checks.generator(seed)
    dataset, (n, p) = source if isinstance(source, Dataset) else None, source.shape
    if n < 2 or p < 1:
        raise ValueError(f"x has {n} sample(s) and {p} feature(s), but needs at least 2 and 1.")
    response = as_response(y, family, n, dataset)
    values, covariate_names = covariate_values(covariates, dataset, n)
    # The threads of BLAS gain nothing on small factors, and on a busy machine they wait for ages.
    is_reduced = n >= 10 * p and response.family == "gaussian"
    is_small = min(n, p) <= _SMALL_SIDE and (is_reduced or n * p * min(n, p) <= _SMALL_COST)
    with serial_blas() if is_small else nullcontext():
        fit = _fit(source, response, values, unshrunk, rng, progress)
    return replace(
        fit,
        notes=(*(dataset.notes if dataset else ()), *fit.notes),
        feature_names=dataset.feature_names if dataset else None,
        alleles=dataset.alleles if dataset else None,
        covariate_names=tuple(covariate_names),
    )


def _fit(
    source: Dataset | Operator,
    response: Response,
    values: Array,
    unshrunk: Any,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Regression:
    columns = prepare(source, values, unshrunk, response.family != "gaussian", rng)
    if isinstance(source, Dataset) and (copies := find_copies(columns.design, response)):
        rows = copies.originals
        once = replace(response, values=response.values[rows])
        fit = _fit(select(source, samples=rows), once, values[rows], unshrunk, rng, progress)
        note = f"Exact copies of other samples count once: {len(values) - len(rows):,} of them."
        return replace(fit, held_out=fit.held_out[copies.places], notes=(*fit.notes, note))
    design, used = columns.design, predictable(columns.design.free)
    standard = _in_standard_units(response, design.free)
    target = standard.target
    task = RegressionTask(design, target, response.channel, response.offset, rng, progress)
    found = fit_candidates(task) if len(columns.kept) and np.ptp(target) else fit_free_columns(task)
    stacked = stack(found, response, target, used)
    predictions = found.sparse.held_out.mean, stacked.held_out
    own, best = (np.mean((target - z)[used] ** 2) for z in predictions)
    is_outdone = task.is_gaussian and bool(own > _FAR_WORSE * best + 1e-9)
    inclusion = inclusion_of(found, design.operator, stacked.coef, is_outdone, rng)
    unsettled = found.sparse.status is not Status.CONVERGED and stacked.sparse_share > 0.5
    status = Status.UNSETTLED if unsettled else Status.CONVERGED
    return _assemble(columns, response, standard, stacked, inclusion, found.method, status)


def _in_standard_units(response: Response, free: Array) -> _Standardised:
    y = response.values
    if response.family != "gaussian":
        return _Standardised(y, np.zeros((free.shape[1], y.shape[1])), 1.0)
    size = float(np.abs(y).max()) or 1.0
    rest = y / size - y[0] / size
    known = free.T @ rest
    rest -= np.dot(free, known)
    known[0] += y[0] / size * math.sqrt(len(y))
    deviation = math.sqrt(np.vdot(rest, rest) / len(y))
    if deviation < _ROUNDING:
        return _Standardised(np.zeros_like(y), size * known, 0.0)
    return _Standardised(rest / deviation, size * known, size * deviation)


def _assemble(
    columns: Columns,
    response: Response,
    standard: _Standardised,
    stacked: StackedFit,
    inclusion: Inclusion,
    method: str,
    status: Status,
) -> Regression:
    family, y, target, unit = response.family, response.values, standard.target, standard.unit
    used = predictable(columns.design.free)
    coef, covariate_coef, intercept = columns.in_user_units(
        unit * stacked.coef, standard.known + unit * stacked.free
    )
    variances = columns.for_all_features(stacked.variance)
    coef_sd = unit * np.sqrt(variances) * columns.factors[:, None]
    probabilities = columns.for_all_features(inclusion.probabilities)
    coef_sd[columns.unshrunk], probabilities[columns.unshrunk] = np.nan, 1
    held_out, errors, noise = stacked.held_out, None, None
    error = float(losses(family, target, held_out)[used].mean()) * unit * unit
    if family == "gaussian":
        residuals, noise = target - held_out, stacked.noise * unit * unit
        errors = intervals.gaussian_errors(
            columns.design.standard, residuals[:, 0], used, stacked.noise, stacked.variance[:, 0]
        )
        leverage = columns.for_all_features(errors.leverage[:, None])[:, 0] * columns.factors
        errors = replace(errors, deviation=unit * errors.deviation, leverage=leverage)
        held_out = y - unit * residuals
        null_error = float(np.var(y - y[0], ddof=1)) * (1 + 1 / len(y))
        if not np.ptp(y):
            intercept = y[0]
    else:
        null_error = float(losses(family, y, response.offset + np.zeros_like(y)).mean())
    if family == "poisson":
        errors = intervals.count_errors(y[used, 0], np.exp(np.minimum(held_out[used, 0], 100)))
        error, null_error = 2 * error, 2 * null_error
    held_out = np.where(used[:, None], held_out, np.nan)

    def plain(values: Array) -> Any:
        return values if y.shape[1] > 1 else values[..., 0]

    return Regression(
        coef=plain(coef),
        intercept=intercept if y.shape[1] > 1 else float(intercept[0]),
        coef_sd=plain(coef_sd),
        inclusion=plain(probabilities),
        covariate_coef=plain(covariate_coef),
        family=family,
        classes=response.classes,
        noise=noise,
        test_error=error,
        null_error=null_error,
        held_out=plain(held_out),
        sparse_share=stacked.sparse_share,
        density=inclusion.density,
        method=method,
        status=str(status),
        notes=(*columns.notes, *inclusion.notes),
        mean=columns.mean,
        errors=errors,
    )
