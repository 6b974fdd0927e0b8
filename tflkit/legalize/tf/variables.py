"""Variables. One that the converted signatures only read is a constant."""

from tflkit import emit
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value
from tflkit.ir.data import Data
from tflkit.legalize.operands import Abstract, Lowered, carried
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site


class Variable(Abstract):
    description = "variable"
    mutable = True

    def __init__(self, name: str, saved: Data | None) -> None:
        self.name = name
        self.saved = None if saved is None else carried(Const(saved, name))

    def read(self) -> Lowered:
        if self.saved is None:
            raise ConversionError(
                f"the variable {self.name!r} has no saved value; freeze the graph, or use a SavedModel"
            )
        return self.saved

    def as_tensor(self) -> Value:
        value = self.read()
        return value if isinstance(value, Value) else value.as_tensor()


@lowers("VarHandleOp", "VariableV2", "Variable")
def variable(*, site: Site) -> Abstract:
    name, context = site.record.name, site.context
    if name not in context.resources:
        context.resources[name] = Variable(name, context.program.variables.get(name))
    return context.resources[name]


@lowers("ReadVariableOp", of=Variable)
def read_variable(variable: Variable) -> Lowered:
    return variable.read()


@lowers("ResourceGather")
def resource_gather(table: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return emit.gather(table, indices, batch_dims + indices.rank * (batch_dims < 0), batch_dims)
