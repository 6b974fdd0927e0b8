"""What a target is: a table of the ops that it takes, and the words that such tables are written in."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tflkit import ops
from tflkit.ir import ABSENT, Const, DType, Node, State, Value
from tflkit.ir.dtypes import dtype_name

_UNPACKERS = ("DEQUANTIZE", "DENSIFY")


class Limit(NamedTuple):
    """Something that must hold of a node, and what to say if it does not."""

    holds: Callable[[Node], object]
    complaint: str


@dataclass(frozen=True)
class Target:
    """Tables go by the names of ops, so that they also cover nodes that tflkit has no definition for."""

    name: str
    title: str
    ops: Mapping[str, Sequence[Limit]]
    general: Sequence[Limit] = ()  # for every op
    newest_versions: Mapping[str, int] = field(default_factory=dict)  # of the ops whose version it checks
    vital: Sequence[Limit] = ()  # one op that breaks these keeps the whole model off the target
    faults: Mapping[str, Sequence[Limit]] = field(default_factory=dict)  # it takes these nodes, but gets them wrong
    # Of a node in a partition: the input that the target would fail to hand out to users outside.
    lost_input: Callable[[Node, Container[Node]], Value | None] | None = None

    host: Target | Literal["LiteRT"] | None = "LiteRT"  # what runs the ops that it refuses
    takes: Literal["all", "largest", "first"] = "all"  # of the partitions that it could run
    static: bool = True  # every shape must be fixed
    integer: bool = False  # it has no float kernels
    half_precision: bool = False  # it computes float32 ops in float16
    int16: bool = True  # it runs 16-bit activations
    hybrid: bool = True  # it runs float ops whose weights have a smaller type

    @property
    def is_microcontroller(self) -> bool:
        return self.host != "LiteRT"

    def refusal(self, node: Node, version: int | None = None) -> str | None:
        """Why the target does not run `node`. `version` is the one in the file, which may be above the true one."""
        name = kernel_name(node)
        if name not in self.ops:
            return "it has no such op"
        if complaint := first_broken((*self.general, *self.ops[name]), node):
            return complaint
        if name in self.newest_versions and (version or node.version[0]) > self.newest_versions[name]:
            return f"it takes this op only up to version {self.newest_versions[name]}"
        return None

    def fault(self, node: Node) -> str | None:
        """How the target gets `node` wrong, if it takes it."""
        return first_broken(self.faults.get(kernel_name(node), ()), node)


def first_broken(limits: Sequence[Limit], node: Node) -> str | None:
    try:
        return next((limit.complaint for limit in limits if not limit.holds(node)), None)
    except ArithmeticError, LookupError, TypeError, ValueError:
        return "the op lacks inputs or axes that it needs"


def kernel_name(node: Node) -> str:
    return str(node.options.get("custom_code") or node.op.name)


def each(names: str, *limits: Limit) -> dict[str, Sequence[Limit]]:
    """Rows of a table for several ops that have the same limits."""
    return dict.fromkeys(names.split(), limits)


def tensors(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value is not ABSENT]


def data(node: Node) -> list[Value]:
    """The inputs that are not parameters such as axes."""
    defined = ops.BUILTINS.get(node.op.name, node.op)
    return [value for value in node.inputs[defined.data] if value is not ABSENT]


def is_stored(value: Value) -> bool:
    """Whether the file holds its contents."""
    return value.graph is None and value is not ABSENT and not isinstance(value, State)


def is_constant(value: Value) -> bool:
    """Whether it is stored, perhaps in a form that a delegate unpacks while loading."""
    while value.op and value.op.name in _UNPACKERS and value.inputs:
        value = value.inputs[0]
    return is_stored(value)


def optional_input(node: Node, index: int) -> Value:
    return node.inputs[index] if index < len(node.inputs) else ABSENT


def numbers(value: Value) -> list[int]:
    return value.ints() if isinstance(value, Const) else []


def scale(value: Value) -> float:
    return value.quantization.scales[0] if value.quantization else 1.0


def is_hybrid(node: Node) -> bool:
    return data(node)[0].is_float and not node.inputs[1].is_float


def types(*dtypes: DType, of: Callable[[Node], Collection[Value]] = data) -> Limit:
    names = ", ".join(map(dtype_name, dtypes))
    return Limit(lambda node: all(value.dtype in dtypes for value in of(node)), f"it takes only {names} here")


def constant(what: str, *indices: int) -> Limit:
    def holds(node: Node) -> bool:
        return all(is_constant(node.inputs[at]) for at in indices if optional_input(node, at) is not ABSENT)

    return Limit(holds, f"its {what} must be constant")


def option_in(name: str, choices: Collection[object], complaint: str) -> Limit:
    """An option that the node leaves out counts as None."""
    return Limit(lambda node: node.options.get(name) in choices, complaint)


def rank_up_to(most: int) -> Limit:
    return Limit(lambda node: all(value.rank <= most for value in tensors(node)), f"it takes at most {most} axes")


def pair(node: Node, height: str, width: str) -> tuple[int, int]:
    return node.options.get(height) or 1, node.options.get(width) or 1


def strides(node: Node) -> tuple[int, int]:
    return pair(node, "stride_h", "stride_w")


def dilations(node: Node) -> tuple[int, int]:
    return pair(node, "dilation_h_factor", "dilation_w_factor")


def window(node: Node) -> tuple[int, int]:
    return pair(node, "filter_height", "filter_width")


def is_padded(node: Node) -> bool:
    return node.options.get("padding") != "VALID"


SAME_SCALES = Limit(
    lambda node: len({value.quantization for value in (*data(node), *node.outputs)}) == 1,
    "its inputs and outputs must share one scale",
)
UNGROUPED = Limit(lambda node: node.inputs[0].shape[3] == node.inputs[1].shape[3], "it takes no groups")
NOT_EMPTY = Limit(lambda node: all(value.size != 0 for value in node.outputs), "it takes no empty tensors")
