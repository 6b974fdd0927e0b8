"""Choosing integers for weights. These functions know arrays alone; weights are [units, taps, depth]."""

import numpy as np

from tflkit.ir import Array

INT8_LIMIT = 127  # kernels rely on weights never being -128
INT4_LIMITS = (-8, 7)

_TRAINED_LEVELS = np.arange(1, 256, dtype=np.float32)
_GRID_TOLERANCE = 2e-3  # in steps
_FEWEST_WEIGHTS_TO_SHOW_A_GRID = 8
_COLUMNS_AT_ONCE = 64
_ELEMENTS_IN_CACHE = 1 << 16
_ROWS_HELD_OUT = 128
_BLOCK_SHRINKS = (1.0, 0.95, 0.9, 0.85, 0.8)
_SMALLEST_SCALE = 1e-30


def channel_scales(weights: Array) -> Array:
    """One scale for each unit. Weights that training left on a grid keep it, where int8 can hold it."""
    flat = weights.reshape(len(weights), -1)
    peaks = np.maximum(flat.max(axis=1), -flat.min(axis=1))
    levels = trained_levels(flat) if peaks.any() else None
    scales = peaks / (INT8_LIMIT if levels is None else np.minimum(levels, INT8_LIMIT))
    # Kernels refuse a scale of zero, and one so small that their multiplier vanishes.
    return np.asarray(np.maximum(scales, max(scales.max() * 2**-16, _SMALLEST_SCALE)), np.float32)


def trained_levels(weights: Array) -> Array | None:
    """For each unit, how many steps from zero its largest weight is. None unless all weights are whole steps."""
    result = []
    for unit in weights.reshape(len(weights), -1):
        ratios = np.abs(unit) / (np.abs(unit).max() or 1)
        likely = _TRAINED_LEVELS[_are_whole(np.outer(_TRAINED_LEVELS, ratios[:_FEWEST_WEIGHTS_TO_SHOW_A_GRID]))]
        level = next((level for level in likely if _are_whole(ratios * level)), None)
        if level is None:
            return None
        result.append(level * max(INT8_LIMIT // level, 1))  # a finer grid holds them too, and suits the bias better
    return np.array(result, np.float32)


def _are_whole(steps: Array) -> Array:
    return np.asarray(np.abs(steps - np.rint(steps)).max(axis=-1) < _GRID_TOLERANCE)


def block_scales(weights: Array, size: int) -> Array:
    """For each run of `size` weights of a matrix, the float16 scale that leaves int4 the least error."""
    blocks = weights.reshape(-1, size)
    lowest, highest = INT4_LIMITS
    scales = np.empty(len(blocks), np.float16)
    smallest, largest = np.finfo(np.float16).tiny, np.finfo(np.float16).max
    for start in range(0, len(blocks), 2048):  # these stay in the cache
        part = blocks[start : start + 2048]
        widest = np.maximum(part.max(axis=1) / highest, part.min(axis=1) / lowest)
        candidates = np.outer(_BLOCK_SHRINKS, widest).clip(smallest, largest).astype(np.float16).astype(np.float32)
        steps = part / candidates[..., None]
        steps -= np.rint(steps).clip(lowest, highest)
        errors = np.einsum("cbi,cbi->cb", steps, steps) * candidates**2
        scales[start : start + 2048] = candidates[errors.argmin(axis=0), np.arange(len(part))]
    return scales.reshape(len(weights), -1)


def nearest(weights: Array, scales: Array, limits: tuple[int, int]) -> Array:
    steps = weights / scales
    return np.asarray(np.rint(steps, out=steps).clip(*limits, out=steps).astype(np.int8))


def balanced(weights: Array, scales: Array) -> Array:
    """int8 levels whose errors add up to nearly nothing in each unit, at the cost of a few that were close calls.

    Inputs tend to have a mean, which would turn that sum into a bias. This needs no samples.
    """
    levels = np.empty(weights.shape, np.int8)
    flat, per_unit = levels.reshape(len(levels), -1), np.broadcast_to(scales, len(levels))
    at_once = max(_ELEMENTS_IN_CACHE // flat.shape[1], 1)
    for start in range(0, len(levels), at_once):
        units = slice(start, start + at_once)
        steps = weights[units].reshape(-1, flat.shape[1]) / per_unit[units, None]
        rounded = np.rint(steps)
        errors = rounded - steps
        excess = np.rint(errors.sum(axis=1, keepdims=True))
        errors *= np.sign(excess)
        kept = flat.shape[1] - 1 - np.abs(excess).astype(int).clip(0, flat.shape[1] - 1)
        rounded -= np.sign(excess) * (errors > np.take_along_axis(np.sort(errors, axis=1), kept, axis=1))
        flat[units] = rounded.clip(-INT8_LIMIT, INT8_LIMIT)
    return levels


def error_aware(weights: Array, scales: Array, limits: tuple[int, int], rows: Array) -> Array:
    """Round so that the errors cancel in the layer's output on `rows` of its input.

    This is the method of Frantar et al., "GPTQ" (2023). It stands only if it beats plain rounding on unseen rows.
    """
    plain = nearest(weights, scales, limits)
    held_out = min(_ROWS_HELD_OUT, len(rows) // 4)
    seen, unseen = rows[: len(rows) - held_out], rows[len(rows) - held_out :]
    depth = weights.shape[-1]
    if depth == 1 or not held_out or not seen.any():
        return plain
    order, feedback = _feedback(seen / np.abs(seen).max())

    def columns(array: Array) -> Array:
        rows: Array = np.broadcast_to(array, weights.shape).reshape(-1, depth)
        return rows.T[order]

    levels = np.empty((depth, weights.size // depth), np.int8)
    levels[order] = _round_in_turn(columns(weights), columns(scales), limits, feedback)
    aware = np.ascontiguousarray(levels.T).reshape(weights.shape)

    def noise(levels: Array) -> float:
        some = slice(None, None, max(len(weights) // 64, 1))
        errors = (levels[some] * np.broadcast_to(scales, weights.shape)[some] - weights[some]).reshape(-1, depth)
        return float(np.square(errors @ unseen.T).sum())

    return aware if noise(aware) < noise(plain) else plain


def _feedback(rows: Array) -> tuple[Array, Array]:
    """The channels by falling power, and how much of each one's error every later one should make up for."""
    power = np.einsum("rc,rc->c", rows, rows)
    order = np.argsort(power, kind="stable")
    rising = rows.take(order, axis=1)
    moments = rising.T @ rising
    # The fewer the rows, the more of what channels seem to share is chance.
    distrust = 0.01 + 0.1 * rows.shape[1] / len(rows)
    moments[np.diag_indices_from(moments)] += distrust * (power[order] + np.median(power)) + 1e-4 * power.mean()
    factor = np.linalg.cholesky(moments)
    return order[::-1], np.ascontiguousarray((factor / factor.diagonal())[::-1, ::-1].T)


def _round_in_turn(columns: Array, scales: Array, limits: tuple[int, int], feedback: Array) -> Array:
    """`columns` is overwritten with the errors."""
    levels = np.empty(columns.shape, np.int8)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        targets = columns[block] + feedback[block, :start] @ columns[:start]
        for at, target in enumerate(targets, start):
            target += feedback[at, start:at] @ columns[start:at]
            target /= scales[at]
            np.minimum(np.maximum(np.rint(target, out=target), limits[0], out=target), limits[1], out=target)
            levels[at] = target
            columns[at] -= target * scales[at]
    return levels
