"""Functions that are no builtins. They stay whole while passes look for GELU and the like, and are then expanded."""

import math

import numpy as np

from tflkit.ir import Op, Type, Value


def _like(x: Value) -> Type:
    return x.type


ERF = Op("ERF", _like, np.vectorize(math.erf, otypes=[float]), elementwise=True)
ERFC = Op("ERFC", _like, np.vectorize(math.erfc, otypes=[float]), elementwise=True)
