"""How conversion scales: long chains of nodes, models of gigabytes, and many conversions in one process.

    python benchmarks/scale.py chains [--nodes 100000] [KIND ...]
    python benchmarks/scale.py large [--gigabytes 3] [--layers 48]
    python benchmarks/scale.py repeated

Times are processor times of whole processes. It needs Linux, and TensorFlow to save the large model.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.drafts import CHAINS, chain

COMMAND = [sys.executable, "-m", "tflkit_cli", "convert"]
API = [sys.executable, "-c", "import sys, tflkit; tflkit.convert(sys.argv[1]).save(sys.argv[3])"]


def measured(program: list[str], source: Path, out: Path) -> tuple[float, float]:
    """The seconds and the peak MiB of one conversion."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen([*program, source, "-o", out], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Converting {source} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def apart(work: Callable[..., None], *arguments: object) -> None:
    """A child's peak memory starts at its parent's, so the parent must stay small."""
    import multiprocessing

    process = multiprocessing.Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{work.__name__} failed.")


def chains(options: argparse.Namespace, folder: Path) -> None:
    print(f"| Chain | Through | {options.nodes // 10:,} nodes | {options.nodes:,} nodes | Ratio | Peak |")
    for kind in options.kinds or CHAINS:
        sources = [chain(kind, nodes).save(folder / f"{nodes}.pb") for nodes in (options.nodes // 10, options.nodes)]
        for name, program in (("command", COMMAND), ("API", API)):
            (short, _), (long, peak) = (measured(program, source, folder / "out.tflite") for source in sources)
            print(
                f"| {kind} | {name} | {short:.2f} s | {long:.2f} s | {long / short:.1f} | {peak:.0f} MiB |", flush=True
            )


def save_large(folder: Path, layers: int, size: int) -> None:
    """Dense layers side by side. Each weight has to be transposed."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    module = tf.Module()
    module.kernels = [tf.Variable(random.random((size, size), np.float32) - 0.5) for _ in range(layers)]
    call = tf.function(lambda x: {"y": tf.add_n([tf.tanh(x @ kernel / 64) for kernel in module.kernels])})
    tf.saved_model.save(module, str(folder / "model"), call.get_concrete_function(tf.TensorSpec([1, size])))
    x = random.random((1, size), np.float32)
    np.savez(folder / "answer.npz", x=x, y=call(x)["y"])


def run_large(folder: Path, model: Path) -> None:
    import tflkit

    answer = np.load(folder / "answer.npz")
    error = np.abs(tflkit.run(model, {"x": answer["x"]})["y"] - answer["y"]).max()
    print(f"  It runs, and differs from TensorFlow by at most {error:.1e}.", flush=True)


def large(options: argparse.Namespace, folder: Path) -> None:
    apart(save_large, folder, options.layers, round((options.gigabytes * 1e9 / 4 / options.layers) ** 0.5))
    source = folder / "model"
    for out in (folder / "first.tflite", folder / "second.tflite"):
        seconds, peak = measured(COMMAND, source, out)
        print(f"{source.name} to {out.stat().st_size / 1e9:.2f} GB: {seconds:.1f} s, {peak:.0f} MiB", flush=True)
        apart(run_large, folder, out)
        source = out


def repeated(options: argparse.Namespace, folder: Path) -> None:
    import tflkit

    for count in range(1, 201):
        tflkit.convert(options.source).save(folder / "out.tflite")
        if count in (1, 20, 100, 200):
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            print(f"After {count}: {resident / 2**20:.1f} MiB, {len(list(Path('/proc/self/fd').iterdir()))} open files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["chains", "large", "repeated"])
    parser.add_argument("kinds", nargs="*", help=f"of chain: {', '.join(CHAINS)}")
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--source", type=Path, default=Path(__file__).parents[1] / "examples" / "digits")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        {"chains": chains, "large": large, "repeated": repeated}[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
