"""Storing constants in narrower types, where every value fits exactly."""

from collections.abc import Hashable, Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Array, Builder, Const, DType, Graph, Module, Node, Quantization, Value, rewrite, rewrites
from tflkit.ir.data import Deferred
from tflkit.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, bit_width, dtype_named
from tflkit.ir.folding import source_bytes
from tflkit.passes.sharing import origin

_SMALLEST_WORTH_AN_OP = 16 << 10
_SMALLEST_IF_THOROUGH = 512
_SAMPLE = 64
_CHUNK = 1 << 16
_AS_IS = Quantization((1.0,), (0,))


def narrow_constants(module: Module, *, thorough: bool) -> None:
    """What runtime 2.14 runs as fast as before. If `thorough`, small constants and packed int4 too."""
    narrower = _Narrower(thorough)
    rules = [rewrites(ops.GATHER)(narrower.gather_narrow)]
    if thorough:
        rules.append(rewrites(ops.CAST, ops.DEQUANTIZE, quantized=True)(narrower.widen_from_int4))
        rules.append(
            rewrites(ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.FULLY_CONNECTED, quantized=True)(narrower.int4_weights)
        )
    for graph in module.graphs():
        narrower.dequantize_floats(graph)
        rewrite(graph, rules, merge_and_fold=False)


class _Narrower:
    def __init__(self, thorough: bool) -> None:
        self._smallest = _SMALLEST_IF_THOROUGH if thorough else _SMALLEST_WORTH_AN_OP
        self._int4 = [dtype_named("int4")] if thorough else []
        self._narrowed: dict[Hashable, Const | None] = {}

    def dequantize_floats(self, graph: Graph) -> None:
        """The runtime widens such a constant once, and XNNPACK does so while it packs the weights."""
        widened: dict[Hashable, Value] = {}
        with Builder(graph) as builder:
            for node in list(graph.nodes):
                if not node.op.infer or node.op.stateful or node.is_quantized:
                    continue
                for x in node.inputs:
                    narrow = self._narrow(x, [*self._int4, INT8, FLOAT16]) if x.dtype == FLOAT32 else None
                    if narrow and (node.op is not ops.GATHER or narrow.is_float):  # `gather_narrow` does the rest
                        if x.key not in widened:
                            builder.move_to(node)
                            widened[x.key] = ops.DEQUANTIZE(
                                Const(narrow.data, x.name, None if narrow.is_float else _AS_IS)
                            )
                        node.set_inputs([widened[x.key] if value is x else value for value in node.inputs])

    def gather_narrow(self, node: Node) -> Value | None:
        """Widen only the rows that are looked up."""
        table, indices = node.inputs
        int4 = self._int4 if table.dtype == FLOAT32 and _has_whole_bytes(node) else []
        narrow = self._narrow(table, [*int4, INT8, INT16]) if table.dtype.kind in "fi" else None
        return emit.cast(node.rebuilt(narrow, indices), table.dtype) if narrow else None

    def widen_from_int4(self, node: Node) -> Value | None:
        """Few kernels read int4, so it has to go straight to float32, or through a gather."""
        [y] = node.inputs
        gathered = y.op is ops.GATHER and y.used_once and _has_whole_bytes(y.producer)
        stored = y.inputs[0] if gathered else y
        if stored.dtype != INT8 or node.output.dtype != FLOAT32 or not (narrow := self._narrow(stored, self._int4)):
            return None
        return node.rebuilt(ops.GATHER(narrow, y.inputs[1], **y.producer.options) if gathered else narrow)

    def int4_weights(self, node: Node) -> Value | None:
        x, weights, *bias = node.inputs
        narrow = self._narrow(weights, self._int4) if x.dtype == weights.dtype == INT8 else None
        return node.rebuilt(x, narrow, *bias) if narrow and weights.static_size(-1) % 2 == 0 else None

    def _narrow(self, x: Value, candidates: Sequence[DType]) -> Const | None:
        """The constant in the first of the types that is narrower and holds it exactly."""
        if not isinstance(x, Const) or x.nbytes <= self._smallest:
            return None
        key = (x.key, *candidates)
        if key not in self._narrowed:
            # Trained weights fail on their first few elements, which costs no arithmetic on the rest.
            sample = origin(x).array.flat[:_SAMPLE]
            # If folding made `x` from much less, it is better unfolded than narrowed.
            widest = min(bit_width(x.dtype) - 1, bit_width(x.dtype) * source_bytes(x) / x.nbytes)
            narrower = (dtype for dtype in candidates if bit_width(dtype) <= widest)
            dtype = next((dtype for dtype in narrower if _fits(sample, dtype) and _fits(x.array, dtype)), None)
            data = None if dtype is None else Deferred(dtype, x.static_shape, lambda: x.array.astype(dtype))
            self._narrowed[key] = data and Const(data, x.name, x.quantization)
        return self._narrowed[key]


def _fits(array: Array, dtype: DType) -> bool:
    elements = array.ravel("K")
    chunks = (elements[start : start + _CHUNK] for start in range(0, elements.size, _CHUNK))
    with np.errstate(all="ignore"):
        if (array.dtype, dtype) == (FLOAT32, FLOAT16):
            return all(map(_is_float16, chunks))
        return all(chunk.astype(dtype).astype(array.dtype).tobytes() == chunk.tobytes() for chunk in chunks)


def _is_float16(x: Array) -> bool:
    """Ten bits of mantissa, in steps of 2^-24 at the finest. NumPy's own conversion is ten times as slow."""
    if np.bitwise_or.reduce(x.view(np.uint32)) & 0x1FFF:
        return False
    steps = x * np.float32(2**24)
    return bool(-65504 <= x.min() <= x.max() <= 65504 and (np.rint(steps) == steps).all())


def _has_whole_bytes(gather: Node) -> bool:
    """The kernel copies packed int4 by the byte."""
    table = gather.inputs[0]
    return table.is_static and np.prod(table.static_shape[table.axis(gather.options["axis"]) + 1 :]) % 2 == 0
