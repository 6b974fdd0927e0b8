"""Ops that tflkit carries from one `.tflite` file to the next without knowing what they compute."""

from functools import cache

from tflkit.ir import Op
from tflkit.ops.registry import BUILTINS

__all__ = ["NEWEST_RELEASE", "SHAPED_BY_INPUT_SHAPES", "first_release", "opaque_op"]

NEWEST_RELEASE = "2.23"

SHAPED_BY_INPUT_SHAPES = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": ("1.14", "1.14", "1.14"),
    "BIDIRECTIONAL_SEQUENCE_RNN": ("1.14", "1.14", "2.4"),
    "DENSIFY": ("2.2",),
    "EMBEDDING_LOOKUP": ("1.13", "1.14", "1.14", "2.18", "2.21"),
    "FAKE_QUANT": ("1.5", "1.10"),
    "HASHTABLE_LOOKUP": ("1.5",),
    "L2_POOL_2D": ("1.5",),
    "LSH_PROJECTION": ("1.5",),
    "LSTM": ("1.7", "1.10", "1.14", "2.4"),
    "MATRIX_DIAG": ("1.14",),
    "MATRIX_SET_DIAG": ("1.14",),
    "RANK": ("1.14",),
    "RNN": ("1.5", "1.14", "2.4"),
    "STABLEHLO_ADD": ("2.16",),
    "STABLEHLO_AND": ("2.18",),
    "STABLEHLO_CBRT": (),  # no runtime registers it
    "STABLEHLO_GATHER": ("2.16",),
    "STABLEHLO_MAXIMUM": ("2.16",),
    "STABLEHLO_MINIMUM": ("2.16",),
    "STABLEHLO_MULTIPLY": ("2.16",),
    "STABLEHLO_PAD": ("2.16",),
    "STABLEHLO_REDUCE_WINDOW": ("2.16",),
    "STABLEHLO_RNG_BIT_GENERATOR": ("2.15",),
    "STABLEHLO_SCATTER": ("2.15",),
    "STABLEHLO_SHIFT_LEFT": ("2.18",),
    "SVDF": ("1.5", "1.14", "2.2", "2.4"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("1.13.1", "1.14", "2.4", "2.12"),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ("1.14", "1.14", "2.4"),
}
"""The release of each version, from 1 up. No contents of an input can change the shapes of these ops' results."""

_OTHER_OPS = {
    "BROADCAST_ARGS": ("2.7",),
    "DILATE": ("2.15",),
    "HASHTABLE_SIZE": ("2.5",),
    "NON_MAX_SUPPRESSION_V5": ("2.1",),
    "REDUCE_WINDOW": ("2.15",),
    "SEGMENT_SUM": ("2.2",),
    "SKIP_GRAM": ("1.5",),
    "SPARSE_TO_DENSE": ("1.9", "1.14", "1.15"),
    "STABLEHLO_CASE": ("2.19",),
    "STABLEHLO_COMPOSITE": ("2.18",),
}

# Versions of defined ops that tflkit never writes on its own.
_OTHER_VERSIONS = {
    ("DEQUANTIZE", 4): "2.2",
    ("EQUAL", 4): "2.13",
    ("FULLY_CONNECTED", 8): "2.3",
    ("QUANTIZE", 6): "2.22",
    **dict.fromkeys([("BROADCAST_TO", 4), ("CONCATENATION", 7), ("FILL", 5), ("GATHER", 8), ("GATHER_ND", 6)], "2.23"),
    **dict.fromkeys([("PACK", 5), ("PAD", 6), ("PADV2", 6), ("REVERSE_V2", 4)], "2.23"),
    **dict.fromkeys([("SPLIT", 5), ("SPLIT_V", 3), ("UNPACK", 6)], "2.23"),
}


def first_release(name: str, version: int) -> str | None:
    """The first runtime that has this version of a builtin. None if no release that tflkit knows of does."""
    if op := BUILTINS.get(name):
        if version in op.versions:
            return op.versions[version][0]
        if version == 1 or name == "CUSTOM":
            return op.since
    releases = SHAPED_BY_INPUT_SHAPES.get(name) or _OTHER_OPS.get(name, ())
    return releases[version - 1] if 0 < version <= len(releases) else _OTHER_VERSIONS.get((name, version))


@cache
def opaque_op(name: str, version: int, options: str | None, *, writes: bool) -> Op:
    """An op of this name that keeps its version, and that no rule knows."""
    versions = {version: (first_release(name, version) or NEWEST_RELEASE, lambda node: True)}
    return Op(name, options=options, versions=versions, stateful=True, writes=writes)
