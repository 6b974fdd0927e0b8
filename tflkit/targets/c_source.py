"""A model as C, with the op resolver and the arena size that TFLite Micro needs for it."""

import re
from collections.abc import Iterator

from tflkit.flatbuffer import ALIGNMENT
from tflkit.flatbuffer.records import ModelRecord
from tflkit.targets.arena import variable_sizes
from tflkit.targets.micro import CUSTOM_OPS

_BYTES_PER_LINE = 16
_NOTICE = "/* Written by tflkit export-c. Do not edit. */"
_SPELLED = [f"0x{byte:02x}," for byte in range(256)]
_IRREGULAR_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def identifier(text: str) -> str:
    """Every name in the sources is this with a suffix, so it cannot be a keyword."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def sources(model: ModelRecord, name: str, arena: int) -> dict[str, str]:
    """The files, by name."""
    return {
        f"{name}.h": "\n".join(_header(model, name, arena)),
        f"{name}.c": "\n".join(_array(model, name)),
        f"{name}_ops.h": "\n".join(_resolver(model, name)),
    }


def _header(model: ModelRecord, name: str, arena: int) -> Iterator[str]:
    macro = name.upper()
    yield from (_NOTICE, f"#ifndef {macro}_MODEL_H_", f"#define {macro}_MODEL_H_", "")
    yield f"#define {macro}_DATA_SIZE {len(model.content)}u"
    yield f"#define {macro}_ARENA_SIZE {arena}u /* for an arena that is aligned to {ALIGNMENT} bytes */"
    yield f"#define {macro}_VARIABLE_COUNT {len(variable_sizes(model))} /* for MicroResourceVariables::Create */"
    yield from ("", "#ifdef __cplusplus", 'extern "C" {', "#endif", "")
    yield f"extern const unsigned char {name}_data[{macro}_DATA_SIZE];"
    yield from ("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", "")


def _array(model: ModelRecord, name: str) -> Iterator[str]:
    yield from (_NOTICE, f'#include "{name}.h"', "")
    yield from ("#if defined(__GNUC__) || defined(__clang__)", f"__attribute__((aligned({ALIGNMENT})))")
    yield from ("#elif defined(_MSC_VER)", f"__declspec(align({ALIGNMENT}))")
    yield from ("#elif defined(__cplusplus)", f"alignas({ALIGNMENT})", "#else", f"_Alignas({ALIGNMENT})", "#endif")
    yield f"const unsigned char {name}_data[{name.upper()}_DATA_SIZE] = {{"
    for start in range(0, len(model.content), _BYTES_PER_LINE):
        yield "    " + " ".join(map(_SPELLED.__getitem__, model.content[start : start + _BYTES_PER_LINE]))
    yield from ("};", "")


def _resolver(model: ModelRecord, name: str) -> Iterator[str]:
    labels = sorted({operator.label for operator in model.operators()})
    customs = {operator.label for operator in model.operators() if operator.op == "CUSTOM"}
    macro = name.upper()
    yield from (_NOTICE, f"#ifndef {macro}_OPS_H_", f"#define {macro}_OPS_H_", "")
    yield from ('#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"', "")
    yield from (f"using {name}_op_resolver = tflite::MicroMutableOpResolver<{max(len(labels), 1)}>;", "")
    yield f"inline TfLiteStatus {name}_add_ops({name}_op_resolver&{' resolver' if labels else ''}) {{"
    for label in labels:
        if label in customs and label not in CUSTOM_OPS:
            yield f"  // The application adds {identifier(label)} with AddCustom; the resolver has room for it."
        else:
            yield f"  TF_LITE_ENSURE_STATUS(resolver.Add{CUSTOM_OPS.get(label) or _method(label)}());"
    yield from ("  return kTfLiteOk;", "}", "", "#endif", "")


def _method(builtin: str) -> str:
    words = (word if word[0].isdigit() else word.capitalize() for word in builtin.split("_"))
    return _IRREGULAR_METHODS.get(builtin) or "".join(words)
