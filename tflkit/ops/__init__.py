"""Each TFLite builtin, defined once: its type rule, NumPy kernel, options, versions and traits.

`dtypes` and `max_rank` are what runtime 2.14 and every later one take.
"""

from tflkit.ops.composite import *
from tflkit.ops.control import *
from tflkit.ops.elementwise import *
from tflkit.ops.indexing import *
from tflkit.ops.layers import *
from tflkit.ops.opaque import *
from tflkit.ops.reductions import *
from tflkit.ops.registry import BUILTINS as BUILTINS
from tflkit.ops.sampling import *
from tflkit.ops.segments import *
from tflkit.ops.shapes import *
from tflkit.ops.signals import *
