"""Other kinds of model that go with, or derive from, the tiny one."""

import numpy as np

from support.gguf_file import ARRAY, BOOL, F32, STRING, U32, Gguf, Tensor


def projector(path, model_width):
    """A random Qwen3-VL encoder of one layer."""
    width, patch, random = 64, 16, np.random.default_rng(1)
    sizes = {"embedding_length": width, "feed_forward_length": width, "block_count": 1, "attention.head_count": 1}
    sizes |= {"projection_dim": model_width, "image_size": 8 * patch, "patch_size": patch}
    keys = {f"clip.vision.{name}": (U32, size) for name, size in sizes.items()} | {
        "general.architecture": (STRING, "clip"),
        "clip.projector_type": (STRING, "qwen3vl_merger"),
        "clip.has_vision_encoder": (BOOL, True),
        "clip.vision.attention.layer_norm_epsilon": (F32, 1e-6),
        "clip.vision.image_mean": (ARRAY, (F32, [0.5] * 3)),
        "clip.vision.image_std": (ARRAY, (F32, [0.5] * 3)),
    }
    layers = {f"v.blk.0.{name}": (width, width) for name in ("attn_out", "ffn_up", "ffn_down")}
    layers |= {"v.blk.0.attn_qkv": (3 * width, width), "v.blk.0.ln1": (width,), "v.blk.0.ln2": (width,)}
    layers |= {"v.patch_embd": (width, 3, patch, patch), "mm.0": (width, 4 * width), "mm.2": (model_width, width)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"v.patch_embd.weight.1": layers["v.patch_embd"], "v.position_embd.weight": (64, width)}
    return Gguf(keys, {name: Tensor.of(random.normal(0, 0.1, shape)) for name, shape in shapes.items()}).write(path)


def as_mixture(dense_path, path):
    """An unrotated qwen35 as a qwen35moe, whose two experts and shared expert are all its feed-forward."""
    dense = Gguf.read(dense_path)
    keys = {name.replace("qwen35.", "qwen35moe."): value for name, value in dense.keys.items()}
    hidden, width = dense.keys["qwen35.feed_forward_length"], dense.keys["qwen35.embedding_length"][1]
    keys |= {"general.architecture": (STRING, "qwen35moe"), "qwen35moe.expert_feed_forward_length": hidden}
    keys |= {"qwen35moe.expert_count": (U32, 2), "qwen35moe.expert_used_count": (U32, 1)}
    tensors = {}
    for name, tensor in dense.tensors.items():
        stem = name.removesuffix(".weight")
        if ".ffn_" not in name:
            tensors[name] = tensor
            continue
        tensors[f"{stem}_shexp.weight"] = tensor
        tensors[f"{stem}_exps.weight"] = Tensor((*tensor.shape, 2), tensor.kind, 2 * tensor.data)
        if stem.endswith("gate"):
            tensors[f"{stem}_inp.weight"] = Tensor.of(np.eye(2, width))
            tensors[f"{stem}_inp_shexp.weight"] = Tensor.of(np.zeros(width))
    return Gguf(keys, tensors).write(path)
