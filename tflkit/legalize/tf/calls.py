"""Constants, calls, and ops that only pass their input on."""

from collections.abc import Sequence
from typing import NoReturn

from tflkit.errors import ConversionError
from tflkit.ir import Const, builder
from tflkit.ir.data import Data
from tflkit.legalize.operands import Lowered, carried
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site


@lowers("Const", "HostConst")
def constant(*, value: Data) -> Lowered:
    return carried(Const(value, builder.current().source_name))


@lowers("Placeholder", "PlaceholderV2")
def placeholder() -> Lowered:
    raise ConversionError("nothing feeds it; name it with --input, or pin it with --const")


@lowers("PartitionedCall", "StatefulPartitionedCall", of=object, lazy=True)
def call(*arguments: Lowered, f: str, site: Site) -> Sequence[Lowered]:
    return site.call(f, arguments)


@lowers("Identity", "IdentityN", "RefIdentity", "PlaceholderWithDefault", of=object, lazy=True)
@lowers("Enter", "RefEnter", "NextIteration", "RefNextIteration", "LoopCond", of=object, lazy=True)
@lowers("StopGradient", "PreventGradient", "Snapshot", "DeepCopy", "GuaranteeConst", of=object)
@lowers("CheckNumerics", "CheckNumericsV2", "DebugIdentityV2", "XlaSharding", of=object)
def identity(*operands: Lowered) -> Sequence[Lowered]:
    return operands


@lowers("XlaCallModule", of=object)
def stablehlo_module(*arguments: Lowered) -> NoReturn:
    raise ConversionError(
        "it holds a StableHLO program, as a JAX export does, and tflkit reads only TensorFlow ops; "
        "export the model with those, or convert its Keras file"
    )


@lowers("Print", of=object, lazy=True)
def first_input(operand: Lowered, *printed: Lowered) -> Lowered:
    return operand


@lowers("NoOp", "Assert", "PrintV2", "ControlTrigger", of=object, lazy=True)
def nothing(*operands: Lowered) -> None:
    """No builtin can fail or print on purpose, so checks of a model's input are left to its caller."""
