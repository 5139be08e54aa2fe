"""The tiny model cut down until long prompts are cheap. Its language lies in the embedding and the head."""

from math import prod

import numpy as np

from support.gguf_file import BLOCKS, Q2_0, U32, Gguf, Tensor

Q8_0 = 8
WIDTH, HEAD, STATE = 1024, 256, 128


def shapes_and_sizes(hidden, heads, kv_heads, key_heads, value_heads):
    inner, channels = value_heads * STATE, (2 * key_heads + value_heads) * STATE
    rows = {"ffn_gate": hidden, "ffn_up": hidden, "attn_gate": inner, "attn_qkv": channels}
    rows |= {"ssm_alpha": value_heads, "ssm_beta": value_heads}
    rows |= {"attn_q": 2 * heads * HEAD, "attn_k": kv_heads * HEAD, "attn_v": kv_heads * HEAD}
    shapes = {name: (WIDTH, count) for name, count in rows.items()}
    shapes |= {"ffn_down": (hidden, WIDTH), "ssm_out": (inner, WIDTH), "attn_output": (heads * HEAD, WIDTH)}
    shapes |= {"ssm_conv1d": (4, channels), "ssm_a": (value_heads,), "ssm_dt": (value_heads,)}
    sizes = {"block_count": 2, "full_attention_interval": 2, "feed_forward_length": hidden, "ssm.inner_size": inner}
    sizes |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads}
    return shapes, sizes | {"ssm.group_count": key_heads, "ssm.time_step_rank": value_heads}


def cut(tensor, shape):
    """The first weights. Q2_0 becomes a format that has a vectorised product."""
    weights, size = BLOCKS[tensor.kind]
    data = tensor.data[: prod(shape) // weights * size]
    if tensor.kind != Q2_0:
        return Tensor(shape, tensor.kind, data)
    scales, codes = np.hsplit(np.frombuffer(data, np.uint8).reshape(-1, size), [2])
    values = (codes[:, :, None] >> np.uint8([0, 2, 4, 6]) & 3).reshape(-1, 32) - np.uint8(1)
    return Tensor(shape, Q8_0, np.hstack([scales.repeat(2, axis=0), values]).tobytes())


def slim(tiny_path, path):
    """One recurrent layer and one of attention. A folded model keeps inputs of one Hadamard block; others, one head."""
    model, tensors = Gguf.read(tiny_path), {}
    folded = model.keys.get("prism.hadamard.weight_names")
    shapes, sizes = shapes_and_sizes(*((WIDTH, 4, 1, 2, 8) if folded else (64, 1, 1, 1, 1)))
    kept = {
        name: name.replace("blk.3.", "blk.1.") for name in model.tensors if not name.startswith(("blk.1.", "blk.2."))
    }
    for name, new_name in kept.items():
        role = name.split(".")[2] if name.startswith("blk.") else name
        tensors[new_name] = cut(model.tensors[name], shapes.get(role, model.tensors[name].shape))
    if folded:
        names = folded[1][1]
        names[:] = [kept[name] for name in names if name in kept]
    return Gguf(model.keys | {f"qwen35.{key}": (U32, size) for key, size in sizes.items()}, tensors).write(path)
