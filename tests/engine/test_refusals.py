"""Files that break the Hadamard contract are refused, with the rule that they break."""

import os

import pytest

from support.gguf_file import ARRAY, BOOL, I32, STRING, U32, Gguf, Tensor


def names(*items):
    return ARRAY, (STRING, list(items))


def numbers(*items):
    return ARRAY, (I32, list(items))


def signs(*widths):
    return {"sign_widths": numbers(*widths), "sign_values": numbers(*[1] * sum(widths))}


CASES = [
    ({"version": (U32, 3)}, "unknown version 3"),
    ({"version": None}, "version is missing"),
    ({"version": (STRING, "1")}, "version must have type u32"),
    ({"transform": (STRING, "dct")}, "unknown transform"),
    ({"axis": (STRING, "rows")}, "unknown axis"),
    ({"sign_mode": (STRING, "seeded")}, "unknown sign_mode"),
    ({"colour": (STRING, "red")}, "unknown key prism.hadamard.colour"),
    ({"block_size": (U32, 0)}, "power of two"),
    ({"block_size": (U32, 1000)}, "power of two"),
    ({"block_size": (U32, 2048), "sign_mode": (STRING, "identity")}, "no multiple of block_size"),
    (signs(), "sign_widths is empty"),
    (signs(1000), "sign width 1000 is no multiple"),
    ({"sign_widths": numbers(-1024)}, "sign width -1024 is no multiple"),
    (signs(1024, 1024), "listed twice"),
    (signs(1024, 2048), "no sign vector has the width"),
    ({"sign_values": numbers(*[0] * 6144)}, "+1 or -1"),
    ({"sign_values": numbers(1)}, "shorter than"),
    ({"sign_values": numbers(*[1] * 6145)}, "longer than"),
    ({"sign_values": names("1")}, "elements of type i32"),
    ({"weight_names": names()}, "weight_names is empty"),
    ({"weight_names": names("output.weight", "output.weight")}, "listed twice"),
    ({"weight_names": names("token_embd.weight")}, "cannot be folded"),
    ({"weight_names": names("blk.0.ssm_alpha.weight")}, "cannot be folded"),
    ({"weight_names": names("blk.9.ffn_up.weight")}, "not in the file"),
    ({"inverse_weight_names": names("output.weight")}, "may only list token_embd.weight"),
    ({"version": (U32, 2)}, "exactly in version 2"),
    ({"tied_output": (BOOL, True)}, "exactly in version 2"),
    ({"version": (U32, 2), "tied_output": (BOOL, True)}, "also serves as the head"),
]


@pytest.fixture
def refusal(decode, upstream, tmp_path):
    if upstream == "current":
        pytest.skip("this tree has its own reader of the contract; serve checks a file before it starts the server")

    def log_of(model):
        result = decode(model.write(tmp_path / "broken.gguf"), tokens=1)
        os.remove(tmp_path / "broken.gguf")
        assert result.logits is None
        return next(line for line in result.log.splitlines() if "prism.hadamard: " in line)

    return log_of


@pytest.mark.parametrize(("changes", "rule"), CASES, ids=[f"{'+'.join(changes)}: {rule}" for changes, rule in CASES])
def test_bad_keys(refusal, target, changes, rule):
    model = Gguf.read(target)
    keys = model.keys | {f"prism.hadamard.{name}": entry for name, entry in changes.items()}
    assert rule in refusal(Gguf({name: entry for name, entry in keys.items() if entry}, model.tensors))


def test_a_rotated_table_without_a_head_in_version_1(refusal, target):
    model = Gguf.read(target)
    del model.tensors["output.weight"]
    assert "also serves as the head" in refusal(model)


def test_heads_that_cannot_be_grouped(refusal, target):
    model = Gguf.read(target)
    model.keys["qwen35.ssm.group_count"] = U32, 3
    channels = (2 * 3 + 16) * 128
    for name, tensor in model.tensors.items():
        if name.endswith(("attn_qkv.weight", "ssm_conv1d.weight")):
            kept = tensor.data[: len(tensor.data) // tensor.shape[1] * channels]
            model.tensors[name] = Tensor((tensor.shape[0], channels), tensor.kind, kept)
    assert "gdn_v_grouped does not fit" in refusal(model)


def test_another_architecture(refusal, target):
    model = Gguf.read(target)
    keys = {name.replace("qwen35.", "qwen2."): entry for name, entry in model.keys.items()}
    keys |= {"general.architecture": (STRING, "qwen2"), "qwen2.block_count": (U32, 1)}
    tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith("blk.")}
    for kind in ("attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{kind}.weight"] = model.tensors[f"blk.3.{'attn_output' if kind == 'attn_q' else kind}.weight"]
    tensors["blk.0.ffn_norm.weight"] = tensors["output_norm.weight"]
    assert "not defined for architecture qwen2" in refusal(Gguf(keys, tensors))
