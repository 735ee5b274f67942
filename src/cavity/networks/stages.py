"""The order in which the model takes in what is known: edges, their marks, then attributes."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.algorithms.networks.belief_propagation import Grouping, Observed
from cavity.algorithms.networks.bethe_hessian import Extremes
from cavity.algorithms.networks.closure import Closure
from cavity.files.networks.links import Graph
from cavity.graphs.networks import Network
from cavity.networks.features import with_features
from cavity.networks.fitting import BELIEF_PROPAGATION, Fitter, is_dense
from cavity.networks.geometry import regions, regions_behind
from cavity.networks.growth import merged_families
from cavity.networks.guesses import Guess
from cavity.networks.marks import Marks, with_marks
from cavity.networks.search import NOISE, GroupSearch, SearchResult
from cavity.networks.sides import evident_sides, on_each_side
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

_GEOMETRIC = (
    "This is a lattice or a graph of near points. Any tiling of it fits a block model, so only "
    "parts that a bottleneck divides count as groups. Give the number of groups to cut it anyway."
)
_GROWN = (
    "This network looks as if it grew by closing triangles. The families around its hubs were not "
    "counted as groups. Give the number of groups to cut it further."
)


@dataclass(frozen=True)
class Stages:
    graph: Graph
    outside: Array
    """The nodes of small components. Only attributes can place them."""
    attributes: Operator | None
    rng: np.random.Generator
    progress: Progress | None

    def run(self, groups: int | None) -> tuple[SearchResult, Array | None]:
        """The groups, and each node's side if there are two."""
        core = self.graph.among(~self.outside)
        sides = core.sides if core.sides is not None else evident_sides(core.network)
        plain = self._observed(core.network, None, has_closure=sides is None)
        parts = None if core.sides is not None else regions(plain, self.rng)
        if sides is None or parts is not None:
            return self._fit(core, plain, groups, parts)[0], None

        plain = self._observed(core.network, sides)
        found, fitter = self._fit(core, plain, None)
        placed = self._everywhere(sides) if self.attributes is not None else sides
        apart = on_each_side(found.grouping, fitter.observed, placed, fitter.penalty)
        if groups not in (None, apart.groups):
            # So many groups do not come of dividing each side, so each takes nodes from both.
            return self._fit(core, plain, groups)[0], self._everywhere(sides)
        return replace(found, grouping=apart), self._everywhere(sides)

    def _fit(
        self, graph: Graph, plain: Observed, groups: int | None, parts: Array | None = None
    ) -> tuple[SearchResult, Fitter]:
        """The result, and what fitted it. With attributes it has a row for every node."""
        search = GroupSearch(plain, self.rng, self.progress)
        if groups is not None:
            found = search.into(groups)
        elif parts is None:
            found = search.into_any_number()

            def refit() -> Grouping:
                closure = Closure.of(plain.layers.network, self.rng)
                again = replace(search, observed=replace(plain, closure=closure))
                return again.into_any_number().grouping

            parts = regions_behind(plain.layers.network, found.grouping, refit, self.rng)
            found = found if parts is not None else _without_families(search, found)
        if groups is None and parts is not None:
            nothing, count = Extremes(np.zeros(0), np.zeros((len(parts), 0)), 1.0), parts.max() + 1
            fit = search.best([Guess(parts)], int(count))
            found = SearchResult(fit, nothing, search.method(fit.groups), (_GEOMETRIC,))
        found = replace(found, is_block_model=found.is_block_model and parts is None)

        fitter: Fitter = search
        source: Fitter = search
        if self.attributes is not None and self.outside.any():
            graph, fitter, found = self.graph, *self._on_all_nodes(plain, found)
        directions = graph.directions if plain.sides is None else None
        marks = Marks.of(graph.network, graph.weights, directions)
        if marks.given:
            # Among near points a weight is a distance, and would only tile them again.
            is_fixed = groups is not None or parts is not None
            fitter, marked = with_marks(fitter, found.grouping, marks, is_fixed)
            found = _taken(found, marked, fitter, *marks.given)
            source = fitter if marked else source
        if self.attributes is not None:
            observed = replace(fitter.observed, attributes=self.attributes)
            joint = Fitter(observed, self.rng, self.progress)
            placed = with_features(joint, found.grouping, groups is not None, parts is not None)
            found = _taken(found, placed, joint, "features")
            source = joint if placed else source
        return found, source

    def _observed(
        self, network: Network, sides: Array | None, has_closure: bool = False
    ) -> Observed:
        closure = Closure.of(network, self.rng) if has_closure and not is_dense(network) else None
        return Observed(Marks(network, None, None).layers(sides), closure, sides)

    def _on_all_nodes(self, core: Observed, found: SearchResult) -> tuple[Fitter, SearchResult]:
        sides = None if core.sides is None else self._everywhere(core.sides)
        whole = self._observed(self.graph.network, sides, core.closure is not None)
        beliefs = self.rng.dirichlet(found.grouping.beliefs.sum(axis=0) + 1, len(self.outside))
        beliefs[~self.outside] = found.grouping.beliefs
        grouping = replace(found.grouping, beliefs=beliefs)
        return Fitter(whole, self.rng, self.progress), replace(found, grouping=grouping)

    def _everywhere(self, sides: Array) -> Array:
        """The sides of the large components, with those of the small ones."""
        if self.graph.sides is not None:
            return self.graph.sides
        whole = self.graph.network.parities.copy()
        whole[~self.outside] = sides
        return whole


def _without_families(search: GroupSearch, found: SearchResult) -> SearchResult:
    labels = merged_families(search.network, found.grouping, search.penalty, search.rng)
    if labels is None:
        return found
    fit = search.best([Guess(labels)], int(labels.max()) + 1)
    return SearchResult(fit, found.spectrum, search.method(fit.groups), (_GROWN,), False)


def _taken(found: SearchResult, fit: Grouping | None, fitter: Fitter, *names: str) -> SearchResult:
    if fit is None:
        note = f"The {' and '.join(names)} add nothing to the groups, and were not used."
        return replace(found, notes=(*found.notes, note))
    is_evident = fitter.penalised(fit) + fit.attributes.over_noise > 0
    notes = tuple(
        note for note in found.notes if note != NOISE.format(fit.groups) or not is_evident
    )
    used = (*found.used, *names)
    return replace(found, grouping=fit, method=BELIEF_PROPAGATION, notes=notes, used=used)
