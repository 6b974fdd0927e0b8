"""A real architecture. `benchmarks/keras_applications.py` has one of every family."""

import keras
import numpy as np

from benchmarks.keras_applications import TOLERANCE, lively_model
from tests.support.keras_models import check_model


def test_mobilenet_v3():
    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).uniform(0, 255, (4, 64, 64, 3)).astype(np.float32)
    check_model(lively_model("MobileNetV3Small", images), images, tolerance=TOLERANCE)
