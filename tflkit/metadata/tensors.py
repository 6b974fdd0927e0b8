"""Describing a model's inputs and outputs in the ways that MediaPipe Tasks and ML Kit look for."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tflkit.errors import UsageError, listing, unknown_name
from tflkit.ir import Module, Value, dims
from tflkit.ir.dtypes import INT32, UINT8
from tflkit.metadata.codec import Table

_COLOR_SPACES = {1: "GRAYSCALE", 3: "RGB"}
_WORD_DELIMITER = r"[^\w\']+"


class Tensor(NamedTuple):
    name: str  # in the model
    value: Value
    table: Table


class Subject:
    """The main graph's inputs and outputs, each with its table in a description."""

    def __init__(self, module: Module, description: Table) -> None:
        graph = module.roots[0]
        signature = next((signature for signature in module.signatures if signature.graph is graph), None)
        if not description.get("subgraph_metadata"):
            description["subgraph_metadata"] = [{}]
        self.table: Table = description["subgraph_metadata"][0]
        input_names = {at: name for name, at in signature.inputs.items()} if signature else {}
        output_names = dict(enumerate(graph.output_names))
        output_names |= {at: name for name, at in signature.outputs.items()} if signature else {}
        self.inputs = self._tensors("input", graph.inputs, input_names)
        self.outputs = self._tensors("output", graph.outputs, output_names)

    def _tensors(self, side: str, values: Sequence[Value], names: dict[int, str]) -> list[Tensor]:
        labels = [names.get(at, value.name) for at, value in enumerate(values)]
        tables = self.table.setdefault(f"{side}_tensor_metadata", [{"name": label} for label in labels])
        if len(tables) != len(values):
            raise UsageError(f"The model has {len(values)} {side}s, but its metadata describes {len(tables)}.")
        return list(map(Tensor, labels, values, tables, strict=True))

    def rename(self, old: str, new: str) -> None:
        _named([*self.inputs, *self.outputs], old, "input or output").table["name"] = new

    def normalize(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Mark each image input as one whose pixels, from 0 to 255, become (pixel - mean) / std."""
        if not all(map(math.isfinite, [*mean, *std])) or 0 in std:
            raise UsageError("The mean and the std should be finite numbers, and the std not zero.")
        images = [tensor for tensor in self.inputs if tensor.value.rank == 4 and tensor.value.shape[3] in _COLOR_SPACES]
        if not images:
            raise UsageError("The model has no image input, of shape [batch, height, width, 1 or 3], to normalize.")
        for name, value, table in images:
            channels, count = value.static_size(3), max(len(mean), len(std))
            if not {len(mean), len(std)} <= {1, channels}:
                raise UsageError(f"{name!r} is {value.type}: give one mean and std, or one for each channel.")
            means, stds = ([*numbers] * (count // len(numbers)) for numbers in (mean, std))
            _set_content(table, "ImageProperties", {"color_space": _COLOR_SPACES[channels]})
            _set_step(table, "process_units", "NormalizationOptions", {"mean": means, "std": stds})
            ends = [[(pixel - m) / s for m, s in zip(means, stds, strict=True)] for pixel in (0, 255)]
            low, high = (
                ([0], [255])
                if value.dtype == UINT8
                else (list(map(min, *ends, strict=True)), list(map(max, *ends, strict=True)))
            )
            table["stats"] = {"min": low, "max": high}

    def mark_audio(self, sample_rate: int, channels: int) -> None:
        if sample_rate < 1 or channels < 1:
            raise UsageError("The sample rate and the number of channels should be above zero.")
        sound = _only(self.inputs, lambda tensor: tensor.value.is_float, "float input for the sound")
        _set_content(sound.table, "AudioProperties", {"sample_rate": sample_rate, "channels": channels})

    def label(self, output: str | None, file_name: str, count: int) -> None:
        """Labels name the positions along an output's last axis, or the values of a detector's "category"."""

        def fits(tensor: Tensor) -> bool:
            return bool(tensor.value.rank) and dims.may_equal(tensor.value.shape[-1], count)

        detected = [tensor for tensor in self.outputs if tensor.table.get("name") == "category"]
        if output is not None:
            chosen = _named(self.outputs, output, "output")
        elif detected or len(self.outputs) == 1:
            chosen = (detected or self.outputs)[0]
        else:
            chosen = _only(self.outputs, fits, f"output with {count} classes; say which, as in --labels OUTPUT=FILE")
        by_value = chosen.table.get("name") == "category" or not (chosen.value.is_float or chosen.value.quantization)
        if not by_value and not fits(chosen):
            raise UsageError(
                f"{file_name!r} has {count} labels, but the output {chosen.name!r} is {chosen.value.type}."
            )
        kind = "TENSOR_VALUE_LABELS" if by_value else "TENSOR_AXIS_LABELS"
        others = [file for file in chosen.table.get("associated_files", ()) if file.get("type") != kind]
        chosen.table["associated_files"] = [{"name": file_name, "type": kind}, *others]
        if "content" not in chosen.table:
            _set_content(chosen.table, "FeatureProperties", {})

    @property
    def takes_whole_words(self) -> bool:
        return len(self.inputs) == 1

    def tokenize(self, file_name: str) -> None:
        """One input of ids takes whole words. Three take BERT's word pieces, and need the names that it expects."""
        vocabulary = {"vocab_file": [{"name": file_name, "type": "VOCABULARY"}]}
        if len(self.inputs) not in (1, 3) or any(tensor.value.dtype != INT32 for tensor in self.inputs):
            raise UsageError("A vocabulary suits a model with one int32 input of word ids, or with the three of BERT.")
        if self.takes_whole_words:
            options = {"delim_regex_pattern": _WORD_DELIMITER, **vocabulary}
            _set_step(self.inputs[0].table, "process_units", "RegexTokenizerOptions", options)
            return
        roles = [_bert_role(tensor.table.get("name") or tensor.name) for tensor in self.inputs]
        if len(set(roles)) != len(roles):
            raise UsageError("Tell BERT's inputs apart by naming them ids, mask and segment_ids, with --rename.")
        for tensor, role in zip(self.inputs, roles, strict=True):
            tensor.table["name"] = role
        _set_step(self.table, "input_process_units", "BertTokenizerOptions", vocabulary)


def _bert_role(name: str) -> str:
    name = name.lower()
    return "mask" if "mask" in name else "segment_ids" if "segment" in name or "type" in name else "ids"


def _named(tensors: Sequence[Tensor], name: str, kind: str) -> Tensor:
    known = {tensor.table.get("name", ""): tensor for tensor in tensors} | {tensor.name: tensor for tensor in tensors}
    if name not in known:
        raise unknown_name(kind, name, known)
    return known[name]


def _only(tensors: Sequence[Tensor], fits: Callable[[Tensor], bool], wanted: str) -> Tensor:
    fitting = list(filter(fits, tensors))
    if len(fitting) != 1:
        raise UsageError(f"Among {listing(tensor.name for tensor in tensors)} there is not exactly one {wanted}.")
    return fitting[0]


def _set_content(table: Table, kind: str, properties: Table) -> None:
    table["content"] = {"content_properties_type": kind, "content_properties": properties}


def _set_step(table: Table, field: str, kind: str, options: Table) -> None:
    others = [step for step in table.get(field, ()) if step.get("options_type") != kind]
    table[field] = [*others, {"options_type": kind, "options": options}]
