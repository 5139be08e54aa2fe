"""`fetch-weights` against a hub on loopback."""

import hashlib
import itertools
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from support.hub import resolve, running_hub, serve, status
from support.sandbox import free_port, snapshot, wait_until, write

REVISION = "a" * 40
TARGET = b"GGUF" + random.Random(1).randbytes(1_000_000)
DRAFTER = b"GGUF" + random.Random(2).randbytes(1000)
TARGET_PATH = f"/org/model/resolve/{REVISION}/target.gguf"
TOKEN_FILE = "user/.cache/huggingface/token"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
WEB_PAGE = b"\n<!DOCTYPE html><html>Sign in</html>"


def table(role, file, content, size=None):
    return f"""[weights.{role}]
        repo = "org/model"
        revision = "{REVISION}"
        file = "{file}"
        size = {size or len(content)}
        sha256 = "{hashlib.sha256(content).hexdigest()}"
    """


@pytest.fixture
def fetch(sandbox, hub):
    hub.files = {TARGET_PATH: TARGET, f"/org/model/resolve/{REVISION}/MTP/drafter%20%231.gguf": DRAFTER}
    sandbox.env["HF_ENDPOINT"] = hub.url + "/"
    tables = table("target", "target.gguf", TARGET) + table("drafter", "MTP/drafter #1.gguf", DRAFTER)
    return ("fetch-weights", "--profile", write(sandbox.root / "profile.toml", tables))


def fetched(sandbox, *command):
    return [Path(line).read_bytes() for line in sandbox.ok(*command).stdout.splitlines()]


def target_offsets(hub):
    return [request.start for request in hub.requests if request.target.endswith("target.gguf")]


def tokens(hub):
    return [request.authorization for request in hub.requests]


def test_the_hub_clients_older_variables_count_after_its_newer_ones(sandbox, hub, fetch):
    def token_sent(**variables):
        sandbox.env |= variables
        sandbox.move_home(f"home {len(hub.requests)}")
        sandbox.ok(*fetch)
        return tokens(hub)[-1]

    write(sandbox.root / TOKEN_FILE, "saved")
    assert token_sent(HUGGING_FACE_HUB_TOKEN="older") == "Bearer older"
    assert token_sent(HF_TOKEN="newer") == "Bearer newer"
    sandbox.env["TRANSFORMERS_OFFLINE"] = "1"
    assert "TRANSFORMERS_OFFLINE is set" in sandbox.fails("fetch-weights", "org/model", "a.gguf")
    assert token_sent(HF_HUB_OFFLINE="0") == "Bearer newer"


@pytest.mark.parametrize(
    "variables",
    [
        {"HUGGINGFACE_HUB_CACHE": "user/hub", "HF_HOME": "empty"},
        {"HF_HUB_CACHE": "user/hub", "HUGGINGFACE_HUB_CACHE": "empty"},
        {"HF_HUB_CACHE": "~/hub"},
        {"HF_HOME": "${HOME}"},
    ],
)
def test_the_cache_is_where_the_hubs_client_has_it(sandbox, hub, fetch, variables):
    blob = write(sandbox.root / "user/hub/models--org--model/blobs" / hashlib.sha256(TARGET).hexdigest(), "")
    blob.write_bytes(TARGET)
    sandbox.env |= variables
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER] and target_offsets(hub) == []


def test_both_files_arrive_and_are_neither_fetched_nor_hashed_again(sandbox, hub, fetch):
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    target = Path(sandbox.json(*fetch)[0]["path"])
    times = target.stat()
    target.write_bytes(bytes(len(TARGET)))
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    sandbox.ok(*fetch)
    assert len(hub.requests) == 2

    target.touch()
    assert "is not the pinned file" in sandbox.fails(*fetch)


@pytest.mark.parametrize(
    ("script", "offsets"),
    [
        pytest.param([serve(sent=300_000), serve(sent=1000)], [0, 300_000, 301_000], id="dropped connections"),
        pytest.param([serve(sent=300_000), serve(start=0)], [0, 300_000], id="range ignored"),
        pytest.param([serve(sent=300_000), serve(start=5)], [0, 300_000, 0], id="wrong range"),
        pytest.param([serve(sent=300_000), status(503)], [0, 300_000, 300_000], id="server error"),
    ],
)
def test_a_bad_connection_still_gives_the_right_bytes(sandbox, hub, fetch, script, offsets):
    hub.script = list(script)
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert target_offsets(hub) == offsets


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("Retry-After", "{}"),
        ("RateLimit", '"resolvers";r=0;t={}'),
        ("RateLimit", '"pages";r=7;t=9999, "api";r=0;t=0, "resolvers"; t={}; r=0'),
    ],
)
def test_a_rate_limit_is_waited_out_unless_it_is_long(sandbox, hub, fetch, header, form):
    hub.script = [status(429, {header: form.format(3600)})]
    said = sandbox.fails(*fetch)
    assert "come back in 3600 s" in said and "HF_TOKEN" in said

    hub.script = [status(429, {header: form.format(1)})]
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert hub.requests[2].time - hub.requests[1].time >= 1


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        (serve(body=TARGET[:-1] + b"!"), "sent the wrong bytes"),
        (serve(body=TARGET + b"!"), "1000005 bytes, not the expected 1000004"),
        (serve(body=WEB_PAGE), "an HTML page"),
        (serve(body=LFS_POINTER), "a Git LFS pointer"),
        (status(401), "set HF_TOKEN"),
        (status(404), "a mirror in HF_ENDPOINT may lack it"),
    ],
)
def test_a_wrong_answer_is_named_at_once_and_not_kept(sandbox, hub, fetch, behaviour, message):
    hub.default = behaviour
    assert message in sandbox.fails(*fetch)
    assert (len(hub.requests), snapshot(sandbox.home / "weights")) == (1, {})


def test_a_sign_in_page_does_not_cost_what_was_already_downloaded(sandbox, hub, fetch):
    hub.script = [serve(sent=300_000), serve(start=0, body=WEB_PAGE)]
    assert "an HTML page" in sandbox.fails(*fetch)
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert target_offsets(hub) == [0, 300_000, 300_000]


def test_a_damaged_beginning_from_an_earlier_run_is_fetched_again(sandbox, hub, fetch):
    hub.script = [serve(sent=300_000), status(404)]
    sandbox.fails(*fetch)
    next(sandbox.home.rglob("*.partial")).write_bytes(bytes(300_000))
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert target_offsets(hub)[2:] == [300_000, 0]


def test_the_token_goes_to_the_hub_and_not_to_its_cdn(sandbox, hub, fetch):
    write(sandbox.root / TOKEN_FILE, "\ufeffsecret\r\n")
    with running_hub() as cdn:
        cdn.files["/blob"] = TARGET
        hub.script = [status(307, {"Location": "/renamed"}), status(302, {"Location": f"{cdn.url}/first"})]
        cdn.script = [status(302, {"Location": f"{cdn.url}/second"}), status(302, {"Location": "blob?signed"})]
        assert "secret" not in sandbox.ok(*fetch).stderr
    assert (tokens(hub), tokens(cdn)) == (["Bearer secret"] * 3, [None] * 3)
    assert cdn.requests[-1].target == "/blob?signed"


def test_a_mirrors_password_stays_on_the_mirror(sandbox, hub, fetch):
    sandbox.env["HF_ENDPOINT"] = hub.url.replace("//", "//user:secret@")
    with running_hub() as cdn:
        hub.script = [status(302, {"Location": f"{hub.url}/moved"}), status(302, {"Location": f"{cdn.url}/first"})]
        cdn.script = [status(302, {"Location": "/second"}), serve(body=TARGET)]
        sandbox.ok(*fetch)
    assert (tokens(hub), tokens(cdn)) == (["Basic dXNlcjpzZWNyZXQ="] * 3, [None] * 2)


def test_a_redirect_keeps_the_range_and_a_loop_of_them_ends(sandbox, hub, fetch):
    again = status(302, {"Location": TARGET_PATH})
    hub.script = [serve(sent=300_000), *[again] * 11]
    assert "redirects more than 10 times" in sandbox.fails(*fetch)
    assert target_offsets(hub) == [0] + [300_000] * 11


def test_a_dead_token_is_dropped_for_a_public_file_and_named_for_a_private_one(sandbox, hub, fetch):
    token_file = write(sandbox.root / TOKEN_FILE, "secret")
    hub.default = status(401)
    said = sandbox.fails(*fetch)
    assert f"check that the token in {token_file} is valid" in said and "HF_TOKEN" not in said

    hub.default = lambda exchange: (status(401) if exchange.headers["Authorization"] else serve())(exchange)
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert tokens(hub) == ["Bearer secret", None] * 3


@pytest.mark.parametrize(("value", "sent"), [("1", None), ("True", None), ("0", "Bearer secret")])
def test_the_token_can_be_withheld(sandbox, hub, fetch, value, sent):
    write(sandbox.root / TOKEN_FILE, "saved")
    sandbox.env |= {"HF_TOKEN": "secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN": value}
    sandbox.ok(*fetch)
    assert tokens(hub) == [sent] * 2


def test_offline_nothing_is_asked_and_copies_still_serve(sandbox, hub, fetch):
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE is set" in sandbox.fails(*fetch)
    assert "HF_HUB_OFFLINE is set" in sandbox.fails("fetch-weights", "org/model", "target.gguf")
    for name, content in {"target.gguf": TARGET, "drafter #1.gguf": DRAFTER}.items():
        write(sandbox.home / "weights" / name, "").write_bytes(content)
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert not hub.requests


def test_an_address_that_the_cdn_refuses_is_asked_for_again(sandbox, hub, fetch):
    with running_hub() as cdn:
        cdn.files, cdn.default = hub.files, status(403)
        hub.default = resolve(REVISION, cdn.url)
        said = sandbox.fails(*fetch)
        assert "which answered 403" in said and "gated" not in said

        hub.requests.clear()
        cdn.script, cdn.default = [serve(sent=300_000), status(403)], serve()
        assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert target_offsets(hub) == [0, 300_000, 300_000]


def test_a_proxy_is_used_and_is_named_when_it_is_down(sandbox, hub, fetch):
    endpoint, dead_proxy = (f"127.0.0.1:{free_port()}" for _ in range(2))
    sandbox.env |= {"HF_ENDPOINT": f"http://{endpoint}", "http_proxy": f"http://user:secret@{dead_proxy}"}
    said = sandbox.fails(*fetch)
    assert f"http_proxy names the proxy {dead_proxy}" in said and "secret" not in said

    sandbox.env["http_proxy"] = hub.url
    assert fetched(sandbox, *fetch) == [TARGET, DRAFTER]
    assert hub.requests[0].target == f"http://{endpoint}{TARGET_PATH}"


@pytest.mark.parametrize(
    "place",
    [
        f"user/.cache/huggingface/hub/models--org--model/blobs/{hashlib.sha256(TARGET).hexdigest()}",
        "engine home/weights/target.gguf",
        "models/target.gguf",
    ],
)
def test_a_copy_on_this_machine_is_reused(sandbox, hub, fetch, place):
    write(sandbox.root / place, "").write_bytes(TARGET)
    assert fetched(sandbox, *fetch, "--dir", "models") == [TARGET, DRAFTER]
    assert target_offsets(hub) == []
    assert sandbox.json(*fetch)[0]["path"] == str(sandbox.root / "models/target.gguf")


@pytest.mark.parametrize(
    ("content", "message"),
    [(WEB_PAGE, "an HTML page"), (LFS_POINTER, "a Git LFS pointer"), (b"GGUF", "4 bytes, not the expected")],
)
def test_a_wrong_file_copied_in_by_hand_is_named_and_left_alone(sandbox, fetch, content, message):
    copy = write(sandbox.root / "models/target.gguf", content.decode())
    assert message in sandbox.fails(*fetch, "--dir", copy.parent)
    assert copy.read_bytes() == content


def test_a_download_too_large_for_the_disk_is_not_begun(sandbox, hub, fetch):
    write(fetch[-1], table("target", "target.gguf", TARGET) + table("drafter", "d.gguf", DRAFTER, size=1 << 55))
    assert "the download needs 32.00 PiB" in sandbox.fails(*fetch)
    assert not hub.requests


def test_a_disk_that_fills_meanwhile_is_named_and_the_download_resumes(sandbox, hub, fetch):
    sandbox.home.mkdir()
    hub.script = [serve(pause=0.1)]
    script = """
        mount -t tmpfs -o size=4m disk "$AMBIENT_ENGINE_HOME"
        "$@" &
        until find . -name '*.partial' -size +0 | grep -q .; do sleep 0.01; done
        cat /dev/zero > "$AMBIENT_ENGINE_HOME/filler" 2> /dev/null || wait
        rm "$AMBIENT_ENGINE_HOME/filler"
        "$@" | head -n 1 | xargs -d '\\n' sha256sum
    """
    result = sandbox.with_own_mounts(script, *fetch)
    assert "No space left on device" in result.stderr and "free some space" in result.stderr
    assert result.stdout.split()[0] == hashlib.sha256(TARGET).hexdigest()
    assert target_offsets(hub)[1] > 0


def test_a_second_run_waits_and_downloads_nothing(sandbox, hub, fetch):
    hub.default = serve(pause=0.05)
    runs = [sandbox.start(*fetch) for _ in range(2)]
    said = "".join(run.communicate()[1] for run in runs)
    assert "Waiting for another run" in said
    assert ([run.returncode for run in runs], len(hub.requests)) == ([0, 0], 2)


def test_kills_at_random_points_leave_a_download_that_resumes(sandbox, hub, fetch):
    def saved():
        return sum(path.stat().st_size for path in sandbox.home.rglob("*.partial"))

    def send_and_stall(count):
        return lambda exchange: (serve(sent=count)(exchange), exchange.rfile.read())

    chance = random.Random(3)
    for _ in range(5):
        points = [0, *sorted(chance.sample(range(1, len(TARGET)), 3))]
        hub.requests.clear()
        for start, end in itertools.pairwise(points):
            hub.script = [send_and_stall(end - start)]
            with sandbox.start(*fetch) as run:
                try:
                    wait_until(lambda end=end: saved() == end)
                finally:
                    run.kill()
        assert fetched(sandbox, *fetch) == [TARGET, DRAFTER] and target_offsets(hub) == points
        shutil.rmtree(sandbox.home)


def test_memory_does_not_grow_with_the_file(sandbox, hub, fetch):
    hub.files[TARGET_PATH] = large = bytes(200 << 20)
    write(fetch[-1], table("target", "target.gguf", large) + table("drafter", "MTP/drafter #1.gguf", DRAFTER))
    peaks = []
    with sandbox.start(*fetch) as run:
        while run.poll() is None:
            status_lines = Path(f"/proc/{run.pid}/status").read_text().splitlines()
            peaks += [int(line.split()[1]) for line in status_lines if line.startswith("VmHWM")]
            time.sleep(0.01)
    assert run.returncode == 0 and max(peaks) < 100_000
