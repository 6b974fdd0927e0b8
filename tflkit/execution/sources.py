"""Running a source model in TensorFlow itself, which is an optional dependency."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tflkit.errors import RunError, TflkitError, UsageError
from tflkit.execution.feeds import paired
from tflkit.ir import Array
from tflkit.readers.files import read_file
from tflkit.readers.formats import as_text, graph_file
from tflkit.runtime import DEFAULT_SIGNATURE, Runner, quiet

type Function = Callable[[Mapping[str, Any]], Mapping[str, Any]]

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


def source_function(
    path: Path, runner: Runner, constants: Mapping[str, Any]
) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """The part of the source model that `runner` stands for, with the same names."""
    is_keras = path.suffix.lower() in _KERAS_SUFFIXES or (path / "model.weights.h5").is_file()
    file = path if is_keras else graph_file(path)
    with _attempt(path):
        if is_keras:
            function = _keras_function(path, runner)
        elif file.stem.lower() == "saved_model":
            function = _saved_function(file.parent, runner, [*runner.inputs, *constants])
        else:
            function = _graph_function(file, runner, [*runner.inputs, *constants])

    def call(inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _attempt(path):
            return {name: np.asarray(result) for name, result in function({**inputs, **constants}).items()}

    return call


def _tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        return import_module("tensorflow")
    except Exception as error:  # beside too new a NumPy, it is there but fails in any way
        raise UsageError(
            f"Running the source model needs TensorFlow ({error}). Get it with: pip install 'tflkit[tensorflow]'"
        ) from error


@contextmanager
def _attempt(path: Path) -> Iterator[None]:
    try:
        with quiet():
            yield
    except TflkitError:
        raise
    except Exception as error:  # TensorFlow and Keras raise nearly every kind
        raise RunError(f"TensorFlow cannot run {str(path)!r}: {' '.join(str(error).split())[:500]}") from error


def _tensor(value: Any, spec: Any) -> Any:
    array = np.asarray(value)
    if spec.shape.is_fully_defined() and array.ndim == 0:
        array = np.broadcast_to(array, spec.shape)
    tf = _tensorflow()
    return tf.constant(array) if spec.dtype == tf.string else tf.cast(array, spec.dtype)


def _saved_function(folder: Path, runner: Runner, names: list[str]) -> Function:
    tf = _tensorflow()
    loaded = tf.saved_model.load(str(folder))
    signature = loaded.signatures.get(runner.signature or DEFAULT_SIGNATURE)
    specs = signature.structured_input_signature[1] if signature else {}
    inputs = paired(specs, names)
    outputs = paired(runner.outputs, signature.structured_outputs if signature else ())
    cut = len(inputs) < len(names) or len(outputs) < len(runner.outputs)
    if hasattr(loaded, "prune") and (cut or any(name.endswith(":0") for name in set(names) - set(specs))):
        return _pruned(loaded, runner, names)
    if cut:
        raise UsageError(f"The model's inputs and outputs are not those of a signature of {str(folder)!r}.")

    def call(values: Mapping[str, Any]) -> Mapping[str, Any]:
        # An input that the converted part does not read may have any value.
        unread = {
            key: tf.zeros([size or 1 for size in spec.shape], spec.dtype)
            for key, spec in specs.items()
            if key not in inputs
        }
        given = {key: _tensor(values[name], specs[key]) for key, name in inputs.items()}
        results = loaded.signatures[runner.signature or DEFAULT_SIGNATURE](**given, **unread)
        return {name: results[key] for name, key in outputs.items()}

    return call


def _graph_function(file: Path, runner: Runner, names: list[str]) -> Function:
    from google.protobuf import text_format

    tf = _tensorflow()
    graph, content = tf.compat.v1.GraphDef(), read_file(file)
    if (text := as_text(content)) is None:
        graph.ParseFromString(content)
    else:
        text_format.Parse(text, graph)
    return _pruned(tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), []), runner, names)


def _pruned(whole: Any, runner: Runner, names: list[str]) -> Function:
    def tensor_names(names: list[str]) -> list[str]:
        return [name if ":" in name else f"{name}:0" for name in names]

    function = whole.prune(tensor_names(names), tensor_names(list(runner.outputs)))

    def call(values: Mapping[str, Any]) -> Mapping[str, Any]:
        results = function(*(_tensor(values[name], spec) for name, spec in zip(names, function.inputs, strict=False)))
        return dict(zip(runner.outputs, results, strict=True))

    return call


def _keras_function(path: Path, runner: Runner) -> Function:
    tf = _tensorflow()
    network = _load_keras(path)
    own_names = [tensor.name for tensor in network.inputs]
    order = own_names if set(own_names) == set(runner.inputs) else list(runner.inputs)

    def call(values: Mapping[str, Any]) -> Mapping[str, Any]:
        tensors = [tf.constant(values[name]) for name in order]
        results = network(
            tensors[0] if len(tensors) == 1 else tf.nest.pack_sequence_as(network.input, tensors), training=False
        )
        if isinstance(results, Mapping) and set(results) >= set(runner.outputs):
            return {name: results[name] for name in runner.outputs}
        flat = tf.nest.flatten(results)
        named = dict(zip(getattr(network, "output_names", None) or (), flat, strict=False))
        if set(named) >= set(runner.outputs):
            return {name: named[name] for name in runner.outputs}
        return dict(zip(runner.outputs, flat, strict=True))

    return call


def _load_keras(path: Path) -> Any:
    """Keras 3 reads only some files of Keras 2. Neither may run the code that a Lambda layer stores."""
    if path.suffix.lower() == ".keras" or path.is_dir():
        return import_module("keras").models.load_model(path, compile=False, safe_mode=True)
    with import_module("h5py").File(path, "r") as file:
        config, version = (_text(file.attrs.get(name, "")) for name in ("model_config", "keras_version"))
    if _stores_code(config):
        raise UsageError(f"{str(path)!r} has a Lambda layer, whose code tflkit never runs. Record an .npz instead.")
    return import_module("keras" if version.startswith("3") else "tf_keras").models.load_model(path, compile=False)


def _stores_code(config: str) -> bool:
    plain = json.dumps(json.loads(config))  # which undoes any escapes
    return any(f'"{word}"' in plain or f'>{word}"' in plain for word in ("Lambda", "__lambda__", "lambda"))


def _text(attribute: str | bytes) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute
