"""Random graphs rich in transposes, reshapes, broadcasts and shared values keep their answers."""

import os

import numpy as np
import pytest

from tests.support.graphs import floats, optimized_ops
from tflkit import emit, ops
from tflkit.ir import Const

GRAPHS = int(os.environ.get("TFLKIT_RANDOM_GRAPHS", "300"))


class Grower:
    """Each step makes tensors from earlier ones. Only axis 0 of the input is ever unknown."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.values = []

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, shape):
        return Const(self.random.uniform(0.5, 2, shape).astype(np.float32) * self.choice([1, 1, -1]))

    def static_axis(self, x):
        return self.choice([axis for axis, size in enumerate(x.shape) if isinstance(size, int)])

    def transpose(self, x):
        return ops.TRANSPOSE(x, self.random.permutation(x.rank).tolist())

    def reshape(self, x):
        axis, shape = self.random.integers(x.rank), list(x.shape)
        if x.rank < 5 and self.random.random() < 0.5:
            inner = 2 if isinstance(shape[axis], int) and shape[axis] % 2 == 0 else 1
            shape[axis : axis + 1] = [shape[axis] // inner, inner]
        elif axis + 1 < x.rank:
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        return emit.reshape(x, shape)

    def unary(self, x):
        clamps = [lambda x: emit.maximum(x, 0), lambda x: emit.minimum(x, 6), lambda x: emit.clip(x, -1, 1)]
        return self.choice([ops.TANH, ops.NEG, ops.RELU, ops.RELU6, ops.ABS, ops.LOGISTIC, emit.softmax, *clamps])(x)

    def with_constant(self, x):
        shape = [size if isinstance(size, int) and self.random.random() < 0.6 else 1 for size in x.shape]
        k = self.constant([1] * self.choice([0, 0, 0, x.rank < 4]) + shape[self.random.integers(x.rank + 1) :])
        return self.choice([lambda: x + k, lambda: k - x, lambda: x - k, lambda: k * x, lambda: x / k])()

    def binary(self, x):
        def broadcasts(y):
            return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))

        partners = [y for y in self.values if y is x or (broadcasts(y) and y.nbytes * x.nbytes < 1e8)]
        return self.choice([ops.ADD, ops.SUB, ops.MUL, ops.MAXIMUM])(x, ops.TANH(self.choice(partners)))

    def reduce(self, x):
        axes = self.random.choice(x.rank, self.choice([1, min(2, x.rank)]), replace=False).tolist()
        keep_dims = len(axes) == x.rank or self.choice([True, False])
        return emit.reduce(self.choice([ops.MEAN, ops.SUM, ops.REDUCE_MAX]), x, axes, keep_dims)

    def join(self, x):
        parts = [self.choice([y for y in self.values if y.shape == x.shape]) for _ in range(self.choice([1, 1, 2, 6]))]
        join = emit.stack if x.rank < 5 and self.random.random() < 0.3 else emit.concat
        return join([x, *parts], self.static_axis(x)) if x.nbytes < 4000 else x

    def cut(self, x):
        axis = self.static_axis(x)
        size = x.shape[axis]
        cuts = [lambda: [emit.slice_axis(x, axis, size // 2)], lambda: [emit.slice_axis(x, axis, None, None, -2)]]
        if size > 1:
            cuts.append(lambda: emit.split(x, [1, size - 1], axis))
        if x.rank > 1 and size < 7:
            cuts.append(lambda: emit.unstack(x, axis))
        parts = self.choice(cuts)()
        self.values.extend(parts[1:])
        return parts[0]

    def pad(self, x):
        return emit.pad(
            x, [self.random.integers(2, size=2).tolist() if isinstance(n, int) else [0, 0] for n in x.shape]
        )

    def layer(self, x):
        if x.rank < 2 or not isinstance(x.shape[-1], int):
            return x
        channels, form = x.shape[-1], self.choice(["dense", "product", "conv", "depthwise"])
        if form == "product" and x.is_static and x.nbytes < 2000:
            return ops.TANH(emit.matmul(x, emit.move_axis(ops.TANH(x), -1, -2)))
        if form == "dense" or x.rank not in (3, 4):
            return emit.matmul(x, self.constant([channels, 4]) / channels)
        window = [self.choice([1, 3])] * (x.rank - 2)
        steps = [self.choice([1, 2])] * len(window), [1] * len(window)
        convolve = emit.convolve if form == "conv" else emit.convolve_depthwise
        return convolve(x, self.constant([*window, channels, 2]) / channels / 9, *steps, "SAME")

    def grow(self, x):
        self.values = [x]
        steps = [self.transpose] * 3 + [self.with_constant] * 2 + [self.reshape, self.unary, self.binary, self.layer]
        for _ in range(self.random.integers(4, 20)):
            x = self.choice(self.values[-1:] * len(self.values) * 2 + self.values)
            x = x if x.rank else self.values[0]
            static_steps = [self.reduce, self.join, self.cut, self.pad] * any(isinstance(n, int) for n in x.shape)
            self.values.append(self.choice(steps + static_steps)(x))
        return [self.values[-1], self.choice(self.values)]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_passes_keep_the_answers(seed):
    shape = np.random.default_rng(seed).choice([1, 2, 3, 4, 4, 6], size=3 + seed % 2).tolist()
    unknown = (0,) if seed % 3 == 0 else ()
    optimized_ops(
        lambda x: Grower(seed).grow(x), floats(*shape), unknown=unknown, tolerance=1e-4
    )  # compares the answers
