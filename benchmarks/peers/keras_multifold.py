"""MultiFold in plain Keras, by the recipe of arXiv:2105.09923."""

import keras
import numpy as np

from benchmarks.peers.exchange import serve
from benchmarks.peers.keras_classifier import classifier


def multifold(
    data: np.ndarray, sim: np.ndarray, gen: np.ndarray, iterations: int, epochs: int, patience: int, batch: int
) -> dict:
    def ratio(model: keras.Model, lower: tuple, upper: tuple) -> np.ndarray:
        x, weights = (np.concatenate(pair) for pair in zip(lower, upper, strict=True))
        label, order = np.repeat([0.0, 1.0], [len(lower[0]), len(upper[0])]), random.permutation(len(x))
        stop = keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)
        settings = {"epochs": epochs, "batch_size": batch, "validation_split": 0.2, "callbacks": [stop], "verbose": 0}
        model.fit(x[order], label[order], sample_weight=weights[order], **settings)
        f = model.predict(lower[0], batch_size=10_000, verbose=0)[:, 0]
        return f / (1 - f)

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    detector, particle = (classifier(x := keras.Input(level.shape[1:]), x) for level in (sim, gen))
    push = prior = np.full(len(sim), len(data) / len(sim))
    for _ in range(iterations):
        pull = push * ratio(detector, (sim, push), (data, np.ones(len(data))))
        push = prior * ratio(particle, (gen, prior), (gen, pull))
    return {"weights": push}


if __name__ == "__main__":
    serve(multifold)
