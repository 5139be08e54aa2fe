"""The command that a profile becomes, and the rules that are checked on the way."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from rig import Rig, value_of, write_gguf

from support.sandbox import free_port, wait_until, write


def test_the_default_profile_is_what_ambient_needs(rig: Rig) -> None:
    command = rig.printed()
    expected = {
        "--alias": "Ternary-Bonsai-2-27B-PTQ1_0",
        "--host": "127.0.0.1",
        "--port": "8080",
        "--parallel": "1",
        "--ctx-size": "32768",
        "--flash-attn": "on",
        "--cache-type-k": "f16",
        "--cache-type-v": "f16",
        "--spec-type": "draft-mtp",
        "--spec-draft-model": str(rig.drafter),
        "--spec-draft-n-max": "3",
        "--reasoning": "off",
        "--reasoning-budget": "220",
        "--n-predict": "4096",
        "--fit": "off",
        "--device": "CUDA0",
    }
    assert {flag: value_of(command, flag) for flag in expected} == expected
    assert {"--jinja", "--cache-prompt", "--no-context-shift", "--metrics"} <= set(command)
    assert command[0] == str(rig.server)
    assert rig.warnings() == ""


def test_every_flag_has_its_note(rig: Rig) -> None:
    notes = (Path(__file__).parents[2] / "launch/README.md").read_text()
    assert [word for word in rig.printed() if word.startswith("--") and f"`{word}" not in notes] == []


def test_the_printed_line_survives_a_shell(rig: Rig) -> None:
    alias = 'it\'s $(true) "a b" `c`; \\ 模型'
    line = rig.ok("launch", "--print", *rig.files, "--set", f"alias={alias}").stdout
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")[:-1]
    assert words == rig.printed("--set", f"alias={alias}")
    assert value_of(words, "--alias") == alias


def test_a_command_is_printed_before_anything_is_built_or_fetched(rig: Rig) -> None:
    shutil.rmtree(rig.home)
    result = rig.ok("launch", "--print")
    assert value_of(shlex.split(result.stdout), "--spec-type") == "draft-mtp"
    for said in (result.stderr, rig.refusal()):
        assert "ambient-engine build" in said
        assert "ambient-engine fetch-weights" in said


def test_the_users_arguments_replace_ours_in_any_spelling(rig: Rig) -> None:
    theirs = ["-c", "65536", "--no-jinja", "--spec_type", "none", "-t", "2", "--port", "9"]
    command = rig.printed("--port", 7, "--", *theirs)
    assert command[-len(theirs) :] == theirs
    assert not {"--ctx-size", "--jinja", "7"} & set(command)
    assert [word for word in command if word.startswith("--spec-")] == []


def test_llama_servers_variables_beat_the_profile_but_not_a_flag(rig: Rig) -> None:
    rig.env |= {"LLAMA_ARG_PORT": "7001", "LLAMA_ARG_JINJA": "0"}
    assert value_of(rig.printed(), "--port") == "7001"
    assert value_of(rig.printed("--port", 7002), "--port") == "7002"
    assert "--jinja" not in rig.printed()


def test_context_is_per_slot_and_a_small_share_is_warned_of(rig: Rig) -> None:
    assert value_of(rig.printed("--profile", "two-slots"), "--ctx-size") == "65536"
    assert value_of(rig.printed("--", "-np", 3), "--ctx-size") == "98304"
    assert "each slot gets 27306 tokens" in rig.warnings("--", "-c", 163836, "-np", 6)
    assert "does not divide into 3 slots" in rig.warnings("--", "-c", 100000, "-np", 3)
    assert "does not divide" not in rig.warnings("--set", "slots=3", "--", "--kv-unified", "--ctx-size", 512)
    assert "--kv-unified" in rig.printed("--set", "slots=3", "--set", "total_context=512", "--", "--kv-unified")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--set total_context=100000 --set slots=3", "does not divide into 3 slots"),
        ("--set flash_attention=off --set cache_type_v=q8_0", "needs flash attention"),
        ("--set cache_type_v=bf16", "GGML_CUDA_FA_ALL_QUANTS=ON"),
        ("--set cache_type_k=q5_1 --set cache_type_v=q5_1", "no CUDA kernel for K q5_1"),
        ("-- --cache-type-k ptq1_0", "cannot back a KV cache"),
        ("--set checkpoints=0", "rereads a prompt"),
        ("--set speculation=draft-simple", "the drafter is an MTP head"),
        ("--set draft_min=5", "nothing would be drafted"),
        ("--set slots=5 --set batch=16", "set batch = 20 or more"),
        ("--set ubatch=4", "set ubatch = 5 or more"),
        ("--set ubatch=16 --set draft_max=16", "set ubatch = 18 or more"),
        ("-- --treads 4", "no flag --treads\nhint: did you mean --threads?"),
        ("-- --port=1", "put a space"),
        ("-- --api-prefix /llm", "cannot watch"),
        ("--set slot=2", "did you mean slots?"),
        ("--api-key-file nowhere", "No such file"),
    ],
)
def test_a_broken_rule_stops_the_launch(rig: Rig, arguments: str, reason: str) -> None:
    assert reason in rig.refusal(*rig.files, *arguments.split())


@pytest.mark.parametrize(("keys", "values"), [("q8_0", "q4_0"), ("f16", "q8_0"), ("q4_0", "f16")])
def test_unlike_cache_types_pass_on_a_build_that_has_their_kernels(rig: Rig, keys: str, values: str) -> None:
    pair = [f"--set=cache_type_k={keys}", f"--set=cache_type_v={values}"]
    assert rig.warnings(*pair) == ""
    scaled = write(rig.root / "scaled.toml", 'args = ["--rope-scaling", "yarn"]')
    assert "GGML_CUDA_FA_ALL_QUANTS=ON" in rig.refusal(*rig.files, *pair, "--profile", scaled)
    rig.env["AMBIENT_DISABLE"] = "attention"
    assert "GGML_CUDA_FA_ALL_QUANTS=ON" in rig.refusal(*rig.files, *pair)
    rig.install_build(defines={"GGML_CUDA_FA_ALL_QUANTS": "ON"})
    assert rig.warnings(*pair) == ""


def test_a_flag_the_binary_lacks_is_dropped_only_if_it_is_a_default(rig: Rig) -> None:
    other = rig.write_server(rig.root / "other-server")
    rig.misbehave("lacks--ctx-checkpoints-device", "lacks--fit")
    assert not {"--ctx-checkpoints-device", "--fit"} & set(rig.printed("--server", other))
    rig.misbehave("lacks--reasoning-budget")
    assert "--reasoning-budget" not in rig.printed("--server", other)
    assert "has no flag --reasoning-budget" in rig.refusal(*rig.files, "--server", other, "--", "--reasoning-budget", 5)


def test_speculation_follows_the_files(rig: Rig) -> None:
    def speculative(*args: object) -> list[str]:
        return [word for word in rig.json("launch", "--print", *args) if re.match("--spec-|draft-", word)]

    inside = [
        "--spec-type",
        "draft-mtp",
        "--spec-draft-n-max",
        "--spec-draft-vocab",
        "--spec-draft-window",
        "--spec-draft-copy",
    ]
    assert speculative("--model", rig.models / "9b/target.gguf") == inside
    assert speculative("--model", rig.target) == []
    assert speculative(*rig.files, "--set", "speculation=none") == []
    assert "no MTP block" in rig.refusal("--model", rig.target, "--set", "speculation=draft-mtp")


def test_files_that_would_print_garbage_are_refused(rig: Rig) -> None:
    assert "an MTP drafter, not a model" in rig.refusal("--model", rig.drafter)
    assert "does not fit its target" in rig.refusal("--model", rig.target, "--drafter", rig.models / "9b/drafter.gguf")
    assert "web page" in rig.refusal("--model", write(rig.root / "page.gguf", "<html>"))
    rig.install_build(engine=None)
    assert "stock mainline" in rig.refusal(*rig.files)
    assert [build["can_run"] for build in rig.json("inspect", rig.target)["builds"]] == [False]
    assert [build["can_run"] for build in rig.json("inspect", rig.models / "tiny/target.gguf")["builds"]] == [True]


@pytest.mark.parametrize(
    ("build", "disabled", "arguments"),
    [
        ({"engine": None, "upstream": "prism"}, "", ""),
        ({"backend": "vulkan"}, "", ""),
        ({}, "all", ""),
        ({}, "draft-graph", ""),
        ({}, "", "-ngl 33"),
        ({}, "", "--no-kv-offload"),
    ],
)
def test_only_the_draft_graph_drafts_from_inside_a_folded_file(
    rig: Rig, build: dict[str, object], disabled: str, arguments: str
) -> None:
    rig.install_build(**build)
    rig.env["AMBIENT_DISABLE"] = disabled
    selection = ["--model", rig.models / "9b/target.gguf", "--", *arguments.split()]
    automatic = rig.ok("launch", "--print", *selection)
    assert "--spec-type" not in automatic.stdout
    assert "serves without drafts" in automatic.stderr
    assert "cannot draft with the MTP block" in rig.refusal("--set", "speculation=draft-mtp", *selection)


def test_folded_pq2_0_is_not_repacked_where_cuda_does_not_take_it(rig: Rig) -> None:
    def repacking(*args: object, model: str = "9b") -> list[str]:
        command = rig.ok("launch", "--print", "--model", rig.models / model / "target.gguf", *args).stdout
        return [word for word in command.split() if word.endswith("repack")]

    assert repacking() == []
    assert repacking("--set", "gpu_layers=0") == repacking("--set", "gpu_layers=20") == ["--no-repack"]
    for backend in ("vulkan", "cpu"):
        rig.install_build(backend=backend)
        assert repacking() == ["--no-repack"]
    assert repacking("--", "--repack") == ["--repack"]
    assert repacking(model="27b") == repacking(model="tiny") == []
    rig.misbehave("lacks--repack,-nr,--no-repack")
    assert repacking("--server", rig.write_server(rig.root / "other-server")) == []


def test_risky_settings_are_warned_of(rig: Rig) -> None:
    projector = write_gguf(rig.root / "mmproj.gguf", {"general.architecture": "clip"})
    assert "BF16 projector" in rig.warnings("--set", f"mmproj={projector}", "--set", "slots=2")
    assert rig.warnings("--set", f"mmproj={projector}") == ""
    assert "it has no key" in rig.warnings("--set", "host=0.0.0.0")
    assert rig.warnings("--set", "host=0.0.0.0", "--api-key-file", write(rig.root / "key", "k")) == ""


def test_an_adapter_keeps_its_scale_and_a_comma_in_its_name(rig: Rig) -> None:
    adapter = write_gguf(rig.root / "a,b.gguf", {"general.type": "adapter"})
    command = rig.printed("--set", f"lora={adapter}", "--set", "lora_scale=0.5")
    assert value_of(command, "--lora-scaled") == f'"{adapter}:0.5"'


def test_a_script_and_its_conversion_give_one_command(rig: Rig) -> None:
    script = write(rig.root / "serve.env", "PARALLEL=2\nCTX_SIZE=81920\nNGL=99\nGGML_X=a b\nEXTRA_ARGS='-t 2'\n")
    converted = write(rig.root / "serve.toml", rig.ok("profile", script).stdout)
    command = rig.printed("--profile", converted)
    assert command == rig.printed("--profile", script)
    assert (command[:2], command[-2:], value_of(command, "--ctx-size")) == (["env", "GGML_X=a b"], ["-t", "2"], "81920")


def test_the_drop_in_becomes_the_server_with_defaults_only_where_none_were_given(rig: Rig) -> None:
    theirs = ["-m", str(rig.target), "-md", str(rig.drafter), "--port", str(free_port()), "-c", "4097", "-np", "2"]
    with subprocess.Popen([rig.cli.with_name("ambient-llama-server"), *theirs], env=rig.env) as process:
        try:
            wait_until(lambda: rig.starts or process.poll() is not None)
        finally:
            process.terminate()
    [start] = rig.starts
    assert (start["pid"], start["arguments"][-len(theirs) :]) == (process.pid, theirs)
    assert not {"--model", "--ctx-size", "--parallel"} & set(start["arguments"])
    assert [value_of(start["arguments"], flag) for flag in ("--spec-type", "--alias")] == ["draft-mtp", "target"]


def test_the_drop_in_hands_help_to_the_server(rig: Rig) -> None:
    drop_in = rig.cli.with_name("ambient-llama-server")
    assert subprocess.check_output([drop_in, "--help"], env=rig.env, text=True).startswith("-m, --model")


def test_client_env_is_ready_to_paste(rig: Rig) -> None:
    key = write(rig.root / "key", "\ufeff# ours\r\n\r\nse$cret\r\n")
    pasted = rig.ok("client-env", "--set", "host=0.0.0.0", "--port", 7000, "--api-key-file", key).stdout
    assert dict(line.split("=", 1) for line in shlex.split(pasted)) == {
        "AMBIENT_UNDERSTAND_URL": "http://127.0.0.1:7000/v1/chat/completions",
        "AMBIENT_UNDERSTAND_MODEL": "Ternary-Bonsai-2-27B-PTQ1_0",
        "AMBIENT_UNDERSTAND_TIMEOUT_MS": "15000",
        "AMBIENT_UNDERSTAND_API_KEY": "se$cret",
    }
    assert rig.json("client-env", "--host", "fd00::1")["AMBIENT_UNDERSTAND_URL"].startswith("http://[fd00::1]:8080/")


def test_the_unit_keeps_text_as_text(rig: Rig) -> None:
    unit = rig.ok("service", "--set", 'alias=100% "$HOME"', "--", "-t", "1\n[Unit]", ";").stdout
    [start] = [line for line in unit.splitlines() if line.startswith("ExecStart=")]
    assert start.endswith(
        r' launch --supervise --profile=default "--set=alias=100%% \"$$HOME\"" -- -t "1\x0a[Unit]" ";"'
    )
    assert f"Environment={json.dumps(f'AMBIENT_ENGINE_HOME={rig.home}')}" in unit
    assert "cannot hold a key" in rig.fails("service", "--", "--api-key", "secret")


def test_an_installed_unit_is_valid_and_keeps_the_one_it_replaces(rig: Rig) -> None:
    path = write(rig.root / "user/.config/systemd/user/ambient-engine.service", "edited")
    assert rig.ok("service", "--install").stdout == f"{path}\n"
    assert path.with_suffix(".service.old").read_text() == "edited"
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    verdict = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (verdict.returncode, "ambient-engine" in verdict.stderr) == (0, False), verdict.stderr
