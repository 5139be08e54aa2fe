"""Reads and rewrites small GGUF files, sharing no code with the product."""

import io
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path

U16, U32, I32, F32, BOOL, STRING, ARRAY = 2, 4, 5, 6, 7, 8, 9
SCALARS = dict(zip((0, 1, U16, 3, U32, I32, F32, BOOL, 10, 11, 12), "BbHhIif?Qqd", strict=True))
Q2_0, PQ2_0, PTQ1_0 = 42, 142, 143
# Weights and bytes of a block.
BLOCKS = {
    11: (256, 110),
    12: (256, 144),
    14: (256, 210),
    0: (1, 4),
    1: (1, 2),
    2: (32, 18),
    8: (32, 34),
    30: (1, 2),
    Q2_0: (64, 18),
    PQ2_0: (128, 34),
    PTQ1_0: (128, 28),
}


@dataclass
class Tensor:
    shape: tuple[int, ...]  # the fastest axis first
    kind: int
    data: bytes

    @classmethod
    def of(cls, array):
        return cls(array.shape[::-1], 0, array.astype("<f4").tobytes())


def unpack(stream, code):
    return struct.unpack(f"<{code}", stream.read(struct.calcsize(f"<{code}")))


def read_value(stream, kind):
    if kind == STRING:
        return stream.read(*unpack(stream, "Q")).decode()
    if kind == ARRAY:
        inner, count = unpack(stream, "IQ")
        return inner, [read_value(stream, inner) for _ in range(count)]
    return unpack(stream, SCALARS[kind])[0]


def encode(kind, value):
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if kind == ARRAY:
        inner, items = value
        return struct.pack("<IQ", inner, len(items)) + b"".join(encode(inner, item) for item in items)
    return struct.pack(f"<{SCALARS[kind]}", value)


def padded(data):
    return data + bytes(-len(data) % 32)


@dataclass
class Gguf:
    keys: dict[str, tuple[int, object]]  # type and value; an array's value is its element type and a list
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path):
        content = Path(path).read_bytes()
        stream = io.BytesIO(content)
        _, _, tensor_count, key_count = unpack(stream, "IIQQ")
        keys, table = {}, []
        for _ in range(key_count):
            name, (kind,) = read_value(stream, STRING), unpack(stream, "I")
            keys[name] = kind, read_value(stream, kind)
        for _ in range(tensor_count):
            name, (rank,) = read_value(stream, STRING), unpack(stream, "I")
            table.append((name, unpack(stream, f"{rank}Q"), *unpack(stream, "IQ")))
        start, tensors = stream.tell() + -stream.tell() % 32, {}
        for name, shape, kind, offset in table:
            weights, size = BLOCKS[kind]
            tensors[name] = Tensor(
                shape, kind, content[start + offset : start + offset + prod(shape) // weights * size]
            )
        return cls(keys, tensors)

    def split(self, stem, count, first_has_tensors=True):
        """Write the parts as llama.cpp's gguf-split does, and return their paths."""
        names, bare = list(self.tensors), int(not first_has_tensors)
        ends = [0] * bare + [len(names) * at // (count - bare) for at in range(count - bare + 1)]
        paths = []
        for at in range(count):
            keys = {"split.no": (U16, at), "split.count": (U16, count), "split.tensors.count": (I32, len(names))}
            tensors = {name: self.tensors[name] for name in names[ends[at] : ends[at + 1]]}
            part = Gguf(keys if at else self.keys | keys, tensors)
            paths.append(part.write(Path(f"{stem}-{at + 1:05}-of-{count:05}.gguf")))
        return paths

    def write(self, path):
        header = struct.pack("<4sIQQ", b"GGUF", 3, len(self.tensors), len(self.keys))
        for name, (kind, value) in self.keys.items():
            header += encode(STRING, name) + struct.pack("<I", kind) + encode(kind, value)
        offset = 0
        for name, tensor in self.tensors.items():
            rank = len(tensor.shape)
            header += encode(STRING, name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.kind, offset)
            offset += len(padded(tensor.data))
        with Path(path).open("wb") as file:
            file.writelines(map(padded, [header, *(tensor.data for tensor in self.tensors.values())]))
        return path
