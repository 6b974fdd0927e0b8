"""The legacy `.h5` format: each layer of the outermost model has one flat list of all the weights within it."""

from collections.abc import Sequence
from pathlib import Path

from tflkit.errors import SourceError
from tflkit.readers.keras.archive import whole_file
from tflkit.readers.keras.config import read_config
from tflkit.readers.keras.hdf5 import Store
from tflkit.readers.keras.records import KerasModel, Layer, damaged, parse_version, wrong_count
from tflkit.readers.keras.roles import QUANTIZING_WRAPPERS, is_trained, roles_of

_WEIGHTS = "model_weights"
_TELLING_ROLES = {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}

type Slot = tuple[Layer, str]
"""A layer, and the role of one of its weights."""


def read_legacy(path: Path) -> KerasModel:
    with whole_file(path) as store:
        config = store.text("", "model_config")
        if config is None:
            raise _no_model(path, store)
        if _WEIGHTS not in store.paths:
            raise damaged("it describes a model, but holds no weights")
        version = parse_version(store.text("", "keras_version") or store.text(_WEIGHTS, "keras_version") or "1.0")
        root = read_config(config, version)
        layer_names = set(store.texts(_WEIGHTS, "layer_names"))
        for layer in root.parts.values():
            if layer.origin == "op" and layer.name in layer_names:
                layer.origin = "layer"  # it only looked like an op
            _attach(layer, store, version)
        return KerasModel(root, version, store.text("", "backend") or "")


def _no_model(path: Path, store: Store) -> SourceError:
    if store.texts("", "layer_names") or any("/vars/" in f"/{stored}" for stored in store.paths):
        return SourceError(
            f"{str(path)!r} holds only weights, not the model that they belong to. Build the model in Keras, "
            "call `load_weights`, and then `save('model.keras')`."
        )
    return SourceError(f"{str(path)!r} is an HDF5 file, but no Keras model. Give a file that `model.save` wrote.")


def _attach(layer: Layer, store: Store, version: tuple[int, int]) -> None:
    group = f"{_WEIGHTS}/{layer.name}"
    is_stored = group in store.paths
    if not is_stored and not any(map(roles_of, layer.walk())):
        return
    names = store.texts(group, "weight_names") if is_stored else []
    if roles_of(layer) is None:
        layer.weights = {name: store.array(f"{group}/{name}") for name in names}
        return
    trained, untrained = _slots(layer, names, version)
    slots = [*trained, *untrained]
    if len(slots) > len(names):  # a layer that several inner models share is listed once
        slots = list({(owner.name, role): (owner, role) for owner, role in slots}.values())
    if len(slots) != len(names):
        defect = wrong_count(len(names), len(slots))
    elif not all(_may_be(name, role) for name, (_, role) in zip(names, slots, strict=True)):
        defect = "its weights are not in the order that its settings call for"
    else:
        stored = {(owner.name, role): name for (owner, role), name in zip(slots, names, strict=True)}
        own_names = dict(zip(slots, names, strict=True))
        for owner, role in [*trained, *untrained]:
            owner.weights[role] = store.array(f"{group}/{own_names.get((owner, role), stored[owner.name, role])}")
        return
    for owner, _ in slots:
        owner.defect = defect


def _slots(layer: Layer, names: Sequence[str], version: tuple[int, int]) -> tuple[list[Slot], list[Slot]]:
    """The weights within a layer that training changes, and then the others, as Keras lists them."""
    roles = roles_of(layer)
    if roles is None:
        roles = [name for name in names if layer.name in name.split("/")[:-1]]
    trained = [(layer, role) for role in roles if is_trained(role)]
    untrained = [(layer, role) for role in roles if not is_trained(role)]
    in_order = [*trained, *untrained]
    for part in layer.parts.values():
        inner_trained, inner_untrained = _slots(part, names, version)
        trained += inner_trained
        untrained = (
            [*inner_untrained, *untrained] if layer.kind in QUANTIZING_WRAPPERS else [*untrained, *inner_untrained]
        )
        in_order += [*inner_trained, *inner_untrained]
    if layer.config.get("trainable", True):
        return trained, untrained
    return [], [*trained, *untrained] if layer.network and version < (3, 0) else in_order


def _may_be(name: str, role: str) -> bool:
    """Names are free, but where one is that of another role, the order has been misjudged."""
    named, wanted = (text.rpartition("/")[2].partition(":")[0] for text in (name, role))
    return named not in _TELLING_ROLES or wanted.endswith(named)
