"""One HTML page that needs no other file and runs no script, with a treemap of bytes and a timeline of memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from tflkit.analysis.inspection import Inspection, Step
from tflkit.analysis.quantities import bytes_text, share_text, size_text
from tflkit.documents import Section, html_section, html_text

_ASPECT = 2.2  # of the treemap, as in page.css
_MOST_TILES = 400
_MOST_BARS = 1000
_MOST_TIMELINES = 8
_COLOURS = 6  # in page.css
_OTHER_OPS, _NO_WEIGHTS = "other ops", "not weights"


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Tile(NamedTuple):
    size: int
    name: str
    kind: str


def page(title: str, blocks: Iterable[Section | str]) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = "".join(html_section(block) if isinstance(block, Section) else block for block in blocks)
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">\n"""
        f"<title>{html_text(title)}</title>\n<style>\n{style}</style>\n"
        f"<main>\n<h1>{html_text(title)}</h1>\n{body}</main>\n</html>\n"
    )


def treemap(inspection: Inspection) -> str:
    tiles = _tiles(inspection)
    ops = list(dict.fromkeys(tile.kind for tile in tiles if tile.kind not in (_OTHER_OPS, _NO_WEIGHTS)))[:_COLOURS]
    classes = {op: f"colour{number}" for number, op in enumerate(ops)} | {_NO_WEIGHTS: "overhead"}
    parts = []
    for tile, box in zip(tiles, squarified([tile.size for tile in tiles], Box(0, 0, _ASPECT, 1)), strict=True):
        place = (
            f"left:{box.left / _ASPECT:.3%};top:{box.top:.3%};width:{box.width / _ASPECT:.3%};height:{box.height:.3%}"
        )
        tip = f"{tile.name} ({tile.kind}): {bytes_text(tile.size)}, {share_text(tile.size, inspection.size)}"
        label = ""
        if box.width > 0.13 and box.height > 0.09:
            label = f"<span><bdi>{html_text(tile.name)}</bdi></span><b>{size_text(tile.size)}</b>"
        kind = classes.get(tile.kind, "other")
        parts.append(f'<div class="tile {kind}" style="{place}" title="{html_text(tip)}">{label}</div>\n')
    if any(tile.kind not in classes for tile in tiles):
        classes[_OTHER_OPS] = "other"
    legend = "".join(f'<li><i class="{kind}"></i>{html_text(name)}</li>' for name, kind in classes.items())
    return (
        f'<section><h2>Where the bytes are</h2><div class="treemap">\n{"".join(parts)}</div>'
        f'<ul class="legend">{legend}</ul></section>\n'
    )


def timelines(inspection: Inspection) -> list[str]:
    """One for each of the subgraphs that need the most."""
    subgraphs = defaultdict(list)
    for step in inspection.steps:
        subgraphs[step.subgraph].append(step)
    largest = sorted(subgraphs, key=lambda index: -max(step.live_bytes for step in subgraphs[index]))
    is_alone = len(inspection.subgraphs) == 1
    return [
        _timeline("" if is_alone else f" in {inspection.subgraphs[index] or f'subgraph {index}'}", subgraphs[index])
        for index in sorted(largest[:_MOST_TIMELINES])
    ]


def squarified(sizes: Sequence[int], room: Box) -> Iterator[Box]:
    """Fill `room` in strips along its shorter side, each as long as makes its boxes squarer. `sizes` must descend."""
    start = 0
    while start < len(sizes):
        side, area_per_byte = min(room.width, room.height), room.width * room.height / sum(sizes[start:])
        areas = [sizes[start] * area_per_byte]
        for size in sizes[start + 1 :]:
            if _elongation([*areas, size * area_per_byte], side) > _elongation(areas, side):
                break
            areas.append(size * area_per_byte)
        thickness, along, is_column = sum(areas) / side, 0.0, room.width >= room.height
        for length in (area / thickness for area in areas):
            if is_column:
                yield Box(room.left, room.top + along, thickness, length)
            else:
                yield Box(room.left + along, room.top, length, thickness)
            along += length
        if is_column:
            room = room._replace(left=room.left + thickness, width=room.width - thickness)
        else:
            room = room._replace(top=room.top + thickness, height=room.height - thickness)
        start += len(areas)


def _elongation(areas: Sequence[float], side: float) -> float:
    square = (sum(areas) / side) ** 2
    return max(areas[0] / square, square / areas[-1])


def _tiles(inspection: Inspection) -> list[Tile]:
    layers = [layer for layer in inspection.layers if layer.weight_bytes]
    tiles = [Tile(layer.weight_bytes, layer.name, next(iter(layer.ops), _OTHER_OPS)) for layer in layers[:_MOST_TILES]]
    if rest := layers[_MOST_TILES:]:
        tiles.append(Tile(sum(layer.weight_bytes for layer in rest), f"{len(rest):,} smaller layers", _OTHER_OPS))
    for part, size in inspection.bytes._asdict().items():
        if size and not part.endswith("weights"):
            tiles.append(Tile(size, part.replace("_", " "), _NO_WEIGHTS))
    return sorted(tiles, reverse=True)


def _timeline(place: str, steps: Sequence[Step]) -> str:
    peak = max(step.live_bytes for step in steps)
    stride = -(-len(steps) // _MOST_BARS)
    bars = []
    for start in range(0, len(steps), stride):
        step = max(steps[start : start + stride], key=lambda step: step.live_bytes)
        tip = html_text(f"{step.position}: {step.layer} ({step.op}): {bytes_text(step.live_bytes)}")
        kind = ' class="peak"' if step.live_bytes == peak else ""
        bars.append(f'<div title="{tip}"><i{kind} style="height:{step.live_bytes / (peak or 1):.2%}"></i></div>\n')
    scale = "".join(f"<span>{size_text(size)}</span>" for size in (peak, peak // 2, 0))
    return (
        f'<section><h2>Activations alive at each step{html_text(place)}</h2><div class="timeline">'
        f'<div class="scale">{scale}</div><div class="bars">\n{"".join(bars)}</div>'
        f'<div class="steps"><span>step 0</span><span>step {len(steps) - 1:,}</span></div></div></section>\n'
    )
