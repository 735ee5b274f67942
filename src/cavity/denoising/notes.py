"""What the user should know about a fit, in sentences."""

from collections.abc import Iterator

import numpy as np

from cavity.denoising.fit import Fit
from cavity.denoising.inference.message_passing import MAX_COMPONENTS
from cavity.denoising.locality import Locality
from cavity.denoising.preparation import Prepared
from cavity.files.dataset import RUN, RUNS_NOTE, Dataset
from cavity.files.messages import counted, listed
from cavity.numerics.types import Array

_NAMED = 5
_LINKED_SHARE = 0.05


def notes(fit: Fit, prepared: Prepared, rank: int | None) -> Iterator[str]:
    dataset, diagnostics = prepared.dataset, fit.diagnostics
    yield from dataset.notes
    files, batches = dataset.sample_annotations.get(RUN), prepared.known.batches
    if files is not None and set(files.tolist()) == set(batches):
        yield f"{RUNS_NOTE}: {listed(batches)}."
    if len(columns := diagnostics.constant_columns):
        which = _listed(columns, dataset.feature_names)
        yield f"Constant or empty columns get loadings of 0: {which}."
    if len(rows := diagnostics.empty_rows):
        which = _listed(rows, dataset.sample_names)
        if prepared.depth is None:
            yield f"Empty rows get scores of 0: {which}."
        else:
            yield (
                f"{counted(len(rows), 'row')} with next to no counts, as empty barcodes have, "
                f"played no part in the fit and count as outliers: {which}."
            )
    if len(rows := np.setdiff1d(fit.outliers, diagnostics.empty_rows)):
        yield outlier_note(rows, dataset.sample_names)
    if len(rows := diagnostics.repeated_rows):
        yield (
            "Duplicates or close relatives of other samples were left out of the fit, so that they "
            f"form no components, and were scored from it: {_listed(rows, dataset.sample_names)}."
        )
    for local in fit.local:
        yield f"Component {local.component + 1} is carried by {_carriers(local, dataset)}."
    if passed := diagnostics.passed_over:
        carriers = "; ".join(_carriers(local, dataset) for local in passed[:_NAMED])
        more = f"; and {len(passed) - _NAMED:,} more" if len(passed) > _NAMED else ""
        yield (
            "Local components were left out in favour of broader ones. They are carried by "
            f"{carriers}{more}."
        )
    if not fit.detected.all():
        first = int(fit.detected.sum()) + 1
        which = f"Component {first}" if first == fit.rank else f"Components {first} to {fit.rank}"
        yield f"{which} cannot be told from noise: {first - 1} stand out of it."
    if diagnostics.linked_share >= _LINKED_SHARE:
        yield (
            f"{diagnostics.linked_share:.0%} of the features are correlated with a few others, as "
            "linked markers are. That was counted as linkage, and forms no component."
        )
    if fit.calibration.projector.detection is not None:
        yield (
            "Low values are more often missing than high ones. The fit has learnt how much, and "
            "takes a missing entry as a sign of a low value."
        )
    if rank is None and fit.rank == MAX_COMPONENTS:
        yield f"The search stopped at {MAX_COMPONENTS} components. Give a rank to get more."
    if diagnostics.status == "diverged":
        yield "The iteration diverged, and this is its most stable state."


def outlier_note(rows: Array, names: Array | None) -> str:
    return (
        "Outliers, which lie far from the other samples or which the components fail to explain: "
        f"{_listed(rows, names)}."
    )


def _listed(places: Array, names: Array | None) -> str:
    if names is None:
        return f"number{'s' * (len(places) > 1)} {listed(places + 1)}"
    return listed(names[places])


def _carriers(local: Locality, dataset: Dataset) -> str:
    members = local.members
    if local.axis == "samples":
        which = _listed(members, dataset.sample_names)
        return f"a few samples ({which}), as happens with relatives or duplicates"
    if len(members) <= _NAMED or (np.diff(members) > 1).any():
        return f"a few features ({_listed(members, dataset.feature_names)})"
    first, last = (_listed(members[[at]], dataset.feature_names) for at in (0, -1))
    place = (
        "" if dataset.chromosomes is None else f", on chromosome {dataset.chromosomes[members[0]]}"
    )
    cause = ", as happens with an inversion or a linked region" * (dataset.kind == "genotypes")
    return (
        f"one stretch of {len(members):,} neighbouring features ({first} to {last}{place}){cause}"
    )
