"""The time a jet that the PFN of arXiv:2105.09923 takes in Keras, on one batch of padded particles."""

import keras
import numpy as np

from benchmarks.peers.exchange import serve, timed
from benchmarks.peers.keras_classifier import classifier


def one_batch(particles: np.ndarray, features: np.ndarray) -> dict:
    inputs = [keras.Input(array.shape[1:]) for array in (particles, features)]
    hidden = inputs[0]
    for width in (200, 200, 256):
        hidden = keras.layers.Dense(width, "relu")(hidden)
    latent = keras.layers.Dot(axes=1)([keras.ops.cast(inputs[0][:, :, 0] > 0, "float32"), hidden])
    model = classifier(inputs, keras.layers.Concatenate()([latent, inputs[1]]))
    batch = {"x": [particles, features], "y": np.arange(len(features)) % 2, "batch_size": len(features), "verbose": 0}
    training = min(timed(lambda: model.fit(**batch))[1] for _ in range(3))
    return {"seconds": training, "evaluation": min(timed(lambda: model.evaluate(**batch))[1] for _ in range(2))}


if __name__ == "__main__":
    serve(one_batch)
