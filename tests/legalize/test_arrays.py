import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function
from tests.support.runtimes import op_names
from tflkit.errors import ConversionError

raw = tf.raw_ops
SIZES = pytest.mark.parametrize("unknown", [(), (0,), True], ids=["fixed", "batch", "unknown"])
TYPES = pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int16, np.int64])


def data(*shape, dtype=np.float32, seed=0):
    numbers = integers(*shape, seed=seed)
    return numbers > 0 if dtype == np.bool_ else numbers.astype(dtype)


@SIZES
def test_shapes(unknown):
    def function(x):
        shape = tf.shape(x)
        return (
            *(shape, raw.Size(input=x, out_type=tf.int64), raw.Rank(input=x), *tf.shape_n([x, x[0]], tf.int64)),
            *(
                tf.reshape(x, [shape[0], -1]),
                tf.reshape(x, tf.reverse(shape, [0])),
                tf.reshape(x, [-1, shape[2] // 2, 2]),
            ),
            *(tf.ensure_shape(x, [None, 3, None]), tf.expand_dims(x, -1), tf.squeeze(x[:, :1], 1)),
            *(tf.zeros_like(x), raw.OnesLike(x=x), tf.fill(shape[:2] + 1, x[0, 0, 0]), tf.range(1, shape[1])),
        )

    check(function, floats(2, 3, 4), unknown=unknown)


def test_flatten_with_unknown_batch_is_one_op():
    model = check(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), floats(2, 3, 4), unknown=(0,))
    assert op_names(model) == ["RESHAPE"]


@SIZES
@TYPES
def test_joining_and_splitting(dtype, unknown):
    def function(x, y):
        return (
            *(tf.concat([x, y, x[:, :0]], 1), raw.Concat(concat_dim=0, values=[x, y]), tf.stack([x, y], -1)),
            *(*tf.unstack(x, 4, 1), *tf.split(x, 2, -1), *tf.split(x, [1, -1, 0, 2], 1), tf.stack([x])),
        )

    check(function, data(3, 4, dtype=dtype), data(3, 4, dtype=dtype, seed=1), unknown=unknown)


@SIZES
@TYPES
def test_rearranging(dtype, unknown):
    def function(x):
        amounts = [[0, 0], [1, 2], [2, 0]]
        return (
            *(tf.transpose(x, [2, 0, 1]), tf.reverse(x, [0, -1]), tf.tile(x, [2, 1, 3]), tf.roll(x, [1, -6], [0, 2])),
            *(tf.broadcast_to(x[:, :1], [2, 2, 3, 4]), tf.pad(x, amounts)),
            tf.pad(x, amounts, constant_values=np.ones((), dtype)),
            *(tf.pad(x, amounts, mode) for mode in ("REFLECT", "SYMMETRIC")),
            *(raw.Reverse(tensor=x, dims=[True, False, True]), tf.reverse_sequence(x, [1, 4], 2, 0)),
        )

    check(function, data(2, 3, 4, dtype=dtype), unknown=unknown)


@SIZES
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_slices(dtype, unknown):
    index = np.s_
    indices = [
        *(index[1], index[-1], index[:, 1:], index[..., -2], index[None, ..., None, 1:3], index[::-1], index[:, -2:]),
        *(
            index[1, 2, 3],
            index[:, 5:],
            index[-9:9],
            index[::2, ::-2, 3:0:-1],
            index[:, :-1, 1],
            index[2:1],
            index[:, -1:-1],
            index[:, :0],
            index[:1],
        ),
    ]

    def function(x):
        blocks = tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.slice(x, np.int64([1, 0, 0]), np.int64([1, -1, 2]))
        return *blocks, *(x[index] for index in indices)

    check(function, data(3, 4, 5, dtype=dtype), unknown=unknown)


@SIZES
def test_computed_parameters(unknown):
    def function(x, n):
        padded = tf.pad(x, [[n, 0], [0, 0], [1, n]])
        rest = tf.slice(x, [0, n, n], [-1, -1, 2])
        return (
            *(x[n], x[-n], x[:, n:], x[..., ::n], x[:, : -n - 1 : -1], rest, tf.shape(rest) * 2, tf.size(padded)),
            *(padded, tf.size(tf.tile(x, [n, 1, n])), tf.transpose(x, [n, 0, 1]), tf.size(tf.reshape(x, [n, -1]))),
            *(*tf.split(x, [n, -1], 1), *tf.split(x, 2, n - 1), tf.one_hot([0, 1], n), tf.size(tf.range(n, 7)) * 2),
            *(tf.range(0.5, 7, tf.cast(n, tf.float32)), tf.range(9, -2, -tf.cast(n, tf.int64)), tf.roll(x, n, -1)),
        )

    check(function, floats(3, 4, 5), np.int32(2), unknown=unknown)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_computed_axes(axis):
    def function(x, axis):
        joined = tf.concat([x, x + 1], axis)
        others = tf.expand_dims(x, axis), tf.reverse(x, [axis]), tf.roll(x, 1, axis)
        return joined, raw.GatherV2(params=x, indices=[[1], [0]], axis=axis), *others

    check(function, floats(2, 3, 4), np.int32(axis))


def test_computed_axis_that_the_shapes_settle():
    model = check(lambda x, y, axis: tf.concat([x, y], axis), floats(2, 3), floats(2, 4), np.int32(1))
    assert op_names(model) == ["CONCATENATION"]


@SIZES
@TYPES
def test_gathers(dtype, unknown):
    def function(x, indices):
        indices = tf.ensure_shape(indices, [None, 2])
        return (
            *(tf.gather(x, indices), tf.gather(x, 1, axis=-1), tf.gather(x, indices[0, 0], axis=1)),
            *(tf.gather(x, indices, batch_dims=1), raw.GatherV2(params=x, indices=indices, axis=2, batch_dims=-1)),
            *(raw.Gather(params=x, indices=indices), tf.gather_nd(x, indices), tf.gather_nd(x, indices[0])),
            tf.gather(x, tf.zeros([0], tf.int32)),
        )

    check(function, data(3, 4, 5, dtype=dtype), integers(3, 2, low=0, high=3, dtype=np.int64), unknown=unknown)


def test_strings():
    def function(x):
        return x[1:, ::-1], tf.gather(x, [1, 0], axis=1), tf.transpose(x), tf.tile(x, [1, 2]), tf.equal(x, "b")

    check(function, np.array([[b"a", b"b"], [b"", b"long"]], object))


@SIZES
def test_one_hot_and_where(unknown):
    def function(x):
        hot = tf.one_hot(x, 4), tf.one_hot(x, 3, 5, -1, axis=0), tf.one_hot(tf.cast(x, tf.uint8), 2, True, False, 1)
        return *hot, tf.one_hot(x[0, 0], 3), tf.where(x), tf.where(x > 1), tf.where(x > 99)

    check(function, integers(3, 4, low=-1, high=5, dtype=np.int64), unknown=unknown)


@SIZES
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("indices", [[[2], [0]], [[[0, 1], [2, 3]], [[0, 1], [1, 1]]]], ids=["rows", "elements"])
def test_scatters(indices, dtype, unknown):
    def function(x, places, updates):
        places = tf.ensure_shape(places, indices.shape)
        names = ("Update", "Add", "Sub", "Min", "Max")
        changed = [getattr(raw, f"TensorScatter{name}")(tensor=x, indices=places, updates=updates) for name in names]
        return *changed, tf.scatter_nd(places, updates, tf.shape(x))

    indices = np.int32(indices)
    updates = data(*indices.shape[:-1], *(3, 4)[indices.shape[-1] :], dtype=dtype)
    check(function, data(3, 4, dtype=dtype), indices, updates, unknown=unknown)


def test_ignoring_bad_indices():
    def function(x, indices, updates):
        options = {"indices": indices, "bad_indices_policy": "IGNORE"}
        return (
            raw.GatherNd(params=x, **options),
            raw.ScatterNd(updates=updates, shape=[3, 4], **options),
            raw.TensorScatterUpdate(tensor=x, updates=updates, **options),
        )

    check(function, floats(3, 4), np.int32([[0, 4], [1, 1], [-1, 0], [2, 3]]), floats(4))


@SIZES
def test_updates(unknown):
    def function(x, rows):
        block = {"begin": [0, 1], "end": [0, 4], "strides": [-1, 2], "begin_mask": 1, "end_mask": 1}
        names = ("InplaceUpdate", "InplaceAdd", "InplaceSub")
        return (
            raw.TensorStridedSliceUpdate(input=x, value=x[:, :2] * 2, **block),
            raw.TensorStridedSliceUpdate(input=x, value=7.0, begin=[-1], end=[0], strides=[1], shrink_axis_mask=1),
            *(getattr(raw, name)(x=raw.DeepCopy(x=x + index), i=[2, 0], v=rows) for index, name in enumerate(names)),
        )

    check(function, floats(3, 4), floats(2, 4), unknown=unknown)


def test_index_arithmetic():
    def function(x):
        return (
            *(tf.math.invert_permutation(x), tf.unravel_index(x * 5, [2, 3, 4]), tf.unravel_index(x[0], x + 1)),
            *(raw.BroadcastArgs(s0=x[:2], s1=[5, 1, 1]), raw.DataFormatDimMap(x=x - 2), raw.DataFormatVecPermute(x=x)),
            *(raw.DataFormatVecPermute(x=x[:2], dst_format="NCWH"), raw.Empty(shape=x + 1, dtype=tf.int64, init=True)),
            *(raw.LinSpace(start=1.0, stop=-2.0, num=x[0] + count) for count in (-1, 4)),
        )

    check(function, np.int32([2, 0, 3, 1]))


@SIZES
@pytest.mark.parametrize(
    ("shape", "block", "amounts"),
    [
        ((2, 5, 3), [2], [[1, 0]]),
        ((2, 4, 5, 3), [2, 3], [[0, 0], [1, 0]]),
        ((2, 6), [3], [[1, 2]]),
        ((2, 4, 3, 2), [2], [[0, 2]]),
        ((1, 2, 3, 4, 2), [2, 2, 2], [[0, 0], [1, 0], [1, 1]]),
    ],
)
def test_space_and_batch(shape, block, amounts, unknown):
    def function(x):
        batched = tf.space_to_batch(x, block, amounts)
        return batched, tf.batch_to_space(batched + 1, block, amounts)

    check(function, floats(*shape), unknown=unknown)


def test_space_and_batch_with_one_block_size():
    def function(x):
        batched = raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 0]], block_size=2)
        return batched, raw.BatchToSpace(input=batched, crops=[[0, 1], [1, 0]], block_size=2)

    check(function, floats(2, 3, 4, 2))


@pytest.mark.parametrize("batch", [1, 3])
def test_squeeze_of_unknown_sizes(batch):
    def function(x):
        logits = tf.nn.relu(tf.squeeze(x) * 2 + floats(5))
        rows = tf.nn.softmax(tf.reshape(logits, [-1, 5]))
        return logits, raw.Softmax(logits=logits), rows, tf.reshape(rows, tf.shape(logits)), tf.argmax(logits, -1)

    check(function, floats(batch, 1, 1, 5), unknown=(0,))


@pytest.mark.parametrize("use", [lambda x: x[0], lambda x: tf.argmax(x, 0), lambda x: x + floats(3, 1)])
def test_squeeze_of_unknown_sizes_is_refused_where_the_rank_matters(use):
    with pytest.raises(ConversionError, match="give shapes with --input"):
        convert_function(lambda x: use(tf.squeeze(x)), floats(3, 1, 5), unknown=(0,))


def test_no_elements_at_run_time():
    def function(x):
        rows = tf.boolean_mask(x, x[:, 0] > 99)
        moved = tf.concat([rows, x], 0), tf.transpose(rows), tf.pad(rows, [[1, 0], [0, 0]]), rows[:, 1:], rows[:, 0]
        return (
            *moved,
            rows * 2,
            tf.reshape(rows, [-1]),
            tf.tile(rows, [2, 1]),
            tf.stack([rows, rows]),
            rows @ floats(3, 2),
        )

    check(function, floats(3, 3))


def test_a_computed_index_divided_by_an_unknown_size():
    def function(x, index):
        width = tf.shape(x)[1]
        return index // width, index % width, index - width, index * width, tf.unravel_index(index, tf.shape(x))

    check(function, floats(3, 6), np.int32(9), unknown=True)


@pytest.mark.parametrize("threshold", [0.5, 2.5, 9])
def test_gather_at_squeezed_positions(threshold):
    def function(boxes, scores):
        return tf.reshape(tf.gather(boxes, tf.squeeze(tf.where(scores > threshold))) * 2, [-1, 4])

    check(function, floats(3, 4), np.float32([1, 0, 3]), unknown=(0,))


@pytest.mark.parametrize("count", [256, 257, 600])
def test_a_concatenation_of_very_many_parts(count):
    check(lambda x: tf.concat([x + step for step in range(count)], 1), floats(2, 3), unknown=(0,))
