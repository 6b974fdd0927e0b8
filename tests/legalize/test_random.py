import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow import raw_ops as raw

import tflkit
from tests.support.graphs import floats
from tests.support.oracle import check, convert_function
from tests.support.runtimes import assert_close, op_names, run, run_everywhere
from tflkit import ConversionError

DRAWS = 20_000
SEEDS = {"seed": 3, "seed2": 4}


@pytest.fixture(autouse=True)
def no_global_seed():
    tf.random.set_seed(None)  # one that another test has set would seed every op


def samples(function, *inputs, unknown=()):
    model = convert_function(function, *inputs, unknown=unknown)
    return [results[0] for results in run_everywhere(model, *inputs).values()]


def test_seeded_ops_start_as_in_tensorflow():
    def draw(logits):
        return [
            raw.RandomUniform(shape=tf.shape(logits), dtype=tf.float32, **SEEDS),
            raw.RandomStandardNormal(shape=[2, 3], dtype=tf.float32, **SEEDS),
            raw.Multinomial(logits=logits[:1], num_samples=9, output_dtype=tf.int32, **SEEDS),
        ]

    check(draw, floats(2, 5))


def test_two_draws_stay_apart_and_change():
    model = convert_function(lambda x: tf.random.uniform(tf.shape(x)) - tf.random.uniform(tf.shape(x)), floats(50))
    assert op_names(model).count("RANDOM_UNIFORM") == 2
    assert not np.array_equal(run(model, floats(50)), run(model, floats(50)))


def test_seeds_are_dropped_where_the_kernel_would_start_over():
    model = convert_function(lambda x: tf.random.uniform(tf.shape(x), seed=1), floats(50), unknown=(0,))
    assert not np.array_equal(run(model, floats(50)), run(model, floats(50)))
    assert any("seeds" in note for note in model.notes)


def test_half_floats_stay_below_one():
    for numbers in samples(lambda: raw.RandomUniform(shape=[DRAWS], dtype=tf.float16, **SEEDS)):
        assert numbers.dtype == np.float16
        assert 0.99 < numbers.max() < 1


def test_truncated_normal():
    for numbers in samples(lambda: raw.TruncatedNormal(shape=[DRAWS], dtype=tf.float32, **SEEDS)):
        assert 1.99 < np.abs(numbers).max() < 2
        assert numbers.std() == pytest.approx(0.8796, abs=0.02)


@pytest.mark.parametrize(("low", "high"), [np.int32([-2, 3]), np.int32([-2e9, 2e9]), np.int64([0, 5 << 50])])
def test_integers(low, high):
    def draw(low, high):
        return raw.RandomUniformInt(shape=[DRAWS], minval=low, maxval=high, **SEEDS)

    for numbers in samples(draw, low, high):
        assert numbers.dtype == low.dtype
        assert low <= numbers.min() <= numbers.max() < high
        for classes in (numbers % 5, (numbers - float(low)) * 5 // (float(high) - float(low))):
            np.testing.assert_allclose(np.bincount(classes.astype(int)) / DRAWS, 0.2, atol=0.02)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_shuffle_keeps_rows_whole(unknown):
    rows = np.arange(100, dtype=np.int32).reshape(50, 2)
    for shuffled in samples(tf.random.shuffle, rows, unknown=unknown):
        assert not np.array_equal(shuffled, rows)
        assert sorted(shuffled.tolist()) == rows.tolist()


@pytest.mark.parametrize(("seed", "unknown"), [(np.int32([7, -3]), ()), (np.int64([1 << 40, 2]), (1,))])
@pytest.mark.parametrize(
    "draw",
    [
        tf.random.stateless_uniform,
        tf.random.stateless_normal,
        lambda shape, seed: raw.StatelessRandomUniform(shape=shape, seed=seed),
        lambda shape, seed: tf.random.stateless_uniform(shape, seed, -2_000_000_000, 2_000_000_000, tf.int32),
        lambda shape, seed: tf.random.stateless_uniform(shape, seed, -5, (3 << 61) + 1, tf.int64),
        lambda shape, seed: tf.random.stateless_uniform(shape, seed, None, None, tf.uint32),
    ],
)
def test_stateless_ops_give_tensorflows_numbers(draw, seed, unknown):
    check(lambda x, seed: draw(tf.shape(x), seed), floats(3, 7), seed, unknown=unknown)


def test_the_counter_carries():
    def draw(counter):
        key = tf.constant([5], tf.uint64)
        return raw.StatelessRandomUniformV2(shape=[12], key=key, counter=tf.bitcast(counter, tf.uint64), alg=1)

    check(draw, np.int64([-2, 9]), tolerance=0)


def test_a_generator_follows_tensorflows_sequence(tmp_path):
    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(5)
    draw = tf.function(lambda x: x + module.generator.normal([2, 3]), input_signature=[tf.TensorSpec([2, 3])])
    tf.saved_model.save(module, tmp_path, draw.get_concrete_function())
    converted = Interpreter(model_content=bytes(tflkit.convert(tmp_path))).get_signature_runner()
    for _ in range(3):
        assert_close(list(converted(x=floats(2, 3)).values()), [draw(floats(2, 3))])


def test_a_constant_seed_folds():
    assert op_names(check(lambda x: x + tf.random.stateless_normal([5], [1, 2]), floats(5))) == ["ADD"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: tf.random.stateless_uniform([3], seed, dtype=tf.float64),
        lambda seed: raw.StatelessRandomUniformV2(shape=[3], key=[1], counter=[2, 3], alg=2),
        lambda seed: tf.function(tf.random.stateless_normal, autograph=False, jit_compile=True)([3], seed),
        lambda seed: tf.random.stateless_truncated_normal([3], seed),
    ],
)
def test_other_stateless_numbers_are_refused(draw):
    with pytest.raises(ConversionError, match="Stateless"):
        convert_function(draw, np.int32([1, 2]))
