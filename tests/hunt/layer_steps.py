"""Steps that add layers, and the patterns that the optimizer looks for, with near misses."""

import math

from tests.hunt.draft import require


def affine(draft, x):
    x = draft.floats(x)
    for _ in range(draft.randint(1, 3)):
        sign = draft.pick("+", "+", "-", "*", "*", "/")
        k = draft.broadcasting(x, "positive" if sign == "/" else None)
        k = k if draft.chance(0.7) else draft.number(draft.pick(1, 1, -1, 0.5, 2, 1e-3, 100, *[0] * (sign != "/")))
        x = draft.let(f"{k} {sign} {x}" if sign != "/" and draft.chance(0.3) else f"{x} {sign} {k}")
    return x


def clamp(draft, x):
    x = draft.floats(x)
    low, high = map(draft.number, draft.usually(draft.pick((0, 6), (-1, 1), (0, 1)), (0, 5), (-1, 6), (1, -1), (6, 0)))
    forms = [
        *("tf.nn.relu({x})", "tf.nn.relu6({x})", "tf.maximum({x}, {low})", "tf.maximum({low}, {x})"),
        *("tf.minimum({x}, {high})", "tf.clip_by_value({x}, {low}, {high})"),
    ]
    for form in draft.sample(forms, draft.randint(1, 2)):
        x = draft.let(form.format(x=x, low=low, high=high))
    return x


def activation(draft, x):
    x = draft.floats(x)
    same, number = draft.usually(x, draft.partner(x)), draft.number
    slope = draft.pick(number(draft.pick(0.2, 0.2, 1.5, -0.5, 0)), draft.broadcasting(x))
    half, one, three = (number(draft.usually(value, value * 1.01, -value)) for value in (0.5, 1, 3))
    cubic = f"{math.sqrt(2 / math.pi)} * ({same} + {draft.usually(0.044715, 0.05)} * tf.pow({x}, 3.0))"
    gate, whole = draft.pick(
        (
            f"tf.nn.relu6({same} + {three})",
            draft.pick("{x} * {gate} / 6.0", "{x} * ({gate} * (1 / 6))", "{gate} * {x}"),
        ),
        (f"tf.clip_by_value({same} / 6.0 + {half}, 0.0, 1.0)", "{x} * {gate}"),
        (
            f"{one} + tf.math.erf({same} / {math.sqrt(2)})",
            draft.pick("{half} * {x} * {gate}", "{x} * ({gate} * {half})"),
        ),
        (f"tf.math.erfc(-{same} * {math.sqrt(0.5)})", "{half} * {x} * {gate}"),
        (f"{one} + tf.tanh({cubic})", "{half} * {x} * {gate}"),
        (f"{slope} * tf.nn.relu(-{same})", draft.pick("tf.nn.relu({x}) - {gate}", "{gate} + tf.nn.relu({x})")),
        (f"{slope} * tf.minimum({same}, 0.0)", draft.pick("tf.nn.relu({x}) + {gate}", "{gate} - tf.nn.relu({x})")),
        (f"{same} * {slope}", draft.pick("tf.where({x} > 0, {x}, {gate})", "tf.where({x} < 0, {gate}, {x})")),
        (f"{same} * {slope}", draft.pick("tf.maximum({x}, {gate})", "tf.where({x} < 0, {x}, {gate})")),
        (f"{same} + {slope}", draft.pick("tf.nn.softmax({gate})", "tf.nn.log_softmax({gate})")),
    )
    return draft.let(whole.format(x=x, gate=draft.let(gate), half=half))


def norm(draft, x):
    x = draft.floats(x)
    require(x.rank)
    axes, keep = draft.pick([-1], [-1], draft.axes(x)), draft.usually(True, False)
    mean = draft.let(f"tf.reduce_mean({draft.usually(x, draft.twin(x))}, {axes}, {keep})")
    scale, shift = draft.broadcasting(x, "positive"), draft.broadcasting(x)
    form = draft.pick("moments", "centered", "twice centered", "rms", "l2")
    if form == "l2":
        return draft.let(f"tf.math.l2_normalize({x}, {axes})")
    if form == "moments":
        variance = draft.let(f"tf.reduce_mean(tf.math.squared_difference({x}, {mean}), {axes}, {keep})")
        return draft.let(f"tf.nn.batch_normalization({x}, {mean}, {variance}, {shift}, {scale}, 1e-3)")
    centered = x if form == "rms" else draft.let(f"{x} - {mean}")
    variance = draft.let(f"tf.reduce_mean(tf.square({centered}), {draft.usually(axes, [0])}, {keep})")
    if form == "twice centered":
        variance = draft.let(f"tf.abs({variance} - tf.square(tf.reduce_mean({centered}, {axes}, {keep})))")
    y = draft.let(f"{centered} {draft.pick('* tf.math.rsqrt', '/ tf.sqrt')}({variance} + 1e-3)")
    return draft.let(f"{y} * {scale} + {shift}")


def _finished(draft, y):
    for step in (affine, clamp):
        y = step(draft, y) if draft.chance(0.4) else y
    return y


def dense(draft, x):
    x = draft.ranked(x, max(x.rank, 2))
    x = draft.pick(affine, norm)(draft, x) if draft.chance(0.25) else x
    depth, units = x.shape[-1], draft.pick(1, 2, 3, 4, 8, 70)
    form = draft.pick("plain", "plain", "transposed", "tensordot", "left", "batched", "wide", "flat")
    if form == "wide":  # weights large enough to be folded lazily, shared and tied
        x = draft.let(f"tf.matmul({x}, {draft.weight(depth, 64)})")
        x = _finished(draft, draft.let(f"tf.matmul({x}, {draft.weight(70, 64)}, transpose_b=True)"))
        return _finished(draft, draft.let(f"tf.matmul({x}, {draft.weight(70, 64)})"))
    if form == "flat":
        require(None not in x.shape[1:])
        depth = math.prod(x.shape[1:])
        x = draft.let(
            f"tf.reshape(tf.transpose({x}, {[0, *draft.sample(range(1, x.rank), x.rank - 1)]}), [-1, {depth}])"
        )
    if form == "transposed":
        y = draft.let(f"tf.matmul({x}, {draft.weight(units, depth)}, transpose_b=True)")
    elif form == "tensordot":
        axis = draft.axis(x)
        y = draft.let(f"tf.tensordot({x}, {draft.weight(x.shape[axis], units)}, [[{axis}], [0]])")
    elif form == "left":
        y = draft.let(f"tf.matmul({draft.weight(units, x.shape[-2])}, {x})")
    elif form == "batched":
        batch = [draft.pick(1, size or 1) for size in (1, *x.shape[:-2])][draft.pick(0, 1, 1) :]
        y = draft.let(f"tf.matmul({x}, {draft.weight(*batch, depth, units)})")
    else:
        y = draft.let(f"tf.matmul({x}, {draft.weight(depth, units)})")
    return _finished(draft, y)


def product(draft, x):
    require(x.rank > 1 and x.dtype in ("float32", "int32"))
    y, flag = draft.partner(x), draft.pick("transpose_a", "transpose_b")
    if draft.chance(0.3):
        return draft.let(f"tf.matmul({x}, tf.linalg.matrix_transpose({y}))")
    scores = draft.let(f"tf.matmul({x}, {y}, {flag}=True)")
    if draft.chance(0.3):
        return draft.let(f"tf.linalg.matrix_transpose({scores})")
    if flag == "transpose_b" and x.is_float and draft.chance(0.6):
        scores = draft.let(f"{scores} * {draft.number(0.125)}")
        if draft.chance(0.4):
            mask = f"tf.linalg.band_part(tf.ones_like({scores}), -1, 0) > 0"
            scores = draft.let(f"tf.where({mask}, {scores}, {draft.pick('-1e9', '-inf')})")
        return draft.let(f"tf.matmul(tf.nn.softmax({scores}), {y})")
    return scores


def einsum(draft, x):
    x = draft.floats(x)
    left = "abcdef"[: x.rank]
    if draft.chance(0.5):
        y, order = draft.twin(x), draft.sample(range(x.rank), x.rank)
        right = "".join(draft.pick(left[axis], left[axis], left[axis], "uvwxyz"[axis]) for axis in order)
        y = draft.let(f"tf.transpose({y}, {order})")
    else:
        sizes = {label: size for label, size in zip(left, x.shape, strict=True) if size and draft.chance(0.5)}
        sizes |= {label: draft.randint(1, 4) for label in "yz"[: draft.randint(0, 2)]}
        right = "".join(draft.sample(list(sizes), len(sizes)))
        y = draft.weight(*(sizes[label] for label in right))
    kept = [
        label for label in dict.fromkeys(left + right) if draft.chance(0.4 if label in left and label in right else 0.9)
    ]
    result = "".join(draft.sample(kept, len(kept)) if draft.chance(0.5) else kept)
    return _finished(draft, draft.let(f"tf.einsum('{left},{right}->{result}', {x}, {y})"))


def _image(draft, x, rank):
    x = draft.ranked(x, rank)
    require(x.shape[-1] and 0 not in x.least)
    return x


def _well_defined(strides, window):
    """Where a stride far outruns a 3-D window, TensorFlow's plain and oneDNN kernels disagree about "SAME"."""
    if len(window) < 3:
        return strides
    return [min(stride, size + 1) for stride, size in zip(strides, window, strict=True)]


def _padded(draft, x, window, filler=0):
    """Amounts that are often just those of "SAME"."""
    amounts = [draft.usually([(size - 1) // 2, size // 2], [size // 2, (size - 1) // 2], [1, 0]) for size in window]
    return draft.let(f"tf.pad({x}, {[[0, 0], *amounts, [0, 0]]}, constant_values={filler})")


def convolution(draft, x):
    x = _image(draft, x, draft.pick(3, 4, 4, 4, 4, x.rank if 3 <= x.rank <= 5 else 5))
    x = draft.pick(affine, norm)(draft, x) if draft.chance(0.2) else x
    count, channels, units = x.rank - 2, x.shape[-1], draft.pick(1, 2, 3, 4)
    require(count <= 3 and channels)
    window = [draft.pick(1, 1, 2, 3, 3)] * count if draft.chance(0.7) else [draft.randint(1, 4) for _ in range(count)]
    steps = [draft.pick(1, 1, 2, 2, 3)] * count if draft.chance(0.8) else [draft.randint(1, 3) for _ in range(count)]
    strides, dilations = (steps, [1] * count) if draft.chance(0.75) or count == 3 else ([1] * count, steps)
    form, padding = draft.pick("plain", "plain", "plain", "grouped", "depthwise", "holes"), draft.pick("SAME", "VALID")
    if form == "depthwise" and draft.chance(0.25):
        window = [draft.pick(5, 6, 7, 9) for _ in window]
    strides = _well_defined(strides, window)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    if draft.chance(0.25):
        x, padding = _padded(draft, x, spans, draft.usually(0, 1)), "VALID"
    if any(size < span for size, span in zip(x.least[1:], spans, strict=False)):
        padding = "SAME"
    if form == "depthwise" and count == 2:
        filters = draft.weight(*window, channels, draft.pick(1, 1, 2))
        call = f"tf.nn.depthwise_conv2d({x}, {filters}, {[1, *strides, 1]}, {padding!r}, dilations={dilations})"
    elif form == "holes" and count == 2:
        call = f"tf.nn.atrous_conv2d({x}, {draft.weight(*window, channels, units)}, {dilations[0]}, {padding!r})"
    else:
        grouped = form == "grouped" and count < 3
        groups = draft.choice([n for n in (1, 2, 3, channels) if channels % n == 0]) if grouped else 1
        filters = draft.weight(*window, channels // groups, units * groups)
        call = f"tf.nn.convolution({x}, {filters}, {strides}, {padding!r}, dilations={dilations})"
    return _finished(draft, draft.let(call))


def residual_stage(draft, x):
    """A block that only strided 1x1 convolutions read."""
    x = _image(draft, x, 4)
    channels, size = x.shape[-1], draft.pick(1, 2, 3)
    y = draft.let(f"tf.nn.conv2d({x}, {draft.weight(size, size, channels, channels)}, 1, 'SAME')")
    y = _finished(draft, draft.let(f"{y} + {draft.usually(x, draft.operand(x))}"))
    require(y.rank == 4)
    strides, padding = draft.usually(2, 3, [1, 2]), draft.pick("SAME", "VALID")
    return draft.let(f"tf.nn.conv2d({y}, {draft.weight(1, 1, y.shape[-1], 2)}, {strides}, {padding!r})")


def transposed_convolution(draft, x):
    x = _image(draft, x, draft.pick(3, 4, 4, 4, 5))
    size, stride, units, padding = (
        draft.randint(1, 4),
        draft.randint(1, 3),
        draft.randint(1, 3),
        draft.pick("SAME", "VALID"),
    )
    extra = max(size - stride, 0) if padding == "VALID" else -draft.randrange(stride) * draft.chance(0.3)
    sizes = [x.size(0), *(f"{x.size(axis)} * {stride} + {extra}" for axis in range(1, x.rank - 1)), str(units)]
    filters = draft.weight(*[size] * (x.rank - 2), units, x.shape[-1])
    call = f"tf.nn.conv{x.rank - 2}d_transpose({x}, {filters}, [{', '.join(sizes)}], {stride}, {padding!r})"
    return _finished(draft, draft.let(call))


def pool(draft, x):
    x = _image(draft, x, draft.pick(3, 4, 4, 4, 5))
    window, strides = ([draft.randint(1, 3) for _ in range(x.rank - 2)] for _ in range(2))
    padding = draft.pick("SAME", "VALID")
    strides = _well_defined(strides, window)
    if draft.chance(0.3):
        x = draft.let(f"tf.nn.relu({x})") if draft.chance(0.5) else x
        x, padding = _padded(draft, x, window, draft.pick(0, 0, "-inf")), "VALID"
    if any(size < span for size, span in zip(x.least[1:], window, strict=False)):
        padding = "SAME"
    y = draft.let(f"tf.nn.{draft.pick('max', 'avg')}_pool({x}, {window}, {strides}, {padding!r})")
    return _finished(draft, y)


def image_op(draft, x):
    x = _image(draft, x, 4)
    size = draft.pick([draft.randint(1, 7), draft.randint(1, 7)], f"tf.shape({x})[1:3] * 2")
    corners, centers = draft.pick((False, False), (True, False), (False, True))
    resize = f"tf.compat.v1.image.resize_{draft.pick('bilinear', 'nearest_neighbor')}"
    statistics = ", ".join(draft.const(x.shape[-1:], "positive") for _ in range(4))
    forms = [
        *[f"{resize}({x}, {size}, {corners}, half_pixel_centers={centers})"] * 2,
        f"tf.compat.v1.nn.fused_batch_norm({x}, {statistics}, is_training=False)[0]",
        f"tf.nn.bias_add({x}, {draft.const(x.shape[1:2] if x.shape[1] else [1])}, 'NCHW')",
        f"tf.nn.depth_to_space(tf.tile({x}, [1, 1, 1, 4]), 2)",
        f"tf.nn.space_to_depth(tf.tile({x}, [1, 2, 2, 1]), 2)",
        f"tf.nn.local_response_normalization({x}, 2)",
    ]
    return draft.let(draft.choice(forms))


def channels_first(draft, x):
    """Layers between transposes, as models from other frameworks have them."""
    x = draft.ranked(x, 4)
    for _ in range(draft.randint(1, 2)):
        y = draft.pick(convolution, convolution, pool, image_op)(draft, draft.let(f"tf.transpose({x}, [0, 2, 3, 1])"))
        x = _finished(draft, draft.let(f"tf.transpose({y}, {[0, y.rank - 1, *range(1, y.rank - 1)]})"))
    return x


STEPS = {
    affine: 5,
    clamp: 3,
    activation: 4,
    norm: 2.5,
    dense: 5,
    product: 3,
    einsum: 2.5,
    convolution: 5,
    residual_stage: 1,
    transposed_convolution: 1.2,
    pool: 2,
    image_op: 2,
    channels_first: 1.5,
}
