"""Run as a script, this compiles models for LiteRT's GPU accelerator, and calls those that have inputs.

It is a process of its own because Vulkan is found through the environment, and the verdicts go to the log.
"""

import os
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter


def call(folder):
    path, inputs_path = str(folder / "model.tflite"), folder / "inputs.npz"
    model = CompiledModel.from_file(path, hardware_accel=HardwareAccelerator.GPU)
    if not np.load(inputs_path):
        return
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    interpreter = Interpreter(path)
    arrays = dict(
        zip((detail["index"] for detail in interpreter.get_input_details()), np.load(inputs_path).values(), strict=True)
    )
    details = {detail["index"]: detail for detail in interpreter.get_output_details()}
    input_order, output_order = list(arrays), list(details)
    if tensors := next(iter(interpreter._get_full_signature_list().values()), None):
        names = model.get_signature_by_index(0)
        input_order, output_order = ([tensors[side][name] for name in names[side]] for side in ("inputs", "outputs"))
    for buffer, index in zip(inputs, input_order, strict=True):
        buffer.write(arrays[index])
    model.run_by_index(0, inputs, outputs)
    buffers = dict(zip(output_order, outputs, strict=True))
    results = [
        buffers[at].read(int(np.prod(out["shape"])), out["dtype"]).reshape(out["shape"]) for at, out in details.items()
    ]
    np.savez(folder / "outputs.npz", *results)


for folder in map(Path, sys.argv[1:]):
    if os.fork() == 0:  # the driver may abort the process
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT), 2)
        call(folder)
        os._exit(0)
    os.wait()
