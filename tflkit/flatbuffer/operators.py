"""An operator of a file in the form that its op's definition expects, if it has one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflkit import ops
from tflkit.flatbuffer.options import decode_options, is_newer_than_schema, option_defaults, table_name
from tflkit.flatbuffer.records import OperatorRecord, TensorRecord
from tflkit.flatbuffer.tensors import declared_type
from tflkit.generated import tflite
from tflkit.ir import Const, Op
from tflkit.ir.dtypes import INT32


class Call(NamedTuple):
    op: Op
    inputs: Sequence[int | Const]  # tensor indices, and constants that the file had as options
    options: Mapping[str, Any]


def stored_options(operator: OperatorRecord) -> dict[str, Any]:
    """The options that differ from the schema's defaults."""
    table = table_name(operator.options_type)
    if not operator.options or not table:
        return {}
    defaults = option_defaults(table)
    options = decode_options(operator.options_type, operator.options)
    return {name: option for name, option in options.items() if _differ(option, defaults[name])}


def defined_call(operator: OperatorRecord, tensors: Sequence[TensorRecord]) -> Call | None:
    """None if the operator has anything that the definition does not allow for."""
    op = ops.BUILTINS.get(operator.op)
    if op is None or op is ops.CUSTOM or ops.first_release(op.name, operator.version) is None:
        return None
    if operator.custom_options.size or -1 in operator.outputs:
        return None
    if operator.options and is_newer_than_schema(operator.options_type, operator.options):
        return None
    options = stored_options(operator)
    if op is ops.RESHAPE:
        return _reshape(operator, tensors, options)
    if options and table_name(operator.options_type) != op.options:
        return None
    for name, default in option_defaults(op.options).items() if op.options else ():
        if name in op.parameters and default is not None and op.defaults.get(name, default) is not None:
            options.setdefault(name, default)
    if op is ops.CAST and operator.outputs:  # the kernel looks at its tensors alone
        options = {"out_data_type": declared_type(tensors[operator.outputs[0]]).dtype}
    type_codes = {tensors[index].type_code for index in operator.inputs if index >= 0}
    if tflite.TensorType.INT16 not in type_codes:
        options.pop("pot_scale_int16", None)
    if type_codes == {tflite.TensorType.FLOAT32}:
        options.pop("asymmetric_quantize_inputs", None)
    return Call(
        op, operator.inputs, {name: each for name, each in {**op.defaults, **options}.items() if each is not None}
    )


def _reshape(operator: OperatorRecord, tensors: Sequence[TensorRecord], options: Mapping[str, Any]) -> Call | None:
    """The kernel takes the shape from its options unless the second input is a vector of int32."""
    match operator.inputs:
        case [_, shape] if shape >= 0 and tensors[shape].type_code == tflite.TensorType.INT32:
            if len(tensors[shape].shape) == 1:
                return Call(ops.RESHAPE, operator.inputs, {})
            if not tensors[shape].is_constant:
                return None  # it may turn out to be a vector
    if "new_shape" not in options or not operator.inputs:
        return None
    sizes = () if options["new_shape"] == (0,) else options["new_shape"]  # how the first files spelled a scalar
    return Call(ops.RESHAPE, [operator.inputs[0], Const(np.array(sizes, INT32), "shape")], {})


def _differ(option: Any, default: Any) -> bool:
    return type(option) is not type(default) or bool(option != default)
