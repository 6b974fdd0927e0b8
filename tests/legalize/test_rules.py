import subprocess
import sys

import pytest
import tensorflow as tf

from tests.support.graphs import floats
from tests.support.oracle import trace
from tflkit.ir import Value
from tflkit.legalize.rules import all_rules, lowers


def test_a_conversion_loads_only_the_families_that_it_needs(tmp_path):
    def function(x):
        spectrum = tf.signal.rfft(tf.linalg.band_part(x, -1, 0))
        return tf.math.segment_sum(tf.abs(spectrum * spectrum), [0, 0, 1, 1])

    path = tmp_path / "graph.pb"
    path.write_bytes(trace(function, floats(4, 4)).graph.as_graph_def().SerializeToString())
    script = "import sys, tflkit; tflkit.convert(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True, text=True).stdout
    assert "tflkit.legalize.tf.segments" in loaded.split()
    assert not {"tflkit.legalize.tf.philox", "tflkit.legalize.extensions"} & set(loaded.split())


def test_no_op_has_two_rules_for_one_kind_of_operand():
    first = all_rules()["Relu"][Value]
    with pytest.raises(AssertionError, match="two rules"):
        lowers("Relu")(lambda x: x)
    assert all_rules()["Relu"][Value] is first
