"""Op versions, against those that TensorFlow's converter gives the same nodes."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import convert_traced, trace
from tests.support.runtimes import op_names, unpacked
from tflkit import ops

FLAGS = floats(2, 3) > 0


def versions(model):
    file = unpacked(model)
    numbers = [file.operatorCodes[op.opcodeIndex].version for op in file.subgraphs[0].operators]
    return dict(zip(op_names(model), numbers, strict=True))


def test_versions_match_the_reference_converter():
    def function(x, wide, flags, small, image):
        return (
            *(wide + wide[0], wide * wide[1], wide - 3, tf.abs(small), tf.sign(small), tf.transpose(flags)),
            *(tf.gather(x, small, batch_dims=1), tf.pad(tf.expand_dims(image, 0), [[1, 0]] * 5), tf.cast(x, tf.int8)),
            *(tf.broadcast_to(flags, [4, 2, 3]), tf.reverse(flags, [0]), flags[::-1, ::2], tf.where(x)),
            tf.nn.depthwise_conv2d(image, floats(2, 2, 4, 1), [1] * 4, "SAME", dilations=[2, 2]),
            tf.nn.conv2d(image, floats(2, 2, 2, 4), 1, "SAME"),
            tf.image.resize(image, [7, 7]),
            tf.image.resize(image, [7, 7], "nearest"),
        )

    inputs = floats(2, 3), integers(2, 3, dtype=np.int64), FLAGS, integers(2, 2, low=0, high=3), floats(1, 5, 5, 4)
    concrete = trace(function, *inputs)
    theirs = versions(tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert())
    ours = versions(convert_traced(concrete))
    shared = sorted(ours.keys() & theirs.keys() - {"RESHAPE", "SLICE"})
    assert len(shared) >= 14
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}


@pytest.mark.parametrize("op", ops.BUILTINS.values(), ids=str)
def test_versions_are_listed_in_order(op):
    """A node takes the last version whose condition holds."""
    assert list(op.versions) == sorted(op.versions)
