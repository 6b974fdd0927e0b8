"""Branches, loops and state."""

from tflkit.ir import Graph, Type, Value
from tflkit.ir.dtypes import RESOURCE, DType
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


@builtin(options="HashtableOptions", since="2.5")
def HASHTABLE(*, table_id: int, key_dtype: DType, value_dtype: DType) -> Type:
    """It maps strings to int64, or the reverse."""
    return Type(RESOURCE, (1,))


@builtin(options="HashtableImportOptions", since="2.5", stateful=True, writes=True)
def HASHTABLE_IMPORT(table: Value, keys: Value, values: Value) -> list[Type]:
    return []


@builtin(options="HashtableFindOptions", since="2.5")
def HASHTABLE_FIND(table: Value, keys: Value, default: Value) -> Type:
    return Type(default.dtype, keys.shape)


@builtin(options="CallOnceOptions", since="2.5", stateful=True, writes=True)
def CALL_ONCE(*, init_subgraph_index: Graph) -> list[Type]:
    return []
