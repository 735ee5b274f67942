"""A computer algebra for iterations on random matrices: iterates as sums of small rooted graphs.

The first step that exceeds one of these limits raises a `ValueError` that names it:

- One evaluation: an estimated 60 s on one core, the memory that a matrix may take, and about 50,000
  ways to merge the vertices. It is by Möbius inversion, and costs n^(treewidth + 1) for the worst
  of the merged graphs.
- A diagram: 64 vertices and 1,000 edges.
- One step of an exact expansion: 200,000 diagrams.
- One step in the limit, or one moment: 1,000,000 products of terms, and degree 2,000.
- Listing the trees of a state: 500,000 products of trees.
- A matrix that a function builds from `a`: 10,000 sums and products.
- A formula: 10,000 characters and 1,000 steps.
- An exponent: 1,000. An exact coefficient: 4,000 digits.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
