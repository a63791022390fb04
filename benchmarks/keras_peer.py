"""The recipe of arXiv:2105.09923 in plain Keras, on the Z+jet files.

python -m benchmarks.keras_peer DATA WEIGHTS.npy     # MultiFold, five iterations
"""

import sys
from pathlib import Path

import keras
import numpy as np

from benchmarks.timing import cpu_seconds

MC = ("sm_0", "sm_1")
ITERATIONS, LEAST_EPOCHS, PFN_BATCH = 5, 11, 10_000


def field(data: Path, files: tuple[str, ...], name: str) -> np.ndarray:
    return np.concatenate([np.load(data / f"{file}.npz")[name] for file in files])


def classifier(inputs: object, hidden: object) -> keras.Model:
    for _ in range(3):
        hidden = keras.layers.Dense(100, "relu")(hidden)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile("adam", "binary_crossentropy")
    return model


def multifold(data: Path) -> np.ndarray:
    def ratio(model: keras.Model, lower: tuple, upper: tuple) -> np.ndarray:
        x, weights = (np.concatenate(pair) for pair in zip(lower, upper, strict=True))
        label, order = np.repeat([0.0, 1.0], [len(lower[0]), len(upper[0])]), random.permutation(len(x))
        stop = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
        settings = {"epochs": 20, "batch_size": 500, "validation_split": 0.2, "callbacks": [stop], "verbose": 0}
        model.fit(x[order], label[order], sample_weight=weights[order], **settings)
        f = model.predict(lower[0], batch_size=10_000, verbose=0)[:, 0]
        return f / (1 - f)

    keras.utils.set_random_seed(0)
    random, observed = np.random.default_rng(0), field(data, ("nature",), "sim_observables")
    sim, gen = (field(data, MC, f"{level}_observables") for level in ("sim", "gen"))
    observed, sim, gen = ((x - like.mean(0)) / like.std(0) for x, like in ((observed, sim), (sim, sim), (gen, gen)))
    detector, particle = (classifier(x := keras.Input((10,)), x) for _ in range(2))
    push = prior = np.full(len(sim), len(observed) / len(sim))
    for _ in range(ITERATIONS):
        pull = push * ratio(detector, (sim, push), (observed, np.ones(len(observed))))
        push = prior * ratio(particle, (gen, prior), (gen, pull))
    return push


def padded_pfn_seconds(data: Path, level: str) -> tuple[float, float]:
    """CPU time a jet, to train and to evaluate the PFN on particles padded to the largest jet."""
    counts = field(data, MC, f"{level}_counts")
    used = np.arange(counts.max()) < counts[:PFN_BATCH, None]
    padded = np.zeros((*used.shape, 4), np.float32)
    padded[used] = np.column_stack([field(data, MC, f"{level}_particles"), field(data, MC, f"{level}_pid") / 2212])[
        : used.sum()
    ]
    x, label = [padded, field(data, MC, f"{level}_observables")[:PFN_BATCH, :3] / 100], np.arange(PFN_BATCH) % 2

    particles, features = keras.Input(padded.shape[1:]), keras.Input((3,))
    hidden = particles
    for width in (200, 200, 256):
        hidden = keras.layers.Dense(width, "relu")(hidden)
    latent = keras.layers.Dot(axes=1)([keras.ops.cast(particles[:, :, 0] > 0, "float32"), hidden])
    model = classifier([particles, features], keras.layers.Concatenate()([latent, features]))
    training = cpu_seconds(lambda: model.fit(x, label, batch_size=PFN_BATCH, verbose=0), repeats=3)
    evaluation = cpu_seconds(lambda: model.evaluate(x, label, batch_size=PFN_BATCH, verbose=0), repeats=2)
    return training / PFN_BATCH, evaluation / PFN_BATCH


if __name__ == "__main__":
    np.save(sys.argv[2], multifold(Path(sys.argv[1])))
