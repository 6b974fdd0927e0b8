"""Making loops and branches fast. docs/control-flow.md has the measurements behind the choices."""

from collections import Counter
from collections.abc import Iterator

from tflkit import ops
from tflkit.ir import Const, Graph, Module, Node, rewrite
from tflkit.passes.loops.blocking import write_in_blocks
from tflkit.passes.loops.hoisting import hoist
from tflkit.passes.loops.loop import Loop
from tflkit.passes.loops.pruning import prune_branch, prune_loop
from tflkit.passes.loops.unrolling import join_written_rows, unroll

__all__ = ["optimize_loops", "unroll_loops"]

_MOST_NODES_WORTH_UNROLLING = 640
_MOST_WEIGHT_BYTES_WORTH_UNROLLING = 8 << 20  # XNNPACK packs the weights anew for each copy, which overflows the cache
_MOST_NODES_UNROLLED = 200_000


def optimize_loops(module: Module, *, for_speed: bool = True) -> None:
    """Drop what nothing reads, move work out of loops, unroll short ones, and spare long ones their copying."""
    regions = list(_regions(module))
    for graph, node in regions:  # outer ones first, since what they drop is no longer needed of inner ones
        _prune(graph, node)
    for graph, node in reversed(regions):
        _prune(graph, node)
        if node.op is ops.WHILE and node in graph.nodes:
            loop = Loop(graph, node)
            hoist(loop)
            prune_loop(loop)
            if for_speed and not unroll(loop, _steps_worth_unrolling(loop)):
                write_in_blocks(loop)
    for graph in module.graphs():
        rewrite(graph, [join_written_rows], merge_and_fold=False)


def unroll_loops(module: Module) -> None:
    """Unroll every loop whose number of steps is fixed, for targets without WHILE. Run it before the optimizer."""
    while True:  # the bounds of an inner loop may be fixed only once the outer one is unrolled
        unrolled = False
        for graph, node in reversed(list(_regions(module))):
            if node.op is ops.WHILE and node in graph.nodes:
                loop = Loop(graph, node)
                hoist(loop)
                prune_loop(loop)
                unrolled |= unroll(loop, _MOST_NODES_UNROLLED // _size(loop))
        if not unrolled:
            break
    for graph in module.graphs():
        rewrite(graph, [join_written_rows], merge_and_fold=False)


def _steps_worth_unrolling(loop: Loop) -> int:
    nodes = loop.nodes_within()
    weights = sum(value.nbytes for node in nodes for value in node.inputs if isinstance(value, Const))
    return max(min(_MOST_NODES_WORTH_UNROLLING // _size(loop), _MOST_WEIGHT_BYTES_WORTH_UNROLLING // (weights + 1)), 1)


def _size(loop: Loop) -> int:
    return len(loop.nodes_within()) or 1


def _prune(graph: Graph, node: Node) -> None:
    if node in graph.nodes and node.op is ops.WHILE:
        prune_loop(Loop(graph, node))
    elif node in graph.nodes:
        prune_branch(graph, node)


def _regions(module: Module) -> Iterator[tuple[Graph, Node]]:
    """The WHILE and IF nodes that have their graphs to themselves: callers first, and last to first in each graph."""
    callers = [(graph, node) for graph in module.graphs() for node in reversed(graph.schedule()) if node.op.stateful]
    uses = Counter([*module.roots, *(callee for _, node in callers for callee in node.subgraphs)])
    for graph, node in callers:
        if node.op in (ops.WHILE, ops.IF) and all(uses[callee] == 1 for callee in node.subgraphs):
            yield graph, node
