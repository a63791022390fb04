"""The default NPE of the `sbi` package. It needs only `sbi`, so it can run in an environment of its own.

python -m benchmarks.sbi_peer SIMULATIONS.npz     # prints the CPU seconds of training
"""

import contextlib
import sys
import tempfile

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

from benchmarks.timing import cpu_seconds


def main(path: str) -> None:
    arrays = {name: torch.as_tensor(value, dtype=torch.float32) for name, value in np.load(path).items()}
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # It writes logs to the working folder, and progress to standard output.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        inference = NPE(BoxUniform(-arrays["reach"], arrays["reach"]), show_progress_bars=False)
        inference.append_simulations(arrays["theta"], arrays["x"])
        seconds = cpu_seconds(inference.train)
    print(seconds)


if __name__ == "__main__":
    main(sys.argv[1])
