"""Ops that write to variables: assignments, scatters and the steps of optimizers.

Each has a form for handles and one for TensorFlow 1's references. The second returns the reference.
"""

from collections.abc import Callable
from typing import Any

from tflkit import emit, ops
from tflkit.ir import Value, as_value
from tflkit.ir.op import keyword_names
from tflkit.legalize.failures import Blocked, failures_among
from tflkit.legalize.operands import Lowered, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.variables import Variable
from tflkit.legalize.walker import Site

_SCATTERS = ("Update", "Add", "Sub", "Min", "Max")


@lowers("Assign", "AssignVariableOp", of=Variable, writes=True, lazy=True)
def assign(variable: Variable, value: Lowered, *, site: Site) -> Variable:
    if (failures := failures_among([value])) and not site.context.loading:
        raise Blocked(failures)
    variable.write(value.read() if isinstance(value, Variable) else value)
    return variable


def updates[Update: Callable[..., Any]](*op_names: str) -> Callable[[Update], Update]:
    """Register a function from the values of an op's inputs to the new values of its first inputs, the variables."""

    def register(update: Update) -> Update:
        @lowers(*op_names, of=Variable, writes=True)
        def rule(*operands: Lowered, site: Site) -> Lowered:
            values = [narrowed(x if isinstance(x, Value) else x.as_tensor()) for x in operands]
            known = {**site.record.attrs, "site": site}
            results = update(*values, **{name: known[name] for name in keyword_names(update) if name in known})
            for variable, value in zip(operands, [results] if isinstance(results, Value) else results, strict=False):
                assert isinstance(variable, Variable)
                variable.write(value)
            return operands[0]

        return update

    return register


def optimizer[Update: Callable[..., Any]](*names: str) -> Callable[[Update], Update]:
    return updates(*(f"{form}Apply{name}" for name in names for form in ("", "Resource")))


@updates("AssignAdd", "AssignAddVariableOp")
def add(x: Value, amount: Value) -> Value:
    return x + amount


@updates("AssignSub", "AssignSubVariableOp")
def subtract(x: Value, amount: Value) -> Value:
    return x - amount


@updates(*(f"{form}ScatterNd{kind}" for form in ("", "Resource") for kind in _SCATTERS))
def scatter_nd(x: Value, indices: Value, values: Value, *, site: Site) -> Any:
    kind = next(kind for kind in _SCATTERS if site.record.op.endswith(kind))
    return site.lower(f"TensorScatter{kind}", [x, indices, values], site.record.attrs)


@updates(*(f"{form}Scatter{kind}" for form in ("", "Resource") for kind in _SCATTERS))
def scatter(x: Value, indices: Value, values: Value, *, site: Site) -> Any:
    indices, values = _flat_rows(x, indices, values)
    return scatter_nd(x, emit.expand_dims(indices, 1), values, site=site)


@updates("ScatterMul", "ScatterDiv", "ResourceScatterMul", "ResourceScatterDiv")
def scatter_factors(x: Value, indices: Value, values: Value, *, site: Site) -> Value:
    indices, values = _flat_rows(x, indices, values)
    [factors] = site.lower("UnsortedSegmentProd", [values, indices, as_value(x.shape[0])], {})
    assert isinstance(factors, Value)
    return x * factors if site.record.op.endswith("Mul") else x / factors


def _flat_rows(x: Value, indices: Value, values: Value) -> tuple[Value, Value]:
    values = emit.broadcast_to(values, [*indices.shape, *x.shape[1:]])
    return emit.reshape(indices, [indices.size]), emit.reshape(values, [indices.size, *x.shape[1:]])


@updates("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(*operands: Value, site: Site) -> Any:
    return site.lower("TensorStridedSliceUpdate", operands, site.record.attrs)


@optimizer("GradientDescent")
def gradient_descent(x: Value, rate: Value, gradient: Value) -> Value:
    return x - gradient * rate


@optimizer("Momentum")
def momentum(
    x: Value, total: Value, rate: Value, gradient: Value, decay: Value, *, use_nesterov: bool = False
) -> list[Value]:
    total = total * decay + gradient
    return [x - (gradient + total * decay if use_nesterov else total) * rate, total]


@updates("ResourceApplyKerasMomentum")
def keras_momentum(
    x: Value, velocity: Value, rate: Value, gradient: Value, decay: Value, *, use_nesterov: bool = False
) -> list[Value]:
    step = gradient * rate
    velocity = velocity * decay - step
    return [x + (velocity * decay - step if use_nesterov else velocity), velocity]


def _moving_average(average: Value, sample: Value, decay: Value) -> Value:
    return average + (sample - average) * (1 - decay)


@optimizer("Adam")
def adam(x: Value, mean: Value, square: Value, *settings: Value, use_nesterov: bool = False) -> list[Value]:
    power1, power2, rate, beta1, beta2, epsilon, gradient = settings
    mean, square = _moving_average(mean, gradient, beta1), _moving_average(square, ops.SQUARE(gradient), beta2)
    direction = _moving_average(mean, gradient, beta1) if use_nesterov else mean
    return [x - direction * (rate * ops.SQRT(1 - power2) / (1 - power1)) / (ops.SQRT(square) + epsilon), mean, square]


@updates("ResourceApplyAdamWithAmsgrad")
def amsgrad(x: Value, mean: Value, square: Value, peak: Value, *settings: Value) -> list[Value]:
    power1, power2, rate, beta1, beta2, epsilon, gradient = settings
    mean, square = _moving_average(mean, gradient, beta1), _moving_average(square, ops.SQUARE(gradient), beta2)
    peak = emit.maximum(peak, square)
    return [x - mean * (rate * ops.SQRT(1 - power2) / (1 - power1)) / (ops.SQRT(peak) + epsilon), mean, square, peak]


@optimizer("AdaMax")
def adamax(x: Value, mean: Value, peak: Value, *settings: Value) -> list[Value]:
    power1, rate, beta1, beta2, epsilon, gradient = settings
    mean, peak = _moving_average(mean, gradient, beta1), emit.maximum(peak * beta2, ops.ABS(gradient))
    return [x - mean / (peak + epsilon) * (rate / (1 - power1)), mean, peak]


@optimizer("Adagrad", "AdagradV2")
def adagrad(x: Value, total: Value, rate: Value, *others: Value, update_slots: bool = True) -> list[Value]:
    *epsilon, gradient = others
    total = total + ops.SQUARE(gradient) if update_slots else total
    return [x - gradient * rate / sum(epsilon, ops.SQRT(total)), total]


@optimizer("Adadelta")
def adadelta(x: Value, square: Value, step_square: Value, *settings: Value) -> list[Value]:
    rate, decay, epsilon, gradient = settings
    square = _moving_average(square, ops.SQUARE(gradient), decay)
    step = ops.SQRT(step_square + epsilon) / ops.SQRT(square + epsilon) * gradient
    return [x - step * rate, square, _moving_average(step_square, ops.SQUARE(step), decay)]


@optimizer("RMSProp")
def rms_prop(x: Value, square: Value, velocity: Value, *settings: Value) -> list[Value]:
    rate, decay, inertia, epsilon, gradient = settings
    square = _moving_average(square, ops.SQUARE(gradient), decay)
    velocity = velocity * inertia + gradient * rate / ops.SQRT(square + epsilon)
    return [x - velocity, square, velocity]


@optimizer("CenteredRMSProp")
def centered_rms_prop(x: Value, mean: Value, square: Value, velocity: Value, *settings: Value) -> list[Value]:
    rate, decay, inertia, epsilon, gradient = settings
    mean, square = _moving_average(mean, gradient, decay), _moving_average(square, ops.SQUARE(gradient), decay)
    velocity = velocity * inertia + gradient * rate / ops.SQRT(square - ops.SQUARE(mean) + epsilon)
    return [x - velocity, mean, square, velocity]
