"""`fetch-weights REPO FILE` against a hub and its CDN on loopback."""

import hashlib
import json
import random
import shutil
import tempfile
import tomllib
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from support.gguf_file import STRING, U16, U32, Gguf, Tensor
from support.hub import resolve, running_hub, status
from support.sandbox import snapshot, write

COMMIT = "c" * 40
FETCH = ("fetch-weights", "org/model", "Small-Q8_0.gguf")


@pytest.fixture
def small(tmp_path):
    def make(**keys):
        keys = {"general.architecture": (STRING, "llama"), "llama.context_length": (U32, 2048)} | keys
        return Gguf(keys, {"token_embd.weight": Tensor.of(np.ones((4, 32)))}).write(tmp_path / "made").read_bytes()

    return make


@pytest.fixture
def publish(sandbox, hub):
    def put(content, file=FETCH[2], revision="main"):
        for name in (quote(revision, safe=""), COMMIT):
            hub.files[f"/org/model/resolve/{name}/{file}"] = content

    sandbox.env["HF_ENDPOINT"] = hub.url
    with running_hub() as cdn:
        cdn.files, hub.default = hub.files, resolve(COMMIT, cdn.url)
        yield put


def pin(content, file=FETCH[2]):
    digest = hashlib.sha256(content).hexdigest()
    return {"repo": "org/model", "revision": COMMIT, "file": file, "size": len(content), "sha256": digest}


def saved(sandbox, name):
    return tomllib.loads((sandbox.home / f"profiles/{name}.toml").read_text())


def test_a_model_is_pinned_and_then_served_without_the_defaults_alias_or_drafter(
    sandbox, hub, publish, tiny_model, serve
):
    model = (tiny_model("q2_0") / "target.gguf").read_bytes()
    publish(model)
    result = sandbox.ok(*FETCH)
    assert Path(result.stdout.strip()).read_bytes() == model and "launch --profile small-q8_0\n" in result.stderr
    assert saved(sandbox, "small-q8_0") == {"format": 1, "weights": {"target": pin(model)}}
    assert [request.target.split("/")[4] for request in hub.requests] == ["main", COMMIT]

    home = {"AMBIENT_ENGINE_HOME": str(sandbox.home)}
    with serve("--profile", "small-q8_0", "--set", "context=1024", "--", "--threads", 1, env=home) as server:
        reply = server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 8})
    assert (reply["model"], reply["usage"]["completion_tokens"]) == ("Small-Q8_0", 8)
    assert "draft_n" not in reply["timings"] and len(hub.requests) == 2


@pytest.fixture
def split(tmp_path, publish):
    def put(weight=1.0):
        tensors = {"token_embd.weight": Tensor.of(np.ones((4, 32))), "output.weight": Tensor.of(np.full(32, weight))}
        parts = Gguf({"general.architecture": (STRING, "llama")}, tensors).split(tmp_path / "Big", 2)
        for part in parts:
            publish(part.read_bytes(), f"Q8/{part.name}")
        return {part.name: part.read_bytes() for part in parts}

    return put


@pytest.mark.parametrize("named", [1, 2])
def test_any_part_fetches_pins_and_verifies_the_whole_model(sandbox, split, named):
    parts = split()
    (name, first), (_, second) = parts.items()
    path = Path(sandbox.ok(*FETCH[:2], f"Q8/Big-0000{named}-of-00002.gguf").stdout.strip())
    assert path.name == name and snapshot(path.parent) == parts
    later = [{key: pin(second)[key] for key in ("size", "sha256")}]
    assert saved(sandbox, "big")["weights"]["target"] == pin(first, f"Q8/{name}") | {"later_parts": later}

    def is_verified():
        return sandbox.json("status", "--profile", "big")["weights"][0]["verified"]

    assert is_verified()
    path.with_name("Big-00002-of-00002.gguf").write_bytes(second[:-1] + b"!")
    assert not is_verified()
    assert "00002-of-00002.gguf is not the pinned file" in sandbox.fails("fetch-weights", "--profile", "big")
    sandbox.ok("prune", "--all")
    assert list(snapshot(sandbox.home)) == ["profiles/big.toml"]


def test_models_that_differ_only_in_a_later_part_are_two(sandbox, split):
    fetch = (*FETCH[:2], "Q8/Big-00001-of-00002.gguf")
    old, _, new = split(1.0), sandbox.ok(*fetch), split(2.0)
    assert "the name big is taken" in sandbox.fails(*fetch)
    sandbox.ok(*fetch, "--name", "newer")
    for profile, parts in [("big", old), ("newer", new)]:
        [file] = sandbox.json("status", "--profile", profile)["weights"]
        assert snapshot(Path(file["path"]).parent) == parts


def test_a_part_that_the_hub_or_the_pin_lacks_is_named_before_any_download(sandbox, hub, split):
    name, first = next(iter(split().items()))
    del hub.files[f"/org/model/resolve/{COMMIT}/Q8/Big-00002-of-00002.gguf"]
    assert "has no file Q8/Big-00002-of-00002.gguf" in sandbox.fails(*FETCH[:2], f"Q8/{name}")
    table = "".join(f"weights.target.{key} = {value!r}\n" for key, value in pin(first, name).items())
    assert "`later_parts` lists 0" in sandbox.fails("fetch-weights", "--profile", write(sandbox.root / "p.toml", table))
    assert snapshot(sandbox.home) == {}


def test_parts_in_the_hubs_cache_on_another_disk_are_linked_until_it_is_cleared(sandbox, hub, split):
    parts = split()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        sandbox.env["HF_HUB_CACHE"] = cache
        blobs = Path(cache, "models--org--model/blobs")
        blobs.mkdir(parents=True)
        for content in parts.values():
            (blobs / pin(content)["sha256"]).write_bytes(content)
        folder = Path(sandbox.ok(*FETCH[:2], "Q8/Big-00001-of-00002.gguf").stdout.strip()).parent
        assert snapshot(folder) == parts and len(hub.requests) == 2
        shutil.rmtree(blobs)
    sandbox.ok("fetch-weights", "--profile", "big")
    assert snapshot(folder) == parts


def test_a_revision_a_name_and_a_short_context_are_kept(sandbox, publish, small):
    publish(small(), "in/folder.GGUF", revision="refs/pr/1")
    [file] = sandbox.json(*FETCH[:2], "in/folder.GGUF", "--revision", "refs/pr/1", "--name", "My.1", "--dir", "disk")
    assert file == pin(small(), "in/folder.GGUF") | {"path": str(sandbox.root / "disk/folder.GGUF"), "profile": "My.1"}
    assert saved(sandbox, "My.1")["context"] == 2048


def test_a_renamed_repository_a_dead_token_and_a_mirror_that_serves_the_file_itself(sandbox, hub, publish, small):
    publish(small())
    sandbox.env["HF_TOKEN"] = "dead"
    facts = {"X-Repo-Commit": COMMIT, "ETag": f'W/"{pin(small())["sha256"]}"', "Content-Length": str(len(small()))}
    hub.script = [status(401), status(503), status(307, {"Location": "/new/name"}), status(200, facts)]
    sandbox.ok(*FETCH)
    assert saved(sandbox, "small-q8_0")["weights"]["target"] == pin(small())


LARGE = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": "f" * 64, "X-Linked-Size": "9", "Location": "/elsewhere"}


@pytest.mark.parametrize(
    ("code", "headers", "messages"),
    [
        (401, {"X-Error-Code": "RepoNotFound"}, ["no repository org/model, or it is private", "set HF_TOKEN"]),
        (401, {"X-Error-Code": "GatedRepo"}, ["org/model is gated", "request access"]),
        (403, {"X-Error-Code": "GatedRepo"}, ["org/model is gated", "request access"]),
        (404, {"X-Error-Code": "RevisionNotFound"}, ["has no revision main"]),
        (404, {"X-Error-Code": "EntryNotFound"}, ["has no file Small-Q8_0.gguf at main", "letter case"]),
        (404, {}, ["looking up Small-Q8_0.gguf in org/model", "404"]),
        (200, {}, ["names no commit"]),
        (302, LARGE | {"X-Repo-Commit": "../" * 13 + "a"}, ["names no commit"]),
        (307, LARGE | {"X-Linked-Etag": "f" * 40}, ["no SHA-256", "launch --model"]),
        (302, {"X-Repo-Commit": COMMIT, "ETag": "f" * 64, "Location": "/elsewhere"}, ["no SHA-256"]),
        (302, LARGE | {"X-Linked-Size": "9" * 19}, ["no size"]),
    ],
)
def test_what_the_hub_cannot_pin_is_named_before_any_download(sandbox, hub, publish, code, headers, messages):
    hub.default = status(code, headers)
    said = sandbox.fails(*FETCH)
    assert all(message in said for message in messages), said
    assert (len(hub.requests), snapshot(sandbox.home)) == (1, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["org/model", "model.safetensors"], "is not a GGUF file"),
        (["model", "a.gguf"], "organisation/name"),
        (["org/model", "../a.gguf"], "not a path inside"),
        (["org/model", "a\n.gguf"], "control character"),
        (["org/model", "a.gguf", "--name", "../a"], "cannot name a profile"),
        (["org/model", "a.gguf", "--name", "a" * 101], "cannot name a profile"),
        (["org/model", "().gguf"], "--name takes"),
        (["org/model", "a.gguf", "--name", "default"], "taken by a built-in profile"),
        (["org/model", "Vision.gguf"], "taken by a built-in profile"),
    ],
)
def test_what_the_names_rule_out_costs_no_request(sandbox, hub, publish, arguments, message):
    assert message in sandbox.fails("fetch-weights", *arguments)
    assert not hub.requests


@pytest.mark.parametrize(
    "arguments", [["org/model"], ["--name", "a"], ["--revision", "a"], [*FETCH[1:], "--profile", "demo"]]
)
def test_half_a_name_fetches_nothing(sandbox, hub, publish, arguments):
    assert (sandbox.run("fetch-weights", *arguments).returncode, hub.requests) == (2, [])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (None, 'does not start with "GGUF"'),
        ({"split.count": (U16, 2)}, "it is part 1 of 2, but its name"),
        ({"general.architecture": (STRING, "clip")}, "is a vision projector, not a model"),
    ],
)
def test_a_file_that_is_no_whole_model_gets_no_profile(sandbox, publish, small, keys, message):
    publish(small(**keys) if keys else b"PK" * 100)
    assert message in sandbox.fails(*FETCH)
    assert snapshot(sandbox.home / "profiles") == {}


def test_a_saved_profile_is_never_overwritten(sandbox, hub, publish, small):
    publish(small())
    sandbox.ok(*FETCH)
    path = sandbox.home / "profiles/small-q8_0.toml"
    edited = write(path, "port = 7000\n" + path.read_text()).read_text()
    sandbox.ok(*FETCH)

    publish(small(**{"general.name": (STRING, "newer")}))
    said = sandbox.fails(*FETCH)
    assert "the name small-q8_0 is taken" in said and str(path) in said
    assert (snapshot(path.parent), len(hub.requests)) == ({path.name: edited.encode()}, 4)


def test_any_file_name_stays_text(sandbox, hub, publish, small):
    chance = random.Random(1)
    pieces = ['"', "'''", '"""', "\\", " ", "#", "?", "%2F", "$(x)", "]", "=", "模", "İ", "-", "..", "a/"]
    for number in range(20):
        file, model = "".join(chance.choices(pieces, k=5)) + f"{number}.gguf", small(number=(U32, number))
        publish(model, quote(file, safe="/'$()]="))
        [fetched] = json.loads(sandbox.ok("fetch-weights", "--json", "--dir=disk", "--", "org/model", file).stdout)
        assert Path(fetched["path"]) == sandbox.root / "disk" / file.split("/")[-1]
        assert saved(sandbox, fetched["profile"])["weights"]["target"] == pin(model, file)
        assert sandbox.json("profile", fetched["profile"])["weights"]["target"]["file"] == file
