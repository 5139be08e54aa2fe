"""`export` and `import`."""

import hashlib
import random
import resource
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import zstandard

from support import nvidia
from support.archive import Archive
from support.sandbox import write
from support.server import serving
from support.toy import greeting

EMPTY_FILE = {"file": {"size": 0, "sha256": hashlib.sha256().hexdigest()}}


def test_a_real_build_serves_from_another_home_when_its_own_is_gone(built, slim_model):
    exported = built.json("export", "--out", "out/")
    shutil.rmtree(built.home)
    built.move_home("another home")
    assert built.json("import", exported["archive"], "--sha256", exported["sha256"])["id"] == exported["id"]
    with serving(built.cli, "launch", ["--model", str(slim_model)], built.env, built.root / "log") as server:
        reply = server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 4})
        assert reply["usage"]["completion_tokens"] == 4
        pid = built.json("status")["servers"][0]["launched"]["pid"]
        mapped = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "libggml" in line]
        assert mapped and all(str(built.home) in line for line in mapped)


@pytest.fixture
def exported(sandbox, toy):
    """The toy build's archive, and an empty home."""
    sandbox.ok(*toy.build)
    path = Path(sandbox.json("export")["archive"])
    sandbox.move_home("another home")
    return path


def refusal(sandbox, *args):
    said = sandbox.fails("import", *args)
    assert not [path for path in sandbox.home.glob("builds/*") if path.is_dir()]
    return said


def test_an_export_is_repeatable_and_an_import_harmless_to_repeat(sandbox, exported):
    server = sandbox.ok("import", exported).stdout.strip()
    assert greeting(server) == "engine" and "Already here" in sandbox.ok("import", exported).stderr
    sandbox.move_home("engine home")
    assert sandbox.ok("export", "--out", "again").stdout.split()[0] == hashlib.sha256(exported.read_bytes()).hexdigest()


@pytest.mark.parametrize("damage", ["cut", "flipped", "cut, and stored without digests"])
def test_a_damaged_build_is_not_exported_and_is_mended_by_import_and_by_build(sandbox, toy, exported, damage):
    sandbox.move_home("engine home")
    for mend in (["import", exported], toy.build):
        [folder] = sandbox.home.glob("builds/*/")
        library = folder / "bin/libllama.so.0.1"
        whole = library.read_bytes()
        library.write_bytes(whole[:-1] + (bytes([whole[-1] ^ 1]) if damage == "flipped" else b""))
        if "without" in damage:
            (folder / "digests.json").unlink()
        assert "libllama.so.0.1 of build" in sandbox.fails("export", "--out", "again")
        assert not sandbox.json(*mend)["reused"] and library.read_bytes() == whole
    (folder / "digests.json").unlink()
    assert sandbox.json("import", exported)["reused"]


def test_any_damage_is_refused(sandbox, exported):
    whole, rng = exported.read_bytes(), random.Random(1)
    assert "its SHA-256 is" in refusal(sandbox, exported, "--sha256", "0" * 64)
    flipped = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in rng.sample(range(len(whole)), 40)]
    cut = [whole[:at] for at in (0, 3, len(whole) // 2, len(whole) - 1)]
    for damaged in [*flipped, *cut, b"<html>Not Found</html>"]:
        exported.write_bytes(damaged)
        assert "is not a whole export of a build" in refusal(sandbox, exported)


def test_members_must_be_what_the_listing_says(sandbox, exported):
    def altered(change):
        archive = Archive(shutil.copy(exported, sandbox.root / "altered"))
        change(archive.members)
        return refusal(sandbox, archive.save())

    assert "it lacks" in altered(lambda members: members.pop())
    assert "which its listing does not" in altered(lambda members: members.append(members[1]))
    assert "wrong bytes" in altered(lambda members: members.__setitem__(1, (members[1][0], members[1][1].swapcase())))
    assert greeting(sandbox.ok("import", Archive(exported).save()).stdout.strip()) == "engine"


@pytest.mark.parametrize("is_listed", [True, False])
def test_nothing_leaves_the_builds_folder(sandbox, exported, is_listed):
    outside = sandbox.root / "escaped"
    files = [(name, None) for name in ("../../../escaped", "bin/../../../../escaped", str(outside))]
    for name, target in [*files, ("bin/link", "../../../.."), ("bin/link", str(sandbox.root)), ("link", "bin")]:
        archive = Archive(shutil.copy(exported, sandbox.root / "altered"))
        link = {"type": tarfile.SYMTYPE, "linkname": target} if target else {}
        archive.add(name if name.startswith("/") else f"{archive.folder}/{name}", **link)
        if is_listed:
            archive.contents["members"][name] = {"link": target} if target else EMPTY_FILE
        assert ("leaves" if is_listed else "which its listing does not") in refusal(sandbox, archive.save())
    archive.contents["manifest"]["id"] = "../../escaped"
    assert "is not a build's id" in refusal(sandbox, archive.save())
    assert not outside.exists()


def test_an_archive_cannot_take_the_place_of_a_users_folder(sandbox, exported):
    archive, theirs = Archive(exported), write(sandbox.home / "builds/my-app/main.c", "theirs")
    archive.contents["manifest"]["id"] = "my-app"
    for info, _ in archive.members:
        info.name = info.name.replace(archive.folder, "my-app")
    assert "is not a build's id" in sandbox.fails("import", archive.save()) and theirs.exists()


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
@pytest.mark.parametrize("after_listing", [False, True])
def test_a_name_of_a_gigabyte_is_refused_in_little_memory(sandbox, exported, kind, after_listing):
    (info, listing), name = Archive(exported).members[0], tarfile.TarInfo("name")
    name.type, name.size = kind, 1 << 30
    with zstandard.open(exported, "wb") as stream:
        stream.write(after_listing * (info.tobuf() + listing + bytes(-len(listing) % 512)) + name.tobuf())
        for _ in range(1024):
            stream.write(bytes(1 << 20))
    with sandbox.start("import", exported) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (256 << 20,) * 2)
        assert "over 1 MiB outside its members" in process.stderr.read()


def test_a_sound_archive_is_read_once(sandbox, exported):
    def bytes_read():
        """Those of a child count once it has ended."""
        return int(Path("/proc/self/io").read_text().split()[1])

    archive, noise = Archive(exported), random.Random(1).randbytes(16 << 20)
    archive.add(f"{archive.folder}/licenses/noise", noise)
    digest = hashlib.sha256(noise).hexdigest()
    archive.contents["members"]["licenses/noise"] = {"file": {"size": len(noise), "sha256": digest}}
    archive.save()
    before = bytes_read()
    sandbox.ok("import", exported)
    assert len(noise) < bytes_read() - before < 1.5 * len(noise)


def test_a_library_of_the_toolkit_travels_only_with_its_licence(sandbox, toy):
    library = sandbox.root / "cuda [12]/lib64/libcublas.so.12"
    library.parent.mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{library.name}", "-o", library], check=True)
    toy.extend_cmake(f"""target_link_libraries(llama-server -Wl,--no-as-needed "{library}")
        set_property(TARGET llama-server APPEND PROPERTY INSTALL_RPATH "{library.parent}")""")
    sandbox.ok(*toy.build)
    assert "save that licence as NVIDIA-CUDA-EULA.txt" in sandbox.fails("export")

    def licence(*options):
        members = {
            info.name.split("/", 1)[1]: data
            for info, data in Archive(sandbox.json("export", *options)["archive"]).members
        }
        assert "bin/libcublas.so.12" in members
        return members["licenses/NVIDIA-CUDA-EULA.txt"]

    assert licence("--licence", write(sandbox.root / "NVIDIA-CUDA-EULA.txt", "given")) == b"given"
    write(library.parents[1] / "EULA.txt", "the toolkit's")
    assert licence() == b"the toolkit's"


def test_a_verdict_does_not_travel(sandbox, toy):
    write(Path(sandbox.json(*toy.build)["dir"], "gate.json"), "{}")
    archive = Archive(sandbox.json("export")["archive"])
    assert "gate.json" not in archive.contents["members"]
    archive.contents["members"]["gate.json"] = EMPTY_FILE
    sandbox.move_home("another home")
    assert "it may not hold gate.json" in refusal(sandbox, archive.save())


def test_the_build_must_suit_the_processor_the_card_and_the_driver(sandbox, exported):
    def made_for(machine="x86_64", **manifest):
        archive = Archive(shutil.copy(exported, sandbox.root / "altered"))
        archive.contents["manifest"] |= manifest
        archive.contents["machine"] = machine
        return archive.save()

    assert "for riscv64 processors" in refusal(sandbox, made_for("riscv64"))
    assert "uses avx2048, which this processor lacks" in refusal(sandbox, made_for(cpu_features=["avx2048"]))
    for_4090 = made_for(backend="cuda", architectures=[89], cuda="13.0.88")
    nvidia.install_driver(sandbox, architecture=86)
    assert "has no code for the Fake RTX (sm_86)" in refusal(sandbox, for_4090)
    nvidia.install_driver(sandbox, version="550.54.14")
    assert "needs driver 580 or newer" in refusal(sandbox, for_4090)
    sandbox.ok("import", for_4090, "--any-card")


def test_a_later_format_asks_for_an_upgrade(sandbox, exported):
    archive = Archive(exported)
    archive.contents["format"] = 2
    assert "upgrade ambient-engine" in refusal(sandbox, archive.save())
