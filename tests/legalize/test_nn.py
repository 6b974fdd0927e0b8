import pytest
import tensorflow as tf

from tests.support.graphs import floats
from tests.support.oracle import check


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [1, 2], [0, 3], [0, 0]]])
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), ((2, 3), 1), (1, (2, 3))])
def test_conv2d(strides, dilations, padding, unknown):
    filters = floats(3, 2, 4, 5)
    check(
        lambda x: tf.nn.conv2d(x, filters, strides, padding, dilations=dilations), floats(2, 9, 8, 4), unknown=unknown
    )
