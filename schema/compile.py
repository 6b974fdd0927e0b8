"""Compile the schemas in this folder into tflkit/generated. Needs `flatc` and `protoc` on the PATH."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

SCHEMAS = Path(__file__).resolve().parent
GENERATED = SCHEMAS.parent / "tflkit" / "generated"


def compile_flatbuffers(schema: Path, scratch: Path) -> str:
    subprocess.run(["flatc", "--python", "--gen-object-api", "--gen-onefile", "-o", scratch, schema], check=True)
    return (scratch / f"{schema.stem}_generated.py").read_text(encoding="utf-8")


def compile_protobuf(schema: Path, scratch: Path) -> str:
    """A module that holds the descriptors alone: protoc's own Python output would register them process-wide."""
    output = scratch / schema.stem
    subprocess.run(["protoc", f"--proto_path={SCHEMAS}", f"--descriptor_set_out={output}", schema], check=True)
    [file] = FileDescriptorSet.FromString(output.read_bytes()).file
    descriptor = file.SerializeToString()
    lines = "".join(f"    {descriptor[start : start + 48]!r}\n" for start in range(0, len(descriptor), 48))
    return f"# Compiled from schema/{schema.name} by schema/compile.py. Do not edit.\n\nFILE_DESCRIPTOR = (\n{lines})\n"


COMPILERS = {".fbs": compile_flatbuffers, ".proto": compile_protobuf}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a module is stale")
    check = parser.parse_args().check
    with tempfile.TemporaryDirectory() as scratch:
        modules = {
            GENERATED / f"{schema.stem}.py": COMPILERS[schema.suffix](schema, Path(scratch))
            for schema in sorted(SCHEMAS.iterdir())
            if schema.suffix in COMPILERS
        }
    stale = [path for path, text in modules.items() if not path.exists() or path.read_text(encoding="utf-8") != text]
    if check and stale:
        sys.exit(f"Out of date: {', '.join(path.name for path in stale)}. Run schema/compile.py.")
    for path in stale:
        path.write_text(modules[path], encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
