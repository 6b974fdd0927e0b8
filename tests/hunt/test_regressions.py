"""Shrunk programs that once converted wrongly."""

import pytest

from tests.hunt.judge import judge

PROGRAMS = {
    "a transposed convolution that is smaller than its stride": """
v1 = feed(0, ((1, 1, 1, 1), (1, 1, 1, 1)), 'float32')
outputs = [tf.nn.conv2d_transpose(v1, const(0, (3, 3, 1, 1), 'weights'), [1, 1, 2, 1], 3, 'SAME')]""",
    "zeros still broadcast a maximum": """
v1 = feed(0, ((1, 1, 3), (2, 1, 3)), 'float32') * 0.0
outputs = [tf.maximum(feed(1, ((1, 2, 1), (1, 2, 1)), 'float32'), v1), tf.minimum(v1, 1.0)]""",
    "padding around an empty tensor": """
v1 = feed(0, ((5, 0, 6, 70), (2, 0, 6, 70)), 'float32')
outputs = [tf.pad(v1, [[0, 0], [2, 0], [0, 0], [0, 0]], 'CONSTANT', value) for value in (0.0, 1.5)]""",
    "tied weights keep their activation": """
v1 = feed(0, ((5, 64), (5, 64)), 'float32')
v2 = const(0, (70, 64), 'weights')
v3 = tf.nn.relu(tf.matmul(v1, v2, transpose_b=True))
outputs = [tf.nn.relu6(tf.matmul(v3, v2))]""",
    "no kernel overwrites a tensor behind a reshape": """
v1 = tf.sin(feed(0, ((2, 6), (1, 6)), 'float32')) + 3.0
outputs = [tf.nn.softmax(tf.reshape(v1, [-1, 3])) * tf.reduce_max(v1), tf.cos(v1)]""",
    "nor behind the reshapes that lower a rank": """
outputs = [tf.math.erfc(feed(0, ((3, 1, 2, 1, 2), (3, 1, 2, 1, 2)), 'float32'))]""",
    "a transpose stays though its tensor is empty at the smallest size": """
v1 = tf.nn.conv2d(feed(0, ((1, 3, 5, 1), (1, 5, 5, 1)), 'float32'), const(0, (3, 3, 1, 2), 'weights'), 2, 'VALID')
outputs = [tf.transpose(v1, [0, 3, 1, 2])]""",
    "a wildcard beside a size of zero": """
outputs = [tf.reshape(feed(0, ((5, 0, 3), (5, 0, 3)), 'float32'), [5, -1, 0])]""",
    "a wildcard beside a size of zero, after another reshape": """
outputs = [tf.reshape(1.0 - feed(0, ((1, 0, 2, 2, 4), (1, 0, 6, 2, 4)), 'float32'), [0, -1, 4])]""",
    "a branch lowers a rank without the sizes that its own come from": """
v1 = tf.pad(feed(0, ((3, 1, 2, 1, 1, 2), (2, 1, 2, 1, 1, 1)), 'float32'), [[1, 2], [1, 0], *[[0, 0]] * 3, [1, 0]])
outputs = [tf.cond(tf.size(v1) > 0, lambda: tf.matmul(v1, v1, transpose_b=True), lambda: v1[..., :1])]""",
    "a gate that is read twice is rounded one way": """
v1 = feed(0, ((40,), (40,)), 'positive') * -2.4
v2 = 1.0 + tf.math.erf(v1 / 1.4142135623730951)
outputs = [0.5 * v1 * v2 / v2]""",
    "a constant of one element keeps the axes that it adds": """
v1 = tf.maximum(tf.fill([1, 1, 1, 1], 0.0), feed(0, ((5, 5, 70), (5, 5, 70)), 'float32') * 0.5)
outputs = [tf.matmul(v1, feed(1, ((70, 64), (70, 64)), 'float32'))]""",
    "a branch returns a shape": """
v1 = feed(0, ((4, 5), (8, 6)), 'float32')
outputs = [tf.cond(tf.size(v1) > 20, lambda: tf.shape(v1), lambda: tf.shape(v1)[::-1])]""",
    "an empty addend": """
outputs = [feed(0, ((8, 0, 8), (5, 0, 8)), 'float32') + 100.0 + const(0, (0, 8), 'float32')]""",
    "empty tensors with unknown sizes reach no kernel": """
v1 = feed(0, ((3, 1, 0), (1, 4, 0)), 'float32')
outputs = [tf.nn.log_softmax(v1), tf.linalg.matrix_transpose(tf.cast(v1, tf.int32))]""",
    "a computed size that comes to -1 means the rest": """
v1 = feed(0, ((4, 6), (7, 6)), 'float32')
v2 = 2 * tf.shape(v1)[0] - 9
v3 = tf.reshape(v1, [tf.shape(feed(1, ((3,), (14,)), 'float32'))[0] - tf.shape(v1)[0], 3, 2])
outputs = [tf.shape(y) for y in (tf.slice(v1, [0, 0], [v2, 6]), tf.split(v1, [v2, 2])[0], v3)]""",
    "float16 survives a delegate that is taken back": """
v1 = feed(0, ((2, 8, 8), (2, 8, 8)), 'uint8')
v2 = feed(0, ((3, 2), (3, 2)), 'float32')
outputs = [tf.transpose(v1), tf.cast(tf.cast(v2, tf.float16), tf.float32), v1]""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_regression(name):
    verdict = judge(PROGRAMS[name])
    assert verdict.kind == "right", verdict
