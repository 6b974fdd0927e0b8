"""Write the benchmark's models, with seeded weights, as SavedModels. Those that exist already are kept."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
from keras import applications, layers

FOLDER = Path(__file__).resolve().parent / "models"


def transformer(length: int = 128, vocabulary: int = 8192, width: int = 256, heads: int = 4) -> keras.Model:
    """A text classifier with four encoder blocks."""
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    positions = np.random.default_rng(0).normal(0, 0.02, (length, width)).astype(np.float32)
    x = layers.Embedding(vocabulary, width)(tokens) + positions
    for _ in range(4):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(tokens, layers.Dense(2, activation="softmax")(layers.GlobalAveragePooling1D()(x)))


def image_classifier(application: Callable[..., keras.Model]) -> keras.Model:
    return application(weights=None, input_shape=(224, 224, 3))


MODELS: dict[str, Callable[[], keras.Model]] = {
    "mobilenet_v2": partial(image_classifier, applications.MobileNetV2),
    "mobilenet_v3_small": partial(image_classifier, applications.MobileNetV3Small),
    "efficientnet_b0": partial(image_classifier, applications.EfficientNetB0),
    "resnet50": partial(image_classifier, applications.ResNet50),
    "convnext_tiny": partial(image_classifier, applications.ConvNeXtTiny),
    "transformer": transformer,
}


def vary_uniform_weights(model: keras.Model) -> None:
    """Untrained biases and scales are all 0 or all 1, which a converter could drop. Trained ones are not."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        values = weight.numpy()
        if values.dtype.kind == "f" and values.min() == values.max():
            weight.assign(values + random.uniform(0, 0.1, values.shape).astype(values.dtype))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)} (default: all)")
    names = parser.parse_args().names or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"there is no model named {unknown[0]!r}")
    FOLDER.mkdir(exist_ok=True)
    for name in names:
        if not (FOLDER / name).exists():
            keras.utils.set_random_seed(0)
            model = MODELS[name]()
            vary_uniform_weights(model)
            unfinished = FOLDER / f".{name}"
            model.export(unfinished, verbose=False)
            unfinished.rename(FOLDER / name)


if __name__ == "__main__":
    main()
