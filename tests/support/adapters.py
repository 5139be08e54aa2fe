"""Seeded LoRA adapters. As a program: python -m support.adapters MODEL OUT [RANK], for every projection."""

import sys
from math import prod

import numpy as np

from support.gguf_file import F32, STRING, Gguf, Tensor

F16 = 1


def projections(model):
    def is_matrix(name, shape):
        return name.startswith("blk.") and name.endswith(".weight") and len(shape) == 2 and "conv" not in name

    return [name.removesuffix(".weight") for name, it in model.tensors.items() if is_matrix(name, it.shape)]


def write_adapter(model, path, ranks, strength=0.3, seed=1):
    """`ranks` has one for each matrix to adapt. An input of unit size changes each result by about `strength`."""
    tensors, random = {}, np.random.default_rng(seed)
    for name, rank in ranks.items():
        width, rows = model.tensors[f"{name}.weight"].shape
        # The embedding's first matrix is itself a table to look up.
        first, results = ((rank, rows), width) if name == "token_embd" else ((width, rank), rows)
        for half, shape, deviation in (
            ("a", first, width**-0.5),
            ("b", (rank, results), strength * rank**0.5 / 4),
        ):
            values = deviation * random.standard_normal(prod(shape), np.float32)
            tensors[f"{name}.weight.lora_{half}"] = Tensor(shape, F16, values.astype("<f2").tobytes())
    texts = {"general.architecture": "qwen35", "general.type": "adapter", "adapter.type": "lora"}
    keys = {name: (STRING, text) for name, text in texts.items()} | {"adapter.lora.alpha": (F32, 4.0)}
    return Gguf(keys, tensors).write(path)


if __name__ == "__main__":
    whole = Gguf.read(sys.argv[1])
    write_adapter(whole, sys.argv[2], dict.fromkeys(projections(whole), int((sys.argv[3:] or [16])[0])), 0.02)
