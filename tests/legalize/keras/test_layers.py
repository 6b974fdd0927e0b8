"""Feed-forward layers. To keep the tests quick, each case is one model with an output for each of its layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.graphs import floats, integers
from tests.support.keras_models import answers, both_versions, cases, check, check_model, convert_saved, functional
from tests.support.runtimes import assert_close, op_names, run

ROWS, LINES, IMAGES, VOLUMES = floats(2, 6), floats(2, 7, 4), floats(2, 7, 6, 4), floats(2, 5, 4, 6, 4)
FIRST = {"data_format": "channels_first"}
ACTIVATIONS = "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus softsign swish tanh"
NEW_ACTIVATIONS = """celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 soft_shrink
    sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"""
NEW_AUGMENTATIONS = """ColorDegeneration ElasticTransform Erasing GaussianBlur Grayscale Hue Invert Perspective
    Saturation Sharpness Shear"""

LAYERS = {
    "dense": (LINES, lambda L: [L.Dense(3, "relu"), L.Dense(2, use_bias=False), L.Identity(), L.Masking(0.5)]),
    "einsum": (
        LINES,
        lambda L: [
            L.EinsumDense("abc,cde->abde", (7, 2, 3), bias_axes="d", activation="tanh"),
            L.EinsumDense("...x,xy->...y", 5),
        ],
    ),
    "embedding": (integers(2, 5, low=0), lambda L: [L.Embedding(10, 3)]),
    "embedding of floats": (integers(2, 5, low=0, dtype=np.float32), lambda L: [L.Embedding(10, 3)]),
    "activations": (ROWS * 3, lambda L: [L.Activation(name) for name in ACTIVATIONS.split()]),
    "new activations@3": (ROWS * 3, lambda L: [L.Activation(name) for name in NEW_ACTIVATIONS.split()]),
    "activation layers": (
        IMAGES * 4,
        lambda L: [
            *(L.ReLU(), L.ReLU(6), L.ReLU(2, 0.1), L.ReLU(3, 0.2, 1.5), L.ReLU(threshold=0.5), L.LeakyReLU(0.1)),
            *(L.ELU(0.4), L.PReLU(), L.PReLU(shared_axes=[1, 2]), L.Softmax(1), L.Softmax([1, 2])),
        ],
    ),
    "layers as activations": (ROWS, lambda L: [L.Dense(3, L.LeakyReLU(0.1)), L.Dense(3, L.ReLU(0.5))]),
    "functions as activations@3": (ROWS, lambda L: [L.Dense(9, keras.ops.gelu), L.Activation(keras.ops.relu6)]),
    "functions of tensorflow@2": (
        ROWS,
        lambda L: [L.Dense(3, each) for each in (tf.nn.relu, tf.nn.softmax, tf.nn.leaky_relu, tf.nn.gelu)],
    ),
    "thresholded@2": (ROWS, lambda L: [L.ThresholdedReLU(0.3)]),
    "noise": (
        IMAGES,
        lambda L: [
            L.Dropout(0.5),
            L.SpatialDropout2D(0.5),
            L.GaussianNoise(1),
            L.GaussianDropout(0.5),
            L.AlphaDropout(0.5),
            L.ActivityRegularization(0.1),
        ],
    ),
    "dropout 1d": (LINES, lambda L: [L.SpatialDropout1D(0.5)]),
    "dropout 3d": (VOLUMES, lambda L: [L.SpatialDropout3D(0.5)]),
    "spectral@3": (ROWS, lambda L: [L.SpectralNormalization(L.Dense(3))]),
    "conv1d": (
        LINES,
        lambda L: [
            *(
                L.Conv1D(3, 2, 2, "same"),
                L.Conv1D(3, 3, padding="causal", dilation_rate=2),
                L.DepthwiseConv1D(3, depth_multiplier=2),
            ),
            *(
                L.SeparableConv1D(3, 2, 2),
                L.Conv1DTranspose(3, 3, 2),
                L.Conv1DTranspose(3, 3, 2, "same", output_padding=1),
            ),
        ],
    ),
    "conv2d": (
        IMAGES,
        lambda L: [
            *(
                L.Conv2D(3, (3, 2), (2, 1), "same", activation="relu"),
                L.Conv2D(2, 2, dilation_rate=2, use_bias=False),
                L.Conv2D(6, 3, groups=2),
            ),
            *(
                L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
                L.SeparableConv2D(3, 3, dilation_rate=2, depth_multiplier=2),
            ),
            *(
                L.Conv2DTranspose(3, 3, 2, "same"),
                L.Conv2DTranspose(3, 2, 3),
                L.Conv2DTranspose(2, 3, 2, output_padding=1),
            ),
            L.Conv2DTranspose(2, 3, 2, "same", output_padding=0),
        ],
    ),
    "conv3d": (VOLUMES, lambda L: [L.Conv3D(3, 2, (1, 2, 1), "same"), L.Conv3DTranspose(2, 2, 2)]),
    "locally connected 1d@2": (LINES, lambda L: [L.LocallyConnected1D(3, 3, 2)]),
    "locally connected 2d@2": (IMAGES, lambda L: [L.LocallyConnected2D(3, (3, 2), (2, 1))]),
    "pools 1d": (
        LINES,
        lambda L: [
            L.MaxPooling1D(),
            L.AveragePooling1D(3, 2, "same"),
            L.GlobalMaxPooling1D(),
            L.GlobalAveragePooling1D(**FIRST),
        ],
    ),
    "pools 2d": (
        IMAGES,
        lambda L: [
            L.MaxPooling2D(3, 2, "same"),
            L.AveragePooling2D((2, 3)),
            L.GlobalMaxPooling2D(**FIRST),
            L.GlobalAveragePooling2D(keepdims=True),
        ],
    ),
    "pools 3d": (
        VOLUMES,
        lambda L: [
            L.MaxPooling3D(),
            L.AveragePooling3D(3, 2, "same"),
            L.GlobalMaxPooling3D(),
            L.GlobalAveragePooling3D(),
        ],
    ),
    "adaptive pools@3": (
        IMAGES,
        lambda L: [
            L.AdaptiveAveragePooling2D((3, 4)),
            L.AdaptiveMaxPooling2D((4, 3)),
            L.AdaptiveAveragePooling2D((1, 2)),
        ],
    ),
    "adaptive pools 1d@3": (LINES, lambda L: [L.AdaptiveAveragePooling1D(3), L.AdaptiveMaxPooling1D(4)]),
    "adaptive pools 3d@3": (
        VOLUMES,
        lambda L: [L.AdaptiveAveragePooling3D((2, 3, 4)), L.AdaptiveMaxPooling3D((3, 2, 4))],
    ),
    "synchronized norm@2": (IMAGES, lambda L: [L.experimental.SyncBatchNormalization()]),
    "norms": (
        IMAGES,
        lambda L: [
            *(
                L.BatchNormalization(),
                L.BatchNormalization(1, scale=False),
                L.BatchNormalization(center=False, trainable=False),
            ),
            *(
                L.LayerNormalization(),
                L.LayerNormalization([1, 3], center=False),
                L.GroupNormalization(2),
                L.GroupNormalization(-1, 1),
            ),
            *(L.UnitNormalization(), L.UnitNormalization([1, 2]), L.BatchNormalization(renorm=True)),
        ],
    ),
    "rms@3": (LINES, lambda L: [L.RMSNormalization(), L.LayerNormalization(rms_scaling=True)]),
    "reshaping 1d": (
        LINES,
        lambda L: [
            L.ZeroPadding1D((1, 2)),
            L.Cropping1D((2, 0)),
            L.UpSampling1D(3),
            L.Reshape((-1, 2)),
            L.Permute((2, 1)),
        ],
    ),
    "reshaping 2d": (
        IMAGES,
        lambda L: [
            *(L.Flatten(), L.Flatten(**FIRST), L.ZeroPadding2D(((0, 1), (2, 3)), **FIRST), L.Cropping2D((1, 2))),
            *(L.UpSampling2D((2, 3)), L.UpSampling2D(**FIRST), L.UpSampling2D(interpolation="bilinear")),
        ],
    ),
    "reshaping 3d": (VOLUMES, lambda L: [L.ZeroPadding3D(1), L.Cropping3D((1, 0, 2)), L.UpSampling3D((1, 2, 3))]),
    "repeat": (ROWS, lambda L: [L.RepeatVector(3)]),
    "time distributed": (
        VOLUMES,
        lambda L: [L.TimeDistributed(L.Conv2D(2, 3)), L.TimeDistributed(L.BatchNormalization())],
    ),
    "rescaling": (
        integers(2, 7, 6, 3, low=0, high=255, dtype=np.uint8),
        lambda L: [
            L.Rescaling(1 / 127.5, -1),
            L.Rescaling([1.0, 2.0, 3.0]),
            L.Normalization(mean=[1, 2, 3], variance=[4, 0.5, 6]),
            L.Resizing(14, 12),
        ],
    ),
    "normalization": (
        LINES,
        lambda L: [L.Normalization(None, 2.0, 3.0, invert=True), L.Normalization(1, np.arange(7.0), np.arange(1.0, 8))],
    ),
    "resizing": (
        IMAGES,
        lambda L: [
            L.Resizing(9, 4),
            L.Resizing(3, 5, "nearest", crop_to_aspect_ratio=True),
            L.CenterCrop(4, 3),
            L.CenterCrop(9, 5),
            L.Resizing(5, 8, "bicubic"),
        ],
    ),
    "padded resizing@3": (
        IMAGES,
        lambda L: [
            L.Resizing(4, 9, pad_to_aspect_ratio=True, fill_value=2.0),
            L.Pipeline([L.Rescaling(2.0), L.CenterCrop(3, 3)]),
        ],
    ),
    "random crop@2": (IMAGES, lambda L: [L.RandomCrop(3, 4)]),
    "discretization": (
        ROWS,
        lambda L: [L.Discretization([-0.5, 0.0, 1.0], output_mode=mode) for mode in ("int", "count", "multi_hot")],
    ),
    "categories": (
        integers(3, 1, low=0, high=4),
        lambda L: [L.CategoryEncoding(4, mode) for mode in ("one_hot", "multi_hot", "count")],
    ),
}


@cases(LAYERS)
def test_layer(K, case):
    x, layers = case
    check(K, lambda x: [layer(x) for layer in layers(K.layers)], x)


@both_versions
def test_augmentation_vanishes(K):
    L, photos = K.layers, floats(2, 8, 6, 3)
    layers = [L.RandomFlip(), L.RandomTranslation(0.2, 0.2)]
    layers += [getattr(L, f"Random{name}")(0.2) for name in ("Rotation", "Zoom", "Contrast", "Brightness")]
    if K is keras:
        layers += [getattr(L, name)() for name in ("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment")]
        layers += [getattr(L, f"Random{name}")(0.2) for name in NEW_AUGMENTATIONS.split()]
        layers += [L.RandomColorJitter(hue_factor=0.2), L.RandomPosterization(4)]
    else:
        layers += [L.RandomHeight(0.2), L.RandomWidth(0.2)]
    model = K.Sequential([K.Input(photos.shape[1:]), *layers, L.ReLU()])
    assert op_names(check_model(model, photos, formats=["keras"])) == ["RELU"]


@both_versions
def test_integer_lookup(K):
    settings = [{}, {"mask_token": 0, "num_oov_indices": 3}, {"output_mode": "multi_hot"}]
    layers = [K.layers.IntegerLookup(vocabulary=[7, -3, 2, 5], **each) for each in settings]
    check(K, lambda x: [layer(x) for layer in layers], np.int64([[7, 0, 9, -3], [5, 2, -8, 4]]), formats=["keras"])


@both_versions
def test_merging(K):
    def merges(x, y, row):
        L = K.layers
        combined = [merge()([x, y, x]) for merge in (L.Add, L.Average, L.Multiply, L.Maximum, L.Minimum)]
        dots = [L.Dot(1)([x, y]), L.Dot((2, 1), normalize=True)([x, row]), L.Dot(-1)([row, row])]
        return [*combined, *dots, L.Subtract()([x, y]), L.Add()([x, row]), L.Concatenate(1)([x, y])]

    check(K, merges, LINES, floats(2, 7, 4, seed=1), floats(2, 4))


@both_versions
def test_adapted_normalization(K):
    layer = K.layers.Normalization()
    layer.adapt(LINES * 3 + 1)
    check_model(K.Sequential([K.Input((7, 4)), layer]), LINES)


@both_versions
def test_channels_first_gives_the_answers_of_channels_last(K):
    def model(layout, axis, x):
        L, options = K.layers, {"data_format": layout}
        layers = [L.Conv2D(3, 2, **options), L.BatchNormalization(axis), L.SeparableConv2D(4, 2, **options)]
        layers += [L.Conv2DTranspose(2, 3, 2, **options), L.MaxPooling2D(**options), L.Flatten(**options)]
        return functional(K, K.Sequential(layers), x)

    transposed = IMAGES.transpose(0, 3, 1, 2)
    got = run(convert_saved(model("channels_first", 1, transposed)), transposed)
    assert_close(got, answers(model("channels_last", -1, IMAGES), IMAGES))


@both_versions
def test_unknown_image_size(K):
    L = K.layers
    layers = [L.Conv2D(3, 3, 2, "same"), L.UpSampling2D(), L.Conv2DTranspose(2, 3, 2), L.Cropping2D(1), L.Flatten()]
    check(K, K.Sequential(layers), IMAGES, unknown=(0, 1, 2))


@both_versions
def test_masks_reach_the_layers_that_use_them(K):
    def pooled(ids, others):
        L = K.layers
        x, y = (L.Dropout(0.1)(L.Dense(3)(L.Embedding(4, 3, mask_zero=True)(each))) for each in (ids, others))
        merged = [merge([x, y]) for merge in (L.Add(), L.Multiply(), L.Maximum(), L.Concatenate(), L.Concatenate(1))]
        others = [x, L.Conv1D(2, 1)(x), L.TimeDistributed(L.Dense(2))(x), x * 2]
        return [L.GlobalAveragePooling1D()(each) for each in (*merged, *others)]

    check(K, pooled, np.int32([[1, 2, 0, 0], [3, 1, 1, 0]]), np.int32([[1, 0, 0, 2], [2, 2, 0, 0]]))


@both_versions
def test_masked_softmax(K):
    check(K, lambda x, mask: K.layers.Softmax()(x, mask=mask), ROWS, np.stack([ROWS[0] > 0, ROWS[1] > 99]))


@both_versions
@pytest.mark.parametrize("last_policy", ["float32", "mixed_float16"])
def test_mixed_precision_computes_in_float32_and_keeps_the_output_type(K, last_policy):
    layers = [K.layers.Dense(4, dtype="mixed_float16"), K.layers.Dense(3, dtype=last_policy)]
    check(K, K.Sequential(layers), ROWS, tolerance=2e-3)  # the rounding of Keras's float16


def test_hard_sigmoid_is_that_of_the_version_that_saved_it():
    x = np.float32([[1.0]])
    got = [run(convert_saved(functional(K, K.layers.Activation("hard_sigmoid"), x)), x)[0] for K in (tf_keras, keras)]
    np.testing.assert_allclose(np.ravel(got), [0.7, 2 / 3], rtol=1e-6)


def test_layers_of_keras_applications():
    from keras.src.applications.convnext import LayerScale, StochasticDepth
    from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

    check(keras, lambda x: CustomScaleLayer(0.2)([x, StochasticDepth(0.5)(LayerScale(1.0, 4)(x))]), IMAGES)
