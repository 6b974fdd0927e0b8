"""Files that work despite what they say of their shapes must still work after the passes."""

import numpy as np
import pytest

import tflkit
from tests.support.files import Sketch
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, op_names, run, unpacked
from tflkit.generated import tflite as schema


def converted_alike(path, *inputs):
    model = tflkit.convert(path)
    assert_close(run(model, *inputs, delegate=False), run(path.read_bytes(), *inputs, delegate=False))
    return model


def shape_of(sketch, x, rank):
    return sketch.op("SHAPE", [x], sketch.tensor("sizes", (rank,), "INT32"), schema.ShapeOptionsT(2))


def test_unknown_sizes_are_related_through_shape_arithmetic(source):
    sketch = Sketch()
    x = sketch.input("x", (-1, 6))
    flat = sketch.op("RESHAPE", [x, sketch.const("flat", [-1])], sketch.tensor("flat", (-1,)))
    y = sketch.op("RESHAPE", [flat, shape_of(sketch, x, 2)], sketch.tensor("y", (-1, -1)))
    path = source(sketch.returning(sketch.op("TANH", [y], sketch.tensor("z", (-1, -1)))))
    [graph] = tflkit.load(path).module.roots
    assert graph.outputs[0].shape == graph.inputs[0].shape
    assert "SHAPE" not in op_names(converted_alike(path, floats(5, 6)))


@pytest.mark.parametrize("claim", [(1, 1), (4, 1), None, (2, 3)])
def test_a_claim_about_a_dynamic_tensor_is_not_trusted(source, claim):
    sketch = Sketch()
    found = sketch.op("WHERE", [sketch.input("x", (4,), "BOOL")], sketch.tensor("found", claim, "INT64"))
    converted_alike(source(sketch.returning(shape_of(sketch, found, 2))), np.array([True, False, True, True]))


def test_shapes_that_were_left_behind_when_the_input_changed(source):
    sketch = Sketch()
    y = sketch.op("TANH", [sketch.input("x", (-1, 3))], sketch.tensor("y", (1, 3)))
    converted_alike(source(sketch.returning(shape_of(sketch, y, 2))), floats(4, 3))
    sketch.table.tensors[0].shape, sketch.table.tensors[0].shapeSignature = [4, 3], None
    converted_alike(source(sketch), floats(4, 3))


def test_missing_shapes_are_worked_out(source):
    sketch = Sketch()
    y = sketch.op("TANH", [sketch.input("x", (2, 3))], sketch.tensor("y", None))
    path = source(sketch.returning(y))
    assert tflkit.load(path).module.roots[0].outputs[0].shape == (2, 3)
    assert tflkit.inspect(path).peak_memory == 64


def test_an_input_without_a_rank_is_not_taken_for_a_scalar(source):
    sketch = Sketch()
    model = tflkit.convert(source(sketch.returning(shape_of(sketch, sketch.input("x", None), 0))))
    assert op_names(model) == ["SHAPE"]
    assert not unpacked(model).subgraphs[0].tensors[0].hasRank


def test_default_sizes_other_than_one_are_kept(rewritten):
    sketch = Sketch()
    x = sketch.input("x", (1, 224), shapeSignature=[-1, -1])
    [graph] = rewritten(sketch.returning(sketch.op("TANH", [x], sketch.tensor("y", (-1, -1))))).subgraphs
    assert [*graph.tensors[0].shape, *graph.tensors[0].shapeSignature] == [1, 224, -1, -1]


def test_shapes_behind_a_custom_op_are_kept_but_not_built_on(rewritten):
    sketch = Sketch()
    y = sketch.op("CUSTOM", [sketch.input("x", (4,))], sketch.tensor("y", (3, 5)), custom_code="any")
    [graph] = rewritten(sketch.returning(shape_of(sketch, y, 2))).subgraphs
    assert len(graph.operators) == 2
    assert (list(graph.tensors[1].shape), graph.tensors[1].shapeSignature) == ([3, 5], None)


def test_a_loop_whose_tensor_outgrows_its_declared_shape(source):
    condition, body, main = Sketch("condition"), Sketch("body"), Sketch()
    inputs = [shape_of(condition, condition.input("x", (1,)), 1), condition.const("most", [6])]
    condition.returning(condition.op("LESS", inputs, condition.tensor("more", (1,), "BOOL")))
    x = body.input("x", (1,))
    body.returning(body.op("CONCATENATION", [x, x], body.tensor("twice", (2,)), schema.ConcatenationOptionsT()))
    y = main.op("WHILE", [main.input("x", (1,))], main.tensor("y", (1,)), schema.WhileOptionsT(1, 2))
    model = tflkit.convert(source(main.returning(y, shape_of(main, y, 1)), condition, body))
    assert op_names(model).count("SHAPE") == 2  # or running it would never end
    assert run(model, floats(1), delegate=False)[1].tolist() == [8]


def test_branches_of_different_shapes(source):
    main, same, doubled = Sketch(), Sketch("same"), Sketch("doubled")
    same.returning(same.op("NEG", [same.input("x", (2,))], same.tensor("y", (2,))))
    x = doubled.input("x", (2,))
    doubled.returning(doubled.op("CONCATENATION", [x, x], doubled.tensor("y", (4,)), schema.ConcatenationOptionsT()))
    inputs = [main.input("which", (1,), "BOOL"), main.input("x", (2,))]
    y = main.op("IF", inputs, main.tensor("y", (2,)), schema.IfOptionsT(1, 2))
    path = source(main.returning(shape_of(main, y, 1)), same, doubled)
    for which in (True, False):
        converted_alike(path, np.array([which]), floats(2))


@pytest.mark.parametrize(("sizes", "shape"), [([3, -1], (3, 2)), ([0], ())])
@pytest.mark.parametrize("has_ignored_input", [False, True])
def test_reshape_with_its_shape_in_the_options(source, sizes, shape, has_ignored_input):
    sketch = Sketch()
    count = int(np.prod(shape))
    inputs = [sketch.input("x", (count,)), *[sketch.const("ignored", [[count]])] * has_ignored_input]
    sketch.returning(sketch.op("RESHAPE", inputs, sketch.tensor("y", shape), schema.ReshapeOptionsT(sizes)))
    assert run(converted_alike(source(sketch), floats(count)), floats(count))[0].shape == shape


@pytest.mark.parametrize(
    ("masks", "shape"),
    [({"ellipsisMask": 1}, (2, 1, 3)), ({"newAxisMask": 1}, (1, 1, 3, 4)), ({"offset": True}, (1, 2, 3))],
)
def test_strided_slices_that_have_no_type_rule(source, masks, shape):
    sketch = Sketch()
    bounds = [sketch.const("begin", [0, 1, 0]), sketch.const("end", [1, 2, 3]), sketch.const("steps", [1, 1, 1])]
    inputs = [sketch.input("x", (2, 3, 4)), *bounds]
    y = sketch.op("STRIDED_SLICE", inputs, sketch.tensor("y", shape), schema.StridedSliceOptionsT(**masks))
    converted_alike(source(sketch.returning(y)), floats(2, 3, 4))


def test_options_that_a_kernel_ignores_mislead_no_pass(source):
    sketch = Sketch()
    tanh = schema.AddOptionsT(schema.ActivationFunctionType.TANH)
    total = sketch.op("ADD", [sketch.const("c", floats(4) * 9)] * 2, sketch.tensor("total", (4,)), tanh)
    cast = sketch.op("CAST", [total], sketch.tensor("whole", (4,), "INT32"))  # without options, it would be to float32
    y = sketch.op(
        "ADD", [cast, sketch.input("x", (4,), "INT32")], sketch.tensor("y", (4,), "INT32"), schema.AddOptionsT()
    )
    converted_alike(source(sketch.returning(y)), np.arange(4, dtype=np.int32))


def test_a_fully_connected_layer_with_two_inputs(source):
    sketch = Sketch()
    inputs = [sketch.input("x", (2, 4)), sketch.const("w", floats(4, 4))]
    y = sketch.op("FULLY_CONNECTED", inputs, sketch.tensor("y", (2, 4)), schema.FullyConnectedOptionsT(), version=6)
    for op, options in (("MUL", schema.MulOptionsT()), ("ADD", schema.AddOptionsT())):
        y = sketch.op(op, [y, sketch.const(op, floats(4))], sketch.tensor(op, (2, 4)), options)
    assert op_names(converted_alike(source(sketch.returning(y)), floats(2, 4))) == ["FULLY_CONNECTED"]


def test_a_transposed_convolution_without_a_bias(source):
    sketch = Sketch()
    inputs = [
        sketch.const("sizes", [1, 4, 4, 3]),
        sketch.const("w", floats(3, 2, 2, 3)),
        sketch.input("x", (1, 2, 2, 3)),
    ]
    y = sketch.op("TRANSPOSE_CONV", inputs, sketch.tensor("y", (1, 4, 4, 3)), schema.TransposeConvOptionsT(0, 2, 2))
    for op, options in (("MUL", schema.MulOptionsT()), ("ADD", schema.AddOptionsT())):
        y = sketch.op(op, [y, sketch.const(op, floats(3))], sketch.tensor(op, (1, 4, 4, 3)), options)
    converted_alike(source(sketch.returning(y)), floats(1, 2, 2, 3))


def test_wide_floats_are_not_narrowed(source):
    sketch = Sketch()
    x = sketch.input("x", (2,), "FLOAT64")
    y = sketch.op("ATAN2", [x, sketch.const("c", np.float64([1, 3]))], sketch.tensor("y", (2,), "FLOAT64"))
    path, x = source(sketch.returning(y)), np.float64([0.1, 0.7])
    assert_close(run(tflkit.convert(path), x), run(path.read_bytes(), x), 0)


def test_a_tensor_that_is_written_twice(source):
    sketch = Sketch()
    x, scratch = sketch.input("x", (3,)), sketch.tensor("scratch", (3,))
    first = sketch.op("NEG", [sketch.op("SIN", [x], scratch)], sketch.tensor("first", (3,)))
    second = sketch.op("NEG", [sketch.op("COS", [x], scratch)], sketch.tensor("second", (3,)))
    assert_close(
        run(tflkit.convert(source(sketch.returning(first, second))), floats(3)),
        [-np.sin(floats(3)), -np.cos(floats(3))],
    )


def test_a_reshape_that_changes_the_scale_stays(source):
    def scaled(scale):
        return {"type": "UINT8", "quantization": schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])}

    sketch = Sketch()
    x = sketch.input("x", (4,), **scaled(1))
    same = sketch.op("RESHAPE", [x, sketch.const("sizes", [4])], sketch.tensor("same", (4,), **scaled(2)))
    path = source(sketch.returning(sketch.op("DEQUANTIZE", [same], sketch.tensor("y", (4,)))))
    assert op_names(converted_alike(path, np.uint8([1, 2, 3, 4]))) == ["RESHAPE", "DEQUANTIZE"]


def test_two_loops_that_share_their_subgraphs(source):
    def parameters(sketch):
        return sketch.input("count", (1,), "INT32"), sketch.input("x", (2,)), sketch.input("step", (2,))

    condition, body, main = Sketch("condition"), Sketch("body"), Sketch()
    inputs = [parameters(condition)[0], condition.const("most", [3])]
    condition.returning(condition.op("LESS", inputs, condition.tensor("more", (1,), "BOOL")))
    count, x, step = parameters(body)
    count = body.op("ADD", [count, body.const("one", [1])], body.tensor("next", (1,), "INT32"), schema.AddOptionsT())
    body.returning(count, body.op("ADD", [x, step], body.tensor("sum", (2,)), schema.AddOptionsT()), step)
    x, ends = main.input("x", (2,)), []
    for seed in (1, 2):
        results = [main.tensor("count", (1,), "INT32"), main.tensor(f"y{seed}", (2,)), main.tensor("step", (2,))]
        inputs = [main.const("zero", [0]), x, main.const("step", floats(2, seed=seed))]
        ends.append(main.op("WHILE", inputs, results, schema.WhileOptionsT(1, 2))[1])
    converted_alike(source(main.returning(*ends), condition, body), floats(2))


def test_a_branch_that_is_a_signature_too(source):
    main, branch = Sketch(), Sketch("branch")
    x, unused = branch.input("x", (2,)), branch.input("unused", (2,))
    branch.returning(branch.op("NEG", [x], branch.tensor("y", (2,))), branch.op("SIN", [x], branch.tensor("z", (2,))))
    inputs = [main.input("which", (1,), "BOOL"), main.input("x", (2,)), main.const("c", floats(2))]
    y, _ = main.op("IF", inputs, [main.tensor("y", (2,)), main.tensor("z", (2,))], schema.IfOptionsT(1, 1))
    signatures = [
        ("main", 0, {"which": 0, "x": 1}, {"y": y}),
        ("branch", 1, {"x": x, "unused": unused}, {"y": 2, "z": 3}),
    ]
    path = source(main.returning(y), branch, signatures=signatures)
    model = converted_alike(path, np.array([True]), floats(2))
    assert model.signatures == tflkit.load(path).signatures


def test_the_results_of_an_opaque_branch_are_not_merged(source):
    main, branch = Sketch(), Sketch("branch")
    x = branch.input("x", (2,))
    branch.returning(*(branch.op("NEG", [x], branch.tensor("", (2,))) for _ in range(2)))
    inputs = [main.input("which", (1,), "BOOL"), main.input("x", (2,))]
    results = main.op("IF", inputs, [main.tensor("y", (2,)), main.tensor("z", (2,))], schema.IfOptionsT(1, 1))
    model = converted_alike(source(main.returning(*results), branch), np.array([True]), floats(2))
    assert op_names(model) == ["IF", "NEG", "NEG"]
