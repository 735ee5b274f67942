"""Follow a page of the manual as a reader would, in the working folder: `follow.py PAGE`.

Its `python` blocks run in order. On a walk, so do the lines of its `bash` blocks. Blocks marked
`py` or `console` need files or programs that the page does not provide, and are not run.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

from cavity.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
WALKS = ("ancestry", "single-cells", "fine-mapping")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


def run_command(line):
    program, *arguments = shlex.split(line)
    if program == "python":
        with mock.patch("sys.argv", arguments):
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    elif program != "cavity" or main(arguments):
        raise RuntimeError(f"This line of the manual failed: {line}")


def follow(page, *, has_files=False):
    """Return the page's variables. With `has_files`, a walk does not simulate its input."""
    if page.stem in WALKS:
        for line in "".join(blocks(page, "bash")).splitlines():
            if not (has_files and "walk_files.py" in line):
                run_command(line)
    Path("page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    return runpy.run_path("page.py")


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
