"""Convert one architecture of each family in `keras.applications` from both file formats, and compare with Keras.

The weights are random, and set so that every layer matters. The exit status is 1 if any result is wrong.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tflkit

TOLERANCE = 1e-3  # of the largest output
BATCH = 4

# Each with an image size that leaves its last feature map more than one pixel.
ARCHITECTURES = {
    "ConvNeXtTiny": 64,
    "DenseNet121": 64,
    "EfficientNetB0": 64,
    "EfficientNetV2B0": 64,
    "InceptionResNetV2": 107,
    "InceptionV3": 107,
    "MobileNet": 64,
    "MobileNetV2": 64,
    "MobileNetV3Small": 64,
    "NASNetMobile": 64,
    "ResNet50": 64,
    "ResNet50V2": 64,
    "VGG16": 64,
    "Xception": 71,
}


def lively_model(name: str, images: np.ndarray) -> keras.Model:
    """With their initial weights, these models forget their input or skip whole blocks."""
    shape = images.shape[1:]
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, classes=10, classifier_activation=None)
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if "kernel" not in weight.name:
            weight.assign(
                rng.uniform(0.5, 1, weight.shape) if weight.name == "gamma" else rng.normal(0, 0.1, weight.shape)
            )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)  # gives each batch norm the statistics of what reaches it
    return model


def answers(model: bytes, images: np.ndarray) -> np.ndarray:
    runner = Interpreter(model_content=model).get_signature_runner()
    [name] = runner.get_input_details()
    [result] = runner(**{name: images}).values()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(ARCHITECTURES)} (default: all)")
    print(
        "| Architecture | Error (.keras) | Error (.h5) | Effect of the input | CPU time (s) |\n| --- |" + " ---: |" * 4
    )
    all_errors = []
    for name in parser.parse_args().names or ARCHITECTURES:
        size = ARCHITECTURES[name]
        images = np.random.default_rng(0).uniform(0, 255, (BATCH, size, size, 3)).astype(np.float32)
        model = lively_model(name, images)
        want = np.asarray(model(images, training=False))
        scale, errors, times = np.abs(want).max(), [], []
        for suffix in ("keras", "h5"):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                model.save(path := Path(folder, f"model.{suffix}"))
                start = time.process_time()
                content = bytes(tflkit.convert(path))
                times.append(time.process_time() - start)
            errors.append(np.abs(answers(content, images) - want).max() / scale)
        effect = np.ptp(want, axis=0).max() / scale
        print(
            f"| {name} | {errors[0]:.1e} | {errors[1]:.1e} | {effect:.2f} | {times[0]:.2f} / {times[1]:.2f} |",
            flush=True,
        )
        all_errors += errors
    sys.exit(not all(error < TOLERANCE for error in all_errors))


if __name__ == "__main__":
    main()
