"""What a fit has learnt, as an ordinary model, and the error of a study of another size."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cavity.denoisers.calibrated import Bayes
from cavity.denoising.populations import Population, Populations
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Array
from cavity.priors.learning.noisy import joined
from cavity.priors.mixture import Mixture
from cavity.priors.named import Gaussian
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.spiked.evolution import predict_spiked

# Features differ in weight. Classes of this many sizes keep most of what that does to a prior.
_WEIGHT_CLASSES = 3
_STANDARD_ERRORS = 5
_BAYES = Bayes(particles=3000)
# For the rows and the columns. A forecast is a ratio of two errors on the same particles, and these
# leave it within 3% of what ten times as many give.
_SIDES = Bayes(particles=2000), Bayes(particles=1000)
# A component at the threshold may fall under it in the model, where its odds would be infinite.
_MAX_ERROR = 0.98


@dataclass(frozen=True)
class LearntModel:
    """The spiked model, with white noise, in which a typical row is seen as well as in the fit."""

    model: SpikedRectangular | SpikedWigner
    onto: Array
    """From the model's u or θ to the scores."""
    has_both_signs: bool = False
    """Whether the model has the absolute values of eigenvalues that differ in sign."""

    @staticmethod
    def of(populations: Populations, onto: Array, shape: tuple[int, int]) -> "LearntModel":
        """The rows' coordinates m, times `onto`, are the scores."""
        (n, p), rows, columns = shape, populations.rows, populations.columns
        if not onto.size:
            none = Gaussian()
            model = (
                SpikedRectangular(none, none, 0.0, p / n) if columns else SpikedWigner(none, 0.0)
            )
            return LearntModel(model, np.zeros((1, 0)))
        if columns is None:
            values, vectors = np.linalg.eigh(populations.core)
            root = (vectors * np.sqrt(np.abs(values))) @ vectors.T * n**0.25
            model = SpikedWigner(_prior(rows, root, n))
            return LearntModel(model, np.linalg.pinv(root) @ onto, values[0] < 0 < values[-1])
        noise = onto.T @ joined(rows.priors).noise @ onto
        precisions = np.diag(np.linalg.inv(noise)) * rows.precisions.mean()
        to_loadings = populations.core.T @ np.linalg.pinv(onto).T
        scales = _scales(columns)
        seen = _prior(columns, np.eye(len(onto)), p, scales)
        known = _BAYES.averages(seen, np.linalg.inv(joined(columns.priors).noise))[0]
        # A row's precision is alpha · snr · E v̂v̂ᵀ, which sets the scale of v.
        overlaps = np.diag(to_loadings.T @ known @ to_loadings)
        to_loadings *= np.sqrt(precisions * n / p / overlaps.clip(1e-300))
        # The scores are centred, whatever their coordinates were.
        priors = _prior(rows, onto, 0), _prior(columns, to_loadings, p, scales)
        return LearntModel(SpikedRectangular(*priors, 1.0, p / n), np.eye(onto.shape[1]))

    def forecast(self, errors: Array, more_samples: float, more_features: float) -> Array:
        """The `errors`, with their odds changed as state evolution changes the model's."""
        model = replace(self.model, snr=self.model.snr * more_samples)
        if isinstance(model, SpikedRectangular):
            model = replace(model, alpha=model.alpha * more_features / more_samples)
        now, then = self._present_errors.clip(1e-12, _MAX_ERROR), self._errors(model)
        wrong, right = errors * then / now, (1 - errors) * (1 - then) / (1 - now)
        return np.asarray(wrong / (wrong + right).clip(1e-300))

    @cached_property
    def _present_errors(self) -> Array:
        return self._errors(self.model)

    def _errors(self, model: SpikedRectangular | SpikedWigner) -> Array:
        if isinstance(model, SpikedRectangular):
            prior = model.prior_u
            overlap = predict_spiked(model, AmpOptions(denoiser=_SIDES)).overlap[0]
        else:
            prior, overlap = model.prior, predict_spiked(model, AmpOptions(denoiser=_BAYES)).overlap
        known, power = (
            np.diag(self.onto.T @ np.atleast_2d(each) @ self.onto)
            for each in (overlap, prior.power)
        )
        return np.asarray((1 - known / power).clip(1e-12, 1))


def _scales(columns: Population) -> Array:
    weights = np.ones(1)
    if np.ptp(columns.precisions):
        classes = np.array_split(columns.precisions, _WEIGHT_CLASSES)
        weights = np.array([each.mean() for each in classes])
    return np.asarray(np.sqrt(weights * columns.precisions.mean() / weights.mean()))


def _prior(
    population: Population, mapping: Array, draws: int, scales: Array | None = None
) -> Mixture:
    """The law of `scale * m @ mapping`, for a scale drawn from `scales`.

    A mean that `draws` rows cannot tell from 0 is 0, since any other would give AMP a free start.
    """
    first = joined(population.priors)
    means, variances = first.means @ mapping, mapping.T @ first.covariances @ mapping
    mean = first.weights @ means
    power = first.weights @ (means**2 + np.einsum("caa->ca", variances))
    means -= mean * (draws * mean**2 <= _STANDARD_ERRORS**2 * power)
    scales = np.ones(1) if scales is None else scales
    weights = np.tile(first.weights, len(scales)) / len(scales)
    means = np.concatenate([scale * means for scale in scales])
    variances = np.concatenate([scale**2 * variances for scale in scales])
    if mapping.shape[1] == 1:
        return Mixture(weights, means[:, 0], variances[:, 0, 0].clip(0))
    return Mixture(weights, means, variances)
