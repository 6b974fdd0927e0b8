"""The ops of XLA that TensorFlow code calls directly."""

from tflkit import emit, ops
from tflkit.ir import Value
from tflkit.legalize.rules import lowers


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, start: Value) -> Value:
    return ops.DYNAMIC_UPDATE_SLICE(x, update, emit.int32(start))


@lowers("XlaDynamicSlice")
def dynamic_slice(x: Value, start: Value, size: Value) -> Value:
    """A window that reaches outside is moved back in."""
    return emit.window(x, emit.clip(emit.int32(start), 0, emit.shape_of(x) - emit.int32(size)), size)
