"""Runs models for another process, so that a crash or a hang of the runtime costs one graph. Argument: its package."""

import faulthandler
import importlib
import os
import pickle
import sys

import numpy as np

LONGEST_RUN_SECONDS = 20


def pack(array):
    """The two runtimes have NumPys that cannot read each other's pickles."""
    return array.dtype.str, array.shape, array.tobytes()


def unpack(packed):
    dtype, shape, content = packed
    return np.frombuffer(content, dtype).reshape(shape)


def run(runtime, content, feeds, delegate, reload):
    """One interpreter takes each set of inputs in turn, unless it has to `reload`, as old delegates do to resize."""
    kernels = runtime.OpResolverType.AUTO if delegate else runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = None
    for feed in feeds:
        if reload or not interpreter:
            interpreter = runtime.Interpreter(
                model_content=content, num_threads=1, experimental_op_resolver_type=kernels
            )
        inputs = list(zip(interpreter.get_input_details(), map(unpack, feed), strict=True))
        for detail, array in inputs:
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
        interpreter.allocate_tensors()
        for detail, array in inputs:
            if array.size:
                interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        yield [pack(read(interpreter, detail)) for detail in interpreter.get_output_details()]


def read(interpreter, detail):
    if 0 in detail["shape"]:
        return np.empty(detail["shape"], detail["dtype"])
    return np.asarray(interpreter.get_tensor(detail["index"]))


def serve(package):
    runtime = importlib.import_module(f"{package}.interpreter")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a kernel prints stays out of the replies
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(LONGEST_RUN_SECONDS, exit=True)
        try:
            reply = list(run(runtime, *request))
        except (RuntimeError, ValueError) as error:
            reply = str(error)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
