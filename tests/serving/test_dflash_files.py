"""What `synth`, `inspect`, `plan` and `launch` make of DFlash drafters."""

import json

import pytest
from rig import value_of

PUBLISHED_BYTES = 2_056_415_104


@pytest.fixture(scope="module")
def drafters(output_of, tmp_path_factory):
    root = tmp_path_factory.mktemp("drafters")
    for kind in ("dflash", "dflash2"):
        output_of("synth", "--size", "27b", "--drafter", kind, "--headers-only", "--out", root / kind)
    return {kind: root / kind / "drafter.gguf" for kind in ("dflash", "dflash2")}


def test_the_synthetic_dflash2_has_the_published_files_inventory(rig, drafters):
    report = rig.json("inspect", drafters["dflash2"])
    assert report["tensors"] == 81 and report["file_bytes"] == pytest.approx(PUBLISHED_BYTES, rel=0.005)
    shape = {"block": 8, "target_layers": [6, 20, 34, 48, 62], "window": 2048, "windowed_layers": 5}
    assert report["dflash"] == {"version": 2} | shape
    assert rig.json("inspect", drafters["dflash"])["dflash"] == {"version": 1} | shape


def test_a_drafter_fits_only_a_model_of_its_width_and_depth(rig, drafters):
    rig.ok("inspect", rig.target, "--drafter", drafters["dflash2"])
    said = rig.run("inspect", rig.models / "9b/target.gguf", "--drafter", drafters["dflash2"]).stderr
    assert "embedding width is 5120" in said and "reads the input of layer 34" in said


def test_the_kind_of_speculation_follows_the_file(rig, drafters):
    files = ["--model", rig.target, "--drafter", drafters["dflash"]]
    assert value_of(rig.json("launch", "--print", *files), "--spec-type") == "draft-dflash"
    assert "speculation is draft-mtp, but" in rig.refusal(*files, "--set", "speculation=draft-mtp")
    assert "speculation is draft-dflash, but" in rig.refusal(*rig.files, "--set", "speculation=draft-dflash")


def test_an_older_tree_is_refused_dflash2_alone(rig, drafters):
    rig.use_engine_without("--spec-draft-sampling")
    can_run = {kind: rig.json("inspect", path)["builds"][0]["can_run"] for kind, path in drafters.items()}
    assert can_run == {"dflash": True, "dflash2": False}
    assert "build --upstream current" in rig.refusal("--model", rig.target, "--drafter", drafters["dflash2"])


def test_the_profile_is_planned_before_any_download_and_its_cache_does_not_grow_with_the_context(rig):
    def draft_bytes(context):
        plan = rig.json("plan", "--profile", "dflash", "--vram", 21_000, "--set", f"context={context}")
        assert [feature["name"] for feature in plan["features"] if feature["state"] == "off"] == []
        return {item["name"]: item["peak_bytes"] for item in plan["device"] if "draft" in item["name"]}

    short = draft_bytes(32_768)
    assert short["draft KV"] == draft_bytes(65_536)["draft KV"] == 5 * (2048 + 512) * 2 * 1024 * 2
    command = json.loads(rig.ok("launch", "--print", "--json", "--profile", "dflash").stdout)
    assert [value_of(command, flag) for flag in ("--spec-type", "--spec-draft-n-max")] == ["draft-dflash", "7"]
