"""Where a file's bytes are. Each byte is counted once, so the parts add up to the file's size."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tflkit.flatbuffer.decoding import Span
from tflkit.flatbuffer.footprints import weight_sources
from tflkit.flatbuffer.options import type_name
from tflkit.flatbuffer.records import ModelRecord, SubgraphRecord, TensorRecord

_LONGEST_PADDING = 64
_CHUNK = 1 << 20


class Bytes(NamedTuple):
    weights: int  # all constants, with the indices of sparse ones
    duplicate_weights: int | None  # second copies, which `weights` then leaves out; None unless they were looked for
    quantization: int  # scales, zero points and ranges
    custom_options: int
    names: int
    metadata: int
    associated_files: int  # the appended zip
    unused_buffers: int
    padding: int
    structure: int  # the tables of operators and tensors, and all else


class Weight(NamedTuple):
    subgraph: int
    operator: int | None  # the first that reads it; None if it is only an output
    tensor: TensorRecord
    size: int  # 0 if an earlier tensor has the same buffer
    is_duplicate: bool

    @property
    def type(self) -> str:
        return ("sparse " if self.tensor.sparsity else "") + type_name(self.tensor.type_code)


def account(model: ModelRecord, *, duplicates: bool) -> tuple[Bytes, list[Weight]]:
    used = [(index, *each) for index, subgraph in enumerate(model.subgraphs) for each in _first_readers(subgraph)]
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    claims: dict[Span, int | str] = {}  # to a place in `used`, or to a field of `Bytes`
    for position, (_, _, tensor) in enumerate(used):
        for span in (tensor.data, *tensor.sparse_indices):
            claims.setdefault(span, position)
    others: dict[str, Iterable[Span]] = {
        "metadata": [*model.metadata.values(), *model.unnamed_metadata],
        "unused_buffers": model.buffers,
        "custom_options": (operator.custom_options for operator in model.operators()),
        "quantization": (span for tensor in tensors for span in tensor.quantization.spans),
        "names": model.strings,
        "associated_files": [model.archive],
    }
    for part, spans in others.items():
        for span in spans:
            claims.setdefault(span, part)
    sizes = _sweep(model, claims)
    copies = _copies(model, {tensor.data for _, _, tensor in used}) if duplicates else set()
    weights = [Weight(*each, sizes[position], each[2].data in copies) for position, each in enumerate(used)]
    parts = {part: sizes[part] for part in (*others, "padding")}
    stored = sum(weight.size for weight in weights)
    copied = sum(weight.size for weight in weights if weight.is_duplicate)
    structure = len(model.content) - stored - sum(parts.values())
    return Bytes(stored - copied, copied if duplicates else None, **parts, structure=structure), weights


def compressed_size(model: ModelRecord) -> int:
    """Deflated at the usual level, as in a zip, an APK or an app bundle."""
    import zlib

    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    starts = range(0, len(model.content), _CHUNK)
    return sum(len(deflater.compress(model.content[at : at + _CHUNK])) for at in starts) + len(deflater.flush())


def _first_readers(subgraph: SubgraphRecord) -> list[tuple[int | None, TensorRecord]]:
    sources = weight_sources(subgraph)
    readers: dict[int, int | None] = {}
    steps: list[tuple[int | None, tuple[int, ...]]] = [
        (step, operator.inputs)
        for step, operator in enumerate(subgraph.operators)
        if not (operator.outputs and operator.outputs[0] in sources)  # the layer behind it is what people look for
    ]
    for step, indices in [*steps, (None, subgraph.outputs)]:
        for source in (sources[index] for index in indices if index in sources):
            for index in (source, *subgraph.tensors[source].quantization.companions.values()):
                readers.setdefault(index, step)
    return [(step, subgraph.tensors[index]) for index, step in readers.items()]


def _sweep(model: ModelRecord, claims: dict[Span, int | str]) -> Counter[int | str]:
    """The bytes of each claimant, and the words of zeros that follow a buffer."""
    sizes: Counter[int | str] = Counter()
    spans = sorted(span for span in claims if span.size)
    buffers = set(model.buffers)
    covered = 0
    for span, following in zip(spans, [*spans[1:], Span(len(model.content))], strict=False):
        sizes[claims[span]] += max(span.end - max(span.start, covered), 0)
        covered = max(covered, span.end)
        if span in buffers and covered == span.end:
            gap = model.content[covered : max(min(following.start, covered + _LONGEST_PADDING), covered)]
            zeros = len(gap) - len(gap.lstrip(b"\0"))
            sizes["padding"] += zeros if zeros == len(gap) else max((covered + zeros) // 4 * 4 - covered, 0)
    return sizes


def _copies(model: ModelRecord, spans: Iterable[Span]) -> set[Span]:
    """The buffers that hold the same bytes as an earlier one."""
    import hashlib

    by_size = defaultdict(list)
    for span in sorted(spans):
        by_size[span.size].append(span)
    firsts: dict[bytes, Span] = {}
    candidates = [span for group in by_size.values() if len(group) > 1 for span in group]
    with memoryview(model.content) as view:
        digests = {span: hashlib.sha256(view[span.start : span.end]).digest() for span in candidates}
    return {span for span, digest in digests.items() if firsts.setdefault(digest, span) != span}
