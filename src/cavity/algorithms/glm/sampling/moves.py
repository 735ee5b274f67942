"""The moves of the sampler, each of which leaves the posterior as it is.

A coefficient is the sum of a background, which is normal, and an effect, which is 0 or comes from
one of two normal slabs. The moves see the data through a block's Gram matrix XᵀX and its fields
Xᵀ(y - Xβ), and keep the fields up to date.
"""

import math

import numpy as np
from scipy.special import ndtri

from cavity.numerics.compiled import inlined, kernel, lean_kernel
from cavity.numerics.types import Array

NOISE, BACKGROUND, VARIANCES, ODDS, CENTRES = 0, 1, 2, 4, 6
"""The places in a row of parameters. The last three start pairs, with an entry for each slab."""
EFFECT, SPREAD, SLAB = range(3)
"""The rows of a state: the effects, the background, and each effect's slab (1 or 2) or 0."""

# A move that sums out m effects in a block of B features takes m²B/2 multiplications.
_JUMP_COST = 6e4
_NEGLIGIBLE = 25.0
_QUANTILES = ndtri((np.arange(4097) + 0.5) / 4097)
_QUANTILES /= np.sqrt(np.mean((_QUANTILES[1:] + _QUANTILES[:-1]) ** 2) / 4)


@kernel
def visit(
    grams: Array,
    columns: Array,
    fields: Array,
    states: Array,
    parameters: Array,
    totals: Array,
    jumps: int,
    together: int,
    spreads: bool,
    stream: Array,
) -> Array:
    """Move each chain within one block. Returns the coefficients' changes, and the backgrounds.

    The chains have a Gram matrix each, or share one. `together` effects are drawn jointly. The
    background stays as it is unless `spreads`, which makes a sweep cheap where effects are few.
    `stream` holds one uint64, the state of the random numbers.
    """
    chains, size = fields.shape
    changes, state = np.empty((2, chains, size)), np.empty((3, size))
    for chain in range(chains):
        gram, field, own = grams[chain % len(grams)], fields[chain], parameters[chain]
        for row in range(3):
            for j in range(size):
                state[row, j] = states[chain, row, columns[j]]
        _sweep(gram, field, state, own, totals[chain], columns, spreads, stream)
        for _ in range(jumps):
            _jump(gram, field, state, own, int(math.sqrt(_JUMP_COST / size)), True, stream)
        if together:
            _jump(gram, field, state, own, together, False, stream)
        for j in range(size):
            moved = state[SPREAD, j] - states[chain, SPREAD, columns[j]]
            changes[0, chain, j] = moved + state[EFFECT, j] - states[chain, EFFECT, columns[j]]
            changes[1, chain, j] = state[SPREAD, j]
            for row in range(3):
                states[chain, row, columns[j]] = state[row, j]
    return changes


@lean_kernel
def _sweep(
    gram: Array,
    field: Array,
    state: Array,
    parameters: Array,
    totals: Array,
    columns: Array,
    spreads: bool,
    stream: Array,
) -> None:
    """Draw each coefficient given the others, and add the moments of that law to `totals`.

    They are 1; then 1, β and β² in the event of an effect; then β and β² in the other event.
    """
    weight, v0 = 1 / parameters[NOISE], parameters[BACKGROUND] * spreads
    v1, v2 = v0 + parameters[VARIANCES], v0 + parameters[VARIANCES + 1]
    for j in range(len(field)):
        held = 0.0 if spreads else state[SPREAD, j]
        old, precision = state[EFFECT, j] + state[SPREAD, j] - held, gram[j, j] * weight
        h = field[j] * weight + precision * old
        e0, s0, m0 = _normal_posterior(h, precision, 0.0, v0)
        e1, s1, m1 = _normal_posterior(h, precision, parameters[CENTRES], v1)
        e2, s2, m2 = _normal_posterior(h, precision, parameters[CENTRES + 1], v2)
        peak = max(e0, e1, e2)
        w0 = math.sqrt(s0) * math.exp(max(e0 - peak, -300.0))
        w1 = math.sqrt(s1) * math.exp(max(e1 - peak, -300.0)) * parameters[ODDS]
        w2 = math.sqrt(s2) * math.exp(max(e2 - peak, -300.0)) * parameters[ODDS + 1]
        share, sums = 1 / (w0 + w1 + w2), totals[columns[j]]
        w0, w1, w2 = w0 * share, w1 * share, w2 * share
        sums[0] += 1
        sums[1] += w1 + w2
        sums[2] += w1 * (held + m1) + w2 * (held + m2)
        sums[3] += w1 * ((held + m1) ** 2 + v1 * s1) + w2 * ((held + m2) ** 2 + v2 * s2)
        sums[4] += w0 * (held + m0)
        sums[5] += w0 * ((held + m0) ** 2 + v0 * s0)
        pick = _uniform(stream)
        slab = 0 if pick < w0 else 1 if pick < w0 + w1 else 2
        if slab:
            mean, prior, shrink = (m1, v1, s1) if slab == 1 else (m2, v2, s2)
            new = mean + math.sqrt(prior * shrink) * _normal(stream)
            spread = v0 / prior * (new - parameters[CENTRES + slab - 1])
            spread += math.sqrt(v0 * (1 - v0 / prior)) * _normal(stream)
        else:
            new = spread = m0 + math.sqrt(v0 * s0) * _normal(stream)
        state[EFFECT, j], state[SPREAD, j], state[SLAB, j] = new - spread, held + spread, slab
        if new != old:
            for i in range(len(field)):
                field[i] -= (new - old) * gram[j, i]


@inlined
def _normal_posterior(
    h: float, precision: float, centre: float, variance: float
) -> tuple[float, float, float]:
    """The exponent of the Bayes factor, the share of the prior's variance left, and the mean."""
    shrink = 1 / (1 + precision * variance)
    mean = shrink * (centre + variance * h)
    return 0.5 * (h * mean + shrink * centre * (h - precision * centre)), shrink, mean


@kernel
def _jump(
    gram: Array,
    field: Array,
    state: Array,
    parameters: Array,
    most: int,
    relocates: bool,
    stream: Array,
) -> None:
    """Draw the sizes of up to `most` effects jointly.

    If it `relocates`, one effect is first added, removed or moved anywhere in the block, with those
    sizes summed out. That crosses between linked features, where single steps would be stuck.
    """
    first, second = math.sqrt(parameters[ODDS]), math.sqrt(parameters[ODDS + 1])
    slab = 1 if _uniform(stream) * (first + second) < first else 2
    members = np.flatnonzero(state[SLAB] == slab)
    others = len(members)
    if relocates and others and _uniform(stream) < 0.5:
        _set(gram, field, state, members[int(_uniform(stream) * others)], 0.0, 0)
        others -= 1
    elif relocates and not others and _uniform(stream) < 0.5:
        return
    chosen = _some_effects(state[SLAB], most, stream)
    count, weight = len(chosen), 1 / parameters[NOISE]
    # What is drawn is the change of each size, so that the fields are updated only once.
    lower, white = np.zeros((count, count)), np.empty(count)
    for a in range(count):
        row, own = gram[chosen[a]], int(state[SLAB, chosen[a]]) - 1
        for b in range(a):
            lower[a, b] = (row[chosen[b]] * weight - _dot(lower[a], lower[b], b)) / lower[b, b]
        left, prior = (
            row[chosen[a]] * weight - _dot(lower[a], lower[a], a),
            1 / parameters[VARIANCES + own],
        )
        lower[a, a] = math.sqrt(max(left, 0.0) + prior)
        gap = parameters[CENTRES + own] - state[EFFECT, chosen[a]]
        pull = field[chosen[a]] * weight + prior * gap
        white[a] = (pull - _dot(lower[a], white, a)) / lower[a, a]
    if relocates:
        links, h, precision = _summed_out(gram, field, weight, chosen, lower, white)
        centre, variance = parameters[CENTRES + slab - 1], parameters[VARIANCES + slab - 1]
        odds = parameters[ODDS + slab - 1] / (others + 1)
        new = _position(h, precision, state[SLAB], centre, variance, odds, stream)
        if new >= 0:
            _, shrink, mean = _normal_posterior(h[new], precision[new], centre, variance)
            effect = mean + math.sqrt(variance * shrink) * _normal(stream)
            _set(gram, field, state, new, effect, slab)
            for a in range(count):
                white[a] -= links[a, new] * effect
    for a in range(count - 1, -1, -1):
        j, change = chosen[a], (white[a] + _normal(stream)) / lower[a, a]
        for b in range(a):
            white[b] -= lower[a, b] * change
        _set(gram, field, state, j, state[EFFECT, j] + change, int(state[SLAB, j]))


@kernel
def _some_effects(slabs: Array, most: int, stream: Array) -> Array:
    """A random choice, in which those of the second, wider slab come first."""
    chosen, count = np.empty(len(slabs), np.int64), 0
    for slab in (2, 1):
        first = count
        for j in range(len(slabs)):
            if slabs[j] == slab:
                chosen[count] = j
                count += 1
        if count > most:
            for a in range(first, most):
                b = a + int(_uniform(stream) * (count - a))
                chosen[a], chosen[b] = chosen[b], chosen[a]
            break
    return chosen[: min(count, most)]


@kernel
def _summed_out(
    gram: Array, field: Array, weight: float, chosen: Array, lower: Array, white: Array
) -> tuple[Array, Array, Array]:
    """Each feature's links to the `chosen`, and its field and precision with those summed out."""
    size = len(field)
    links, h, precision = np.empty((len(chosen), size)), np.empty(size), np.empty(size)
    for j in range(size):
        h[j], precision[j] = field[j] * weight, gram[j, j] * weight
    for a in range(len(chosen)):
        link, row = links[a], gram[chosen[a]]
        for j in range(size):
            link[j] = row[j] * weight
        for b in range(0, a, 3):
            # Three earlier links at a time spare most of the stores.
            c, d = min(b + 1, a - 1), min(b + 2, a - 1)
            u, v, w = lower[a, b], lower[a, c] * (c > b), lower[a, d] * (d > c)
            first, second, third = links[b], links[c], links[d]
            for j in range(size):
                link[j] -= u * first[j] + v * second[j] + w * third[j]
        factor, pull = 1 / lower[a, a], white[a]
        for j in range(size):
            link[j] *= factor
            h[j] -= link[j] * pull
            precision[j] = max(precision[j] - link[j] ** 2, 0.0)
    return links, h, precision


@kernel
def _position(
    h: Array,
    precision: Array,
    slabs: Array,
    centre: float,
    variance: float,
    odds: float,
    stream: Array,
) -> int:
    """Where one more effect lies, in proportion to its Bayes factor; -1 for nowhere."""
    weights, peak = np.empty(len(h)), 0.0
    for j in range(len(h)):
        weights[j] = _normal_posterior(h[j], precision[j], centre, variance)[0] * (slabs[j] == 0)
    for j in range(len(h)):
        peak = max(peak, weights[j])
    total = nowhere = math.exp(-min(peak, 300.0)) / odds
    for j in range(len(h)):
        if slabs[j] == 0 and weights[j] > peak - _NEGLIGIBLE:
            total += math.exp(weights[j] - peak) / math.sqrt(1 + variance * precision[j])
        weights[j] = total
    pick = _uniform(stream) * total
    if pick >= nowhere:
        for j in range(len(h)):
            if pick < weights[j]:
                return j
    return -1


@lean_kernel
def _set(gram: Array, field: Array, state: Array, j: int, effect: float, slab: int) -> None:
    change = effect - state[EFFECT, j]
    state[EFFECT, j], state[SLAB, j] = effect, slab
    for i in range(len(field)):
        field[i] -= change * gram[j, i]


@lean_kernel
def _dot(first: Array, second: Array, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += first[i] * second[i]
    return total


@lean_kernel
def _uniform(stream: Array) -> float:
    """By SplitMix64. Handing a NumPy generator to a kernel takes as long as a small sweep."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (stream[0] ^ (stream[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@lean_kernel
def _normal(stream: Array) -> float:
    place = _uniform(stream) * (len(_QUANTILES) - 1)
    below = int(place)
    return float(_QUANTILES[below] + (place - below) * (_QUANTILES[below + 1] - _QUANTILES[below]))
