"""Run as a script, this calls models on TFLite Micro, which lives in an environment of its own."""

import os
import sys
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime


def call(folder):
    content = (folder / "model.tflite").read_bytes()
    arena = int((folder / "arena").read_text())
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)
    for index, array in enumerate(np.load(folder / "inputs.npz").values()):
        interpreter.set_input(array, index)
    interpreter.invoke()
    interpreter.print_allocations()
    count = len(runtime.convert_bytearray_to_object(content).subgraphs[0].outputs)
    np.savez(folder / "outputs.npz", *map(interpreter.get_output, range(count)))


for folder in map(Path, sys.argv[1:]):
    if os.fork() == 0:  # a kernel may abort the process
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT), 2)
        call(folder)
        os._exit(0)
    os.wait()
