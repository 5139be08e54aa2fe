"""Turns a folded ternary model into an ordinary F32 one, from the format's definition alone."""

import numpy as np

from support.gguf_file import PQ2_0, PTQ1_0, Gguf, Tensor

PREFIX = "prism.hadamard."


def dequantise(kind, data):
    if kind == PQ2_0:
        blocks = np.frombuffer(data, np.uint8).reshape(-1, 34)
        scales, digits = blocks[:, :2], (blocks[:, 2:, None] >> np.uint8([0, 2, 4, 6]) & 3).reshape(-1, 128)
    else:
        assert kind == PTQ1_0
        blocks = np.frombuffer(data, np.uint8).reshape(-1, 28)
        scales, numbers = blocks[:, 26:], (blocks[:, :26].astype(np.uint16) * 243 // 256).astype(np.uint8)
        runs = (slice(0, 16), 5), (slice(16, 24), 5), (slice(24, 26), 4)
        digits = np.hstack([numbers[:, run] // 3 ** (4 - n) % 3 for run, count in runs for n in range(count)])
    return ((digits.astype(np.float32) - 1) * scales.copy().view("<f2").astype(np.float32)).ravel()


def hadamard(rows, size):
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return (rows.reshape(-1, size) @ matrix / np.float32(size**0.5)).reshape(rows.shape)


def grouped_order(width, key_heads, value_heads):
    """For each element of the permuted input, where it was before."""
    return np.arange(width).reshape(value_heads // key_heads, key_heads, -1).transpose(1, 0, 2).ravel()


def unfold(model):
    key = {name: value for name, (_, value) in model.keys.items()}
    widths = key[PREFIX + "sign_widths"][1]
    signs = dict(zip(widths, np.split(np.float32(key[PREFIX + "sign_values"][1]), np.cumsum(widths)[:-1]), strict=True))
    tensors = dict(model.tensors)
    for name in key[PREFIX + "weight_names"][1] + key[PREFIX + "inverse_weight_names"][1]:
        width = tensors[name].shape[0]
        rows = dequantise(tensors[name].kind, tensors[name].data).reshape(-1, width)
        rows = hadamard(rows, key[PREFIX + "block_size"]) * signs[width]
        if name.endswith("ssm_out.weight") and key[PREFIX + "gdn_v_grouped"]:
            order = grouped_order(width, key["qwen35.ssm.group_count"], key["qwen35.ssm.time_step_rank"])
            rows = rows[:, np.argsort(order)]
        tensors[name] = Tensor.of(rows)
    return Gguf({name: entry for name, entry in model.keys.items() if not name.startswith(PREFIX)}, tensors)
