import numpy as np
import pytest
import tensorflow as tf

from tests.support import graphs
from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function
from tests.support.runtimes import assert_close, run
from tflkit import emit

raw = tf.raw_ops
IMAGES = floats(2, 11, 14, 3)
BYTES = integers(2, 11, 14, 3, low=0, high=256, dtype=np.uint8)
METHODS = ["area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic", "nearest"]
shapes = pytest.mark.parametrize("unknown", [(), (0, 1, 2)])


@shapes
@pytest.mark.parametrize("size", [(4, 5), (23, 30), (1, 14)])
def test_area_and_bicubic(size, unknown):
    def resized(x):
        areas = [raw.ResizeArea(images=x, size=size, align_corners=align) for align in (False, True)]
        options = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
        return areas + [raw.ResizeBicubic(images=x, size=size, **chosen) for chosen in options]

    check(resized, IMAGES, unknown=unknown)


@shapes
@pytest.mark.parametrize("method", METHODS)
def test_resize(method, unknown):
    def resized(x):
        return [tf.image.resize(x, (3, 31), method, antialias=antialias) for antialias in (False, True)]

    check(resized, BYTES, unknown=unknown)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_emit_resize(method, antialias):
    model = graphs.finished(graphs.build(lambda x: emit.resize(x, (17, 5), method, antialias), IMAGES, unknown=(0,)))
    assert_close(run(model, IMAGES), [tf.image.resize(IMAGES, (17, 5), method, antialias=antialias)])


@pytest.mark.parametrize("method", ["area", "bicubic", "lanczos3"])
def test_size_as_an_input(method):
    check(lambda x, size: tf.image.resize(x, size, method), IMAGES, np.int32([6, 17]))


@pytest.mark.parametrize("kernel", ["box", "lanczos1", "triangle", "keyscubic", "gaussian"])
def test_scale_and_translate(kernel):
    def moved(x, scale, shift):
        given = {"images": x, "size": (9, 12), "kernel_type": kernel}
        fixed = raw.ScaleAndTranslate(**given, scale=(0.5, 2.0), translation=(1.25, -3.0), antialias=False)
        return fixed, raw.ScaleAndTranslate(**given, scale=scale, translation=shift)

    check(moved, IMAGES, np.float32([0.6, 1.3]), np.float32([1.7, -2.2]))


BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.2, 0.7, 0.9], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.4, 0.5, 1.4], [0.5] * 4])
SOURCES = np.int32([0, 1, 1, 0, 1])


@shapes
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize(("images", "size"), [(IMAGES, (4, 7)), (BYTES, (1, 20))], ids=["floats", "bytes"])
def test_crop_and_resize(images, size, method, unknown):
    check(
        lambda *given: tf.image.crop_and_resize(*given, size, method, -2.0),
        images,
        BOXES,
        SOURCES,
        unknown=unknown and (0,),
    )


def test_crops_on_an_infinite_background():
    check(lambda x: tf.image.crop_and_resize(x, BOXES, SOURCES, (4, 7), extrapolation_value=-np.inf), IMAGES)


def test_crops_that_end_on_the_edge_round_as_in_tensorflow():
    boxes = np.concatenate([np.abs(floats(200, 2)) / 4, np.ones((200, 2), np.float32)], 1)
    check(lambda x, boxes: tf.image.crop_and_resize(x, boxes, [0] * 200, (7, 12)), IMAGES, boxes)


@pytest.mark.parametrize("count", [0, 3])
def test_crops_of_any_number_and_size(count):
    def crop(x, boxes, sources, size):
        return tf.image.crop_and_resize(x, tf.reshape(boxes, [-1, 4]), sources, tf.reshape(size, [2]))

    check(crop, IMAGES, BOXES[:count], SOURCES[:count], np.int32([1, 5]), unknown=True)


@shapes
@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
def test_projective_transform(fill_mode, unknown):
    def warped(x, transforms):
        given = {"images": x, "output_shape": (9, 16), "fill_mode": fill_mode}
        return [
            raw.ImageProjectiveTransformV3(**given, transforms=transforms, interpolation="BILINEAR", fill_value=3.0),
            raw.ImageProjectiveTransformV2(**given, transforms=transforms[:1], interpolation="NEAREST"),
        ]

    transforms = np.float32([[2.5, 0.75, -19.5, -1.25, 3.0, -4.0, 0, 0], [0.9, -0.3, 2.1, 0.4, 1.1, -3.2, 0.01, -0.02]])
    check(warped, IMAGES, transforms, unknown=unknown)


def test_projective_transform_of_bytes_through_the_horizon():
    def warped(x):
        given = {"transforms": [[1, 0, 0.5, 0, 1, 0, -0.25, 0]], "output_shape": (5, 6), "fill_value": 7.0}
        return raw.ImageProjectiveTransformV3(images=x, **given, interpolation="NEAREST")

    check(warped, BYTES)


@shapes
@pytest.mark.parametrize("op", [raw.ExtractGlimpse, raw.ExtractGlimpseV2])
def test_glimpse(op, unknown):
    def glimpses(x, offsets):
        given = {"input": x, "size": (4, 5), "uniform_noise": False, "noise": "zero"}
        return [
            op(**given, offsets=offsets * (1 if normalized else 9), centered=centered, normalized=normalized)
            for centered in (False, True)
            for normalized in (False, True)
        ]

    check(glimpses, IMAGES, np.float32([[0.3, 0.85], [-0.7, -0.1]]), unknown=unknown)


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_glimpse_with_noise(noise):
    def glimpse(x, offsets):
        return tf.image.extract_glimpse(x, (8, 8), offsets, centered=False, normalized=False, noise=noise)

    images = IMAGES + np.float32([0, 100, 200])
    check(glimpse, images, np.float32([[1, 2], [3, 0]]))
    outside = np.float32([[-20, 0], [0, 30]])
    [got], want = run(convert_function(glimpse, images, outside), images, outside), glimpse(images, outside).numpy()
    assert images.min() <= got.min() < got.max() <= images.max()
    np.testing.assert_allclose(got.std(axis=(0, 1, 2)), want.std(axis=(0, 1, 2)), rtol=0.35)


@shapes
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_draw_bounding_boxes(channels, unknown):
    def drawn(x, boxes):
        chosen = tf.image.draw_bounding_boxes(x, boxes, floats(3, 4))
        return chosen, raw.DrawBoundingBoxes(images=x, boxes=boxes)

    boxes = floats(2, 12, 4) * np.float32(0.3) + np.float32([0.3, 0.3, 0.7, 0.7])
    check(drawn, floats(2, 19, 24, channels), boxes, unknown=unknown[:2])


@shapes
@pytest.mark.parametrize("pixels", [BYTES / np.float32(255), BYTES // 100 / np.float32(2), IMAGES], ids=range(3))
def test_colours(pixels, unknown):
    def adjusted(x):
        hues = [tf.image.adjust_hue(x, delta) for delta in (0.3, -0.8)]
        saturations = [tf.image.adjust_saturation(x, scale) for scale in (0.4, 2.5)]
        return [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_contrast(x, 1.7), *hues, *saturations]

    check(adjusted, pixels, unknown=unknown)
