"""Quantizing hand-built graphs, and judging the results on real runtimes."""

import numpy as np

from tests.support.graphs import build, finished
from tests.support.runtimes import run, run_everywhere
from tflkit.ir.dtypes import FLOAT32
from tflkit.ir.verifier import verify
from tflkit.quantize.pipeline import quantize_module
from tflkit.quantize.settings import Settings


def snr(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    return 10 * np.log10(np.square(expected).sum() / max(np.square(actual - expected).sum(), 1e-30))


def quantized(function, *stacks, scheme="int8", calibrate=True, unknown=(), **options):
    """The model of `function`. Each of `stacks` holds the samples of one input."""
    model = finished(build(function, *(stack[0] for stack in stacks), unknown=unknown))
    calibration = list(zip(*stacks, strict=True)) if calibrate else None
    model.quantization = quantize_module(model.module, Settings.of(scheme, calibration=calibration, **options))
    verify(model.module)
    return model


def worst_snr(model, function, *inputs):
    """Over all outputs and runtimes, against the float model."""
    expected = run(finished(build(function, *inputs)), *inputs)
    results = run_everywhere(model, *inputs).values()
    return min(snr(*pair) for outputs in results for pair in zip(expected, outputs, strict=True))


def float_ops(model):
    """The ops that compute in float. Conversions do not count."""
    nodes = [node for graph in model.module.graphs() for node in graph.schedule()]
    computing = [node for node in nodes if node.op.name not in ("QUANTIZE", "DEQUANTIZE", "SHAPE")]
    return [node.op.name for node in computing if any(x.dtype == FLOAT32 and x.size != 0 for x in node.outputs)]
