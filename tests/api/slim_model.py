"""The tiny model cut down until an agent's long prompts are cheap. Its language lies in the embedding and the head."""

from math import prod

import numpy as np

from support.gguf_file import BLOCKS, Q2_0, U32, Gguf, Tensor

Q8_0 = 8
WIDTH, HIDDEN, HEAD, STATE = 1024, 64, 256, 128
SIZES = {"block_count": 2, "full_attention_interval": 2, "feed_forward_length": HIDDEN, "ssm.inner_size": STATE}
SIZES |= dict.fromkeys(["attention.head_count", "attention.head_count_kv", "ssm.group_count", "ssm.time_step_rank"], 1)
ROWS = {"ffn_gate": HIDDEN, "ffn_up": HIDDEN, "attn_gate": STATE, "attn_qkv": 3 * STATE, "ssm_alpha": 1, "ssm_beta": 1}
ROWS |= {"attn_q": 2 * HEAD, "attn_k": HEAD, "attn_v": HEAD}
SHAPES = {name: (WIDTH, rows) for name, rows in ROWS.items()}
SHAPES |= {"ffn_down": (HIDDEN, WIDTH), "ssm_out": (STATE, WIDTH), "attn_output": (HEAD, WIDTH)}
SHAPES |= {"ssm_conv1d": (4, 3 * STATE), "ssm_a": (1,), "ssm_dt": (1,)}


def cut(tensor, shape):
    """The first weights, in a format that has a vectorised product."""
    weights, size = BLOCKS[tensor.kind]
    data = tensor.data[: prod(shape) // weights * size]
    if tensor.kind != Q2_0:
        return Tensor(shape, tensor.kind, data)
    scales, codes = np.hsplit(np.frombuffer(data, np.uint8).reshape(-1, size), [2])
    values = (codes[:, :, None] >> np.uint8([0, 2, 4, 6]) & 3).reshape(-1, 32) - np.uint8(1)
    return Tensor(shape, Q8_0, np.hstack([scales.repeat(2, axis=0), values]).tobytes())


def slim(q2_0_path, path):
    """One recurrent layer and one of attention, with one head each."""
    model, tensors = Gguf.read(q2_0_path), {}
    for name, tensor in model.tensors.items():
        if not name.startswith(("blk.1.", "blk.2.")):
            role = name.split(".")[2] if name.startswith("blk.") else name
            tensors[name.replace("blk.3.", "blk.1.")] = cut(tensor, SHAPES.get(role, tensor.shape))
    return Gguf(model.keys | {f"qwen35.{key}": (U32, size) for key, size in SIZES.items()}, tensors).write(path)
