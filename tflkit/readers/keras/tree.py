"""Finding each layer's weights in the tree of groups that a `.keras` file has."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from tflkit.ir.data import Data
from tflkit.readers.keras.hdf5 import Store
from tflkit.readers.keras.records import Layer, damaged, wrong_count
from tflkit.readers.keras.roles import QUANTIZING_WRAPPERS, roles_of, rounded_weights


class WeightTree:
    """Hands out weights by where Keras came upon their layer. It saves a shared layer in the first such place alone."""

    def __init__(self, stores: Sequence[Store], version: tuple[int, int]) -> None:
        self._is_keras_2 = version < (3, 0)
        self._attached: dict[tuple[str, str], list[Layer]] = defaultdict(list)
        self._groups: set[str] = set()
        self._weights: dict[str, dict[int, Callable[[], Data]]] = defaultdict(dict)  # by owner and number
        for store in stores:
            for stored in store.paths:
                # Whether an attribute is private, and so has an underscore, varies between versions.
                path = f"/{stored}".replace("/_layer_checkpoint_dependencies", "/layers").replace("/_", "/")
                owner, is_variable, number = path.rpartition("/vars/")
                if is_variable and number.isdecimal():
                    self._weights[owner][int(number)] = partial(store.array, stored)
                self._groups.add(path.removesuffix("/vars"))

    def attach(self, layer: Layer, path: str) -> None:
        self._attach_own(layer, path)
        if layer.network or layer.kind == "Pipeline":
            self._attach_listed(layer, f"{path}/layers")
        elif layer.kind == "StackedRNNCells":
            self._attach_listed(layer, f"{path}/cells")
        else:
            for role, part in layer.parts.items():
                is_forward = layer.kind == "Bidirectional" and role == "layer"
                layer.parts[role] = self._attached_at(part, f"{path}/{'forward_layer' if is_forward else role}")
        self._attached[layer.name, layer.kind].append(layer)

    def _attach_own(self, layer: Layer, path: str) -> None:
        roles = roles_of(layer)
        if roles is None:
            if layer.origin == "custom" and path:
                self._attach_everything(layer, path)
            return
        by_owner: dict[str, list[str]] = defaultdict(list)
        for role in roles:
            if role not in layer.weights:
                by_owner[f"{path}/{role}".rpartition("/")[0]].append(role)
        for owner, own_roles in by_owner.items():
            variables = self._variables(owner)
            if layer.kind in (*QUANTIZING_WRAPPERS, "SpectralNormalization"):
                # Ahead of their own variables, these list some of their layer's. It lacks those that are rounded.
                lent, variables = variables[: -len(own_roles)], variables[-len(own_roles) :]
                for role, read in zip(reversed(rounded_weights(layer)), reversed(lent), strict=False):
                    layer.parts["layer"].weights[role] = read()
            if len(variables) == len(own_roles):
                layer.weights.update((role, read()) for role, read in zip(own_roles, variables, strict=True))
            else:
                layer.defect = wrong_count(len(variables), len(own_roles))
        if layer.config.get("stateful"):
            layer.weights.update((f"state_{number}", read()) for number, read in enumerate(self._variables(path)))

    def _attach_everything(self, layer: Layer, path: str) -> None:
        """The weights of a custom layer go by their numbers, after the path of the inner layer that owns them."""
        for owner in sorted(owner for owner in self._weights if f"{owner}/".startswith(f"{path}/")):
            for number, read in enumerate(self._variables(owner)):
                layer.weights[f"{owner}/{number}".removeprefix(f"{path}/")] = read()

    def _variables(self, owner: str) -> list[Callable[[], Data]]:
        numbered = self._weights.get(owner, {})
        if sorted(numbered) != list(range(len(numbered))):
            raise damaged(f"some weights of {owner!r} are missing")
        return [numbered[number] for number in range(len(numbered))]

    def _attach_listed(self, owner: Layer, path: str) -> None:
        """The members of a list are named by class, and numbered within each class."""
        by_class: dict[str, list[str]] = defaultdict(list)
        for key, part in owner.parts.items():
            if part.origin != "op":
                by_class[_snake_case(part.kind)].append(key)
        paths: dict[str, str] = {}
        for name, keys in by_class.items():
            # Keras 2 gives no number to a layer that it has saved before, and 2.13 gives two to one with weights.
            candidates = [_numbered(path, name, number) for number in range(2 * len(keys))]
            stored = [candidate for candidate in candidates if candidate in self._groups]
            if self._is_keras_2 and len(stored) < len(keys):
                keys = [key for key in keys if not self._met_before(owner.parts[key])]
            paths.update(zip(keys, stored if len(stored) == len(keys) else candidates, strict=False))
        for key, part in owner.parts.items():
            if part.origin != "op":
                owner.parts[key] = self._attached_at(part, paths.get(key))

    def _attached_at(self, layer: Layer, path: str | None) -> Layer:
        if path not in self._groups and (shared := self._met_before(layer)):
            return shared
        self.attach(layer, path or "/nowhere")
        return layer

    def _met_before(self, layer: Layer) -> Layer | None:
        namesakes = self._attached.get((layer.name, layer.kind), [])
        return namesakes[0] if len(namesakes) == 1 else None


def _numbered(path: str, name: str, number: int) -> str:
    return f"{path}/{name}_{number}" if number else f"{path}/{name}"


@cache
def _snake_case(kind: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind.rpartition(">")[2]).lower().lstrip("_")
