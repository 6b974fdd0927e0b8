"""Judge many seeds: `python -m tests.hunt.campaign FIRST COUNT`. Faults are printed shrunk, and then the totals."""

import argparse
import gc
import multiprocessing
import sys
from collections import Counter


def work(seeds, options, pipe):
    from tests.hunt.generator import generate
    from tests.hunt.judge import FAULTS, judge, judge_peer
    from tests.hunt.shrinker import shrink

    gc.freeze()  # collections would spend their time on TensorFlow's modules
    decide = judge_peer if options.peer else judge
    for seed in seeds:
        program = generate(seed)
        verdict = decide(program)
        is_ours = not verdict.where.startswith("peer")
        if verdict.kind in (*FAULTS, "refused"):
            program = shrink(program, verdict, decide) if is_ours else program
            _, where, detail = decide(program) if is_ours else verdict
            print(f"# seed {seed}: {verdict.kind}: {where}: {detail}\n{program}\n", flush=True)
        pipe.send((verdict.kind if is_ours else f"peer {verdict.kind}", is_ours and verdict.kind in FAULTS))


def verdicts(seeds, options):
    """A worker that dies, as TensorFlow makes it do on some odd shapes, costs only the seed that it was on."""
    context = multiprocessing.get_context("spawn")
    pending = list(seeds)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(pending, options, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while pending:
                yield receiver.recv()
                pending.pop(0)
        except EOFError:
            print(f"# seed {pending.pop(0)}: the worker died\n", flush=True)
            yield "worker died", True
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--peer", action="store_true", help="judge TFLiteConverter in the place of tflkit")
    options = parser.parse_args()
    totals, failed = Counter(), False
    for kind, is_fault in verdicts(range(options.first, options.first + options.count), options):
        totals[kind] += 1
        failed |= is_fault
        if totals.total() % 500 == 0 or totals.total() == options.count:
            print(f"# {totals.total()} graphs: {dict(totals.most_common())}\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
