"""Whole sessions of the real Claude Code, Codex and opencode, set up by the recipes in docs/agents.md."""

import random
import struct
import zlib
from itertools import pairwise

import pytest
from coding_agents import SUMMARY, ClaudeCode, Codex, Opencode
from stage import after_thinking

from support.room import words
from support.sandbox import write

pytestmark = [pytest.mark.optional, pytest.mark.parametrize("kind", [ClaudeCode, Codex, Opencode])]

SIDE = 640
# The projector makes a token of each square of 32 pixels.
PICTURE_TOKENS = (SIDE // 32) ** 2
LOG_WORDS = 2000
THOUGHT = "The note may tell."


def red_square(path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">II5B", SIDE, SIDE, 8, 2, 0, 0, 0), (b"\0" + b"\xff\0\0" * SIDE) * SIDE
    parts = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return path


def assert_each_reads_only_what_is_new(turns):
    for earlier, later in pairwise(turns):
        # A reply is dictated in the prompt, so all of the earlier request is the start of the later one.
        assert later.cached_tokens >= earlier.prompt_tokens


def test_it_calls_a_tool_and_an_mcp_tool_and_later_questions_and_sessions_reuse_the_prompt(kind, staged, node_modules):
    with staged(node_modules / ".bin", "--profile=agent", "--set=reasoning=on") as stage:
        agent, note = kind(stage), write(stage.project / "note.txt", "The key is under the mat.\n")
        replies = [after_thinking(THOUGHT, agent.read(note)), *agent.measure("cellar"), "All is well."]
        first = agent.ask("How is the house?", replies)
        assert "All is well." in first.output and len(first.turns) == len(replies)
        for text in (
            THOUGHT,
            "The key is under the mat.",
            "Reads the thermometer of a room.",
            "The cellar is at 21 C.",
        ):
            assert text in first.prompt

        resumed = agent.ask("Are you sure?", ["Quite sure."], resume=True)
        assert "Quite sure." in resumed.output and "All is well." in resumed.prompt
        assert_each_reads_only_what_is_new(first.turns + resumed.turns)

        second = agent.ask("What day is it?", ["A fine one."])
        assert "A fine one." in second.output and "How is the house?" not in second.prompt
        # All but the question is shared, so this asks a little more than 95% of what is.
        [turn] = second.turns
        print(f"A second session reused {turn.cached_tokens} of {turn.prompt_tokens} tokens.")
        assert turn.cached_tokens > 0.95 * turn.prompt_tokens > 5000


@pytest.mark.parametrize("sees", [False, True], ids=["blind", "seeing"])
def test_it_opens_a_picture_and_goes_on(kind, sees, staged, node_modules):
    with staged(node_modules / ".bin", "--profile=agent", sees=sees) as stage:
        agent, note = kind(stage), write(stage.project / "note.txt", "It was painted in May.\n")
        replies = [agent.look_at(red_square(stage.project / "wall.png")), agent.read(note), "It is red."]
        session = agent.ask("What colour is the wall?", replies)
        assert "It is red." in session.output and "It was painted in May." in session.prompt
        before, after, _ = session.turns
        assert (after.prompt_tokens - before.prompt_tokens >= PICTURE_TOKENS) == sees
        assert (kind.told_of_blindness in session.prompt) != sees
        assert_each_reads_only_what_is_new(session.turns)


def test_it_reads_more_than_its_context_holds_by_compacting_in_time(kind, staged, node_modules):
    sizes = [f"--set=context={kind.small_context}", "--set=max_tokens=4096"]
    with staged(node_modules / ".bin", "--profile=agent", *sizes) as stage:
        agent, rng = kind(stage), random.Random(0)
        # Each word is a token, and each agent's instructions are longer than 6,000.
        count = (kind.small_context - 6000) // LOG_WORDS + 1
        texts = ["".join(f"{words(rng, 200)}\n" for _ in range(LOG_WORDS // 200)) for _ in range(count)]
        reads = [agent.read(write(stage.project / f"{index}.log", text)) for index, text in enumerate(texts)]
        # Claude Code loads the MCP tool again, since the summary has replaced the place where it was loaded.
        replies = [*agent.measure("cellar"), *reads, *agent.measure("attic"), "I have read them all."]
        session = agent.ask("Read the logs.", replies)
        assert "I have read them all." in session.output and len(session.turns) == len(replies)
        assert "Reads the thermometer of a room." in session.prompt and "The attic is at 21 C." in session.prompt
        assert session.turns[0].prompt_tokens + count * LOG_WORDS > kind.small_context
        assert SUMMARY in session.prompt and texts[0][:100] not in session.prompt
