"""A SavedModel of TensorFlow 1 or 2: a graph with signatures, saved variables and assets."""

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tflkit.errors import SourceError, listing
from tflkit.ir.dtypes import INT64
from tflkit.readers.graph_def import graph_port, read_graph_def
from tflkit.readers.lazy import LazyMapping
from tflkit.readers.protos import Message, damaged, parse
from tflkit.readers.records import Endpoint, Program, Signature
from tflkit.readers.tensors import decode_dtype, decode_shape
from tflkit.readers.variables import SavedVariables

_INIT_SIGNATURE = "__saved_model_init_op"
_TRAIN_SIGNATURE = "__saved_model_train_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"


def read_saved_model(saved_model: Message, file: Path) -> Program:
    """`file` is where the message came from; its variables and assets lie beside it."""
    file = file.absolute()
    meta_graph = _serving_graph(saved_model)
    program = read_graph_def(meta_graph.graph_def, meta_graph.meta_info_def.stripped_op_list.op)
    nodes = program.graph.records
    entry_points = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    signatures = {key: meta_graph.signature_def[key] for key in entry_points}
    assets = {graph_port(asset.tensor_info.name, nodes): asset.filename for asset in _assets(meta_graph)}
    restore_op = meta_graph.saver_def.restore_op_name.partition(":")[0]
    return replace(
        program,
        signatures=LazyMapping(signatures, partial(_signature, nodes)),
        variables=SavedVariables(program, restore_op, file.parent / "variables" / "variables"),
        initializers=[graph_port(name, nodes).node for name in _initializers(meta_graph)],
        assets=LazyMapping(assets, partial(_asset_path, file)),
    )


def _serving_graph(saved_model: Message) -> Message:
    graphs = list(saved_model.meta_graphs)
    if serving := [graph for graph in graphs if "serve" in graph.meta_info_def.tags]:
        return min(serving, key=lambda graph: len(graph.meta_info_def.tags))  # further tags name accelerators
    if len(graphs) > 1:
        tags = listing(",".join(graph.meta_info_def.tags) for graph in graphs)
        raise SourceError(f"The SavedModel holds graphs tagged {tags}, but none tagged 'serve'. Export it for serving.")
    return graphs[0]


def _signature(nodes: Container[str], signature: Message) -> Signature:
    return Signature(_endpoints(signature.inputs, nodes), _endpoints(signature.outputs, nodes))


def _endpoints(infos: Message, nodes: Container[str]) -> dict[str, Endpoint]:
    components = [component for name in infos for component in _components(name, infos[name], nodes)]
    endpoints = dict(sorted(components, key=lambda component: component[0]))
    if len(endpoints) != len(components):
        raise SourceError("A component of a sparse or ragged tensor has the name of another tensor. Rename that one.")
    return endpoints


def _components(name: str, info: Message, nodes: Container[str]) -> Iterator[tuple[str, Endpoint]]:
    """A dense tensor is itself. A sparse or ragged one is the dense tensors that it is made of."""
    dtype = decode_dtype(info.dtype) if info.dtype else None
    shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    if info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _components(f"{name}_{index}", component, nodes)  # protobuf limits the depth
    elif info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        rank = None if shape is None else len(shape)
        yield f"{name}_indices", Endpoint(graph_port(sparse.indices_tensor_name, nodes), INT64, (None, rank))
        yield f"{name}_values", Endpoint(graph_port(sparse.values_tensor_name, nodes), dtype, (None,))
        yield f"{name}_dense_shape", Endpoint(graph_port(sparse.dense_shape_tensor_name, nodes), INT64, (rank,))
    else:
        yield name, Endpoint(graph_port(info.name, nodes), dtype, shape)


def _initializers(meta_graph: Message) -> list[str]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return sorted(info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values())
    for collection in _INIT_COLLECTIONS:
        if collection in meta_graph.collection_def:
            return list(meta_graph.collection_def[collection].node_list.value)
    return []


def _assets(meta_graph: Message) -> list[Message]:
    if meta_graph.asset_file_def or _ASSET_COLLECTION not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    return [parse("AssetFileDef", each.value) for each in meta_graph.collection_def[_ASSET_COLLECTION].any_list.value]


def _asset_path(model_file: Path, filename: str) -> Path:
    try:
        path = (model_file.parent / "assets" / filename).resolve()
    except OSError, RuntimeError, ValueError:
        raise damaged(f"the name of its asset {filename!r} leads nowhere") from None
    # Download caches link every file of a model into one store, so a link to beside the model file is sound too.
    in_same_store = model_file.is_symlink() and path.parent == model_file.resolve().parent
    if not in_same_store and not path.is_relative_to(model_file.parent.resolve()):
        raise SourceError(f"The asset {filename!r} lies outside the model's folder. Copy it into 'assets'.")
    return path
