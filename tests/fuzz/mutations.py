"""Damage that keeps a file's structure, so that it gets past the first parser. Each function takes a `Random`."""

import copy
import io
import json
import math
import re
import struct

import flatbuffers
import h5py
import numpy as np
from google.protobuf.message import Message

from tflkit.generated import tflite
from tflkit.legalize.rules import all_rules
from tflkit.readers import protos
from tflkit.readers.sorted_table import MAGIC, masked_crc, read_table

_INTEGERS = [-(2**31), -1000, -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 9, 33, 127, 1000, 10**6, 2**31 - 1]
_INTEGERS += [2**40, 2**63 - 1]
_FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, math.inf, -math.inf, math.nan]
_TEXTS = ["", " ", "SAME", "NCHW", "\0", "a:1", "^a", "é\x1b[0m", "int8", "string", "1e999", "9" * 5000]
_MISFITS = [None, True, [], {}, [[]], [None], [1, 2], "x", 1, 2.5]
_TOML_VALUES = (
    '0|-1|1e999|nan|true|""|"\\u0000"|"~x/y"|[]|[1]|[[]]|["a"]|{}|{a=1}|{a=[{}]}|1979-05-27|"2 MiB"|"5%"|2.10'
)


def mutated(case, random, scramble):
    """`scramble` changes bytes with no regard for what they mean."""
    name = random.choice([name for name in case.files if re.search(_TARGETS[case.kind], name)])
    content = case.files[name]
    try:
        content = _STRUCTURED[case.kind](content, random) if random.random() < 0.85 else scramble(content)
    except Exception:  # earlier damage has left no structure, or the format cannot hold the new value
        content = scramble(content)
    return case._replace(files={**case.files, name: content})


def scrambled(content, random):
    if random.random() < 0.2 or not content:
        return content[: random.randrange(len(content) + 1)]
    damaged = bytearray(content)
    for _ in range(random.randint(1, 4)):
        damaged[random.randrange(len(damaged))] = random.choice([0, 1, 0x7F, 0xFF, random.randrange(256)])
    return bytes(damaged)


def _another(value, peers, random):
    """A value of the same type: an extreme one, or one from elsewhere in the file."""
    if random.random() < 0.35:
        return copy.deepcopy(random.choice([peer for peer in peers if type(peer) is type(value)] or [value]))
    match value:
        case bool():
            return not value
        case int():
            return random.choice([*_INTEGERS, *[value - 1, value + 1] * 3])
        case float():
            return random.choice(_FLOATS)
        case bytes() if len(value) % 4 == 0 and value:
            at = 4 * random.randrange(len(value) // 4)
            return value[:at] + struct.pack("<i", random.choice(_INTEGERS[:-2])) + value[at + 4 :]
        case bytes():
            return random.choice(_TEXTS).encode()
        case str():
            return random.choice(_TEXTS)
    return None


def _edit_tree(root, random, *, typed):
    """Change a few members of nested lists, dicts and objects."""
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        parent = getattr(parent, "__dict__", parent)
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            if isinstance(parent[key], np.ndarray):
                parent[key] = parent[key].tobytes() if parent[key].dtype == np.uint8 else parent[key].tolist()
            if parent[key] is not None or not typed:
                places.append((parent, key))
            if isinstance(parent[key], list | dict) or hasattr(parent[key], "__dict__"):
                pending.append(parent[key])
    peers = [parent[key] for parent, key in places]
    for parent, key in random.sample(places, random.choice([1, 1, 2, 3])):
        dice = random.random()
        if dice < 0.15 and (isinstance(parent, list) or not typed):
            del parent[key]
        elif dice < 0.25 and isinstance(parent, list):
            parent.append(copy.deepcopy(parent[key]))
        elif dice < 0.45 and not typed:
            parent[key] = copy.deepcopy(random.choice(_MISFITS))
        else:
            parent[key] = _another(parent[key], peers, random)


def _fields(message):
    """Each field that is set, at any depth, with its message."""
    for field, value in sorted(message.ListFields(), key=lambda pair: pair[0].number):
        yield message, field.name, value
        if field.message_type and field.name not in ("meta_info_def", "collection_def"):
            members = [value[key] for key in sorted(value)] if hasattr(value, "keys") else value
            for member in [value] if isinstance(value, Message) else members:
                if isinstance(member, Message):
                    yield from _fields(member)


def _edit_message(kind, content, random):
    root = protos._message_class(kind, protos._text_pool()).FromString(content)
    fields = list(_fields(root))
    for message, name, value in random.sample(fields, random.choice([1, 1, 2, 3])):
        peers = [peer for _, peer_name, peer in fields if peer_name == name]
        if random.random() < 0.08:
            message.ClearField(name)
        elif name == "op" and random.random() < 0.7:
            message.op = random.choice(sorted(all_rules()))
        elif isinstance(value, int | float | str | bytes):
            setattr(message, name, _another(value, peers, random))
        elif isinstance(value, Message):
            value.ParseFromString(random.choice([p for p in peers if type(p) is type(value)]).SerializeToString())
        elif hasattr(value, "keys"):
            del value[random.choice(sorted(value))]
        elif random.random() < 0.25:
            del value[random.randrange(len(value))]
        elif isinstance(value[0], Message) or random.random() < 0.2:
            value.append(random.choice(value))
        else:
            at = random.randrange(len(value))
            value[at] = _another(value[at], [member for peer in peers for member in peer] * 3, random)
    return root.SerializeToString(deterministic=True)


def _edit_index(content, random):
    """The checksums are made to fit, as in a file that a faulty program wrote."""
    entries = read_table(content)
    key = random.choice(list(entries))
    entries[key] = _edit_message("BundleEntryProto" if key else "BundleHeaderProto", entries[key], random)
    block = _block(entries)
    block = scrambled(block, random) if random.random() < 0.3 else block
    index = _block({b"\xff": _varints(0, len(block))})
    footer = _varints(0, 0, len(block) + 5, len(index)).ljust(40, b"\0") + MAGIC
    return b"".join(each + b"\0" + struct.pack("<I", masked_crc(each + b"\0")) for each in (block, index)) + footer


def _block(entries):
    rows = [_varints(0, len(key), len(value)) + key + value for key, value in entries.items()]
    return b"".join(rows) + struct.pack("<II", 0, 1)


def _varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        while number > 127:
            encoded.append(number & 127 | 128)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _edit_json(content, random):
    tree = json.loads(content)
    _edit_tree(tree, random, typed=False)
    return json.dumps(tree).encode()


def _edit_hdf5(content, random):
    stream = io.BytesIO(content)
    with h5py.File(stream, "r+") as file:
        names = []
        file.visit(names.append)
        if random.random() < 0.7:
            file.attrs["model_config"] = _edit_json(file.attrs["model_config"], random).decode()
        elif isinstance(member := file[name := random.choice(names)], h5py.Dataset):
            del file[name]
            file[name] = np.ones(random.choice([(), (0,), (1,), (2, 2), (*member.shape, 1)]), random.choice("fdi?"))
        else:
            member.attrs[random.choice([*member.attrs])] = random.choice([1, "", [b"x"], [1.5], np.ones((2, 2))])
    return stream.getvalue()


def _edit_tflite(content, random):
    model = tflite.ModelT.InitFromPackedBuf(content)
    _edit_tree(model, random, typed=True)
    for buffer in model.buffers or ():
        buffer.data = np.frombuffer(buffer.data, np.uint8) if buffer.data else None
    if random.random() < 0.15:
        opcode = random.choice(model.operatorCodes)
        opcode.deprecatedBuiltinCode, opcode.builtinCode = 0, random.randrange(210)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _edit_toml(content, random):
    from tflkit.analysis.budgets import Budget
    from tflkit.conversion import convert

    lines = content.decode().splitlines()
    key = random.choice([*Budget._fields, *convert.__annotations__, "path", "models", "tool", "format-version"])
    value = random.choice([*_TOML_VALUES.split("|"), *map(json.dumps, _TEXTS)])
    at = random.randrange(len(lines) + 1)
    lines[at : at + random.randrange(2)] = [f"{key} = {value}"]
    return "\n".join(lines).encode()


_TARGETS = dict.fromkeys(["graph", "tflite", "budget", "keras_file"], "")
_TARGETS |= {"saved_model": r"^saved_model", "checkpoint": r"\.index$", "keras_config": r"config\.json$"}
_STRUCTURED = {
    "graph": lambda content, random: _edit_message("GraphDef", content, random),
    "saved_model": lambda content, random: _edit_message("SavedModel", content, random),
    "checkpoint": _edit_index,
    "keras_config": _edit_json,
    "keras_file": _edit_hdf5,
    "tflite": _edit_tflite,
    "budget": _edit_toml,
}
