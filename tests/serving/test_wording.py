"""`--help` and the common errors, word for word. After changing one, run this file with --snapshot-update."""

import re
import shlex
import socket

import pytest
from rig import Rig

from support.nvidia import VERSION_MISMATCH, install_driver, set_cards
from support.sandbox import Sandbox, free_port, write

MISTAKES = [
    "lunch",
    "launch --profile nine",
    "launch --set contxt=1",
    "launch --set context=lots",
    "launch --host https://example.invalid",
    "launch --model missing.gguf",
    "launch --model page.gguf",
    "launch FILES -- --ctx-size=4096",
    "launch FILES --set context=4M",
    "launch FILES --set cache_type_k=bf16",
    "launch FILES --api-key-file missing",
    "launch --profile broken.toml",
    "plan --vram plenty",
    "import page.gguf",
    "export nine",
    "rollback",
    "logs",
    "router",
    "service --set api_key=sesame",
]


def said(rig: Rig, *args: object) -> str:
    result = rig.run(*args)
    text = f"exit {result.returncode}\n{result.stderr}".replace(str(rig.root), "ROOT").replace(
        str(rig.models), "MODELS"
    )
    return re.sub(r"\d[\d,.]* ([MG]iB)", r"N \1", text)


def test_help(cli, tmp_path, snapshot) -> None:
    sandbox = Sandbox(cli, tmp_path)

    def walk(*words: str) -> None:
        text = sandbox.ok(*words, "--help").stdout
        assert text == snapshot(name=" ".join(["ambient-engine", *words]))
        for command in re.findall(r"^  ([a-z][\w-]*)", text.partition("Commands:")[2].partition("\n\n")[0], re.M):
            if command != "help":
                walk(*words, command)

    walk()


def test_mistakes(rig: Rig, snapshot) -> None:
    write(rig.root / "page.gguf", "<!DOCTYPE html><html>Sign in</html>")
    write(rig.root / "broken.toml", 'format = 1\nslots = "two"\n')
    rig.env["LLAMA_ARG_PORT"] = str(free_port())
    rig.env["LLAMA_ARG_CACHE_RAM"] = "256"
    for mistake in MISTAKES:
        assert said(rig, *shlex.split(mistake.replace("FILES", shlex.join(rig.files)))) == snapshot(name=mistake)


@pytest.mark.parametrize("state", ["nothing built", "port taken", "driver upgraded", "driver too old", "another card"])
def test_machines(rig: Rig, snapshot, state: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1] if state == "port taken" else free_port()
        {
            "nothing built": lambda: rig.move_home("new home"),
            "driver upgraded": lambda: install_driver(rig, status=VERSION_MISMATCH),
            "driver too old": lambda: install_driver(rig, version="470.256.02"),
            "another card": lambda: set_cards(rig, "86 24 RTX 3090"),
        }.get(state, lambda: None)()
        text = said(rig, "launch", *rig.files, "--port", port)
    assert re.sub(r"\S+ \(pid \d+\)", "HOLDER", text.replace(str(port), "PORT")) == snapshot
