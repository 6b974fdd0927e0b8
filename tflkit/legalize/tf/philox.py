"""Stateless random ops, which give TensorFlow's own numbers: its Philox 4x32-10 generator, in integer builtins.

The generator is that of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Words are int32 tensors
that stand for unsigned ones.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Value, as_value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64, dtype_name
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.variables import Variable
from tflkit.legalize.walker import Site

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)
_PHILOX, _AUTOMATIC = 1, 3
_BLOCKS_PER_NUMBER = 256  # TensorFlow sets this many aside
_FRACTIONS = 1 << 23


def _halves(x: Value) -> Sequence[Value]:
    """The low and the high word of 64-bit numbers."""
    return emit.unstack(ops.BITCAST(x, dtype=INT32), -1)


def _unsigned(word: Value) -> Value:
    return emit.cast(ops.BITCAST(word, dtype=UINT32), INT64)


def _encrypt(counter: Sequence[Value], key: Value) -> list[Value]:
    """Four words for each counter of four words, under a key of two."""
    schedule = _halves(_unsigned(key) + np.arange(_ROUNDS, dtype=INT64)[:, None] * np.array(_KEY_STEPS, INT64))[0]
    keys = emit.unstack(emit.reshape(schedule, [-1]))
    a, b, c, d = counter
    for first_key, second_key in zip(keys[::2], keys[1::2], strict=True):
        (a_low, a_high), (c_low, c_high) = (
            _halves(_unsigned(x) * m) for x, m in zip((a, c), _MULTIPLIERS, strict=True)
        )
        a = ops.BITWISE_XOR(ops.BITWISE_XOR(c_high, b), first_key)
        c = ops.BITWISE_XOR(ops.BITWISE_XOR(a_high, d), second_key)
        b, d = c_low, a_low
    return [a, b, c, d]


def _advanced(low: Value, high: Value, steps: Value) -> tuple[Value, Value]:
    """Add to a counter of 128 bits."""
    new_low = low + steps
    return new_low, high + emit.cast((low < 0) & (new_low >= 0), INT64)


def _require_philox(algorithm: Value) -> None:
    if algorithm.item() not in (_PHILOX, _AUTOMATIC):
        raise ConversionError("it uses a generator other than Philox")


class _Stream(NamedTuple):
    key: Value  # one 64-bit number
    counter: Value  # two, the lower first

    def words(self, count: Value) -> Value:
        low, high = emit.unstack(ops.BITCAST(self.counter[:2], dtype=INT64))
        lows, highs = _advanced(low, high, emit.arange((count + 3) // 4, INT64))
        key = emit.reshape(ops.BITCAST(self.key, dtype=INT32), [2])
        blocks = emit.stack(_encrypt([*_halves(lows), *_halves(highs)], key), 1)
        return emit.window(emit.reshape(blocks, [-1]), [0], [count])


@lowers("StatelessRandomGetKeyCounter")
def scramble(seed: Value) -> _Stream:
    words = emit.unstack(emit.reshape(ops.BITCAST(emit.cast(seed, INT64), dtype=INT32), [4, 1]))
    mixed = emit.concat(_encrypt(words, as_value(_SCRAMBLING_KEY)))
    key, counter = emit.reshape(mixed[:2], [1, 2]), emit.reshape(emit.pad(mixed[2:], [(2, 0)]), [2, 2])
    return _Stream(ops.BITCAST(key, dtype=UINT64), ops.BITCAST(counter, dtype=UINT64))


@lowers("StatelessRandomGetAlg")
def algorithm() -> Value:
    return as_value(_PHILOX)


@lowers("StatelessRandomGetKeyCounterAlg")
def scramble_with_algorithm(seed: Value) -> list[Value]:
    return [*scramble(seed), algorithm()]


@lowers("RngReadAndSkip", of=Variable, writes=True)
def read_and_skip(generator: Variable, chosen: Value, count: Value) -> Value:
    """The state of a `tf.random.Generator`, which then moves past `count` numbers."""
    _require_philox(chosen)
    state = generator.as_tensor()
    low, high, key = emit.unstack(state)
    generator.write(emit.stack([*_advanced(low, high, emit.cast(count, INT64) * _BLOCKS_PER_NUMBER), key]))
    return state


def _require(dtype: DType, *allowed: DType) -> None:
    if dtype not in allowed:
        raise ConversionError(f"builtins cannot give TensorFlow's numbers in {dtype_name(dtype)}")


def _fractions(words: Value) -> Value:
    return emit.cast(words % _FRACTIONS, FLOAT32) * (1 / _FRACTIONS)


def _uniform(stream: _Stream, count: Value, dtype: DType) -> Value:
    _require(dtype, FLOAT32)
    return _fractions(stream.words(count))


def _normal(stream: _Stream, count: Value, dtype: DType) -> Value:
    """The Box-Muller transform."""
    _require(dtype, FLOAT32)
    first, second = emit.unstack(emit.reshape(_fractions(stream.words(count + count % 2)), [-1, 2]), 1)
    radius, angle = ops.SQRT(ops.LOG(emit.maximum(first, 1e-7)) * -2), second * (2 * math.pi)
    pairs = emit.stack([ops.SIN(angle) * radius, ops.COS(angle) * radius], 1)
    return emit.window(emit.reshape(pairs, [-1]), [0], [count])


def _any_integers(stream: _Stream, count: Value, dtype: DType) -> Value:
    _require(dtype, INT32, UINT32, INT64, UINT64)
    words = stream.words(count) if dtype.itemsize == 4 else emit.reshape(stream.words(count * 2), [-1, 2])
    return words if dtype == INT32 else ops.BITCAST(words, dtype=dtype)


def _integers(stream: _Stream, count: Value, dtype: DType, low: Value, high: Value) -> Value:
    _require(dtype, INT32, INT64)
    start = emit.cast(low, INT64)
    span = emit.cast(high, INT64) - start
    bits = _any_integers(stream, count, dtype)
    if dtype == INT32:
        return emit.cast(start + _unsigned(bits) % span, INT32)
    # A negative number stands for one that is 2**64 larger. Each remainder is below `span`, so no sum overflows.
    half = as_value(np.iinfo(INT64).min, INT64) % span
    wrapped = ((bits % span - half) % span - half) % span
    return start + emit.where(bits < 0, wrapped, bits % span)


def _lower_distribution(name: str, draw: Callable[..., Value]) -> None:
    def shaped(site: Site, stream: _Stream, shape: Value, dtype: DType, bounds: Sequence[Value]) -> Value:
        if site.scope.uses_xla:
            raise ConversionError("XLA draws other numbers than TensorFlow; export it without `jit_compile`")
        count = emit.reduce(ops.REDUCE_PROD, emit.concat([emit.int32([1]), emit.int32(shape)]))
        return emit.reshape(draw(stream, count, dtype, *bounds), shape)

    default = UINT64 if draw is _any_integers else FLOAT32

    @lowers(name)
    def from_seed(shape: Value, seed: Value, *bounds: Value, site: Site, dtype: DType = default) -> Value:
        return shaped(site, scramble(seed), shape, dtype, bounds)

    @lowers(f"{name}V2")
    def from_key(
        shape: Value, key: Value, counter: Value, chosen: Value, *bounds: Value, site: Site, dtype: DType = default
    ) -> Value:
        _require_philox(chosen)
        return shaped(site, _Stream(key, counter), shape, dtype, bounds)


_lower_distribution("StatelessRandomUniform", _uniform)
_lower_distribution("StatelessRandomNormal", _normal)
_lower_distribution("StatelessRandomUniformInt", _integers)
_lower_distribution("StatelessRandomUniformFullInt", _any_integers)
