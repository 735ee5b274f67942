"""Between sums of trees and polynomials in Gaussian variables."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product as choices
from typing import TypeAlias

from cavity.diagrams.coefficients import Coefficient, bilinear, collect
from cavity.diagrams.gaussians import GaussianVariable, Monomial, Polynomial, ancestors, product
from cavity.graphs.multigraphs import count_matchings
from cavity.graphs.trees import Tree, branches
from cavity.numerics.hermite import gaussian_moment

Trees: TypeAlias = dict[Tree, Coefficient]

MAX_TREE_PRODUCTS = 500_000


def tree_product(left: Tree, right: Tree) -> Iterator[tuple[Tree, int]]:
    """Join the roots, and cancel pairs of equal branches C for a factor |Aut C| each."""
    shared = set(left.children).intersection(right.children)
    if not shared:
        yield left.joined(right), 1
        return
    others = [child for child in left.children + right.children if child not in shared]
    counts = [(child, left.children.count(child), right.children.count(child)) for child in shared]
    ways = [
        [
            ([child] * (a + b - 2 * k), count_matchings(a, b, k) * child.automorphisms**k)
            for k in range(min(a, b) + 1)
        ]
        for child, a, b in counts
    ]
    for way in choices(*ways):
        children = others + [child for kept, _ in way for child in kept]
        yield Tree(children), math.prod(factor for _, factor in way)


def to_trees(terms: Polynomial, most_products: int = MAX_TREE_PRODUCTS) -> Trees:
    powers: dict[Monomial, Trees] = {(): {Tree(): 1}}
    work = 0

    def expanded(polynomial: Polynomial) -> Trees:
        nonlocal work
        for monomial in polynomial:
            for length in range(1, len(monomial) + 1):
                if monomial[:length] in powers:
                    continue
                head, last = powers[monomial[: length - 1]], monomial[length - 1].trees or {}
                # A product costs in proportion to the branches of its trees, and to their size.
                cost = max((t.size + 3 * len(t.children) for t in (*head, *last)), default=0)
                if (work := work + len(head) * len(last) * (1 + cost // 100)) > most_products:
                    raise ValueError(
                        f"Listing the trees of this state needs over {most_products:,} products "
                        "of trees, which is the limit. Its mean, moments and covariances do not "
                        "need the list."
                    )
                powers[monomial[:length]] = (
                    bilinear(head, last, tree_product) if length > 1 else last
                )
        return collect((t, a * b) for m, a in polynomial.items() for t, b in powers[m].items())

    for variable in ancestors(terms):
        if variable.trees is None:
            variable.trees = {tree.planted(): c for tree, c in expanded(variable.source).items()}
    return expanded(terms)


def from_trees(trees: Mapping[Tree, Coefficient]) -> Polynomial:
    """A tree is the product of He_k(C⁺; |Aut C|) over its branches C, each there k times."""
    polynomials: dict[Tree, Polynomial] = {}
    variables: dict[Tree, GaussianVariable] = {}
    for tree in sorted({*trees, *branches(trees)}):
        terms: Polynomial = {(): 1}
        for child, degree in Counter(tree.children).items():
            terms = product(terms, _hermite(variables[child], degree, child.automorphisms))
        polynomials[tree], variables[tree] = terms, GaussianVariable(terms)
    return collect((m, a * b) for tree, a in trees.items() for m, b in polynomials[tree].items())


def _hermite(variable: GaussianVariable, degree: int, variance: int) -> Polynomial:
    return {
        (variable,) * (degree - k): math.comb(degree, k)
        * gaussian_moment(k)
        * (-variance) ** (k // 2)
        for k in range(0, degree + 1, 2)
    }
