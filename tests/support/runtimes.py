"""Running a `.tflite` model on real runtimes."""

import os
import pickle
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from tests.support import invoke

OLD_RUNTIME_PYTHON = os.environ.get("TFLKIT_OLD_RUNTIME_PYTHON")
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def run(model, *inputs, delegate=True):
    """The outputs of the main graph on LiteRT, in order."""
    return invoke.run(litert, bytes(model), inputs, delegate)


def run_everywhere(model, *inputs):
    """The outputs with XNNPACK, without it, and on runtime 2.14 if that is set up and the model claims to run there."""
    content = bytes(model)
    results = {"xnnpack": run(content, *inputs), "builtin": run(content, *inputs, delegate=False)}
    if OLD_RUNTIME_PYTHON and runtime_of(content) <= (2, 14, 0):
        results["2.14"] = run_on_old_runtime(content, *inputs)
    return results


def run_on_old_runtime(model, *inputs):
    server = _old_runtime()
    pickle.dump((bytes(model), [invoke.pack(array) for array in inputs]), server.stdin)
    server.stdin.flush()
    try:
        reply = pickle.load(server.stdout)
    except EOFError:
        _old_runtime.cache_clear()
        raise AssertionError("runtime 2.14 crashed") from None
    assert not isinstance(reply, str), f"runtime 2.14 failed: {reply}"
    return [invoke.unpack(array) for array in reply]


@cache
def _old_runtime():
    command = [OLD_RUNTIME_PYTHON, "-I", Path(invoke.__file__)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def unpacked(model):
    """The file as LiteRT's own bindings see it."""
    return schema.ModelT.InitFromPackedBuf(bytes(model))


def op_names(model):
    """The ops of every subgraph, in order."""
    file = unpacked(model)
    names = [_OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in file.operatorCodes or ()]
    return [names[op.opcodeIndex] for subgraph in file.subgraphs for op in subgraph.operators or ()]


def runtime_of(model):
    file = unpacked(model)
    [entry] = [entry for entry in file.metadata if entry.name == b"min_runtime_version"]
    return tuple(map(int, bytes(file.buffers[entry.buffer].data).rstrip(b"\0").split(b".")))


def assert_close(got, want, tolerance=1e-5, label=""):
    """Floats may differ by `tolerance` times the largest finite magnitude. All else must be equal."""
    assert len(got) == len(want)
    for actual, expected in zip(got, map(np.asarray, want), strict=True):
        assert actual.shape == expected.shape, label
        if expected.dtype.kind in "OS":
            np.testing.assert_array_equal(actual.astype("S"), expected.astype("S"), err_msg=label)
            continue
        assert actual.dtype == expected.dtype, label
        if expected.dtype.kind in "fc":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-12, err_msg=label)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=label)
