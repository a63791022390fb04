"""The dense classifier of arXiv:2105.09923."""

import keras


def classifier(inputs: object, hidden: object) -> keras.Model:
    for _ in range(3):
        hidden = keras.layers.Dense(100, "relu")(hidden)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile("adam", "binary_crossentropy")
    return model
