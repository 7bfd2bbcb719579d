"""Reads and writes function files from docs/reference/formats.md alone, to forge them."""

import json
import struct
import zlib

MAGIC = b"\x89PLAITFN"
NO_CONSTANTS = struct.pack("<Q", 8) + b"{}      "


def unpack(data):
    """The description, and the bytes of the constants."""
    magic, version, checksum, size, length = struct.unpack_from("<8sIIQQ", data)
    assert (magic, version, checksum, size) == (MAGIC, 1, zlib.crc32(data[24:]), len(data))
    return json.loads(data[32 : 32 + length]), data[32 + length :]


def pack(description, constants=NO_CONSTANTS, length=None):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    checked = struct.pack("<Q", len(text) if length is None else length) + text + constants
    return struct.pack("<8sIIQ", MAGIC, 1, zlib.crc32(checked), 24 + len(checked)) + checked


def array_type(dtype, *shape):
    return {"dtype": dtype, "shape": shape}


def step(op, *operands, **fields):
    return {"op": op, "operands": operands, **fields}


def graph(inputs, steps, outputs):
    return {"inputs": inputs, "steps": steps, "outputs": outputs}


def described(body, **fields):
    """The description of a file with one signature."""
    signature = {"keywords": [], "constants": [], "random_key": False, "graph": body, **fields}
    return {"metadata": "", "signatures": [signature]}


def steps_of(description):
    graphs = [signature["graph"] for signature in description["signatures"]]
    while graphs:
        for each in graphs.pop()["steps"]:
            graphs += each.get("graphs", [])
            yield each
