from functools import partial

import numpy as np
import pytest

from tests.support.graphs import build, finished, floats, integers
from tests.support.runtimes import assert_close, op_names, run_everywhere, runtime_of
from tests.support.samples import ONLY_RANK, SAMPLES, operands
from tflkit import Model, emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, builder
from tflkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, STRING, UINT8, UINT32, UINT64

INTEGERS = (INT8, UINT8, INT16, INT32, UINT32, INT64)
WITH_KERNEL = [op for op in SAMPLES if op.kernel]


def check(function, *inputs, unknown=()):
    """Compare the fitted model with what NumPy's kernels fold the same function to."""
    want = [value.array for value in build(lambda: function(*map(Const, inputs))).roots[0].outputs]
    model = finished(build(function, *inputs, unknown=unknown))
    assert runtime_of(model) <= (2, 14, 0)
    for runtime, got in run_everywhere(model, *inputs).items():
        assert_close(got, want, label=f"{runtime}, {inputs[0].dtype}")
    return model


def extremes(dtype, count, seed):
    """Numbers of every magnitude, and the ends of the range."""
    limits, random = np.iinfo(dtype), np.random.default_rng(seed)
    numbers = random.integers(limits.min, limits.max, count, dtype) >> random.integers(0, limits.bits, count, dtype)
    numbers[:4] = limits.min, limits.max, 1, limits.max - 1
    return random.permutation(numbers)


@pytest.mark.parametrize("op", SAMPLES, ids=str)
def test_kernels_take_what_their_traits_declare(op):
    for dtype in op.dtypes or (FLOAT32, INT64, BOOL, STRING):
        if dtype == np.uint16 or (op, dtype) == (ops.FILL, STRING):
            continue  # the Python bindings cannot feed these
        rank = 1 if (op, dtype) == (ops.GATHER, STRING) else op.max_rank or 6
        x, y = operands(op, dtype, rank)
        inputs = (x, x) if op.max_rank == 0 else (x, y)
        model = Model(build(SAMPLES[op], *inputs))
        assert op_names(finished(model.module)) == [op.name]
        if op.kernel:
            check(SAMPLES[op], *inputs)
        else:
            first, *others = run_everywhere(model, *inputs).values()
            for other in others:
                assert_close(other, first)


@pytest.mark.parametrize("op", [op for op in WITH_KERNEL if op.dtypes and INT32 in op.dtypes], ids=str)
def test_every_integer_type(op):
    for dtype in (*INTEGERS, *([BOOL] if op.moves_data else [])):
        if dtype not in op.dtypes:
            assert not check(SAMPLES[op], *operands(op, dtype)).notes


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, UINT32, INT64], ids=str)
def test_arithmetic_is_exact_and_wraps(dtype):
    x, y = extremes(dtype, 2000, seed=1), extremes(dtype, 2000, seed=2)
    y[(y == 0) | (y == -1)] = 3
    binary = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FLOOR_DIV, ops.FLOOR_MOD, ops.SQUARED_DIFFERENCE, ops.BITWISE_XOR)
    check(lambda x, y: [op(x, y) for op in (*binary, ops.LESS, ops.MAXIMUM)], x, y)
    check(lambda x: [ops.ABS(x), ops.SIGN(x), ops.SQUARE(x), ops.RELU(x), x // 1, x // 10], x)
    count = integers(2000, low=0, high=8 * dtype.itemsize, dtype=dtype)
    check(lambda x, count: [ops.RIGHT_SHIFT(x, count), ops.POW(x, count), ops.POW(x, 5)], x, count)


def test_int64_positions_tell_neighbours_apart():
    x = 2**60 + integers(5, 7, dtype=INT64)
    check(lambda x: [op(x, 1, output_type=INT64) for op in (ops.ARG_MAX, ops.ARG_MIN)], x)


def test_widened_int32_divides_with_the_kernel():
    model = check(lambda x: emit.cast(x, INT64) // 7, integers(9))
    assert op_names(model) == ["FLOOR_DIV", "CAST"]


def test_uint64():
    x, y = extremes(UINT64, 64, seed=1), extremes(UINT64, 64, seed=2)
    check(lambda x, y: [x + y, x * y, x < y, ops.MAXIMUM(x, y), emit.concat([x, y]), emit.cast(x, INT32)], x, y)
    check(lambda x: emit.cast(x, FLOAT32), x)
    check(lambda x: emit.cast(x, UINT64), np.array([0, 3.5, 2.0**63, 1.5 * 2.0**63], FLOAT32))
    with pytest.raises(ConversionError, match="FLOOR_MOD on uint64"):
        finished(build(ops.FLOOR_MOD, x, y))


@pytest.mark.parametrize(
    "op", [ops.GATHER, ops.TRANSPOSE, ops.UNPACK, ops.SPLIT, ops.REVERSE_V2, ops.BROADCAST_TO, ops.MIRROR_PAD], ids=str
)
def test_strings_move(op):
    check(SAMPLES[op], *operands(op, STRING))


def test_constant_strings_are_chosen_but_computed_ones_are_not_joined():
    yes, no = (np.array(word, object) for word in (b"yes", b"no"))
    check(lambda x: emit.where(x > 0, yes, no), floats(2, 3))
    with pytest.raises(ConversionError, match="CONCATENATION on string"):
        finished(build(lambda x, y: emit.concat([x, y]), *operands(ops.ADD, STRING, 1)))


def test_narrower_arithmetic_is_noted():
    [note] = finished(build(SAMPLES[ops.MAX_POOL_2D], *operands(ops.MAX_POOL_2D, INT32))).notes
    assert "computes in float32" in note
    assert not finished(build(SAMPLES[ops.MAX_POOL_2D], *operands(ops.MAX_POOL_2D, UINT8))).notes


def test_half_precision_weights_are_dequantized():
    def function(x):
        with builder.current().verbatim():
            weights = emit.cast(Const(floats(3, dtype=FLOAT16)), FLOAT32)
        return x + weights

    assert op_names(finished(build(function, floats(3)))) == ["DEQUANTIZE", "ADD"]


@pytest.mark.parametrize("unknown", [(), (0, 2)])
@pytest.mark.parametrize("op", [op for op in WITH_KERNEL if op not in ONLY_RANK], ids=str)
def test_high_ranks(op, unknown):
    check(SAMPLES[op], *operands(op, (op.dtypes or [FLOAT32])[0], 8), unknown=unknown)


def test_broadcast_merges_axes_without_copying():
    model = check(ops.MUL, floats(2, 3, 2, 3, 4), floats(4), unknown=(1,))
    assert op_names(model) == ["RESHAPE", "MUL", "RESHAPE"]


def test_unknown_size_may_be_the_one_that_broadcasts():
    check(ops.MUL, floats(1, 3, 2, 3, 4), floats(5, 3, 2, 3, 4), unknown=(0,))


def test_high_rank_slices_with_computed_bounds():
    x, at = floats(2, 3, 2, 3, 2, 3, 2), np.array(1, INT32)
    check(lambda x, at: [x[:, at, ::-1, :, -1, at:], emit.window(x, [0, at, 0, 0, at, 0, 0], [2, 2, *[1] * 5])], x, at)


def test_high_rank_product_broadcasts():
    check(ops.BATCH_MATMUL, floats(2, 1, 2, 1, 3, 4), floats(1, 3, 1, 2, 4, 2))
    check(ops.BATCH_MATMUL, floats(2, 3, 2, 2, 3, 4), floats(2, 4, 2), unknown=(0,))


def test_high_rank_reduction_of_alternating_axes():
    check(lambda x: [emit.mean(x, [0, 2, 4, 6]), emit.total(x, [1, 2], keep_dims=True)], floats(2, 3, 2, 2, 3, 2, 2))


def test_broadcast_constant_does_not_grow():
    assert len(bytes(check(lambda x: ops.ATAN2(x, 1), floats(100, 100)))) < 2000


def test_sound_products_keep_their_flags():
    transposing = partial(ops.BATCH_MATMUL, adj_x=True)
    assert op_names(check(transposing, floats(2, 4, 3), floats(2, 4, 5))) == ["BATCH_MATMUL"]
    assert op_names(check(transposing, floats(2, 4, 3), floats(1, 4, 5))) == ["TRANSPOSE", "BATCH_MATMUL"]
