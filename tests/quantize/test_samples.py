"""Calibration data in each of its forms, through the API and the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import tflkit
from tests.support.graphs import build, finished, floats, integers
from tests.support.quantization import float_ops
from tflkit import SourceError, UsageError, emit
from tflkit.ir.dtypes import FLOAT32
from tflkit_cli import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = EXAMPLES / "digits"
IMAGES = np.load(EXAMPLES / "digits_calibration.npz")["image"][:12]


def int8(calibration, source=DIGITS, **options):
    return tflkit.convert(source, quantize="int8", calibration=calibration, **options)


def saved(folder, name, *array, **arrays):
    with (folder / name).open("wb") as file:
        (np.save if name.lower().endswith("npy") else np.savez)(file, *array, **arrays)
    return folder / name


def refilled():
    buffer = np.empty_like(IMAGES[:1])
    for image in IMAGES:
        buffer[0] = image
        yield [buffer]


FORMS = {
    "npz on the batch axis": lambda folder: saved(folder, "a.npz", image=IMAGES),
    "npz on a new axis": lambda folder: str(saved(folder, "a.NPZ", image=IMAGES[:, None])),
    "npz without names": lambda folder: saved(folder, "a.npz", IMAGES),
    "npy of doubles": lambda folder: saved(folder, "a.npy", IMAGES.astype(float)),
    "folder": lambda folder: [saved(folder, f"{at:02}.npy", image) for at, image in enumerate(IMAGES)] and folder,
    "array": lambda _: IMAGES,
    "dict": lambda _: {"image": IMAGES},
    "dicts": lambda _: ({"image": image[None]} for image in IMAGES),
    "tuples": lambda _: [(image[None],) for image in IMAGES],
    "by signature": lambda _: {"serving_default": IMAGES},
    "with signatures": lambda _: [("serving_default", {"image": image[None]}) for image in IMAGES],
    "function that reuses its array": lambda _: refilled,
}


@pytest.fixture(scope="module")
def expected():
    return bytes(int8(list(IMAGES[:, None])))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(form, expected, tmp_path):
    assert bytes(int8(FORMS[form](tmp_path))) == expected


def test_a_tflite_file_is_a_source_too(expected, tmp_path):
    tflkit.convert(DIGITS, quantize="float16").save(tmp_path / "half.tflite")
    model = int8(IMAGES, tmp_path / "half.tflite")
    assert not float_ops(model)
    assert len(bytes(model)) == pytest.approx(len(expected), rel=0.05)


def test_images_are_resized_and_scaled_as_stated(tmp_path):
    for at, image in enumerate(IMAGES):
        Image.fromarray(np.uint8(image[..., 0] * 255)).resize((16, 24)).convert("RGB").save(tmp_path / f"{at}.PNG")
    [image] = (
        int8(tmp_path, image_mean=127.5, image_std=[127.5], io_type="int8").signatures["serving_default"][0].values()
    )
    assert image.quantization.scales[0] == pytest.approx(2 / 255, rel=0.05)
    with pytest.raises(UsageError, match="--image-mean"):
        int8(tmp_path)
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    with pytest.raises(SourceError, match=r"broken\.jpg"):
        int8(tmp_path, image_std=255)


def spoiled(value):
    images = IMAGES.astype(float)
    images[7, 1, 1] = value
    return images


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (spoiled(np.nan), "sample 7 of the calibration data, 'image' holds NaN"),
        (list(spoiled(np.inf)), "sample 7, 'image' holds infinity"),
        (spoiled(1e300), "sample 7 .* infinity"),
        ([IMAGES[0], IMAGES[1, :5]], r"sample 1 has the shape \[5, 8, 1\]"),
        ([{"image": IMAGES[0]}, {"imgae": IMAGES[1]}], "sample 1 has 'imgae', but the inputs are 'image'"),
        ([IMAGES[0].astype(np.uint8)], "sample 0, 'image' is uint8, but the model takes float32"),
        ([(IMAGES[0], 3)], "sample 0 has 2 arrays"),
        ([("train", {"image": IMAGES})], "signature 'train'"),
        (iter(()), "no samples"),
        (IMAGES[:0], "no samples"),
        (7, "not int"),
        (None, "needs samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_sample_is_named(calibration, message):
    with pytest.raises(UsageError, match=message):
        int8(calibration)


def test_several_inputs(tmp_path):
    x, counts = floats(6, 1, 4), integers(6, 1, 4)
    finished(build(lambda x, n: x * emit.cast(n, FLOAT32), x[0], counts[0])).save(source := tmp_path / "two.tflite")
    assert int8({"x1": counts.astype(np.int64), "x0": x[:, 0]}, source, min_snr=20).quantization.samples == 6
    with pytest.raises(UsageError, match="6 of 'x0', 5 of 'x1'"):
        int8({"x0": x, "x1": counts[:5]}, source)
    with pytest.raises(UsageError, match="do not fit in int32"):
        int8({"x0": x, "x1": counts + np.int64(1 << 40)}, source)


def test_a_file_is_never_unpickled(tmp_path):
    with pytest.raises(SourceError, match="plain arrays"):
        int8(saved(tmp_path, "a.npy", np.array([{}], object)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int9"}, "Did you mean 'int"),
        ({"quantize": "dynamic", "io_type": "int8"}, "computes in float"),
        ({"quantize": "dynamic", "min_snr": 20}, "needs samples"),
        ({"quantize": "int8", "calibration": IMAGES, "min_snr": "high"}, "decibels"),
        ({"quantize": "int8", "integer_only": True, "keep_float": "dense"}, "contradicts"),
        ({"calibration": IMAGES}, "without a scheme"),
        ({"io_type": "int8"}, "--quantize int8"),
        ({"integer_only": True}, "--quantize int8"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(UsageError, match=message):
        tflkit.convert(DIGITS, **options)


def test_the_command_prints_the_snr_and_writes_a_report(tmp_path):
    options = ["--quantize", "INT8", "--calibration", saved(tmp_path, "a.npy", IMAGES), "--min-snr", "20 dB"]
    options += ["--keep-float", "softmax", "-o", tmp_path / "a.tflite", "--report"]
    result = CliRunner().invoke(cli, list(map(str, ["convert", DIGITS, *options, tmp_path / "report.json"])))
    assert "probabilities: SNR" in result.output
    assert "(SOFTMAX) to float32" in result.output
    layers = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert [layer["precision"] for layer in layers] == ["int8"] * 6 + ["float32"]
    assert all(layer["snr"] > 25 for layer in layers)
    assert "FULLY_CONNECTED  int8" in CliRunner().invoke(cli, list(map(str, ["convert", DIGITS, *options, "-"]))).output
