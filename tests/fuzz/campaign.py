"""Fuzz with atheris, on Linux: `python -m tests.fuzz.campaign SEEDS FINDINGS`. See docs/testing.md."""

import argparse
import json
import os
import pkgutil
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from importlib import import_module
from pathlib import Path

MOST_SECONDS = 10  # of processor time, for one case
MOST_BYTES = 3 << 30  # of address space
_SEEDS = {"graph": 400, "keras_config": 150, "tflite": 100}


class Hang(BaseException):
    """No `except Exception` can swallow it."""


def _hang(number, frame):
    raise Hang


def try_capped(case, scratch=None):
    """The number of uses that worked. Raises `Hang`, `MemoryError`, or whatever the product let through."""
    from tests.fuzz.cases import attempt

    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            return attempt(case, Path(folder))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def fault_name(error):
    """The type of an error and the last line of the product that it passed, so that each fault is kept once."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "tflkit" in Path(frame.filename).parts[-5:]] or frames
    return f"{type(error).__name__}-{Path(last[-1].filename).stem}-{last[-1].name}"


def some_seeds(folder):
    """Trying them all would take minutes, and the common kinds would crowd out the others."""
    from tests.fuzz.cases import Case

    seeds, counts = [file.read_bytes() for file in folder.iterdir()], Counter()
    random.shuffle(seeds)
    for packed in seeds:
        counts[kind := Case.unpacked(packed).kind] += 1
        if counts[kind] <= _SEEDS.get(kind, 40):
            yield packed


def fuzz(options):
    import atheris

    with atheris.instrument_imports(include=["tflkit"], exclude=["tflkit.generated"]):
        import tflkit

        for module in pkgutil.walk_packages(tflkit.__path__, "tflkit."):
            if not module.name.startswith(("tflkit.live", "tflkit.execution", "tflkit.quantize", "tflkit.runtime")):
                import_module(module.name)
    from tests.fuzz.cases import LONGEST, Case
    from tests.fuzz.mutations import mutated

    tried, accepted, faults = Counter(), Counter(), Counter()
    start, start_cpu = time.monotonic(), time.process_time()

    def mutate(packed, longest, seed):
        case = mutated(Case.unpacked(packed), random.Random(seed), lambda data: atheris.Mutate(data, len(data) + 16))
        return case.packed() if len(case.packed()) <= longest else packed

    def try_one(packed):
        if not packed:
            return
        case = Case.unpacked(packed)
        tried[case.kind] += 1
        try:
            accepted[case.kind] += bool(try_capped(case))
        except (Exception, Hang) as error:
            name = f"{case.kind}-{fault_name(error)}"
            faults[name] += 1
            if faults[name] == 1:
                (options.findings / f"{name}.case").write_bytes(packed)
                (options.findings / f"{name}.txt").write_text(traceback.format_exc(), errors="replace")
        if tried.total() % 20 == 0:  # libFuzzer ends the process itself
            minutes = {
                "minutes": (time.monotonic() - start) / 60,
                "cpu_minutes": (time.process_time() - start_cpu) / 60,
            }
            summary = {**minutes, "tried": tried, "accepted": accepted, "faults": faults}
            (options.findings / "summary.json").write_text(json.dumps(summary, indent=1))

    options.findings.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={round(options.minutes * 60)}", f"-max_len={LONGEST}", "-timeout=600", "-mutate_depth=2"]
    flags += [f"-artifact_prefix={options.findings}/", "-rss_limit_mb=0", "-reload=0"]
    with tempfile.TemporaryDirectory() as corpus:
        for number, packed in enumerate(some_seeds(options.seeds)):
            Path(corpus, str(number)).write_bytes(packed)
        atheris.Setup([sys.argv[0], corpus, *flags], try_one, custom_mutator=mutate)
        atheris.Fuzz()


def replay(options):
    from tests.fuzz.cases import Case

    for file in sorted(options.findings.glob("*.case")):
        try:
            try_capped(Case.unpacked(file.read_bytes()))
        except Exception, Hang:
            print(file.name, traceback.format_exc(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=Path)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--replay", action="store_true", help="only show which of the findings still fail")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, _hang)
    warnings.simplefilter("ignore")
    (replay if options.replay else fuzz)(options)


if __name__ == "__main__":
    main()
