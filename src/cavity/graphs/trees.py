"""Rooted trees up to isomorphism, as canonical values.

A tree is the multiset of the subtrees under its root. In parentheses, `()` is the lone root, `(())`
an edge, `(()())` a cherry and `((()))` a path of two edges.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, total_ordering
from operator import attrgetter

from cavity.numerics.checks import whole_number

MAX_ENUMERATED_EDGES = 15
MAX_PARSED_EDGES = 10_000

_TEXT = attrgetter("_text")


@total_ordering
class Tree:
    """An immutable rooted tree. Isomorphic trees are equal, and sort by their number of edges.

    Parameters
    ----------
    children
        The subtrees under the root, by default none. `Tree.parse` reads a tree from text.

    Examples
    --------
    >>> from cavity.diagrams import Tree
    >>> cherry = Tree([Tree(), Tree()])
    >>> cherry == Tree.parse("(()())"), cherry.automorphisms
    (True, 2)
    """

    __slots__ = ("_automorphisms", "_children", "_text")

    def __init__(self, children: Iterable["Tree"] = ()) -> None:
        try:
            self._children = tuple(sorted(children, key=_TEXT))
        except (AttributeError, TypeError):
            raise ValueError(
                f"The children are {children!r}, but must be trees. To read text, use Tree.parse."
            ) from None
        self._text = f"({''.join(map(_TEXT, self._children))})"
        self._automorphisms = 0

    @staticmethod
    def parse(text: str) -> "Tree":
        """The tree written in parentheses, with children in any order. Spaces are ignored."""
        signs = "".join(str(text).split())
        if len(signs) > 2 * MAX_PARSED_EDGES + 2:
            raise ValueError(
                f"The text has {len(signs):,} signs, but a tree may have at most "
                f"{MAX_PARSED_EDGES:,} edges, two signs for each."
            )
        levels: list[list[Tree]] = [[]]
        for sign in signs:
            if sign == "(":
                levels.append([])
            elif sign == ")" and len(levels) > 1:
                closed = Tree(levels.pop())
                levels[-1].append(closed)
            else:
                break
        else:
            if len(levels) == 1 and len(levels[0]) == 1:
                return levels[0][0]
        raise ValueError(
            f"{text!r} is not a tree: it must be one balanced pair of parentheses around the "
            "subtrees of the root, such as '()' or '((())())'."
        )

    @staticmethod
    def path(edges: int) -> "Tree":
        """The path with the root at one end."""
        edges = whole_number("edges", edges, 0, MAX_PARSED_EDGES)
        return Tree.parse("(" * (edges + 1) + ")" * (edges + 1))

    @property
    def children(self) -> tuple["Tree", ...]:
        """The subtrees under the root, equal ones side by side."""
        return self._children

    @property
    def size(self) -> int:
        """The number of edges."""
        return len(self._text) // 2 - 1

    @property
    def automorphisms(self) -> int:
        """The number of symmetries that fix the root."""
        if not self._automorphisms:
            # A loop, since a path can be deeper than Python's stack.
            unknown = [self]
            for tree in unknown:
                unknown += [child for child in Counter(tree._children) if not child._automorphisms]
            for tree in reversed(unknown):
                tree._automorphisms = math.prod(
                    math.factorial(count) * child._automorphisms**count
                    for child, count in Counter(tree._children).items()
                )
        return self._automorphisms

    @property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """The (parent, child) pairs, with the root as 0 and the rest numbered depth first."""
        found: list[tuple[int, int]] = []
        ancestors = [0]
        for sign in self._text[1:-1]:
            if sign == "(":
                found.append((ancestors[-1], len(found) + 1))
                ancestors.append(len(found))
            else:
                ancestors.pop()
        return tuple(found)

    def planted(self) -> "Tree":
        """This tree under a new root."""
        return Tree([self])

    def joined(self, other: "Tree") -> "Tree":
        """Both trees with their roots made one."""
        return Tree(self._children + other._children)

    def without(self, child: "Tree") -> "Tree":
        """This tree with one copy of `child` cut from the root."""
        at = self._children.index(child)
        return Tree(self._children[:at] + self._children[at + 1 :])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Tree.parse({self._text!r})"

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Tree) else NotImplemented

    def __lt__(self, other: "Tree") -> bool:
        if not isinstance(other, Tree):
            return NotImplemented
        # Among trees of one size, stars come first and paths last.
        mine = (len(self._text), len(other._children), other._text)
        return mine < (len(other._text), len(self._children), self._text)


def branches(trees: Iterable[Tree]) -> list[Tree]:
    """Every subtree below the root of one of the trees, in ascending order."""
    found: set[Tree] = set()
    waiting = list(trees)
    while waiting:
        new = set(waiting.pop().children) - found
        found |= new
        waiting += new
    return sorted(found)


def removals(tree: Tree, position: dict[Tree, int]) -> list[tuple[int, int, int]]:
    """The position of each distinct child, its count, and the position of the tree without it."""
    counts = Counter(tree.children).items()
    return [(position[child], count, position[tree.without(child)]) for child, count in counts]


def rooted_trees(edges: int) -> tuple[Tree, ...]:
    """Every rooted tree with at most `edges` edges, in ascending order."""
    edges = whole_number("edges", edges, 0, MAX_ENUMERATED_EDGES)
    return tuple(tree for size in range(edges + 1) for tree in _of_size(size))


def count_trees(edges: int) -> int:
    """The length of `rooted_trees(edges)`, by Euler's transform and without listing them."""
    by_vertices, divisor_sums = [0, 1], [0]
    for k in range(1, edges + 1):
        divisor_sums.append(sum(d * by_vertices[d] for d in range(1, k + 1) if k % d == 0))
        total = sum(divisor_sums[j] * by_vertices[k + 1 - j] for j in range(1, k + 1))
        by_vertices.append(total // k)
    return sum(by_vertices)


@cache
def _of_size(edges: int) -> tuple[Tree, ...]:
    smaller = [tree for size in range(edges) for tree in _of_size(size)]

    def forests(left: int, first: int) -> Iterator[tuple[Tree, ...]]:
        if left == 0:
            yield ()
        for index in range(first, len(smaller)):
            rest = left - smaller[index].size - 1
            if rest < 0:
                break
            yield from ((smaller[index], *others) for others in forests(rest, index))

    return tuple(sorted(Tree(forest) for forest in forests(edges, 0)))
