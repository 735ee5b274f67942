"""The result of `denoise`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, get_args

import numpy as np

from cavity.denoising.calibration import Calibration
from cavity.denoising.diagnostics import Diagnostics
from cavity.denoising.draws import draw_scores
from cavity.denoising.frames import Part, to_frame
from cavity.denoising.groups import Grouping, Groups
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.locality import Locality
from cavity.denoising.outliers import OutlierRule, RowNoise
from cavity.denoising.programmes import Programmes, Rotation, sparse_rotation
from cavity.denoising.samples import JointEvidence, Projection, gathered
from cavity.denoising.selection import selection_p_values
from cavity.denoising.side.joint import Channel, JointPrior
from cavity.denoising.side.known import batch_labels, known_for_new_rows
from cavity.denoising.side.neighbours import Neighbourhood, neighbourhood
from cavity.denoising.side.scoring import scored
from cavity.denoising.table import reciprocal
from cavity.files.dataset import Dataset
from cavity.files.messages import counted
from cavity.files.saving import savable, save
from cavity.numerics import checks
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array, Seed
from cavity.operators.protocol import EVERY
from cavity.priors.learning.blocks import BlockRows

if TYPE_CHECKING:
    from cavity.denoising.learnt_model import LearntModel
    from cavity.models.rectangular import SpikedRectangular
    from cavity.models.wigner import SpikedWigner


@savable
@dataclass(frozen=True, repr=False, eq=False)
class Fit(Projection):
    """The data as `mean + scale * (scores @ loadings.T)` plus noise, with k = `rank` components.

    Components come strongest first, but for those in `local`, which follow the others, and those
    not `detected`, which come last. Each has the sign that makes its largest loading positive.
    """

    loadings: Array
    """p × k, with orthonormal columns."""
    error: Array
    """The predicted squared sine from each column of `scores` to the true subspace."""
    pca_scores: Array
    """n × k scores of PCA on the standardised columns."""
    pca_error: Array
    """The predicted squared sine from each column of `pca_scores` to the true subspace."""
    detected: Array
    """False for a component that `rank=` forced, but that cannot be told from noise."""
    local: tuple[Locality, ...]
    mean: Array
    scale: Array
    symmetric: bool
    diagnostics: Diagnostics
    notes: tuple[str, ...]
    sample_names: Array | None
    families: Array | None
    feature_names: Array | None
    alleles: Array | None
    calibration: Calibration
    chromosomes: Array | None = None
    positions: Array | None = None
    joint: JointPrior | None = None
    """The prior that links neighbours or assays, where there are any."""
    assays: Mapping[str, "Fit"] = field(default_factory=dict)
    """If there are several, the fit of each on its own rows, with scores from its own entries."""

    SHAPES: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("scores", "scores_sd", "field_scores", "field_sd", "pca_scores"), "n k"),
        **dict.fromkeys(("noise", "observed", "sample_names", "families"), "n"),
        **dict.fromkeys(("mean", "scale", "feature_names", "chromosomes", "positions"), "p"),
        **dict.fromkeys(("error", "pca_error", "detected"), "k"),
        "loadings": "p k",
        "alleles": "p 2",
        "calibration.row_hashes": "n",
        "calibration.centres": "p",
        "calibration.offsets": "p known",
        "calibration.shift": "known k",
        "calibration.onto": "m k",
    }

    @staticmethod
    def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
        """Format 1 kept nothing of each sample's noise, so every sample gets the typical one's."""
        calibration, (n, k) = saved.pop("model"), saved["scores"].shape
        rule = OutlierRule.of_scores(saved["scores"], saved["scores_sd"])
        variances = calibration.projector.field_variances(calibration.onto)
        return saved | {
            "calibration": replace(
                calibration,
                outlier_rule=rule,
                undetected_sd=saved["scores_sd"][0, ~saved["detected"]],
            ),
            "field_sd": np.sqrt(variances) * np.ones((n, k)),
            "noise": np.full(n, np.nan),
            "observed": np.full(n, -1),
            "outliers": rule.find(
                saved["scores"], saved["scores_sd"], RowNoise(np.ones(n), np.ones(n)), np.ones(n)
            ),
        }

    @property
    def rank(self) -> int:
        return int(self.scores.shape[1])

    @property
    def explained_variance(self) -> Array:
        """The variance of each column of `scores`."""
        return np.asarray((self.scores**2).sum(axis=0) / (len(self.scores) - 1))

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of the variance of the standardised data."""
        return np.asarray(self.explained_variance / np.count_nonzero(self.scale))

    @property
    def model(self) -> "SpikedRectangular | SpikedWigner":
        """The learnt priors and strengths as a model, for `limits`, `state_evolution` and `sample`.

        It has the `detected` components, and white noise of the same effect on a typical sample. In
        a `SpikedRectangular`, u is on the scale of `scores`.
        """
        if self._learnt.has_both_signs:
            raise ValueError(
                "The components have eigenvalues of both signs, but those of a SpikedWigner model "
                "have one. Fit with a rank that keeps only the leading ones of one sign."
            )
        return self._learnt.model

    @cached_property
    def _learnt(self) -> "LearntModel":
        from cavity.denoising.learnt_model import LearntModel

        populations = self.calibration.forecaster
        onto = self.calibration.onto[: len(populations.core), self.detected]
        n = len(self.scores) - len(self.diagnostics.empty_rows)
        return LearntModel.of(populations, onto, (n, int(np.count_nonzero(self.scale))))

    def reconstruct(self, rows: Any = None, columns: Any = None) -> Array:
        """The denoised matrix in the input's units, missing entries included.

        `rows` and `columns` choose a block by position, mask, slice or name. The effects of
        covariates are left out, and counts come back as log(1 + count) at the median depth.
        Where the data are whole numbers, as genotypes are, it stays within their range.
        """
        at_rows = _positions("row", rows, len(self.scores), self.sample_names)
        at_columns = _positions("column", columns, len(self.loadings), self.feature_names)
        shape = len(at_rows), len(at_columns)
        checks.fits_in_memory(
            f"A reconstruction of {shape[0]:,} × {shape[1]:,} entries",
            8 * shape[0] * shape[1],
            "Ask for a part with rows= or columns=.",
        )
        block = np.dot(self.scores[at_rows], self.loadings[at_columns].T * self.scale[at_columns])
        block += self.mean[at_columns]
        return self._within_bounds(block, at_columns)

    def _within_bounds(self, block: Array, columns: Array) -> Array:
        if self.calibration.bounds is not None:
            np.clip(block, *self.calibration.bounds, out=block)
        return block

    def project(
        self, new_rows: Any, covariates: Any = None, *, batch: Any = None, neighbours: Any = None
    ) -> Projection:
        """Place new samples among the fitted ones, with their uncertainty.

        Features are matched by name where both sides have names, and absent ones are missing. A row
        of the fitted matrix is recognised, and gets what the fit has for it. New samples need not
        be like the fitted ones: how far the fitted groups draw them is learnt from all of them
        together. `field_scores` depend on each sample alone.

        `batch` may name batches that the fit has not seen. `neighbours` are those of the new rows
        among each other. A fit of several assays takes a dict with any of them.
        """
        with serial_blas():
            dataset = self._read(new_rows)
            labels = batch_labels(batch, dataset)
            rows = self._by_themselves(
                dataset, dataset, np.arange(dataset.shape[0]), covariates, labels
            )
            graph = self._graph(neighbours, dataset, labels)
            if graph is None or self.joint is None or self.joint.guidance is None:
                return rows
            return scored(self.joint, [rows], np.ones(self.rank), np.eye(self.rank), graph)

    def _graph(
        self, neighbours: Any, samples: Dataset, labels: Array | None
    ) -> Neighbourhood | None:
        if neighbours is None:
            return None
        if self.joint is None or not self.joint.had_neighbours:
            raise ValueError(
                "The fit used no neighbours, so new rows cannot have any: leave them out."
            )
        return neighbourhood(neighbours, samples, labels)

    def _read(self, new_rows: Any) -> Dataset:
        from cavity.files.new_rows import rows_for

        calibration = self.calibration
        return rows_for(self, new_rows, calibration.depth is not None or None, calibration.bounds)

    def _by_themselves(
        self,
        dataset: Dataset,
        everyone: Dataset,
        places: Array,
        covariates: Any,
        labels: Array | None,
    ) -> Projection:
        """The rows of `dataset` are the samples at `places` of those that the covariates are of."""
        calibration, matrix, summary = self.calibration, dataset.matrix, dataset.matrix.summary()
        twins = calibration.fitted_rows(matrix)
        old, new = np.flatnonzero(twins >= 0), np.flatnonzero(twins < 0)
        fitted = old, self, twins[old]
        if not len(new):
            return gathered(len(twins), fitted)
        names = calibration.covariates, calibration.batch_names
        known = known_for_new_rows(everyone, covariates, labels, places[new], names)
        totals = np.ones(len(twins))
        if calibration.depth is not None:
            totals = calibration.depth.totals(dataset, summary)
        if len(old):
            summary = (matrix := matrix.rows(new)).summary()
        found = calibration.project(matrix, summary, totals[new], known, self.scale)[0]
        return gathered(len(twins), fitted, (new, found, EVERY))

    def transform(
        self, new_rows: Any, covariates: Any = None, *, batch: Any = None, neighbours: Any = None
    ) -> Array:
        """The scores of new samples, on the scale of `scores`: see `project`."""
        return self.project(new_rows, covariates, batch=batch, neighbours=neighbours).scores

    def groups(self, samples: Projection | None = None) -> Groups:
        """The groups that a dip in the prior's density separates, with no resolution to choose.

        A smooth cloud or trajectory is one group.

        Parameters
        ----------
        samples
            What `project` returned, to place those samples in the same groups.

        Examples
        --------
        >>> import numpy as np
        >>> import cavity
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(3, 50))[np.arange(300) % 3] + rng.normal(size=(300, 50))
        >>> np.bincount(cavity.denoise(x).groups().labels)
        array([100, 100, 100])
        """
        with serial_blas():
            return self._grouping.assign(self._evidence(samples))

    def draw_scores(self, draws: int = 20, seed: Seed = 0) -> Array:
        """Draws × n × k plausible values of the true scores, with mean `scores` and sd `scores_sd`.

        Repeat a later analysis on each draw, and the spread of its results is what the noise adds.
        Samples are drawn independently, which leaves out errors that they share through loadings.

        Examples
        --------
        >>> import numpy as np
        >>> import cavity
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(3, 50))[np.arange(300) % 3] + rng.normal(size=(300, 50))
        >>> cavity.denoise(x).draw_scores(5).shape
        (5, 300, 2)
        """
        draws = checks.whole_number("draws", draws, 1)
        checks.fits_in_memory(f"{draws:,} draws", 32 * draws * self.scores.size, "Ask for fewer.")
        with serial_blas():
            return draw_scores(self, int(self.detected.sum()), draws, checks.generator(seed))

    def programmes(self, samples: Projection | None = None) -> Programmes:
        """The components, turned so that each has few features, with false sign rates.

        Genotypes also get a test of each marker for selection.

        Parameters
        ----------
        samples
            What `project` returned, to get the scores of those samples.

        Examples
        --------
        >>> import numpy as np
        >>> import cavity
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(300, 200))
        >>> x[:, :40] += 0.6 * np.repeat(rng.normal(size=(300, 2)), 20, axis=1)
        >>> (cavity.denoise(x).programmes().false_sign_rate < 0.01).sum(axis=0)
        array([20, 20])
        """
        with serial_blas():
            onto, loadings, rates = self._sparse_rotation
            scores = self._of_this_fit(samples).scores @ onto
            return Programmes(scores, loadings.copy(), rates.copy(), copy(self._selection))

    @cached_property
    def _sparse_rotation(self) -> Rotation:
        detected = int(self.detected.sum())
        return sparse_rotation(self.scores, self.loadings, detected, self._loading_fields())

    def _loading_fields(self) -> list[LoadingFields]:
        if (fields := self.calibration.loading_fields) is None:
            return []
        if self.calibration.depth is not None:
            # The slope of the mean of log(1 + count) in the logarithm of the rate.
            slopes = -np.expm1(-self.calibration.centres) * reciprocal(self.scale)
            fields = replace(fields, dilution=slopes)
        return [fields]

    @cached_property
    def _selection(self) -> Array | None:
        are_genotypes = self.alleles is not None or self.calibration.bounds == (0, 2)
        if not are_genotypes or self.assays or (fields := self.calibration.loading_fields) is None:
            return None
        # What a few samples or one stretch of markers carry is not drift.
        broad = np.eye(len(fields.noise))[:, : len(fields.noise) - len(self.local)]
        explained = fields.values**2 @ self.explained_variance[self.detected]
        return selection_p_values(fields.times(broad), self.mean / 2, explained)

    @cached_property
    def _grouping(self) -> Grouping:
        return Grouping.learn(self._evidence(None))

    def _evidence(self, samples: Projection | None) -> JointEvidence:
        samples = self._of_this_fit(samples)
        if samples.evidence is not None:
            return samples.evidence
        fields, precisions = self._channel.observed(samples)
        rows = BlockRows.of(fields, precisions[:, None], np.zeros(fields.shape[1], int))
        return JointEvidence(rows, fields[:, :0])

    @cached_property
    def _channel(self) -> Channel:
        projector, onto = self.calibration.projector, self.calibration.onto[:, self.detected]
        if self.joint is not None:
            return self.joint.channels[0]
        if projector.priors:
            return Channel.of(onto.T @ projector.field_noise @ onto)
        deviations = np.quantile(self.field_sd[:, self.detected], 0.25, axis=0, method="lower")
        return Channel.of(np.diag(deviations**2))

    def _of_this_fit(self, samples: Projection | None) -> Projection:
        if samples is None:
            return self
        if not isinstance(samples, Projection) or samples.scores.shape[1] != self.rank:
            raise ValueError("Give new samples as this fit's project(new_rows) returns them.")
        return samples

    def forecast(self, samples: int | None = None, features: int | None = None) -> Array:
        """The predicted `error` of a study with that many samples and features like these.

        It is `state_evolution` of `model` at that size, set to agree with `error` at this one.
        Components that this study is too small to detect cannot be forecast: they stay at 1.
        """
        sizes = len(self.scores), len(self.loadings)
        more = [
            1.0 if asked is None else checks.whole_number(name, asked, 2) / size
            for name, asked, size in zip(
                ("samples", "features"), (samples, features), sizes, strict=True
            )
        ]
        if self.symmetric:
            if samples is not None and features is not None and samples != features:
                raise ValueError("A symmetric matrix has as many features as samples: give one.")
            more = [more[0] if features is None else more[1]] * 2
        error = self.error.copy()
        if self.detected.any() and more != [1, 1]:
            error[self.detected] = self._learnt.forecast(error[self.detected], *more)
        return error

    def to_frame(self, part: Part = "scores") -> Any:
        """A pandas DataFrame of one of the arrays of scores or deviations, or "loadings"."""
        if part not in get_args(Part):
            raise ValueError(f"part is {part!r}, but must be one of {', '.join(get_args(Part))}.")
        names = self.feature_names if part == "loadings" else self.sample_names
        return to_frame(getattr(self, part), names)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to a file that `cavity.load` reads."""
        save(self, path)

    def __repr__(self) -> str:
        facts = f"{len(self.scores):,} samples, {len(self.loadings):,} features, rank {self.rank}"
        if self.rank:
            ours, theirs = self.error.mean(), self.pca_error.mean()
            facts += f", mean error {ours:.3g} against PCA's {theirs:.3g}"
        if self.notes:
            facts += f", {counted(len(self.notes), 'note')}"
        return f"Fit({facts})"

    def __str__(self) -> str:
        return "\n  ".join([repr(self), *self.notes])


def _positions(noun: str, chosen: Any, size: int, names: Array | None) -> Array:
    if chosen is None or isinstance(chosen, slice):
        return np.arange(size)[chosen or slice(None)]
    keys = np.atleast_1d(np.asarray(chosen))
    if not keys.size:
        return np.zeros(0, int)
    if keys.dtype.kind in "TUO":
        listed = [] if names is None else names.tolist()
        places = {name: place for place, name in reversed(list(enumerate(listed)))}
        for key in keys.tolist():
            if key not in places:
                raise ValueError(f"No {noun} is named {key!r}. Give its name or its position.")
        return np.array([places[key] for key in keys.tolist()])
    try:
        return np.asarray(np.arange(size)[keys].ravel())
    except IndexError as error:
        raise ValueError(f"The fit has {size:,} {noun}s, and {noun}s= is wrong: {error}.") from None
