"""Train the example model, and write it and its calibration samples beside this file.

Needs tensorflow and scikit-learn.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EXAMPLES = Path(__file__).resolve().parent
CALIBRATION_SAMPLES = 100


def build() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(16, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(10, activation="softmax"),
        ]
    )


def export(model: keras.Model, folder: Path) -> None:
    """Save the weights once, without the optimizer, under one signature with readable names."""

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1], name="image")])
    def classify(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probabilities": model(image, training=False)}

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    tf.saved_model.save(module, str(folder), signatures=classify)


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, random_state=0
    )

    model = build()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train_images, train_labels, epochs=30, verbose=0)
    _, accuracy = model.evaluate(test_images, test_labels, verbose=0)
    print(f"Accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")

    export(model, EXAMPLES / "digits")
    np.savez_compressed(EXAMPLES / "digits_calibration.npz", image=train_images[:CALIBRATION_SAMPLES])


if __name__ == "__main__":
    main()
