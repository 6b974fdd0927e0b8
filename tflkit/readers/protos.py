"""TensorFlow's protobuf messages, in a private pool so that they never clash with TensorFlow's own."""

from functools import cache
from typing import Any

from google.protobuf import any_pb2, text_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tflkit.errors import SourceError
from tflkit.generated.tensorflow import FILE_DESCRIPTOR

type Message = Any  # the classes are made at run time, from schema/tensorflow.proto


def _pool_of(file_descriptor: bytes) -> DescriptorPool:
    pool = DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file_descriptor)
    return pool


POOL = _pool_of(FILE_DESCRIPTOR)


def damaged(problem: str) -> SourceError:
    return SourceError(f"The model is damaged: {problem}. Copy or export it again.")


@cache
def _message_class(kind: str, pool: DescriptorPool = POOL) -> Any:
    return GetMessageClass(pool.FindMessageTypeByName(f"tensorflow.{kind}"))


def parse(kind: str, encoded: bytes) -> Message:
    """Decode the binary form of the message called `kind`."""
    try:
        return _message_class(kind).FromString(encoded)
    except DecodeError:
        raise damaged(f"a {kind} in it is cut short or garbled") from None


def parse_json(kind: str, fields: Any) -> Message:
    """Decode the JSON form of the message called `kind`."""
    from google.protobuf import json_format

    try:
        return json_format.ParseDict(fields, _message_class(kind)(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise damaged(f"a {kind} in it is garbled ({str(error)[:200]!r})") from None


def parse_text(kind: str, text: str) -> Message:
    """Decode the text form of the message called `kind`."""
    pool = _text_pool()
    message = _message_class(kind, pool)()
    try:
        text_format.Merge(text, message, descriptor_pool=pool, allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise damaged(f"its text is not a well-formed {kind} ({str(error)[:200]!r})") from None
    return parse(kind, message.SerializeToString())


@cache
def _text_pool() -> DescriptorPool:
    """The same messages, but with library functions spelled out, as they are in text."""
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

    file = FileDescriptorProto.FromString(FILE_DESCRIPTOR)
    [library] = [message for message in file.message_type if message.name == "FunctionDefLibrary"]
    library.field[0].type = FieldDescriptorProto.TYPE_MESSAGE
    library.field[0].type_name = ".tensorflow.FunctionDef"
    return _pool_of(file.SerializeToString())
