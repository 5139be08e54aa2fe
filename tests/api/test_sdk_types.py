"""Every type that the official libraries can send is used, or its place is marked for the model, or it is refused.

The libraries give the lists and the samples. A type that a newer one adds fails here until it has been decided."""

import collections.abc
import types
import typing

import anthropic.types
import anthropic.types.beta
import openai.types.chat
import openai.types.responses
import pytest
import typing_extensions
from apis import HELLO, TEXT, fields
from dictation import CHAT
from wire import MESSAGES, RESPONSES, said, tool_for

WORD = "greengage"
UNSEEN = "You cannot see it"


def bare(hint):
    is_wrapped = typing.get_origin(hint) in (typing_extensions.Required, typing.Annotated)
    return bare(typing.get_args(hint)[0]) if is_wrapped else hint


def hints(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def choices(hint):
    """The typed dictionaries in a union, or in a list of one."""
    if typing_extensions.is_typeddict(hint := bare(hint)):
        return [hint]
    return [kind for inner in typing.get_args(hint) if typing.get_origin(hint) is not dict for kind in choices(inner)]


def sample(hint):
    """A value with the required members and the type, in which every free text is the same word."""
    origin, inner = typing.get_origin(hint := bare(hint)), typing.get_args(hint)
    if typing_extensions.is_typeddict(hint):
        is_required = lambda it: typing.get_origin(it) is typing_extensions.Required  # noqa: E731
        return {key: sample(it) for key, it in hints(hint).items() if is_required(it) or key == "type"}
    if origin in (typing.Literal, typing_extensions.Literal):
        return inner[0]
    if origin in (typing.Union, types.UnionType):
        return sample(inner[0])
    if origin is dict or hint is object:
        return {"a": WORD}
    if (origin and issubclass(origin, collections.abc.Iterable)) or "Sequence" in str(origin):
        return [sample(inner[0])]
    return {str: WORD, bool: True}.get(hint, 1)


def samples(hint):
    return [sample(kind) for kind in choices(hint)]


def outcome(watched, route, turns, name, **more):
    answer = watched.ask(route, turns, **more)
    if answer.status != 200:
        assert answer.status == 400 and name in answer.message, answer.body
        return "refused"
    if "X-Ambient-Unseen" in answer.headers:
        assert UNSEEN in watched.last_prompt or f'"{name}"' in watched.last_prompt
        return "marked"
    assert WORD in watched.last_prompt, name
    return "used"


def assert_outcomes(found, **due):
    """`found` has pairs of a type and its outcome. A versioned type counts without its date."""
    expected = {(name, kind) for kind, names in due.items() for name in names.split()}
    assert {(name.rstrip("0123456789").rstrip("_"), kind) for name, kind in found} == expected


# What a sample needs beyond its required members.
MORE = {
    "function_call": {"arguments": '{"a": 1}'},
    "input_image": {"image_url": "data:image/png;base64,iVBOR"},
    "tool_search_call": {"execution": "client"},
    "compaction": {"content": WORD},
    "tool_result": {"content": WORD},
    "browser_state": {"state_changes": [WORD]},
    "fallback": {"trigger": WORD},
    "web_search_call": {"action": {"type": "search", "query": WORD}},
    "clock_call": {"call_id": WORD},
    "tool_search": {"execution": "client", "description": WORD},
}


def filled(hint):
    return [it | MORE.get(it["type"], {}) for it in samples(hint)]


def test_the_items_of_a_response(watched):
    items = filled(openai.types.responses.ResponseInputItemParam)
    assert_outcomes(
        [(it["type"], outcome(watched, RESPONSES, [*HELLO, it, *HELLO], it["type"])) for it in items],
        used="""message reasoning function_call function_call_output custom_tool_call custom_tool_call_output
        tool_search_call tool_search_output additional_tools file_search_call computer_call computer_call_output
        web_search_call reasoning_deadline current_time_reminder clock_call clock_call_output code_interpreter_call
        local_shell_call local_shell_call_output shell_call shell_call_output apply_patch_call apply_patch_call_output
        mcp_list_tools mcp_approval_request mcp_approval_response mcp_call program program_output video_metadata_call
        video_read_call video_metadata_call_output video_read_call_output""",
        marked="compaction image_generation_call",
        # The sample's reference is to nothing.
        refused="item_reference configuration_update compaction_trigger",
    )


def test_the_parts_of_a_response(watched):
    items = choices(openai.types.responses.ResponseInputItemParam)
    messages = [kind for kind in items if "role" in hints(kind) and "content" in hints(kind)]
    parts = [it for kind in messages for it in filled(hints(kind)["content"])]
    results = filled(openai.types.responses.ResponseFunctionCallOutputItemParam)
    turns = [(it, said("user", [it])) for it in parts]
    turns += [(it, {"type": "function_call_output", "call_id": "1", "output": [it]}) for it in results]
    assert_outcomes(
        [(it["type"], outcome(watched, RESPONSES, [*HELLO, turn], it["type"])) for it, turn in turns],
        used="input_text output_text refusal",
        marked="input_image input_file input_audio input_video_reference",
    )


def test_the_tools_of_a_response(watched):
    tools = filled(openai.types.responses.ToolParam)
    assert_outcomes(
        [(it["type"], outcome(watched, RESPONSES, HELLO, it["type"], tools=[it])) for it in tools],
        used="function custom namespace tool_search",
        marked="""file_search computer computer_use_preview web_search mcp code_interpreter clock shell local_shell
        programmatic_tool_calling image_generation web_search_preview apply_patch video_read""",
    )


def test_the_blocks_of_a_message(watched):
    blocks = filled(anthropic.types.ContentBlockParam) + filled(anthropic.types.beta.BetaContentBlockParam)
    turns = [(it, said("user" if it["type"] == "tool_result" else "assistant", [it])) for it in blocks]
    for it in filled(hints(anthropic.types.ToolResultBlockParam)["content"]):
        turns.append((it, said("user", [{"type": "tool_result", "tool_use_id": "1", "content": [it]}])))
    tools = [tool_for(MESSAGES, "look", fields())]
    assert_outcomes(
        [
            (it["type"], outcome(watched, MESSAGES, [*HELLO, turn, *HELLO], it["type"], tools=tools))
            for it, turn in turns
        ],
        used="""text search_result thinking tool_use tool_result server_tool_use web_search_tool_result compaction
        web_fetch_tool_result code_execution_tool_result bash_code_execution_tool_result advisor_tool_result fallback
        text_editor_code_execution_tool_result tool_search_tool_result mcp_tool_use mcp_tool_result mcp_tool_listing
        browser_state tool_removal""",
        # The samples are a PDF, and references to a tool that is not offered.
        marked="image document redacted_thinking container_upload tool_reference tool_addition",
    )


def test_the_tools_of_a_message(watched):
    tools = samples(anthropic.types.ToolUnionParam) + samples(anthropic.types.beta.BetaToolUnionParam)
    ours = tool_for(MESSAGES, "look", fields(path=TEXT))
    assert_outcomes(
        [(it["type"], outcome(watched, MESSAGES, HELLO, it["type"], tools=[ours, it])) for it in tools],
        used="custom",
        marked="""bash code_execution browser_toolset memory computer computer_toolset text_editor web_search web_fetch
        advisor tool_search_tool_bm25 tool_search_tool_regex wait mcp_toolset""",
    )


def test_the_parts_roles_and_tools_of_a_chat(watched):
    messages = choices(openai.types.chat.ChatCompletionMessageParam)
    parts = [it for kind in messages for it in samples(hints(kind)["content"])]
    found = [(it["type"], outcome(watched, CHAT, [said("user", [it])], it["type"])) for it in parts]
    roles = [it | {"content": WORD} for it in map(sample, messages)]
    found += [(it["role"], outcome(watched, CHAT, [*HELLO, it, *HELLO], it["role"])) for it in roles]
    for it in samples(openai.types.chat.ChatCompletionToolUnionParam):
        found.append((it["type"] + "_tool", outcome(watched, CHAT, HELLO, it["type"], tools=[it])))
    for it in samples(openai.types.chat.ChatCompletionMessageToolCallUnionParam):
        it.get("function", {})["arguments"] = "{}"
        turns = [*HELLO, {"role": "assistant", "tool_calls": [it]}, *HELLO]
        found.append((it["type"] + "_call", outcome(watched, CHAT, turns, it["type"])))
    assert_outcomes(
        found,
        used="text refusal developer system user assistant tool function function_tool function_call custom_call",
        marked="image_url input_audio file",
        refused="custom_tool",
    )


@pytest.mark.parametrize(
    ("route", "turn"),
    [
        (CHAT, said("user", [{"type": "hologram"}])),
        (RESPONSES, said("user", [{"type": "hologram"}])),
        (RESPONSES, {"type": "hologram"}),
        (MESSAGES, said("user", [{"type": "hologram"}])),
        (MESSAGES, said("user", [{"type": "document", "source": {"type": "hologram"}}])),
        (MESSAGES, said("user", [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "hologram"}]}])),
    ],
)
def test_an_unknown_type_is_refused_by_name(watched, route, turn):
    assert outcome(watched, route, [*HELLO, turn], "hologram") == "refused"


@pytest.mark.parametrize(
    ("route", "field", "value"),
    [
        (CHAT, "functions", [{"name": "look"}]),
        (CHAT, "audio", {"voice": "ash"}),
        (CHAT, "web_search_options", {}),
        (RESPONSES, "conversation", "conv_1"),
        (RESPONSES, "prompt", {"id": "1"}),
        (RESPONSES, "background", True),
        (RESPONSES, "tool_choice", {"type": "file_search"}),
        (MESSAGES, "mcp_servers", [{"name": "a"}]),
        (MESSAGES, "container", "1"),
        (MESSAGES, "n_cmpl", 2),
        (RESPONSES, "n_cmpl", 2),
    ],
)
def test_a_field_that_cannot_be_served_is_refused_by_name(watched, route, field, value):
    assert outcome(watched, route, HELLO, field, **{field: value}) == "refused"
