"""Element types. They are NumPy's, with stand-ins for the handles that NumPy lacks."""

from typing import Any

import numpy as np

type DType = np.dtype[Any]
type Array = np.ndarray[Any, np.dtype[Any]]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
STRING: DType = np.dtype(object)  # the elements are `bytes`
RESOURCE: DType = np.dtype([("resource", np.int32)])
VARIANT: DType = np.dtype([("variant", np.int32)])

_STAND_INS = {"string": STRING, "resource": RESOURCE, "variant": VARIANT}
_NAMES = {dtype: name for name, dtype in _STAND_INS.items()}


def dtype_named(name: str) -> DType:
    """The type called `name`, such as "float32", "string", "bfloat16" or "int4"."""
    if name in _STAND_INS:
        return _STAND_INS[name]
    if hasattr(np, name + "_") or hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # few models need it, and it takes a while to load

    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


def dtype_name(dtype: DType) -> str:
    if dtype not in _NAMES:
        _NAMES[dtype] = dtype.name  # NumPy spells the name anew each time
    return _NAMES[dtype]


def is_float(dtype: DType) -> bool:
    return "float" in dtype_name(dtype)


def is_integer(dtype: DType) -> bool:
    return "int" in dtype_name(dtype)


def bit_width(dtype: DType) -> int:
    """The bits that one element takes in a `.tflite` file."""
    return {"int4": 4, "uint4": 4, "int2": 2}.get(dtype_name(dtype), 8 * dtype.itemsize)
