"""Steps that each add an op or two on a tensor of any type. A step takes the draft and its operand."""

import math

from tests.hunt.draft import require

INTEGERS = ("int32", "int32", "int64", "int64", "uint8", "int8", "int16")

_FLOAT_FUNCTIONS = """abs negative square tanh sigmoid sin cos floor math.ceil round sign nn.relu nn.relu6 nn.elu
nn.selu nn.softplus nn.softsign nn.leaky_relu nn.silu nn.gelu math.erf math.erfc math.log_sigmoid atan asinh identity
stop_gradient zeros_like ones_like math.is_nan math.is_finite math.is_inf nn.softmax nn.log_softmax"""
_ON_POSITIVES = "sqrt math.rsqrt math.log math.log1p math.reciprocal"
_ARITHMETIC = "add add subtract subtract multiply multiply maximum minimum math.squared_difference"
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"


def unary(draft, x):
    if x.dtype == "bool":
        return draft.let(f"tf.logical_not({x})")
    if not x.is_float:
        name = draft.pick("abs", "negative", "square", "sign", "nn.relu", "bitwise.invert", "zeros_like", "ones_like")
        return draft.let(f"tf.{name}({x})")
    if draft.chance(0.15):
        x = x if draft.wild else draft.let(f"tf.abs({x}) + 0.25")
        return draft.let(f"tf.{draft.choice(_ON_POSITIVES.split())}({x})")
    if draft.chance(0.08):
        return draft.let(f"tf.{draft.pick('exp', 'math.expm1', 'sinh', 'cosh')}(tf.clip_by_value({x}, -8.0, 8.0))")
    return draft.let(f"tf.{draft.choice(_FLOAT_FUNCTIONS.split())}({x})")


def binary(draft, x):
    names = _ARITHMETIC.split() if draft.chance(0.85) else _COMPARISONS.split()
    if x.dtype == "bool":
        names = ["logical_and", "logical_or", "math.logical_xor", "equal", "not_equal"]
    elif not x.is_float and draft.chance(0.1):
        names = ["bitwise.bitwise_and", "bitwise.bitwise_or", "bitwise.bitwise_xor"]
    left, right = draft.sample([x, draft.operand(x)], 2)
    return draft.let(f"tf.{draft.choice(names)}({left}, {right})")


def divide(draft, x):
    y = draft.let(f"{draft.operand(x)}", offered=False)
    if not (x.is_float and draft.wild):
        y = draft.let(f"tf.where(tf.equal({y}, 0), tf.ones_like({y}), {y})")
    names = ["math.floordiv", "math.floormod", "truncatemod"]
    names += ["divide", "divide", "divide", "math.divide_no_nan", "atan2"] if x.is_float else ["truncatediv"]
    return draft.let(f"tf.{draft.choice(names)}({x}, {y})")


def power(draft, x):
    if x.is_float and draft.chance(0.4):
        return draft.let(f"tf.pow(tf.abs({x}) + 0.5, tf.tanh({draft.operand(x)}))")
    return draft.let(f"tf.pow({x}, {draft.number(draft.pick(0, 1, 2, 3)) if x.is_float else draft.pick(0, 1, 2, 3)})")


def cast(draft, x):
    dtype = draft.pick("float32", "float32", "float32", "float32", "bool", *INTEGERS)
    if x.is_float and dtype == "float32":
        return draft.let(f"tf.cast(tf.cast({x}, tf.{draft.pick('float16', 'bfloat16')}), tf.float32)")
    if x.is_float and dtype != "bool":  # a cast of NaN, or out of range, is undefined
        x = draft.let(f"tf.where(tf.math.is_nan({x}), 0.0, {x})") if draft.wild else x
        x = draft.let(f"tf.clip_by_value({x}, {0.0 if dtype == 'uint8' else -100.0}, 100.0)")
    return draft.let(f"tf.cast({x}, tf.{dtype})")


def select(draft, x):
    y = draft.partner(x)
    mask = y if y.dtype == "bool" else draft.let(f"tf.greater({y}, {draft.pick(0, 1, draft.broadcasting(y))})")
    if draft.chance(0.15):
        return draft.let(
            f"tf.compat.v1.where({draft.pick(mask, draft.const(x.shape[:1], 'bool'))}, {x}, {draft.twin(x)})"
        )
    left, right = draft.sample([x, draft.operand(x)], 2)
    return draft.let(f"tf.where({mask}, {left}, {right})")


def reduce(draft, x):
    names = ["any", "all"] if x.dtype == "bool" else ["sum", "sum", "mean", "mean", "max", "min", "prod"]
    name = draft.choice(names + ["logsumexp"] * x.is_float)
    if name == "prod" and x.is_float:
        x = draft.let(f"tf.tanh({x}) * 0.1 + 1.0")
    return draft.let(f"tf.reduce_{name}({x}, {draft.usually(draft.axes(x), None, [])}, {draft.chance(0.5)})")


def search(draft, x):
    require(x.dtype != "bool")
    axis = draft.axis(x)
    forms = [
        f"tf.{draft.pick('argmax', 'argmin')}({x}, {axis}, tf.{draft.pick('int32', 'int64')})",
        f"tf.math.top_k({x}, {draft.randint(min(x.least[-1], 1), x.least[-1])})[{draft.pick(0, 1)}]",
        f"tf.sort({x}, {axis}, {draft.pick('ASCENDING', 'DESCENDING')!r})",
        f"tf.cumsum({x}, {axis}, {draft.chance(0.3)}, {draft.chance(0.3)})",
    ]
    return draft.let(draft.choices(forms, [4, 2, 1, 3])[0])


def transpose(draft, x):
    return draft.let(f"tf.transpose({x}, {draft.sample(range(x.rank), x.rank)})")


def reshape(draft, x):
    sizes = [f"tf.shape({x})[{axis}]" if draft.chance(0.1) else x.size(axis) for axis in range(x.rank)]
    axis = draft.randint(0, x.rank)
    factors = [n for n in (2, 3, 4) if axis < x.rank and all(shape[axis] % n == 0 for shape in x.shapes)]
    if factors and draft.chance(0.6):
        factor = draft.choice(factors)
        sizes[axis : axis + 1] = draft.sample([f"{sizes[axis]} // {factor}", str(factor)], 2)
    elif draft.chance(0.8):
        end = draft.randint(axis, x.rank)
        sizes[axis:end] = [" * ".join(sizes[axis:end]) or "1"]
    else:
        draft.shuffle(sizes)
    if sizes and draft.chance(0.5):
        sizes[draft.randrange(len(sizes))] = "-1"
    return draft.let(f"tf.reshape({x}, [{', '.join(sizes)}])")


def unit_axes(draft, x):
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    if units and draft.chance(0.6):
        return draft.let(f"tf.squeeze({x}, {draft.sample(units, draft.randint(1, len(units)))})")
    return draft.let(f"tf.expand_dims({x}, {draft.randint(-x.rank - 1, x.rank)})")


def subscript(draft, x):
    def item(axis):
        size = x.least[axis]
        if draft.chance(0.45):
            return ":"
        if size and draft.chance(0.3):
            return draft.usually(str(draft.randrange(-size, size)), f"tf.shape({x})[{axis}] - 1")
        start = draft.usually(draft.pick("", "", 0, size // 2, -size), draft.randint(-7, 7), f"{x.size(axis)} // 2")
        stop = draft.usually(draft.pick("", "", size, -1 if size > 1 else ""), draft.randint(-7, 7), x.size(axis))
        step = draft.pick("", "", "", 2, 3, -1, -2)
        return f"{stop}:{start}:{step}" if step in (-1, -2) else f"{start}:{stop}:{step}"

    items = [item(axis) for axis in range(x.rank)]
    if draft.chance(0.3):
        start = draft.randint(0, x.rank)
        items[start : draft.randint(start, x.rank)] = ["..."]
    if draft.chance(0.2) or not items:
        items.insert(draft.randint(0, len(items)), "None")
    return draft.let(f"{x}[{', '.join(items)}]")


def window(draft, x):
    require(x.rank)
    begin = [draft.randint(0, size // 2) for size in x.least]
    pairs = zip(x.least, begin, strict=True)
    sizes = [draft.pick(-1, size - start, (size - start + 1) // 2) for size, start in pairs]
    return draft.let(f"tf.slice({x}, {begin}, {sizes})")


def join(draft, x):
    parts = [x, *(draft.twin(x) for _ in range(draft.pick(0, 1, 1, 1, 2, 6)))]
    if draft.chance(0.15):
        return draft.let(f"tf.add_n({parts})")
    if None not in x.shape and draft.chance(0.2):
        parts.insert(draft.pick(0, 1), draft.let(draft.const(x.shape, x.dtype), offered=False))
    if draft.chance(0.35):
        return draft.let(f"tf.stack({parts}, {draft.randint(-x.rank - 1, x.rank)})")
    return draft.let(f"tf.concat({parts}, {draft.axis(x)})")


def split(draft, x):
    axis = draft.axis(x)
    size = x.least[axis]
    if x.shape[axis] and size < 7 and draft.chance(0.3):
        count, call = size, f"tf.unstack({x}, {size}, {axis})"
    elif draft.chance(0.5):
        count = draft.choice([n for n in (1, 2, 3, 5, 6) if all(shape[axis] % n == 0 for shape in x.shapes)])
        call = f"tf.split({x}, {count}, {axis})"
    else:
        count, call = 2, f"tf.split({x}, {draft.sample([draft.usually((size + 1) // 2, 0), -1], 2)}, {axis})"
    parts = [draft.let(f"{call}[{index}]") for index in range(count)]
    if draft.chance(0.3):
        return draft.let(f"tf.concat({draft.usually(parts, parts[::-1])}, {draft.usually(axis, 0, -1)})")
    return draft.choice(parts)


def pad(draft, x):
    require(x.rank)
    mode = draft.pick("CONSTANT", "CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")
    most = [2 if mode == "CONSTANT" else max(min(size - (mode == "REFLECT"), 2), 0) for size in x.least]
    amounts = [[draft.randint(0, n), draft.randint(0, n)] if draft.chance(0.5) else [0, 0] for n in most]
    if mode == "CONSTANT" and draft.chance(0.15):
        rows = [f"[0, -{x.size(axis)} % {draft.pick(1, 2, 4)}]" for axis in range(x.rank)]
        amounts = f"[{', '.join(rows)}]"
    filler = draft.const((), x.dtype) if draft.chance(0.3) or x.dtype == "bool" else 0
    return draft.let(f"tf.pad({x}, {amounts}, {mode!r}, {filler})")


def spread(draft, x):
    y = draft.partner(x)
    forms = [
        f"tf.tile({x}, {[draft.pick(1, 1, 1, 2, 3) for _ in range(x.rank)]})",
        f"tf.broadcast_to({x}, tf.broadcast_dynamic_shape(tf.shape({x}), tf.shape({y})))",
        f"tf.broadcast_to({draft.broadcasting(x)}, tf.shape({x}))",
        f"tf.fill(tf.shape({x}), {draft.const((), x.dtype)})",
        f"tf.repeat({x}, 2, {draft.randrange(max(x.rank, 1))})",
    ]
    return draft.let(draft.choices(forms, [4, 3, 2, 2, 1])[0])


def reorder(draft, x):
    axis = draft.axis(x)
    forms = [f"tf.reverse({x}, {draft.axes(x)})", f"tf.roll({x}, {draft.randint(-4, 4)}, {axis})"]
    if x.rank > 1:
        forms.append(f"tf.linalg.band_part({x}, {draft.pick(-1, 0, 1)}, {draft.pick(-1, 0, 1)})")
        forms.append(f"tf.linalg.diag_part({x})")
    return draft.let(draft.choices(forms, [4, 2, 1, 1][: len(forms)])[0])


def gather(draft, x):
    axis = draft.axis(x) % x.rank
    size, dtype = x.least[axis], draft.pick("int32", "int64")
    require(size)
    if draft.chance(0.25):
        start = draft.randrange(size)
        return draft.let(f"tf.gather({x}, {draft.pick(start, list(range(start, size)))}, axis={axis})")
    batch = draft.randint(0, axis) * draft.chance(0.3)
    inner = draft.pick((), (2,), (3,), (2, 2), (1,))
    shapes = tuple((*shape[:batch], *inner) for shape in x.shapes)
    raw = draft.feed(shapes, dtype) if batch or draft.chance(0.5) else draft.const(inner, dtype)
    indices = draft.let(f"{raw} % {size}", offered=False)
    if axis == batch and draft.chance(0.5):
        return draft.let(f"tf.gather_nd({x}, {indices}[..., None], {batch})")
    return draft.let(f"tf.gather({x}, {indices}, axis={axis}, batch_dims={batch})")


def scatter(draft, x):
    require(x.rank and x.least[0] and x.dtype in ("float32", "int32", "int64"))
    rows = draft.sample(range(x.least[0]), draft.randint(1, min(x.least[0], 3)))
    indices, updates = [[row] for row in rows], f"{draft.twin(x)}[:{len(rows)}]"
    forms = [
        f"tf.tensor_scatter_nd_{draft.pick('update', 'add', 'max')}({x}, {indices}, {updates})",
        f"tf.scatter_nd({indices}, {updates}, tf.shape({x}))",
        f"tf.math.unsorted_segment_sum({x}, tf.range({x.size(0)}) % 2, 3)",
    ]
    return draft.let(draft.choice(forms))


def encode(draft, x):
    require(x.dtype in INTEGERS and math.prod(x.shapes[0]) < 500)
    if draft.chance(0.5):
        return draft.let(f"tf.one_hot({x}, {draft.pick(1, 3, 5)}, axis={draft.randint(-1, x.rank)})")
    return draft.let(f"tf.gather({draft.weight(70, 64)}, tf.cast({x}, tf.int32) % 70)")


def measure(draft, x):
    """Arithmetic on sizes, as a value in its own right or as a part of a tensor."""
    y = draft.choice(draft.values)
    sizes = [f"tf.shape({x})[{draft.axis(x)}]", f"tf.size({y})", f"tf.reduce_prod(tf.shape({x})[1:])", "2", "3"]
    first, second = draft.choice(sizes[:3]), draft.choice(sizes)
    size = draft.pick(first, *(f"({first} {sign} {second})" for sign in ("+", "-", "*", "//", "%")))
    forms = [
        f"{x} * tf.cast({size}, tf.{x.dtype})",
        f"tf.range({size} % 7)",
        f"tf.range({draft.pick(0, 1, 2)}, tf.maximum(tf.shape({x})[0], 2), {draft.pick(1, 2)})",
        f"{x}[:{size}]",
        f"{x}[..., {size} // 2:]",
        f"tf.shape({x}, tf.{draft.pick('int32', 'int64')}) * {draft.pick(1, 2, -1)} // {draft.pick(1, 2, -2)}",
        f"tf.concat([{x}, tf.zeros(tf.concat([[{size} % 3], tf.shape({x})[1:]], 0), tf.{x.dtype})], 0)",
        f"{x} + tf.cast(tf.range(tf.shape({x})[-1]), tf.{x.dtype})",
        f"tf.sequence_mask([1, 2], tf.shape({x})[0])",
    ]
    return draft.let(draft.choice(forms))


def compress(draft, x):
    """The size of the result depends on the data."""
    require(x.rank and x.dtype != "bool" and not draft.nested)
    mask = draft.let(f"tf.greater(tf.reduce_max({x}, {list(range(1, x.rank))}), 0)")
    return draft.let(draft.pick(f"tf.boolean_mask({x}, {mask})", f"tf.where({mask})"), sized_by_data=True)


def rare(draft, x):
    """Ops that few models use, each of which takes several builtins."""
    axis, y = draft.axis(x), draft.twin(x)
    size = x.least[-1]
    require(size)
    forms = [
        f"tf.math.cumprod(tf.tanh({x}) * 0.5 + 1.0, {axis}, {draft.chance(0.5)}, {draft.chance(0.5)})",
        f"tf.math.cumulative_logsumexp({x}, {axis})",
        f"tf.math.reduce_{draft.pick('std', 'variance', 'euclidean_norm')}({x}, {draft.axes(x)})",
        f"tf.math.count_nonzero({x}, {draft.axes(x)})",
        f"tf.argsort({x}, {axis}, stable=True)",
        f"tf.linalg.{draft.pick('diag', 'trace')}({x})",
        f"tf.linalg.set_diag({x}, tf.linalg.diag_part({y}))",
        f"tf.reverse_sequence({x}, tf.range({x.size(0)}) % {size + 1}, {x.rank - 1}, 0)",
        f"tf.searchsorted(tf.sort({x}), {y}, {draft.pick('left', 'right')!r})",
        f"tf.signal.frame({x}, 2, {draft.randint(1, 3)}, True, axis={axis})",
        f"tf.math.{draft.pick('real', 'imag', 'abs')}(tf.signal.fft(tf.complex({x}, {y})))",
        f"tf.image.extract_patches({x}, [1, 2, 2, 1], [1, 1, 2, 1], [1, 1, 1, 1], 'SAME')",
        f"tf.space_to_batch({x}, [2], [[0, {x.size(min(1, x.rank - 1))} % 2]])",
        f"tf.math.segment_{draft.pick('sum', 'max')}({x}, tf.range({x.size(0)}) // 2)",
        f"tf.bitwise.{draft.pick('left', 'right')}_shift({x}, {y} % 7)",
        f"tf.nn.softmax({x}, {axis})",
        f"tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid({y}), {x})",
        f"tf.meshgrid(tf.range({x.size(0)}), tf.range({x.size(-1)}))[{draft.pick(0, 1)}]",
        f"tf.eye({x.size(-1)}, dtype=tf.{x.dtype})",
    ]
    form = draft.choice(forms)
    require(x.is_float or "euclidean" not in form)  # the root of a sum that has wrapped around is undefined
    return draft.let(form)


STEPS = {
    unary: 8,
    binary: 12,
    divide: 2,
    power: 1,
    cast: 4,
    select: 3,
    reduce: 5,
    search: 2.5,
    transpose: 8,
    reshape: 6,
    unit_axes: 3,
    subscript: 5,
    window: 1.5,
    join: 4,
    split: 3,
    pad: 3,
    spread: 3,
    reorder: 1.5,
    gather: 3,
    scatter: 1,
    encode: 1.5,
    measure: 3,
    compress: 0.7,
    rare: 4,
}
