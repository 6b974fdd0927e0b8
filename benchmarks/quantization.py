"""Quantize models with tflkit and with TFLiteConverter, and compare accuracy, size, latency and conversion time.

Each CASE is NAME:SCHEME, or NAME:SCHEME:integer-only. The folder ZOO/NAME holds a SavedModel `model`, and
`calibration.npz` and `evaluation.npz` with samples stacked on a new first axis.
A model without those is judged on noise from 0 to 255.
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
from latency import prepare, race

import tflkit
from tflkit.runtime import Runner

NOISE_SAMPLES = 16

PEER = """
import sys, numpy as np, tensorflow as tf
source, out, scheme, calibration = sys.argv[1:]
converter = tf.lite.TFLiteConverter.from_saved_model(source)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
if scheme == "int8":
    stacks = dict(np.load(calibration))
    converter.representative_dataset = lambda: (dict(zip(stacks, sample)) for sample in zip(*stacks.values()))
content = converter.convert()
open(out, "wb").write(content)
"""


def timed(command: list[object], out: Path) -> None:
    """Run a converter as a whole process, and keep its processor time beside its result."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    out.with_suffix(".seconds").write_text(str(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))


def evaluation_samples(folder: Path, runner: Runner) -> list[dict[str, np.ndarray]]:
    if (folder / "evaluation.npz").exists():
        stacks = dict(np.load(folder / "evaluation.npz"))
        return [dict(zip(stacks, sample, strict=True)) for sample in zip(*stacks.values(), strict=True)]
    random = np.random.default_rng(0)
    shapes = {name: [size if isinstance(size, int) else 1 for size in x.shape] for name, x in runner.inputs.items()}
    return [
        {name: 255 * random.random(shape, np.float32) for name, shape in shapes.items()} for _ in range(NOISE_SAMPLES)
    ]


def accuracy(folder: Path, baseline: Path, file: Path) -> str:
    """The SNR, how often the top class agrees, and for text how well the similarities of all pairs keep their order."""
    runners = Runner(baseline), Runner(file)
    signal = error = 0.0
    agreements, embeddings = [], []
    for sample in evaluation_samples(folder, runners[0]):
        [expected], [actual] = (runner(sample).values() for runner in runners)
        signal += np.square(expected, dtype=np.float64).sum()
        error += np.square(actual - expected, dtype=np.float64).sum()
        counted = sample.get("attention_mask", np.ones(expected.shape[:-1])) > 0
        agreements.extend((expected.argmax(-1) == actual.argmax(-1))[counted])
        embeddings.append([output[counted].mean(axis=0) for output in (expected, actual)])
    text = f"{10 * np.log10(signal / error):5.1f} dB  top-1 {np.mean(agreements):6.1%}"
    if "attention_mask" in runners[0].inputs:
        ranks = [pair_ranks(vectors) for vectors in np.swapaxes(embeddings, 0, 1)]
        text += f"  rank correlation {np.corrcoef(ranks)[0, 1]:.3f}"
    return text


def pair_ranks(vectors: np.ndarray) -> np.ndarray:
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (directions @ directions.T)[np.triu_indices(len(vectors), 1)].argsort().argsort()


def compare(case: str, options: argparse.Namespace) -> None:
    name, scheme, *flags = case.split(":")
    folder = options.zoo / name
    source, calibration = folder / "model", folder / "calibration.npz"
    files = {"float": options.out / f"{name}.tflite", "tflkit": options.out / f"{case.replace(':', '-')}.tflite"}
    tflkit.convert(source).save(files["float"])
    command = [sys.executable, "-m", "tflkit_cli", "convert", source, "-o", files["tflkit"], "--quantize", scheme]
    command += [f"--{flag}" for flag in flags] + (["--calibration", calibration] if calibration.exists() else [])
    timed(command, files["tflkit"])
    if scheme in ("int8", "dynamic") and not flags:
        files["peer"] = (options.peer_out or options.out) / f"{name}-{scheme}-peer.tflite"
        if not (options.peer_out and files["peer"].exists()):
            timed([sys.executable, "-c", PEER, source, files["peer"], scheme, calibration], files["peer"])
    latencies = race({file: prepare(file, 1) for file in files.values()}, options.seconds)
    print(case)
    for label, file in files.items():
        line = f"  {label:7}{file.stat().st_size:13,} bytes {latencies[file] * 1e3:8.2f} ms"
        if label != "float":
            seconds = float(file.with_suffix(".seconds").read_text())
            line += f"  converts in {seconds:5.1f} s  {accuracy(folder, files['float'], file)}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("cases", nargs="+", metavar="CASE")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent / "models", help="for the results")
    parser.add_argument("--peer-out", type=Path, help="keep TFLiteConverter's results here, and use them again")
    parser.add_argument("--seconds", type=float, default=2, help="for timing the results of each case")
    options = parser.parse_args()
    for folder in filter(None, (options.out, options.peer_out)):
        folder.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        compare(case, options)


if __name__ == "__main__":
    main()
