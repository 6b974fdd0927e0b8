"""Labels, words and the other results of a model's last steps."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats
from tests.support.oracle import check, convert_function
from tflkit.errors import ConversionError


@pytest.mark.parametrize("unknown", [(), (0, 1)])
@pytest.mark.parametrize("lengths", [[12, 0, 7], [0, 0, 0]])
@pytest.mark.parametrize(("merges", "blank"), [(True, None), (False, 0)])
def test_greedy_ctc_decoding(merges, blank, lengths, unknown):
    def function(scores, lengths):
        [labels], cost = tf.nn.ctc_greedy_decoder(scores, lengths, merges, blank)
        return labels.indices, labels.values, labels.dense_shape, cost

    check(function, floats(12, 3, 3), np.int32(lengths), unknown=unknown)


def test_class_numbers_as_strings():
    def function(x):
        return tf.as_string(tf.argmax(x, 1)[:, None]), tf.tile(tf.as_string(tf.range(-1, 11)), tf.shape(x)[:1])

    check(function, floats(9, 12), unknown=(0,))


def test_a_single_hash_bucket():
    check(lambda words: tf.strings.to_hash_bucket_fast(words, 1), np.array([b"a", b"bc"], object), unknown=True)


def test_other_strings_are_refused():
    with pytest.raises(ConversionError, match=r"(?s)AsString.*StringToHashBucketFast"):
        convert_function(lambda x: [tf.as_string(x), tf.strings.to_hash_bucket_fast("a", 2)], np.int32([1]))
