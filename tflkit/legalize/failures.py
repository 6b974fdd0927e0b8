"""Nodes that could not be lowered. Lowering goes on past them, so that one report names them all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tflkit.errors import ConversionError, listing
from tflkit.legalize.operands import Abstract

NO_RULE = "no rule lowers it to TFLite builtins"

# What a rule raises when a damaged file gives it inputs or attributes that TensorFlow would have refused.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Problem(NamedTuple):
    op: str
    node: str
    reason: str
    cause: Exception | None = None


class Failure(Abstract):
    """Stands for the results of a node that failed, or that reads one that did. Harmless until something needs it."""

    description = "tensor that could not be converted"

    def __init__(self, problem: Problem | None = None, causes: Sequence[Failure] = ()) -> None:
        self.problem = problem
        self.causes = causes


class Blocked(Exception):
    """Raised by a rule that needs results which failed, such as those of a loop's body."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        self.failures = failures


def failures_among(operands: Iterable[object]) -> list[Failure]:
    return [operand for operand in operands if isinstance(operand, Failure)]


def report(failures: Iterable[Failure], most_names: int = 3) -> ConversionError:
    """One error for all that led to `failures`, by type of op."""
    found = list(dict.fromkeys(failures))
    seen = set(found)
    for failure in found:
        unseen = [cause for cause in failure.causes if cause not in seen]
        found.extend(unseen)
        seen.update(unseen)
    problems = [failure.problem for failure in reversed(found) if failure.problem]
    nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for problem in problems:
        nodes[problem.op, problem.reason][problem.node] = None
    lines = [f"  {op} at {listing(names, most_names)}: {reason}." for (op, reason), names in sorted(nodes.items())]
    if any(problem.reason == NO_RULE for problem in problems):
        lines.append(
            "To get past an op, cut the graph around it with --input and --output, choose another --signature, "
            "lower it yourself with --plugin, or keep it for a kernel of your own with --custom-op."
        )
    error = ConversionError("\n".join(["The model cannot be converted:", *lines]))
    error.problems = problems
    error.__cause__ = next((problem.cause for problem in problems if problem.cause), None)
    return error
