"""Particles that stand for the rows of an infinite matrix."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture, matrix_root
from cavity.theory.evolution.noise import FieldNoise, Normals
from cavity.theory.evolution.order import keeps_order
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.starts import Given, Spectral, per_row, require_signal


@dataclass(frozen=True, eq=False)
class AxisParticles:
    """The particles of one axis."""

    signal: Array
    side: Any
    normals: Normals
    noise: FieldNoise
    """Of this axis's fields."""
    start: Array | None
    """The first estimate, where one is given."""


def populate(plan: AmpPlan, size: int | None, rng: np.random.Generator) -> list[AxisParticles]:
    if plan.has_arrays:
        require_signal(plan.signals)
    if keeps_order(plan):
        # The signal itself, with independent noise, for a denoiser that reads its structure.
        known = [signal for signal in plan.signals if signal is not None]
        return [
            _population(plan, axis, signal, Normals(len(signal), rng, False), rng)
            for axis, signal in enumerate(known)
        ]
    size = (
        _default_size(plan) if size is None else checks.whole_number("particles", size, 64, 2**24)
    )
    size = 2 ** math.ceil(math.log2(size))
    populations = []
    for axis, signal in enumerate(plan.signals):
        normals, chosen = Normals(size, rng), None
        if signal is not None and plan.has_arrays:
            chosen = (normals.uniform() * len(signal)).astype(int)
        else:
            signal = _even_sample(plan.layout.priors[axis], normals)
        populations.append(_population(plan, axis, signal, normals, rng, chosen))
    return populations


def _default_size(plan: AmpPlan) -> int:
    """More for a sparse prior, and for the user's own draws, which are not spread evenly."""
    least = 2**18 if plan.has_side or plan.start_rows is not None else 2**17
    for prior in plan.layout.priors:
        rows = prior.means.reshape(len(prior.weights), -1)
        sizes = (rows**2).sum(axis=1) + prior.variances.reshape(len(rows), -1).max(axis=1)
        if sizes.any():
            carrying = (prior.weights @ sizes) ** 2 / (prior.weights @ sizes**2)
            least = max(least, min(round(2000 / carrying), 2**20))
    return least


def _population(
    plan: AmpPlan,
    axis: int,
    signal: Array,
    normals: Normals,
    rng: np.random.Generator,
    chosen: Array | None = None,
) -> AxisParticles:
    """The rows of `signal`, or the `chosen` ones, each with its start and its side information."""
    size, start = len(signal), plan.start
    side = per_row("side", plan.sides[axis], size, signal, rng)
    first = start.draw(size, signal, rng) if axis == 0 and isinstance(start, Given) else None
    if chosen is not None:
        signal, size = signal[chosen], len(chosen)
        side, first = (None if rows is None else rows[chosen] for rows in (side, first))
    return AxisParticles(signal.reshape(size, -1), side, normals, FieldNoise(size, normals), first)


def _even_sample(prior: Mixture, normals: Normals) -> Array:
    labels = np.searchsorted(np.cumsum(prior.weights)[:-1], normals.uniform())
    values: Array = prior.means[labels]
    if not prior.variances.any():
        return values
    if not prior.is_vector:
        return np.asarray(values + np.sqrt(prior.variances)[labels] * normals.draw())
    noise = np.stack([normals.draw() for _ in range(prior.dimension)], axis=1)
    return np.asarray(values + np.einsum("na,nab->nb", noise, matrix_root(prior.variances)[labels]))


def spectral_fields(plan: AmpPlan, populations: list[AxisParticles]) -> list[Array]:
    """The fields of a spectral start, with the linear estimates entered as the first inputs."""
    start, layout = plan.start, plan.layout
    assert isinstance(start, Spectral)
    fields = []
    for axis, population in enumerate(populations):
        source = layout.source(axis)
        noise = population.noise.reserve(len(start.strengths)) @ start.mixing[source]
        signal = population.signal @ plan.spectral_law(axis)[0].T
        fields.append(signal + math.sqrt(layout.shares[source]) * noise)
    for axis, population in enumerate(populations):
        source = layout.source(axis)
        linear = fields[source] @ np.linalg.pinv(start.field_scale[source], hermitian=True)
        vectors = linear @ np.linalg.pinv(start.mixing[source])
        population.noise(vectors)
        population.noise(vectors @ start.mixing[source])
    return fields
