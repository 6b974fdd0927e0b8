"""A converted model, as users hold it."""

import gc
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tflkit.files import PathLike, replacing, user_path
from tflkit.flatbuffer.versions import runtime_needed
from tflkit.flatbuffer.writer import write_module
from tflkit.ir import Module, Type
from tflkit.ir.paging import map_file
from tflkit.ir.printer import module_text
from tflkit.progress import Progress, silently

if TYPE_CHECKING:
    from tflkit.quantize.report import QuantizationReport
    from tflkit.targets.placement import Placement


class Interface(NamedTuple):
    """The inputs and outputs of one signature, in order."""

    inputs: Mapping[str, Type]
    outputs: Mapping[str, Type]


class Model:
    """A TFLite model. Large weights stay in the source's files until it is saved."""

    def __init__(self, module: Module, *, strip: bool = False, progress: Progress = silently) -> None:
        self.module = module
        self.quantization: QuantizationReport | None = None  # what `convert` did, if it quantized
        self.placement: Placement | None = None  # where its ops run, if `convert` was given a target
        self._strip = strip
        self._progress = progress

    def save(self, path: PathLike) -> None:
        """Write the file. If that fails, whatever was at `path` is left as it was."""
        with replacing(path) as file:
            write_module(self.module, file, strip=self._strip, progress=self._progress)
            if self._maps(user_path(path)):
                self._let_go_of_source(file)

    def _maps(self, path: Path) -> bool:
        with suppress(OSError):
            return bool(self.module.stored and self.module.stored.path and path.samefile(self.module.stored.path))
        return False

    def _let_go_of_source(self, written: BinaryIO) -> None:
        """Go on from a nameless copy of the result, since Windows cannot replace a file that is mapped."""
        from shutil import copyfileobj
        from tempfile import TemporaryFile

        from tflkit.flatbuffer.parser import parse
        from tflkit.flatbuffer.reader import read_module

        notes = self.notes
        with TemporaryFile(dir=Path(written.name).parent) as file:
            written.seek(0)
            copyfileobj(written, file)
            file.flush()
            self.module = read_module(parse(map_file(file.fileno()), self.module.stored.name))
        self.module.roots[0].notes = notes
        gc.collect()  # the old graphs hold views of the file, and refer to themselves

    def __bytes__(self) -> bytes:
        file = io.BytesIO()
        write_module(self.module, file, strip=self._strip)
        return file.getvalue()

    def __str__(self) -> str:
        """The graphs as text."""
        return module_text(self.module)

    @property
    def signatures(self) -> dict[str, Interface]:
        return {
            key: Interface(
                {name: graph.inputs[at].type for name, at in inputs.items()},
                {name: graph.outputs[at].type for name, at in outputs.items()},
            )
            for key, graph, inputs, outputs in self.module.signatures
        }

    @property
    def runtime(self) -> str:
        """The oldest release of TensorFlow Lite that has all of the model's ops."""
        return runtime_needed(self.module)

    @property
    def notes(self) -> list[str]:
        """Choices that were made on the user's behalf."""
        return list(dict.fromkeys(note for graph in self.module.graphs() for note in graph.notes))
