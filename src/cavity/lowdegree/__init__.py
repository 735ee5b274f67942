"""The best polynomial estimator of each degree, and its equivalence with AMP.

Write X = √(snr/n) Y. A rooted tree T, in parentheses, stands for the polynomial H_T: the product of
the entries of X along its edges, summed over distinct labels with the root at 1. In the
non-reversing F_T a vertex need only differ from its parent and its grandparent. H_T is the Wick
product of the branches of F_T, up to a `remainder`.

Degree D needs the prior's moments to order 2D, or 4D at finite n. Exact results need rational
moments, which a sample lacks.

A target's jumps, bumps as narrow as 0.001 standard deviations and singularities like log |θ| are
integrated to ten digits, and a pole is refused. Under `priors.Density` or a prior with two methods
it must be a polynomial. With a vector prior it takes θ in rows, and must be smooth unless the prior
is discrete, as it must be at finite n.

In a `GLM` the recursion assumes that only trees matter as n grows. For the linear channel, where
only even degrees gain, that is checked to degree 7 against the exact solve. Other channels give
only the limit. An even channel needs a prior with a non-zero mean, and Poisson counts keep their
digits for few degrees unless z is small.

In other noise, let p_k be its orthonormal polynomials and F_k the squared slope of E p_k(Y_ij) in
the spike. Then δ_j = snr · Σ_k F_k (q_{j+1-k} - q_{j-k}), and the F_k sum to at most the Fisher
information. Added noise with k values is removed by a polynomial of degree k, so from that degree
on n must be given. Degree D needs the noise's moments to order 2D, and a missing entry counts as 0.
An `EntryChannel` of your own needs `outcomes(w)`, which returns the values of y and their
probabilities, and at finite n a discrete prior.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
