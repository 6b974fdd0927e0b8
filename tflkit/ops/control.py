"""Branches, loops and state."""

from tflkit.ir import Graph, Type, Value
from tflkit.ir.dtypes import RESOURCE
from tflkit.ops.registry import builtin, define

# The types of these results follow from subgraphs or from a variable, so callers pass them to the builder.
IF = define("IF", None, options="IfOptions", since="1.15", stateful=True)
WHILE = define("WHILE", None, options="WhileOptions", since="1.15", stateful=True)
READ_VARIABLE = define("READ_VARIABLE", None, since="2.6", stateful=True)

CUSTOM = define("CUSTOM", None, stateful=True)
"""An op that the application registers. Its options are `custom_code` and the bytes `custom_options`."""


@builtin(options="VarHandleOptions", since="2.6")
def VAR_HANDLE(*, shared_name: str, container: str = "") -> Type:
    return Type(RESOURCE, ())


@builtin(since="2.6", stateful=True, writes=True)
def ASSIGN_VARIABLE(handle: Value, value: Value) -> list[Type]:
    return []


@builtin(options="CallOnceOptions", since="2.5", stateful=True, writes=True)
def CALL_ONCE(*, init_subgraph_index: Graph) -> list[Type]:
    return []
