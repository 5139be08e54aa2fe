"""Voice frameworks, the Vercel AI SDK, the ollama library and Home Assistant, set up as docs/agents.md says."""

import json
import shutil
from pathlib import Path

import pytest
from recipes import recipe
from stage import after_thinking, call

from support.sandbox import write

pytestmark = pytest.mark.optional


@pytest.mark.parametrize("framework", ["LiveKit Agents", "Pipecat"])
def test_a_voice_pipeline_greets_with_no_user_message_and_then_uses_a_tool(framework, staged, libraries):
    with staged(libraries / "bin") as stage:
        write(stage.project / "voice.py", recipe(framework, "python"))
        replies = ["Good evening.", call("temperature", room="cellar"), "It is mild."]
        session = stage.run(recipe("Voice pipelines", "sh") + "python voice.py", replies)
    assert {message["role"] for message in session.turns[0].request["messages"]} <= {"system", "developer"}
    spoken = [line for line in session.output.splitlines() if line.startswith("assistant: ")]
    assert spoken == ["assistant: Good evening.", "assistant: It is mild."]
    assert "Good evening." in session.prompt and "The cellar is at 21 C." in session.prompt


def test_the_vercel_sdk_loops_over_tools_and_refers_to_earlier_messages_by_id(staged, node_modules):
    with staged(node_modules / ".bin") as stage:
        (stage.project / "node_modules").symlink_to(node_modules)
        write(stage.project / "rooms.mjs", recipe("The Vercel AI SDK", "js"))
        steps = [f"Now the {room}.\n\n{call('temperature', room=room)}" for room in ("cellar", "attic")]
        session = stage.run(recipe("The Vercel AI SDK", "sh") + "node rooms.mjs", [*steps, "They are alike."])
    last = session.turns[-1].request["input"]
    assert [item.get("type") for item in last].count("item_reference") == 2 and "Now the" not in json.dumps(last)
    told = ["Now the cellar.", "The cellar is at 21 C.", "Now the attic.", "The attic is at 21 C."]
    assert sorted(told, key=session.prompt.index) == told
    assert session.output.endswith("They are alike.")


def test_the_ollama_library_calls_a_tool(staged, libraries):
    with staged(libraries / "bin") as stage:
        write(stage.project / "rooms.py", recipe("The ollama library", "python"))
        replies = [call("temperature", room="cellar"), "It is mild."]
        session = stage.run(recipe("The ollama library", "sh") + "python rooms.py", replies)
    assert session.output == "It is mild.\n" and "The cellar is at 21 C." in session.prompt


def test_the_ollama_library_streams_a_thought_a_call_and_a_format(staged, libraries):
    with staged(libraries / "bin") as stage:
        shutil.copy(Path(__file__).with_name("ollama_streams.py"), stage.project)
        replies = [
            after_thinking("The hall is dark.", call("turn_on", area="hall")),
            "The lamp is on.",
            '{"lit": true}',
        ]
        session = stage.run(recipe("The ollama library", "sh") + "python ollama_streams.py", replies)
    calling, answering, formatted = map(json.loads, session.output.splitlines())
    assert (calling["thinking"].strip(), calling["calls"]) == ("The hall is dark.", [["turn_on", {"area": "hall"}]])
    assert answering == {"content": "The lamp is on.", "thinking": "", "calls": [], "ends": ["stop"]}
    assert json.loads(formatted["content"]) == {"lit": True}
    assert "hall lamp" in session.prompt


def test_home_assistant_connects_and_its_agent_turns_on_a_lamp(staged, home_assistant):
    with staged(home_assistant / "bin") as stage:
        shutil.copy(Path(__file__).with_name("home_assistant.py"), stage.project)
        replies = [after_thinking("It needs light.", call("intent__HassTurnOn", name="Hall lamp")), "Done.", "Gladly."]
        session = stage.run(recipe("The ollama library", "sh") + "python home_assistant.py", replies)
    assert session.output.splitlines() == ["Done. on", "Gladly. on"]
    assert len(session.turns[0].request["tools"]) > 20 and "It is dark in here." in session.prompt
