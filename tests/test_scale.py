"""What keeps time and memory in step with a model's size. benchmarks/scale.py measures them."""

import gc
import os
import subprocess
import sys
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tflkit
from tests.support import files, runtimes
from tests.support.drafts import CHAINS, chain
from tflkit import ops
from tflkit.flatbuffer import writer
from tflkit.ir import Builder, Const, Graph, Node, garbage, paging

DIGITS = Path(__file__).parents[1] / "examples" / "digits"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def calls_to_convert(source):
    calls = Counter()
    sys.setprofile(lambda frame, event, argument: calls.update([event]))
    try:
        bytes(tflkit.convert(source))
    finally:
        sys.setprofile(None)
    return calls["call"] + calls["c_call"]


@pytest.mark.parametrize("kind", sorted(CHAINS.keys() - {"growing", "halving"}))
def test_work_grows_as_a_chain_does(tmp_path, kind):
    short, long = (chain(kind, nodes).save(tmp_path / f"{nodes}.pb") for nodes in (100, 400))
    bytes(tflkit.convert(short))  # imports what it needs
    assert calls_to_convert(long) < 4.5 * calls_to_convert(short)


@pytest.mark.parametrize(("kind", "rows"), [("halving", 6), ("squaring", None)])
def test_endless_arithmetic_on_sizes_is_left_to_the_runtime(tmp_path, kind, rows):
    model = tflkit.convert(chain(kind, 3000).save(tmp_path / "chain.pb"))
    wrapped = 16
    for _ in range(750):
        wrapped = (wrapped * wrapped + 1) % 2**32
    for [got] in runtimes.run_everywhere(model, np.ones((1, 4, 4), np.float32)).values():
        assert got.shape == (rows, 4, 4) if rows else int(got) % 2**32 == wrapped


def test_transposes_between_all_ops_of_a_chain_cancel(tmp_path):
    model = tflkit.convert(chain("transposes", 61).save(tmp_path / "chain.pb"))
    assert Counter(node.op.name for node in model.module.roots[0].nodes) == {"TANH": 20}
    want = x = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    for _ in range(20):
        want = np.tanh(want)
    for runtime, got in runtimes.run_everywhere(model, x).items():
        runtimes.assert_close(got, [want], 1e-5, runtime)


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (paging, writer):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)


@pytest.mark.parametrize(
    "view",
    [np.ravel, np.transpose, np.flip, lambda x: x.swapaxes(1, 2), lambda x: np.broadcast_to(x[0, 0, 0], x.shape)],
)
def test_blocks_hold_the_elements_in_order(small_blocks, view):
    array = view(np.arange(3 * 5 * 300, dtype=np.int32).reshape(3, 5, 300))
    blocks = list(paging.byte_blocks(array))
    assert b"".join(blocks) == array.tobytes()
    assert max(map(len, blocks)) <= 1000


@pytest.mark.parametrize("scale", [2.0, np.arange(100.0), np.arange(90.0)[:, None]], ids=["all", "columns", "rows"])
def test_arithmetic_on_a_large_weight_is_done_in_parts(small_blocks, scale):
    weight, scale = np.arange(9000, dtype=np.float32).reshape(100, 90), np.float32(scale)
    with Builder(Graph("folding")):
        parts = list((-(ops.TRANSPOSE(Const(weight), [1, 0]) * scale)).parts())
    assert max(part.nbytes for part in parts) <= 1000
    np.testing.assert_array_equal(np.concatenate(parts), -(weight.T * scale))


def test_blocks_change_nothing_in_the_file(request):
    whole = bytes(tflkit.convert(DIGITS))
    request.getfixturevalue("small_blocks")
    assert bytes(tflkit.convert(DIGITS)) == whole


@pytest.mark.parametrize(("last", "copies"), [(0, 1), (1, 2)])
def test_weights_that_start_alike_are_compared_to_the_end(tmp_path, small_blocks, last, copies):
    sketch, weights = files.Sketch(), np.zeros((2, 10_000), np.float32)
    weights[1, -1] = last
    sketch.returning(*(sketch.const(f"w{at}", row) for at, row in enumerate(weights)))
    content = bytes(tflkit.load(files.saved(tmp_path / "model.tflite", sketch)))
    assert len(content) // weights[0].nbytes == copies
    for got in runtimes.run_everywhere(content).values():
        np.testing.assert_array_equal(got, weights)


def test_only_a_long_write_reports_progress(tmp_path, request):
    events = []

    def progress(steps, title):
        yield from (events.append(title) for _ in steps)
        events.append("done")

    model = tflkit.convert(DIGITS, progress=progress)
    model.save(tmp_path / "model.tflite")
    assert not events
    request.getfixturevalue("small_blocks")
    model.save(tmp_path / "model.tflite")
    assert events[:3] + events[-1:] == ["Writing"] * 3 + ["done"]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_not_in_a_pipe(tmp_path):
    script = "import tflkit.ir.paging as paging, tflkit_cli; paging.BLOCK_BYTES = 8000; tflkit_cli.main()"
    command = [sys.executable, "-c", script, "convert", DIGITS, "-o", tmp_path / "model.tflite"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = os.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"Writing" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


@linux_only
def test_pages_of_a_mapped_file_are_given_back(tmp_path, monkeypatch):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    monkeypatch.setattr(paging, "BLOCK_BYTES", 4 << 20)
    np.ones(16 << 20, np.float32).tofile(tmp_path / "weights")
    with (tmp_path / "weights").open("rb") as file:
        matrix = np.frombuffer(paging.map_file(file.fileno()), np.float32).reshape(4096, 4096)
    before = resident_bytes()
    assert max(resident_bytes() for _ in paging.byte_blocks(matrix.T)) - before < matrix.nbytes / 2


@linux_only
def test_conversions_leave_nothing_behind(tmp_path):
    def leftovers(rounds):
        for _ in range(rounds):
            tflkit.convert(DIGITS).save(tmp_path / "first.tflite")
            tflkit.convert(tmp_path / "first.tflite").save(tmp_path / "second.tflite")
        gc.collect()
        return sum(type(each) is Node for each in gc.get_objects()), len(list(Path("/proc/self/fd").iterdir()))

    assert leftovers(1) == leftovers(5)


def test_earlier_graphs_are_collected_without_being_asked(monkeypatch):
    monkeypatch.setattr(garbage, "_MOST_UNCOLLECTED", 0)
    earlier = weakref.ref(tflkit.convert(DIGITS).module.roots[0])
    tflkit.convert(DIGITS)
    assert earlier() is None


@pytest.mark.parametrize("is_on", [False, True])
def test_the_collector_is_left_as_it_was(tmp_path, is_on):
    (gc.enable if is_on else gc.disable)()
    with pytest.raises(tflkit.SourceError):
        tflkit.convert(tmp_path / "missing")
    was_on = gc.isenabled()
    gc.enable()
    assert was_on == is_on
