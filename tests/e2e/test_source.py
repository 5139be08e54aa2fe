"""Fetching a pinned tree from a git host, or from a package index, both on loopback."""

import hashlib
import io
import tarfile
from pathlib import Path

import pytest

from support.git_host import commit, git, hosting, pin
from support.sandbox import free_port, snapshot, write
from support.socks import socks_proxy
from support.toy import greeting


@pytest.fixture
def host(sandbox, toy):
    """The address of the toy tree, served with the commit to pin between two others."""
    git(toy.tree, "init")
    _, pinned, _ = (commit(toy.tree, note) for note in ("earlier", "pinned", "later"))
    with hosting(toy.tree, sandbox.root / "packets") as address:
        pin(sandbox, address, pinned)
        yield address


def test_the_pinned_commit_is_fetched_shallowly_and_built(sandbox, toy, host):
    git(toy.tree, "config", "uploadpack.allowReachableSHA1InWant", "true")
    build = sandbox.json("build", "--backend", "cpu", "--patches", toy.patches)
    assert Path(build["source"], "note").read_text() == "pinned"
    assert (build["commit"], greeting(build["server"])) == (git(toy.tree, "rev-parse", "HEAD~"), "engine")
    packets = (sandbox.root / "packets").read_text()
    assert "deepen 1" in packets and f"want {git(toy.tree, 'rev-parse', 'HEAD')}" not in packets


def test_a_host_that_sends_no_commit_by_id_is_asked_for_its_history(sandbox, host):
    result = sandbox.ok("fetch-source")
    tree = Path(result.stdout.strip())
    assert "fetching its history" in result.stderr
    assert (tree / "note").read_text() == "pinned" and not (tree / ".git").exists()
    assert sandbox.ok("fetch-source").stderr == ""


def test_a_missing_commit_is_not_replaced_by_another(sandbox, host):
    pin(sandbox, host, "1" * 40)
    assert f"has no commit {'1' * 40}" in sandbox.fails("fetch-source")
    assert not any(path.is_dir() for path in sandbox.home.glob("sources/*"))


@pytest.mark.parametrize("rewritten", ["git@git.invalid:", "ssh://git@git.invalid/"])
def test_an_address_that_the_users_git_sends_to_ssh_is_fetched_that_way(sandbox, toy, rewritten):
    git(toy.tree, "init")
    pin(sandbox, "https://git.invalid/toy", commit(toy.tree, "pinned"))
    write(sandbox.root / "user/.gitconfig", f'[url "{rewritten}"]\ninsteadOf = https://git.invalid/\n')
    ssh = write(sandbox.root / "ssh", f'#!/bin/sh\nexec git upload-pack "{toy.tree}"\n', executable=True)
    sandbox.env["GIT_SSH"] = str(ssh)
    assert Path(sandbox.ok("fetch-source").stdout.strip(), "note").read_text() == "pinned"


def test_git_goes_through_a_socks_proxy(sandbox, toy, hub):
    git(toy.tree, "init")
    pin(sandbox, "http://git.invalid/toy", commit(toy.tree, "pinned"))
    git(toy.tree, "update-server-info")
    hub.files |= {f"/toy/{name}": content for name, content in snapshot(toy.tree / ".git").items()}
    hub.files["/toy/info/refs?service=git-upload-pack"] = hub.files["/toy/info/refs"]
    with socks_proxy(hub.server_port) as (sandbox.env["ALL_PROXY"], asked):
        assert Path(sandbox.ok("fetch-source").stdout.strip(), "note").read_text() == "pinned"
    assert set(asked) == {b"git.invalid"}


def test_an_unreachable_host_names_the_ways_on(sandbox):
    pin(sandbox, f"git://127.0.0.1:{free_port()}/x", "1" * 40)
    said = sandbox.fails("fetch-source")
    assert "connecting to git://127.0.0.1" in said and "--upstream mainline" in said


@pytest.fixture
def index(sandbox, toy, hub):
    """A package index with the toy tree in an archive, and a pin whose git host is down."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(toy.tree, "toy-1/vendor/tree")
        archive.add(toy.patches, "toy-1/other")
    hub.files["/simple/toy/"] = b'{"files": [{"filename": "toy-1.tar.gz", "url": "../../files/toy-1.tar.gz"}]}'
    hub.files["/files/toy-1.tar.gz"] = content = packed.getvalue()
    entry = f"""[prism.archive]
        package = "toy"
        file = "toy-1.tar.gz"
        size = {len(content)}
        sha256 = "{hashlib.sha256(content).hexdigest()}"
        directory = "toy-1/vendor/tree"
    """
    pin(sandbox, f"git://127.0.0.1:{free_port()}/x", "1" * 40, entry)
    sandbox.env["PIP_INDEX_URL"] = f"{hub.url}/simple/"
    return hub


def test_without_the_git_host_the_tree_comes_from_the_index(sandbox, toy, index):
    result = sandbox.ok("fetch-source")
    assert "taking the same commit from toy-1.tar.gz" in result.stderr
    assert snapshot(Path(result.stdout.strip())) == snapshot(toy.tree)


def test_downloads_go_through_a_socks_proxy(sandbox, toy, index):
    sandbox.env["PIP_INDEX_URL"] = "http://index.invalid/simple/"
    with socks_proxy(index.server_port) as (sandbox.env["ALL_PROXY"], asked):
        assert snapshot(Path(sandbox.ok("fetch-source").stdout.strip())) == snapshot(toy.tree)
    assert set(asked) == {b"index.invalid"}


def test_an_archive_with_other_bytes_is_not_unpacked(sandbox, index):
    index.files["/files/toy-1.tar.gz"] = index.files["/files/toy-1.tar.gz"][:-1] + b"!"
    assert "wrong bytes" in sandbox.fails("fetch-source")
    assert snapshot(sandbox.home / "sources").keys() == {"1" * 40 + ".lock"}
