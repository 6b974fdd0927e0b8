"""Write tflkit/generated/tensorflow_ops.py from the op registry of the installed TensorFlow."""

from pathlib import Path

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_registry

from tflkit.readers.op_facts import facts_from

TABLE = Path(__file__).resolve().parent.parent / "tflkit" / "generated" / "tensorflow_ops.py"


def main() -> None:
    offered = {*dir(tf.raw_ops), *dir(gen_xla_ops)}
    names = sorted(name for name in offered if not name.startswith("_") and op_def_registry.get(name))
    facts = {name: facts_from(op_def_registry.get(name)) for name in names}
    lines = [
        "# Written by schema/tabulate_ops.py. Do not edit.",
        "",
        f"TENSORFLOW_VERSION = {tf.__version__!r}",
        "",
        "# The named outputs of each op that has several. A list is followed by the attribute that gives its length.",
        "OUTPUTS = {",
        *(f"    {name!r}: {' '.join(op.outputs)!r}," for name, op in facts.items() if op.outputs),
        "}",
    ]
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
