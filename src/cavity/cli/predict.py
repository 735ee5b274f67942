"""`cavity predict`: the errors of AMP, PCA and the best estimator, with no simulation."""

import textwrap
from typing import Any

import numpy as np

import cavity
from cavity.cli.network_specs import NOT_GIVEN, MatrixOrNetwork
from cavity.cli.output import Flag, PlotPath, print_json, print_table
from cavity.theory.evolution.records import Prediction
from cavity.theory.formatting import brief
from cavity.theory.limits import Limits
from cavity.theory.predictions import needs_search
from cavity.theory.spiked.pca import PCALimit, pca_limit
from cavity.theory.thresholds import NAMES, Thresholds

_STEPS_SHOWN = 12


def predict(
    *,
    model: MatrixOrNetwork = NOT_GIVEN,
    steps: int | None = None,
    start: str | None = None,
    plot: PlotPath = None,
    json: Flag = False,
) -> None:
    """Predict the errors of AMP, PCA and the best possible method for a model, as n grows.

    Parameters
    ----------
    steps
        Follow AMP for this many steps. The default is to its fixed point.
    start
        Where AMP starts: mean or spectral. The default is spectral if the prior has mean zero.
    plot
        Draw the errors in this file: .png, .pdf or .svg.
    json
        Print JSON, with every step.
    """
    built = model.build()
    if model.groups is not None and (steps is not None or start or plot):
        raise ValueError(
            "--steps, --start and --plot follow AMP, but a network's prediction is of belief "
            "propagation at its fixed point. Drop them; cavity phase --groups draws a plot."
        )
    best = cavity.limits(built)
    marks = None if needs_search(built) else cavity.thresholds(built)
    prediction = None if model.groups else cavity.state_evolution(built, steps, start=start)
    is_spiked = isinstance(built, cavity.SpikedWigner | cavity.SpikedRectangular)
    pca = pca_limit(built) if is_spiked else None
    if plot is not None and prediction is not None:
        from cavity.report.prediction import plot_prediction
        from cavity.report.style import save_figure

        save_figure(plot_prediction(built, prediction, best, marks), plot)
    if json:
        print_json(_as_json(built, best, marks, prediction, pca))
        return
    print(built)
    _paragraph(f"Phase: {best.phase}. {best.phase.meaning} {best.caveat}")
    _print_errors(best, pca)
    _paragraph(_thresholds_in_words(marks))
    if prediction is not None:
        _print_steps(prediction, everything=steps is not None)


def _as_json(
    model: Any,
    best: Limits,
    marks: Thresholds | None,
    prediction: Prediction | None,
    pca: PCALimit | None,
) -> dict[str, object]:
    names = ("phase", "note", "q_amp", "q_bayes", "mmse", "matrix_mmse", "mutual_information")
    return {
        "model": repr(model),
        **{name: getattr(best, name) for name in names},
        "amp_mse": best.amp.mse,
        "test_error": best.test_error,
        "fixed_points": best.fixed_points,
        "pca": pca,
        "thresholds": marks,
        "state_evolution": None if prediction is None else _steps_as_json(prediction),
    }


def _steps_as_json(prediction: Prediction) -> dict[str, object]:
    history = [{"step": s.step, "overlap": s.overlap, "mse": s.mse} for s in prediction.history]
    names = ("overlap", "mse", "status", "message")
    return {name: getattr(prediction, name) for name in names} | {"history": history}


def _paragraph(text: str) -> None:
    print(f"\n{textwrap.fill(text, 88)}")


def _cell(value: Any) -> Any:
    return brief(value) if isinstance(value, tuple | np.ndarray) else value


def _print_errors(best: Limits, pca: PCALimit | None) -> None:
    rows = [] if pca is None else [("PCA, best rescaled", pca.overlap, pca.mse)]
    rows += [("AMP", best.q_amp, best.amp.mse), ("best possible", best.q_bayes, best.mmse)]
    print()
    print_table(("method", "overlap", "mse"), ([*map(_cell, row)] for row in rows), best.digits)
    matrix = "" if best.matrix_mmse is None else f" Matrix MMSE: {best.matrix_mmse:.6g}."
    information = brief(best.mutual_information, best.digits)
    _paragraph(f"Mutual information / n: {information} nats.{matrix}")
    if best.test_error is not None:
        errors = [brief(point.test_error, best.digits) for point in (best.amp, best.bayes)]
        _paragraph(f"Error on a new sample: {errors[0]} for AMP, and {errors[1]} at best.")
    if len(best.fixed_points) > 1:
        print()
        points = [
            ("stable" if point.stable else "unstable", _cell(point.overlap), point.potential)
            for point in best.fixed_points
        ]
        print_table(("fixed point", "overlap", "potential"), points, best.digits)


def _thresholds_in_words(marks: Thresholds | None) -> str:
    if marks is None:
        return "The thresholds of this prior need a long search. In Python, use cavity.thresholds."
    values = {name: getattr(marks, name) for name in NAMES}
    listed = ", ".join(
        f"{name} {value:.{marks.digits}g}" for name, value in values.items() if value is not None
    )
    text = f"Thresholds in {marks.parameter}: {listed or 'none'}."
    for each in marks.transitions[1:]:
        ends = (brief(value, marks.digits) for value in (each.information, each.algorithmic))
        text += f" It is hard again from {' to '.join(ends)}."
    if marks.first_order:
        return text
    # Few digits mean Monte Carlo, which cannot see a narrow one.
    if marks.digits <= 2:
        return f"{text} No hard phase wider than about 1% was found."
    return f"{text} There is no hard phase."


def _print_steps(prediction: Prediction, everything: bool) -> None:
    history = prediction.history
    if not everything and len(history) > _STEPS_SHOWN:
        history = (*history[: _STEPS_SHOWN - 1], history[-1])
    print(f"\nState evolution of AMP ({prediction.status}):")
    print_table(
        ("step", "overlap", "mse"), ((s.step, _cell(s.overlap), _cell(s.mse)) for s in history), 6
    )
    if prediction.message:
        _paragraph(prediction.message)
