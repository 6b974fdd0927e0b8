"""Colour spaces and adjustments. The last axis holds the channels, and a hue is measured in sixths of a turn."""

from tflkit import emit, ops
from tflkit.ir import Value
from tflkit.legalize.rules import lowers


@lowers("RGBToHSV")
def rgb_to_hsv(rgb: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(rgb)
    return emit.concat([hue / 6, _saturation(chroma, value), value], -1)


@lowers("HSVToRGB")
def hsv_to_rgb(hsv: Value) -> Value:
    hue, saturation, value = emit.split(hsv, 3, -1)
    return _rgb(hue * 6, saturation * value, value)


@lowers("AdjustHue")
def adjust_hue(rgb: Value, delta: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(rgb)
    turns = hue / 6 + delta
    return _rgb((turns - ops.FLOOR(turns)) * 6, chroma, value)


@lowers("AdjustSaturation")
def adjust_saturation(rgb: Value, scale: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(rgb)
    return _rgb(hue, emit.clip(_saturation(chroma, value) * scale, 0, 1) * value, value)


@lowers("AdjustContrastv2")
def adjust_contrast(x: Value, factor: Value) -> Value:
    mean = emit.mean(x, (-3, -2), keep_dims=True)
    return (x - mean) * factor + mean


def _hue_chroma_value(rgb: Value) -> tuple[Value, Value, Value]:
    red, green, blue = emit.split(rgb, 3, -1)
    value = emit.maximum(emit.maximum(red, green), blue)
    chroma = value - emit.minimum(emit.minimum(red, green), blue)
    not_red = emit.where(ops.EQUAL(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = emit.where(chroma > 0, emit.where(ops.EQUAL(red, value), (green - blue) / chroma, not_red), 0)
    return emit.where(hue < 0, hue + 6, hue), chroma, value


def _saturation(chroma: Value, value: Value) -> Value:
    return emit.where(value > 0, chroma / value, 0)


def _rgb(hue: Value, chroma: Value, value: Value) -> Value:
    """Each channel falls below `value` with the distance of the hue from its own: red's is 0, green's 2, blue's 4."""
    shortfall = emit.clip(ops.ABS(hue - [3.0, 2.0, 4.0]) * [-1.0, 1.0, 1.0] + [2.0, -1.0, -1.0], 0, 1)
    return value - chroma * shortfall
