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
    """An unrotated qwen35 as a qwen35moe, with two small random experts and a shared one for each feed-forward."""
    dense, hidden, random = Gguf.read(dense_path), 32, np.random.default_rng(1)
    width, layers = (dense.keys[f"qwen35.{name}"][1] for name in ("embedding_length", "block_count"))
    keys = {name.replace("qwen35.", "qwen35moe."): value for name, value in dense.keys.items()}
    sizes = {"feed_forward_length": hidden, "expert_feed_forward_length": hidden}
    sizes |= {"expert_count": 2, "expert_used_count": 1}
    keys |= {f"qwen35moe.{name}": (U32, size) for name, size in sizes.items()}
    expert = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    shapes = {f"{name}_shexp": shape for name, shape in expert.items()}
    shapes |= {f"{name}_exps": (2, *shape) for name, shape in expert.items()}
    shapes |= {"gate_inp": (2, width), "gate_inp_shexp": (width,)}
    tensors = {name: tensor for name, tensor in dense.tensors.items() if ".ffn_" not in name}
    for layer in range(layers):
        for name, shape in shapes.items():
            tensors[f"blk.{layer}.ffn_{name}.weight"] = Tensor.of(random.normal(0, 0.02, shape))
    return Gguf(keys | {"general.architecture": (STRING, "qwen35moe")}, tensors).write(path)


def with_hadamard_block(model, size):
    """The same weights under another rotation, so the model loads but forgets its planted language."""
    return Gguf(model.keys | {"prism.hadamard.block_size": (U32, size)}, model.tensors)
