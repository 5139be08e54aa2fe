"""Blocks of the real model, artificial blocks and the transform's vectors, through every decoder that we have."""

import ctypes
import hashlib
import json

import numpy as np
import pytest

from support.gguf_file import PQ2_0, PTQ1_0
from support.unfold import dequantise, grouped_order, hadamard

NAMES = {PTQ1_0: "ptq1_0", PQ2_0: "pq2_0"}


def weights_of(block):
    return np.float32(block["levels"]) * np.float32(block["scale"])


@pytest.fixture(scope="module")
def real_blocks(vectors):
    blocks = json.loads((vectors / "real-27b-blocks.json").read_text())["blocks"]
    return [
        (kind, bytes.fromhex(block[f"{name}_hex"]), weights_of(block))
        for block in blocks
        for kind, name in NAMES.items()
    ]


@pytest.fixture(scope="module")
def all_blocks(vectors, real_blocks):
    edges = json.loads((vectors / "edge-blocks.json").read_text())["blocks"]
    assert real_blocks and edges
    return real_blocks + [(block["type"], bytes.fromhex(block["hex"]), weights_of(block)) for block in edges]


@pytest.fixture(scope="module")
def engine(program):
    return ctypes.CDLL(str(program("programs/operations.cpp", "-shared", "-fPIC")))


@pytest.fixture(scope="module")
def ggml(libraries):
    return ctypes.CDLL(str(next(libraries.glob("libggml-base.so*"))))


def test_every_block_decodes_bit_for_bit(ggml, all_blocks):
    for kind, data, expected in all_blocks:
        decoded = np.empty(128, np.float32)
        ggml[f"dequantize_row_{NAMES[kind]}"](data, decoded.ctypes, ctypes.c_int64(128))
        assert decoded.tobytes() == dequantise(kind, data).tobytes() == expected.tobytes()


def test_real_blocks_encode_to_their_bytes(ggml, real_blocks):
    for kind, data, weights in real_blocks:
        encoded = ctypes.create_string_buffer(len(data))
        ggml[f"quantize_row_{NAMES[kind]}_ref"](weights.ctypes, encoded, ctypes.c_int64(128))
        assert encoded.raw == data


def test_the_engine_multiplies_by_exactly_those_weights(engine, all_blocks):
    for kind, data, expected in all_blocks:
        seen = np.empty(128, np.float32)
        engine.multiply_by_identity(int(kind == PQ2_0), data, seen.ctypes)
        assert np.array_equal(seen, expected)


def test_the_transform_gives_the_vectors_and_the_engine_rounds_them(engine, vectors):
    document = json.loads((vectors / "hadamard-derived.json").read_text())
    key_heads, repeat = document["permutation"]["nk"], document["permutation"]["rep"]
    assert {case["kind"] for case in document["cases"]} == {"forward", "forward_permuted", "inverse"}
    for case in document["cases"]:
        j, permuted = np.arange(case["K"]), case["kind"] == "forward_permuted"
        x = np.float32((7 * j * j + 37 * j) % 251 - 125)
        signs = np.float32(np.where(j * 2654435761 % 2**32 >= 2**31, -1, 1))
        if case["kind"] == "inverse":
            exact = hadamard(x, 1024) * signs
        else:
            exact = hadamard(x[grouped_order(len(j), key_heads, key_heads * repeat) if permuted else j] * signs, 1024)
            rounded = np.empty_like(x)
            engine.transform(len(j), key_heads * permuted, x.ctypes, signs.ctypes, rounded.ctypes)
            steps = np.abs(exact).reshape(-1, 128).max(axis=1).repeat(128) / 127
            assert np.all(np.abs(rounded - exact) <= 0.501 * steps)
        assert hashlib.sha256((exact * 32).astype("<i4").tobytes()).hexdigest() == case["sha256_of_i32_times_32"]
