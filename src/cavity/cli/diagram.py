"""`cavity diagram`: expand an iteration, describe a diagram, or test a matrix."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import App, Parameter

from cavity import diagrams, files
from cavity.cli.output import Flag, print_json, print_table, say
from cavity.diagrams.formulas import parse_coefficients, parse_iteration
from cavity.diagrams.notation import Drawable
from cavity.diagrams.parsing import is_diagram_text
from cavity.files.writing import atomic_file
from cavity.numerics.checks import fits_in_memory, whole_number
from cavity.numerics.types import Array

diagram = App(name="diagram")

_OUT, _SIZE = Parameter(alias="-o"), Parameter(alias="--n")
_MAY_BE_NEGATIVE = Parameter(allow_leading_hyphen=True)
_TIKZ_SUFFIXES = (".tex", ".tikz")


@diagram.default
def expand(
    text: Annotated[str, _MAY_BE_NEGATIVE],
    /,
    *,
    steps: int = 1,
    amp: Flag = False,
    exact: Flag = False,
    zero_diagonal: Flag = False,
    moments: int = 2,
    matrix: Path | None = None,
    size: Annotated[int | None, _SIZE] = None,
    out: Annotated[Path | None, _OUT] = None,
    json: Flag = False,
) -> None:
    """Expand an iteration in diagrams, or describe one diagram.

    Parameters
    ----------
    text
        A formula such as `A @ (A @ 1)^3`, in A, x, previous, n, mean, sum and sqrt. Or a diagram:
        edges such as `0-1 1-2` with root 0, a tree such as `(()())`, or a name such as `triangle`.
    steps
        Apply the formula this often. x starts as all ones, and previous as zero.
    amp
        Add the Onsager correction, and show it with the state evolution.
    exact
        Expand exactly for every n, not in the limit.
    zero_diagonal
        Drop the diagrams with loops from an exact expansion.
    moments
        How many moments of the limit to print.
    matrix
        Evaluate exactly on the symmetric matrix in this file.
    size
        Print the cost of evaluating at this n.
    out
        Draw the result: .svg, or .tex for TikZ. With --amp, each step is a row of trees.
    json
        Print JSON.
    """
    _check_picture(out)
    moments = whole_number("--moments", moments, 0, 100)
    picture: Drawable
    if is_diagram_text(text):
        if amp or steps != 1:
            raise ValueError(f"{text!r} is one diagram, but --amp and --steps need a formula.")
        picture = expansion = diagrams.Diagram(text)
        result = _description(expansion)
    else:
        function, result = parse_iteration(text, steps), {}
        if amp:
            picture = function = derivation = diagrams.derive(function)
            result = {"steps": derivation.formulas()}
            if json:
                result |= {"onsager": derivation.onsager, "variances": derivation.variances}
        if exact or zero_diagonal or matrix is not None or size is not None:
            picture = expansion = diagrams.expand(function, True, zero_diagonal=zero_diagonal)
            result["expansion"] = _terms(expansion) if json else str(expansion)
        else:
            state = derivation.state if amp else diagrams.expand(function)
            picture = picture if amp else state
            # The highest moment is the likeliest to be refused, so it goes first.
            found = [state.moment(k) for k in range(moments, 0, -1)][::-1]
            result |= {"state": _trees(state, json), "moments": found}
    if size is not None:
        plan = expansion.plan(size, zero_diagonal)
        names = ("n", "contractions", "treewidth", "matrix_products", "memory", "seconds")
        result["plan"] = {name: getattr(plan, name) for name in names} if json else plan
    if matrix is not None:
        result["values"] = np.atleast_1d(expansion.evaluate(_read_matrix(matrix))).tolist()
    _draw(picture, out)
    _show(result, json)


@diagram.command
def bp(
    *polynomials: Annotated[str, _MAY_BE_NEGATIVE],
    out: Annotated[Path | None, _OUT] = None,
    json: Flag = False,
) -> None:
    """Expand belief propagation and AMP exactly, and list their difference.

    Parameters
    ----------
    polynomials
        The ascending coefficients of each step: `1 0,0,0,1` is a constant and then a cube.
    out
        Draw both and their difference: .svg, or .tex for TikZ.
    json
        Print JSON.
    """
    _check_picture(out)
    if not polynomials:
        raise ValueError("No step was given. Try `cavity diagram bp 1 0,0,0,1`.")
    both = diagrams.amp_and_bp([parse_coefficients(text) for text in polynomials])
    named = {"amp": both.amp, "bp": both.bp, "difference": both.difference}
    result = {name: _terms(value) if json else str(value) for name, value in named.items()}
    _draw(both, out)
    _show(result | {"limit": _trees(both.difference.limit(), json)}, json)


@diagram.command
def histograms(
    *shapes: str,
    out: Annotated[Path, _OUT],
    size: Annotated[int, _SIZE] = 1000,
    draws: int = 10,
    seed: int = 0,
) -> None:
    """Plot the entries of diagrams on Gaussian matrices against their limits.

    Parameters
    ----------
    shapes
        The diagrams. By default a triangle, a path and a cherry: zero, Gaussian and Hermite.
    out
        The figure: .png, .svg or .pdf.
    size
        The number of rows.
    draws
        The number of matrices.
    seed
        The seed of the matrices.
    """
    from cavity.report.diagram_plots import plot_entry_laws
    from cavity.report.style import check_plot_path, save_figure

    check_plot_path(out)
    laws = diagrams.entry_laws(shapes or None, size, draws, whole_number("--seed", seed))
    save_figure(plot_entry_laws(laws), out)
    say(f"Wrote {out}.")


@diagram.command
def check(file: Path, /, *, tolerance: float = 0.1, json: Flag = False) -> None:
    """Measure how far a symmetric matrix is from a Wigner matrix, for state evolution.

    Parameters
    ----------
    file
        The matrix.
    tolerance
        The deviation that is allowed at any size.
    json
        Print JSON.
    """
    result = diagrams.wigner_distance(_read_matrix(file), tolerance)
    header = ("diagram", "statistic", "value", "gaussian", "allowed", "passed")
    rows = [(str(r.diagram), *(getattr(r, name) for name in header[1:])) for r in result.deviations]
    if json:
        names = ("n", "scale", "distance", "trusted", "verdict")
        deviations = [dict(zip(header, row, strict=True)) for row in rows]
        print_json({name: getattr(result, name) for name in names} | {"deviations": deviations})
    else:
        print_table(header, rows, digits=3)
        print(result.verdict)


def _description(shape: diagrams.Diagram) -> dict[str, Any]:
    try:
        limit = str(shape.limit())
    except ValueError:
        limit = "none: it is a random number that does not vanish"
    return {
        "edges": str(shape),
        "vertices": shape.vertices,
        "automorphisms": shape.automorphisms,
        "order": shape.order,
        "survives": shape.survives,
        "limit": limit,
    }


def _terms(expansion: diagrams.Expansion) -> list[dict[str, Any]]:
    return [
        {"vertices": shape.vertices, "edges": shape.edges, "coefficient": _plain(value)}
        for shape, value in expansion.terms.items()
    ]


def _plain(value: object) -> object:
    return value if isinstance(value, int | float | Fraction) else str(value)


def _trees(state: diagrams.State, json: bool) -> object:
    try:
        return state.terms if json else str(state)
    except ValueError as error:
        say(str(error))
        return None if json else "too many trees to list"


def _read_matrix(path: Path) -> Array:
    dataset = files.read(path)
    for note in dataset.notes:
        say(note)
    rows, columns = dataset.shape
    if rows != columns:
        raise ValueError(f"{path} has {rows:,} rows and {columns:,} columns, but must be square.")
    fits_in_memory(f"A dense copy of {path}", 24 * rows**2, "Use a part of the matrix.")
    values = dataset.matrix.entries(np.arange(rows), np.arange(rows))
    is_whole = np.abs(values).max() < 2**53 and np.array_equal(values, np.rint(values))
    return values.astype(np.int64) if is_whole else values


def _check_picture(out: Path | None) -> None:
    if out is not None and out.suffix.lower() not in (".svg", *_TIKZ_SUFFIXES):
        raise ValueError(f"--out is {out}, but must end in .svg, or in .tex for TikZ.")


def _draw(picture: Drawable, out: Path | None) -> None:
    if out is not None:
        with atomic_file(out) as scratch:
            is_tikz = out.suffix.lower() in _TIKZ_SUFFIXES
            scratch.write_text(picture.to_tikz() if is_tikz else picture.to_svg(), encoding="utf-8")
        say(f"Wrote {out}.")


def _show(result: dict[str, Any], json: bool) -> None:
    if json:
        print_json(result)
        return
    for line in result.pop("steps", ()):
        print(line)
    for name, value in result.items():
        print(f"{name}: {', '.join(map(str, value)) if isinstance(value, list) else value}")
