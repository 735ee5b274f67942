"""Orchestrated AMP: each assay's run is guided by the other assays and by the neighbours."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising.assay import Assay
from cavity.denoising.fit import Fit
from cavity.denoising.side import assembly
from cavity.denoising.side.guide import RECIPROCAL, guide_weights, orthonormal
from cavity.denoising.side.hidden import Kernel, shared
from cavity.denoising.side.known import batch_labels, known_effects
from cavity.denoising.side.neighbours import Neighbourhood, neighbourhood
from cavity.denoising.side.pairing import Samples, as_assays, for_assay
from cavity.files.messages import counted, listed
from cavity.files.objects import as_dataset
from cavity.numerics import checks
from cavity.numerics.optional import is_instance
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array

# Loadings with an error above this gain from a second run, with a guide from the first.
_WORTH_REPEATING = 0.4


def denoise_jointly(
    x: Any,
    rank: int | None,
    counts: bool | Mapping[str, bool] | None,
    side: tuple[Any, Any, Any],
    device: str | None,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Fit:
    """`side` holds the covariates, the batches and the neighbours."""
    is_one = not (isinstance(x, Mapping) or is_instance(x, "mudata", "MuData"))
    if is_one and isinstance(counts, Mapping):
        raise ValueError("counts is a dict, but there is one matrix. Give True or False.")
    given = {"": x} if is_one else as_assays(x)
    kinds = _for_each(counts, given)
    datasets = {}
    for name, each in given.items():
        with for_assay(name):
            datasets[name] = as_dataset(each, kinds[name])
    samples = Samples.of(datasets)
    samples.check_linked()
    covariates, labels = side[0], batch_labels(side[1], samples.everyone)
    graph = None
    if side[2] is not None:
        from cavity.files.neighbours import refuse_embeddings

        refuse_embeddings(side[2], x)
        graph = neighbourhood(side[2], samples.everyone, labels)
    rank = None if rank is None else checks.whole_number("rank", rank, 0)
    with serial_blas():
        assays = {}
        for name, dataset in datasets.items():
            known = known_effects(samples.everyone, covariates, labels, samples.places[name])
            own = rank if is_one or rank is None else min(rank, max(min(dataset.shape) // 2, 1))
            with for_assay(name):
                assays[name] = Assay(dataset, kinds[name], known, own, device, rng, progress)
        places = {name: samples.places[name][each.prepared.cells] for name, each in assays.items()}
        heard = graph
        if graph and any(graph.echoes(each.first_scores, places[k]) for k, each in assays.items()):
            graph, heard = graph.silenced(), None
        _pass_messages(assays, samples, places, heard, rng)
        fits = {name: _fit(assays.pop(name), heard is not None) for name in datasets}
        if is_one:
            assert graph is not None
            return assembly.with_neighbours(fits[""], graph, rng)
        return assembly.joint_fit(fits, samples, rank, graph, rng)


def _fit(assay: Assay, has_neighbours: bool) -> Fit:
    """An embedding's values can look just like true places, so only the user can tell."""
    count = assay.brought_out if has_neighbours else 0
    fit = assay.fit()
    if not count:
        return fit
    note = (
        f"The matrix alone does not show {counted(count, 'component')} of this fit. If the "
        "neighbours were made from these data, as t-SNE or UMAP is, that is noise: leave them out."
    )
    return replace(fit, notes=(*fit.notes, note))


def _for_each(counts: bool | Mapping[str, bool] | None, names: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(counts, Mapping):
        return dict.fromkeys(names, counts)
    if unknown := [name for name in counts if name not in names]:
        raise ValueError(f"counts names {listed(unknown)}, but the assays are {listed([*names])}.")
    return {name: counts.get(name) for name in names}


def _pass_messages(
    assays: dict[str, Assay],
    samples: Samples,
    places: dict[str, Array],
    graph: Neighbourhood | None,
    rng: np.random.Generator,
) -> None:
    """The assays take turns, the surest first, and each hears the latest from the others.

    `places` are the samples of each assay's rows in use.
    """

    def messages(name: str) -> tuple[Array, Array]:
        fields, weights = assays[name].messages
        return samples.spread_out(name, fields), samples.spread_out(name, weights[:, None])[:, 0]

    def others(name: str) -> Array:
        heard = (messages(other) for other in assays if other != name)
        none = np.zeros((samples.everyone.shape[0], 0))
        return np.hstack([none, *(fields * weights[:, None] for fields, weights in heard)])

    def run(name: str) -> None:
        (own, weights), heard = messages(name), others(name)
        if graph is not None:
            heard = np.hstack([heard, *(graph.averages(*messages(each)) for each in assays)])
        guide = heard @ guide_weights(own, heard, weights, 1.0 if graph is None else RECIPROCAL)
        assays[name].pass_messages(guide[samples.places[name]])

    def kernels(name: str) -> Iterator[Kernel]:
        at = places[name]
        if (basis := orthonormal(others(name)[at], np.ones(len(at)))[0]).size:
            yield lambda block: basis @ (basis.T @ block)
        if graph is not None:
            yield partial(graph.smoothed, at=at)

    order, repeats = sorted(assays, key=lambda name: assays[name].loadings_error), 0
    for name in order:
        run(name)
        left = assays[name].residual()
        if left and assays[name].add_hidden(left.search([*kernels(name)], rng)):
            run(name)
            repeats = 1
    residuals = {name: left for name in order if (left := assays[name].residual())}
    if len(residuals) > 1:
        at, count = [places[name] for name in residuals], samples.everyone.shape[0]
        for name, found in zip(
            residuals, shared([*residuals.values()], at, count, rng), strict=True
        ):
            repeats = 2 if assays[name].add_hidden(found) else repeats
    for name in order * max(repeats, 1):
        if repeats or assays[name].loadings_error > _WORTH_REPEATING:
            run(name)
