"""One call of a model. Run as a script, it serves calls on `tflite-runtime`, which needs an environment of its own."""

import pickle
import sys

import numpy as np


def run(runtime, content, inputs, delegate):
    kernels = runtime.OpResolverType.AUTO if delegate else runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = runtime.Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=kernels)
    feeds = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
    for detail, array in feeds:
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
    interpreter.allocate_tensors()
    for detail, array in feeds:
        if array.size:
            interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [
        np.empty(out["shape"], out["dtype"]) if 0 in out["shape"] else np.asarray(interpreter.get_tensor(out["index"]))
        for out in interpreter.get_output_details()
    ]


def pack(array):
    """The two environments have NumPys that cannot read each other's pickles."""
    array = np.asarray(array)
    return array.dtype.str, array.shape, array.ravel().tolist()


def unpack(packed):
    dtype, shape, elements = packed
    return np.array(elements, dtype).reshape(shape)


def serve():
    from tflite_runtime import interpreter

    while sys.stdin.buffer.peek(1):
        content, inputs = pickle.load(sys.stdin.buffer)
        try:
            reply = [pack(output) for output in run(interpreter, content, map(unpack, inputs), delegate=True)]
        except (RuntimeError, ValueError) as error:
            reply = str(error)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
