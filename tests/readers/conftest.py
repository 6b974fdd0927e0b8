import shutil

import numpy as np
import pytest
import tensorflow as tf


class Dense(tf.Module):
    """Its variables share one name, and one of them is large enough to be mapped."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.kernel = tf.Variable(random.normal(size=(64, 128)).astype(np.float32), name="weight")
        self.bias = tf.Variable(random.normal(size=128).astype(np.float32), name="weight")

    @tf.function(input_signature=[tf.TensorSpec([None, 64], name="x")])
    def serve(self, x):
        best = tf.math.top_k(x @ self.kernel + self.bias, 3)
        return {"values": best.values, "indices": best.indices}


@pytest.fixture(scope="session")
def dense():
    return Dense()


@pytest.fixture(scope="session")
def saved_dense(dense, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    tf.saved_model.save(dense, str(folder), signatures=dense.serve)
    return folder


@pytest.fixture
def dense_folder(saved_dense, tmp_path):
    """A copy that the test may damage."""
    return shutil.copytree(saved_dense, tmp_path / "a model")
