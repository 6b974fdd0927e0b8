"""Removing transposes.

A region is a connected set of ops that work in any layout. Its layout changes as a whole, and only if that leaves
fewer bytes to transpose along its border. Local rules then merge and absorb the transposes that meet there.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Builder, Const, Graph, Node, Value, rewrites
from tflkit.ir.op import AxisRoles
from tflkit.passes.facts import has_constant_form

Permutation = tuple[int, ...]

_ALONG_LAST_AXIS = (ops.SOFTMAX, ops.LOG_SOFTMAX, ops.L2_NORMALIZATION)
_SLICE_ROLES = AxisRoles(rows=(1, 2, 3))


def _permutation_of(node: Node | None) -> Permutation | None:
    if node and node.op is ops.TRANSPOSE and isinstance(node.inputs[1], Const):
        if node.inputs[0].quantization == node.output.quantization:
            return tuple(map(node.output.axis, node.inputs[1].ints()))
    return None


def _inverse(permutation: Sequence[int]) -> Permutation:
    return tuple(permutation.index(axis) for axis in range(len(permutation)))


def _then(first: Sequence[int], second: Sequence[int]) -> Permutation:
    return tuple(first[axis] for axis in second)


@rewrites(ops.TRANSPOSE, quantized=True)
def simplify_transpose(node: Node) -> Value | None:
    """Two in a row become one, and one that moves only axes of size 1 becomes a reshape."""
    if not (permutation := _permutation_of(node)):
        return None
    x = node.inputs[0]
    if earlier := _permutation_of(x.node):
        return emit.transpose(x.inputs[0], _then(earlier, permutation))
    is_identity = permutation == tuple(range(x.rank))
    if is_identity or (_keeps_order(x, permutation) and has_constant_form(node.output.shape)):
        return emit.reshape(x, node.output.shape)
    return None


@rewrites(ops.BATCH_MATMUL)
def transpose_into_product(node: Node) -> Value | None:
    """Only on the right: XNNPACK does not take a product that transposes its left operand."""
    x, y = node.inputs
    if _permutation_of(y.node) == (*range(y.rank - 2), y.rank - 1, y.rank - 2):
        return node.rebuilt(x, y.inputs[0], adj_y=not node.options["adj_y"])
    return None


@rewrites(ops.TRANSPOSE)
def transpose_of_product(node: Node) -> Value | None:
    """transpose(transpose(a) @ b)  becomes  transpose(b) @ a, in flags."""
    y = node.inputs[0]
    if y.op is ops.BATCH_MATMUL and y.used_once and not y.producer.is_quantized and y.producer.options["adj_y"]:
        if _permutation_of(node) == (*range(y.rank - 2), y.rank - 1, y.rank - 2):
            return y.producer.rebuilt(*y.inputs[::-1], adj_x=False, adj_y=not y.producer.options["adj_x"])
    return None


RULES = (simplify_transpose, transpose_into_product, transpose_of_product)


def change_layouts(graph: Graph) -> bool:
    """Give each region that borders a transpose the layout on its other side, if that pays. Tells whether any did."""
    visited: set[tuple[Node, Permutation]] = set()
    changed = False
    with Builder(graph) as builder:
        for seed, permutation in list(_seeds(graph)):
            if seed in graph.nodes and (seed, permutation) not in visited and _can_permute(seed, permutation):
                region = _region(seed, permutation)
                visited.update((node, permutation) for node in region)
                if _bytes_saved(region, permutation) > 0:
                    for node in region:
                        _permute_node(builder, node, permutation)
                    changed = True
    return changed


def _seeds(graph: Graph) -> Iterator[tuple[Node, Permutation]]:
    """Each neighbour of a transpose, with the change of layout that would cancel it."""
    for node in graph.nodes:
        if permutation := _permutation_of(node):
            yield from ((user, _inverse(permutation)) for user in node.output.users)
            if (producer := node.inputs[0].node) and all(x.rank <= len(permutation) for x in _tensors(producer)):
                yield producer, permutation


def _roles(node: Node) -> AxisRoles | None:
    if node.op is ops.STRIDED_SLICE:
        return _SLICE_ROLES if node.inputs[1].size == node.output.rank == node.inputs[0].rank else None
    return node.op.layout


def _tensors(node: Node) -> Sequence[Value]:
    """The inputs that have a layout."""
    return node.inputs if node.op.elementwise else [value for value in node.data_inputs if value.rank]


def _can_permute(node: Node, permutation: Permutation) -> bool:
    rank, values = len(permutation), node.inputs + node.outputs
    if any(value.quantization and value.quantization.per_axis for value in values) or not node.op.infer:
        return False
    if node.op.elementwise:
        return node.output.rank == rank and all(x.rank == rank or has_constant_form(x.shape) for x in node.inputs)
    if {x.rank for x in _tensors(node)} != {rank}:
        return False
    if node.op in _ALONG_LAST_AXIS:
        return permutation[-1] == rank - 1
    if not (roles := _roles(node)) or (node.is_quantized and "keep_dims" in node.options):
        return False  # integer kernels round differently along different axes
    if node.op is ops.REVERSE_V2 and node.inputs[1].size != 1:
        return False  # the kernel takes several axes only while they are neighbours
    parameters = [*roles.rows, *([] if roles.axes is None else [roles.axes])]
    return all(isinstance(node.inputs[index], Const) for index in parameters)


def _region(seed: Node, permutation: Permutation) -> dict[Node, None]:
    found, region = [seed], {seed: None}
    followed: set[Value] = set()
    for node in found:
        for value in (*_tensors(node), *node.outputs):
            if value.rank == len(permutation) and value not in followed:
                followed.add(value)
                producer = [value.node] if value.node and value.node.output.rank == value.rank else []
                for neighbour in (*producer, *(user for user in value.users if value in _tensors(user))):
                    if neighbour not in region and _can_permute(neighbour, permutation):
                        region[neighbour] = None
                        found.append(neighbour)
    return region


def _bytes_saved(region: dict[Node, None], permutation: Permutation) -> int:
    saved = 0
    inputs = {x for node in region for x in _tensors(node) if x.node not in region or x.rank != len(permutation)}
    for x in inputs:
        if isinstance(x, Const):
            continue
        if x.rank == len(permutation) and _permutation_of(x.node):
            source, earlier = _before_transposes(x, tuple(range(x.rank)))  # a neighbour may just have added one
            saved += _bytes_moved(source, earlier) if all(user in region for user in x.users) else 0
            saved -= _bytes_moved(source, _then(earlier, permutation))
        else:
            saved -= _bytes_moved(x, [axis - len(permutation) + x.rank for axis in permutation])
    for node in region:
        kept = _kept_axes(node, permutation)
        for y in node.outputs:
            later = [_permutation_of(user) for user in y.users if user not in region or y.rank != len(permutation)]
            for wanted in set(later):
                saved += _bytes_moved(y, wanted) if wanted else 0
                saved -= y.nbytes if _order(y, kept) != _order(y, wanted or range(y.rank)) else 0
    return saved


def _order(x: Value, permutation: Sequence[int]) -> list[int]:
    """The order in memory that a permutation gives the axes that matter. Negative axes are yet to be added."""
    return [axis for axis in permutation if axis >= 0 and x.shape[axis] != 1]


def _keeps_order(x: Value, permutation: Sequence[int]) -> bool:
    order = _order(x, permutation)
    return order == sorted(order)


def _bytes_moved(x: Value, permutation: Sequence[int]) -> int:
    return 0 if _keeps_order(x, permutation) else x.nbytes


def _kept_axes(node: Node, permutation: Permutation) -> Permutation:
    """How the node's results are permuted when its inputs are. A reduction may drop some axes."""
    if node.output.rank == len(permutation):
        return permutation
    reduced = set(map(node.inputs[0].axis, node.inputs[1].ints()))
    kept = [axis for axis in permutation if axis not in reduced]
    return tuple(sorted(kept).index(axis) for axis in kept)


def _permute_node(builder: Builder, node: Node, permutation: Permutation) -> None:
    """Put the node between transposes, which cancel against those of its neighbours in the region."""
    builder.move_to(node)
    rank, new_axis = len(permutation), _inverse(permutation)
    tensors, roles = _tensors(node), _roles(node) or AxisRoles()
    inputs, options = list(node.inputs), dict(node.options)
    for index, value in enumerate(node.inputs):
        if index in roles.rows:
            inputs[index] = Const(value.array[list(permutation)])
        elif index == roles.axes:
            inputs[index] = Const(np.array(new_axis, value.dtype)[value.array, ...])
        elif value in tensors and (value.rank == rank or value.size != 1):
            inputs[index] = _transposed(emit.expand_dims(value, *range(rank - value.rank)), permutation)
    if roles.option:
        options[roles.option] = new_axis[options[roles.option]]
    for mask in ("begin_mask", "end_mask") if roles is _SLICE_ROLES else ():
        options[mask] = sum((options[mask] >> old & 1) << new for new, old in enumerate(permutation))
    back = _inverse(_kept_axes(node, permutation))
    for old, new in zip(node.outputs, builder.add(node.op, inputs, options, like=node), strict=True):
        builder.graph.replace(old, builder.tensor(_transposed(new, back)))
    builder.graph.remove_dead([*builder.created, node])


def _before_transposes(x: Value, permutation: Permutation) -> tuple[Value, Permutation]:
    while earlier := _permutation_of(x.node):
        x, permutation = x.inputs[0], _then(earlier, permutation)
    return x, permutation


def _transposed(x: Value, permutation: Permutation) -> Value:
    x, permutation = _before_transposes(x, permutation)
    return x if permutation == tuple(range(x.rank)) else ops.TRANSPOSE(x, permutation)
