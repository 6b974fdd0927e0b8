"""Convert TensorFlow models to `.tflite` files, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tflkit.errors import ConversionError as ConversionError
from tflkit.errors import OutputError as OutputError
from tflkit.errors import RunError as RunError
from tflkit.errors import SourceError as SourceError
from tflkit.errors import TflkitError as TflkitError
from tflkit.errors import UsageError as UsageError

if TYPE_CHECKING:
    from tflkit.conversion import convert as convert
    from tflkit.execution.bench import Benchmark as Benchmark
    from tflkit.execution.bench import Timing as Timing
    from tflkit.execution.bench import bench as bench
    from tflkit.execution.feeds import save_arrays as save_arrays
    from tflkit.execution.run import run as run
    from tflkit.execution.verify import Deviation as Deviation
    from tflkit.execution.verify import Verification as Verification
    from tflkit.execution.verify import verify as verify
    from tflkit.loading import load as load
    from tflkit.model import Model as Model

# Each name is imported when it is first used, so that a command loads only what it needs.
_HOMES = {
    "Model": "model",
    "convert": "conversion",
    "load": "loading",
    "run": "execution.run",
    "save_arrays": "execution.feeds",
    "verify": "execution.verify",
    "Verification": "execution.verify",
    "Deviation": "execution.verify",
    "bench": "execution.bench",
    "Benchmark": "execution.bench",
    "Timing": "execution.bench",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tflkit' has no attribute {name!r}")
    return getattr(import_module(f"tflkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
