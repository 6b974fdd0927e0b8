"""Finding the elements of an answer that no float32 runtime can be held to.

The program runs again in TensorFlow with the last bits of every input and rounded result shaken. Where its own answer
then moves, the graph is ill-conditioned. The converted model has no say in this.
"""

import ast
import operator
import re
from functools import cached_property

import numpy as np

from tests.hunt.programs import eager_scope, execute, tf

TOLERANCE = 1e-4  # of the largest finite magnitude in an output
_SMALLEST_SCALE = 1e-30  # below this, flushing subnormal numbers to zero shows
_TRIALS = 24
_NON_FINITE_TRIALS = 96
_LAST_BITS = 2.0**-22
_LARGEST = np.finfo(np.float32).max

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow", ast.Mod: "mod"}

# These copy or compare their operands, NaN and infinity included.
_COPYING = """reshape transpose expand_dims squeeze concat stack unstack split tile pad reverse roll slice gather
gather_nd broadcast_to fill where boolean_mask repeat identity zeros_like ones_like is_nan is_inf is_finite equal
not_equal less less_equal greater greater_equal depth_to_space space_to_depth space_to_batch batch_to_space cond
while_loop switch_case shape size constant negative abs"""
# These round nothing either, but kernels differ in what they make of a NaN.
_EXACT = """floor ceil round sign cast maximum minimum clip_by_value relu relu6 reduce_max reduce_min max_pool argmax
argmin top_k sort argsort one_hot"""
# XNNPACK's GELU computes 1 + erf, so these are good to the last bits of 1, and not of their own tiny tails.
_TAILS = ("gelu", "erfc")
# One NaN can spoil any result of these: XNNPACK multiplies pixels that play no part by zero, and a NaN has no order.
_SPOILED = re.compile("conv|resize_bilinear|^sort")


def differing(got, want, tolerance=TOLERANCE):
    """A mask of the elements that disagree."""
    if want.dtype.kind != "f":
        return got != want
    scale = np.abs(want[np.isfinite(want)]).max(initial=_SMALLEST_SCALE)
    with np.errstate(all="ignore"):
        close = np.abs(got - want) <= tolerance * scale
    return ~(close | (got == want) | (np.isnan(got) & np.isnan(want)))


class Shakings:
    """The answers of shaken runs, computed as they are needed.

    With `non_finite`, arithmetic also treats NaN and infinity as loosely as the runtime's kernels do.
    """

    def __init__(self, program, run, *, non_finite):
        self.program, self.run, self.non_finite = program, run, non_finite
        self.results = []

    def unexplained(self, index, answer, wrong):
        """`wrong`, less the elements of this answer that move by a tenth of the tolerance."""
        for trial in range(_NON_FINITE_TRIALS if self.non_finite else _TRIALS):
            if trial == len(self.results):
                self.results.append(self._shaken(trial))
            if self.results[trial] is None or self.results[trial][index].shape != answer.shape:
                return np.False_  # a size or an index hangs on a last bit
            if wrong is not None:
                wrong = wrong & ~differing(self.results[trial][index], answer, TOLERANCE / 10)
                if not wrong.any():
                    break
        return wrong

    @cached_property
    def _code(self):
        return compile(ast.fix_missing_locations(_ThroughShaker().visit(ast.parse(self.program))), "<program>", "exec")

    def _shaken(self, trial):
        names = {**eager_scope(self.run), "operator": operator, "shaken": _Shaker(trial, self.non_finite)}
        try:
            return [np.asarray(output) for output in execute(self._code, names)["outputs"]]
        except tf.errors.InvalidArgumentError, ValueError:
            return None


class _ThroughShaker(ast.NodeTransformer):
    """`f(x)` becomes `shaken("f", f, x)`, and operators likewise."""

    def visit_Call(self, node):
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or node.func.id
        return ast.Call(ast.Name("shaken", ast.Load()), [ast.Constant(name), node.func, *node.args], node.keywords)

    def visit_BinOp(self, node):
        if type(node.op) not in _OPERATORS:
            return self.generic_visit(node)
        function = ast.Attribute(ast.Name("operator", ast.Load()), _OPERATORS[type(node.op)], ast.Load())
        return self.visit_Call(ast.Call(function, [node.left, node.right], []))


class _Shaker:
    def __init__(self, trial, non_finite):
        self.random = np.random.default_rng(trial)
        self.non_finite = non_finite
        self.strictness = self.random.random()  # how often a NaN gets through, so that some reach late ops

    def __call__(self, name, function, /, *arguments, **options):
        if name in _COPYING.split():
            return function(*arguments, **options)
        loose = self.non_finite and name not in ("feed", "const")
        if loose:
            arguments = [self.loosened(argument) for argument in arguments]
        results = function(*arguments, **options)
        if loose and _SPOILED.search(name) and _is_non_finite(arguments[0]) and self.random.random() < 0.25:
            return results * np.nan
        if name not in _EXACT.split():
            results = tf.nest.map_structure(lambda result: self.rounded(result, name in _TAILS), results)
        if name == "softmax":  # TensorFlow flushes subnormal numbers to zero, which makes ties of them
            results = results + np.asarray(self.random.uniform(0, _SMALLEST_SCALE / 1e6, results.shape), np.float32)
        return tf.nest.map_structure(self.loosened, results) if loose else results

    def rounded(self, x, is_tail):
        if not _is_float(x):
            return x
        noise = self.random.uniform(-_LAST_BITS, _LAST_BITS, x.shape)
        if is_tail:
            x = tf.where(np.abs(x) < np.abs(noise), 0.0, x + np.asarray(noise, np.float32))
        return x * np.asarray(1 + noise, np.float32)

    def loosened(self, x):
        """Kernels clamp: an infinity may come out as the largest float, and a NaN as either bound of the clamp."""
        if not _is_non_finite(x) or self.random.random() < self.strictness:
            return x
        array = x.numpy()
        for_nan = self.random.choice([np.nan, np.inf, -np.inf, 0, 1], x.shape)
        largest = self.random.choice([np.inf, _LARGEST])
        clamped = np.where(np.abs(array) < _LARGEST, array, np.copysign(largest, array))
        return tf.constant(np.where(np.isnan(array), for_nan, clamped), tf.float32)


def _is_non_finite(x):
    return _is_float(x) and not (np.abs(x.numpy()) < _LARGEST).all()


def _is_float(x):
    return tf.is_tensor(x) and x.dtype == tf.float32
