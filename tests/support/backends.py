"""Running a `.tflite` model on the real GPU accelerator, TFLite Micro and Vela. Each needs setting up; see .ci/run."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.runtimes import op_names

HERE = Path(__file__).parent
VULKAN = os.environ.get("TFLKIT_VULKAN_PREFIX")  # holds Mesa's lavapipe and the Vulkan loader
DEVICE_TOOLS = os.environ.get("TFLKIT_DEVICE_TOOLS_PYTHON")  # has tflite-micro and ethos-u-vela
MEDIAPIPE = os.environ.get("TFLKIT_MEDIAPIPE_PYTHON")

needs_gpu = pytest.mark.skipif(not VULKAN, reason="TFLKIT_VULKAN_PREFIX is not set")
needs_device_tools = pytest.mark.skipif(not DEVICE_TOOLS, reason="TFLKIT_DEVICE_TOOLS_PYTHON is not set")
needs_mediapipe = pytest.mark.skipif(not MEDIAPIPE, reason="TFLKIT_MEDIAPIPE_PYTHON is not set")


class Outcome(NamedTuple):
    outputs: list | None  # None if the model did not run
    log: str

    def figure(self, label):
        return int(re.search(rf"{label} (\d+) bytes", self.log)[1])

    @property
    def refused(self):
        """The kinds of op that the GPU accelerator names as refused."""
        assert "Selected adapter" in self.log, self.log
        return set(re.findall(r"^([A-Z][A-Z_0-9]+): ", self.log, re.M)) - {"INFO", "ERROR", "WARNING", "VERBOSE"}


class Call(NamedTuple):
    model: object
    inputs: tuple = ()
    arena: int = 64 << 20


def _outcomes(command, calls, environment=None):
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(len(calls))]
        for folder, call in zip(folders, calls, strict=True):
            folder.mkdir()
            (folder / "model.tflite").write_bytes(bytes(call.model))
            (folder / "arena").write_text(str(call.arena))
            np.savez(folder / "inputs.npz", *call.inputs)
        subprocess.run([*command, *folders], env=environment, check=True)
        return list(map(_outcome, folders))


def _outcome(folder):
    outputs = list(dict(np.load(folder / "outputs.npz")).values()) if (folder / "outputs.npz").exists() else None
    return Outcome(outputs, (folder / "log").read_text(errors="replace"))


def on_gpu(*calls):
    """It runs only a model that the accelerator takes whole. One without inputs is only compiled."""
    [driver] = Path(VULKAN, "share/vulkan/icd.d").glob("lvp_icd*.json")
    environment = {**os.environ, "VK_ICD_FILENAMES": str(driver), "LD_LIBRARY_PATH": str(Path(VULKAN, "lib"))}
    return _outcomes([sys.executable, "-I", HERE / "gpu.py"], calls, environment)


def on_micro(*calls):
    return _outcomes([DEVICE_TOOLS, "-I", HERE / "micro.py"], calls)


def left_by_vela(model):
    """How many ops of each kind Vela leaves on the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(bytes(model))
        command = [Path(DEVICE_TOOLS).with_name("vela"), "--output-dir", folder, Path(folder, "model.tflite")]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return Counter(name for name in op_names(Path(folder, "model_vela.tflite").read_bytes()) if name != "CUSTOM")
