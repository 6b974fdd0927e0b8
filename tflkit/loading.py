"""A `.tflite` file as a source: all of it, or the part that the user asks for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tflkit.errors import UsageError, listing, unknown_name
from tflkit.files import PathLike, user_path
from tflkit.flatbuffer.decoding import Span
from tflkit.flatbuffer.parser import parse_file
from tflkit.flatbuffer.reader import read_module, refers_by_number
from tflkit.flatbuffer.records import ModelRecord, OperatorRecord, SignatureRecord, SubgraphRecord, TensorRecord
from tflkit.flatbuffer.tensors import declared_type
from tflkit.ir import Const, Module
from tflkit.legalize.endpoints import refined_shape
from tflkit.legalize.request import Request
from tflkit.model import Model
from tflkit.readers.records import DeclaredShape


def load(path: PathLike) -> Model:
    """Read a `.tflite` file, and change nothing that it computes. Its weights stay in the file until they are used."""
    return Model(read_module(parse_file(user_path(path))))


def read_tflite(path: Path, request: Request) -> Module:
    model = parse_file(path)
    if request.plugins or request.custom_ops:
        raise UsageError("--plugin and --custom-op are for TensorFlow ops. A .tflite file keeps its own custom ops.")
    if not (request.signatures or request.inputs or request.outputs or request.constants):
        return read_module(model)
    signatures = _chosen_signatures(model, request.signatures)
    entries = list(dict.fromkeys(each.subgraph for each in signatures)) if request.signatures else []
    entries = entries or sorted(model.entries)
    editors = {index: _Editor(model, index, signatures) for index in entries}
    for kind, names in (("input", [*request.inputs, *request.constants]), ("output", request.outputs)):
        for name in names:
            if all(editor.find(name, kind) is None for editor in editors.values()):
                raise unknown_name(kind, name, {known for editor in editors.values() for known in editor.names(kind)})
    for editor in editors.values():
        editor.apply(request)
    edited = replace(
        model,
        subgraphs=[editors[at].subgraph if at in editors else each for at, each in enumerate(model.subgraphs)],
        signatures=[editors[each.subgraph].signature(each) for each in signatures],
    )
    module = read_module(edited, {index: editor.pinned for index, editor in editors.items()})
    if len(signatures) < len(model.signatures):
        _keep_only_signatures(edited, model, module)
    if "TFLITE_METADATA" in module.metadata and (entries[0] != 0 or editors[0].has_new_interface):
        del module.metadata["TFLITE_METADATA"]
        module.roots[0].notes.append("Left out the model's metadata, which describes other inputs and outputs.")
    return module


def _chosen_signatures(model: ModelRecord, keys: Sequence[str]) -> list[SignatureRecord]:
    available = {signature.key: signature for signature in model.signatures}
    for key in keys:
        if key not in available:
            raise unknown_name("signature", key, available)
    return [available[key] for key in keys] or list(model.signatures)


def _keep_only_signatures(edited: ModelRecord, whole: ModelRecord, module: Module) -> None:
    reached = whole.entries | whole.called
    has_newer_op = any(operator.op.startswith("BUILTIN_") for operator in whole.operators())
    if has_newer_op or (len(reached) < len(whole.subgraphs) and refers_by_number(whole)):
        raise UsageError(f"Ops in {edited.name!r} may name its subgraphs by number, so --signature can drop none.")
    module.roots = list(dict.fromkeys(signature.graph for signature in module.signatures))


class _Editor:
    """Changes where one entry point starts and ends."""

    def __init__(self, model: ModelRecord, index: int, signatures: Sequence[SignatureRecord]) -> None:
        self.original = self.subgraph = model.subgraphs[index]
        self.pinned: dict[int, Const] = {}
        self._aliases: dict[str, dict[str, int | None]] = {"input": {}, "output": {}}  # None in another subgraph
        for signature in sorted(signatures, key=lambda signature: signature.subgraph == index):
            for kind, names in (("input", signature.inputs), ("output", signature.outputs)):
                self._aliases[kind].update(names if signature.subgraph == index else dict.fromkeys(names))
        self._is_called = index in model.called
        self._has_variables = any(operator.op == "ASSIGN_VARIABLE" for operator in model.operators())
        self._tensors = list(self.subgraph.tensors)
        self._stand_ins: dict[int, int] = {}  # for inner tensors that are now fed or pinned

    @property
    def has_new_interface(self) -> bool:
        return (self.subgraph.inputs, self.subgraph.outputs) != (self.original.inputs, self.original.outputs)

    def names(self, kind: str) -> Iterable[str]:
        return [*self._aliases[kind], *(tensor.name for tensor in self.original.tensors)]

    def find(self, name: str, kind: str) -> int | None:
        """The tensor that a signature calls `name`, or else the one that has that name itself."""
        if name in self._aliases[kind]:
            return self._aliases[kind][name]
        found = [at for at, tensor in enumerate(self.original.tensors) if name in (tensor.name, f"{tensor.name}:0")]
        edge = self.original.inputs if kind == "input" else self.original.outputs
        found = [at for at in found if at in edge] or found
        if len(found) > 1:
            raise UsageError(f"{len(found)} tensors are named {name!r}, so the name cannot choose one.")
        return found[0] if found else None

    def apply(self, request: Request) -> None:
        fed = self._found(request.inputs, "input")
        constants = self._found(request.constants, "input")
        outputs = list(self._found(request.outputs, "output"))
        if twice := [name for at, name in fed.items() if at in constants]:
            raise UsageError(f"{listing(twice)} cannot be both an input and a constant. Drop --input or --const.")
        if self._is_called and (fed or constants or outputs):
            raise UsageError(f"Another subgraph calls {self.original.name!r}, so its inputs and outputs must stay.")
        inputs = [at for at in self.original.inputs if at not in constants]
        for at, name in fed.items():
            tensor = _with_shape(name, self._tensors[at], request.inputs[name])
            if at in inputs:
                self._tensors[at] = tensor
            else:
                inputs.append(self._stand_in(at, tensor))
        for at, name in constants.items():
            self.pinned[self._stand_in(at, self._tensors[at])] = _constant(name, self._tensors[at], request.constants)
        operators = [each._replace(inputs=self._moved(each.inputs)) for each in self.original.operators]
        results = self._moved(outputs or self.original.outputs)
        if outputs or self._stand_ins:
            operators, needed = self._needed(operators, results)
            if outputs or len(inputs) > len(self.original.inputs):
                inputs = [at for at in inputs if at in needed or at in self._moved(fed)]
        self.subgraph = SubgraphRecord(self.original.name, self._tensors, tuple(inputs), results, operators)

    def signature(self, signature: SignatureRecord) -> SignatureRecord:
        sides = []
        for names, old, new in (
            (signature.inputs, self.original.inputs, self.subgraph.inputs),
            (signature.outputs, self.original.outputs, self.subgraph.outputs),
        ):
            kept = dict(zip(names, self._moved(names.values()), strict=True))
            added = {self._tensors[at].name: at for at in new if at not in self._moved(old)}
            sides.append({name: at for name, at in (kept | added).items() if at in new})
        return signature._replace(inputs=sides[0], outputs=sides[1])

    def _found(self, names: Iterable[str], kind: str) -> dict[int, str]:
        return {at: name for name in names if (at := self.find(name, kind)) is not None}

    def _stand_in(self, index: int, tensor: TensorRecord) -> int:
        if tensor.is_variable or tensor.sparsity or tensor.quantization.details_type or tensor.external_buffer:
            raise UsageError(f"{tensor.name!r} is state, or is stored in a special form, so it cannot be replaced.")
        self._stand_ins[index] = len(self._tensors)
        self._tensors.append(tensor._replace(data=Span()))
        return self._stand_ins[index]

    def _moved(self, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._stand_ins.get(index, index) for index in indices)

    def _needed(
        self, operators: Sequence[OperatorRecord], results: Sequence[int]
    ) -> tuple[list[OperatorRecord], set[int]]:
        """The operators that lead to `results` or keep state, and the tensors that they read."""
        needed, kept = set(results), []
        for operator in reversed(operators):
            if not operator.outputs or needed & set(operator.outputs) or (operator.callees and self._has_variables):
                kept.append(operator)
                needed.update(operator.inputs)
        return kept[::-1], needed


def _with_shape(name: str, tensor: TensorRecord, given: DeclaredShape) -> TensorRecord:
    if given is None:
        return tensor
    sizes = refined_shape(name, tensor.declared_shape if tensor.has_rank else None, given) or ()
    shape = tuple(
        size if size is not None else tensor.shape[at] if tensor.shape else 1 for at, size in enumerate(sizes)
    )
    signature = tuple(-1 if size is None else size for size in sizes) if None in sizes else ()
    return tensor._replace(shape=shape, signature=signature, has_rank=True)


def _constant(name: str, tensor: TensorRecord, values: Mapping[str, Any]) -> Const:
    from tflkit.legalize.interface import pinned_array

    type = declared_type(tensor)
    if type.quantization:
        raise UsageError(f"{name!r} is quantized, so --const cannot pin it. Pin it before the model is quantized.")
    array = pinned_array(name, values[name], type.dtype, tensor.declared_shape if tensor.has_rank else None)
    if tensor.has_rank:
        refined_shape(name, tensor.declared_shape, array.shape)
    return Const(np.ascontiguousarray(array).reshape(array.shape), tensor.name)
