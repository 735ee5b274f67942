"""Eigenvectors and determinants of small matrices, for use inside kernels.

Numba's own come from SciPy's LAPACK, and take seconds to compile. Each of these overwrites its
matrix. The methods are those of Golub and Van Loan's Matrix Computations.
"""

import math

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array

_ROUNDING = 2.0**-52


@lean_kernel
def determinant_size(matrix: Array) -> float:
    """|det|, by elimination with the largest pivot of each row."""
    size = 1.0
    for a in range(len(matrix)):
        row, column = matrix[a], 0
        for b in range(len(row)):
            column = b if abs(row[b]) > abs(row[column]) else column
        size *= abs(row[column])
        for later in range(a + 1, len(matrix) if size else 0):
            _add(matrix[later], -matrix[later, column] / row[column], row)
            matrix[later, column] = 0.0
    return size


@lean_kernel
def is_positive_definite(matrix: Array) -> bool:
    """Elimination tells several times sooner than the eigenvalues are found."""
    for a in range(len(matrix)):
        if not matrix[a, a] > 0:
            return False
        for later in range(a + 1, len(matrix)):
            _add(matrix[later], -matrix[later, a] / matrix[a, a], matrix[a])
    return True


@lean_kernel
def diagonalise(matrix: Array, frame: Array, work: Array) -> None:
    """For a symmetric V diag(values) Vᵀ: work[0] = the values, rising, and frame = Vᵀ frame.

    `work` is 4 × k.
    """
    values, k = work[0], len(matrix)
    _tridiagonalise(matrix, frame, work)
    last = k - 1
    for _ in range(30 * k):
        first = last
        while first and _is_joined(work, first - 1):
            first -= 1
        if first < last:
            _shifted_step(work, first, last, frame)
        elif last:
            last -= 1
        else:
            break
    for a in range(k):
        least = a
        for b in range(a, k):
            least = b if values[b] < values[least] else least
        values[a], values[least] = values[least], values[a]
        for b in range(k):
            frame[a, b], frame[least, b] = frame[least, b], frame[a, b]


@lean_kernel
def _add(total: Array, factor: float, term: Array) -> None:
    for i in range(len(total)):
        total[i] += factor * term[i]


@lean_kernel
def _tridiagonalise(matrix: Array, frame: Array, work: Array) -> None:
    """By Householder's reflections I - v vᵀ. The two diagonals go to work[0] and work[1]."""
    k, image, across = len(matrix), work[2], work[3]
    for a in range(k):
        v, squares, along = matrix[a], 0.0, 0.0
        work[0, a] = v[a]
        for b in range(k):
            v[b], image[b], across[b] = v[b] * (b > a), 0.0, 0.0
            squares += v[b] * v[b]
        work[1, a] = 0.0
        if not squares > 1e-290:
            continue
        work[1, a] = -math.copysign(math.sqrt(squares), v[a + 1])
        factor = 1 / math.sqrt(squares - work[1, a] * v[a + 1])
        v[a + 1] -= work[1, a]
        for b in range(a + 1, k):
            v[b] *= factor
            _add(image, v[b], matrix[b])
            _add(across, v[b], frame[b])
        for b in range(k):
            along += v[b] * image[b]
        _add(image, -along / 2, v)
        for b in range(a + 1, k):
            _add(matrix[b], -v[b], image)
            _add(matrix[b], -image[b], v)
            _add(frame[b], -v[b], across)


@inlined
def _is_joined(work: Array, a: int) -> bool:
    return bool(abs(work[1, a]) > _ROUNDING * (abs(work[0, a]) + abs(work[0, a + 1])) + 1e-150)


@lean_kernel
def _shifted_step(work: Array, first: int, last: int, frame: Array) -> None:
    """An implicit QR step with Wilkinson's shift, which chases a bulge down the diagonals."""
    d, e = work[0], work[1]
    half, corner = (d[last - 1] - d[last]) / 2, e[last - 1]
    shift = d[last] - corner * corner / (half + math.copysign(math.hypot(half, corner), half))
    x, bulge = d[first] - shift, e[first]
    for a in range(first, last):
        length = math.sqrt(x * x + bulge * bulge)
        c, s = (x / length, bulge / length) if length else (1.0, 0.0)
        if a > first:
            e[a - 1] = length
        turned = s * (d[a + 1] - d[a]) + 2 * c * e[a]
        d[a], d[a + 1], e[a] = d[a] + s * turned, d[a + 1] - s * turned, c * turned - e[a]
        if a + 1 < last:
            x, bulge, e[a + 1] = e[a], s * e[a + 1], c * e[a + 1]
        upper, lower = frame[a], frame[a + 1]
        for b in range(len(upper)):
            upper[b], lower[b] = c * upper[b] + s * lower[b], c * lower[b] - s * upper[b]
