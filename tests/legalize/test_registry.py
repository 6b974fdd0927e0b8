"""Rules against TensorFlow's own definitions of the ops."""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tflkit.legalize.rules import all_rules

RULES = [
    (definition, kind, rule)
    for op, by_kind in all_rules().items()
    if (definition := op_def_registry.get(op))
    for kind, rule in by_kind.items()
]

FIELDS = ("type_attr", "number_attr", "type_list_attr")

# Attributes that cannot change a result: hints, labels, and what the inputs already tell.
WITHOUT_EFFECT = {
    # Hints for kernels and for automatic differentiation
    *("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "a_is_sparse", "b_is_sparse", "sparse_gradient"),
    *("validate_indices", "sorted", "init", "recall_target", "reduction_input_size_override", "deterministic"),
    *("clear_after_read", "identical_element_shapes", "tensor_array_name", "precision_config", "indices_are_sorted"),
    # The format of floats, which are refused
    *("AsString.precision", "AsString.scientific", "AsString.shortest"),
    # Types that follow from the inputs, or that only say how wide a float is
    *("dtype", "element_dtype", "Tout", "Treal", "Tcomplex", "Tkeys", "Tvalues", "output_types", "OUTPUT_RAGGED_RANK"),
    # Shapes that the inputs must have anyway
    *("shape", "element_shape", "element_shape_except0", "num_elements", "output_shapes"),
    # The seeds of dropout, which inference leaves out
    *(f"CudnnRNN{form}.{seed}" for form in ("", "V2", "V3") for seed in ("seed", "seed2")),
}

# No attribute has a bearing on these: they pass their inputs on, do nothing, or are refused.
INERT = (
    *("Assert", "CheckNumerics", "DebugIdentity", "Enter", "PreventGradient", "Print", "RefEnter", "XlaSharding"),
    *("CudnnRNNCanonicalToParams", "MutableDenseHashTable", "MutableHashTable", "XlaCallModule"),
)


def default_of(attribute):
    kind = attribute.default_value.WhichOneof("value")
    default = getattr(attribute.default_value, kind)
    if kind == "list":
        return tuple(element for _, elements in default.ListFields() for element in elements)
    if kind == "shape":
        return None if default.unknown_rank else tuple(size.size for size in default.dim)
    return tf.as_dtype(default).as_numpy_dtype if kind == "type" else default.decode() if kind == "s" else default


def agree(name, ours, theirs):
    if name == "dilations" and not ours:
        return set(theirs) <= {1}  # one rule serves ops of several ranks
    if name == "data_format":
        return ours.startswith("NC") == theirs.startswith("NC")
    return np.float32(ours) == np.float32(theirs) if isinstance(theirs, float) else ours == theirs


def test_defaults_are_those_of_tensorflow():
    """Files leave out an attribute that has its default."""
    faults = []
    for definition, _, rule in RULES:
        ours = rule.lower.__kwdefaults__ or {}
        for attribute in definition.attr:
            if attribute.name in rule.attributes and attribute.HasField("default_value"):
                theirs = default_of(attribute)
                if attribute.name not in ours or not agree(attribute.name, ours[attribute.name], theirs):
                    faults.append(f"{definition.name}.{attribute.name}: {ours.get(attribute.name)!r} for {theirs!r}")
    assert not faults, "\n".join(faults)


def test_rules_read_every_attribute_that_matters():
    faults = []
    for definition, kind, rule in RULES:
        if kind.__name__ in ("Complex", "Squeezed") and definition.name in ("Equal", "NotEqual", "Shape"):
            continue  # shapes that do not fit are refused, and a shape that only a Reshape reads has no type
        if "site" in rule.attributes or definition.name.startswith(INERT):
            continue  # with the site it can read them all, and mostly hands them to another rule
        told = {getattr(operand, field) for operand in definition.input_arg for field in FIELDS}
        unread = {attribute.name for attribute in definition.attr} - {*rule.attributes, *told, *WITHOUT_EFFECT}
        faults.extend(
            f"{definition.name}.{name}" for name in unread if f"{definition.name}.{name}" not in WITHOUT_EFFECT
        )
    assert not faults, " ".join(sorted(set(faults)))
