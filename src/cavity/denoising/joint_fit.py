"""The result of `denoise` on several assays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from cavity.denoising.fit import Fit
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.samples import Projection, unseen
from cavity.denoising.side.known import batch_labels
from cavity.denoising.side.pairing import Samples, as_assays, for_assay, measured_assays
from cavity.denoising.side.scoring import scored
from cavity.files.dataset import Dataset
from cavity.files.messages import listed
from cavity.files.objects import are_paths
from cavity.files.options import DEFAULTS
from cavity.files.saving import savable
from cavity.numerics.optional import is_instance
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array


@savable
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class JointFit(Fit):
    """The features are those of all `assays` in turn, named `assay:feature`.

    `diagnostics` and `calibration` are the first assay's. `pca_scores` are those of the assays' own
    principal components side by side.
    """

    weights: Array
    rotation: Array
    """The scores are those of the assays side by side, times `weights`, times `rotation`."""

    SHAPES: ClassVar[dict[str, str]] = {
        **{name: axes for name, axes in Fit.SHAPES.items() if "." not in name},
        "weights": "m",
        "rotation": "m k",
    }

    @property
    def explained_variance_ratio(self) -> Array:
        unweighted = (self.rotation**2).T @ self.weights**-2.0
        return np.asarray(super().explained_variance_ratio * unweighted)

    @property
    def model(self) -> NoReturn:
        raise self._for_one_assay("model")

    def forecast(self, samples: int | None = None, features: int | None = None) -> NoReturn:
        raise self._for_one_assay("forecast")

    def _for_one_assay(self, what: str) -> ValueError:
        first = next(iter(self.assays))
        return ValueError(f"Each assay has its own {what}: use fit.assays[{first!r}].{what}.")

    def _loading_fields(self) -> list[LoadingFields]:
        parts = np.split(self.rotation, np.cumsum([fit.rank for fit in self.assays.values()]))
        return [
            fields.times(part[fit.detected][:, self.detected])
            for fit, part in zip(self.assays.values(), parts, strict=False)
            for fields in fit._loading_fields()
        ]

    def _within_bounds(self, block: Array, columns: Array) -> Array:
        stop = 0
        for fit in self.assays.values():
            start, stop = stop, stop + len(fit.mean)
            own = (start <= columns) & (columns < stop)
            block[:, own] = fit._within_bounds(block[:, own], columns[own] - start)
        return block

    def _from_files(self, paths: Any) -> dict[str, Dataset]:
        from cavity.files.new_rows import for_new_rows, matched_rows, with_runs

        found = measured_assays(paths, None, for_new_rows(DEFAULTS))
        for name in found.keys() & self.assays.keys():
            fit = self.assays[name]
            with for_assay(name):
                rows = with_runs(fit, found[name], paths)
                found[name] = matched_rows(fit, rows, DEFAULTS, fit.calibration.bounds)
        return found

    def project(
        self, new_rows: Any, covariates: Any = None, *, batch: Any = None, neighbours: Any = None
    ) -> Projection:
        """As `Fit.project`, for a dict with any of the assays."""
        if are_paths(new_rows):
            new_rows = self._from_files(new_rows)
        if not (isinstance(new_rows, Mapping) or is_instance(new_rows, "mudata", "MuData")):
            raise ValueError(
                f"The fit has the assays {listed([*self.assays])}. Give new rows as a dict with "
                "any of those keys."
            )
        given = as_assays(new_rows)
        if unknown := [name for name in given if name not in self.assays]:
            raise ValueError(
                f"The fit has the assays {listed([*self.assays])}, not {listed(unknown)}."
            )
        with serial_blas():
            datasets = {}
            for name, rows in given.items():
                with for_assay(name):
                    datasets[name] = self.assays[name]._read(rows)
            samples = Samples.of(datasets)
            everyone, labels = samples.everyone, batch_labels(batch, samples.everyone)
            seen = {name: unseen(everyone.shape[0], fit.rank) for name, fit in self.assays.items()}
            for name, dataset in datasets.items():
                with for_assay(name):
                    side = everyone, samples.places[name], covariates, labels
                    seen[name] = samples.placed(
                        name, self.assays[name]._by_themselves(dataset, *side)
                    )
            assert self.joint is not None
            graph = self._graph(neighbours, everyone, labels)
            return scored(self.joint, [*seen.values()], self.weights, self.rotation, graph)
