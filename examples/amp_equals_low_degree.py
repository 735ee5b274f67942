"""Why AMP equals the best polynomial of constant degree, in nine computed figures.

The argument is that of Montanari and Wein (2022). Each step prints what it shows and saves a figure
in the working folder.
"""

import argparse
import math
import textwrap

import numpy as np

import cavity
from cavity import lowdegree, priors
from cavity.graphs.layout import layout
from cavity.priors.channel import scalar_channel
from cavity.report.colours import BLUE, GREEN, GREY, RED
from cavity.report.lowdegree_plots import draw_comparison
from cavity.report.style import new_figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="use small sizes, to finish in seconds")
SMALL = parser.parse_args().small

MODEL = cavity.SpikedWigner(priors.Discrete([-1, 0, 2], [0.25, 0.5, 0.25]), snr=1)
SPARSE = priors.Bernoulli(0.02)
STORED_N, FREE_N = (300, 5_000) if SMALL else (3_000, 300_000)
SIZES = (50, 100, 200) if SMALL else (125, 250, 500, 1000, 2000)
DEGREE = 6 if SMALL else 20


def label_sizes(axes, quantity):
    axes.set_xticks(SIZES, map(str, SIZES))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="n", ylabel=quantity)


def the_model(left, right):
    """The data are Y = √(snr/n) θθᵀ + Z. The signal is n numbers, here -1, 0 or 2, under n²/2 of
    noise. No entry shows it, and it lifts one eigenvalue only just out of the noise."""
    sample = MODEL.sample(STORED_N // 2)
    order = np.argsort(sample.signal)
    left.imshow(sample.data[np.ix_(order, order)], cmap="RdBu", vmin=-3, vmax=3)
    left.set(title="Y, with rows sorted by the signal", xticks=[], yticks=[])
    spectrum = np.linalg.eigvalsh(sample.data / math.sqrt(len(order)))
    right.hist(spectrum, 60, color=GREY)
    right.plot(spectrum[-1], 3, "v", color=RED, label="the largest")
    right.set(xlabel="eigenvalue of A = Y/√n", ylabel="count")
    right.legend()


def the_onsager_term(left, right):
    """AMP repeats x ← A f(x) - ⟨f'⟩ f(the x before). Without the second term, each product echoes
    the step before. With it, x is a multiple of θ plus Gaussian noise."""
    run = lowdegree.compare_iterations(MODEL, STORED_N, steps=3)
    deviation = math.sqrt(run.variance[-1])
    grid = np.linspace(-4, 4, 200) * deviation
    density = np.exp(-0.5 * (grid / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))
    for axes, name in ((left, "uncorrected"), (right, "amp")):
        axes.hist(getattr(run, name)[-1] - run.mean[-1] * run.signal, 50, density=True, color=BLUE)
        axes.plot(grid, density, color=RED, label="predicted")
        title = f"{'with' if name == 'amp' else 'without'} the Onsager term"
        axes.set(title=title, xlabel="x less its signal, after 3 steps", xlim=2 * grid[[0, -1]])
    right.legend()


def state_evolution(left, right):
    """So two numbers describe each step, the gain and the variance, and each pair follows from the
    last. This state evolution holds for any function f, good or bad."""
    sample = MODEL.sample(FREE_N, matrix_free=True)
    for axes, name, f in ((left, "tanh", np.tanh), (right, "max(x, 0)", lambda x: x.clip(0))):
        predicted = cavity.state_evolution(MODEL, 8, denoiser=f)
        run = cavity.amp(sample.data, MODEL, 8, denoiser=f, signal=sample.signal)
        axes.plot([step.mse for step in predicted.history], label="state evolution")
        axes.plot([step.mse for step in run.history], "o", label=f"one run, n = {FREE_N:,}")
        axes.set(title=f"f = {name}", xlabel="step", ylabel="mean square error")
    right.legend()


def bayes_amp(left, right):
    """The best f is the posterior mean of θ given x. One number is then enough, the overlap q, and
    it climbs to the first fixed point of its map."""
    history = cavity.state_evolution(MODEL, 12).history
    overlaps = [step.overlap for step in history]
    x = np.linspace(-2.5, 3.5, 200)
    for step in (1, 3, 12):
        left.plot(x, MODEL.prior.posterior(x, overlaps[step - 1]).mean, label=f"step {step}")
    left.set(xlabel="x", ylabel="posterior mean")
    left.legend()
    grid = np.linspace(0, 0.8, 60)
    right.plot(grid, scalar_channel(MODEL.prior, grid).overlap, label="one step")
    right.plot(grid, grid, color=GREY, linewidth=0.8)
    stairs = np.repeat([0, *overlaps], 2)
    right.plot(stairs[:-1], stairs[1:], color=RED, linewidth=0.8, label="Bayes AMP")
    right.set(xlabel="overlap q", ylabel="next overlap")
    right.legend()


def the_phases(left, right):
    """For a sparse prior the map can have a second, better fixed point. The posterior mean reaches
    it and AMP does not. Could some other fast method? That is the question for polynomials."""
    snrs = np.linspace(300, 1300, 6 if SMALL else 101)
    found = [cavity.limits(cavity.SpikedWigner(SPARSE, snr)) for snr in snrs]
    amp, bayes = np.array([(each.amp.mse, each.bayes.mse) for each in found]).T
    left.plot(snrs, amp, color=GREEN, label="AMP")
    left.plot(snrs, bayes, ":", color=RED, label="Bayes error")
    left.fill_between(snrs, amp, bayes, color=RED, alpha=0.08, label="hard phase")
    left.set(title=str(SPARSE), xlabel="snr", ylabel="mean square error")
    left.legend()
    grid = np.geomspace(3e-4, 0.02, 100)
    for snr in (500, 900, 1200):
        gain = scalar_channel(SPARSE, snr * grid).overlap / grid
        right.semilogx(grid, gain, label=f"snr {snr}")
    right.axhline(1, color=GREY, linewidth=0.8)
    right.set(xlabel="overlap q", ylabel="next overlap / q: AMP stops at 1")
    right.legend()


def message_passing(left, right):
    """Messages along the edges leave out their recipient, so they never backtrack. A plain product
    does, which adds the Onsager term. AMP and the messages agree entry by entry. Fresh noise
    at each step gives the same law, but other entries."""
    runs = [lowdegree.compare_iterations(MODEL, n, steps=3) for n in SIZES]
    left.plot(runs[-1].onsager[-1], runs[-1].echo[-1], ".", markersize=2)
    left.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    left.set(xlabel="the Onsager term", ylabel="A f(z) less the next z")
    for name in ("amp", "fresh", "uncorrected"):
        right.loglog(
            SIZES, [run.distance(getattr(run, name))[-1] for run in runs], "o-", label=name
        )
    label_sizes(right, "mean square distance from the messages")
    right.legend()


def the_best_polynomial(left, right):
    """The best polynomial of degree D solves a linear system with one equation for each rooted
    multigraph. As n grows, the other graphs part from the trees and from the signal."""
    system = lowdegree.finite_system(MODEL, 2 if SMALL else 3, 10_000)
    order = np.argsort(~system.is_tree, kind="stable")
    scale = np.sqrt(system.M.diagonal())
    sizes = np.abs(system.M / np.outer(scale, scale))[np.ix_(order, order)]
    image = left.imshow(np.log10(sizes.clip(1e-4)), cmap="Blues")
    left.figure.colorbar(image, label="log₁₀ of the correlation")
    for line in (left.axhline, left.axvline):
        line(system.is_tree.sum() - 0.5, color=RED, linewidth=0.8)
    left.set(title="M at n = 10,000, with the trees first", xticks=[], yticks=[])
    ns = [10**k for k in range(1, 7)]
    systems, limit = [lowdegree.finite_system(MODEL, 2, n) for n in ns], lowdegree.mmse(MODEL, 2)
    right.loglog(ns, [np.abs(s.cross_block).max() for s in systems], "o-", label="trees × others")
    right.loglog(
        ns, [np.abs(s.c[~s.is_tree]).max() for s in systems], "o-", label="signal × others"
    )
    right.loglog(ns, [abs(s.mmse - limit) for s in systems], "o-", label="error less its limit")
    right.set(title="degree 2", xlabel="n")
    right.legend()


def trees(left, right):
    """So the best polynomial is a sum over trees. Letting distant vertices share a label changes it
    by only 1/n in mean square, and makes it message passing, which is AMP with many columns."""
    best = lowdegree.estimator(MODEL, 3, method="messages")
    system = best.by_tree()
    for index, (tree, value) in enumerate(zip(system.trees, system.coefficients, strict=True)):
        corner = complex(3.2 * (index % 4), -5.0 * (index // 4))
        points = np.array(layout(tree.size + 1, tree.edges))
        points += corner - complex(points.real.mean(), points.imag.max())
        for edge in tree.edges:
            left.plot(points[list(edge)].real, points[list(edge)].imag, "o-", color=GREY, ms=4)
        left.plot(points[0].real, points[0].imag, "s", color=RED, markersize=5)
        left.text(corner.real, corner.imag + 0.6, f"{value:+.3f}", ha="center")
    left.set(title="the best polynomial of degree 3", xlim=(-1.5, 11.5), ylim=(-8.5, 1.5))
    left.axis("off")
    gaps = [lowdegree.remainder(MODEL, "((())())", n) for n in SIZES]
    right.loglog(SIZES, gaps, "o-", label="one tree: distinct labels or not (exact)")
    for method, style in (("matrix-amp", "o-"), ("products", "x--")):
        other = lowdegree.estimator(MODEL, 3, method=method)
        gaps = []
        for n in SIZES:
            draws = [MODEL.sample(n, seed).data for seed in range(1 if SMALL else 9)]
            gaps.append(np.median([np.mean((best(y) - other(y)) ** 2) for y in draws]))
        right.loglog(SIZES, gaps, style, label=f"messages against {method} (simulated)")
    label_sizes(right, "mean square difference")
    right.set_ylim(top=10 * right.get_ylim()[1])
    right.legend()


def the_match(left, right):
    """No AMP beats Bayes AMP, so no polynomial does. And polynomials can approximate Bayes AMP. So
    the best error falls to AMP's as the degree grows, and in the hard phase it stops there."""
    draw_comparison(left, lowdegree.compare(MODEL, DEGREE))
    sample, degrees = MODEL.sample(FREE_N, matrix_free=True), range(1, 4 if SMALL else 9)
    errors = [
        np.mean((lowdegree.estimator(MODEL, d)(sample.data) - sample.signal) ** 2) for d in degrees
    ]
    left.plot(degrees, errors, "x", color="black", zorder=5, label=f"one run, n = {FREE_N:,}")
    left.legend()
    draw_comparison(right, lowdegree.compare(cavity.SpikedWigner(SPARSE, 900), DEGREE))
    right.set(title=f"{SPARSE}, snr 900")


STEPS = (
    the_model,
    the_onsager_term,
    state_evolution,
    bayes_amp,
    the_phases,
    message_passing,
    the_best_polynomial,
    trees,
    the_match,
)
for number, step in enumerate(STEPS, start=1):
    name = f"{number}-{step.__name__.replace('_', '-')}.png"
    with new_figure(8, 3.2) as figure:
        step(*figure.subplots(1, 2))
        figure.savefig(name, dpi=40 if SMALL else 200)
    print(name, textwrap.fill(" ".join(step.__doc__.split()), 100), "", sep="\n")
