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
    from tflkit.analysis.difference import Difference as Difference
    from tflkit.analysis.difference import diff as diff
    from tflkit.analysis.inspection import Inspection as Inspection
    from tflkit.analysis.reports.checks import CheckReport as CheckReport
    from tflkit.analysis.sources import SourceInspection as SourceInspection
    from tflkit.catalog import supported_ops as supported_ops
    from tflkit.conversion import convert as convert
    from tflkit.deploying import assess as assess
    from tflkit.deploying import export_c as export_c
    from tflkit.execution.bench import Benchmark as Benchmark
    from tflkit.execution.bench import Timing as Timing
    from tflkit.execution.bench import bench as bench
    from tflkit.execution.feeds import save_arrays as save_arrays
    from tflkit.execution.run import run as run
    from tflkit.execution.verify import Deviation as Deviation
    from tflkit.execution.verify import Verification as Verification
    from tflkit.execution.verify import verify as verify
    from tflkit.files import save_text as save_text
    from tflkit.inspecting import inspect as inspect
    from tflkit.loading import load as load
    from tflkit.metadata.editing import read_metadata as read_metadata
    from tflkit.metadata.editing import with_metadata as with_metadata
    from tflkit.metadata.storage import Metadata as Metadata
    from tflkit.model import Model as Model
    from tflkit.project import Built as Built
    from tflkit.project import build as build
    from tflkit.project import check as check
    from tflkit.quantize.report import QuantizationReport as QuantizationReport
    from tflkit.targets.placement import Placement as Placement

# Each name is imported when it is first used, so that a command loads only what it needs.
_HOMES = {
    "Model": "model",
    "convert": "conversion",
    "supported_ops": "catalog",
    "load": "loading",
    "QuantizationReport": "quantize.report",
    "inspect": "inspecting",
    "Inspection": "analysis.inspection",
    "SourceInspection": "analysis.sources",
    "diff": "analysis.difference",
    "Difference": "analysis.difference",
    "check": "project",
    "CheckReport": "analysis.reports.checks",
    "build": "project",
    "Built": "project",
    "save_text": "files",
    "run": "execution.run",
    "save_arrays": "execution.feeds",
    "verify": "execution.verify",
    "Verification": "execution.verify",
    "Deviation": "execution.verify",
    "bench": "execution.bench",
    "Benchmark": "execution.bench",
    "Timing": "execution.bench",
    "assess": "deploying",
    "export_c": "deploying",
    "Placement": "targets.placement",
    "Metadata": "metadata.storage",
    "read_metadata": "metadata.editing",
    "with_metadata": "metadata.editing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tflkit' has no attribute {name!r}")
    return getattr(import_module(f"tflkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
