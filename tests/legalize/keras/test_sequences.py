"""Attention and recurrent layers."""

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter

import tflkit
from tests.support.graphs import floats
from tests.support.keras_models import (
    answers,
    both_formats,
    both_versions,
    cases,
    check,
    check_model,
    convert_saved,
    functional,
    saved,
)
from tests.support.runtimes import assert_close, run

X, Y = floats(2, 5, 4), floats(2, 3, 4)
IDS = np.int32([[0, 1, 2, 0, 3], [3, 1, 1, 0, 0]])
ALLOWED = floats(2, 5, 3) > 0.3  # some rows allow nothing
SEQUENCES = {"return_sequences": True}
ALL = {"return_sequences": True, "return_state": True}
QUICK = {"recurrent_dropout": 0.1}  # keeps Keras 2 from tracing a GPU version too, which takes seconds

ATTENTION = {
    "multi head": lambda L, x, y, allowed: [
        L.MultiHeadAttention(2, 3, 5, output_shape=(2, 3))(x, y),
        L.MultiHeadAttention(2, 3, use_bias=False)(query=x, value=y, key=y * 2, attention_mask=allowed),
        L.MultiHeadAttention(2, 3)(x, y, attention_mask=allowed, return_attention_scores=True),
        L.MultiHeadAttention(1, 3, dropout=0.1)(x, x, use_causal_mask=True),
    ],
    "grouped@3": lambda L, x, y, allowed: [
        L.GroupQueryAttention(3, 4, 2)(x, y, attention_mask=allowed),
        L.GroupQueryAttention(3, 2, 1, use_gate=True, sliding_window=2)(x, x, use_causal_mask=True),
        L.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(x, x),
    ],
    "plain": lambda L, x, y, allowed: [
        L.Attention()([x, y]),
        L.Attention(True)([x, x, x * 2], use_causal_mask=True, return_attention_scores=True),
        L.Attention(True, "concat")([x, y]),
        L.AdditiveAttention()([x, y]),
        L.AdditiveAttention(False)([x, y]),
    ],
}

RECURRENT = {
    "lstm": lambda L: [L.LSTM(3, **QUICK), L.LSTM(3, "relu", "hard_sigmoid", use_bias=False, go_backwards=True, **ALL)],
    "gru": lambda L: [L.GRU(3, **ALL, **QUICK), L.GRU(3, reset_after=False, unroll=True)],
    "simple": lambda L: [L.SimpleRNN(3, dropout=0.5, **SEQUENCES)],
    "cells": lambda L: [L.RNN([L.LSTMCell(2), L.GRUCell(3)], **SEQUENCES), L.RNN(L.SimpleRNNCell(2))],
    "bidirectional": lambda L: [
        L.Bidirectional(L.LSTM(3, **SEQUENCES, **QUICK)),
        L.Bidirectional(L.GRU(2, **QUICK), "ave"),
        L.Bidirectional(
            L.SimpleRNN(2, **SEQUENCES), None, backward_layer=L.GRU(2, go_backwards=True, **SEQUENCES, **QUICK)
        ),
    ],
}


@cases(ATTENTION)
def test_attention(K, case):
    check(K, lambda *inputs: tf.nest.flatten(case(K.layers, *inputs)), X, Y, ALLOWED)


@both_versions
def test_attention_over_several_axes(K):
    layers = [K.layers.MultiHeadAttention(2, 3), K.layers.MultiHeadAttention(2, 3, attention_axes=2)]
    check(K, lambda x: [layer(x, x) for layer in layers], floats(2, 3, 4, 5))


@both_versions
def test_attention_with_masks_and_unknown_length(K):
    def attended(ids):
        L, x = K.layers, K.layers.Embedding(4, 4, mask_zero=True)(ids)
        y = L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
        return [y, L.GlobalAveragePooling1D()(y), L.Attention()([x, x])]

    check(K, attended, IDS, unknown=(0, 1))


@cases(RECURRENT)
def test_recurrent(K, case):
    check(K, lambda x: tf.nest.flatten([layer(x) for layer in case(K.layers)]), X)


@cases(RECURRENT)
def test_recurrent_with_a_mask(K, case):
    def masked(ids):
        x = K.layers.Embedding(4, 4, mask_zero=True)(ids)
        return tf.nest.flatten([layer(x) for layer in case(K.layers)])

    check(K, masked, IDS, formats=["h5"])


@both_versions
def test_mask_through_a_stack(K):
    L = K.layers
    layers = [L.Embedding(4, 4, mask_zero=True), L.Bidirectional(L.GRU(2, **SEQUENCES, **QUICK)), L.SimpleRNN(2)]
    check(K, K.Sequential(layers), IDS)


@both_versions
def test_encoder_and_decoder_of_unknown_length(K):
    def translated(source, ids):
        L, target = K.layers, K.layers.Embedding(4, 4, mask_zero=True)(ids)
        _, *state = L.Bidirectional(L.LSTM(3, return_state=True, **QUICK))(source)
        return [
            L.LSTM(3, **SEQUENCES, **QUICK)(target, initial_state=state[2:]),
            L.Bidirectional(L.LSTM(3, **QUICK))(target, initial_state=state),
        ]

    check(K, translated, Y, IDS, unknown=(0, 1))


@both_versions
@pytest.mark.parametrize("sides", [(6,), (6, 5), (4, 3, 5)])
def test_convolutional_lstm(K, sides):
    check(K, getattr(K.layers, f"ConvLSTM{len(sides)}D")(2, 3, 2, "same", **ALL), floats(2, 3, *sides, 2))


def test_masks_pass_through_recurrent_layers_of_keras_before_3_16(tmp_path):
    L = keras.layers
    embed, first, second = L.Embedding(4, 4, mask_zero=True), L.GRU(2, **SEQUENCES), L.SimpleRNN(2)
    path = saved(functional(keras, lambda ids: second(first(embed(ids))), IDS), tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "3.10.0"
    assert_close(run(tflkit.convert(path), IDS), [second(first(embed(IDS)), mask=tf.constant(IDS != 0))])


def test_cudnn_layers(tmp_path):
    """They run only on a GPU, but Keras can load their weights into the ordinary layers."""
    old, L = tf_keras.src.layers, tf_keras.layers
    model = functional(tf_keras, lambda x: old.CuDNNGRU(2)(old.CuDNNLSTM(3, **SEQUENCES)(x)), X)
    reference = functional(tf_keras, lambda x: L.GRU(2)(L.LSTM(3, **SEQUENCES)(x)), X)
    reference.load_weights(saved(model, tmp_path / "model.h5"))
    check_model(model, X, formats=["h5"], reference=reference)


def test_cell_as_a_layer():
    def stepped(x, h, c):
        L = keras.layers
        stack = L.StackedRNNCells([L.GRUCell(4), L.SimpleRNNCell(4)])
        steps = [L.LSTMCell(4)(x, [h, c]), L.GRUCell(4)(x, [h]), L.SimpleRNNCell(4)(x, [h]), stack(x, [h, c])]
        return tf.nest.flatten(steps)

    check(keras, stepped, X[:, 0], X[:, 1], X[:, 2])


@both_versions
@both_formats
def test_state_lasts_between_calls(K, suffix):
    layers = [K.layers.LSTM(3, stateful=True, **SEQUENCES), K.layers.GRU(2, stateful=True)]
    model = functional(K, lambda x: layers[1](layers[0](x)), X, unknown=())
    call = Interpreter(model_content=bytes(convert_saved(model, suffix))).get_signature_runner()
    for _ in range(3):
        assert_close(list(call(x0=X).values()), answers(model, X))
