"""The engine's logits against upstream's graph, and against the same weights unfolded to F32."""

import re

import numpy as np
import pytest

from support.gguf_file import BOOL, Q2_0, STRING, Gguf
from support.unfold import unfold

# Two ways of rounding activations to int8 differ by about half of this.
TOLERANCE = 0.02
NARROW, WIDE = 4, 36


@pytest.fixture(scope="module")
def unfolded(target, tmp_path_factory):
    return unfold(Gguf.read(target)).write(tmp_path_factory.mktemp("unfolded") / "f32.gguf")


@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("kind", ["ptq1_0", "pq2_0", "q2_0-folded"])
def test_the_engine_agrees_with_upstream_and_with_unfolded_weights(decode, tiny_model, unfolded, kind, width):
    model = tiny_model(kind) / "target.gguf"
    ours, reference, exact = decode(model, width), decode(model, WIDE, "all"), decode(unfolded, WIDE, "all")
    assert " is off" not in ours.log and "the engine is off" in reference.log
    assert 0 < ours.distance_to(reference) < TOLERANCE
    assert ours.distance_to(exact) < TOLERANCE and reference.distance_to(exact) < TOLERANCE


@pytest.mark.parametrize("disable", ["", "all"])
@pytest.mark.parametrize(("key", "value"), [("sign_mode", (STRING, "identity")), ("gdn_v_grouped", (BOOL, False))])
def test_that_agreement_needs_the_signs_and_the_permutation(decode, target, unfolded, tmp_path, key, value, disable):
    model = Gguf.read(target)
    model.keys[f"prism.hadamard.{key}"] = value
    broken = decode(model.write(tmp_path / "broken.gguf"), WIDE, disable)
    assert broken.distance_to(decode(unfolded, WIDE, "all")) > 10 * TOLERANCE


@pytest.mark.parametrize("width", [NARROW, WIDE])
def test_the_products_take_hadamard_blocks_of_512(decode, target, tmp_path, width):
    model = Gguf.read(target)
    model.keys["prism.hadamard.block_size"] = (model.keys["prism.hadamard.block_size"][0], 512)
    halved = model.write(tmp_path / "halved.gguf")
    ours = decode(halved, width)
    assert " is off" not in ours.log and 0 < ours.distance_to(decode(halved, WIDE, "all")) < TOLERANCE
    assert ours.distance_to(decode(target, width)) > 10 * TOLERANCE


def test_each_half_of_a_q2_0_block_has_its_own_scale(decode, tiny_model, adapter, tmp_path):
    even = tiny_model("q2_0-folded") / "target.gguf"
    model = Gguf.read(even)
    for tensor in model.tensors.values():
        if tensor.kind == Q2_0:
            halves = np.frombuffer(tensor.data, "<f2").reshape(-1, 2, 9).copy()
            halves[:, 1, 0] *= 0.5
            tensor.data = halves.tobytes()
    uneven = model.write(tmp_path / "uneven.gguf")
    ours = decode(uneven, lora=adapter)
    assert " is off" not in ours.log and ours.distance_to(decode(uneven, WIDE, "all", adapter)) < TOLERANCE
    assert ours.distance_to(decode(even, lora=adapter)) > 10 * TOLERANCE


@pytest.mark.parametrize("disable", ["", "state"])
def test_the_delta_nets_epsilon_is_where_the_tree_has_it(decode, target, upstream, tmp_path, disable):
    def with_faint_keys(factor):
        """Their squares add up to about epsilon, so it shows whether that is added to them or is only their floor."""
        model = Gguf.read(target)
        keys = 2 * model.keys["qwen35.ssm.group_count"][1] * model.keys["qwen35.ssm.state_size"][1]
        for name, tensor in model.tensors.items():
            if name.endswith("ssm_conv1d.weight"):
                taps = np.frombuffer(tensor.data, "<f4").reshape(-1, 4).copy()
                taps[keys // 2 : keys] *= factor
                tensor.data = taps.tobytes()
        return model.write(tmp_path / f"{factor}.gguf")

    faint, less_faint = with_faint_keys(1e-4), with_faint_keys(1e-2)
    ours = decode(faint, NARROW, disable)
    assert ours.distance_to(decode(faint, WIDE, "all")) < TOLERANCE
    assert (ours.distance_to(decode(less_faint, NARROW, disable)) > 2 * TOLERANCE) == (upstream == "current")


@pytest.mark.parametrize("width", [NARROW, WIDE])
def test_heads_that_forget_within_a_token_agree_with_upstream(decode, target, tmp_path, width):
    model = Gguf.read(target)
    for name, tensor in model.tensors.items():
        if name.endswith(("ssm_a", "ssm_dt.bias")):
            heads = np.frombuffer(tensor.data, "<f4").copy()
            assert abs(heads[-1]) >= 3, "a synthetic layer has one such head"
            # From a log decay of about -5 to one whose exponential is no longer a float.
            heads[::2] = -np.geomspace(2, 1e6, len(heads[::2])) if name.endswith("ssm_a") else 3
            tensor.data = heads.tobytes()
    forgetful = model.write(tmp_path / "forgetful.gguf")
    ours = decode(forgetful, width)
    assert ours.distance_to(decode(forgetful, WIDE, "all")) < TOLERANCE < ours.distance_to(decode(target, width)) / 2


@pytest.mark.parametrize("width", [1, 3, 16])
def test_narrow_batches_give_the_same_bits(decode, target, width):
    assert np.array_equal(decode(target, width).logits, decode(target, NARROW).logits)


def graph_nodes(decoded):
    return re.search(r"graph(:| \(.*\):)? nodes .*", decoded.log)[0]


@pytest.mark.parametrize(
    "feature", ["matvec", "gemm", "share", "fuse-norm", "fuse-swiglu", "fuse-gate", "state", "attention"]
)
def test_each_feature_can_be_switched_off_alone(decode, target, feature):
    width, length = (72, {"tokens": 72}) if feature == "gemm" else (NARROW, {})
    without = decode(target, width, feature, **length)
    assert graph_nodes(without) != graph_nodes(decode(target, width, **length))
    assert without.distance_to(decode(target, max(width, WIDE), "all", **length)) < TOLERANCE


@pytest.mark.parametrize("kind", ["ptq1_0", "pq2_0", "q2_0"])
def test_packed_embedding_rows_give_the_same_bits(decode, tiny_model, kind):
    model = tiny_model(kind) / "target.gguf"
    assert np.array_equal(decode(model, WIDE).logits, decode(model, WIDE, "embedding").logits)


@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("feature", ["mask", "uploads"])
def test_the_way_of_the_inputs_changes_no_bit(decode, folded_slim, feature, width):
    # A bundle has no mask.
    ours, upstreams = (decode(folded_slim, width, f"bundles,{disable}", tokens=288) for disable in ("", feature))
    assert np.array_equal(ours.logits, upstreams.logits)
    assert feature != "mask" or np.array_equal(ours.logits, decode(folded_slim, width, tokens=288).logits)
    assert feature != "mask" or graph_nodes(ours) != graph_nodes(upstreams)


def test_a_misspelt_feature_is_refused(decode, target):
    refused = decode(target, disable="share, matvek")
    assert refused.logits is None and "names no feature 'matvek'" in refused.log


def test_an_adapter_reads_the_unrotated_input(decode, target, unfolded, adapter):
    adapted = decode(target, lora=adapter)
    assert " is off" not in adapted.log
    assert adapted.distance_to(decode(unfolded, WIDE, "all", adapter)) < TOLERANCE
    assert adapted.distance_to(decode(target)) > 10 * TOLERANCE


def test_a_model_that_is_not_folded_uses_our_state_and_upstreams_products(decode, unfolded):
    ours = decode(unfolded, WIDE)
    assert "gemm is off: a weight is not folded" in ours.log and "state is off" not in ours.log
    assert ours.distance_to(decode(unfolded, WIDE, "all")) < TOLERANCE / 10


def test_a_tied_head_is_the_rotated_table(decode, target, tmp_path):
    model = Gguf.read(target)
    model.tensors["output.weight"] = model.tensors["token_embd.weight"]
    separate = decode(model.write(tmp_path / "separate.gguf"))
    del model.tensors["output.weight"]
    model.keys["prism.hadamard.weight_names"][1][1].remove("output.weight")
    model.keys |= {"prism.hadamard.version": (4, 2), "prism.hadamard.tied_output": (BOOL, True)}
    assert decode(model.write(tmp_path / "tied.gguf")).distance_to(separate) == 0
