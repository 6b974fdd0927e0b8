import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats
from tests.support.oracle import trace


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A small image classifier with an unknown batch, as a frozen graph."""

    def classify(x):
        y = tf.nn.relu(tf.nn.conv2d(x, floats(3, 3, 3, 8) / 5, 2, "SAME"))
        y = tf.nn.relu6(tf.nn.depthwise_conv2d(y, floats(3, 3, 8, 1) / 3, [1, 1, 1, 1], "SAME"))
        y = tf.nn.gelu(tf.nn.conv2d(y, floats(1, 1, 8, 16) / 3, 1, "SAME"))
        y = tf.nn.conv2d(y, floats(1, 1, 16, 16) / 4, 2, "SAME")
        return tf.matmul(tf.reduce_mean(y, [1, 2]), floats(16, 3))

    concrete = trace(classify, np.zeros((1, 16, 16, 3), np.float32), unknown=(0,))
    path = tmp_path_factory.mktemp("network") / "graph.pb"
    path.write_bytes(concrete.graph.as_graph_def().SerializeToString())
    return path
