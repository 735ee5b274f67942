"""`cavity demo`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cavity.cli.denoise import write_results
from cavity.cli.output import Flag, print_json, print_table, progress_bar, say
from cavity.denoising.demonstration import Planted
from cavity.denoising.job import denoise
from cavity.files.writing import output_folder
from cavity.numerics.checks import whole_number
from cavity.report.denoising.verdict import size, verdict
from cavity.report.scatter import Labels


def demo(
    *,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    seed: int = 0,
    json: Flag = False,
) -> None:
    """Denoise a built-in problem, and measure the result and PCA's against the truth.

    Parameters
    ----------
    out
        A folder for the results and the report, as `cavity denoise` writes them.
    seed
        Draws another problem.
    json
        Print the errors as JSON.
    """
    problem = Planted.sample(whole_number("--seed", seed))
    with output_folder(out) if out else nullcontext() as folder, progress_bar() as progress:
        fit = denoise(problem.dataset, progress=progress)
        if folder:
            labels = Labels("true group", problem.groups)
            write_results(folder, fit, problem.dataset, "the built-in problem", labels)
    errors = {
        "Cavity": {"predicted": fit.error, "measured": problem.error(fit.scores)},
        "PCA": {"predicted": fit.pca_error, "measured": problem.error(fit.pca_scores)},
    }
    if json:
        print_json({"rank": fit.rank, **errors})
    else:
        print(f"Three hidden groups in {size(problem.dataset)} of noise.\n{verdict(fit)}\n")
        rows = [(name, *(each.mean() for each in both.values())) for name, both in errors.items()]
        print_table(("", "predicted error", "measured error"), rows if fit.rank else [], digits=2)
        print("\nAn error is the share of the scores' variance that is noise: 0 exact, 1 chance.")
    say(f"Open {out / 'report.html'}" if out else "Add --out demo/ for a report with plots.")
