"""Keeping constants from taking more room than they did in the source."""

from collections.abc import Hashable, Iterator

from tflkit import ops
from tflkit.ir import ABSENT, Builder, Const, Module, Node, Value, rewrite, rewrites
from tflkit.ir.folding import Folded, source_bytes
from tflkit.passes.sharing import origin

_FREE_GROWTH = 16 << 10
_FREE_SHARE_OF_WEIGHTS = 1 / 1000
_FREE_FACTOR = 2  # so that batch norm may still fold into float16 weights


def constants_of(module: Module) -> Iterator[Const]:
    for graph in module.graphs():
        for node in (*graph.nodes, graph.returns):
            yield from (value for value in node.inputs if isinstance(value, Const))


def unfold_grown_constants(module: Module) -> None:
    """Compute at run time what folding made much larger than its ingredients, such as a big tile or mask."""
    stored = {origin(constant) for constant in constants_of(module)}
    allowance = max(_FREE_GROWTH, sum(constant.nbytes for constant in stored) * _FREE_SHARE_OF_WEIGHTS)

    def has_grown(value: Value) -> bool:
        return isinstance(value, Folded) and value.nbytes > max(allowance, _FREE_FACTOR * source_bytes(value))

    def computed(value: Value, builder: Builder, done: dict[Hashable, Value]) -> Value:
        if not isinstance(value, Folded) or value.nbytes <= source_bytes(value):
            return value
        if value.key not in done:
            op, inputs, options = value.recipe
            done[value.key] = builder.add(op, [computed(x, builder, done) for x in inputs], options)[value.result]
        return done[value.key]

    for graph in module.graphs():
        done: dict[Hashable, Value] = {}
        with Builder(graph) as builder, builder.verbatim():
            for node in [node for node in (*graph.nodes, graph.returns) if any(map(has_grown, node.inputs))]:
                builder.move_to(node)
                node.set_inputs([computed(x, builder, done) if has_grown(x) else x for x in node.inputs])


def store_tied_weights_once(module: Module) -> None:
    """Where a matrix is stored both ways round, a dense layer reads the other copy with a matrix product."""
    layouts: dict[Hashable, dict[bool, Const]] = {}
    for constant in constants_of(module):
        if constant.rank == 2 and constant.nbytes > _FREE_GROWTH:
            key, transposed = _orientation(constant)
            layouts.setdefault(key, {})[transposed] = constant
    tied = {key: pair for key, pair in layouts.items() if len(pair) == 2}
    if not tied:
        return
    # A layout that something other than a dense layer reads has to stay.
    kept = dict.fromkeys(tied, True)
    for graph in module.graphs():
        for node in graph.nodes:
            if node.op is not ops.FULLY_CONNECTED:
                kept.update(
                    _orientation(value) for value in node.inputs if isinstance(value, Const) and value.rank == 2
                )

    @rewrites(ops.FULLY_CONNECTED)
    def read_other_copy(node: Node) -> Value | None:
        x, weights, bias = (*node.inputs, ABSENT)[:3]
        key, transposed = _orientation(weights)
        if key not in tied or kept[key] == transposed or x.rank < 2 or x.shape[:-1] != node.output.shape[:-1]:
            return None
        product = ops.BATCH_MATMUL(x, tied[key][not transposed])
        return product if bias is ABSENT else product + bias

    for graph in module.graphs():
        rewrite(graph, [read_other_copy], merge_and_fold=False)


def _orientation(matrix: Value) -> tuple[Hashable, bool]:
    """What the matrix is a copy of, and whether it is transposed."""
    transposed = False
    while isinstance(matrix, Folded) and matrix.recipe.op is ops.TRANSPOSE:
        transposed ^= matrix.axis(matrix.recipe.inputs[1].ints()[0]) != 0
        matrix = matrix.recipe.inputs[0]
    return matrix.key, transposed
