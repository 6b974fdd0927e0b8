"""Converting a program and comparing what the runtimes make of it with TensorFlow's answers."""

import pickle
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import tflkit
from tests.hunt import conditioning, server
from tests.hunt.programs import RUNS, as_function, evaluate, tf, trace
from tests.support.runtimes import OLD_RUNTIME_PYTHON, runtime_of
from tflkit.errors import ConversionError
from tflkit.ir.verifier import verify

RUNTIMES = {
    "builtin": (sys.executable, "ai_edge_litert", False),
    "xnnpack": (sys.executable, "ai_edge_litert", True),
}
if OLD_RUNTIME_PYTHON:
    RUNTIMES["2.14 builtin"] = (OLD_RUNTIME_PYTHON, "tflite_runtime", False)
    RUNTIMES["2.14 xnnpack"] = (OLD_RUNTIME_PYTHON, "tflite_runtime", True)
FAULTS = ("wrong", "fails to run", "runtime crash", "converter crash")
_CURRENT = ("builtin", "xnnpack")
_INVALID = (tf.errors.OpError, ValueError, TypeError, IndexError, NameError)
_SERVERS = {}


class Verdict(NamedTuple):
    """`kind` is a fault, "refused", "invalid", "right", or right except where "ill-conditioned" or "non-finite"."""

    kind: str
    where: str = ""
    detail: str = ""


class Reference:
    """TensorFlow's answers to a program."""

    def __init__(self, program):
        self.program = program
        self.inputs, self.answers = zip(*(evaluate(program, run) for run in RUNS), strict=True)
        self.traced = trace(program)
        self.excuse = None
        excuses = {"ill-conditioned": False, "non-finite": True}
        self._shakings = [
            {excuse: conditioning.Shakings(program, run, non_finite=loose) for excuse, loose in excuses.items()}
            for run in RUNS
        ]

    def check(self, content, runtimes=RUNTIMES):
        """The first fault of a converted model, if it has any."""
        feeds = [[server.pack(array) for array in inputs] for inputs in self.inputs]
        for runtime in runtimes:
            python, package, delegate = RUNTIMES[runtime]
            reply = _ask(python, package, (content, feeds, delegate, runtime == "2.14 xnnpack"))
            if reply is None:
                return Verdict("runtime crash", runtime)
            if isinstance(reply, str):
                if runtime.startswith("2.14") and runtime_of(content) > (2, 14, 0):
                    continue  # the file says that it needs a later one
                return Verdict("fails to run", runtime, reply)
            for run, outputs in zip(RUNS, reply, strict=True):
                for index, packed in enumerate(outputs):
                    if complaint := self._complaint(run, index, server.unpack(packed)):
                        return Verdict("wrong", runtime, f"run {run}, output {index}: {complaint}")
        return None

    def _complaint(self, run, index, got):
        want = self.answers[run][index]
        if got.dtype != want.dtype:
            return f"{got.dtype} for {want.dtype}"
        wrong = conditioning.differing(got, want) if got.shape == want.shape else None
        if wrong is not None and not wrong.any():
            return None
        for excuse, shakings in self._shakings[run].items():
            wrong = shakings.unexplained(index, want, wrong)
            if wrong is not None and not wrong.any():
                self.excuse = excuse
                return None
        return f"shape {got.shape} for {want.shape}" if wrong is None else f"{got[wrong][:4]} for {want[wrong][:4]}"

    def verdict(self):
        return Verdict(self.excuse or "right")


def judge(program, show=None):
    """Convert the program, and then the result once more. `show` is called with each model."""
    try:
        reference = Reference(program)
    except _INVALID as error:
        return Verdict("invalid", "", str(error))
    graph, inputs, outputs = reference.traced
    names = {"inputs": [x.name for x in inputs], "outputs": [y.name for y in outputs]}
    content = graph.as_graph_def().SerializeToString()
    for stage, file, options in (("", "graph.pb", names), ("again ", "model.tflite", {})):
        source, content = content, _converted(content, file, options, show)
        fault = content if isinstance(content, Verdict) else content != source and reference.check(content)
        if fault:
            return fault._replace(where=stage + fault.where)
    return reference.verdict()


def judge_peer(program, show=None):
    """The same for TFLiteConverter, with builtins only. A right result must stay so when tflkit converts it again."""
    try:
        reference = Reference(program)
    except _INVALID as error:
        return Verdict("invalid", "", str(error))
    function = as_function(program, inputs=reference.traced[1])
    try:
        content = tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    except Exception as error:
        return Verdict("refused", "peer", str(error)[-300:])
    if fault := reference.check(content, _CURRENT):
        return fault._replace(where=f"peer {fault.where}")
    content = _converted(content, "model.tflite", {}, show)
    fault = content if isinstance(content, Verdict) else reference.check(content, _CURRENT)
    return fault._replace(where=f"again {fault.where}") if fault else reference.verdict()


def _converted(content, file, options, show):
    """The bytes of tflkit's result, or a verdict. There is no good reason to refuse a `.tflite` file."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source = Path(folder, file)
        source.write_bytes(content)
        try:
            model = tflkit.convert(source, **options)
            verify(model.module)
            if show:
                show(model)
            return bytes(model)
        except Exception as error:
            if isinstance(error, ConversionError) and source.suffix != ".tflite":
                return Verdict("refused", "", str(error))
            return Verdict("converter crash", type(error).__name__, traceback.format_exc(-3))


def _ask(python, package, request):
    """The server's reply, or None if it died."""
    process = _server(python, package)
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except EOFError, BrokenPipeError:
        process.wait()
        return None


def _server(python, package):
    if package not in _SERVERS or _SERVERS[package].poll() is not None:
        command = [python, "-I", server.__file__, package]
        _SERVERS[package] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    return _SERVERS[package]
