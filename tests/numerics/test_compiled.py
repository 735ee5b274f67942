import subprocess
import sys

import numba

from cavity.numerics import compiled

SCRIPT = """
import sys
import numpy as np
from cavity.numerics.compiled import kernel

@kernel
def doubled(x):
    return 2 * x

print(doubled(np.ones(2)).sum(), len(doubled.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""


def test_a_second_process_loads_a_kernel_without_the_compiler(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    first, second = (
        subprocess.check_output([sys.executable, tmp_path / "job.py"], text=True).split()
        for _ in range(2)
    )
    assert first == ["4.0", "0", "True"]
    assert second == ["4.0", "1", str(numba.version_info.short > compiled._LAST_TRIED)]
