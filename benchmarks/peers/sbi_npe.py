"""The default NPE of the `sbi` package. The time is that of training."""

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

from benchmarks.peers.exchange import serve, timed


def npe(samples: int, **arrays: np.ndarray) -> dict:
    theta, x, reach, observed = (torch.as_tensor(arrays[name]).float() for name in ("theta", "x", "reach", "observed"))
    torch.manual_seed(0)
    inference = NPE(BoxUniform(-reach, reach), show_progress_bars=False).append_simulations(theta, x)
    _, seconds = timed(inference.train)
    drawn = inference.build_posterior().sample((samples,), x=observed, show_progress_bars=False)
    return {"samples": drawn.numpy(), "seconds": seconds}


if __name__ == "__main__":
    serve(npe)
