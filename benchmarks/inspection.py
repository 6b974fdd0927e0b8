"""Time `tflkit inspect` and `tflkit check` beside `tf.lite.experimental.Analyzer`, as whole processes."""

import argparse
import sys
import tempfile
from pathlib import Path

from convert import measure

ANALYZER = """
import contextlib, sys
import tensorflow as tf

with open(sys.argv[2], "w", encoding="utf-8") as report, contextlib.redirect_stdout(report):
    tf.lite.experimental.Analyzer.analyze(model_path=sys.argv[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite files")
    parser.add_argument("--runs", type=int, default=5, help="runs of each command, of which the fastest counts")
    options = parser.parse_args()
    tflkit = [sys.executable, "-m", "tflkit_cli"]
    budget = ["--no-config", "--max-size=1TB", "--max-arena=1TB", "--max-macs=1000T"]

    print("| Model | Command | Time (s) | CPU time (s) | Peak memory (MB) |\n| --- | --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.txt")
        for model in options.models:
            commands = {
                "tflkit inspect": [*tflkit, "inspect", model, "-o", report],
                "tflkit check": [*tflkit, "check", model, *budget, "-o", report],
                "tf.lite.experimental.Analyzer": [sys.executable, "-c", ANALYZER, model, report],
            }
            for name, command in commands.items():
                if figures := measure(command, report, options.runs):
                    cells = [f"{figures['time']:.2f}", f"{figures['cpu']:.2f}", f"{figures['memory'] / 1e6:,.0f}"]
                    print(f"| {model.name} | `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
