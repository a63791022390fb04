"""The `omnifold` package with its own default network, on the schedule of arXiv:2105.09923."""

import keras
import numpy as np
from omnifold import MLP, DataLoader, MultiFold
from omnifold.net import weighted_binary_crossentropy

from benchmarks.peers.exchange import serve


def multifold(
    data: np.ndarray, sim: np.ndarray, gen: np.ndarray, iterations: int, epochs: int, patience: int, batch: int
) -> dict:
    keras.utils.set_random_seed(0)
    samples = DataLoader(reco=data, normalize=True), DataLoader(reco=sim, gen=gen, normalize=True)
    schedule = {"niter": iterations, "epochs": epochs, "early_stop": patience, "batch_size": batch, "lr": 1e-3}
    unfolding = MultiFold("benchmark", MLP(sim.shape[1]), MLP(gen.shape[1]), *samples, **schedule)
    # It clones its compiled models, for which Keras 3.16 has to be told the loss.
    with keras.saving.custom_object_scope({"weighted_binary_crossentropy": weighted_binary_crossentropy}):
        unfolding.Unfold()
    return {"weights": unfolding.weights_push}


if __name__ == "__main__":
    serve(multifold)
