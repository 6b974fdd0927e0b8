"""Race `tflkit convert` against TFLiteConverter as whole processes, and print a Markdown table.

Runs on Linux and macOS, which report a finished process's peak memory.
"""

# A child's peak memory starts from its parent's, so this script imports nothing large and leaves the rest to others.

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024

type Figures = dict[str, float]
"""What was measured of one converter on one model. A figure that could not be measured is absent."""


class Column(NamedTuple):
    figure: str
    title: str
    unit: float = 1
    digits: int = 0
    compared: bool = True


COLUMNS = [
    Column("time", "Time (s)", digits=2),
    Column("memory", "Peak memory (MB)", unit=1e6),
    Column("size", "File (MB)", unit=1e6, digits=2),
    Column("ops", "Ops"),
    Column("partitions", "XNNPACK partitions", compared=False),
    Column("latency", "Latency (ms)", unit=1e-3, digits=2),
]


def measure(command: list[str | Path], output: Path, runs: int) -> Figures:
    """The best time and the worst peak memory of several runs."""
    times, cpu_times, peaks = [], [], []
    for _ in range(runs):
        output.unlink(missing_ok=True)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter() - start)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                log.seek(0)
                print(f"{output.stem} failed:\n{log.read()[-600:]}", file=sys.stderr)
                return {}
        cpu_times.append(usage.ru_utime + usage.ru_stime)
        peaks.append(usage.ru_maxrss * MAXRSS_BYTES)
    return {"time": min(times), "cpu": min(cpu_times), "memory": max(peaks), "size": output.stat().st_size}


def race(source: Path, tflkit: str, options: argparse.Namespace) -> tuple[Figures, Figures]:
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "tflkit.tflite"), Path(scratch, "TFLiteConverter.tflite")
        figures = {
            ours: measure([tflkit, "convert", source, "-o", ours], ours, options.runs),
            theirs: measure([sys.executable, HERE / "peer.py", source, theirs], theirs, options.peer_runs),
        }
        if converted := [file for file in figures if figures[file]]:
            settings = [f"--unknown-size={options.unknown_size}", f"--seconds={options.seconds}"]
            timed = subprocess.run(
                [sys.executable, HERE / "latency.py", *converted, *settings], stdout=subprocess.PIPE, check=False
            )
            for file, more in json.loads(timed.stdout or "{}").items():
                figures[Path(file)] |= more
    return figures[ours], figures[theirs]


def advantage(column: Column, ours: Figures, theirs: Figures) -> float | None:
    if column.compared and ours.get(column.figure) and theirs.get(column.figure):
        return theirs[column.figure] / ours[column.figure]
    return None


def cell(column: Column, ours: Figures, theirs: Figures) -> str:
    pair = " / ".join(
        f"{figures[column.figure] / column.unit:,.{column.digits}f}" if column.figure in figures else "failed"
        for figures in (ours, theirs)
    )
    ratio = advantage(column, ours, theirs)
    return f"{pair} ({ratio:.2f}x)" if ratio else pair


def mean_cell(column: Column, results: list[tuple[Figures, Figures]]) -> str:
    ratios = [ratio for result in results if (ratio := advantage(column, *result))]
    if not ratios:
        return ""
    coverage = "" if len(ratios) == len(results) else f" ({len(ratios)} of {len(results)} models)"
    return f"**{statistics.geometric_mean(ratios):.2f}x**{coverage}"


def table(names: list[str], results: list[tuple[Figures, Figures]]) -> str:
    rows = [["Model", *(column.title for column in COLUMNS)], ["---", *["---:"] * len(COLUMNS)]]
    for name, result in zip(names, results, strict=True):
        rows.append([name.replace("|", r"\|"), *(cell(column, *result) for column in COLUMNS)])
    rows.append(["**Geometric mean**", *(mean_cell(column, results) for column in COLUMNS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def own_models() -> list[Path]:
    subprocess.run([sys.executable, HERE / "models.py"], stdout=sys.stderr, check=True)
    return sorted((HERE / "models").glob("[!.]*"))


def labels(sources: list[Path]) -> list[str]:
    """The shortest trailing part of each path that tells them all apart."""
    paths = [source.resolve() for source in sources]
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="SavedModels or Keras files (default: see models.py)")
    parser.add_argument("--runs", type=int, default=5, help="conversions by tflkit, of which the fastest counts")
    parser.add_argument("--peer-runs", type=int, default=2, help="conversions by TFLiteConverter, likewise")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each pair of results")
    parser.add_argument("--unknown-size", type=int, default=1, help="for unknown dimensions; an unknown batch is 1")
    options = parser.parse_args()
    tflkit = shutil.which("tflkit", path=sysconfig.get_path("scripts")) or shutil.which("tflkit")
    if not tflkit:
        parser.error("the tflkit command is not installed")

    sources = options.sources or own_models()
    results = []
    for source in sources:
        print(f"Converting {source}", file=sys.stderr)
        results.append(race(source, tflkit, options))
    print(table(labels(sources), results))
    print("\nEach cell is tflkit / TFLiteConverter. A ratio above 1 is in tflkit's favour.")


if __name__ == "__main__":
    main()
