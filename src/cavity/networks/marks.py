"""Weights, signs and directions: their law is learnt for each pair of groups, as a histogram."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, ndtri

from cavity.algorithms.networks.belief_propagation import Grouping
from cavity.algorithms.networks.bethe_hessian import Hessian, spectrum
from cavity.algorithms.networks.layers import Layers
from cavity.graphs.networks import Network
from cavity.networks.extension import extended, guess_along
from cavity.networks.fitting import CHEAP, Fitter
from cavity.networks.guesses import MARGIN, Guess, clear_count
from cavity.networks.node_effects import NodeEffects
from cavity.networks.sides import slot_directions
from cavity.numerics.spans import scattered
from cavity.numerics.types import Array

# Eight classes keep 96% of what a Gaussian weight says of its mean.
_MAX_CLASSES, _EDGES_A_CLASS = 8, 150
_SAMPLE = 100_000
_LEVEL, _MIN_EXPECTED = 1e-4, 1.0
_MAX_VECTORS, _FEW_VECTORS = 32, 8
_MIN_ON_CYCLES = 0.1


@dataclass(frozen=True)
class Marks:
    """For each slot, the class of its weight and its direction. Either may be absent."""

    network: Network
    classes: Array | None
    directions: Array | None

    @classmethod
    def of(cls, network: Network, weights: Array | None, directions: Array | None) -> "Marks":
        if directions is not None and _are_ranks(network, directions):
            directions = None
        return cls(network, None if weights is None else _classes(weights), directions)

    @property
    def given(self) -> dict[str, Array]:
        named = {"weights": self.classes, "directions": self.directions}
        return {name: marks for name, marks in named.items() if marks is not None}

    def scores(self) -> dict[str, Array]:
        return {
            name: _normal_scores(marks) if name == "weights" else marks.astype(float)
            for name, marks in self.given.items()
        }

    def layers(self, sides: Array | None) -> Layers:
        directions = self.directions if sides is None else slot_directions(self.network, sides)
        return Layers.of(self.network, self.classes, directions)


def with_marks(
    plain: Fitter, base: Grouping, marks: Marks, is_fixed: bool
) -> tuple[Fitter, Grouping | None]:
    """The fit with the marks, or None if they add nothing to `base`, which ignored them."""
    network, groups, rng = plain.network, base.groups, plain.rng
    is_blind = is_fixed and groups > 1 and plain.penalised(base) <= 0
    known = base.beliefs[:, :0] if is_blind else base.beliefs
    labels = np.zeros(network.size, int) if is_blind else base.labels
    levels, steps = 0, list[Array]()
    for name, scores in marks.scores().items():
        if effects := NodeEffects.of(network, _residual(network, scores, labels)):
            if (count := effects.levels()) > 1 or is_blind:
                levels, steps = levels + max(count - 1, 1), [*steps, effects.estimates]
            elif name == "weights":
                # Strengths are corrected for, as degrees are. Slices of them would pass for groups.
                own = effects.estimates
                scores -= own[network.owners] + own[network.neighbours]
                marks = replace(
                    marks, classes=_classes(np.where(marks.given[name], scores, np.nan))
                )
    are_telling = any(_depend_on_groups(network, labels, x) for x in marks.given.values())
    sizes, vectors, count = _outliers(plain, marks, labels)
    if not (are_telling or count or levels):
        return plain, None
    observed = replace(plain.observed, layers=marks.layers(plain.observed.sides))
    fitter = Fitter(observed, rng, plain.progress)
    refit = best = fitter.best([Guess(base.labels)], groups)
    vectors = np.column_stack([*steps, vectors])
    if is_fixed and vectors.size:
        vectors = vectors[:, : max(groups - 1, 2)]
        starts = [guess_along(vectors, part, groups, rng) for part in (known, known[:, :0])]
        best = max(refit, fitter.best(starts, groups), key=fitter.penalised)
    elif count or levels:
        best = extended(fitter, refit, vectors, count + levels)
        if best is not refit and count:
            # Real groups explain the eigenvalues that suggested them. Slices of a cloud do not.
            left = _outliers(plain, marks, best.labels)[0].max(initial=1)
            left *= _spread(marks, best.labels) / _spread(marks, labels)
            best = refit if left - 1 > (sizes[count - 1] - 1) / 2 + MARGIN else best
    gain = fitter.penalised(best) - max(plain.penalised(base), 0)
    return (fitter, best) if are_telling or (best.groups > 1 and gain > 0) else (plain, None)


def _classes(weights: Array) -> Array:
    """Classes of about equal size, by rank, from 1. Signs never share one, and 0 is no weight."""
    sample = np.sort(weights[scattered(len(weights), _SAMPLE)])
    sample = sample[~np.isnan(sample)]
    count = int(np.clip(len(weights) // (2 * _EDGES_A_CLASS), 2, _MAX_CLASSES))
    if len(cuts := np.unique(sample)) > count:
        cuts = sample[np.arange(count) * len(sample) // count]
        # A value that fills a class, as 1 does among counts, gets it to itself.
        cuts = np.append(cuts, np.nextafter(cuts[1:][np.diff(cuts) == 0], np.inf))
        if sample[0] < 0 < sample[-1]:
            cuts[1 + np.abs(cuts[1:]).argmin()] = 0
    classes = 1 + np.searchsorted(np.unique(cuts)[1:], weights, "right")
    return np.where(np.isnan(weights), 0, classes).astype(np.uint8)


def _normal_scores(classes: Array) -> Array:
    """The rank of each weight, on the scale of a Gaussian. An unknown weight scores 0."""
    shares = np.bincount(classes)[1:] / max(int(np.count_nonzero(classes)), 1)
    ranks = ndtri((np.cumsum(shares) - shares / 2).clip(1e-3, 1 - 1e-3))
    return np.asarray(np.append(0, ranks)[classes])


def _residual(network: Network, scores: Array, labels: Array) -> Array:
    """The scores, less their mean for each pair of groups."""
    pairs = labels[network.owners] * (labels.max() + 1) + labels[network.neighbours]
    means = np.bincount(pairs, scores) / np.maximum(np.bincount(pairs), 1)
    return np.asarray(scores - means[pairs])


def _spread(marks: Marks, labels: Array) -> float:
    """The size of the noise, which is the unit of the eigenvalues."""
    variances = [_residual(marks.network, x, labels).var() for x in marks.scores().values()]
    return float(np.sqrt(sum(variances) + 1e-12))


def _are_ranks(network: Network, directions: Array) -> bool:
    """Whether the directions only put the nodes in an order, as a list that has i < j does."""
    from scipy.sparse.csgraph import connected_components

    if np.mean(directions == 0) > _MIN_ON_CYCLES:
        return False
    forward = network.where(directions > 0)
    _, pieces = connected_components(forward.matrix(), connection="strong")
    return bool(np.mean(pieces[forward.owners] == pieces[forward.neighbours]) < _MIN_ON_CYCLES)


def _depend_on_groups(network: Network, labels: Array, marks: Array) -> bool:
    """Pearson's test of the marks against the pair of groups, and against inside or between."""
    own, other, groups = labels[network.owners], labels[network.neighbours], labels.max() + 1
    kept = (own < other) | ((own == other) & (network.owners < network.neighbours))
    own, other, marks = own[kept], other[kept], marks[kept]
    if marks.min() < 0:
        # Inside a group a link has no direction to speak of. Every other one is turned round.
        marks = np.where((own == other) & (np.arange(len(own)) % 2 == 0), -marks, marks) + 1
    kinds = int(marks.max()) + 1
    for rows in (own * groups + other, (own == other).astype(int)):
        table = np.bincount(rows * kinds + marks, minlength=(rows.max() + 1) * kinds)
        table = table.reshape(-1, kinds)
        table = table[:, table.any(axis=0)]
        table = table[table.sum(axis=1) >= _MIN_EXPECTED * kinds]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1)
        statistic = ((table - expected) ** 2 / np.maximum(expected, _MIN_EXPECTED)).sum()
        freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        if freedom > 0 and chdtrc(freedom, statistic) < _LEVEL:
            return True
    return False


def _outliers(fitter: Fitter, marks: Marks, labels: Array) -> tuple[Array, Array, int]:
    """The eigenpairs of the marks beyond noise and `labels`, and how many of them to trust."""
    network, closure = fitter.network, fitter.observed.closure
    most = min(_FEW_VECTORS if closure else _MAX_VECTORS, network.size // 2)
    margin = MARGIN if closure else 0.0
    counted = closure.shares(closure.alone[0]) < 0.5 if closure else 1

    def centred(scores: Array, mirror: int) -> Array:
        scores = _residual(network, scores, labels)
        if effects := NodeEffects.of(network, scores):
            scores -= effects.estimates[network.owners]
            scores -= mirror * effects.estimates[network.neighbours]
        return np.asarray(scores * counted)

    def beyond_noise(hessian: Hessian) -> tuple[Array, Array]:
        found = spectrum(hessian, 0, most, fitter.rng, fitter.progress, MARGIN / 2)
        has_twins = hessian.network is not network or fitter.observed.sides is not None
        strengths = found.values if has_twins else np.abs(found.values)
        kept = strengths > found.threshold
        return strengths[kept], found.vectors[: network.size, kept]

    parts = []
    if marks.classes is not None:
        ranks = _normal_scores(marks.classes)
        parts.append(beyond_noise(Hessian.signed(network, centred(ranks, 1), margin)))
        # Groups may differ only in the spread of their weights.
        if not len(parts[0][0]) and marks.classes.max() > 2 and fitter.cost(2) <= CHEAP:
            parts.append(beyond_noise(Hessian.signed(network, centred(ranks**2, 1), margin)))
    if marks.directions is not None:
        # The singular vectors of a skew matrix S are halves of the eigenvectors of [0 S; Sᵀ 0].
        starts = np.append(network.starts, network.starts[1:] + network.starts[-1])
        both = Network(starts, np.append(network.neighbours + network.size, network.neighbours))
        scores = centred(marks.directions.astype(float), -1)
        parts.append(beyond_noise(Hessian.signed(both, np.append(scores, -scores), margin)))
    sizes, vectors = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    order, is_cut_short = np.argsort(-sizes)[:most], len(sizes) >= most
    sizes, vectors = sizes[order], vectors[:, order]
    count = clear_count(sizes if is_cut_short else np.append(sizes, 1))
    return sizes, vectors, count or (0 if is_cut_short or closure else len(sizes))
