"""The one door to LiteRT, which is an optional dependency."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tflkit.errors import RunError, SourceError, UsageError, listing, unknown_name
from tflkit.files import PathLike, user_path
from tflkit.ir import Array, Quantization, Type, dims
from tflkit.ir.dtypes import STRING
from tflkit.readers.files import opened

DEFAULT_SIGNATURE = "serving_default"
_DELEGATE = "DELEGATE"
_STDERR = 2


class Delegation(NamedTuple):
    """How XNNPACK really divided the main graph. Ops go by their positions in the file."""

    partitions: list[list[int]]
    fallbacks: dict[int, str]  # the ops left to the builtin kernels, with their names


class _Node(NamedTuple):
    name: str
    inputs: list[int]
    outputs: list[int]


class Runner:
    """One signature of a model, loaded into LiteRT. Call it with named arrays; state lasts between calls.

    signature: the default is "serving_default", or else the main graph.
    delegate: whether XNNPACK runs the ops that it can.
    keep_tensors: whether every inner tensor can be read with `tensor` after a call.
    """

    def __init__(
        self,
        model: PathLike | bytes,
        signature: str | None = None,
        *,
        threads: int = 1,
        delegate: bool = True,
        keep_tensors: bool = False,
    ) -> None:
        litert = _litert()
        self._label = "the model" if isinstance(model, bytes) else repr(str(model))
        kernels = litert.OpResolverType.AUTO if delegate else litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with self._attempt("load"):
            self._interpreter = litert.Interpreter(
                **_source(model),
                num_threads=threads,
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=keep_tensors,
            )
            # Only the wrapper underneath can run a signature in separate steps, and name a node.
            self._native = self._interpreter._interpreter
            self.signatures: list[str] = list(self._native.GetSignatureDefs())
            self.signature = self._choose(signature)
            self.subgraph, self._inputs, self._outputs = self._endpoints()
            self._tensor_count: int = self._native.NumTensors(self.subgraph)  # before kernels add their own
            self.inputs = {name: self._type(index) for name, index in self._inputs.items()}
            self.outputs = {name: self._type(index) for name, index in self._outputs.items()}
            self.aliases = {self._native.TensorName(at, self.subgraph): name for name, at in self._inputs.items()}
        self._allocated = False

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.feed(inputs)
        self.invoke()
        return {name: self.tensor(index) for name, index in self._outputs.items()}

    def feed(self, inputs: Mapping[str, Array]) -> None:
        """Resize the inputs if need be, and fill them. A run may overwrite them, so each needs its own feed."""
        if inputs.keys() != self._inputs.keys():
            raise UsageError(f"The inputs of {self._label} are {listing(self._inputs)}, not {listing(inputs)}.")
        arrays = {index: np.asarray(inputs[name], order="C") for name, index in self._inputs.items()}
        with self._attempt("run"):
            for index, array in arrays.items():
                if self._shape(index) != array.shape:
                    self._native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, self.subgraph)
                    self._allocated = False
            self._allocate()
            for index, array in arrays.items():
                if array.size:
                    self._native.SetTensor(index, array, self.subgraph)

    def invoke(self) -> float:
        """Run on what was fed. Returns the seconds that LiteRT took."""
        with self._attempt("run"):
            start = perf_counter()
            self._native.Invoke(self.subgraph)
            return perf_counter() - start

    def tensor(self, index: int, subgraph: int | None = None) -> Array:
        """A copy of a tensor, by its position in the file. The default subgraph is the signature's."""
        subgraph = self.subgraph if subgraph is None else subgraph
        shape = tuple(self._native.TensorSize(index, subgraph))
        if 0 in shape:  # LiteRT gives such a tensor no memory, and refuses to read it
            return np.empty(shape, self._native.TensorType(index, subgraph))
        try:
            return np.asarray(self._native.GetTensor(index, subgraph))
        except ValueError as error:
            raise RunError(f"LiteRT cannot read a tensor of {self._label}: {error}") from error

    @property
    def is_quantized(self) -> bool:
        """Whether any tensor of the signature's graph holds its values at less than full precision."""
        native, graph = self._native, self.subgraph
        return any(
            native.TensorType(index, graph) == np.float16 or len(native.TensorQuantizationParameters(index, graph)[0])
            for index in range(self._tensor_count)
        )

    def delegation(self) -> Delegation:
        with self._attempt("load"):
            self._allocate()
        native = self._native
        nodes = [
            _Node(native.NodeName(at), native.NodeInputs(at).tolist(), native.NodeOutputs(at).tolist())
            for at in range(native.NumNodes())
        ]
        ops = {at: node for at, node in enumerate(nodes) if node.name != _DELEGATE}
        partitions = _members([node for node in nodes if node.name == _DELEGATE], ops)
        delegated = {at for members in partitions for at in members}
        return Delegation(partitions, {at: node.name for at, node in ops.items() if at not in delegated})

    def _choose(self, signature: str | None) -> str | None:
        if signature is not None and signature not in self.signatures:
            raise unknown_name("signature", signature, self.signatures)
        if signature is not None or DEFAULT_SIGNATURE in self.signatures:
            return signature or DEFAULT_SIGNATURE
        return next((key for key in self.signatures if self._native.GetSubgraphIndexFromSignature(key) == 0), None)

    def _endpoints(self) -> tuple[int, dict[str, int], dict[str, int]]:
        native = self._native
        if self.signature is None:
            return 0, self._named(native.InputIndices()), self._named(native.OutputIndices())
        names = native.GetSignatureDefs()[self.signature]
        subgraph = native.GetSubgraphIndexFromSignature(self.signature)
        if subgraph:
            return subgraph, names["inputs"], names["outputs"]
        return 0, _in_order(names["inputs"], native.InputIndices()), _in_order(names["outputs"], native.OutputIndices())

    def _named(self, indices: Array) -> dict[str, int]:
        """Tensor names may be missing or repeated; positions tell those apart."""
        names = [self._native.TensorName(index, 0) for index in indices.tolist()]
        unique = [name if name and names.count(name) == 1 else f"{name}#{at}" for at, name in enumerate(names)]
        return dict(zip(unique, indices.tolist(), strict=True))

    def _shape(self, index: int) -> tuple[int, ...]:
        return tuple(self._native.TensorSize(index, self.subgraph).tolist())

    def _type(self, index: int) -> Type:
        dtype = np.dtype(self._native.TensorType(index, self.subgraph))
        sizes = self._native.TensorSizeSignature(index, self.subgraph).tolist()
        scales, zero_points, axis, *_ = self._native.TensorQuantizationParameters(index, self.subgraph)
        quantized = len(scales) and dtype.kind in "iu"
        return Type(
            STRING if dtype.kind == "S" else dtype,
            tuple(dims.unknown() if size < 0 else size for size in sizes),
            Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis) if quantized else None,
        )

    def _allocate(self) -> None:
        if not self._allocated:
            self._native.AllocateTensors(self.subgraph)
            self._allocated = True

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        try:
            with quiet():
                yield
        except (RuntimeError, ValueError, MemoryError) as error:
            raise RunError(f"LiteRT cannot {action} {self._label}: {' '.join(str(error).split())}") from error


def _members(delegates: Sequence[_Node], ops: Mapping[int, _Node]) -> list[list[int]]:
    """LiteRT lists the replaced ops along with the delegates, and tells only each delegate's inputs and outputs."""
    makers = {tensor: at for at, op in ops.items() for tensor in op.outputs}
    touching = defaultdict(list)
    for at, op in ops.items():
        for tensor in makers.keys() & {*op.inputs, *op.outputs}:
            touching[tensor].append(at)
    writes = {op.inputs[0]: at for at, op in ops.items() if op.name == "ASSIGN_VARIABLE"}
    owners: dict[int, int] = {}
    for index, delegate in reversed(list(enumerate(delegates))):
        edge = {*delegate.inputs, *delegate.outputs}
        pending = [makers[tensor] for tensor in delegate.outputs if tensor in makers]
        pending += [writes[tensor] for tensor in delegate.inputs if tensor in writes]  # it takes all of a variable
        while pending:
            if (at := pending.pop()) not in owners:
                owners[at] = index
                inner = {*ops[at].inputs, *ops[at].outputs} - edge
                pending.extend(other for tensor in inner for other in touching[tensor])
    partitions: list[list[int]] = [[] for _ in delegates]
    for at in sorted(owners):
        partitions[owners[at]].append(at)
    return partitions


def _in_order(tensors: Mapping[str, int], indices: Array) -> dict[str, int]:
    """LiteRT sorts a signature by name, but the graph's own order means more."""
    positions = {index: position for position, index in enumerate(indices.tolist())}
    return dict(sorted(tensors.items(), key=lambda item: positions.get(item[1], len(positions))))


def _litert() -> ModuleType:
    try:
        from ai_edge_litert import interpreter
    except ImportError as error:
        raise UsageError("Running a model needs LiteRT. Get it with: pip install 'tflkit[runtime]'") from error
    module: ModuleType = interpreter
    return module


def _source(model: PathLike | bytes) -> dict[str, Any]:
    if isinstance(model, bytes):
        return {"model_content": model}
    path = user_path(model)
    with opened(path) as file:
        if file.read(8)[4:] != b"TFL3":
            raise SourceError(f"{str(model)!r} is not a .tflite file. Make one with `tflkit convert`.")
        if not _litert_can_open(str(path)):
            file.seek(0)
            return {"model_content": file.read()}
    return {"model_path": str(path)}


def _litert_can_open(path: str) -> bool:
    """It passes the name on as UTF-8, which Windows reads in another code page."""
    return path.isascii() or (os.name != "nt" and path.encode(errors="replace") == os.fsencode(path))


@contextmanager
def quiet() -> Iterator[None]:
    """LiteRT logs from C++ straight to the standard error stream, and has no switch for that."""
    if sys.stderr is None:  # as in a program without a console
        yield
        return
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    with Path(os.devnull).open("wb") as sink:
        os.dup2(sink.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
