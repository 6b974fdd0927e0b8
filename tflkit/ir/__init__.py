"""The intermediate representation: graphs of TFLite ops. It knows no particular op."""

from tflkit.ir import builder, dims, dtypes
from tflkit.ir.builder import Builder, note
from tflkit.ir.dims import Dim, Shape, Size
from tflkit.ir.dtypes import Array, DType
from tflkit.ir.graph import Graph, Module, Node, Signature
from tflkit.ir.op import Op
from tflkit.ir.rewrite import Rule, rewrite, rewrites
from tflkit.ir.types import Quantization, Type
from tflkit.ir.values import ABSENT, Const, Operand, Sizes, State, Value, as_value

__all__ = [
    "ABSENT",
    "Array",
    "Builder",
    "Const",
    "DType",
    "Dim",
    "Graph",
    "Module",
    "Node",
    "Op",
    "Operand",
    "Quantization",
    "Rule",
    "Shape",
    "Signature",
    "Size",
    "Sizes",
    "State",
    "Type",
    "Value",
    "as_value",
    "builder",
    "dims",
    "dtypes",
    "note",
    "rewrite",
    "rewrites",
]
