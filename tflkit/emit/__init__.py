"""A tensor library over the builtins, shared by every lowering and pass.

Where an op in `tflkit.ops` is one kernel with its limits, a function here is the operation: it takes any rank and axis,
does nothing when there is nothing to do, and picks the form that delegates run best. Importing this package also
gives tensors their operators and NumPy-style indexing.
"""

from tflkit.emit.arithmetic import *
from tflkit.emit.control import *
from tflkit.emit.framing import *
from tflkit.emit.functions import *
from tflkit.emit.grids import *
from tflkit.emit.indexing import *
from tflkit.emit.matrices import *
from tflkit.emit.products import *
from tflkit.emit.reductions import *
from tflkit.emit.resampling import *
from tflkit.emit.segments import *
from tflkit.emit.shapes import *
from tflkit.emit.sizes import *
from tflkit.emit.windows import *
