import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tests.support.graphs import floats
from tests.support.oracle import call, check, convert_traced, trace
from tests.support.runtimes import assert_close, run_everywhere

LAYERS = {
    "lstm": lambda layers: layers.LSTM(4, return_sequences=True, return_state=True),
    "gru": lambda layers: layers.GRU(4, go_backwards=True),
    "both ways": lambda layers: layers.Bidirectional(layers.SimpleRNN(4, return_sequences=True)),
}


@pytest.mark.parametrize(("name", "unknown"), [("lstm", ()), ("lstm", (0, 1)), ("gru", (0,)), ("both ways", (0, 1))])
@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_masked_keras_layers(library, name, unknown):
    x = floats(2, 5, 3)
    x[0, 3:] = 0
    source = library.Input((None, 3))
    layers = library.Model(source, LAYERS[name](library.layers)(library.layers.Masking()(source)))
    concrete = trace(lambda x: layers(x), x, unknown=unknown)
    model = convert_traced(convert_variables_to_constants_v2(concrete, lower_control_flow=bool(unknown)))
    for runtime, got in run_everywhere(model, x).items():
        assert_close(got, tf.nest.flatten(concrete(x)), label=runtime)


def lstm_operands(**options):
    weights = {name: floats(4, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    return {"w": floats(7, 16), "b": floats(16), **weights, **options}


@pytest.mark.parametrize("options", [{}, {"use_peephole": True, "cell_clip": 0.5, "forget_bias": 0.3}])
def test_lstm_block_cell(options):
    def function(x, state):
        return tf.raw_ops.LSTMBlockCell(x=x, cs_prev=state * 3, h_prev=state, **lstm_operands(**options))

    check(function, floats(2, 3), floats(2, 4), unknown=(0,))


@pytest.mark.parametrize("op", ["BlockLSTM", "BlockLSTMV2"])
@pytest.mark.parametrize(("length", "unknown"), [(5, ()), (3, (0,))])
def test_block_lstm(op, length, unknown):
    def function(xs, state):
        operands = lstm_operands(use_peephole=bool(unknown))
        results = getattr(tf.raw_ops, op)(seq_len_max=length, x=xs, cs_prev=state * 3, h_prev=state, **operands)
        return results.cs, results.h, *(result[:length] for result in results)  # the other ends are never written

    check(function, floats(5, 2, 3), floats(2, 4), unknown=unknown)


def test_gru_block_cell():
    def function(x, h):
        return tf.raw_ops.GRUBlockCell(
            x=x, h_prev=h, w_ru=floats(7, 8), w_c=floats(7, 4), b_ru=floats(8), b_c=floats(4)
        )

    check(function, floats(2, 3), floats(2, 4), unknown=(0,))


@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("gru", 3), ("rnn_tanh", 1)])
@pytest.mark.parametrize(("op", "lengths"), [("CudnnRNN", None), ("CudnnRNNV2", None), ("CudnnRNNV3", [5, 2])])
def test_cudnn_stack_against_keras(mode, gates, op, lengths):
    """TensorFlow has no kernel for these on a CPU."""
    shapes = [(gates * 4, columns) for depth in (3, 3, 8, 8) for columns in (depth, 4)]
    matrices = [floats(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    biases = [floats(gates * 4, seed=seed) for seed in range(8)]

    def function(xs, states):
        options = {"rnn_mode": mode, "direction": "bidirectional"}
        parts = ([part for whole in wholes for part in np.split(whole, gates)] for wholes in (matrices, biases))
        parameters = call("CudnnRNNCanonicalToParams" + ("V2" if lengths else ""), 2, 4, 3, *parts, **options)
        return call(op, xs, states, -states, parameters, *([lengths] if lengths else []), **options)[:2]

    def run_layer(index, xs, state):
        kind = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "SimpleRNN"}[mode]
        options = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
        layer = getattr(tf_keras.layers, kind)(4, go_backwards=index % 2 == 1, **options)
        layer.build(xs.shape)
        order = np.r_[4:8, 0:4, 8:12] if mode == "gru" else slice(None)  # Keras has the update gate first
        bias = np.stack(biases[2 * index : 2 * index + 2])[:, order]
        kernels = [matrix[order].T for matrix in matrices[2 * index : 2 * index + 2]]
        layer.set_weights([*kernels, bias if mode == "gru" else bias.sum(0)])
        mask = tf.sequence_mask(lengths or [5, 5])
        ys, end, *_ = layer(xs, mask=mask, initial_state=[state, -state] if mode == "lstm" else [state])
        return ys[:, ::-1] if index % 2 else ys, end

    def reference(xs, states):
        xs, ends = tf.transpose(xs, [1, 0, 2]), []
        for first in (0, 2):
            outputs, last = zip(*(run_layer(index, xs, states[index]) for index in (first, first + 1)), strict=True)
            xs, ends = tf.concat(outputs, 2), [*ends, *last]
        return tf.transpose(xs, [1, 0, 2]), tf.stack(ends)

    check(function, floats(5, 2, 3), floats(4, 2, 4), reference=reference)
