"""The little that a reader must know about TensorFlow's ops."""

from typing import NamedTuple

from tflkit.generated.tensorflow_ops import OUTPUTS
from tflkit.readers.protos import Message, damaged


class OpFacts(NamedTuple):
    outputs: tuple[str, ...] = ()  # "name", or "name*attribute" for a list; left empty when there is only one

    def first_result(self, output: str, node: Message) -> int:
        """Where the output called `output` starts among all the results of `node`."""
        if not self.outputs:
            return 0
        start = 0
        for entry in self.outputs:
            name, _, length_attribute = entry.partition("*")
            if name == output:
                return start
            if not length_attribute:
                start += 1
            elif length_attribute in node.attr:  # one that was dropped as a default stands for an empty list
                length = node.attr[length_attribute]
                start += max(length.i, len(length.list.type))
        raise damaged(f"node {node.name!r} has no output {output!r}")


def facts_from(op_def: Message) -> OpFacts:
    outputs = []
    for output in op_def.output_arg:
        length_attribute = output.number_attr or output.type_list_attr
        outputs.append(f"{output.name}*{length_attribute}" if length_attribute else output.name)
    return OpFacts(tuple(outputs) if len(outputs) > 1 else ())


def tabulated_facts(op: str) -> OpFacts:
    return OpFacts(tuple(OUTPUTS.get(op, "").split()))
