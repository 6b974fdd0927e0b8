"""Converting objects of a running program: a Keras model, a `tf.Module`, or a function that TensorFlow has traced.

The object saves itself to a temporary folder, which is read like any other. All weights are copied out of it.
"""

import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tflkit.errors import SourceError, TflkitError, UsageError
from tflkit.ir import Module
from tflkit.ir.data import Data, load
from tflkit.legalize.endpoints import DEFAULT_KEY
from tflkit.legalize.program import legalize_program
from tflkit.legalize.request import Request
from tflkit.readers import read_program
from tflkit.readers.lazy import LazyMapping
from tflkit.readers.records import Program, Signature

_KERAS_PACKAGES = ("keras", "tf_keras")


def read_live(source: Any, request: Request) -> Module:
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(source).__mro__}
    is_keras = any((package, "Model") in classes for package in _KERAS_PACKAGES)
    is_tensorflow = any(package == "tensorflow" for package, _ in classes)
    if not is_keras and not is_tensorflow:
        raise UsageError(
            f"A {type(source).__name__} is no model. Give a path, a Keras model, a tf.Module or a concrete function."
        )
    if not is_keras:
        return _from_tensorflow(source, request)
    try:
        return _from_layers(source, request)
    except TflkitError as error:
        if isinstance(error, UsageError) or not is_tensorflow:
            raise
    # Unlike that of a file, the code of a live model is the caller's own, so TensorFlow may trace it.
    return _from_tensorflow(_traced_keras(source, request), request)


def _from_layers(model: Any, request: Request) -> Module:
    from tflkit.legalize.keras.model import legalize_keras
    from tflkit.readers.keras import read_keras

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about loading the file, which Keras never does
        path = Path(folder, "model.keras")
        try:
            model.save(str(path))
        except Exception as error:
            raise SourceError(f"Keras cannot save the model: {error}") from error
        saved = read_keras(path)
        for layer in saved.root.walk():
            layer.weights = _copied(layer.weights)
    return legalize_keras(saved, request)


def _traced_keras(model: Any, request: Request) -> Any:
    """A function of the model's inputs. Those of a subclassed model are the ones that the caller lists."""
    tf = import_module("tensorflow")
    declared = getattr(model, "inputs", None)
    if declared:
        structure = model.input
        names = [getattr(x, "_keras_history")[0].name for x in tf.nest.flatten(structure)]  # noqa: B009
        names = sorted(structure) if isinstance(structure, dict) and len(structure) == len(names) else names
        pairs = zip(tf.nest.flatten(structure), names, strict=True)
        specs = tf.nest.pack_sequence_as(structure, [tf.TensorSpec(x.shape, x.dtype, name) for x, name in pairs])
    elif request.inputs:
        specs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in request.inputs.items()]
        specs = specs[0] if len(specs) == 1 else specs
    else:
        raise UsageError("The model declares no inputs. Give them, as in inputs={'x': [1, 8]}, or trace a function.")

    def call(inputs: Any) -> Any:
        results = model(inputs, training=False)
        names = list(getattr(model, "output_names", None) or ())
        flat = tf.nest.flatten(results)
        return (
            results
            if isinstance(results, dict) or len(set(names)) != len(flat)
            else dict(zip(names, flat, strict=True))
        )

    return tf.function(call, input_signature=[specs])


def _from_tensorflow(source: Any, request: Request) -> Module:
    tf = import_module("tensorflow")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            root, functions = _exportable(tf, source)
            tf.saved_model.save(root, folder, signatures=functions or None)
        except TflkitError:
            raise
        except Exception as error:
            raise SourceError(f"TensorFlow cannot export the model: {error}") from error
        program = read_program(Path(folder))
        signatures = {key: _in_order(signature, functions.get(key)) for key, signature in program.signatures.items()}
        if not signatures:
            raise UsageError("The module has no traced function. Give `function.get_concrete_function(...)` instead.")
        return legalize_program(replace(program, signatures=signatures, variables=_copied_variables(program)), request)


def _exportable(tf: Any, source: Any) -> tuple[Any, dict[str, Any]]:
    """An object that owns all that the functions use, and the functions by signature key."""
    function_types = (tf.types.experimental.ConcreteFunction, tf.types.experimental.GenericFunction)
    if isinstance(source, function_types):
        function = _concrete(source)
        root = tf.Module()
        root.used = list(function.variables)
        return root, {DEFAULT_KEY: function}
    if getattr(source, "signatures", None):
        return source, dict(source.signatures)
    names = [name for name in dir(source) if name == "__call__" or not name.startswith("_")]
    members = {name: getattr(source, name, None) for name in names}
    typed = {
        name: member
        for name, member in members.items()
        if isinstance(member, function_types) and getattr(member, "input_signature", True) is not None
    }
    return source, {
        DEFAULT_KEY if len(typed) == 1 or name == "__call__" else name: _concrete(member)
        for name, member in typed.items()
    }


def _concrete(function: Any) -> Any:
    if not hasattr(function, "get_concrete_function"):
        return function
    if function.input_signature is None:
        raise UsageError("The function has no `input_signature`. Give `function.get_concrete_function(...)` instead.")
    return function.get_concrete_function()


def _in_order(signature: Signature, function: Any) -> Signature:
    """A SavedModel forgets the order of a function's parameters and of the keys of its result."""
    if function is None:
        return signature
    placeholders = [tensor.op.name for tensor in function.inputs]
    inputs = sorted(signature.inputs, key=lambda name: placeholders.index(name) if name in placeholders else 0)
    results = function.structured_outputs
    keys = list(results) if isinstance(results, Mapping) else [f"output_{n}" for n in range(len(signature.outputs))]
    outputs = keys if set(keys) == set(signature.outputs) else list(signature.outputs)
    return Signature(
        {name: signature.inputs[name] for name in inputs}, {name: signature.outputs[name] for name in outputs}
    )


def _copied_variables(program: Program) -> Mapping[str, Data]:
    return LazyMapping({name: name for name in program.variables}, lambda name: np.array(load(program.variables[name])))


def _copied(weights: Mapping[str, Data]) -> dict[str, Data]:
    return {name: np.array(load(data)) for name, data in weights.items()}
