"""What quantization did to a model, and what that cost."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tflkit.documents import Section, as_json, as_markdown, as_text, rendered
from tflkit.ir import Node
from tflkit.ir.dtypes import FLOAT32
from tflkit.quantize.accuracy import Noise, Reference, stored_as, thinned
from tflkit.quantize.edits import Edited
from tflkit.quantize.policy import Plan
from tflkit.quantize.probes import Probe
from tflkit.quantize.ranges import Ranges
from tflkit.quantize.weights import dequantized

_MOST_SAMPLES_FOR_LAYERS = 16
_MOST_NAMES_SHOWN = 12


class OutputSnr(NamedTuple):
    signature: str
    name: str
    snr: float  # in decibels; infinite if it is exact


class LayerSnr(NamedTuple):
    name: str
    op: str
    precision: str
    snr: float | None  # of its result, with all the error that has built up before it; None if it was not measured


class Raise(NamedTuple):
    """An op that has a higher precision than the scheme's."""

    name: str
    op: str
    precision: str
    reason: str


@dataclass
class QuantizationReport:
    """`Model.quantization`. Errors are measured against the float model, on the calibration samples."""

    scheme: str
    samples: int
    outputs: Sequence[OutputSnr]
    raised: Sequence[Raise]
    _measure_layers: Callable[[], list[LayerSnr]] = field(repr=False)

    @cached_property
    def layers(self) -> list[LayerSnr]:
        """In the order that they run. They are measured when first asked for."""
        return self._measure_layers()

    def render(self, format: str = "text") -> str:
        """All of it, as "text", "markdown" or "json"."""
        formats: dict[str, Callable[[QuantizationReport], str]] = {
            "text": lambda report: as_text(report._title, report._sections()),
            "markdown": lambda report: as_markdown(report._title, report._sections()),
            "json": lambda report: as_json("quantization", report._facts()),
        }
        return rendered(self, format, formats)

    def __str__(self) -> str:
        lines = [self._title]
        several = len({output.signature for output in self.outputs}) > 1
        for signature, name, snr in self.outputs:
            lines.append(f"  {signature + '/' if several else ''}{name}: SNR {decibels(snr)}")
        for reason, count in Counter(raised.reason for raised in self.raised).items():
            lines.append(f"  Raised {count} op{'s' * (count > 1)} {reason}:")
            listed = [raised for raised in self.raised if raised.reason == reason][:_MOST_NAMES_SHOWN]
            lines.extend(f"    {name} ({op}) to {precision}" for name, op, precision, _ in listed)
            if count > len(listed):
                lines.append(f"    and {count - len(listed)} more, which --report lists")
        return "\n".join(lines)

    @property
    def _title(self) -> str:
        return f"Quantized to {self.scheme}" + (f", with {self.samples} calibration samples" if self.samples else "")

    def _sections(self) -> list[Section]:
        outputs = [(signature, name, decibels(snr)) for signature, name, snr in self.outputs]
        layers = [(name, op, precision, decibels(snr)) for name, op, precision, snr in self.layers]
        return [
            Section("Outputs", ["Signature", "Name", ">SNR"], outputs),
            Section("Raised", ["Name", "Op", "Precision", "Reason"], self.raised),
            Section("Layers", ["Name", "Op", "Precision", ">SNR"], layers),
        ]

    def _facts(self) -> dict[str, object]:
        lists = {"outputs": self.outputs, "raised": self.raised, "layers": self.layers}
        return {"scheme": self.scheme, "samples": self.samples, **lists}


def decibels(snr: float | None) -> str:
    return "" if snr is None else "exact" if snr == math.inf else f"{snr:.1f} dB"


def layer_snrs(plan: Plan, edited: Edited, ranges: Ranges, reference: Reference | None) -> list[LayerSnr]:
    noises = _noise_by_node(plan, edited, ranges, reference) if reference else {}
    return [
        LayerSnr(node.name, node.op.name, str(precision), noises[node].snr if node in noises else None)
        for node, precision in plan.items()
    ]


def _noise_by_node(plan: Plan, edited: Edited, ranges: Ranges, reference: Reference) -> Mapping[Node, Noise]:
    """Of the entry points' own nodes. A loop counts as one."""
    noises: dict[Node, Noise] = {}
    for original, kept in reference.samples.items():
        graph = edited.graphs[original]
        floats = [value for node in original.nodes if node in plan for value in node.outputs if value.dtype == FLOAT32]
        pairs = [(value, edited.values[value]) for value in floats if edited.values[value].node in graph.nodes]
        before, after = Probe(original, floats), Probe(graph, [new for _, new in pairs])
        for sample, _ in kept[:_MOST_SAMPLES_FOR_LAYERS]:
            expected, actual = before(sample.arrays), after(stored_as(graph.inputs, original.inputs, sample.arrays))
            for old, new in pairs:
                limits = ranges.limits(old)  # what lies beyond them is meant to be lost
                wanted = thinned(expected[old]).clip(*limits)
                real = dequantized(thinned(actual[new]), new.quantization).clip(*limits)
                noises[old.producer] = noises.get(old.producer, Noise()).plus(wanted, real)
    return noises
