"""Random ops that keep their own state. They follow TensorFlow's distributions, but not its sequence of numbers."""

from tflkit import emit, ops
from tflkit.ir import DType, Operand, Value, builder, note
from tflkit.ir.dtypes import INT32, INT64, dtype_name
from tflkit.legalize.rules import lowers

_TRUNCATION = 2.0
_TRIES = 6  # the chance that all of them fall outside is below 1e-8


def _seeds(seed: int, seed2: int) -> dict[str, int]:
    """The kernels start over from their seeds whenever a shape changes, and would then repeat their numbers."""
    current = builder.current()
    if (seed or seed2) and (current.parent or not all(value.is_static for value in current.graph.inputs)):
        note("The seeds of random ops were left out where shapes may change, since the numbers would repeat.")
        return {}
    return {"seed": seed, "seed2": seed2}


def _several(times: int, shape: Value) -> Value:
    return emit.concat([emit.int32([times]), emit.int32(shape)])


@lowers("RandomUniform")
def uniform(shape: Operand, *, dtype: DType | None = None, seed: int = 0, seed2: int = 0) -> Value:
    numbers = ops.RANDOM_UNIFORM(emit.int32(shape), **_seeds(seed, seed2))
    steps = {"float16": 1 << 10, "bfloat16": 1 << 7}.get("" if dtype is None else dtype_name(dtype))
    return ops.FLOOR(numbers * steps) / steps if steps else numbers  # or a narrow float could round up to 1


@lowers("RandomStandardNormal")
def normal(shape: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    return ops.RANDOM_STANDARD_NORMAL(emit.int32(shape), **_seeds(seed, seed2))


@lowers("TruncatedNormal")
def truncated_normal(shape: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    chosen, *others = emit.unstack(normal(_several(_TRIES, shape), seed=seed, seed2=seed2))
    for other in others:
        chosen = emit.where(ops.ABS(chosen) < _TRUNCATION, chosen, other)
    return emit.clip(chosen, -_TRUNCATION, _TRUNCATION)


@lowers("RandomUniformInt")
def uniform_integers(shape: Value, low: Value, high: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    """A float has too few bits for a wide range, so three make one 63-bit number."""
    base = 1 << 21
    digits = emit.unstack(emit.cast(uniform(_several(3, shape), seed=seed, seed2=seed2) * base, INT32))
    first, second, third = (emit.cast(digit, INT64) for digit in digits)
    start = emit.cast(low, INT64)
    return emit.cast(start + ((first * base + second) * base + third) % (emit.cast(high, INT64) - start), low.dtype)


@lowers("Multinomial")
def multinomial(logits: Value, count: Value, *, output_dtype: DType = INT64, seed: int = 0, seed2: int = 0) -> Value:
    return emit.cast(ops.MULTINOMIAL(logits, count, **_seeds(seed, seed2)), output_dtype)


@lowers("RandomShuffle")
def shuffle(x: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    if x.rank == 0 or x.shape[0] in (0, 1):
        return x
    return emit.gather(x, emit.ascending_order(uniform(x.shape[:1], seed=seed, seed2=seed2)))
