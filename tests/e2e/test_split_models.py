"""A model in several GGUF files is one model."""

import shutil

import pytest

from support.gguf_file import U16, Gguf

CHAT = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 12, "temperature": 0}


@pytest.fixture
def whole(tiny_model):
    return tiny_model("ptq1_0") / "target.gguf"


@pytest.fixture
def parts(whole, tmp_path):
    return Gguf.read(whole).split(tmp_path / "m", 3)


@pytest.mark.parametrize("kind", ["ptq1_0", "q2_0"])
@pytest.mark.parametrize("first_has_tensors", [True, False])
def test_it_is_inspected_and_planned_as_the_whole_file_is(sandbox, tiny_model, kind, first_has_tensors):
    whole = tiny_model(kind) / "target.gguf"
    parts = Gguf.read(whole).split(sandbox.root / "m", 3, first_has_tensors)
    files = {"file_bytes": sum(part.stat().st_size for part in parts), "later_parts": list(map(str, parts[1:]))}
    assert sandbox.json("inspect", parts[0]) == sandbox.json("inspect", whole) | files
    plans = [sandbox.json("plan", "--model", model, "--set", "speculation=none") for model in (whole, parts[0])]
    assert plans[0]["device"] == plans[1]["device"]


def test_it_answers_as_the_whole_file_does(serve, whole, parts):
    replies = []
    for model in (whole, parts[0]):
        with serve("--model", model, "--set", "context=1024", "--", "--threads", 1) as server:
            replies.append(server.post("/v1/chat/completions", CHAT)["choices"][0]["message"])
    assert replies[0] == replies[1] and replies[0]["content"]


def test_a_part_that_is_missing_damaged_or_misnamed_is_named(sandbox, parts):
    first, second, third = parts
    assert f"give the first part, {first}" in sandbox.fails("inspect", second)
    renamed = shutil.copy(first, sandbox.root / "renamed.gguf")
    assert "its name does not end in -00001-of-00003.gguf" in sandbox.fails("inspect", renamed)

    third.write_bytes(third.read_bytes()[:-100])
    result = sandbox.run("inspect", first)
    assert result.returncode == 1 and f"{third.name}: the file is truncated" in result.stderr
    shutil.copy(second, third)
    assert f"{third}: it says that it is part 2 of 3" in sandbox.fails("inspect", first)
    Gguf(Gguf.read(second).keys | {"split.no": (U16, 2)}, {}).write(third)
    assert "are due" in sandbox.fails("inspect", first)
    third.unlink()
    said = sandbox.fails("launch", "--print", "--model", first)
    assert f"part 3 of 3, {third}: No such file" in said and "into one folder" in said
