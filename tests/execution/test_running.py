"""`run`, `bench`, and the door to LiteRT underneath them."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import tflkit
from tests.support.graphs import build, finished, floats
from tflkit import ops
from tflkit.ir import Type, builder
from tflkit.ir.dtypes import INT8
from tflkit.ir.types import Quantization
from tflkit.runtime import Runner
from tflkit_cli import cli

X = floats(2, 3)


def saved(folder, function, *inputs, name="model.tflite", **options):
    finished(build(function, *inputs, **options)).save(folder / name)
    return folder / name


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def quantized_copy():
    """A model whose input and output are int8, at a scale of 0.5 and a zero point of 3."""
    module = build(lambda x: builder.current().add(ops.RESHAPE, [x, [3, 2]], {}), X.astype(INT8))
    for value in (*module.roots[0].inputs, *module.roots[0].outputs):
        value.type = Type(INT8, value.shape, Quantization((0.5,), (3,)))
    return tflkit.Model(module)


def test_a_runner_resizes_and_keeps_the_log_quiet(capfd):
    runner = Runner(bytes(finished(build(lambda x: x * 2, X, unknown=(0,)))))
    for x in (floats(5, 3), floats(1, 3)):
        np.testing.assert_array_equal(runner({"x0": x})["y0"], x * 2)
    assert capfd.readouterr() == ("", "")


def test_a_runner_tells_what_xnnpack_took():
    model = bytes(finished(build(lambda x: ops.TANH(ops.SIGN(ops.EXP(x) + 1)), X)))
    assert Runner(model).delegation() == ([[0, 1], [3]], {2: "SIGN"})
    assert Runner(model, delegate=False).delegation().partitions == []


def test_a_kernel_s_failure_is_one_of_our_errors():
    model = finished(build(lambda indices: ops.GATHER(X, indices), np.int32([0])))
    with pytest.raises(tflkit.RunError, match="out of bounds"):
        tflkit.run(model, np.int32([7]))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(tflkit.UsageError, match=r"tflkit\[runtime\]"):
        Runner(b"")


@pytest.mark.parametrize("given", [X, X.astype(np.float64), X[0], np.tile(X, (3, 1))], ids=str)
def test_a_model_for_one_example_takes_data_as_people_save_it(given):
    model = finished(build(lambda x: x + 1, X[:1]))
    np.testing.assert_array_equal(tflkit.run(model, given)["y0"], np.atleast_2d(given).astype(np.float32) + 1)


def test_floats_are_quantized_and_stored_values_are_not():
    real = np.float32([[0, 0.5, -1], [100, -100, 1.2]])
    assert tflkit.run(quantized_copy(), real)["y0"].ravel().tolist() == [3, 4, 1, 127, -128, 5]
    stored = np.int8([[3, 4, 1], [5, 6, 7]])
    assert tflkit.run(quantized_copy(), stored, dequantize=True)["y0"].ravel().tolist() == [0, 0.5, -1, 1, 1.5, 2]
    with pytest.raises(tflkit.UsageError, match="floats to have them quantized"):
        tflkit.run(quantized_copy(), stored.astype(np.uint8))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"x0": np.int32([1, 2])}, "needs the inputs 'x1'"),
        ({"x0": np.int32([1, 2, 3]), "x1": np.int32([1, 2])}, r"shape \[3\]"),
        ({"x0": np.float32([1.5, 2]), "x1": np.int32([1, 2])}, "cannot hold"),
        ({"x0": np.int64([1 << 40, 2]), "x1": np.int32([1, 2])}, "cannot hold"),
    ],
)
def test_data_that_does_not_fit_is_refused(data, complaint):
    with pytest.raises(tflkit.UsageError, match=complaint):
        tflkit.run(finished(build(lambda a, b: a + b, np.int32([1, 2]), np.int32([1, 2]))), data)


def test_run_reads_and_writes_files(tmp_path):
    model = saved(tmp_path, lambda a, b: [a - b, a * b], X, X)
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X * 3)
    data = ["--data", f"x1={tmp_path / 'b.npy'}", "--data", f"x0={tmp_path / 'a.npy'}"]
    assert invoke("run", model, *data, "-o", tmp_path / "out.npz").exit_code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y0"], X - X * 3)
    assert "holds one array" in invoke("run", model, *data, "-o", tmp_path / "out.npy").output


def test_a_pickle_is_never_opened(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    result = invoke("run", saved(tmp_path, lambda x: x + 1, X), "--data", tmp_path / "x.npy")
    assert (result.exit_code, "plain arrays" in result.output) == (2, True)


def test_bench_reports_each_model_with_its_partitions(tmp_path):
    whole = saved(tmp_path, ops.TANH, X, name="whole.tflite", unknown=(0, 1))
    split = saved(tmp_path, lambda x: ops.TANH(ops.SIGN(x + 1)), X, name="split.tflite", unknown=(0, 1))
    report = json.loads(invoke("bench", whole, split, "--runs", 3, "--input", "x0=4,4", "--format", "JSON").output)
    assert report["format_version"] == 1
    facts = [(each["model"], each["runs"], each["partitions"], each["fallbacks"]) for each in report["timings"]]
    assert facts == [(str(whole), 3, [1], {}), (str(split), 3, [1, 1], {"SIGN": 1})]
    assert "On builtin kernels: 1 SIGN" in invoke("bench", whole, split, "--runs", 1).output
    assert "Did you mean 'x0'" in invoke("bench", whole, "--input", "X0=1,1").output
