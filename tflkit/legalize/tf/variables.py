"""Variables. One that the converted signatures only read is a constant; one that they write lasts between calls."""

from functools import cached_property

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value, as_value, builder, dims, note
from tflkit.ir.dtypes import STRING
from tflkit.legalize.operands import Abstract, Asset, Lowered, carried, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Context, Site
from tflkit.readers.records import Record


class Variable(Abstract):
    description = "variable"
    mutable = True

    def __init__(self, name: str, record: Record, context: Context) -> None:
        self.name = name
        self.record = record
        self.context = context

    @cached_property
    def initial(self) -> Lowered | None:
        """What the variable holds once the model is loaded."""
        if not self.context.loading and self.name in self.context.loaded.writes:
            return self._loaded()
        program = self.context.program
        if self.name in program.variables:
            return carried(Const(program.variables[self.name], self.name))
        initializer = f"{self.record.name}/Assign"
        if self.context.loading or initializer not in program.graph.records:
            return None
        self.context.loaded.preload([initializer])
        note("Variables that have no saved value start from their initializers.")
        return self._loaded()

    def read(self) -> Lowered:
        if self.name not in self.context.stateful:
            return self._known()
        return builder.current().add(ops.READ_VARIABLE, [self._handle()], {}, types=[self._stored().type])[0]

    def write(self, value: Lowered) -> None:
        self.context.writes.append(self.name)
        if self.context.loading:
            self.initial = value if isinstance(value, Const | Asset) else None
        elif self.name in self.context.stateful:  # otherwise the model is about to be lowered again
            ops.ASSIGN_VARIABLE.results(self._handle(), self._fitted(value))

    def initialize(self) -> None:
        if self.name in self.context.stateful:
            ops.ASSIGN_VARIABLE.results(self._handle(), self._stored())

    def as_tensor(self) -> Value:
        value = self.read()
        return value if isinstance(value, Value) else value.as_tensor()

    def _loaded(self) -> Lowered | None:
        twin = self.context.loaded.resources.get(self.name)
        return twin.initial if isinstance(twin, Variable) else None

    def _known(self) -> Lowered:
        if self.initial is None:
            raise ConversionError(
                f"the variable {self.name!r} has no saved value; freeze the graph, or use a SavedModel"
            )
        return self.initial

    def _stored(self) -> Value:
        value = self._known()
        if not isinstance(value, Value) or value.dtype == STRING:
            raise ConversionError(f"it uses the variable {self.name!r} as state, which can hold only real numbers")
        return narrowed(value)

    def _handle(self) -> Value:
        return ops.VAR_HANDLE(shared_name=self.name)

    def _fitted(self, operand: Lowered) -> Value:
        """The kernel that reads a variable takes its shape to be fixed."""
        value = narrowed(operand if isinstance(operand, Value) else operand.as_tensor())
        shape, declared = self._stored().shape, self.record.attrs.get("shape", ())
        fits = value.rank == len(shape) and all(map(dims.may_equal, value.shape, shape, strict=True))
        if not fits or (value.shape != shape and (declared is None or None in declared)):
            raise ConversionError(f"it changes the shape of the variable {self.name!r}, which must stay {list(shape)}")
        return emit.reshape(value, shape)


@lowers("VarHandleOp", "VariableV2", "Variable")
def variable(*, shared_name: str = "", site: Site) -> Abstract:
    name, context = site.record.name, site.context
    if shared_name and name not in context.program.variables:
        name = shared_name
    if name not in context.resources:
        context.resources[name] = Variable(name, site.record, context)
    return context.resources[name]


@lowers("ReadVariableOp", of=Variable)
def read_variable(variable: Variable) -> Lowered:
    return variable.read()


@lowers("Identity", "Snapshot", "StopGradient", of=Variable)
def read_reference(variable: Variable) -> Lowered:
    """A copy of a handle is a handle, but a copy of a TensorFlow 1 reference is what it holds now."""
    return variable if variable.record.op == "VarHandleOp" else variable.read()


@lowers("VarIsInitializedOp", "IsVariableInitialized", of=Variable)
def is_initialized(variable: Variable) -> Value:
    return as_value(variable.initial is not None)


@lowers("DisableCopyOnRead", of=Variable)
def no_effect(variable: Variable) -> None:
    """It only tunes TensorFlow's use of memory."""


@lowers("ResourceGather")
def resource_gather(table: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return emit.gather(table, indices, batch_dims + indices.rank * (batch_dims < 0), batch_dims)
