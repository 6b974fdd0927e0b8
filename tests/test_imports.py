"""The layers of docs/architecture.md, and what a conversion may load."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import tflkit

ROOT = Path(__file__).parent.parent

# A part may import those on earlier lines.
LAYERS = [
    {"errors", "progress", "generated"},
    {"files", "documents", "ir"},
    {"ops", "readers"},
    {"emit", "flatbuffer", "runtime"},
    {"legalize", "passes", "execution"},
    {"quantize", "plugin", "catalog", "live"},
    {"targets"},
    {"model", "analysis"},
    {"loading", "deploying"},
    {"conversion", "metadata"},
    {"inspecting", "budget_file"},
    {"project"},
    {"__init__"},
]
LAYER_OF = {part: level for level, parts in enumerate(LAYERS) for part in parts}
FORBIDDEN = {"passes": {"flatbuffer", "readers", "runtime"}, "ops": {"files"}, "emit": {"readers"}}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_of(part):
    return [*(ROOT / "tflkit").glob(f"{part}.py"), *(ROOT / "tflkit" / part).rglob("*.py")]


def parts_imported_by(paths):
    names = (name.split(".") for path in paths for name in imported_modules(path))
    return {name[1] for name in names if name[0] == "tflkit" and len(name) > 1}


def test_every_part_has_a_layer():
    parts = {path.relative_to(ROOT / "tflkit").parts[0].removesuffix(".py") for path in files_of("")}
    assert parts == set(LAYER_OF)


@pytest.mark.parametrize("part", sorted(LAYER_OF))
def test_imports_point_downwards(part):
    used = parts_imported_by(files_of(part)) - {part}
    assert {other for other in used if LAYER_OF[other] >= LAYER_OF[part]} == set()
    assert not used & FORBIDDEN.get(part, set())


def test_the_command_line_uses_the_public_api_alone():
    assert not parts_imported_by((ROOT / "cli").rglob("*.py")) & set(LAYER_OF)


def test_only_the_runtime_module_knows_litert():
    users = {path.name for path in files_of("") if any("ai_edge_litert" in name for name in imported_modules(path))}
    assert users == {"runtime.py"}


def test_a_conversion_loads_no_heavy_library():
    script = "import sys, tflkit; bytes(tflkit.convert('examples/digits')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert not {"tensorflow", "keras", "ai_edge_litert", "h5py", "rich", "ml_dtypes"} & set(loaded.stdout.split())


def test_public_signatures_can_be_read():
    members = (getattr(tflkit, name) for name in dir(tflkit))
    described = [each for each in members if inspect.isfunction(each) or hasattr(each, "_fields")]
    assert len([inspect.signature(each) for each in described]) > 20
