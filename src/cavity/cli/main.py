"""The `cavity` command: its subcommands, and how it ends."""

import atexit
import codecs
import errno
import gc
import io
import os
import signal
import sys
import unicodedata
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from cavity.numerics.control_groups import cpu_quota

BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_LIKENESSES = {"×": "x", "−": "-", "–": "-", "±": "+/-", "≤": "<=", "≥": ">="}

# The help lines are here so that `cavity --help` imports no command.
_COMMANDS = {
    "demo": "Denoise a built-in problem, beside PCA.",
    "denoise": "Find the components of a matrix in a file, with their predicted errors.",
    "transform": "Score new samples with a saved fit.",
    "communities": "Find the groups of a network.",
    "regress": "Predict one column of a table from the others.",
    "regress-summary": "Fine-map a GWAS and make its score, from summary statistics.",
    "predict": "Predict the errors of AMP, PCA and the best possible method for a model.",
    "simulate": "Run AMP on a sample of a model, beside its prediction.",
    "phase": "Draw the phase diagram of a family of models.",
    "optimise": "Maximise a spin glass's energy by incremental AMP, beside the Parisi formula.",
    "lowdegree": "Compute the least error of a polynomial estimator.",
    "diagram": "Expand an iteration in diagrams.",
}


def _application() -> App:
    app = App(
        name="cavity",
        help="Find faint structure in noisy matrices, and predict how well anyone can.",
        default_parameter=Parameter(negative_iterable=()),
        exit_on_error=False,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, summary) in enumerate(_COMMANDS.items()):
        module = name.replace("-", "_")
        app.command(f"cavity.cli.{module}:{module}", name=name, help=summary, sort_key=order)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    if arguments is None:
        _prepare_process()
    try:
        _application()(sys.argv[1:] if arguments is None else list(arguments))
        sys.stdout.flush()
    except CycloptsError:
        return BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again as it exits, which would print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (ValueError, OSError, MemoryError) as error:
        print(f"cavity: error: {_describe(error)}", file=sys.stderr)
        return BAD_INPUT
    return 0


def _prepare_process() -> None:
    # Imports make objects by the hundred thousand, and hardly any garbage. Searching them for
    # cycles, at the usual pace and again on the way out, would take a third of a short job.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # A job scheduler or a closed terminal ends a job with these, which would leave scratch files.
    for name in ("SIGTERM", "SIGHUP"):
        # Under nohup a hang-up stays ignored.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    codecs.register_error("cavity", _plainly)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cavity")
    # BLAS, Numba and Arrow count the machine's cores when they are imported.
    if sys.platform == "linux" and (quota := cpu_quota()) < len(os.sched_getaffinity(0)):
        os.environ.setdefault("OMP_NUM_THREADS", str(int(quota)))


def _plainly(error: UnicodeError) -> tuple[str, int]:
    """What a terminal without Unicode shows: R2 for R², and an escape where nothing is alike."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    like = unicodedata.normalize("NFKD", _LIKENESSES.get(character, character))
    return like.encode("ascii", "ignore").decode() or ascii(character)[1:-1], error.start + 1


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return f"standard output, or the cache of compiled kernels: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"the job needs more memory than this machine has. {error}".strip()
    return str(error)
