"""`regress`: from what the user holds to a `Regression`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.files.categories import with_indicators
from cavity.files.dataset import Dataset
from cavity.numerics import checks
from cavity.numerics.spans import spans
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array, Seed
from cavity.operators.protocol import Operator
from cavity.regression.assembly import assemble, described, in_standard_units
from cavity.regression.columns import as_features, covariate_values, prepare
from cavity.regression.copies import Copies, find_copies
from cavity.regression.families import fit_classes_or_counts, fit_free_columns
from cavity.regression.fit import Regression
from cavity.regression.numbers import fit_numbers
from cavity.regression.response import Response, as_response
from cavity.regression.sampler import Sampler
from cavity.regression.target import target_columns

_SMALL_COST = 2e9
_TRAITS_AT_ONCE = 16


def regress(
    x: Any,
    y: Any,
    family: str = "gaussian",
    *,
    covariates: Any = None,
    unshrunk: Any = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Any:
    """Predict y from the columns of x, learning the prior of the coefficients and the noise.

    Parameters
    ----------
    x
        Samples in rows: an array, sparse matrix, DataFrame, AnnData, path or SciPy
        `LinearOperator`. NaN is missing. The units of the columns do not matter. A table's
        columns of text are categories, and each level becomes a feature.
    y
        One number or label for each sample. A Series with the samples' names is matched by them.
        Several columns are several traits, which share the passes over x.
    family
        "gaussian", "binomial", "multinomial" or "poisson".
    covariates
        More columns, numbers or categories, whose coefficients are not shrunk.
    unshrunk
        Positions or names of columns of x whose coefficients are not shrunk.
    seed
        For the sampler. One seed gives one result.
    progress
        Called with the name of a stage, the steps done and the most that it may take.

    Returns
    -------
    Regression
        The coefficients, their inclusion probabilities, credible sets and the expected error on
        new samples. For several traits, a tuple with one for each.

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
    dataset, n = source if isinstance(source, Dataset) else None, source.shape[0]
    targets = target_columns(y, n, dataset)
    values, covariate_names = covariate_values(covariates, dataset, n)
    if dataset is not None:
        source = dataset = with_indicators(dataset, targets[0], covariates)
    if n < 2 or (p := source.shape[1]) < 1:
        raise ValueError(
            f"x has {n} sample(s) and {source.shape[1]} feature(s), but needs at least 2 and 1."
        )
    responses = [as_response(column, family) for column in targets]
    # The threads of BLAS gain nothing on small factors, and on a busy machine they wait for ages.
    with serial_blas() if n * p * min(n, p) <= _SMALL_COST else nullcontext():
        found = _fit(source, responses, values, unshrunk, rng, progress)
    fits = tuple(replace(described(fit, dataset), covariate_names=covariate_names) for fit in found)
    return fits if len(fits) > 1 else fits[0]


def _fit(
    source: Dataset | Operator,
    responses: list[Response],
    values: Array,
    unshrunk: Any,
    rng: np.random.Generator,
    progress: Progress | None,
    may_merge: bool = True,
) -> list[Regression]:
    are_numbers = responses[0].family == "gaussian"
    columns = prepare(source, values, unshrunk, not are_numbers)
    design, y = columns.design, np.hstack([response.values for response in responses])
    if (
        may_merge
        and isinstance(source, Dataset)
        and (copies := find_copies(design, y, are_numbers))
    ):
        once = [replace(each, values=copies.means(each.values)) for each in responses]
        fits = _fit(
            copies.merged(source), once, copies.means(values), unshrunk, rng, progress, False
        )
        pairs = zip(fits, responses, strict=True)
        return [_for_all_copies(fit, each, source, values, copies) for fit, each in pairs]
    standards = [in_standard_units(response, design.free) for response in responses]
    nulls = [
        fit_free_columns(design, response, standard.target)
        for response, standard in zip(responses, standards, strict=True)
    ]
    varying = [at for at, each in enumerate(standards) if len(columns.kept) and np.ptp(each.target)]
    sampler, found = Sampler(design, rng, progress, not are_numbers), dict(enumerate(nulls))
    if are_numbers:
        for part in spans(len(varying), _TRAITS_AT_ONCE):
            targets = np.array([standards[at].target[:, 0] for at in varying[part]])
            given = y[:, varying[part]].T
            found.update(zip(varying[part], fit_numbers(sampler, targets, given), strict=True))
    else:
        found.update((at, fit_classes_or_counts(sampler, responses[at])) for at in varying)
    parts = zip(responses, standards, found.values(), nulls, strict=True)
    return [assemble(columns, *each) for each in parts]


def _for_all_copies(
    fit: Regression, response: Response, source: Dataset, values: Array, copies: Copies
) -> Regression:
    """The fit to each group's mean, with the errors of a single sample."""
    repeats = len(values) - len(copies.originals)
    note = f"Copies and technical replicates count once: {repeats:,} such copies were merged."
    fit = replace(fit, held_out=fit.held_out[copies.places], notes=(*fit.notes, note))
    if fit.noise is None or fit.errors is None:
        return fit
    centred = source.matrix.standardized(fit.mean, np.ones(len(fit.mean)))
    z = centred.matmat(fit.coef[:, None])[:, 0] + values @ fit.covariate_coef
    both = np.column_stack([z, response.values])
    z, y = (both - copies.means(both)[copies.places]).T
    extra = float(np.mean((y - z) ** 2))
    return replace(
        fit,
        held_out=fit.held_out + z,
        noise=fit.noise + extra,
        test_error=fit.test_error + extra,
        null_error=fit.null_error + float(np.mean(y**2)),
        errors=fit.errors.with_more_noise(extra),
    )
