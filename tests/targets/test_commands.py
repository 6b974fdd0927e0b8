"""Targets as users meet them: on `convert`, `check`, `inspect` and `export-c`."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.schema_py_generated import Model

import tflkit
from tests.execution.test_running import invoke, saved
from tests.support.backends import Call, left_by_vela, needs_device_tools, needs_gpu, on_gpu, on_micro
from tests.support.graphs import floats
from tests.support.oracle import convert_function
from tests.support.runtimes import assert_close, op_names, run, runtime_of
from tflkit import ops
from tflkit.ir import builder

IMAGES = floats(8, 16, 16, 3)
X = floats(2, 3)


def test_an_unknown_batch_becomes_1_where_shapes_must_be_fixed(network, tmp_path):
    fixed = invoke("convert", network, "--target", "GPU", "-o", tmp_path / "a.tflite").output
    assert all(text in fixed for text in ("float32[1, 16, 16, 3]", "Set the batch to 1", "ops run on the GPU"))
    assert "float32[?, 16, 16, 3]" in invoke("convert", network, "--target", "cpu", "-o", tmp_path / "a.tflite").output


def test_another_unknown_size_is_the_user_s_to_give():
    with pytest.raises(tflkit.UsageError, match="--input x0=1,N"):
        convert_function(tf.tanh, X, unknown=True, target="micro")


@needs_device_tools
def test_a_file_with_an_unknown_batch_runs_on_a_microcontroller_at_its_default():
    model = convert_function(lambda x: tf.tanh(x @ X.T), X, unknown=(0,))
    [outcome] = on_micro(Call(model, (X[:1],), tflkit.assess(model, "micro").arena.total))
    assert_close(outcome.outputs, run(model, X[:1]))


def test_defaults_that_do_not_fit_each_other_do_not_load(tmp_path):
    model = convert_function(lambda x: tf.tanh(tf.concat([x, x], 0)), X, unknown=(0,))
    assert tflkit.assess(model, "micro").loads
    content = bytearray(bytes(model))
    graph = Model.GetRootAs(content).Subgraphs(0)
    graph.Tensors(graph.Outputs(0)).ShapeAsNumpy()[0] = 1  # as TFLiteConverter writes every unknown size
    (tmp_path / "model.tflite").write_bytes(content)
    assert "must be fixed" in str(tflkit.assess(tmp_path / "model.tflite", "micro"))


def test_a_model_that_cannot_load_is_refused():
    with pytest.raises(tflkit.ConversionError, match="TOPK_V2 in 'best': it has no such op"):
        convert_function(lambda x: tf.math.top_k(x, 2, name="best")[0], X, target="micro")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": "ethos-u"}, "Add --quantize int8"),
        ({"target": "micro", "quantize": "dynamic"}, "do not run on TFLite Micro"),
        ({"target": "edgetpu", "quantize": "int16x8"}, "16-bit activations"),
        ({"target": "mikro"}, "Did you mean 'micro'"),
        ({"runtime": "new"}, "runtime"),
    ],
)
def test_settings_that_do_not_suit_the_target_are_refused(network, options, complaint):
    with pytest.raises(tflkit.UsageError, match=complaint):
        tflkit.convert(network, **options)


def test_a_loop_is_unrolled_for_the_gpu():
    def function(x):
        return tf.while_loop(lambda i, y: i < 400, lambda i, y: (i + 1, tf.tanh(y + x)), (0, x))[1]

    model = convert_function(function, X, target="gpu")
    assert set(op_names(model)) <= {"ADD", "MUL", "TANH"}
    assert_close(run(model, X), [function(X)])


@pytest.mark.parametrize(("quantize", "release"), [("dynamic", "2.3"), ("float16", "1.14")])
def test_narrow_weights_suit_an_old_runtime(quantize, release):
    x, weights = floats(1, 64), floats(64, 64)
    model = convert_function(lambda x: tf.matmul(x, weights), x, quantize=quantize, runtime=release)
    assert runtime_of(model) <= (*map(int, release.split(".")), 0)
    assert_close(run(model, x), [x @ weights], tolerance=0.02)


@needs_gpu
def test_a_network_runs_on_the_real_gpu(network):
    [outcome] = on_gpu(Call(tflkit.convert(network, target="gpu"), [IMAGES[:1]]))
    assert outcome.outputs, outcome.log
    assert_close(outcome.outputs, run(tflkit.convert(network), IMAGES[:1]), tolerance=0.01)


@needs_device_tools
def test_a_network_runs_on_the_real_micro_and_compiles_with_vela(network):
    model = tflkit.convert(network, target="micro", quantize="int8", io_type="int8", calibration=IMAGES)
    x = np.int8(IMAGES[:1] * 20)
    [outcome] = on_micro(Call(model, [x], model.placement.arena.total))
    assert np.abs(outcome.outputs[0].astype(int) - run(model, x, delegate=False)[0]).max() <= 1
    assert left_by_vela(tflkit.convert(network, target="ethos-u", quantize="int8", calibration=IMAGES)) == {}


def test_check_fails_on_a_fallback_unless_it_is_allowed(tmp_path):
    model = saved(tmp_path, lambda x: ops.TANH(ops.SIGN(x)), X)

    def status(*arguments):
        return invoke("check", model, "--no-config", *arguments).exit_code

    assert "SIGN" in invoke("check", model, "--no-config", "--target", "cpu").output
    allowances = [[], ["--allow-fallback", "sign"], ["--allow-fallback", "all"], ["--allow-fallback", "ADD"]]
    assert [status("--target", "cpu", *allowed) for allowed in allowances] == [1, 0, 0, 1]
    assert [status("--target", "micro", *allowed) for allowed in allowances] == [1, 1, 1, 1]
    assert (status("--target", "gpu"), status("--target", "tpu")) == (0, 2)


def test_the_arena_is_in_inspect_and_is_what_max_arena_limits(tmp_path):
    model = saved(tmp_path, ops.TANH, X)
    arena = json.loads(invoke("inspect", model, "--target", "micro", "--format", "json").output)["placement"]["arena"]
    assert arena["head"] == 64
    assert f"{arena['total']:,} bytes" in invoke("inspect", model, "--target", "micro").output
    limits = (arena["total"], arena["total"] - 1)
    assert [invoke("check", model, "--no-config", "--target", "micro", "--max-arena", n).exit_code for n in limits] == [
        0,
        1,
    ]


PROGRAM = """#include <stdint.h>
#include <stdio.h>
#include "model_2_net.h"
int main(void) {
  fwrite(model_2_net_data, 1, MODEL_2_NET_DATA_SIZE, stdout);
  return (int)((uintptr_t)model_2_net_data % 16);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("language", [["-xc", "-std=c99"], ["-xc++", "-std=c++11"]], ids=["c", "c++"])
def test_exported_c_compiles_cleanly_and_holds_the_file(tmp_path, language):
    model = saved(tmp_path, lambda x: ops.PADV2(ops.RELU6(x), [[1, 0], [0, 0]], 1.0), X, name="2 net+.tflite")
    assert invoke("export-c", model, "-o", tmp_path).exit_code == 0
    (tmp_path / "main.c").write_text(PROGRAM)
    warnings = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *language, *warnings, "main.c", "model_2_net.c", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout == model.read_bytes()
    resolver = (tmp_path / "model_2_net_ops.h").read_text()
    assert all(text in resolver for text in ("MicroMutableOpResolver<2>", "AddPadV2()", "AddRelu6()"))
    assert f"ARENA_SIZE {tflkit.assess(model, 'micro').arena.total}u" in (tmp_path / "model_2_net.h").read_text()


def test_export_refuses_what_would_not_run(tmp_path):
    def custom(x):
        options = {"custom_code": "Mine\n#error", "custom_options": b""}
        return builder.current().add(ops.CUSTOM, [x], options, types=[x.type])

    assert "--target micro" in invoke("export-c", saved(tmp_path, ops.GELU, X), "-o", tmp_path).output
    assert "--arena" in invoke("export-c", saved(tmp_path, custom, X), "-o", tmp_path).output
    assert invoke("export-c", tmp_path / "model.tflite", "-o", tmp_path, "--arena", "8 KiB").exit_code == 0
    assert "#error" not in (tmp_path / "model_ops.h").read_text()


def test_a_tensor_times_itself_on_the_edge_tpu():
    model = convert_function(
        lambda x: tf.maximum(tf.matmul(x, x, transpose_b=True), 0.5),
        X,
        target="edgetpu",
        quantize="int8",
        calibration=[X],
    )
    assert "TILE" not in op_names(model)


@pytest.mark.parametrize("name", ["RESHAPE", "CAST", "DEQUANTIZE"])
def test_an_op_without_inputs_is_a_fallback(tmp_path, name):
    def function(x):
        [nothing] = builder.current().add(ops.opaque_op(name, 1, None, writes=False), [], {}, types=[x.type])
        return ops.FULLY_CONNECTED(nothing, floats(2, 3), None)

    assert name in [fallback.op for fallback in tflkit.assess(saved(tmp_path, function, X), "gpu").fallbacks]
